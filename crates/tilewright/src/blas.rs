//! Matrix products without a model.

use crate::compiler::Goal;
use crate::{DType, DeviceMemory, DeviceTensor, Error, Options, Result, Tensor};
use catalogue::GemmCall;
use std::ffi::c_void;

/// How many kernels a [`Blas`] keeps loaded.
const KEPT: usize = 64;

/// The product `alpha A B + beta C`, of [`Tensor`]s with `f64` factors or of [`DeviceTensor`]s.
///
/// Matrices are row-major. Axes before the last two are a batch, and are broadcast as NumPy does; so is C.
/// A and B hold one of `f64`, `f32`, `bf16`, `f16`, `i8`, `f8e4m3fn` and `f8e5m2`.
#[derive(Clone, Debug)]
pub struct Gemm<Matrix, Factor> {
    matrices: [Matrix; 2],
    transposed: [bool; 2],
    alpha: Option<Factor>,
    addend: Option<(Factor, Matrix)>,
    result: Option<DType>,
}

impl<Matrix, Factor> Gemm<Matrix, Factor> {
    /// `A B`.
    pub fn new(a: Matrix, b: Matrix) -> Self {
        Self { matrices: [a, b], transposed: [false; 2], alpha: None, addend: None, result: None }
    }

    /// Says which of A and B are stored transposed.
    #[must_use]
    pub fn transposed(self, a: bool, b: bool) -> Self {
        Self { transposed: [a, b], ..self }
    }

    /// Multiplies the product by `alpha`.
    #[must_use]
    pub fn scaled(self, alpha: Factor) -> Self {
        Self { alpha: Some(alpha), ..self }
    }

    /// Adds `beta C`. C has the result's type, and its elements do not matter where `beta` is zero.
    #[must_use]
    pub fn plus(self, beta: Factor, c: Matrix) -> Self {
        Self { addend: Some((beta, c)), ..self }
    }

    /// Chooses the result's type. By default it is that of the operands, but `i32` for `i8` and `f32` for 8-bit floats.
    /// 16-bit floats can also give `f32`, and 8-bit floats `f16` or `bf16`.
    #[must_use]
    pub fn giving(self, result: DType) -> Self {
        Self { result: Some(result), ..self }
    }

    fn call(&self, describe: impl Fn(&Matrix) -> (DType, Vec<usize>)) -> GemmCall {
        let matrices = self.matrices.iter().chain(self.addend.iter().map(|(_, c)| c)).map(describe).collect();
        GemmCall { matrices, transposed: self.transposed, has_alpha: self.alpha.is_some(), result: self.result }
    }

    fn inputs(&self, factor: impl Fn(&Factor) -> Result<Matrix>) -> Result<Vec<(&'static str, Matrix)>>
    where
        Matrix: Clone,
    {
        let mut inputs: Vec<_> = ["a", "b"].into_iter().zip(self.matrices.clone()).collect();
        if let Some(alpha) = &self.alpha {
            inputs.push(("alpha", factor(alpha)?));
        }
        if let Some((beta, c)) = &self.addend {
            inputs.extend([("beta", factor(beta)?), ("c", c.clone())]);
        }
        Ok(inputs)
    }
}

/// Picks, compiles and runs the catalogue's kernels. Its calls follow each other, so make one for each thread or stream.
///
/// The first call with some shapes and types compiles a kernel, or takes it from the cache. The 64 that were used last
/// stay loaded, and serve any values of the factors.
///
/// ```no_run
/// use tilewright::{Blas, Gemm, Options, Tensor};
///
/// # fn main() -> tilewright::Result<()> {
/// let mut blas = Blas::new(&Options::default())?;
/// let a = Tensor::new(&[2, 3], vec![1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
/// let product = blas.gemm(&Gemm::new(a.clone(), a).transposed(false, true).scaled(0.5))?;
/// assert_eq!(*product.elements::<f32>()?, [7.0, 16.0, 16.0, 38.5]);
/// # Ok(())
/// # }
/// ```
pub struct Blas {
    options: Options,
    goal: Goal,
    /// The one that was used last is last.
    kernels: Vec<(GemmCall, runtime::Context)>,
}

impl Blas {
    /// Follows the options' device, precision, threads, cache and tuning records. It does not tune.
    pub fn new(options: &Options) -> Result<Self> {
        let goal = Goal::new(options)?;
        goal.require_device(options)?;
        Ok(Self { options: options.clone(), goal, kernels: Vec::new() })
    }

    /// Computes a product of tensors on the host, on the options' device. For `i8` the factors are whole numbers.
    pub fn gemm(&mut self, gemm: &Gemm<Tensor, f64>) -> Result<Tensor> {
        let call = gemm.call(|matrix| (matrix.dtype(), matrix.shape().into()));
        let dtype = call.factor_type()?;
        let inputs = gemm.inputs(|&factor| match dtype.is_float() || f64::from(factor as i32) == factor {
            true => Ok(Tensor::scalar(dtype, factor)),
            false => Err(Error::invalid(format!("the factor {factor} is no {dtype}")).help("scale the result instead")),
        })?;
        Ok(self.kernel(call)?.run_named(&inputs, None)?.remove(0))
    }

    /// Puts a product on `stream`, a `CUstream` or `cudaStream_t`, and returns the result's shape without waiting for it.
    ///
    /// Each factor is a tensor without axes on the device: `f64` for `f64`, `i32` for `i8`, and otherwise `f32`.
    ///
    /// # Safety
    /// As for [`DeviceContext::enqueue`](crate::DeviceContext::enqueue). So the result may not overlap C.
    #[allow(unsafe_code)]
    pub unsafe fn enqueue_gemm(
        &mut self,
        gemm: &Gemm<DeviceTensor, DeviceTensor>,
        result: DeviceMemory,
        stream: *mut c_void,
    ) -> Result<Vec<usize>> {
        let kernel = self.kernel(gemm.call(|matrix| (matrix.dtype(), matrix.shape().into())))?;
        // SAFETY: the caller's promises are the same.
        Ok(unsafe { kernel.enqueue(&gemm.inputs(|factor| Ok(factor.clone()))?, &[result], stream) }?.remove(0))
    }

    fn kernel(&mut self, call: GemmCall) -> Result<&mut runtime::Context> {
        let context = match self.kernels.iter().rposition(|(known, _)| *known == call) {
            Some(position) => self.kernels.remove(position).1,
            None => self.goal.load(&call.graph()?, &self.options)?.context(),
        };
        self.kernels.drain(..self.kernels.len().saturating_sub(KEPT - 1));
        self.kernels.push((call, context));
        Ok(&mut self.kernels.last_mut().expect("one was added").1)
    }
}

impl std::fmt::Debug for Blas {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Blas").field("arch", &self.goal.target.arch()).finish_non_exhaustive()
    }
}
