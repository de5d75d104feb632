//! A [`crate::Repeater`] on a card.

use super::driver::Status;
use super::graph::{Graph, GraphBuilder};
use super::kernels::Kernels;
use super::memory::{Block, address};
use super::probes::time_on;
use super::runner::Runner;
use super::work::Work;
use crate::device::{Memory, Span};
use crate::engine::Loaded;
use crate::inputs::{self, Inputs};
use crate::repeater::{Set, Track};
use cudarc::driver::sys;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;
use tensor::{Error, Result};

pub(crate) struct Trains {
    train: Option<Graph>,
    runner: Runner,
    memory: Block,
}

impl Trains {
    pub fn new(engine: &Loaded, kernels: &Arc<Kernels>, inputs: Inputs, bytes: usize) -> Result<Self> {
        let (mut runner, _current) = (Runner::new(engine, kernels)?, kernels.card.enter()?);
        inputs::bind_tensors(engine, inputs, &mut runner.executor.symbols)?;
        Ok(Self { train: None, runner, memory: Block::new(kernels.card, bytes)? })
    }

    /// Gives `submit` the address of a part and the stream, and waits for what it submits.
    fn on(&self, part: Range<usize>, submit: impl FnOnce(u64, sys::CUstream) -> Result<()>) -> Result<()> {
        let (stream, _current) = (self.runner.queue.stream, self.runner.card.enter()?);
        if !part.is_empty() {
            submit(address(self.memory().part(part.start, part.len())?), stream)?;
        }
        // SAFETY: the stream is the runner's own.
        unsafe { sys::cuStreamSynchronize(stream) }.or_cannot(COPY)
    }
}

const COPY: &str = "copy to or from the device";

impl Track for Trains {
    fn memory(&self) -> Span {
        self.memory.span()
    }

    fn write(&mut self, to: Range<usize>, bytes: &[u8]) -> Result<()> {
        self.on(to.start..to.start + bytes.len(), |to, stream| {
            // SAFETY: the part is ours and as long as the bytes, which outlive the copy.
            unsafe { sys::cuMemcpyHtoDAsync_v2(to, bytes.as_ptr().cast(), bytes.len(), stream) }.or_cannot(COPY)
        })
    }

    fn fill(&mut self, part: Range<usize>, byte: u8) -> Result<()> {
        self.on(part.clone(), |to, stream| {
            // SAFETY: the part is ours.
            unsafe { sys::cuMemsetD8Async(to, byte, part.len(), stream) }.or_cannot(COPY)
        })
    }

    fn repeat(&mut self, from: Range<usize>, to: usize) -> Result<()> {
        let (to, bytes) = (address(self.memory().part(to, from.len())?), from.len());
        // SAFETY: both parts are ours.
        self.on(from, |from, stream| unsafe { Work::Copy { from, to, bytes }.submit(stream) })
    }

    fn read(&mut self, from: Range<usize>) -> Result<Vec<u8>> {
        let mut bytes = vec![0_u8; from.len()];
        self.on(from, |from, stream| {
            // SAFETY: the part is ours and as long as the bytes, which outlive the copy.
            unsafe { sys::cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr().cast(), from, bytes.len(), stream) }.or_cannot(COPY)
        })?;
        Ok(bytes)
    }

    fn couple(&mut self, engine: &Loaded, sets: Vec<Set>) -> Result<()> {
        let Runner { card, executor, queue, .. } = &mut self.runner;
        let _current = card.enter()?;
        let (mut builder, mut count, mut ends) = (GraphBuilder::new(card)?, 0, Vec::new());
        // Preparing a library cuts a run into several batches, so a run of its own does that first.
        if let Some(set) = sets.first().filter(|_| !engine.libraries.is_empty()) {
            queue.weights = Some(set.lend_to(&mut executor.buffers));
            executor.execute(engine, &mut queue.begin(&engine.program, None)?, None)?;
        }
        for set in &sets {
            queue.weights = Some(set.lend_to(&mut executor.buffers));
            executor.execute(engine, &mut queue.begin(&engine.program, None)?, None)?;
            // A run starts when the one before it has ended, as on a stream.
            let (first, earlier_ends) = (count, std::mem::take(&mut ends));
            queue.for_each(&engine.program, |work, after| {
                let after: Vec<_> = after.iter().map(|node| first + node).collect();
                ends.retain(|end| !after.contains(end));
                ends.push(count);
                count += 1;
                // SAFETY: the executor vouched for each step. Its memory stays where it is, since every run has the
                // same sizes, and `time` waits for the graph.
                unsafe { builder.add(work, if after.is_empty() { &earlier_ends } else { &after }) }
            })?;
        }
        self.train = Some(builder.finish()?);
        Ok(())
    }

    fn time(&mut self, engine: &Loaded, trains: usize) -> Result<Vec<Duration>> {
        let Runner { card, queue, .. } = &mut self.runner;
        let (train, _current) =
            (self.train.as_ref().ok_or_else(|| Error::internal("there is no train"))?, card.enter()?);
        // SAFETY: the stream is the runner's own, and the train's memory is ours.
        let times = unsafe { time_on(card, queue.stream, trains, || train.launch(queue.stream)) };
        queue.wait(&engine.program).and(times)
    }
}
