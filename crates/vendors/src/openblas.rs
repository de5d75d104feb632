//! OpenBLAS: products in `f32` and `f64`.

use crate::binding::{Vendor, functions, unclaimed};
use crate::layout::{Matrix, copy_addend, matrices_fit_i32};
use hardware::SharedLibrary;
use offload::{Call, Claim, Device, Library, Operation, Pattern, Routine};
use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;
use tensor::{DType, Result};

const ROW_MAJOR: c_int = 101;
const AS_IT_LIES: c_int = 111;
const TRANSPOSED: c_int = 112;

functions!(Api {
    fn cblas_sgemm(c_int, c_int, c_int, c_int, c_int, c_int, f32, *const f32, c_int, *const f32, c_int, f32, *mut f32, c_int);
    fn cblas_dgemm(c_int, c_int, c_int, c_int, c_int, c_int, f64, *const f64, c_int, *const f64, c_int, f64, *mut f64, c_int);
    fn openblas_get_config() -> *const c_char;
    fn openblas_get_num_threads() -> c_int;
    fn openblas_set_num_threads(c_int);
});

type Gemm<T> = unsafe extern "C" fn(
    c_int,
    c_int,
    c_int,
    c_int,
    c_int,
    c_int,
    T,
    *const T,
    c_int,
    *const T,
    c_int,
    T,
    *mut T,
    c_int,
);

static VENDOR: Vendor<Api> = Vendor {
    title: "OpenBLAS",
    files: SharedLibrary { variable: "TILEWRIGHT_OPENBLAS", names: &["libopenblas.so.0"], packages: &[] },
    remedy: "install Debian's libopenblas0 or conda's libopenblas",
    bind: |library| {
        let api = Api::load(library)?;
        // SAFETY: it gives a static C string.
        let is_wide = unsafe { CStr::from_ptr((api.openblas_get_config)()) }.to_string_lossy().contains("USE64BITINT");
        if is_wide { Err("it is built for 64-bit integers".into()) } else { Ok(api) }
    },
    loaded: OnceLock::new(),
};

pub struct OpenBlas;

impl Library for OpenBlas {
    fn name(&self) -> &str {
        "openblas"
    }

    fn claim(&self, pattern: &Pattern) -> Option<Claim> {
        let is_typed = |dtype| pattern.operands().all(|operand| operand.dtype == dtype);
        let accepts = (pattern.device, &pattern.operation) == (Device::Cpu, &Operation::Product)
            && (is_typed(DType::F32) || is_typed(DType::F64))
            && pattern.bias.is_none()
            && pattern.activation.is_none()
            && matrices_fit_i32(pattern);
        accepts.then(Claim::default)
    }

    fn open(&self) -> Result<()> {
        VENDOR.api().map(drop)
    }

    unsafe fn prepare(&self, pattern: &Pattern, _: &Call) -> Result<Box<dyn Routine>> {
        self.claim(pattern).ok_or_else(|| unclaimed(VENDOR.title))?;
        Ok(Box::new(Product { api: VENDOR.api()?, pattern: pattern.clone() }))
    }
}

struct Product {
    api: &'static Api,
    pattern: Pattern,
}

impl Product {
    /// # Safety
    /// As for [`Routine::run`], and `T` must be the operands' type.
    unsafe fn multiply<T: Copy>(&self, gemm: Gemm<T>, [alpha, beta]: [T; 2], call: &Call) {
        let (a, b, c) = (&self.pattern.inputs[0], &self.pattern.inputs[1], &self.pattern.output);
        let [m, n, k] = [c.sizes[1], c.sizes[2], a.sizes[2]].map(|size| size as c_int);
        let [(a_order, lda), (b_order, ldb), (_, ldc)] = [a, b, c].map(|operand| {
            let Matrix { runs_along, pitch } = Matrix::of(operand, 2);
            (if runs_along { AS_IT_LIES } else { TRANSPOSED }, pitch as c_int)
        });
        for batch in 0..c.sizes[0] {
            // SAFETY: each matrix lies within its operand.
            unsafe {
                let left = call.inputs[0].cast::<T>().add(batch * a.strides[0]);
                let right = call.inputs[1].cast::<T>().add(batch * b.strides[0]);
                let output = call.output.cast::<T>().add(batch * c.strides[0]);
                gemm(ROW_MAJOR, a_order, b_order, m, n, k, alpha, left, lda, right, ldb, beta, output, ldc);
            }
        }
    }
}

impl Routine for Product {
    unsafe fn run(&mut self, call: &Call) -> Result<()> {
        let (api, pattern) = (self.api, &self.pattern);
        let scales = [pattern.scale, if pattern.addend.is_some() { pattern.addend_scale } else { 0.0 }];
        // SAFETY: the caller vouches for the memory, and the claim for its type.
        unsafe {
            if (api.openblas_get_num_threads)() != call.threads as c_int {
                (api.openblas_set_num_threads)(call.threads as c_int);
            }
            copy_addend(pattern, call);
            match pattern.output.dtype {
                DType::F64 => self.multiply(api.cblas_dgemm, scales, call),
                _ => self.multiply(api.cblas_sgemm, scales.map(|scale| scale as f32), call),
            }
        }
        Ok(())
    }
}
