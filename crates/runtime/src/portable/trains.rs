//! A [`crate::Repeater`] on a device.

use super::driver::Driver;
use super::kernels::Kernels;
use super::runner::Runner;
use crate::device::Span;
use crate::engine::Loaded;
use crate::inputs::{self, Inputs};
use crate::repeater::{Set, Track};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;
use tensor::Result;

pub(super) struct Trains<D: Driver> {
    runner: Runner<D>,
    memory: Span,
    sets: Vec<Set>,
}

impl<D: Driver> Trains<D> {
    pub fn new(engine: &Loaded, kernels: Arc<Kernels<D>>, inputs: Inputs, bytes: usize) -> Result<Self> {
        let mut runner = Runner::new(engine, kernels)?;
        inputs::bind_tensors(engine, inputs, &mut runner.executor.symbols)?;
        Ok(Self { memory: runner.station.memory.allocate(bytes)?.0, runner, sets: Vec::new() })
    }

    fn part(&self, part: &Range<usize>) -> Result<Span> {
        self.memory.part(part.start, part.len())
    }
}

impl<D: Driver> Track for Trains<D> {
    fn memory(&self) -> Span {
        self.memory
    }

    fn write(&mut self, to: Range<usize>, bytes: &[u8]) -> Result<()> {
        self.runner.station.write(self.part(&to)?, bytes)
    }

    fn fill(&mut self, part: Range<usize>, byte: u8) -> Result<()> {
        self.write(part.clone(), &vec![byte; part.len()])
    }

    fn repeat(&mut self, from: Range<usize>, to: usize) -> Result<()> {
        self.runner.station.copy(self.part(&from)?, self.memory.part(to, from.len())?)
    }

    fn read(&mut self, from: Range<usize>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; from.len()];
        self.runner.station.read(self.part(&from)?, &mut bytes).map(|()| bytes)
    }

    fn couple(&mut self, _: &Loaded, sets: Vec<Set>) -> Result<()> {
        self.sets = sets;
        Ok(())
    }

    fn time(&mut self, engine: &Loaded, trains: usize) -> Result<Vec<Duration>> {
        self.runner.time(engine, trains, |runner| {
            self.sets.iter().try_for_each(|set| {
                runner.station.weights = set.lend_to(&mut runner.executor.buffers);
                runner.submit(engine)
            })
        })
    }
}
