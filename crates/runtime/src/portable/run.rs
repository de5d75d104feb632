//! A queue and its memory as the executor's device.

use super::driver::{Dispatch, Driver, Queue};
use super::kernels::Kernels;
use super::memory::{AddressSpace, Block};
use super::resident::Line;
use crate::Timing;
use crate::device::{Call, Device, STATUS_BYTES, Span, block_count, grid_of};
use crate::engine::Loaded;
use crate::program::Program;
use plan::{ALIGNMENT, Launch};
use std::sync::Arc;
use tensor::Result;

/// What is kept between runs.
pub(super) struct Station<D: Driver> {
    /// It comes first so that it is dropped before the memory, which each driver keeps until its work is done.
    pub queue: D::Queue,
    pub memory: AddressSpace<D>,
    pub weights: Span,
    pub line: Line<D>,
    kernels: Arc<Kernels<D>>,
    /// The status, and after it a stand-in for each argument that may be empty.
    status: Block,
    has_checks: bool,
}

impl<D: Driver> Station<D> {
    pub fn new(engine: &Loaded, kernels: Arc<Kernels<D>>) -> Result<Self> {
        let (plan, mut memory) = (engine.file.plan(), kernels.memory.branch());
        let most_arguments = plan.launches().map(|launch| launch.buffers.len()).max().unwrap_or(0);
        let status = memory.allocate((1 + most_arguments) * ALIGNMENT)?;
        let has_checks = plan.launches().any(|launch| !launch.checks.is_empty());
        let device = memory.device;
        let line = Line { device, stream: kernels.stream.clone().map_or_else(|| device.stream(), Ok)? };
        let (queue, weights) = (device.queue_on(line.stream.clone())?, kernels.weights());
        let mut station = Self { queue, memory, weights, line, kernels, status, has_checks };
        station.write(station.status.0, &[0; STATUS_BYTES])?;
        Ok(station)
    }

    /// Writes to the start of a span.
    pub fn write(&mut self, to: Span, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() { Ok(()) } else { self.queue.write(self.memory.part(to.part(0, bytes.len())?)?, bytes) }
    }

    /// Reads the start of a span.
    pub fn read(&mut self, from: Span, to: &mut [u8]) -> Result<()> {
        if to.is_empty() { Ok(()) } else { self.queue.read(self.memory.part(from.part(0, to.len())?)?, to) }
    }

    pub fn copy(&mut self, from: Span, to: Span) -> Result<()> {
        if from.bytes == 0 || from == to {
            Ok(())
        } else {
            self.queue.copy(self.memory.part(from)?, self.memory.part(to)?)
        }
    }

    /// Waits for all that was submitted. Reports a failed check, and clears it for the next run.
    pub fn wait(&mut self, program: &Program) -> Result<()> {
        if !self.has_checks {
            return self.queue.wait();
        }
        let mut status = [0; STATUS_BYTES];
        self.read(self.status.0, &mut status)?;
        let Some(failure) = program.failure(&status) else { return Ok(()) };
        self.write(self.status.0, &[0; STATUS_BYTES])?;
        Err(failure)
    }

    /// Makes room for `bytes`. The contents may be lost.
    pub fn reserve(&mut self, block: &mut Block, bytes: usize) -> Result<()> {
        if bytes > block.0.bytes {
            self.free(std::mem::take(block))?;
            *block = self.memory.allocate(bytes)?;
        }
        Ok(())
    }

    fn free(&mut self, block: Block) -> Result<()> {
        if block.0.bytes > 0 {
            self.queue.wait()?;
            self.queue.forget();
            self.memory.free(block);
        }
        Ok(())
    }
}

pub(super) struct Run<'a, D: Driver> {
    pub station: &'a mut Station<D>,
    pub program: &'a Program,
    /// Each launch that is added lies between two marks.
    pub timings: Option<&'a mut Vec<Timing>>,
}

impl<D: Driver> Run<'_, D> {
    fn mark_if_timed(&mut self) -> Result<()> {
        if self.timings.is_some() { self.station.queue.mark() } else { Ok(()) }
    }
}

impl<D: Driver> Device for Run<'_, D> {
    type Block = Block;

    fn weights(&self) -> Span {
        self.station.weights
    }

    fn reserve(&mut self, block: &mut Block, bytes: usize) -> Result<()> {
        self.station.reserve(block, bytes)
    }

    fn grow(&mut self, block: &mut Block, bytes: usize) -> Result<()> {
        let (old, station) = (block.0, &mut *self.station);
        if bytes > old.bytes {
            // Growing by half keeps a loop that appends linear in time.
            let larger =
                station.memory.allocate(bytes.max((old.bytes / 2 * 3).min(station.memory.largest_buffer())))?;
            station.copy(old, larger.0.part(0, old.bytes)?)?;
            station.free(std::mem::replace(block, larger))?;
        }
        Ok(())
    }

    unsafe fn launch(&mut self, step: usize, launch: &Launch, call: &Call) -> Result<()> {
        self.mark_if_timed()?;
        if let blocks @ 1.. = block_count(call)? {
            let Station { queue, memory, kernels, status, .. } = self.station;
            let spare = |position: usize| memory.part(status.0.part(position * ALIGNMENT, STATUS_BYTES)?);
            let part = |(position, (&start, &bytes))| match bytes {
                0 => spare(1 + position),
                _ => memory.part(Span { start, bytes }),
            };
            let buffers = call.pointers.iter().zip(&call.lengths).enumerate().map(part).collect::<Result<Vec<_>>>()?;
            let dispatch = Dispatch {
                kernel: &kernels.functions[launch.kernel as usize],
                blocks,
                threads: grid_of(launch)?.threads,
                buffers: &buffers,
                dims: &call.dims,
                status: (!launch.checks.is_empty()).then(|| spare(0)).transpose()?,
                tag: step as u32,
            };
            // SAFETY: the caller vouches for the arguments, and memory is freed only after a wait.
            unsafe { queue.launch(dispatch) }
                .map_err(|error| error.within(format!("kernel {}", launch.about.title)))?;
        }
        self.mark_if_timed()
    }

    unsafe fn copy(&mut self, _: usize, from: Span, to: Span) -> Result<()> {
        self.station.copy(from, to)
    }

    unsafe fn read(&mut self, from: Span, to: &mut [u8]) -> Result<()> {
        self.station.wait(self.program)?;
        self.station.read(from, to)
    }

    fn timings(&mut self) -> Option<&mut Vec<Timing>> {
        self.timings.as_deref_mut()
    }
}
