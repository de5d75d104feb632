//! An in-order command queue.

use super::api::{self, Api, check};
use super::{OpenCl, Shared};
use crate::portable::driver::{self, Dispatch};
use std::ptr::null_mut;
use std::sync::{Arc, PoisonError};
use std::time::Duration;
use tensor::Result;
use vendors::binding::Owned;

type Part<'a> = driver::Part<'a, Shared>;

const BLOCKING: u32 = 1;
const COPY: &str = "copy to or from the device";
const RUN: &str = "run the engine's kernels";
const TIME: &str = "time the device";

pub(in crate::portable) struct Queue {
    api: &'static Api,
    events: Vec<Owned>,
    queue: Arc<Shared>,
}

impl Queue {
    pub fn new(api: &'static Api, queue: Arc<Shared>) -> Self {
        Self { api, events: Vec::new(), queue }
    }
}

impl driver::Queue<OpenCl> for Queue {
    fn write(&mut self, Part { buffer, offset, .. }: Part, bytes: &[u8]) -> Result<()> {
        let (write, queue, none) = (self.api.clEnqueueWriteBuffer, self.queue.0.handle, null_mut());
        // SAFETY: the bytes come with their length, and the call waits. OpenCL checks the buffer's bounds.
        check(
            unsafe { write(queue, buffer.0.handle, BLOCKING, offset, bytes.len(), bytes.as_ptr(), 0, none, none) },
            COPY,
        )
    }

    fn read(&mut self, Part { buffer, offset, .. }: Part, to: &mut [u8]) -> Result<()> {
        let (read, queue, none) = (self.api.clEnqueueReadBuffer, self.queue.0.handle, null_mut());
        // SAFETY: as above.
        check(unsafe { read(queue, buffer.0.handle, BLOCKING, offset, to.len(), to.as_mut_ptr(), 0, none, none) }, COPY)
    }

    fn copy(&mut self, from: Part, to: Part) -> Result<()> {
        let (copy, queue, none) = (self.api.clEnqueueCopyBuffer, self.queue.0.handle, null_mut());
        let [source, target] = [from.buffer, to.buffer].map(|buffer| buffer.0.handle);
        // SAFETY: OpenCL checks the bounds, and keeps the buffers until it is done.
        check(unsafe { copy(queue, source, target, from.offset, to.offset, from.bytes, 0, none, none) }, COPY)
    }

    unsafe fn launch(&mut self, dispatch: Dispatch<OpenCl>) -> Result<()> {
        const ACTION: &str = "launch it";
        let kernel = dispatch.kernel.lock().unwrap_or_else(PoisonError::into_inner);
        let handle = |part: &Part| part.buffer.0.handle.expose_provenance().to_ne_bytes().to_vec();
        let buffers =
            dispatch.buffers.iter().flat_map(|part| [handle(part), (part.offset as u64).to_ne_bytes().into()]);
        let dims = dispatch.dims.iter().map(|dim| dim.to_ne_bytes().into());
        // The status lies at the start of its buffer.
        let status = dispatch.status.iter().flat_map(|status| [handle(status), dispatch.tag.to_ne_bytes().into()]);
        for (position, value) in (0..).zip(buffers.chain(dims).chain(status)) {
            // SAFETY: the value comes with its size, and is copied.
            check(unsafe { (self.api.clSetKernelArg)(kernel.handle, position, value.len(), value.as_ptr()) }, ACTION)?;
        }
        let (local, none) = (dispatch.threads as usize, null_mut());
        let (enqueue, global) = (self.api.clEnqueueNDRangeKernel, dispatch.blocks as usize * local);
        // SAFETY: the caller vouches for the arguments.
        check(unsafe { enqueue(self.queue.0.handle, kernel.handle, 1, none, &global, &local, 0, none, none) }, ACTION)
    }

    fn mark(&mut self) -> Result<()> {
        // SAFETY: the queue is valid, and what is made is an event.
        self.events.push(unsafe {
            let make =
                |event| check((self.api.clEnqueueMarkerWithWaitList)(self.queue.0.handle, 0, null_mut(), event), TIME);
            Owned::new(make, self.api.clReleaseEvent)
        }?);
        Ok(())
    }

    fn take_marks(&mut self) -> Result<Vec<Duration>> {
        let events = std::mem::take(&mut self.events);
        self.wait()?;
        let end = |event: &Owned| {
            let mut time = 0;
            // SAFETY: the event is ours, and the property is a `u64`.
            let status =
                unsafe { (self.api.clGetEventProfilingInfo)(event.handle, api::COMMAND_END, 8, &mut time, null_mut()) };
            check(status, TIME).map(|()| Duration::from_nanos(time))
        };
        events.iter().map(end).collect()
    }

    fn flush(&mut self) -> Result<()> {
        // SAFETY: the queue is valid.
        check(unsafe { (self.api.clFlush)(self.queue.0.handle) }, RUN)
    }

    fn wait(&mut self) -> Result<()> {
        // SAFETY: the queue is valid.
        check(unsafe { (self.api.clFinish)(self.queue.0.handle) }, RUN)
    }
}
