//! Runs on a GPU's memory and streams.
#![allow(unsafe_code)]

use crate::{DType, DeviceMemory, DeviceTensor, Result};
use std::ffi::c_void;

/// The working memory for runs of a CUDA engine on tensors that are already on its card. Its runs follow each other,
/// so make one for each stream that is to run at the same time.
pub struct DeviceContext(pub(crate) runtime::Context);

impl DeviceContext {
    /// Puts a run on `stream`, a `CUstream` or `cudaStream_t`, and returns the shapes of the outputs. The inputs are
    /// named, in any order. `outputs` has room for each result, in the model's order.
    ///
    /// It returns before the run has finished. It waits for the stream only where its memory must grow, or where a
    /// value on the card decides a size, a branch or a loop. An index that a kernel finds out of range is reported by
    /// [`DeviceContext::synchronize`].
    ///
    /// # Safety
    /// The stream and the memory must belong to the primary context of the engine's device, which the CUDA runtime and
    /// PyTorch use too. The memory must be as large as is said, and stay valid until the run has finished. An output
    /// may overlap no input and no other output.
    pub unsafe fn enqueue(
        &mut self,
        inputs: &[(impl AsRef<str>, DeviceTensor)],
        outputs: &[DeviceMemory],
        stream: *mut c_void,
    ) -> Result<Vec<Vec<usize>>> {
        // SAFETY: the caller's promises are the same.
        unsafe { self.0.enqueue(inputs, outputs, stream) }
    }

    /// Like [`DeviceContext::enqueue`], but calls `allocate` with each output's position, type and shape for its memory.
    /// An output whose shape depends on data is copied there, on the card.
    ///
    /// # Safety
    /// As there.
    pub unsafe fn enqueue_allocating(
        &mut self,
        inputs: &[(impl AsRef<str>, DeviceTensor)],
        mut allocate: impl FnMut(usize, DType, &[usize]) -> Result<DeviceMemory>,
        stream: *mut c_void,
    ) -> Result<()> {
        // SAFETY: the caller's promises are the same.
        unsafe { self.0.enqueue_allocating(inputs, &mut allocate, stream) }
    }

    /// Waits for the runs so far. Fails if one of them met a bad value since the last call, and stays usable.
    pub fn synchronize(&mut self) -> Result<()> {
        self.0.synchronize()
    }
}

impl std::fmt::Debug for DeviceContext {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("DeviceContext").finish_non_exhaustive()
    }
}
