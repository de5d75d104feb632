//! The operators and what they mean.
//!
//! Index expressions are over the result's axis variables, as [`tensor::shape::axes`] gives them, and over symbols.
//! Floats narrower than `f32` are computed in `f32`, and a fused kernel may skip rounding them between operators;
//! only [`Op::Cast`] always rounds.

use crate::{Graph, Nest};
use std::sync::Arc;
use tensor::{Expr, Scalar, Tensor, Var};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// The graph's input at this position.
    Input(usize),
    Constant(Tensor),
    /// A constant that refitting may replace. It is never folded, and no code may depend on its elements.
    Weight {
        name: Arc<str>,
        tensor: Tensor,
    },
    /// A small `i64` tensor whose elements, in row-major order, are known in terms of symbols.
    Symbolic(Vec<Expr>),
    /// An `i64` tensor whose elements are an expression of their index.
    Iota(Expr),

    Unary(Unary),
    Binary(Binary),
    Compare(Compare),
    /// `(condition, if_true, if_false)`.
    Select,
    /// Converts as [`Scalar::to_bits`] does.
    Cast,
    /// Reinterprets each element as another type of the same size.
    Bitcast,

    /// The same elements in the same row-major order.
    Reshape,
    /// `result[i] = x[index(i)]`, always within `x`: transposes, broadcasts, slices and their compositions.
    View(Vec<Expr>),
    /// `(x, fill)`: like a view, but an index outside `x` gives the scalar `fill`.
    Pad(Vec<Expr>),
    /// Joins the operands along an axis.
    Concat(usize),
    /// `(data, indices…)`: `result[i] = data[coordinates(i)]`. Each index tensor has the result's shape.
    Gather(Vec<Coordinate>),
    /// `(data, updates, indices…)`: `data`, with `updates[i]` put at `coordinates(i)` in row-major order of `i`.
    /// Each index tensor has the shape of `updates`. An update is combined with what is there, or replaces it.
    Scatter {
        coordinates: Vec<Coordinate>,
        combine: Option<Reduction>,
    },

    /// Reduces ascending `axes`, which stay in the result with size 1.
    Reduce {
        reduction: Reduction,
        axes: Vec<usize>,
    },
    /// The inclusive running reduction along the last axis.
    Scan(Reduction),
    /// The `i64` positions that sort the last axis, stably, or only the first of them. NaN is the greatest value.
    ArgSort {
        descending: bool,
    },
    /// `[B…, M, K]` by `[B…, K, N]`.
    MatMul,
    /// Input `[N, S…, C]` and weights `[K…, C / groups, M]` give `[N, O…, M]`. Taps outside the input are zero.
    Conv {
        window: Vec<WindowAxis>,
        groups: usize,
    },
    /// `[N, S…, C]` gives `[N, O…, C]`. Taps outside the input are left out.
    Pool {
        window: Vec<WindowAxis>,
        reduction: Reduction,
    },

    /// Along the last axis: `e / sum(e)`, where `e = exp(x - max(x))`.
    Softmax,
    /// Along the last axis: `d / sqrt(mean(d * d) + epsilon)`, where `d` is `x - mean(x)` if `centered`, or else `x`.
    Normalize {
        centered: bool,
        epsilon: Scalar,
    },
    /// `(q [B…, M, D], k [B…, N, D], v [B…, N, E], mask [B…, M, N]?)`: `softmax(masked(scale * q kᵀ)) v`.
    Attention(Attention),
    /// Index expressions with a schedule. [`crate::Builder::expand`] gives their meaning.
    Nest(Arc<Nest>),

    /// The sum of all ranks' operands. Nodes of the ranks' graphs that meet have the same tag, and no others do.
    AllReduce(u64),
    /// All ranks' operands, along a new first axis. It has a tag too.
    AllGather(u64),

    /// Its type is an empty placeholder.
    Primitive(Arc<crate::Primitive>),

    /// Binds the symbol to its `i64` scalar operand, and gives that. Whatever mentions the symbol comes later.
    Bind(Var),
    /// `(condition, captured…)`: runs one branch on the captured operands. Its type is an empty placeholder.
    If {
        then: Arc<Graph>,
        otherwise: Arc<Graph>,
    },
    /// `(carried…, captured…)`: while the first carried value, a boolean scalar, holds, runs `body` on all operands and
    /// replaces the carried ones by its outputs. With `rounds`, no condition is carried. Its type is an empty placeholder.
    While {
        body: Arc<Graph>,
        rounds: Option<Rounds>,
    },
    /// One result of a `Primitive`, an `If` or a `While`. A dimension that is a symbol not yet bound is bound by it.
    Result(usize),
}

/// A loop's rounds, where their number is known before it starts. The host counts them, so it need not wait for a device.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rounds {
    /// Counts from 0, and is bound only within the body.
    pub index: Var,
    pub count: Expr,
}

macro_rules! named {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }
    };
}

named! {
    /// `Neg` and `Abs` take any number, `Not` booleans and integers, and the rest floats.
    Unary {
        Neg "neg", Abs "abs", Not "not", Floor "floor", Ceil "ceil",
        /// To the nearest integer, ties to even.
        Round "round",
        Sqrt "sqrt", Exp "exp", Expm1 "expm1", Log "log", Log1p "log1p", Sin "sin", Cos "cos", Atan "atan",
        Tanh "tanh", Erf "erf", Sigmoid "sigmoid",
        /// `x * (1 + erf(x / √2)) / 2`.
        Gelu "gelu",
    }
}

named! {
    /// Integers wrap.
    Binary {
        Add "add", Sub "sub", Mul "mul",
        /// Integers truncate towards zero, and dividing them by zero gives zero.
        Div "div",
        /// Has the dividend's sign. Zero for an integer divisor of zero.
        Rem "rem",
        /// Floats only.
        Pow "pow",
        /// NaN if either operand is.
        Min "min",
        /// NaN if either operand is.
        Max "max",
        And "and", Or "or", Xor "xor",
        /// A negative count, or one of the type's width or more, shifts every bit out.
        Shl "shl",
        /// Arithmetic for signed types. Counts are as for `Shl`.
        Shr "shr",
    }
}

named! {
    Compare { Eq "eq", Ne "ne", Lt "lt", Le "le", }
}

named! {
    /// `Min` and `Max` also take booleans, and keep NaN.
    Reduction { Sum "sum", Product "product", Min "min", Max "max", }
}

impl Reduction {
    pub fn binary(self) -> Binary {
        match self {
            Self::Sum => Binary::Add,
            Self::Product => Binary::Mul,
            Self::Min => Binary::Min,
            Self::Max => Binary::Max,
        }
    }

    /// The result over no elements.
    pub fn identity(self, dtype: tensor::DType) -> Scalar {
        match self {
            Self::Sum => Scalar::Int(0).cast(dtype),
            Self::Product => Scalar::Int(1).cast(dtype),
            Self::Min => Scalar::highest(dtype),
            Self::Max => Scalar::lowest(dtype),
        }
    }
}

/// Where a gather or scatter finds its position along one axis of the data.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Coordinate {
    /// Always within the axis.
    Computed(Expr),
    /// In the next `i64` index operand. A negative value counts from the end; one out of range fails the run.
    Loaded,
}

/// Along one axis, tap `k` of output `o` reads position `o * stride + k * dilation - before`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WindowAxis {
    pub size: i64,
    pub stride: i64,
    pub dilation: i64,
    pub before: Expr,
    /// The number of outputs.
    pub outputs: Expr,
}

impl WindowAxis {
    pub fn position(&self, output: &Expr, tap: impl Into<Expr>) -> Expr {
        output * self.stride + tap.into() * self.dilation - &self.before
    }

    /// The distance from the first tap to just past the last.
    pub fn span(&self) -> i64 {
        (self.size - 1) * self.dilation + 1
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    pub scale: Scalar,
    pub mask: Mask,
    /// Whether probabilities that are NaN, as in a row masked with −∞ throughout, become zero.
    pub nan_to_zero: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mask {
    None,
    /// The fourth operand is added to the scaled scores. It may be `f32` where the others are narrower.
    Additive,
    /// The fourth operand is boolean. Where it is false, this value replaces the scaled score.
    Keep {
        otherwise: Scalar,
    },
}

impl Op {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Unary(op) => op.name(),
            Self::Binary(op) => op.name(),
            Self::Compare(op) => op.name(),
            Self::Input(_) => "input",
            Self::Constant(_) => "constant",
            Self::Weight { .. } => "weight",
            Self::Symbolic(_) => "symbolic",
            Self::Iota(_) => "iota",
            Self::Select => "select",
            Self::Cast => "cast",
            Self::Bitcast => "bitcast",
            Self::Reshape => "reshape",
            Self::View(_) => "view",
            Self::Pad(_) => "pad",
            Self::Concat(_) => "concat",
            Self::Gather(_) => "gather",
            Self::Scatter { .. } => "scatter",
            Self::Reduce { .. } => "reduce",
            Self::Scan(_) => "scan",
            Self::ArgSort { .. } => "argsort",
            Self::MatMul => "matmul",
            Self::Conv { .. } => "conv",
            Self::Pool { .. } => "pool",
            Self::Softmax => "softmax",
            Self::Normalize { .. } => "normalize",
            Self::Attention(_) => "attention",
            Self::Nest(_) => "nest",
            Self::AllReduce(_) => "all_reduce",
            Self::AllGather(_) => "all_gather",
            Self::Primitive(_) => "primitive",
            Self::Bind(_) => "bind",
            Self::If { .. } => "if",
            Self::While { .. } => "while",
            Self::Result(_) => "result",
        }
    }

    pub fn subgraphs(&self) -> Vec<&Graph> {
        match self {
            Self::If { then, otherwise } => vec![then, otherwise],
            Self::While { body, .. } => vec![body],
            _ => Vec::new(),
        }
    }

    /// The symbol that counts a loop's [`Rounds`].
    pub fn round_index(&self) -> Option<&Var> {
        if let Self::While { rounds: Some(rounds), .. } = self { Some(&rounds.index) } else { None }
    }

    /// Whether it is no tensor itself, and is read only through [`Self::Result`].
    pub fn has_results(&self) -> bool {
        matches!(self, Self::Primitive(_) | Self::If { .. } | Self::While { .. })
    }

    /// Whether the ranks of a sharded model compute it together.
    pub fn is_exchange(&self) -> bool {
        matches!(self, Self::AllReduce(_) | Self::AllGather(_))
    }

    /// Whether each result element depends only on the operands' elements at the same index.
    pub fn is_elementwise(&self) -> bool {
        matches!(self, Self::Unary(_) | Self::Binary(_) | Self::Compare(_) | Self::Select | Self::Cast | Self::Bitcast)
    }

    /// The expressions among the operator's attributes, outside any subgraph.
    pub fn exprs(&self) -> Vec<&Expr> {
        match self {
            Self::Symbolic(exprs) | Self::View(exprs) | Self::Pad(exprs) => exprs.iter().collect(),
            Self::Iota(expr) => vec![expr],
            Self::Primitive(primitive) => match &**primitive {
                crate::Primitive::CopyRanges { length } => vec![length],
                _ => Vec::new(),
            },
            Self::Nest(nest) => nest.exprs().collect(),
            Self::While { rounds: Some(rounds), .. } => vec![&rounds.count],
            Self::Gather(coordinates) | Self::Scatter { coordinates, .. } => coordinates
                .iter()
                .filter_map(|coordinate| if let Coordinate::Computed(expr) = coordinate { Some(expr) } else { None })
                .collect(),
            Self::Conv { window, .. } | Self::Pool { window, .. } => {
                window.iter().flat_map(|axis| [&axis.before, &axis.outputs]).collect()
            }
            _ => Vec::new(),
        }
    }
}
