//! The part of oneDNN 3's C interface that is used.

use crate::binding::{Handle, Owned, Status, Vendor, functions, symbol};
use hardware::SharedLibrary;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;
use tensor::{DType, Error, Result};

pub const FORWARD_INFERENCE: c_int = 96;
pub const CONVOLUTION_DIRECT: c_int = 1;
pub const ELTWISE_RELU: c_int = 0x20;
pub const ELTWISE_LINEAR: c_int = 0x26;
pub const ELTWISE_GELU_ERF: c_int = 0x31;
pub const SCRATCHPAD_OF_USER: c_int = 1;
pub const QUERY_WEIGHTS: c_int = 131;
pub const QUERY_SCRATCHPAD: c_int = 136;
pub const ARG_SRC: c_int = 1;
pub const ARG_DST: c_int = 17;
pub const ARG_WEIGHTS: c_int = 33;
pub const ARG_BIAS: c_int = 41;
pub const ARG_SCRATCHPAD: c_int = 80;
/// In place of a pointer, makes a memory own its bytes.
pub const ALLOCATE: *mut c_void = std::ptr::without_provenance_mut(usize::MAX);
const ENGINE_CPU: c_int = 1;
const STREAM_IN_ORDER: c_uint = 1;
const FORMAT_ANY: c_int = 1;
const RUNTIME_OPENMP: c_uint = 2;

/// Sizes or strides, of which a descriptor uses the first few.
pub type Dims = [i64; 12];

#[repr(C)]
pub struct Version {
    major: c_int,
    minor: c_int,
    _patch: c_int,
    _hash: *const c_char,
    cpu_runtime: c_uint,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Argument {
    pub role: c_int,
    pub memory: Handle,
}

functions!(Functions {
    fn dnnl_engine_create(*mut Handle, c_int, usize) -> Status;
    fn dnnl_stream_create(*mut Handle, Handle, c_uint) -> Status;
    fn dnnl_stream_wait(Handle) -> Status;
    fn dnnl_stream_destroy(Handle) -> Status;
    fn dnnl_memory_desc_create_with_strides(*mut Handle, c_int, &Dims, c_int, &Dims) -> Status;
    fn dnnl_memory_desc_create_with_tag(*mut Handle, c_int, &Dims, c_int, c_int) -> Status;
    fn dnnl_memory_desc_equal(Handle, Handle) -> c_int;
    fn dnnl_memory_desc_destroy(Handle) -> Status;
    fn dnnl_memory_create(*mut Handle, Handle, Handle, *mut c_void) -> Status;
    fn dnnl_memory_get_memory_desc(Handle, *mut Handle) -> Status;
    fn dnnl_memory_set_data_handle(Handle, *mut c_void) -> Status;
    fn dnnl_memory_destroy(Handle) -> Status;
    fn dnnl_post_ops_create(*mut Handle) -> Status;
    fn dnnl_post_ops_append_sum(Handle, f32, i32, c_int) -> Status;
    fn dnnl_post_ops_append_eltwise(Handle, c_int, f32, f32) -> Status;
    fn dnnl_post_ops_destroy(Handle) -> Status;
    fn dnnl_primitive_attr_create(*mut Handle) -> Status;
    fn dnnl_primitive_attr_set_post_ops(Handle, Handle) -> Status;
    fn dnnl_primitive_attr_set_scratchpad_mode(Handle, c_int) -> Status;
    fn dnnl_primitive_attr_destroy(Handle) -> Status;
    fn dnnl_matmul_primitive_desc_create(*mut Handle, Handle, Handle, Handle, Handle, Handle, Handle) -> Status;
    fn dnnl_convolution_forward_primitive_desc_create(
        *mut Handle, Handle, c_int, c_int, Handle, Handle, Handle, Handle, &Dims, &Dims, &Dims, &Dims, Handle,
    ) -> Status;
    fn dnnl_reorder_primitive_desc_create(*mut Handle, Handle, Handle, Handle, Handle, Handle) -> Status;
    fn dnnl_primitive_desc_query_md(Handle, c_int, c_int) -> Handle;
    fn dnnl_primitive_desc_destroy(Handle) -> Status;
    fn dnnl_primitive_create(*mut Handle, Handle) -> Status;
    fn dnnl_primitive_execute(Handle, Handle, c_int, *const Argument) -> Status;
    fn dnnl_primitive_destroy(Handle) -> Status;
    fn omp_get_max_threads() -> c_int;
    fn omp_set_num_threads(c_int);
});

pub struct Api {
    pub f: Functions,
    pub engine: Handle,
}

// SAFETY: an engine never changes, and any thread may use it.
unsafe impl Send for Api {}
// SAFETY: as above.
unsafe impl Sync for Api {}

pub static VENDOR: Vendor<Api> = Vendor {
    title: "oneDNN 3",
    files: SharedLibrary { variable: "TILEWRIGHT_ONEDNN", names: &["libdnnl.so.3", "libdnnl.so"], packages: &[] },
    remedy: "install conda's onednn or pip's onednn-cpu-gomp (Debian 12's libdnnl2 is too old)",
    bind,
    loaded: OnceLock::new(),
};

fn bind(library: &'static libloading::Library) -> Result<Api, String> {
    // SAFETY: every version has this function, which gives a static struct that starts with these fields.
    let version = unsafe { &*symbol::<unsafe extern "C" fn() -> *const Version>(library, "dnnl_version")?() };
    if version.major != 3 {
        return Err(format!("it is version {}.{}, which has another interface", version.major, version.minor));
    }
    if version.cpu_runtime != RUNTIME_OPENMP {
        return Err("it is not built on OpenMP, so its threads cannot be limited".into());
    }
    let (f, mut engine) = (Functions::load(library)?, std::ptr::null_mut());
    // SAFETY: it only writes the handle.
    check(unsafe { (f.dnnl_engine_create)(&mut engine, ENGINE_CPU, 0) }).map_err(|error| error.message().to_owned())?;
    Ok(Api { f, engine })
}

pub fn check(status: Status) -> Result<()> {
    match status {
        0 => Ok(()),
        1 => Err(Error::environment("oneDNN ran out of memory")),
        3 => Err(Error::unsupported("oneDNN has no kernel for the pattern on this CPU")
            .help("build the engine again on this machine, or without oneDNN")),
        _ => Err(Error::environment(format!("oneDNN failed with status {status}"))
            .help("set ONEDNN_VERBOSE=error to see its reason")),
    }
}

pub fn data_type(dtype: DType) -> Option<c_int> {
    let known = [DType::F16, DType::BF16, DType::F32, DType::I32, DType::I8, DType::U8];
    (1..).zip(known).find(|&(_, known)| known == dtype).map(|(code, _)| code)
}

pub fn dims(numbers: &[i64]) -> Dims {
    std::array::from_fn(|axis| numbers.get(axis).copied().unwrap_or_default())
}

/// Limits this thread's OpenMP teams until it is dropped.
pub struct Threads(&'static Api, c_int);

impl Drop for Threads {
    fn drop(&mut self) {
        // SAFETY: it takes any count.
        unsafe { (self.0.f.omp_set_num_threads)(self.1) }
    }
}

impl Api {
    pub fn limit_threads(&'static self, count: usize) -> Threads {
        // SAFETY: they only touch a setting of this thread.
        unsafe {
            let earlier = Threads(self, (self.f.omp_get_max_threads)());
            (self.f.omp_set_num_threads)(count as c_int);
            earlier
        }
    }

    /// Without strides, it leaves the layout to the primitive. There must be at most 12 axes.
    pub fn describe(&self, dtype: DType, sizes: &[i64], strides: Option<&[i64]>) -> Result<Owned> {
        let (f, rank, sizes, code) = (&self.f, sizes.len() as c_int, dims(sizes), data_type(dtype).unwrap_or(0));
        // SAFETY: the functions check their numbers, and are paired with the last.
        unsafe {
            let make = |made| match strides {
                Some(strides) => (f.dnnl_memory_desc_create_with_strides)(made, rank, &sizes, code, &dims(strides)),
                None => (f.dnnl_memory_desc_create_with_tag)(made, rank, &sizes, code, FORMAT_ANY),
            };
            Owned::new(|made| check(make(made)), f.dnnl_memory_desc_destroy)
        }
    }

    /// # Safety
    /// `descriptor` must be a memory's descriptor.
    pub unsafe fn memory(&self, descriptor: Handle, bytes: *mut c_void) -> Result<Owned> {
        let f = &self.f;
        // SAFETY: the two functions are a pair.
        unsafe {
            Owned::new(
                |made| check((f.dnnl_memory_create)(made, descriptor, self.engine, bytes)),
                f.dnnl_memory_destroy,
            )
        }
    }

    pub fn stream(&self) -> Result<Owned> {
        let f = &self.f;
        // SAFETY: the two functions are a pair.
        unsafe {
            Owned::new(|made| check((f.dnnl_stream_create)(made, self.engine, STREAM_IN_ORDER)), f.dnnl_stream_destroy)
        }
    }
}
