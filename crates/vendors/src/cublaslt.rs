//! cuBLASLt: products on a GPU, by the algorithm that its heuristic puts first.
//!
//! Its matrices are column-major, so it computes the transposed output, from the right input and then the left.

use crate::binding::{Handle, Owned, Status, Vendor, functions, unclaimed};
use crate::card::PerCard;
use crate::layout::{Matrix, has_epilogue, matrices_fit_i32};
use hardware::SharedLibrary;
use offload::{Activation, Call, Claim, Device, Library, Operand, Operation, Pattern, Routine};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use tensor::{DType, Error, Result};

/// What NVIDIA recommends for Hopper.
const WORKSPACE_BYTES: usize = 32 << 20;
const POINTER_ALIGNMENT: u32 = 16;

const NOT_SUPPORTED: Status = 15;
const LAYOUT_BATCH_COUNT: c_int = 5;
const LAYOUT_BATCH_STRIDE: c_int = 6;
const TRANSPOSE_FIRST: c_int = 3;
const TRANSPOSE_SECOND: c_int = 4;
const EPILOGUE: c_int = 7;
const EPILOGUE_NONE: c_int = 1;
const EPILOGUE_RELU: c_int = 2;
const EPILOGUE_BIAS: c_int = 4;
const EPILOGUE_GELU: c_int = 32;
const BIAS_POINTER: c_int = 8;
const PREFER_WORKSPACE: c_int = 1;
const PREFER_REDUCTIONS: c_int = 3;
const PREFER_ALIGNMENTS: [c_int; 4] = [5, 6, 7, 8];
const REDUCE_IN_COMPUTE_TYPE: u32 = 2;

#[repr(C)]
#[derive(Default)]
pub struct Heuristic {
    algorithm: [u64; 8],
    _rest: [u64; 4],
}

type Setter = unsafe extern "C" fn(Handle, c_int, *const c_void, usize) -> Status;

functions!(Api {
    fn cublasLtGetStatusString(Status) -> *const c_char;
    fn cublasLtCreate(*mut Handle) -> Status;
    fn cublasLtDestroy(Handle) -> Status;
    fn cublasLtMatrixLayoutCreate(*mut Handle, c_int, u64, u64, i64) -> Status;
    fn cublasLtMatrixLayoutSetAttribute(Handle, c_int, *const c_void, usize) -> Status;
    fn cublasLtMatrixLayoutDestroy(Handle) -> Status;
    fn cublasLtMatmulDescCreate(*mut Handle, c_int, c_int) -> Status;
    fn cublasLtMatmulDescSetAttribute(Handle, c_int, *const c_void, usize) -> Status;
    fn cublasLtMatmulDescDestroy(Handle) -> Status;
    fn cublasLtMatmulPreferenceCreate(*mut Handle) -> Status;
    fn cublasLtMatmulPreferenceSetAttribute(Handle, c_int, *const c_void, usize) -> Status;
    fn cublasLtMatmulPreferenceDestroy(Handle) -> Status;
    fn cublasLtMatmulAlgoGetHeuristic(Handle, Handle, Handle, Handle, Handle, Handle, Handle, c_int, &mut Heuristic, &mut c_int) -> Status;
    fn cublasLtMatmul(
        Handle, Handle, &u64, *const u8, Handle, *const u8, Handle, &u64, *const u8, Handle, *mut u8, Handle,
        &[u64; 8], *mut u8, usize, Handle,
    ) -> Status;
});

static VENDOR: Vendor<Api> = Vendor {
    title: "cuBLASLt 12 or later",
    files: SharedLibrary {
        variable: "TILEWRIGHT_CUBLASLT",
        names: &["libcublasLt.so.13", "libcublasLt.so.12"],
        packages: &["nvidia/cu13/lib", "nvidia/cublas/lib"],
    },
    remedy: "run `pip install nvidia-cublas` or install the CUDA toolkit",
    bind: Api::load,
    loaded: OnceLock::new(),
};

static HANDLES: PerCard<Owned> = PerCard::new();

fn data_type(dtype: DType) -> c_int {
    match dtype {
        DType::F64 => 1,
        DType::F16 => 2,
        DType::I8 => 3,
        DType::I32 => 10,
        DType::BF16 => 14,
        DType::F8E4M3FN => 28,
        DType::F8E5M2 => 29,
        _ => 0,
    }
}

/// The code of the compute type, and the type of the scales.
fn arithmetic(pattern: &Pattern) -> (c_int, DType) {
    match pattern.inputs[0].dtype {
        DType::F64 => (70, DType::F64),
        DType::I8 => (72, DType::I32),
        DType::F32 if pattern.allows_tf32 => (77, DType::F32),
        _ => (68, DType::F32),
    }
}

pub struct CublasLt;

impl Library for CublasLt {
    fn name(&self) -> &str {
        "cublaslt"
    }

    fn claim(&self, pattern: &Pattern) -> Option<Claim> {
        use DType::*;
        let (Device::Cuda { capability }, Operation::Product, [a, b]) =
            (pattern.device, &pattern.operation, &pattern.inputs[..])
        else {
            return None;
        };
        let (output, only_scales) = (pattern.output.dtype, pattern.bias.is_none() && pattern.activation.is_none());
        // Bytes must run along the depth, in multiples that other sizes would have to keep.
        let are_multiples = |step: usize| {
            let lengths = [a.sizes[2], b.sizes[2]].into_iter();
            let strides = pattern.operands().flat_map(|x| &x.strides).copied().filter(|&stride| stride != 1);
            Matrix::of(a, 2).runs_along
                && Matrix::of(b, 1).runs_along
                && (!pattern.is_dynamic || b.is_constant)
                && lengths.chain(strides).all(|number| number % step == 0)
        };
        let is_typed = match (a.dtype, b.dtype) {
            (F64, F64) => output == F64 && only_scales,
            (F32, F32) | (F16, F16) | (BF16, BF16) => [a.dtype, F32].contains(&output),
            (I8, I8) => output == I32 && !has_epilogue(pattern) && are_multiples(4),
            (F8E4M3FN, F8E4M3FN | F8E5M2) | (F8E5M2, F8E4M3FN) => {
                capability >= 89 && (matches!(output, F16 | BF16) || output == F32 && only_scales) && are_multiples(16)
            }
            _ => false,
        };
        // Its GELU is the approximation by `tanh`, which only 16 bits can hide.
        let has_activation = match pattern.activation {
            None | Some(Activation::Relu) => true,
            other => other == Some(Activation::Gelu) && output.size() == 2,
        };
        let accepts = is_typed
            && has_activation
            && pattern.bias.iter().chain(&pattern.addend).all(|term| term.dtype == output)
            && matrices_fit_i32(pattern);
        accepts.then(|| Claim::with_workspace(WORKSPACE_BYTES))
    }

    fn open(&self) -> Result<()> {
        VENDOR.api().map(drop)
    }

    unsafe fn prepare(&self, pattern: &Pattern, call: &Call) -> Result<Box<dyn Routine>> {
        self.claim(pattern).ok_or_else(|| unclaimed("cuBLASLt"))?;
        let mut product = Product::describe(VENDOR.api()?, pattern)?;
        product.choose_algorithm(pattern, call)?;
        Ok(Box::new(product))
    }
}

impl Api {
    fn check(&self, status: Status) -> Result<()> {
        match status {
            0 => return Ok(()),
            NOT_SUPPORTED => return Err(unclaimed("cuBLASLt")),
            _ => {}
        }
        // SAFETY: it gives a static C string for any number.
        let reason = unsafe { CStr::from_ptr((self.cublasLtGetStatusString)(status)) }.to_string_lossy();
        Err(Error::environment(format!("cuBLASLt failed: {reason}")).help("set CUBLASLT_LOG_LEVEL=1 to see its reason"))
    }

    fn set<T>(&self, setter: Setter, object: &Owned, attribute: c_int, value: T) -> Result<()> {
        // SAFETY: each caller pairs the setter with its object. It copies the value, once it has checked the size.
        self.check(unsafe { setter(object.handle, attribute, (&raw const value).cast(), size_of::<T>()) })
    }

    /// Its columns run along `axis` if the operand does, and otherwise across it.
    fn layout(&self, operand: &Operand, axis: usize) -> Result<Owned> {
        let Matrix { runs_along, pitch } = Matrix::of(operand, axis);
        let inner = if runs_along { axis } else { 3 - axis };
        let (dtype, rows, columns) =
            (data_type(operand.dtype), operand.sizes[inner] as u64, operand.sizes[3 - inner] as u64);
        // SAFETY: the two functions are a pair.
        let layout = unsafe {
            let make = |made| self.check((self.cublasLtMatrixLayoutCreate)(made, dtype, rows, columns, pitch as i64));
            Owned::new(make, self.cublasLtMatrixLayoutDestroy)?
        };
        if operand.sizes[0] > 1 {
            self.set(self.cublasLtMatrixLayoutSetAttribute, &layout, LAYOUT_BATCH_COUNT, operand.sizes[0] as i32)?;
            self.set(self.cublasLtMatrixLayoutSetAttribute, &layout, LAYOUT_BATCH_STRIDE, operand.strides[0] as i64)?;
        }
        Ok(layout)
    }

    fn with_handle(&self, work: impl FnOnce(Handle) -> Status) -> Result<()> {
        // SAFETY: the two functions are a pair.
        let make = || unsafe { Owned::new(|made| self.check((self.cublasLtCreate)(made)), self.cublasLtDestroy) };
        HANDLES.with(make, |handle| self.check(work(handle.handle)))
    }
}

struct Product {
    api: &'static Api,
    operation: Owned,
    /// Of the right input, the left one, the addend and the output.
    layouts: [Owned; 4],
    /// The bits of the scale and of the addend's.
    scales: [u64; 2],
    heuristic: Heuristic,
}

impl Product {
    fn describe(api: &'static Api, pattern: &Pattern) -> Result<Self> {
        let (a, b, output, (compute, scale_type)) =
            (&pattern.inputs[0], &pattern.inputs[1], &pattern.output, arithmetic(pattern));
        // SAFETY: the two functions are a pair.
        let operation = unsafe {
            let make = |made| api.check((api.cublasLtMatmulDescCreate)(made, compute, data_type(scale_type)));
            Owned::new(make, api.cublasLtMatmulDescDestroy)?
        };
        let activation = match pattern.activation {
            None => 0,
            Some(Activation::Relu) => EPILOGUE_RELU,
            Some(_) => EPILOGUE_GELU,
        };
        let epilogue = (activation | if pattern.bias.is_some() { EPILOGUE_BIAS } else { 0 }).max(EPILOGUE_NONE);
        let transposes = [Matrix::of(b, 1).runs_along, !Matrix::of(a, 2).runs_along].map(i32::from);
        for (attribute, value) in
            [(TRANSPOSE_FIRST, transposes[0]), (TRANSPOSE_SECOND, transposes[1]), (EPILOGUE, epilogue)]
        {
            api.set(api.cublasLtMatmulDescSetAttribute, &operation, attribute, value)?;
        }
        let addend = pattern.addend.as_ref().unwrap_or(output);
        let layouts = [api.layout(b, 1)?, api.layout(a, 2)?, api.layout(addend, 2)?, api.layout(output, 2)?];
        let scales = [pattern.scale, if pattern.addend.is_some() { pattern.addend_scale } else { 0.0 }];
        let scales = scales.map(|scale| tensor::Scalar::Float(scale).to_bits(scale_type));
        Ok(Self { api, operation, layouts, scales, heuristic: Heuristic::default() })
    }

    fn set_bias(&self, call: &Call) -> Result<()> {
        self.api.set(self.api.cublasLtMatmulDescSetAttribute, &self.operation, BIAS_POINTER, call.bias)
    }

    fn choose_algorithm(&mut self, pattern: &Pattern, call: &Call) -> Result<()> {
        let (api, set, mut found) = (self.api, self.api.cublasLtMatmulPreferenceSetAttribute, 0);
        // SAFETY: the two functions are a pair.
        let preference = unsafe {
            Owned::new(
                |made| api.check((api.cublasLtMatmulPreferenceCreate)(made)),
                api.cublasLtMatmulPreferenceDestroy,
            )?
        };
        api.set(set, &preference, PREFER_WORKSPACE, call.workspace_bytes as u64)?;
        PREFER_ALIGNMENTS.into_iter().try_for_each(|which| api.set(set, &preference, which, POINTER_ALIGNMENT))?;
        if pattern.output.dtype.size() == 2 {
            api.set(set, &preference, PREFER_REDUCTIONS, REDUCE_IN_COMPUTE_TYPE)?;
        }
        self.set_bias(call)?;
        let ([b, a, c, d], operation) = (self.layouts.each_ref().map(|layout| layout.handle), self.operation.handle);
        // SAFETY: the descriptors are ours, and there is room for the one result that is asked for.
        api.with_handle(|handle| unsafe {
            (api.cublasLtMatmulAlgoGetHeuristic)(
                handle,
                operation,
                b,
                a,
                c,
                d,
                preference.handle,
                1,
                &mut self.heuristic,
                &mut found,
            )
        })?;
        if found == 0 { Err(unclaimed("cuBLASLt")) } else { Ok(()) }
    }
}

impl Routine for Product {
    unsafe fn run(&mut self, call: &Call) -> Result<()> {
        self.set_bias(call)?;
        let ([b, a, c, d], [alpha, beta]) = (self.layouts.each_ref().map(|layout| layout.handle), &self.scales);
        let (&Call { inputs, output, workspace, workspace_bytes, stream, .. }, algorithm) =
            (call, &self.heuristic.algorithm);
        let (addend, multiply) = (if call.addend.is_null() { output } else { call.addend }, self.api.cublasLtMatmul);
        // SAFETY: the caller vouches for the memory and the stream, and the layouts describe that memory.
        self.api.with_handle(|handle| unsafe {
            let operation = self.operation.handle;
            multiply(
                handle,
                operation,
                alpha,
                inputs[1],
                b,
                inputs[0],
                a,
                beta,
                addend,
                c,
                output,
                d,
                algorithm,
                workspace,
                workspace_bytes,
                stream,
            )
        })
    }
}
