//! OpenCL 1.2. The dialect in `codegen` describes a kernel's parameters.

mod api;
mod foreign;
mod queue;

use super::driver::{Driver, Image, load_each};
use super::{Adapter, limits};
use crate::Limits;
use api::{Api, LOADER, check, handles, own, property, text};
use hardware::Gpu;
use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, OnceLock};
use tensor::{Error, Result};
use vendors::binding::{Handle, Owned};

/// An object that any thread may use at any time, as all but kernels are.
#[derive(PartialEq)]
pub(super) struct Shared(Owned);

// SAFETY: OpenCL's functions are thread-safe, but for `clSetKernelArg`.
unsafe impl Sync for Shared {}

pub(super) struct OpenCl {
    about: Adapter,
    api: &'static Api,
    device: Handle,
    is_gpu: bool,
    rounds_quotients: bool,
    context: OnceLock<Result<Shared>>,
}

// SAFETY: a device's handle is valid on every thread, for as long as the process lives.
unsafe impl Send for OpenCl {}
// SAFETY: as above.
unsafe impl Sync for OpenCl {}

impl OpenCl {
    fn find() -> Result<Vec<Self>> {
        let (api, mut found) = (LOADER.api()?, Vec::new());
        // SAFETY: each call gets the room that it is told of, and handles that an earlier one gave.
        unsafe {
            for platform in handles(|room, to, count| (api.clGetPlatformIDs)(room, to, count))? {
                for device in
                    handles(|room, to, count| (api.clGetDeviceIDs)(platform, api::ALL_DEVICES, room, to, count))?
                {
                    found.push(Self::new(api, device)?);
                }
            }
        }
        found.sort_by_key(|device| !device.is_gpu);
        Ok(found)
    }

    /// # Safety
    /// The device must be valid.
    unsafe fn new(api: &'static Api, device: Handle) -> Result<Self> {
        // SAFETY: the call gets the room that it is told of.
        let get = |name| property(|room, to, length| unsafe { (api.clGetDeviceInfo)(device, name, room, to, length) });
        let number = |name| get(name).map(api::number);
        let has_f64 = text(&get(api::EXTENSIONS)?).split(' ').any(|extension| extension == "cl_khr_fp64");
        let about = Adapter {
            api: hardware::Api::OpenCl,
            name: text(&get(api::DEVICE_NAME)?),
            arch: if has_f64 { Gpu::CL12_FP64.name } else { Gpu::CL12.name }.into(),
            largest_buffer: usize::try_from(number(api::MAX_MEM_ALLOC_SIZE)?).unwrap_or(usize::MAX),
        };
        let is_gpu = number(api::DEVICE_TYPE)? & api::GPU != 0;
        let rounds_quotients = number(api::SINGLE_FP_CONFIG)? & api::CORRECTLY_ROUNDED_DIVIDE_SQRT != 0;
        Ok(Self { about, api, device, is_gpu, rounds_quotients, context: OnceLock::new() })
    }

    fn context(&self) -> Result<Handle> {
        // SAFETY: the device is valid, and what is made is a context.
        let make = || unsafe {
            let create =
                |status| (self.api.clCreateContext)(null_mut(), 1, &self.device, null_mut(), null_mut(), status);
            own("open the device", create, self.api.clReleaseContext).map(Shared)
        };
        self.context.get_or_init(make).as_ref().map(|context| context.0.handle).map_err(Error::clone)
    }
}

impl Driver for OpenCl {
    type Buffer = Shared;
    /// Its arguments are part of it, so it is locked while it is launched.
    type Kernel = Mutex<Owned>;
    type Stream = Arc<Shared>;
    type Queue = queue::Queue;

    fn all() -> Result<&'static [Self]> {
        static ALL: OnceLock<Result<Vec<OpenCl>>> = OnceLock::new();
        ALL.get_or_init(Self::find).as_deref().map_err(Error::clone)
    }

    fn adapter(&self) -> &Adapter {
        &self.about
    }

    fn allocate(&self, bytes: usize) -> Result<Shared> {
        let (api, context) = (self.api, self.context()?);
        // SAFETY: the context is valid, and what is made is a memory object.
        unsafe {
            let create = |status| (api.clCreateBuffer)(context, api::READ_WRITE, bytes, null_mut(), status);
            own(&format!("allocate {bytes} bytes"), create, api.clReleaseMemObject).map(Shared)
        }
    }

    /// They become one program.
    fn load(&self, images: &[Image]) -> Result<Vec<Mutex<Owned>>> {
        const ACTION: &str = "compile the engine's kernels";
        let (api, context) = (self.api, self.context()?);
        let options = if self.rounds_quotients { c"-w -cl-fp32-correctly-rounded-divide-sqrt" } else { c"-w" };
        // It is never empty, which would make OpenCL look for a zero byte.
        let source: Vec<u8> = images.iter().flat_map(|image| [image.bytes, b"\n"]).flatten().copied().collect();
        // SAFETY: the source comes with its length, and each object is released by its own function. A kernel keeps its
        // program alive.
        unsafe {
            let create = |status| (api.clCreateProgramWithSource)(context, 1, &source.as_ptr(), &source.len(), status);
            let program = own(ACTION, create, api.clReleaseProgram)?;
            let status =
                (api.clBuildProgram)(program.handle, 1, &self.device, options.as_ptr(), null_mut(), null_mut());
            if let Err(error) = check(status, ACTION) {
                let get = |room, to, length| {
                    (api.clGetProgramBuildInfo)(program.handle, self.device, api::BUILD_LOG, room, to, length)
                };
                let log = text(&property(get)?).lines().take(30).collect::<Vec<_>>().join("\n");
                return Err(Error::environment(format!("{}\n{log}", error.message())).help(
                    "if the device has OpenCL 1.2's full profile, this is a bug in Tilewright; please report it",
                ));
            }
            load_each(images, |image| {
                let name = CString::new(image.name).map_err(|_| Error::invalid("its name is damaged"))?;
                let create = |status| (api.clCreateKernel)(program.handle, name.as_ptr(), status);
                own("find it", create, api.clReleaseKernel).map(Mutex::new)
            })
        }
    }

    fn stream(&self) -> Result<Arc<Shared>> {
        let (api, context) = (self.api, self.context()?);
        // SAFETY: the context is the device's, and what is made is a queue.
        unsafe {
            let create = |status| (api.clCreateCommandQueue)(context, self.device, api::PROFILING, status);
            own("make a queue", create, api.clReleaseCommandQueue).map(|queue| Shared(queue).into())
        }
    }

    fn queue_on(&'static self, stream: Arc<Shared>) -> Result<queue::Queue> {
        Ok(queue::Queue::new(self.api, stream))
    }

    fn measure_limits(&'static self) -> Result<Limits> {
        limits::probe(self, include_str!("probe.cl"))
    }
}
