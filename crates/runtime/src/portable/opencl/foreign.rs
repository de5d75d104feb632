//! The caller's command queue and buffers.

use super::api::{self, LOADER, check, number, property};
use super::{OpenCl, Shared};
use crate::portable::resident::{Buffer, Line, Queue};
use std::ffi::c_void;
use std::sync::{Mutex, PoisonError};
use tensor::{Error, Result};
use vendors::binding::{Handle, Owned, Status};

type Count = unsafe extern "C" fn(Handle) -> Status;

/// # Safety
/// The functions must be those of the valid object's kind.
unsafe fn retain(handle: Handle, retain: Count, release: Count) -> Result<Shared> {
    // SAFETY: the caller promised it, and the place is that of a handle.
    unsafe { Owned::new(|place| check(retain(handle), "keep an object").map(|()| *place = handle), release) }
        .map(Shared)
}

fn handle(bytes: Vec<u8>) -> Handle {
    std::ptr::with_exposed_provenance_mut(bytes.first_chunk().copied().map_or(0, usize::from_ne_bytes))
}

impl Queue {
    /// Work goes to your own in-order `cl_command_queue`. Its context stays open until the process ends.
    ///
    /// # Safety
    /// The queue must be valid, and come from the loader that Tilewright finds.
    pub unsafe fn from_opencl(queue: *mut c_void) -> Result<Self> {
        static KNOWN: Mutex<Vec<&'static OpenCl>> = Mutex::new(Vec::new());
        let (api, mut known) = (LOADER.api()?, KNOWN.lock().unwrap_or_else(PoisonError::into_inner));
        // SAFETY: the caller vouches for the queue, and the call gets the room that it is told of.
        let get =
            |name| property(|room, to, length| unsafe { (api.clGetCommandQueueInfo)(queue, name, room, to, length) });
        if number(get(api::QUEUE_PROPERTIES)?) & api::OUT_OF_ORDER != 0 {
            return Err(Error::invalid("the OpenCL queue runs its commands out of order").help("give an in-order one"));
        }
        let (context, device) = (handle(get(api::QUEUE_CONTEXT)?), handle(get(api::QUEUE_DEVICE)?));
        let found =
            known.iter().find(|known| known.device == device && known.context().is_ok_and(|own| own == context));
        // SAFETY: the queue is valid, and with it its context and device.
        unsafe {
            let device = match found {
                Some(known) => known,
                None => {
                    let context = Ok(retain(context, api.clRetainContext, api.clReleaseContext)?).into();
                    known.push(Box::leak(OpenCl { context, ..OpenCl::new(api, device)? }.into()));
                    known[known.len() - 1]
                }
            };
            let stream = retain(queue, api.clRetainCommandQueue, api.clReleaseCommandQueue)?.into();
            Ok(Line { device, stream }.into_queue())
        }
    }

    /// A `cl_mem` of the queue's context, which the result retains.
    ///
    /// # Safety
    /// It must be a valid buffer, which kernels may read, and write if it is used as an output. If it is a sub-buffer or
    /// has any, no other [`Buffer`] may overlap it.
    pub unsafe fn opencl_buffer(&self, memory: *mut c_void) -> Result<Buffer> {
        let device = self.line::<OpenCl>()?.device;
        let api = device.api;
        // SAFETY: the caller vouches for the memory, and the call gets the room that it is told of.
        let get =
            |name| property(|room, to, length| unsafe { (api.clGetMemObjectInfo)(memory, name, room, to, length) });
        if handle(get(api::MEM_CONTEXT)?) != device.context()? {
            return Err(Error::invalid("the OpenCL buffer is another context's").help("create it in the queue's"));
        }
        let bytes = handle(get(api::MEM_SIZE)?).addr();
        // SAFETY: as above.
        self.adopt::<OpenCl>(unsafe { retain(memory, api.clRetainMemObject, api.clReleaseMemObject) }?, bytes)
    }
}
