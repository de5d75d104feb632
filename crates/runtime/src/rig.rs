//! Times some of an engine's launches by themselves, in any order and with any overlap.

use crate::context::Runner;
use crate::{Engine, inputs};
use std::time::Duration;
use tensor::{Error, Result, Tensor};

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Excerpt {
    /// Positions in [`plan::Plan::launches`], each with the earlier entries of this list that a GPU lets it wait for.
    pub launches: Vec<(usize, Vec<usize>)>,
    /// For a CPU. They count the entries of the list.
    pub stages: Vec<plan::Stage>,
}

/// Keeps the memory of a finished run. The engine's buffers must not share memory, so that each launch still finds its
/// operands. As with a plan, the excerpts are trusted to keep the launches that write after those that they read.
pub struct Rig {
    /// It comes first so that it is dropped before the engine's code and the inputs.
    runner: Runner,
    engine: Engine,
    inputs: Vec<Tensor>,
}

impl Rig {
    pub fn new(engine: Engine, named: &[(impl AsRef<str>, Tensor)]) -> Result<Self> {
        let mut order = Vec::new();
        inputs::match_names(engine.plan(), named, &mut order)?;
        let inputs: Vec<_> = order.into_iter().map(|position| named[position].1.clone()).collect();
        let mut runner = Runner::new(&engine)?;
        match &mut runner {
            Runner::Cpu(runner) => runner.run_in_place(&engine.0, &|input| &inputs[input], Default::default())?,
            Runner::Cuda(runner) => drop(runner.run(&engine.0, &|input| &inputs[input], Default::default())?),
            Runner::Portable(_) => return Err(has_no_stages()),
            Runner::Remote(_) => {}
        }
        Ok(Self { runner, engine, inputs })
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Times runs that follow each other directly, after one that warms the caches.
    pub fn time(&mut self, excerpt: &Excerpt, runs: usize) -> Result<Vec<Duration>> {
        let program = self.engine.0.program.excerpt(excerpt);
        let program = program.ok_or_else(|| Error::internal("these launches cannot run by themselves"))?;
        match &mut self.runner {
            Runner::Cpu(runner) => runner.time_excerpt(&self.engine.0, &program, runs),
            Runner::Cuda(runner) => runner.time_excerpt(&self.engine.0, &program, runs),
            Runner::Portable(_) => Err(has_no_stages()),
            Runner::Remote(remote) => remote.proxy.time_excerpt(&Vec::from_iter(&self.inputs), excerpt, runs),
        }
    }
}

fn has_no_stages() -> Error {
    Error::internal("this target runs one kernel at a time")
}
