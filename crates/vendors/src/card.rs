//! What NVIDIA's libraries need of the driver. A card's context must be current.

use crate::binding::Handle;
use cudarc::driver::result::{DriverError, event, stream};
use cudarc::driver::sys;
use std::collections::BTreeMap;
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};
use tensor::{Error, Result};

/// The runs in a timed graph. Launching them one by one would time the host.
const TIMED_RUNS: usize = 8;

fn failed(error: DriverError) -> Error {
    Error::environment(format!("the CUDA driver failed while a library was prepared: {error:?}"))
}

/// What a library keeps for each card until the process ends.
pub struct PerCard<T>(Mutex<BTreeMap<usize, T>>);

impl<T> PerCard<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    /// No other thread uses any card's state meanwhile.
    pub fn with<R>(&self, make: impl FnOnce() -> Result<T>, work: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        let mut context = null_mut();
        // SAFETY: it only writes the context.
        unsafe { sys::cuCtxGetCurrent(&mut context) }.result().map_err(failed)?;
        match self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(context.addr()) {
            std::collections::btree_map::Entry::Occupied(known) => work(known.into_mut()),
            std::collections::btree_map::Entry::Vacant(place) => work(place.insert(make()?)),
        }
    }
}

/// Times a library's alternatives on a stream of its own, since the caller's may be one that cannot be captured.
pub struct Timer {
    stream: sys::CUstream,
    events: Vec<sys::CUevent>,
}

impl Timer {
    /// # Safety
    /// `earlier` must be a stream. Its work is awaited.
    pub unsafe fn after(earlier: Handle) -> Result<Self> {
        // SAFETY: the caller promised it.
        unsafe { stream::synchronize(earlier.cast()) }.map_err(failed)?;
        let mut timer =
            Self { stream: stream::create(stream::StreamKind::NonBlocking).map_err(failed)?, events: vec![] };
        for _ in 0..2 {
            timer.events.push(event::create(sys::CUevent_flags::CU_EVENT_DEFAULT).map_err(failed)?);
        }
        Ok(timer)
    }

    /// The milliseconds of the work that `submit` adds to the stream that it is given.
    pub fn time(&self, mut submit: impl FnMut(Handle) -> Result<()>) -> Result<f32> {
        let (stream, mut graph, mut runnable) = (self.stream, null_mut(), null_mut());
        submit(stream.cast())?;
        // SAFETY: the stream and the events are ours, a capture is always ended, and both graphs are destroyed.
        unsafe {
            stream::begin_capture(stream, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED).map_err(failed)?;
            let submitted = (0..TIMED_RUNS).try_for_each(|_| submit(stream.cast()));
            let ended = sys::cuStreamEndCapture(stream, &mut graph).result();
            let made = ended.and_then(|()| sys::cuGraphInstantiateWithFlags(&mut runnable, graph, 0).result());
            let time = submitted.and_then(|()| made.and_then(|()| self.launch(runnable)).map_err(failed));
            sys::cuGraphExecDestroy(runnable);
            sys::cuGraphDestroy(graph);
            time.map(|time| time / TIMED_RUNS as f32)
        }
    }

    /// # Safety
    /// The graph's work must be valid.
    unsafe fn launch(&self, graph: sys::CUgraphExec) -> Result<f32, DriverError> {
        // SAFETY: the caller promised it. The first launch keeps the card busy while the second is submitted.
        unsafe {
            for &event in &self.events {
                sys::cuGraphLaunch(graph, self.stream).result()?;
                event::record(event, self.stream)?;
            }
            stream::synchronize(self.stream)?;
            event::elapsed(self.events[0], self.events[1])
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: they are ours. The work is awaited because it uses the caller's memory.
        unsafe {
            sys::cuStreamSynchronize(self.stream);
            sys::cuStreamDestroy_v2(self.stream);
            for &event in &self.events {
                sys::cuEventDestroy_v2(event);
            }
        }
    }
}
