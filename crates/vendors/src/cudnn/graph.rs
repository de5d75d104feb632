//! Builds one of cuDNN's graphs of operations.

use super::api::{Api, Choice, Is, Kind, Name};
use crate::binding::Owned;
use std::ffi::c_int;
use tensor::{DType, Result};

const POINTER_ALIGNMENT: i64 = 16;
const CROSS_CORRELATION: c_int = 1;

/// `cudnnPointwiseMode_t`.
#[derive(Clone, Copy)]
pub enum Pointwise {
    Add = 0,
    Mul = 1,
    Div = 6,
    Sub = 9,
    Exp = 13,
    Log = 15,
    Relu = 100,
    Gelu = 104,
    AtLeast = 303,
    Index = 501,
    Select = 601,
}

/// `cudnnReduceTensorOp_t`.
#[derive(Clone, Copy)]
pub enum Reduction {
    Sum = 0,
    Max = 3,
}

/// Where a tensor's elements are.
#[derive(Clone, Copy, PartialEq)]
pub enum Home {
    Input(usize),
    Bias,
    Addend,
    Output,
    /// On the host.
    Number(f32),
    /// Within a fused kernel.
    Virtual,
}

/// A position in [`Graph::homes`], which is also the tensor's id.
#[derive(Clone, Copy)]
pub struct Tensor(usize);

pub struct Graph {
    api: &'static Api,
    /// The type of its arithmetic.
    summed: DType,
    pub homes: Vec<Home>,
    pub operations: Vec<Owned>,
    tensors: Vec<Owned>,
    settings: Vec<Owned>,
}

fn data_type(dtype: DType) -> Is<'static> {
    let code = match dtype {
        DType::F64 => 1,
        DType::F16 => 2,
        DType::I32 => 4,
        DType::BF16 => 9,
        DType::Bool => 11,
        _ => 0,
    };
    Is::One(Choice::DataType, code)
}

impl Graph {
    pub fn new(api: &'static Api, summed: DType) -> Self {
        Self { api, summed, homes: Vec::new(), operations: Vec::new(), tensors: Vec::new(), settings: Vec::new() }
    }

    pub fn tensor(&mut self, home: Home, dtype: DType, sizes: &[i64], strides: &[i64]) -> Result<Tensor> {
        let attributes = [
            (Name::TensorType, data_type(dtype)),
            (Name::TensorSizes, Is::Integers(sizes)),
            (Name::TensorStrides, Is::Integers(strides)),
            (Name::TensorId, Is::Integers(&[self.tensors.len() as i64])),
            (Name::TensorAlignment, Is::Integers(&[POINTER_ALIGNMENT])),
            (Name::TensorIsVirtual, Is::Flag(home == Home::Virtual)),
            (Name::TensorIsByValue, Is::Flag(matches!(home, Home::Number(_)))),
        ];
        self.tensors.push(self.api.make(Kind::Tensor, &attributes)?);
        self.homes.push(home);
        Ok(Tensor(self.tensors.len() - 1))
    }

    /// `settings` is the kind of its descriptor of settings, the attribute that names that, and its attributes.
    fn operate(
        &mut self,
        kind: Kind,
        settings: (Kind, Name, &[(Name, Is)]),
        tensors: &[(Name, Tensor)],
        more: &[(Name, Is)],
    ) -> Result<()> {
        let made = self.api.make(settings.0, settings.2)?;
        let tensors = tensors.iter().map(|&(name, tensor)| (name, Is::Descriptor(&self.tensors[tensor.0])));
        let attributes: Vec<_> =
            tensors.chain([(settings.1, Is::Descriptor(&made))]).chain(more.iter().copied()).collect();
        self.operations.push(self.api.make(kind, &attributes)?);
        self.settings.push(made);
        Ok(())
    }

    /// A selection takes its condition last.
    pub fn pointwise(&mut self, mode: Pointwise, operands: &[Tensor], result: Tensor) -> Result<Tensor> {
        let dtype = if matches!(mode, Pointwise::AtLeast) { DType::Bool } else { self.summed };
        self.pointwise_with(mode, &[(Name::PointwiseType, data_type(dtype))], operands, result)
    }

    /// Each element's position along an axis of `like`.
    pub fn index(&mut self, like: Tensor, axis: i64, result: Tensor) -> Result<Tensor> {
        let settings = [(Name::PointwiseType, data_type(self.summed)), (Name::PointwiseAxis, Is::Integers(&[axis]))];
        self.pointwise_with(Pointwise::Index, &settings, &[like], result)
    }

    fn pointwise_with(
        &mut self,
        mode: Pointwise,
        settings: &[(Name, Is)],
        operands: &[Tensor],
        result: Tensor,
    ) -> Result<Tensor> {
        let settings = [&[(Name::PointwiseMode, Is::One(Choice::PointwiseMode, mode as c_int))], settings].concat();
        let operands = [Name::PointwiseX, Name::PointwiseB, Name::PointwiseT].into_iter().zip(operands.iter().copied());
        let tensors: Vec<_> = operands.chain([(Name::PointwiseY, result)]).collect();
        self.operate(Kind::PointwiseOperation, (Kind::Pointwise, Name::PointwiseSettings, &settings), &tensors, &[])?;
        Ok(result)
    }

    /// Along the axes where the result's size is 1.
    pub fn reduce(&mut self, mode: Reduction, x: Tensor, result: Tensor) -> Result<Tensor> {
        let settings = [
            (Name::ReductionMode, Is::One(Choice::ReductionMode, mode as c_int)),
            (Name::ReductionType, data_type(self.summed)),
        ];
        let tensors = [(Name::ReductionX, x), (Name::ReductionY, result)];
        self.operate(Kind::ReductionOperation, (Kind::Reduction, Name::ReductionSettings, &settings), &tensors, &[])?;
        Ok(result)
    }

    pub fn matmul(&mut self, a: Tensor, b: Tensor, result: Tensor) -> Result<Tensor> {
        let settings = [(Name::MatmulType, data_type(self.summed))];
        let tensors = [(Name::MatmulA, a), (Name::MatmulB, b), (Name::MatmulC, result)];
        self.operate(Kind::MatmulOperation, (Kind::Matmul, Name::MatmulSettings, &settings), &tensors, &[])?;
        Ok(result)
    }

    /// Takes [`crate::layout::window_lists`]. The groups follow from the sizes.
    pub fn convolve(&mut self, x: Tensor, weights: Tensor, windows: &[Vec<i64>; 4], result: Tensor) -> Result<Tensor> {
        let [strides, dilations, before, after] = windows;
        let settings = [
            (Name::ConvolutionType, data_type(self.summed)),
            (Name::ConvolutionMode, Is::One(Choice::ConvolutionMode, CROSS_CORRELATION)),
            (Name::SpatialAxes, Is::Integers(&[strides.len() as i64])),
            (Name::WindowStrides, Is::Integers(strides)),
            (Name::Dilations, Is::Integers(dilations)),
            (Name::ZerosBefore, Is::Integers(before)),
            (Name::ZerosAfter, Is::Integers(after)),
        ];
        let number = |x: f32| if self.summed == DType::F64 { Is::Double(x.into()) } else { Is::Float(x) };
        let scales = [(Name::ConvolutionAlpha, number(1.0)), (Name::ConvolutionBeta, number(0.0))];
        let tensors = [(Name::ConvolutionX, x), (Name::ConvolutionW, weights), (Name::ConvolutionY, result)];
        self.operate(
            Kind::ConvolutionOperation,
            (Kind::Convolution, Name::ConvolutionSettings, &settings),
            &tensors,
            &scales,
        )?;
        Ok(result)
    }
}
