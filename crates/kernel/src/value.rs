//! Pure expressions over scalars and vectors. A scalar that meets a vector is repeated in every lane.

use crate::Array;
use std::sync::Arc;
use tensor::{DType, Expr, Scalar};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Ty {
    pub dtype: DType,
    /// A power of two.
    pub lanes: usize,
}

impl Ty {
    pub fn new(dtype: DType, lanes: usize) -> Self {
        Self { dtype, lanes }
    }

    pub fn with(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    pub fn bytes(self) -> usize {
        self.dtype.size() * self.lanes
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unary {
    Neg,
    Not,
    Sqrt,
    /// Within two units of the last place. Only for `f32` on a GPU.
    Exp2,
    /// Within one unit of the last place. Only for `f32` on a GPU.
    Reciprocal,
    /// The number of bits that are set. Only for `u32` and `u64` on a GPU.
    CountOnes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// An integer quotient truncates, and must exist.
    Div,
    /// Keeps NaN.
    Min,
    /// Keeps NaN.
    Max,
    And,
    Or,
    Xor,
    /// The count must be below the type's width.
    Shl,
    /// Arithmetic for signed types. The count must be below the type's width.
    Shr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compare {
    Eq,
    Ne,
    Lt,
    Le,
}

#[derive(Debug, PartialEq)]
pub enum Kind {
    /// The same in every lane.
    Const(Scalar),
    /// An `i64` scalar.
    Index(Expr),
    Local(u32),
    /// Consecutive elements. With `active`, only that many are read (at least one), and the other lanes are zero.
    Load {
        array: Array,
        offset: Expr,
        active: Option<Expr>,
    },
    Unary(Unary, Val),
    Binary(Binary, Val, Val),
    Compare(Compare, Val, Val),
    /// Both alternatives are evaluated.
    Select(Val, Val, Val),
    /// `a * b + c`, rounded once. See [`Val::add_dot_products`] for factors with narrower lanes.
    Fma(Val, Val, Val),
    /// Integers wrap and floats round to nearest. A float must fit the integer that it is truncated to.
    Cast(Val),
    /// The same bytes as another type.
    Bitcast(Val),
    Splat(Val),
    /// A vector of scalars.
    Pack(Vec<Val>),
    /// Picks lanes from the two vectors laid end to end. Picking one gives a scalar.
    Shuffle(Val, Val, Vec<usize>),
}

impl Kind {
    pub fn operands(&self) -> Vec<&Val> {
        match self {
            Self::Const(_) | Self::Index(_) | Self::Local(_) | Self::Load { .. } => Vec::new(),
            Self::Unary(_, a) | Self::Cast(a) | Self::Bitcast(a) | Self::Splat(a) => vec![a],
            Self::Binary(_, a, b) | Self::Compare(_, a, b) | Self::Shuffle(a, b, _) => vec![a, b],
            Self::Select(a, b, c) | Self::Fma(a, b, c) => vec![a, b, c],
            Self::Pack(lanes) => lanes.iter().collect(),
        }
    }
}

/// An expression tree. One that is used twice is computed twice, unless [`crate::Builder::keep`] names it.
#[derive(Clone, Debug, PartialEq)]
pub struct Val {
    ty: Ty,
    kind: Arc<Kind>,
}

/// A value, or a number that takes the type of the value that it meets.
pub trait Operand {
    fn beside(self, other: &Val) -> Val;
}

impl Operand for Val {
    fn beside(self, _: &Val) -> Val {
        self
    }
}

impl Operand for &Val {
    fn beside(self, _: &Val) -> Val {
        self.clone()
    }
}

macro_rules! number_operands {
    ($($number:ty),*) => {
        $(impl Operand for $number {
            fn beside(self, other: &Val) -> Val {
                other.like(self)
            }
        })*
    };
}
number_operands!(f64, i64, Scalar);

impl Val {
    pub fn new(ty: Ty, kind: Kind) -> Self {
        Self { ty, kind: Arc::new(kind) }
    }

    pub fn constant(ty: Ty, value: impl Into<Scalar>) -> Self {
        Self::new(ty, Kind::Const(value.into().cast(ty.dtype)))
    }

    pub fn boolean(value: bool) -> Self {
        Self::constant(Ty::new(DType::Bool, 1), value)
    }

    pub fn index(expr: impl Into<Expr>) -> Self {
        let (ty, expr) = (Ty::new(DType::I64, 1), expr.into());
        expr.as_const().map_or_else(|| Self::new(ty, Kind::Index(expr)), |value| Self::constant(ty, value))
    }

    /// Whether `a < b`; a constant where the ranges decide it.
    pub fn index_below(a: impl Into<Expr>, b: impl Into<Expr>) -> Self {
        let (a, b) = (a.into(), b.into());
        match () {
            () if a.never_exceeds(&b - 1) => Self::boolean(true),
            () if b.never_exceeds(&a) => Self::boolean(false),
            () => Self::index(a).lt(Self::index(b)),
        }
    }

    /// Whether `at` lies in `0..extent`.
    pub fn index_within(at: &Expr, extent: &Expr) -> Self {
        Self::index_below(-1, at) & Self::index_below(at, extent)
    }

    pub fn pack(mut lanes: Vec<Val>) -> Self {
        let ty = Ty::new(lanes[0].dtype(), lanes.len());
        if lanes.len() == 1 { lanes.remove(0) } else { Self::new(ty, Kind::Pack(lanes)) }
    }

    pub fn ty(&self) -> Ty {
        self.ty
    }

    pub fn dtype(&self) -> DType {
        self.ty.dtype
    }

    pub fn lanes(&self) -> usize {
        self.ty.lanes
    }

    pub fn kind(&self) -> &Kind {
        &self.kind
    }

    pub fn as_const(&self) -> Option<Scalar> {
        if let Kind::Const(value) = self.kind() { Some(*value) } else { None }
    }

    /// A constant of this value's type.
    pub fn like(&self, value: impl Into<Scalar>) -> Self {
        Self::constant(self.ty, value)
    }

    /// Repeats a scalar; leaves a vector as it is.
    pub fn splat(&self, lanes: usize) -> Self {
        let ty = Ty::new(self.dtype(), lanes);
        match self.as_const() {
            _ if self.lanes() >= lanes => self.clone(),
            Some(value) => Self::constant(ty, value),
            None => Self::new(ty, Kind::Splat(self.clone())),
        }
    }

    fn widen<const N: usize>(values: [Val; N]) -> [Val; N] {
        let lanes = values.iter().map(Val::lanes).max().unwrap_or(1);
        values.map(|value| value.splat(lanes))
    }

    pub fn unary(&self, op: Unary) -> Self {
        match (op, self.as_const()) {
            (Unary::Not, Some(value)) if self.dtype() == DType::Bool => self.like(!value.is_true()),
            _ => Self::new(self.ty, Kind::Unary(op, self.clone())),
        }
    }

    pub fn binary(&self, op: Binary, other: impl Operand) -> Self {
        let [a, b] = Self::widen([self.clone(), other.beside(self)]);
        if a.dtype() == DType::Bool && matches!(op, Binary::And | Binary::Or) {
            for (known, unknown) in [(&a, &b), (&b, &a)] {
                if let Some(value) = known.as_const() {
                    return if value.is_true() == (op == Binary::And) { unknown.clone() } else { known.clone() };
                }
            }
        }
        Self::new(a.ty, Kind::Binary(op, a, b))
    }

    pub fn compare(&self, op: Compare, other: impl Operand) -> Self {
        let [a, b] = Self::widen([self.clone(), other.beside(self)]);
        Self::new(a.ty.with(DType::Bool), Kind::Compare(op, a, b))
    }

    /// `if_true` where this holds, and `if_false` elsewhere.
    pub fn select(&self, if_true: &Val, if_false: impl Operand) -> Self {
        let [condition, a, b] = Self::widen([self.clone(), if_true.clone(), if_false.beside(if_true)]);
        match condition.as_const() {
            Some(known) if known.is_true() => a,
            Some(_) => b,
            None => Self::new(a.ty, Kind::Select(condition, a, b)),
        }
    }

    /// `self * factor + addend`, rounded once.
    pub fn fma(&self, factor: impl Operand, addend: impl Operand) -> Self {
        let [a, b, c] = Self::widen([self.clone(), factor.beside(self), addend.beside(self)]);
        if a.dtype().is_float() { Self::new(a.ty, Kind::Fma(a, b, c)) } else { a * b + c }
    }

    /// Adds to each lane of `addend` the products of the narrower lanes that lie within it: `i16` or `bf16` by their
    /// like, or bytes by `i8`. Only CPUs have it. On x86 without byte dot products, those `i8` must lie within ±64.
    pub fn add_dot_products(&self, factor: &Val, addend: &Val) -> Self {
        Self::new(addend.ty, Kind::Fma(self.clone(), factor.clone(), addend.clone()))
    }

    /// The greater of this and `bound`, which is also what NaN becomes.
    pub fn raised_to(&self, bound: &Val) -> Self {
        bound.lt(self).select(self, bound)
    }

    /// The operands of [`Self::raised_to`], for targets on which it is one instruction.
    pub fn as_raised(&self) -> Option<[&Val; 2]> {
        let Kind::Select(condition, x, bound) = self.kind() else { return None };
        matches!(condition.kind(), Kind::Compare(Compare::Lt, a, b) if a == bound && b == x).then_some([x, bound])
    }

    /// Whether it is the greater of an `f32` and a constant that is no NaN.
    pub fn is_raised_to_number(&self) -> bool {
        let bound = self.as_raised().and_then(|[_, bound]| bound.as_const());
        self.dtype() == DType::F32 && bound.is_some_and(|bound| !bound.as_f64().is_nan())
    }

    pub fn cast(&self, to: DType) -> Self {
        let ty = self.ty.with(to);
        match self.as_const() {
            _ if to == self.dtype() => self.clone(),
            Some(value) => Self::constant(ty, value),
            None if to == DType::Bool => self.ne(0_i64),
            None if self.dtype() == DType::Bool => self.select(&Self::constant(ty, 1), 0_i64),
            None => Self::new(ty, Kind::Cast(self.clone())),
        }
    }

    /// Reinterprets the bytes. The lane count changes if the element size does.
    pub fn bitcast(&self, to: DType) -> Self {
        let ty = Ty::new(to, self.ty.bytes() / to.size());
        if to == self.dtype() { self.clone() } else { Self::new(ty, Kind::Bitcast(self.clone())) }
    }

    pub fn shuffle(&self, other: &Val, picks: impl IntoIterator<Item = usize>) -> Self {
        let picks: Vec<_> = picks.into_iter().collect();
        Self::new(Ty::new(self.dtype(), picks.len()), Kind::Shuffle(self.clone(), other.clone(), picks))
    }

    /// One lane. A scalar stands for every lane.
    pub fn lane(&self, lane: usize) -> Self {
        if self.lanes() == 1 { self.clone() } else { self.shuffle(self, [lane]) }
    }

    pub fn sqrt(&self) -> Self {
        self.unary(Unary::Sqrt)
    }

    pub fn min(&self, other: impl Operand) -> Self {
        self.binary(Binary::Min, other)
    }

    pub fn max(&self, other: impl Operand) -> Self {
        self.binary(Binary::Max, other)
    }

    pub fn equals(&self, other: impl Operand) -> Self {
        self.compare(Compare::Eq, other)
    }

    pub fn ne(&self, other: impl Operand) -> Self {
        self.compare(Compare::Ne, other)
    }

    pub fn lt(&self, other: impl Operand) -> Self {
        self.compare(Compare::Lt, other)
    }

    pub fn le(&self, other: impl Operand) -> Self {
        self.compare(Compare::Le, other)
    }

    pub fn gt(&self, other: impl Operand) -> Self {
        other.beside(self).lt(self)
    }

    pub fn is_nan(&self) -> Self {
        self.ne(self)
    }
}

macro_rules! operators {
    ($value:ty) => {
        operators!($value: Add add Add, Sub sub Sub, Mul mul Mul, Div div Div);
        operators!($value: BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr Shr);

        impl std::ops::Neg for $value {
            type Output = Val;
            fn neg(self) -> Val {
                self.unary(Unary::Neg)
            }
        }

        impl std::ops::Not for $value {
            type Output = Val;
            fn not(self) -> Val {
                self.unary(Unary::Not)
            }
        }
    };
    ($value:ty: $($name:ident $method:ident $op:ident),*) => {
        $(impl<T: Operand> std::ops::$name<T> for $value {
            type Output = Val;
            fn $method(self, other: T) -> Val {
                self.binary(Binary::$op, other)
            }
        })*
    };
}
operators!(Val);
operators!(&Val);
