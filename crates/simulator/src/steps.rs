//! Runs a plan's steps.

use crate::{Device, Memory};
use kernel::Kernel;
use plan::{Action, Bindings, BufferId, Home, Launch, Plan, Step, Symbol, SymbolId};
use std::ops::Range;
use tensor::{DType, Error, Result, Scalar, Tensor};

/// Runs a GPU plan. `kernels` are in the order of [`Plan::kernels`].
pub fn run(plan: &Plan, kernels: &[&Kernel], weights: &[u8], inputs: &[Tensor], device: Device) -> Result<Vec<Tensor>> {
    Context::default().run(plan, kernels, weights, inputs, device)
}

/// What one run of a plan leaves for the next: its [`Home::Heap`] buffers.
#[derive(Default)]
pub struct Context(Vec<Option<Memory>>);

impl Context {
    /// See [`run`].
    pub fn run(
        &mut self,
        plan: &Plan,
        kernels: &[&Kernel],
        weights: &[u8],
        inputs: &[Tensor],
        device: Device,
    ) -> Result<Vec<Tensor>> {
        let (symbols, mut memories) = (Bindings::new(&plan.symbols), std::mem::take(&mut self.0));
        memories.resize(plan.buffers.len(), None);
        let mut run = Run { plan, kernels, weights, inputs, device, symbols, memories, tenants: Vec::new() };
        run.bind_inputs()?;
        run.steps(&plan.steps)?;
        let outputs = (0..plan.outputs.len() as u32).map(|position| run.output(position)).collect();
        let left = run.memories.into_iter().zip(&plan.buffers);
        self.0 = left.map(|(memory, buffer)| memory.filter(|_| buffer.home == Home::Heap)).collect();
        outputs
    }
}

struct Run<'a> {
    plan: &'a Plan,
    kernels: &'a [&'a Kernel],
    weights: &'a [u8],
    inputs: &'a [Tensor],
    device: Device,
    symbols: Bindings,
    /// Each buffer has memory of its own, so that an access past its end is seen.
    memories: Vec<Option<Memory>>,
    /// The arena's buffers that no other has been written over.
    tenants: Vec<(BufferId, Range<usize>)>,
}

impl Run<'_> {
    fn bind_inputs(&mut self) -> Result<()> {
        let (ports, inputs) = (&self.plan.inputs, self.inputs);
        let sizes = || ports.iter().zip(inputs).flat_map(|(port, input)| port.shape.iter().zip(input.shape()));
        for (formula, &size) in sizes() {
            formula.as_symbol().map_or(Ok(()), |symbol| self.bind(symbol, size as i64))?;
        }
        self.symbols.derive(self.plan)?;
        let kinds = ports.iter().map(|port| (port.dtype, port.shape.len()));
        let fit = kinds.eq(inputs.iter().map(|input| (input.dtype(), input.shape().len())))
            && sizes().all(|(formula, &size)| self.symbols.size(formula).is_ok_and(|wanted| wanted == size));
        if fit { Ok(()) } else { Err(Error::invalid("the inputs do not have the plan's types and shapes")) }
    }

    fn bind(&mut self, symbol: SymbolId, value: i64) -> Result<()> {
        let Symbol { name, min, max, .. } = &self.plan.symbols[symbol as usize];
        if !(*min..=*max).contains(&value) {
            return Err(Error::invalid(format!("{name} is {value}, but must be from {min} to {max}")));
        }
        self.symbols.set(symbol, value);
        Ok(())
    }

    fn steps(&mut self, steps: &[Step]) -> Result<()> {
        steps.iter().try_for_each(|step| self.act(&step.action))
    }

    fn act(&mut self, action: &Action) -> Result<()> {
        match action {
            Action::Require { nonnegative, message } => {
                if self.symbols.evaluate(nonnegative)? < 0 {
                    return Err(Error::invalid(message));
                }
            }
            Action::Launch(launch) => self
                .launch(launch)
                .map_err(|error| error.within(format!("{} of {:?}", launch.about.title, launch.about.sources)))?,
            Action::Copy { from, to, bytes } => {
                let (bytes, mut target) = (self.symbols.size(bytes)?, self.take(*to, true)?);
                let source = self.take(*from, false)?;
                if bytes > source.length().min(target.length()) {
                    return Err(Error::internal(format!("a copy of {bytes} bytes does not fit its buffers")));
                }
                target.copy_from(&source, bytes);
                self.memories[*from as usize] = Some(source);
                self.memories[*to as usize] = Some(target);
            }
            Action::ReadBack { symbol, buffer, dtype } => {
                let value = self.read_back(*buffer, *dtype)?;
                self.bind(*symbol, value)?;
            }
            Action::Define { symbol, value } => {
                let value = self.symbols.evaluate(value)?;
                self.symbols.set(*symbol, value);
            }
            Action::If { nonzero, then, otherwise } => {
                let taken = if self.symbols.evaluate(nonzero)? != 0 { then } else { otherwise };
                self.steps(taken)?;
            }
            Action::While { nonzero, body } => {
                while self.symbols.evaluate(nonzero)? != 0 {
                    self.steps(body)?;
                }
            }
        }
        Ok(())
    }

    /// Takes a buffer's memory, for the caller to put back.
    fn take(&mut self, id: BufferId, written: bool) -> Result<Memory> {
        let existing = match self.memories[id as usize].take() {
            Some(memory) if !written => return Ok(memory),
            existing => existing.unwrap_or_default(),
        };
        let buffer = &self.plan.buffers[id as usize];
        let bytes = self.symbols.size(&buffer.bytes)?;
        let mut memory = match &buffer.home {
            Home::Input(position) => Memory::holding(self.inputs[*position as usize].bytes()),
            Home::Weights { offset } => Memory::holding(&self.weights[*offset as usize..][..bytes]),
            Home::Arena { offset } if written && bytes > 0 => {
                let start = self.symbols.size(offset)?;
                self.occupy(id, start..start + bytes)?;
                existing
            }
            _ => existing,
        };
        memory.grow(bytes);
        Ok(memory)
    }

    /// Writing to a part of the arena undefines the other buffers there.
    fn occupy(&mut self, id: BufferId, place: Range<usize>) -> Result<()> {
        if place.end > self.symbols.size(&self.plan.arena_bytes)? {
            return Err(Error::internal(format!("buffer {id} ends past the arena")));
        }
        for (other, _) in self.tenants.extract_if(.., |(_, other)| other.start < place.end && place.start < other.end) {
            self.memories[other as usize] = None;
        }
        self.tenants.push((id, place));
        Ok(())
    }

    fn launch(&mut self, launch: &Launch) -> Result<()> {
        let mut memories = vec![Memory::default(); launch.buffers.len()];
        for written in [true, false] {
            for (argument, memory) in launch.buffers.iter().zip(&mut memories) {
                if argument.written == written {
                    *memory = self.take(argument.buffer, written)?;
                }
            }
        }
        // A buffer may be passed several times, as arguments of different types, if it is only read.
        for (position, argument) in launch.buffers.iter().enumerate() {
            if let Some(first) = launch.buffers[..position].iter().position(|other| other.buffer == argument.buffer) {
                if argument.written || launch.buffers[first].written {
                    return Err(Error::internal(format!("argument {position} overlaps argument {first}")));
                }
                memories[position] = memories[first].clone();
            }
        }
        let dims = launch.dims.iter().map(|dim| self.symbols.evaluate(dim)).collect::<Result<Vec<_>>>()?;
        if let Some(call) = launch.external() {
            return Err(Error::unsupported(format!("the simulator cannot call {}", call.library))
                .help("leave out `--libraries` and `--offload`"));
        }
        let plan::Grid::Gpu(grid) = &launch.grid else { return Err(Error::unsupported("the plan is not for a GPU")) };
        let grid = crate::machine::Grid::evaluate(&grid.blocks, &grid.tensor_maps, |n| self.symbols.evaluate(n))?;
        let failure = grid.run(self.kernels[launch.kernel as usize], &dims, &mut memories, self.device)?;
        for (argument, memory) in launch.buffers.iter().zip(memories) {
            self.memories[argument.buffer as usize] = Some(memory);
        }
        failure.map_or(Ok(()), |failure| Err(failure.error(&launch.checks)))
    }

    fn read_back(&mut self, id: BufferId, dtype: DType) -> Result<i64> {
        let memory = self.take(id, false)?;
        let bytes = self.memories[id as usize].insert(memory).bytes(dtype.size());
        let bytes = bytes.map_err(|fault| Error::internal(format!("in a read-back, {fault}")))?;
        Ok(Scalar::from_bits(dtype, bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))).as_i64())
    }

    fn output(&mut self, position: u32) -> Result<Tensor> {
        let port = &self.plan.outputs[position as usize];
        let shape = self.symbols.shape(port)?;
        let id = self.plan.buffers.iter().position(|buffer| buffer.home == Home::Output(position));
        let memory = id.and_then(|id| self.memories[id].take()).unwrap_or_default();
        let bytes = memory.bytes(shape.iter().product::<usize>() * port.dtype.size());
        let bytes = bytes.map_err(|fault| Error::internal(format!("in output {:?}, {fault}", port.name)))?;
        Tensor::from_bytes(port.dtype, &shape, bytes)
    }
}
