//! What a library is asked to compute. Engine files store these types, so their enums only grow at their ends.

use serde::{Deserialize, Serialize};
use tensor::DType;

/// `output = activation(scale * operation(inputs) + bias + addend_scale * addend)`.
///
/// Sums are kept in `f32` at least, or in `i32` for integers. Integers and attention come with a plain output only.
/// Only the compiler uses another `N` than the default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pattern<N = usize> {
    /// Where the operands lie.
    pub device: Device,
    /// What is done to the inputs. It also gives their axes.
    pub operation: Operation,
    /// All of one type, unless they have one byte an element.
    pub inputs: Vec<Operand<N>>,
    /// 1 if the graph has none.
    pub scale: f64,
    /// Has one dense axis, which runs along the output's last.
    pub bias: Option<Operand<N>>,
    /// Has the output's sizes, and a stride of 1 along the last axis.
    pub addend: Option<Operand<N>>,
    /// 1 if the graph has none.
    pub addend_scale: f64,
    /// Comes last.
    pub activation: Option<Activation>,
    /// Has a stride of 1 along the last axis. Its type may differ from the inputs'.
    pub output: Operand<N>,
    /// Whether `f32` inputs may be rounded to 10 bits of mantissa.
    pub allows_tf32: bool,
    /// Whether runs may have other sizes and strides. A build offers the usual ones.
    pub is_dynamic: bool,
}

/// What an engine is built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Device {
    /// The operands are in the host's memory.
    Cpu,
    /// An NVIDIA GPU.
    Cuda {
        /// The compute capability, as major × 10 + minor.
        capability: u32,
    },
}

/// The costly part of a pattern.
///
/// A variant never gains a field, which a library would overlook. A new meaning gets a new variant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Operation {
    /// `[batch, rows, depth]` by `[batch, depth, columns]` gives `[batch, rows, columns]`.
    ///
    /// Each matrix is row-major or column-major, and a batch's stride may be 0. In the plain layouts both inputs have a
    /// stride of 1 along the depth.
    Product,
    /// `[images, positions…, channels]` with weights `[filters, taps…, channels / groups]` gives
    /// `[images, positions…, filters]`. Taps outside the input are zero, and the weights are not flipped.
    ///
    /// The plain layouts are dense, and only the weights can have another.
    Convolution {
        /// One for each axis of positions.
        windows: Vec<Window>,
        /// The channels and the filters are cut into this many runs, which are convolved in pairs.
        groups: usize,
    },
    /// `softmax(scale * q kᵀ) v`, with the axes `[batch, heads, tokens, width]`. `k` and `v` may have fewer heads, each
    /// of which serves a run of those of `q`.
    ///
    /// Every stride along the width is 1. The plain layouts are dense.
    Attention {
        /// Multiplies the scores.
        scale: f64,
        /// Whether query `i` sees only the keys up to `i`.
        is_causal: bool,
    },
    /// It is offered to no library.
    #[doc(hidden)]
    Exchange(crate::Exchange),
}

/// Along one axis of a convolution, tap `k` of output `o` reads position `o * stride + k * dilation - before`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Window {
    /// The distance between outputs.
    pub stride: usize,
    /// The distance between taps.
    pub dilation: usize,
    /// The zeros before the input. Those after it follow from the number of outputs.
    pub before: usize,
}

/// A function of each element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Activation {
    /// `max(x, 0)`.
    Relu,
    /// `x * (1 + erf(x / √2)) / 2`.
    Gelu,
}

/// A strided array.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Operand<N = usize> {
    /// The type of its elements.
    pub dtype: DType,
    /// Outermost first.
    pub sizes: Vec<N>,
    /// In elements.
    pub strides: Vec<N>,
    /// Whether its elements are the same in every call, so that a library may keep a rearranged copy.
    pub is_constant: bool,
}

impl Window {
    #[doc(hidden)]
    pub fn new(stride: usize, dilation: usize, before: usize) -> Self {
        Self { stride, dilation, before }
    }
}

impl<N> Operand<N> {
    #[doc(hidden)]
    pub fn new(dtype: DType, sizes: Vec<N>, strides: Vec<N>, is_constant: bool) -> Self {
        Self { dtype, sizes, strides, is_constant }
    }
}

impl<N> Pattern<N> {
    /// With nothing after the operation.
    #[doc(hidden)]
    pub fn new(device: Device, operation: Operation, inputs: Vec<Operand<N>>, output: Operand<N>) -> Self {
        Self {
            device,
            operation,
            inputs,
            scale: 1.0,
            bias: None,
            addend: None,
            addend_scale: 1.0,
            activation: None,
            output,
            allows_tf32: false,
            is_dynamic: false,
        }
    }

    /// The inputs, any bias, any addend, and the output.
    pub fn operands(&self) -> impl Iterator<Item = &Operand<N>> {
        self.inputs.iter().chain(&self.bias).chain(&self.addend).chain([&self.output])
    }

    /// The sizes and then the strides of each operand.
    #[doc(hidden)]
    pub fn numbers(&self) -> impl Iterator<Item = &N> {
        self.operands().flat_map(|operand| operand.sizes.iter().chain(&operand.strides))
    }

    /// Converts in the order of [`Self::numbers`].
    #[doc(hidden)]
    pub fn map<M>(&self, mut convert: impl FnMut(&N) -> M) -> Pattern<M> {
        let mut operand = |operand: &Operand<N>| {
            let [sizes, strides] =
                [&operand.sizes, &operand.strides].map(|list| list.iter().map(&mut convert).collect());
            Operand::new(operand.dtype, sizes, strides, operand.is_constant)
        };
        Pattern {
            device: self.device,
            operation: self.operation.clone(),
            inputs: self.inputs.iter().map(&mut operand).collect(),
            scale: self.scale,
            bias: self.bias.as_ref().map(&mut operand),
            addend: self.addend.as_ref().map(&mut operand),
            addend_scale: self.addend_scale,
            activation: self.activation,
            output: operand(&self.output),
            allows_tf32: self.allows_tf32,
            is_dynamic: self.is_dynamic,
        }
    }

    /// Whether it has the operands that its operation needs, each with the right number of axes.
    #[doc(hidden)]
    pub fn is_well_formed(&self) -> bool {
        let (inputs, rank, are_positive) = match &self.operation {
            Operation::Product => (2, 3, true),
            Operation::Convolution { windows, groups } => {
                (2, windows.len() + 2, *groups > 0 && windows.iter().all(|w| w.stride > 0 && w.dilation > 0))
            }
            Operation::Attention { .. } => (3, 4, true),
            Operation::Exchange(exchange) => (1, 1, exchange.shard.rank < exchange.shard.count),
        };
        let has_rank = |operand: &Operand<N>, rank| operand.sizes.len() == rank && operand.strides.len() == rank;
        are_positive
            && self.inputs.len() == inputs
            && self.inputs.iter().chain(&self.addend).chain([&self.output]).all(|operand| has_rank(operand, rank))
            && self.bias.iter().all(|bias| has_rank(bias, 1))
    }
}
