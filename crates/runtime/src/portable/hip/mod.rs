//! An AMD GPU through HIP's runtime. A kernel's parameters are those that [`plan::GpuGrid`] describes.

mod api;
mod foreign;
mod queue;

use super::driver::{Driver, Image, Queue, load_each};
use super::{Adapter, limits};
use crate::Limits;
use api::{Api, Properties, RUNTIME};
use std::ffi::{CStr, CString, c_int};
use std::sync::{Arc, OnceLock};
use tensor::{Error, Result};
use vendors::binding::{Handle, Owned, Status};

pub(super) struct Hip {
    about: Adapter,
    api: &'static Api,
    number: c_int,
    /// Of all multiprocessors together.
    cycles_per_second: f64,
}

/// Memory, or a stream.
#[derive(PartialEq)]
pub(super) struct Object(Owned);

// SAFETY: any thread may use the runtime's handles.
unsafe impl Sync for Object {}

pub(super) struct Kernel {
    function: Handle,
    _module: Owned,
}

// SAFETY: any thread may use the runtime's handles, and a loaded function does not change.
unsafe impl Send for Kernel {}
// SAFETY: as above.
unsafe impl Sync for Kernel {}

impl Hip {
    fn find() -> Result<Vec<Self>> {
        const ACTION: &str = "list its devices";
        let (api, mut count) = (RUNTIME.api()?, 0);
        // SAFETY: it writes the count.
        match unsafe { (api.hipGetDeviceCount)(&mut count) } {
            api::NO_DEVICE => return Ok(Vec::new()),
            status => api.check(status, ACTION)?,
        }
        let describe = |number| {
            // SAFETY: the properties are plain numbers, with room for all that is written.
            let properties = unsafe {
                let mut properties: Properties = std::mem::zeroed();
                api.check((api.hipGetDevicePropertiesR0600)(&mut properties, number), ACTION).map(|()| properties)
            }?;
            let text = |bytes| CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned();
            let arch = text(&properties.arch).split(':').take(1).collect();
            let about = Adapter {
                api: hardware::Api::Hip,
                name: text(&properties.name),
                arch,
                largest_buffer: properties.memory_bytes,
            };
            Ok(Self {
                about,
                api,
                number,
                cycles_per_second: 1e3 * f64::from(properties.kilohertz) * f64::from(properties.multiprocessors),
            })
        };
        (0..count).map(describe).collect()
    }

    /// Makes a call with this as the thread's device, and then gives the thread its own back.
    fn call(&self, action: &str, call: impl FnOnce(&Api) -> Status) -> Result<()> {
        let (api, mut previous) = (self.api, 0);
        // SAFETY: both take only numbers.
        unsafe {
            api.check((api.hipGetDevice)(&mut previous), action)?;
            api.check((api.hipSetDevice)(self.number), action)?;
            let status = call(api);
            api.check(status, action).and(api.check((api.hipSetDevice)(previous), action))
        }
    }

    fn load_one(&self, image: &Image) -> Result<Kernel> {
        const ACTION: &str = "load it";
        let name = CString::new(image.name).map_err(|_| Error::invalid("its name is damaged"))?;
        // The copy is aligned.
        let (image, mut function) = (image.bytes.to_vec(), std::ptr::null_mut());
        // SAFETY: an engine is trusted as a program is, and each call writes its result.
        unsafe {
            let load = |made| self.call(ACTION, |api| (api.hipModuleLoadData)(made, image.as_ptr()));
            let module = Owned::new(load, self.api.hipModuleUnload)?;
            self.call(ACTION, |api| (api.hipModuleGetFunction)(&mut function, module.handle, name.as_ptr()))?;
            Ok(Kernel { function, _module: module })
        }
    }
}

impl Driver for Hip {
    type Buffer = Object;
    type Kernel = Kernel;
    type Stream = Arc<Object>;
    type Queue = queue::Queue;

    fn all() -> Result<&'static [Self]> {
        static ALL: OnceLock<Result<Vec<Hip>>> = OnceLock::new();
        ALL.get_or_init(Self::find).as_deref().map_err(Error::clone)
    }

    fn adapter(&self) -> &Adapter {
        &self.about
    }

    fn allocate(&self, bytes: usize) -> Result<Object> {
        let action = format!("allocate {bytes} bytes");
        // SAFETY: it writes an address, which `hipFree` takes.
        unsafe { Owned::new(|made| self.call(&action, |api| (api.hipMalloc)(made, bytes)), self.api.hipFree) }
            .map(Object)
    }

    fn load(&self, images: &[Image]) -> Result<Vec<Kernel>> {
        load_each(images, |image| self.load_one(image))
    }

    fn stream(&self) -> Result<Arc<Object>> {
        // SAFETY: it writes a stream.
        unsafe {
            let make = |made| self.call("make a stream", |api| (api.hipStreamCreateWithFlags)(made, api::NON_BLOCKING));
            Owned::new(make, self.api.hipStreamDestroy).map(|stream| Object(stream).into())
        }
    }

    fn queue_on(&'static self, stream: Arc<Object>) -> Result<queue::Queue> {
        Ok(queue::Queue::new(self, stream))
    }

    /// The arithmetic is by the device's clock and design, since a probe would need a compiler.
    fn measure_limits(&'static self) -> Result<Limits> {
        Ok(Limits {
            flops_per_second: 2.0 * self.cycles_per_second * self.about.architecture()?.scalar_rate as f64,
            bytes_per_second: limits::bandwidth(self, |queue, [from, to]| queue.copy(from, to))?,
        })
    }
}
