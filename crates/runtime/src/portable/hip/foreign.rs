//! The caller's stream and memory.

use super::{Hip, Object};
use crate::device::POINTER_ALIGNMENT;
use crate::portable::driver::Driver;
use crate::portable::resident::{Buffer, Line, Queue};
use std::ffi::c_void;
use tensor::{Error, Result};
use vendors::binding::{Handle, Owned, Status};

fn borrowed(handle: Handle) -> Result<Object> {
    extern "C" fn keep(_: Handle) -> Status {
        0
    }
    let give = |place: *mut Handle| {
        // SAFETY: the place is that of a handle.
        unsafe { place.write(handle) };
        Ok(())
    };
    // SAFETY: `keep` takes anything.
    unsafe { Owned::new(give, keep) }.map(Object)
}

impl Queue {
    /// Work goes to your own `hipStream_t`.
    ///
    /// # Safety
    /// The stream must be one of the device with this number, and outlive the queue with its buffers and runners.
    pub unsafe fn from_hip(device: usize, stream: *mut c_void) -> Result<Self> {
        crate::portable::open(hardware::Api::Hip, device)?;
        Ok(Line { device: &Hip::all()?[device], stream: borrowed(stream)?.into() }.into_queue())
    }

    /// Memory at a device pointer, which is a multiple of 16.
    ///
    /// # Safety
    /// The bytes must be memory of the queue's device until the work on them has finished, and overlap no other [`Buffer`].
    pub unsafe fn hip_buffer(&self, pointer: *mut c_void, bytes: usize) -> Result<Buffer> {
        if bytes > 0 && (pointer.is_null() || !pointer.addr().is_multiple_of(POINTER_ALIGNMENT)) {
            return Err(Error::invalid(format!("{pointer:?} is null or not a multiple of {POINTER_ALIGNMENT}"))
                .help("give an allocation of its own, which is always aligned"));
        }
        self.adopt::<Hip>(borrowed(pointer)?, bytes)
    }
}
