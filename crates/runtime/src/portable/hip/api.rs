//! The functions of HIP's runtime, from ROCm 6 on, that the driver uses.

use hardware::SharedLibrary;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use tensor::{Error, Result};
use vendors::binding::{Handle, Status, Vendor};
use vendors::functions;

pub const NO_DEVICE: Status = 100;
pub const NON_BLOCKING: u32 = 1;
/// Values of `hipMemcpyKind`.
pub const TO_DEVICE: c_int = 1;
pub const TO_HOST: c_int = 2;
pub const WITHIN_DEVICE: c_int = 3;

/// `hipDeviceProp_tR0600`, whose layout every later version keeps. The last field is longer than need be.
#[repr(C)]
pub struct Properties {
    pub name: [u8; 256],
    _ids: [u8; 32],
    pub memory_bytes: usize,
    _limits: [u8; 52],
    pub kilohertz: c_int,
    _textures: [u8; 36],
    pub multiprocessors: c_int,
    _features: [u8; 768],
    /// Such as `gfx90a:sramecc+:xnack-`.
    pub arch: [u8; 256],
    _rest: [u8; 512],
}

functions!(Api {
    fn hipGetErrorString(Status) -> *const c_char;
    fn hipGetDeviceCount(*mut c_int) -> Status;
    fn hipGetDevicePropertiesR0600(*mut Properties, c_int) -> Status;
    fn hipGetDevice(*mut c_int) -> Status;
    fn hipSetDevice(c_int) -> Status;
    fn hipMalloc(*mut Handle, usize) -> Status;
    fn hipFree(Handle) -> Status;
    fn hipMemcpyAsync(*mut c_void, *const c_void, usize, c_int, Handle) -> Status;
    fn hipModuleLoadData(*mut Handle, *const u8) -> Status;
    fn hipModuleGetFunction(*mut Handle, Handle, *const c_char) -> Status;
    fn hipModuleUnload(Handle) -> Status;
    fn hipModuleLaunchKernel(Handle, u32, u32, u32, u32, u32, u32, u32, Handle, *mut *mut u64, *mut Handle) -> Status;
    fn hipStreamCreateWithFlags(*mut Handle, u32) -> Status;
    fn hipStreamSynchronize(Handle) -> Status;
    fn hipStreamDestroy(Handle) -> Status;
    fn hipEventCreate(*mut Handle) -> Status;
    fn hipEventRecord(Handle, Handle) -> Status;
    fn hipEventElapsedTime(*mut f32, Handle, Handle) -> Status;
    fn hipEventDestroy(Handle) -> Status;
});

pub static RUNTIME: Vendor<Api> = Vendor {
    title: "HIP's runtime from ROCm 6 or later",
    files: SharedLibrary {
        variable: "TILEWRIGHT_HIP",
        names: if cfg!(windows) {
            &["amdhip64_7.dll", "amdhip64_6.dll"]
        } else {
            &["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"]
        },
        packages: &[],
    },
    remedy: "install ROCm",
    bind: Api::load,
    loaded: OnceLock::new(),
};

impl Api {
    pub fn check(&self, status: Status, action: &str) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it gives a static C string for any number.
        let cause = unsafe { CStr::from_ptr((self.hipGetErrorString)(status)) }.to_string_lossy();
        Err(Error::environment(format!("HIP cannot {action}: {cause} (error {status})"))
            .help("check the device's driver and its free memory"))
    }
}
