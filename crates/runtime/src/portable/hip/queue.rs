//! A stream.

use super::{Hip, Object, api};
use crate::portable::driver::{self, Dispatch};
use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::time::Duration;
use tensor::Result;
use vendors::binding::Owned;

type Part<'a> = driver::Part<'a, Object>;

const TIME: &str = "time the device";

pub(in crate::portable) struct Queue {
    owner: &'static Hip,
    events: Vec<Owned>,
    stream: Arc<Object>,
}

fn pointer(part: &Part) -> *mut c_void {
    part.buffer.0.handle.wrapping_byte_add(part.offset)
}

impl Queue {
    pub fn new(owner: &'static Hip, stream: Arc<Object>) -> Self {
        Self { owner, events: Vec::new(), stream }
    }

    /// # Safety
    /// Both must hold the bytes until the stream has been waited for.
    unsafe fn transfer(&self, to: *mut c_void, from: *const c_void, bytes: usize, kind: c_int) -> Result<()> {
        // SAFETY: the caller promised it.
        self.owner.call("copy to or from the device", |api| unsafe {
            (api.hipMemcpyAsync)(to, from, bytes, kind, self.stream.0.handle)
        })
    }
}

impl driver::Queue<Hip> for Queue {
    fn write(&mut self, to: Part, bytes: &[u8]) -> Result<()> {
        // SAFETY: both hold the bytes, and the copy is waited for.
        unsafe { self.transfer(pointer(&to), bytes.as_ptr().cast(), bytes.len().min(to.bytes), api::TO_DEVICE) }
            .and(self.wait())
    }

    fn read(&mut self, from: Part, to: &mut [u8]) -> Result<()> {
        // SAFETY: as above.
        unsafe { self.transfer(to.as_mut_ptr().cast(), pointer(&from), to.len().min(from.bytes), api::TO_HOST) }
            .and(self.wait())
    }

    fn copy(&mut self, from: Part, to: Part) -> Result<()> {
        // SAFETY: both hold the bytes, and `hipFree` waits for the device.
        unsafe { self.transfer(pointer(&to), pointer(&from), from.bytes.min(to.bytes), api::WITHIN_DEVICE) }
    }

    unsafe fn launch(&mut self, dispatch: Dispatch<Hip>) -> Result<()> {
        let Dispatch { kernel, blocks, threads, buffers, dims, status, tag } = dispatch;
        let address = |part: &Part| pointer(part).expose_provenance() as u64;
        let status = status.iter().flat_map(|status| [address(status), tag.into()]);
        // A narrower parameter is in the low bytes of its word.
        let mut words: Vec<_> =
            buffers.iter().map(address).chain(dims.iter().map(|&dim| dim as u64)).chain(status).collect();
        let mut parameters: Vec<_> = words.iter_mut().map(std::ptr::from_mut).collect();
        let (stream, parameters) = (self.stream.0.handle, parameters.as_mut_ptr());
        // SAFETY: the caller vouches for the parameters, which the runtime copies before it returns.
        self.owner.call("launch it", |api| unsafe {
            (api.hipModuleLaunchKernel)(
                kernel.function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                stream,
                parameters,
                std::ptr::null_mut(),
            )
        })
    }

    fn mark(&mut self) -> Result<()> {
        let owner = self.owner;
        // SAFETY: it writes an event, and the stream is valid.
        unsafe {
            let event =
                Owned::new(|made| owner.call(TIME, |api| (api.hipEventCreate)(made)), owner.api.hipEventDestroy)?;
            owner
                .call(TIME, |api| (api.hipEventRecord)(event.handle, self.stream.0.handle))
                .map(|()| self.events.push(event))
        }
    }

    fn take_marks(&mut self) -> Result<Vec<Duration>> {
        let events = std::mem::take(&mut self.events);
        self.wait()?;
        let since_first = |event: &Owned| {
            let mut ms = 0.0;
            // SAFETY: both events have happened.
            let between =
                |api: &api::Api| unsafe { (api.hipEventElapsedTime)(&mut ms, events[0].handle, event.handle) };
            self.owner.call(TIME, between)?;
            Ok(Duration::from_secs_f64(f64::from(ms.max(0.0)) / 1e3))
        };
        events.iter().map(since_first).collect()
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        // SAFETY: the stream is valid.
        self.owner.call("run the engine's kernels", |api| unsafe { (api.hipStreamSynchronize)(self.stream.0.handle) })
    }
}
