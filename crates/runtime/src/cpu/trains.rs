//! A [`crate::Repeater`] on the CPU.

use super::memory::Block;
use super::{Kernels, Runner};
use crate::context::Observers;
use crate::device::{Memory, Span};
use crate::engine::Loaded;
use crate::inputs::{self, Inputs};
use crate::repeater::{Set, Track};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tensor::Result;

pub(crate) struct Trains {
    runner: Runner,
    memory: Block,
    sets: Vec<Set>,
}

impl Trains {
    pub fn new(engine: &Loaded, kernels: &Arc<Kernels>, inputs: Inputs, bytes: usize) -> Result<Self> {
        let (mut runner, mut memory) = (Runner::new(engine, kernels), Block::default());
        inputs::bind_tensors(engine, inputs, &mut runner.executor.symbols)?;
        memory.reserve(bytes)?;
        // SAFETY: the block is ours.
        unsafe { memory.start().write_bytes(0, memory.capacity()) };
        Ok(Self { runner, memory, sets: Vec::new() })
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the block is ours, all of it has been written, and no run is under way.
        unsafe { std::slice::from_raw_parts_mut(self.memory.start(), self.memory.capacity()) }
    }
}

impl Track for Trains {
    fn memory(&self) -> Span {
        self.memory.span()
    }

    fn write(&mut self, to: Range<usize>, bytes: &[u8]) -> Result<()> {
        self.bytes()[to].copy_from_slice(bytes);
        Ok(())
    }

    fn fill(&mut self, part: Range<usize>, byte: u8) -> Result<()> {
        self.bytes()[part].fill(byte);
        Ok(())
    }

    fn repeat(&mut self, from: Range<usize>, to: usize) -> Result<()> {
        self.bytes().copy_within(from, to);
        Ok(())
    }

    fn read(&mut self, from: Range<usize>) -> Result<Vec<u8>> {
        Ok(self.bytes()[from].to_vec())
    }

    fn couple(&mut self, _: &Loaded, sets: Vec<Set>) -> Result<()> {
        self.sets = sets;
        Ok(())
    }

    fn time(&mut self, engine: &Loaded, trains: usize) -> Result<Vec<Duration>> {
        let mut train = || {
            let start = Instant::now();
            for set in &self.sets {
                self.runner.weights = Some(set.lend_to(&mut self.runner.executor.buffers));
                self.runner.execute(engine, &engine.program, Observers::default())?;
            }
            Ok(start.elapsed())
        };
        (0..trains).map(|_| train()).collect()
    }
}
