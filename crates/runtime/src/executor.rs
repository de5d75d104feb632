//! Steps through a plan, on any device.

use crate::Timing;
use crate::buffers::Buffers;
use crate::device::{Call, Device, Memory};
use crate::engine::Loaded;
use crate::program::{Instruction, Program, Site, Varies};
use crate::symbols::{Stamp, Symbols};
use plan::{BufferId, Formula, Halted, Plan, Symbol, SymbolId, Watcher};
use std::time::Duration;
use tensor::{Error, Result, Scalar};

/// What a context keeps from one run to the next, with its memory in blocks of type `B`.
pub(crate) struct Executor<B> {
    pub symbols: Symbols,
    pub buffers: Buffers<B>,
    /// With the time at which each one's sizes were evaluated.
    calls: Vec<(Call, Stamp)>,
}

impl<B: Memory> Executor<B> {
    pub fn new(plan: &Plan) -> Self {
        let calls = plan.launches().map(|launch| Call {
            pointers: vec![std::ptr::null_mut(); launch.buffers.len()].into(),
            lengths: vec![0; launch.buffers.len()].into(),
            dims: vec![0; launch.dims.len()].into(),
            grid: vec![0; launch.grid.formulas().len()].into(),
        });
        let calls = calls.map(|call| (call, Stamp::default())).collect();
        Self { symbols: Symbols::new(&plan.symbols), buffers: Buffers::new(plan), calls }
    }

    /// The inputs must have bound their symbols and been given their spans.
    pub fn execute(
        &mut self,
        engine: &Loaded,
        device: &mut impl Device<Block = B>,
        watcher: Option<&mut dyn Watcher>,
    ) -> Result<()> {
        self.execute_program(engine, &engine.program, device, watcher)
    }

    /// The program is the engine's own, or after a run an excerpt of it.
    pub fn execute_program(
        &mut self,
        engine: &Loaded,
        program: &Program,
        device: &mut impl Device<Block = B>,
        mut watcher: Option<&mut dyn Watcher>,
    ) -> Result<()> {
        self.buffers.outputs.iter_mut().for_each(|output| output.written = 0);
        let mut next = 0;
        while let Some(instruction) = program.instructions.get(next) {
            let (step, Self { symbols, buffers, .. }) = (next, &mut *self);
            next += 1;
            match instruction {
                Instruction::Launch(site) => {
                    if let Some(watcher) = &mut watcher {
                        watcher.before(site.index, &mut Between { executor: self, engine, device })?;
                    }
                    self.launch(engine, device, step, site)?;
                    if let Some(watcher) = &mut watcher {
                        watcher.after(site.index, &mut Between { executor: self, engine, device })?;
                    }
                }
                Instruction::Require { nonnegative, message } => {
                    if symbols.values.evaluate(nonnegative)? < 0 {
                        return Err(Error::invalid(message).help("check the shapes and values of the inputs"));
                    }
                }
                Instruction::Copy { from, to, bytes } => {
                    let bytes = symbols.values.size(bytes)?;
                    let to = buffers.place(engine, device, symbols, *to, true)?.part(0, bytes)?;
                    let from = buffers.place(engine, device, symbols, *from, false)?.part(0, bytes)?;
                    // SAFETY: both spans hold `bytes` bytes, and a valid plan writes neither inputs nor weights.
                    unsafe { device.copy(step, from, to) }?;
                }
                Instruction::ReadBack { symbol, buffer, dtype } => {
                    let span = buffers.place(engine, device, symbols, *buffer, false)?.part(0, dtype.size())?;
                    let mut bits = [0; 8];
                    // SAFETY: the span holds one element, which an earlier step wrote.
                    unsafe { device.read(span, &mut bits[..dtype.size()]) }?;
                    self.bind(engine, *symbol, Scalar::from_bits(*dtype, u64::from_le_bytes(bits)).as_i64())?;
                }
                Instruction::Define { symbol, value } => {
                    let value = symbols.values.evaluate(value)?;
                    symbols.set(*symbol, value, Varies::WithSteps);
                }
                Instruction::JumpIfZero { value, to } => {
                    device.barrier()?;
                    if symbols.values.evaluate(value)? == 0 {
                        next = *to;
                    }
                }
                Instruction::Jump { to } => {
                    device.barrier()?;
                    next = *to;
                }
                Instruction::Barrier => device.barrier()?,
            }
        }
        Ok(())
    }

    fn launch(&mut self, engine: &Loaded, device: &mut impl Device<Block = B>, step: usize, site: &Site) -> Result<()> {
        let (Self { symbols, buffers, calls }, Site { index, launch, grid, varies, .. }) = (self, site);
        let (call, stamp) = &mut calls[*index];
        if *stamp != symbols.stamp(*varies) {
            for (dim, formula) in call.dims.iter_mut().zip(&launch.dims) {
                *dim = symbols.values.evaluate(formula)?;
            }
            for (size, formula) in call.grid.iter_mut().zip(grid) {
                *size = symbols.values.size(formula)?;
            }
            *stamp = symbols.stamp(*varies);
        }
        // Placing a buffer for writing may move it, so all of those come before any address is taken.
        for argument in launch.buffers.iter().filter(|argument| argument.written) {
            buffers.place(engine, device, symbols, argument.buffer, true)?;
        }
        for ((pointer, length), argument) in call.pointers.iter_mut().zip(&mut call.lengths).zip(&launch.buffers) {
            let span = buffers.place(engine, device, symbols, argument.buffer, false)?;
            // A store would take the line out of the caches of a CPU's other threads.
            if (*pointer, *length) != (device.pointer(span), span.bytes) {
                (*pointer, *length) = (device.pointer(span), span.bytes);
            }
        }
        if let Some(timings) = device.timings() {
            timings.push(Timing {
                launch: *index,
                start: Duration::ZERO,
                duration: Duration::ZERO,
                tasks: call.grid[0],
                flops: symbols.values.evaluate(&launch.about.flops)?,
                bytes: symbols.values.evaluate(&launch.about.bytes)?,
            });
        }
        // SAFETY: the call's sizes were evaluated, and its buffers placed, above.
        unsafe { device.launch(step, launch, call) }
    }

    fn bind(&mut self, engine: &Loaded, symbol: SymbolId, value: i64) -> Result<()> {
        let Symbol { name, min, max, .. } = &engine.file.plan().symbols[symbol as usize];
        if !(*min..=*max).contains(&value) {
            return Err(Error::invalid(format!("{name} is {value}, but must be from {min} to {max}"))
                .help("check the values of the inputs that it is computed from"));
        }
        self.symbols.set(symbol, value, Varies::WithSteps);
        Ok(())
    }
}

struct Between<'a, D: Device> {
    executor: &'a mut Executor<D::Block>,
    engine: &'a Loaded,
    device: &'a mut D,
}

impl<D: Device> Halted for Between<'_, D> {
    fn symbol(&mut self, symbol: SymbolId) -> Result<i64> {
        self.executor.symbols.values.evaluate(&Formula::symbol(symbol))
    }

    fn read(&mut self, buffer: BufferId) -> Result<Vec<u8>> {
        let Executor { symbols, buffers, .. } = self.executor;
        let span = buffers.place(self.engine, self.device, symbols, buffer, false)?;
        let mut bytes = vec![0; span.bytes];
        // SAFETY: the span was placed, and both hold that many bytes.
        unsafe { self.device.read(span, &mut bytes) }.map(|()| bytes)
    }
}
