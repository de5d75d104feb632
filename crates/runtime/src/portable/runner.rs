//! A context's part on a device: runs on host tensors.

use super::driver::{Driver, Queue, time_on};
use super::kernels::Kernels;
use super::memory::Block;
use super::run::{Run, Station};
use super::{AnyRunner, Lent};
use crate::context::Observers;
use crate::engine::Loaded;
use crate::executor::Executor;
use crate::inputs::{self, Inputs};
use std::sync::Arc;
use std::time::Duration;
use tensor::{Error, Result, Tensor};

pub(super) struct Runner<D: Driver> {
    pub station: Station<D>,
    pub executor: Executor<Block>,
    inputs: Vec<Block>,
}

impl<D: Driver> Runner<D> {
    pub fn new(engine: &Loaded, kernels: Arc<Kernels<D>>) -> Result<Self> {
        let (plan, station) = (engine.file.plan(), Station::new(engine, kernels)?);
        Ok(Self {
            station,
            executor: Executor::new(plan),
            inputs: plan.inputs.iter().map(|_| Block::default()).collect(),
        })
    }

    fn upload(&mut self, engine: &Loaded, inputs: Inputs) -> Result<()> {
        inputs::bind_tensors(engine, inputs, &mut self.executor.symbols)?;
        for (position, block) in self.inputs.iter_mut().enumerate() {
            let bytes = inputs(position).bytes();
            self.station.reserve(block, bytes.len())?;
            self.station.write(block.0, bytes)?;
            self.executor.buffers.inputs[position] = block.0.part(0, bytes.len())?;
        }
        Ok(())
    }

    /// Submits a run whose inputs are bound and placed.
    pub fn submit(&mut self, engine: &Loaded) -> Result<()> {
        let mut run = Run { station: &mut self.station, program: &engine.program, timings: None };
        self.executor.execute(engine, &mut run, None)
    }

    /// Submits a run on spans that are the inputs, then the outputs, then any workspace.
    fn submit_within(&mut self, engine: &Loaded, spans: &[Block]) -> Result<Vec<Vec<usize>>> {
        let (plan, buffers, mut spans) = (engine.file.plan(), &mut self.executor.buffers, spans.iter().map(|x| x.0));
        buffers.inputs.iter_mut().zip(&mut spans).for_each(|(input, span)| *input = span);
        buffers.outputs.iter_mut().zip(&mut spans).for_each(|(output, span)| output.lent = Some(span));
        buffers.workspace = spans.next();
        let submitted = self.submit(engine).and(self.station.queue.flush());
        let Executor { symbols, buffers, .. } = &mut self.executor;
        buffers.outputs.iter_mut().for_each(|output| output.lent = None);
        buffers.workspace = None;
        submitted?;
        plan.outputs.iter().zip(&buffers.outputs).map(|(port, output)| Ok(output.extent(port, symbols)?.0)).collect()
    }

    /// Times calls of `submit`, and waits for all of them even after an error.
    pub fn time(
        &mut self,
        engine: &Loaded,
        runs: usize,
        submit: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<Vec<Duration>> {
        let times = time_on::<D, _>(self, |runner| &mut runner.station.queue, runs, submit);
        self.station.wait(&engine.program).and(times)
    }
}

impl<D: Driver> AnyRunner for Runner<D> {
    fn run(&mut self, engine: &Loaded, inputs: Inputs, observers: Observers) -> Result<Vec<Tensor>> {
        self.upload(engine, inputs)?;
        let (Self { station, executor, .. }, Observers { mut timings, watcher }) = (self, observers);
        let earlier = timings.as_ref().map_or(0, |timings| timings.len());
        let mut run = Run { station, program: &engine.program, timings: timings.as_deref_mut() };
        let result = executor.execute(engine, &mut run, watcher);
        let marks = station.queue.take_marks();
        let marks = station.wait(&engine.program).and(result).and(marks)?;
        for (timing, pair) in timings.into_iter().flat_map(|timings| &mut timings[earlier..]).zip(marks.chunks(2)) {
            (timing.start, timing.duration) = (pair[0].saturating_sub(marks[0]), pair[1].saturating_sub(pair[0]));
        }
        let download = |(port, output): (&plan::Port, &crate::buffers::Output<Block>)| {
            let (shape, length) = output.extent(port, &mut executor.symbols)?;
            crate::cpu::filled(port.dtype, &shape, length, |bytes| station.read(output.block.0, bytes))
        };
        engine.file.plan().outputs.iter().zip(&executor.buffers.outputs).map(download).collect()
    }

    fn time_runs(&mut self, engine: &Loaded, inputs: Inputs, runs: usize) -> Result<Vec<Duration>> {
        self.upload(engine, inputs)?;
        self.time(engine, runs, |runner| runner.submit(engine))
    }

    fn submit_on(&mut self, engine: &Loaded, lent: Lent) -> Result<Vec<Vec<usize>>> {
        let (plan, symbols, Lent { inputs, outputs, workspace, unread }) =
            (engine.file.plan(), &mut self.executor.symbols, lent);
        inputs::check_count(plan, inputs.len())?;
        inputs::check_output_count(plan, outputs.len())?;
        inputs::bind(engine, &|input| (inputs[input].1, inputs[input].2), symbols)?;
        inputs::check_constants(engine, |input, expected| {
            let (buffer, dtype, shape) = inputs[input];
            Ok(buffer.read(dtype, shape)?.bytes() == expected)
        })?;
        let needed = symbols.values.size(&plan.arena_bytes)?;
        if let Some(bytes) = workspace.map(|buffer| buffer.bytes()).filter(|&bytes| bytes < needed) {
            return Err(Error::invalid(format!("the workspace has {bytes} bytes")).help(format!("give it {needed}")));
        }
        let read = inputs.iter().map(|&(buffer, dtype, shape)| (buffer, buffer.room_for(dtype, shape)));
        let written = outputs.iter().copied().chain(workspace).map(|buffer| (buffer, Ok(buffer.bytes())));
        let all = read.chain(written).map(|(buffer, bytes)| Ok((self.station.line.memory_of(buffer)?, bytes?)));
        let all = all.collect::<Result<Vec<_>>>()?;
        for (position, (written, _)) in all.iter().enumerate().skip(inputs.len()).filter(|(_, (_, bytes))| *bytes > 0) {
            let is_spared = |other: usize| position == inputs.len() && Some(other) == unread;
            if (0..position).any(|other| all[other].0 == *written && !is_spared(other)) {
                return Err(Error::invalid("a buffer that is written is given twice")
                    .help("give each output and the workspace a buffer of its own"));
            }
        }
        let blocks: Vec<_> = all.into_iter().map(|(buffer, bytes)| self.station.memory.adopt(buffer, bytes)).collect();
        let shapes = self.submit_within(engine, &blocks);
        // Each driver keeps a buffer until the work on it has finished.
        self.station.queue.forget();
        blocks.into_iter().for_each(|block| drop(self.station.memory.free(block)));
        shapes
    }

    fn synchronize(&mut self, engine: &Loaded) -> Result<()> {
        self.station.wait(&engine.program)
    }
}
