//! The CPU as a device.

mod denormals;
mod launch;
mod library;
mod limits;
mod matrix;
mod memory;
mod pool;
mod stage;
mod trains;

pub(crate) use limits::Gauge;
pub(crate) use matrix::enable_matrix_unit;
pub use memory::copy_of;
pub(crate) use memory::filled;
pub use pool::MAX_THREADS;
pub(crate) use trains::Trains;

use crate::context::{Observers, Timing};
use crate::device::{Call, Device, Span};
use crate::engine::Loaded;
use crate::executor::Executor;
use crate::external::{Invocation, Routines};
use crate::inputs::{self, Inputs};
use crate::program::{Instruction, Program};
use denormals::FlushDenormals;
use launch::Scratch;
use library::Library;
use memory::{Block, Spare};
use plan::{ALIGNMENT, CpuKernel, EngineFile, Launch};
use pool::{Pool, Roster, Team};
use stage::Pending;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tensor::{Error, Result, Tensor};

/// An engine's loaded code, and the threads that run it.
pub(crate) struct Kernels {
    /// Entry points within `_library`, in the order of [`plan::Plan::kernels`].
    entries: Vec<CpuKernel>,
    pool: Arc<Pool>,
    _library: Library,
}

impl Kernels {
    pub fn load(file: &EngineFile, code: &[u8], threads: usize) -> Result<Self> {
        if !file.weights().is_empty() && !file.weights().as_ptr().addr().is_multiple_of(ALIGNMENT) {
            return Err(Error::invalid(format!("the engine's bytes do not start at a multiple of {ALIGNMENT}")));
        }
        let library = Library::load(code)?;
        let entries = file.plan().kernels.iter().map(|name| library.kernel(name)).collect::<Result<_>>()?;
        Ok(Self { entries, pool: Pool::shared(threads)?, _library: library })
    }

    pub fn threads(&self) -> usize {
        self.pool.threads()
    }
}

/// A context's part on the CPU.
pub(crate) struct Runner {
    kernels: Arc<Kernels>,
    executor: Executor<Block>,
    scratch: Scratch,
    roster: Roster,
    routines: Routines,
    pending: Pending,
    /// Room for an aligned copy of each input.
    copies: Vec<Block>,
    /// One for each output.
    spares: Vec<Spare>,
    /// A copy that stands in for the engine's own.
    weights: Option<Span>,
}

impl Runner {
    pub fn new(engine: &Loaded, kernels: &Arc<Kernels>) -> Self {
        let plan = engine.file.plan();
        Self {
            kernels: kernels.clone(),
            executor: Executor::new(plan),
            scratch: Scratch::new(kernels.threads()),
            roster: Roster::default(),
            routines: Routines::new(&engine.libraries),
            pending: Pending::default(),
            copies: plan.inputs.iter().map(|_| Block::default()).collect(),
            spares: plan.outputs.iter().map(|_| Spare::default()).collect(),
            weights: None,
        }
    }

    /// Leaves the outputs in their blocks.
    pub fn run_in_place(&mut self, engine: &Loaded, inputs: Inputs, observers: Observers) -> Result<()> {
        inputs::bind_tensors(engine, inputs, &mut self.executor.symbols)?;
        for (position, (span, copy)) in self.executor.buffers.inputs.iter_mut().zip(&mut self.copies).enumerate() {
            let tensor = inputs(position);
            *span = Span::of(tensor.bytes());
            if !span.start.addr().is_multiple_of(tensor.dtype().size()) {
                copy.reserve(span.bytes)?;
                // SAFETY: the block is ours and has room for the tensor.
                unsafe { copy.start().copy_from_nonoverlapping(span.start, span.bytes) };
                span.start = copy.start();
            }
        }
        for (output, spare) in self.executor.buffers.outputs.iter_mut().zip(&self.spares) {
            output.block = spare.take();
        }
        self.execute(engine, &engine.program, observers)
    }

    pub fn run(&mut self, engine: &Loaded, inputs: Inputs, observers: Observers) -> Result<Vec<Tensor>> {
        self.run_in_place(engine, inputs, observers)?;
        let Executor { symbols, buffers, .. } = &mut self.executor;
        let outputs = engine.file.plan().outputs.iter().zip(&mut buffers.outputs).zip(&self.spares);
        let outputs = outputs.map(|((port, output), spare)| {
            let (shape, bytes) = output.extent(port, symbols)?;
            // SAFETY: the block grew to its extent for the steps that wrote it.
            Tensor::from_bytes(port.dtype, &shape, unsafe { spare.lend(std::mem::take(&mut output.block), bytes) })
        });
        outputs.collect()
    }

    /// Times an excerpt on the memory that [`Self::run_in_place`] left, whose inputs must still be there.
    pub fn time_excerpt(&mut self, engine: &Loaded, program: &Program, runs: usize) -> Result<Vec<Duration>> {
        let starts = (0..=runs).map(|_| Instant::now());
        let times = starts.map(|start| self.execute(engine, program, Observers::default()).map(|()| start.elapsed()));
        Ok(times.collect::<Result<Vec<_>>>()?.split_off(1))
    }

    fn execute(&mut self, engine: &Loaded, program: &Program, observers: Observers) -> Result<()> {
        let _mode = FlushDenormals::new();
        self.pending.clear();
        let mut run = Run {
            entries: &self.kernels.entries,
            weights: self.weights.unwrap_or(Span::of(engine.file.weights())),
            scratch: &mut self.scratch,
            routines: &mut self.routines,
            threads: self.kernels.threads(),
            program,
            // A watcher looks at each launch's results.
            pending: observers.watcher.is_none().then_some(&mut self.pending),
            team: Team::new(&self.kernels.pool, &mut self.roster),
            timings: observers.timings.map(|timings| (timings, Instant::now())),
        };
        self.executor.execute_program(engine, program, &mut run, observers.watcher)
    }
}

struct Run<'a> {
    entries: &'a [CpuKernel],
    weights: Span,
    scratch: &'a mut Scratch,
    routines: &'a mut Routines,
    threads: usize,
    program: &'a Program,
    pending: Option<&'a mut Pending>,
    team: Team<'a>,
    /// With the time at which the run began.
    timings: Option<(&'a mut Vec<Timing>, Instant)>,
}

impl Device for Run<'_> {
    type Block = Block;

    fn weights(&self) -> Span {
        self.weights
    }

    fn reserve(&mut self, block: &mut Block, bytes: usize) -> Result<()> {
        block.reserve(bytes)
    }

    fn grow(&mut self, block: &mut Block, bytes: usize) -> Result<()> {
        block.grow(bytes)
    }

    unsafe fn launch(&mut self, step: usize, launch: &Launch, call: &Call) -> Result<()> {
        if let (Instruction::Launch(site), Some(pending)) = (&self.program.instructions[step], &mut self.pending)
            && let Some(member) = site.member
        {
            pending.push(launch, self.entries[launch.kernel as usize], call, member)?;
            if !member.ends_stage {
                return Ok(());
            }
            let timings = self.timings.as_mut().map(|(timings, began)| (&mut timings[..], *began));
            // SAFETY: the caller vouched for each call, which the executor leaves alone until its launch comes again.
            return unsafe { pending.run(self.scratch, &mut self.team, timings) };
        }
        let start = self.timings.as_ref().map(|(_, began)| began.elapsed());
        // SAFETY: the caller vouches for the call, and the scratch memory was made for this engine's pool.
        unsafe {
            match launch.external() {
                None => launch::run(launch, self.entries[launch.kernel as usize], call, self.scratch, &mut self.team)?,
                Some(_) if call.grid[0] == 0 => {}
                Some(external) => {
                    let mut at = Invocation::new(step, external, &call.grid, &call.pointers);
                    (at.threads, at.copy) = (self.threads, self.weights.start.addr());
                    self.routines.prepare_and_run(&at).map_err(|error| error.within(&launch.about.title))?;
                }
            }
        }
        if let Some(((timings, began), start)) = self.timings.as_mut().zip(start)
            && let Some(timing) = timings.last_mut()
        {
            (timing.start, timing.duration) = (start, began.elapsed() - start);
        }
        Ok(())
    }

    unsafe fn copy(&mut self, _: usize, from: Span, to: Span) -> Result<()> {
        // SAFETY: the caller promised it.
        unsafe { to.start.copy_from(from.start, from.bytes) };
        Ok(())
    }

    unsafe fn read(&mut self, from: Span, to: &mut [u8]) -> Result<()> {
        // SAFETY: the caller promised it.
        unsafe { from.start.copy_to_nonoverlapping(to.as_mut_ptr(), to.len()) };
        Ok(())
    }

    fn timings(&mut self) -> Option<&mut Vec<Timing>> {
        self.timings.as_mut().map(|(timings, _)| &mut **timings)
    }
}
