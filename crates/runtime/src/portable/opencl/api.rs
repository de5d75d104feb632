//! The functions and constants of OpenCL 1.2 that the driver uses.

use hardware::SharedLibrary;
use std::ffi::{c_char, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;
use tensor::{Error, Result};
use vendors::binding::{Handle, Owned, Status, Vendor};
use vendors::functions;

pub const NO_DEVICE: Status = -1;
pub const NO_PLATFORM: Status = -1001;
pub const ALL_DEVICES: u64 = 0xffff_ffff;
pub const GPU: u64 = 1 << 2;
pub const DEVICE_TYPE: u32 = 0x1000;
pub const MAX_MEM_ALLOC_SIZE: u32 = 0x1010;
pub const SINGLE_FP_CONFIG: u32 = 0x101b;
pub const DEVICE_NAME: u32 = 0x102b;
pub const EXTENSIONS: u32 = 0x1030;
pub const CORRECTLY_ROUNDED_DIVIDE_SQRT: u64 = 1 << 7;
pub const QUEUE_CONTEXT: u32 = 0x1090;
pub const QUEUE_DEVICE: u32 = 0x1091;
pub const QUEUE_PROPERTIES: u32 = 0x1093;
pub const MEM_SIZE: u32 = 0x1102;
pub const MEM_CONTEXT: u32 = 0x1106;
pub const OUT_OF_ORDER: u64 = 1;
pub const READ_WRITE: u64 = 1;
pub const PROFILING: u64 = 1 << 1;
pub const BUILD_LOG: u32 = 0x1183;
pub const COMMAND_END: u32 = 0x1283;

/// A callback, a list of events or an event that is never asked for.
type Unused = *mut c_void;

functions!(Api {
    fn clGetPlatformIDs(u32, *mut Handle, *mut u32) -> Status;
    fn clGetDeviceIDs(Handle, u64, u32, *mut Handle, *mut u32) -> Status;
    fn clGetDeviceInfo(Handle, u32, usize, *mut u8, *mut usize) -> Status;
    fn clCreateContext(Unused, u32, *const Handle, Unused, Unused, *mut Status) -> Handle;
    fn clRetainContext(Handle) -> Status;
    fn clReleaseContext(Handle) -> Status;
    fn clCreateCommandQueue(Handle, Handle, u64, *mut Status) -> Handle;
    fn clGetCommandQueueInfo(Handle, u32, usize, *mut u8, *mut usize) -> Status;
    fn clRetainCommandQueue(Handle) -> Status;
    fn clReleaseCommandQueue(Handle) -> Status;
    fn clCreateBuffer(Handle, u64, usize, Unused, *mut Status) -> Handle;
    fn clGetMemObjectInfo(Handle, u32, usize, *mut u8, *mut usize) -> Status;
    fn clRetainMemObject(Handle) -> Status;
    fn clReleaseMemObject(Handle) -> Status;
    fn clCreateProgramWithSource(Handle, u32, *const *const u8, *const usize, *mut Status) -> Handle;
    fn clBuildProgram(Handle, u32, *const Handle, *const c_char, Unused, Unused) -> Status;
    fn clGetProgramBuildInfo(Handle, Handle, u32, usize, *mut u8, *mut usize) -> Status;
    fn clReleaseProgram(Handle) -> Status;
    fn clCreateKernel(Handle, *const c_char, *mut Status) -> Handle;
    fn clSetKernelArg(Handle, u32, usize, *const u8) -> Status;
    fn clReleaseKernel(Handle) -> Status;
    fn clEnqueueNDRangeKernel(Handle, Handle, u32, Unused, *const usize, *const usize, u32, Unused, Unused) -> Status;
    fn clEnqueueWriteBuffer(Handle, Handle, u32, usize, usize, *const u8, u32, Unused, Unused) -> Status;
    fn clEnqueueReadBuffer(Handle, Handle, u32, usize, usize, *mut u8, u32, Unused, Unused) -> Status;
    fn clEnqueueCopyBuffer(Handle, Handle, Handle, usize, usize, usize, u32, Unused, Unused) -> Status;
    fn clEnqueueMarkerWithWaitList(Handle, u32, Unused, *mut Handle) -> Status;
    fn clGetEventProfilingInfo(Handle, u32, usize, *mut u64, *mut usize) -> Status;
    fn clReleaseEvent(Handle) -> Status;
    fn clFlush(Handle) -> Status;
    fn clFinish(Handle) -> Status;
});

pub static LOADER: Vendor<Api> = Vendor {
    title: "OpenCL's loader",
    files: SharedLibrary {
        variable: "TILEWRIGHT_OPENCL",
        names: if cfg!(windows) {
            &["OpenCL.dll"]
        } else if cfg!(target_os = "macos") {
            &["/System/Library/Frameworks/OpenCL.framework/OpenCL"]
        } else {
            &["libOpenCL.so.1", "libOpenCL.so"]
        },
        packages: &[],
    },
    remedy: "install your device's OpenCL driver and `ocl-icd`",
    bind: Api::load,
    loaded: OnceLock::new(),
};

pub fn check(status: Status, action: &str) -> Result<()> {
    let cause = match status {
        0 => return Ok(()),
        -6..=-4 => "the device or the host is out of memory or of another resource",
        -54 | -55 => "the device's work-groups are too small",
        _ => "the driver refused",
    };
    Err(Error::environment(format!("OpenCL cannot {action}: {cause} (error {status})"))
        .help("check the device's driver and its free memory, or choose another with `--device`"))
}

/// # Safety
/// `create` must give an object that `release` takes, whenever it leaves the status zero.
pub unsafe fn own(
    action: &str,
    create: impl FnOnce(*mut Status) -> Handle,
    release: unsafe extern "C" fn(Handle) -> Status,
) -> Result<Owned> {
    let mut status = 0;
    let made = create(&mut status);
    // SAFETY: the caller paired the two, and the place is that of a handle.
    unsafe { Owned::new(|place| check(status, action).map(|()| *place = made), release) }
}

/// The bytes of a property. `get` takes the room, where to write, and where to put the length.
pub fn property(get: impl Fn(usize, *mut u8, *mut usize) -> Status) -> Result<Vec<u8>> {
    let mut length = 0;
    check(get(0, null_mut(), &mut length), "describe an object")?;
    let mut bytes = vec![0; length];
    check(get(length, bytes.as_mut_ptr(), null_mut()), "describe an object").map(|()| bytes)
}

pub fn number(bytes: Vec<u8>) -> u64 {
    bytes.first_chunk().copied().map_or(0, u64::from_ne_bytes)
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').trim().into()
}

/// Platforms or devices. `get` takes the room, where to write, and where to put the count.
pub fn handles(get: impl Fn(u32, *mut Handle, *mut u32) -> Status) -> Result<Vec<Handle>> {
    let mut count = 0;
    match get(0, null_mut(), &mut count) {
        NO_DEVICE | NO_PLATFORM => return Ok(Vec::new()),
        status => check(status, "list its devices")?,
    }
    let mut found = vec![null_mut(); count as usize];
    if count > 0 {
        check(get(count, found.as_mut_ptr(), null_mut()), "list its devices")?;
    }
    Ok(found)
}
