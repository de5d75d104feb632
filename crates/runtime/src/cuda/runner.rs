//! A context's part on a card: runs on host tensors, and runs on the caller's memory and stream.

use super::driver::{Card, Owned, Status};
use super::graph::Graph;
use super::kernels::Kernels;
use super::memory::{Block, Pinned, address, span_at};
use super::probes::time_on;
use super::queue::Queue;
use super::work::Work;
use super::{Allocate, DeviceMemory, DeviceTensor};
use crate::context::Observers;
use crate::device::{Device, Memory, POINTER_ALIGNMENT, Span, bytes_of};
use crate::engine::Loaded;
use crate::executor::Executor;
use crate::inputs::{self, Inputs};
use crate::program::{Program, Varies};
use crate::symbols::Stamp;
use cudarc::driver::sys;
use plan::{Plan, Port};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tensor::{Error, Result, Tensor};

/// A graph that is a whole run, for as long as the shapes and the addresses of inputs and outputs stay the same.
struct Replay {
    graph: Rc<Graph>,
    shapes: Stamp,
    inputs: Vec<Span>,
    /// The outputs, then the workspace.
    lent: Vec<Option<Span>>,
}

pub(crate) struct Runner {
    pub(super) card: &'static Card,
    pub(super) executor: Executor<Block>,
    pub(super) queue: Queue,
    replay: Option<Replay>,
    /// For each input, its memory on the card and its staging on the host.
    inputs: Vec<(Block, Pinned)>,
    outputs: Vec<Pinned>,
    stream: Owned<sys::CUstream>,
    /// Follows the last run on a stream of the caller's.
    enqueued: Owned<sys::CUevent>,
}

impl Runner {
    pub fn new(engine: &Loaded, kernels: &Arc<Kernels>) -> Result<Self> {
        let (plan, card, _current) = (engine.file.plan(), kernels.card, kernels.card.enter()?);
        let stream = card.stream()?;
        Ok(Self {
            card,
            executor: Executor::new(plan),
            queue: Queue::new(kernels.clone(), &engine.libraries, stream.handle)?,
            replay: None,
            inputs: plan.inputs.iter().map(|_| Default::default()).collect(),
            outputs: plan.outputs.iter().map(|_| Pinned::default()).collect(),
            stream,
            enqueued: card.event(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING)?,
        })
    }

    pub fn run(&mut self, engine: &Loaded, inputs: Inputs, observers: Observers) -> Result<Vec<Tensor>> {
        let (plan, _current) = (engine.file.plan(), self.card.enter()?);
        let extents = self.with_inputs(engine, inputs, |this| {
            this.execute(engine, observers)?;
            let extents = this.extents(plan)?;
            let outputs = this.executor.buffers.outputs.iter().zip(&mut this.outputs);
            for ((output, staging), (_, bytes)) in outputs.zip(&extents) {
                // SAFETY: the block is ours, and every run waits for its downloads.
                unsafe { staging.download(this.card, output.block.span().part(0, *bytes)?, this.stream.handle) }?;
            }
            Ok(extents)
        })?;
        let outputs = plan.outputs.iter().zip(&self.outputs).zip(extents).map(|((port, staging), (shape, bytes))| {
            // SAFETY: these bytes were downloaded above.
            crate::cpu::copy_of(port.dtype, &shape, unsafe { staging.downloaded(bytes) })
        });
        outputs.collect()
    }

    pub fn time_runs(&mut self, engine: &Loaded, inputs: Inputs, runs: usize) -> Result<Vec<Duration>> {
        let (card, stream, _current) = (self.card, self.stream.handle, self.card.enter()?);
        // SAFETY: the stream is ours.
        self.with_inputs(engine, inputs, |this| unsafe {
            time_on(card, stream, runs, || this.execute(engine, Observers::default()))
        })
    }

    /// Times a graph of an excerpt, on the memory that the last run left.
    pub fn time_excerpt(&mut self, engine: &Loaded, program: &Program, runs: usize) -> Result<Vec<Duration>> {
        let (stream, _current) = (self.stream.handle, self.card.enter()?);
        let mut run = self.queue.begin(program, None)?;
        self.executor.execute_program(engine, program, &mut run, None)?;
        let graph = run.into_graph()?;
        // SAFETY: the stream is ours, and no memory moves until it has been waited for.
        let times = unsafe { time_on(self.card, stream, runs, || graph.launch(stream)) };
        self.queue.wait(program).and(times)
    }

    /// Uploads the inputs, lets `submit` add to the runner's own stream, and waits for all of it even after an error.
    fn with_inputs<T>(
        &mut self,
        engine: &Loaded,
        inputs: Inputs,
        submit: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        inputs::bind_tensors(engine, inputs, &mut self.executor.symbols)?;
        self.executor.buffers.outputs.iter_mut().for_each(|output| output.lent = None);
        self.executor.buffers.workspace = None;
        // SAFETY: the stream is ours.
        unsafe { self.move_to(self.stream.handle) }?;
        let result = self.upload(engine, inputs).and_then(|()| submit(self));
        self.queue.wait(&engine.program).and(result)
    }

    fn upload(&mut self, engine: &Loaded, inputs: Inputs) -> Result<()> {
        let mut run = self.queue.begin(&engine.program, None)?;
        for (position, (block, staging)) in self.inputs.iter_mut().enumerate() {
            let bytes = inputs(position).bytes();
            run.reserve(block, bytes.len())?;
            let span = block.span().part(0, bytes.len())?;
            // SAFETY: the block is ours and has room, and every run waits for its uploads.
            unsafe { staging.upload(self.card, bytes, span, self.stream.handle) }?;
            self.executor.buffers.inputs[position] = span;
        }
        Ok(())
    }

    /// # Safety
    /// As for [`crate::Context::enqueue`].
    pub unsafe fn enqueue<'a>(
        &mut self,
        engine: &Loaded,
        inputs: &dyn Fn(usize) -> &'a DeviceTensor,
        outputs: &[DeviceMemory],
        workspace: Option<DeviceMemory>,
        stream: sys::CUstream,
    ) -> Result<Vec<Vec<usize>>> {
        let (plan, _current) = (engine.file.plan(), self.card.enter()?);
        self.lend_inputs(engine, inputs)?;
        let Executor { symbols, buffers, .. } = &mut self.executor;
        inputs::check_output_count(plan, outputs.len())?;
        for ((output, port), memory) in buffers.outputs.iter_mut().zip(&plan.outputs).zip(outputs) {
            output.lent = Some(lend("output", port, memory.address, memory.bytes)?);
        }
        let needed = symbols.values.size(&plan.arena_bytes)?;
        buffers.workspace = workspace.map(|memory| lend_workspace(memory, needed)).transpose()?;
        // SAFETY: the caller vouches for the stream.
        unsafe { self.execute_on(engine, stream, |_| Ok(())) }?;
        Ok(self.extents(plan)?.into_iter().map(|(shape, _)| shape).collect())
    }

    /// # Safety
    /// As for [`crate::Context::enqueue_allocating`].
    pub unsafe fn enqueue_allocating<'a>(
        &mut self,
        engine: &Loaded,
        inputs: &dyn Fn(usize) -> &'a DeviceTensor,
        allocate: Allocate,
        stream: sys::CUstream,
    ) -> Result<()> {
        let (plan, _current) = (engine.file.plan(), self.card.enter()?);
        let mut room = |position: usize, shape: &[usize]| {
            let port = &plan.outputs[position];
            allocate(position, port.dtype, shape).and_then(|memory| lend("output", port, memory.address, memory.bytes))
        };
        self.lend_inputs(engine, inputs)?;
        let Executor { symbols, buffers, .. } = &mut self.executor;
        buffers.workspace = None;
        for (position, (output, port)) in buffers.outputs.iter_mut().zip(&plan.outputs).enumerate() {
            // A senseless size is left to the run, whose requirements say what is wrong.
            let is_known = engine.program.varies(port.shape.iter()) == Varies::WithShapes;
            let shape = if is_known { symbols.values.shape(port).ok() } else { None };
            output.lent = shape.map(|shape| room(position, &shape)).transpose()?;
        }
        let hand_over = |this: &mut Self| {
            for (position, (shape, bytes)) in this.extents(plan)?.into_iter().enumerate() {
                let output = &this.executor.buffers.outputs[position];
                if output.lent.is_none() {
                    let (from, to) = (output.block.span().part(0, bytes)?, room(position, &shape)?);
                    crate::buffers::require_room(&plan.outputs[position], bytes, to)?;
                    if bytes > 0 {
                        // SAFETY: both have room, the block outlives the run's event, and the caller vouches for the rest.
                        unsafe { Work::Copy { from: address(from), to: address(to), bytes }.submit(stream) }?;
                    }
                }
            }
            Ok(())
        };
        // SAFETY: the caller vouches for the stream.
        unsafe { self.execute_on(engine, stream, hand_over) }
    }

    fn lend_inputs<'a>(&mut self, engine: &Loaded, inputs: &dyn Fn(usize) -> &'a DeviceTensor) -> Result<()> {
        let Executor { symbols, buffers, .. } = &mut self.executor;
        inputs::bind(engine, &|input| (inputs(input).dtype, &inputs(input).shape), symbols)?;
        for (position, port) in engine.file.plan().inputs.iter().enumerate() {
            let DeviceTensor { address, dtype, shape } = inputs(position);
            buffers.inputs[position] = lend("input", port, *address, bytes_of(*dtype, shape))?;
        }
        Ok(())
    }

    /// Submits a run on lent memory, and what `then` adds to it.
    ///
    /// # Safety
    /// As for [`Self::move_to`].
    unsafe fn execute_on(
        &mut self,
        engine: &Loaded,
        stream: sys::CUstream,
        then: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the stream.
        unsafe { self.move_to(stream) }?;
        let result = self.check_constants(engine).and_then(|()| self.execute(engine, Observers::default()));
        let result = result.and_then(|()| then(self));
        // SAFETY: as above.
        result.and(unsafe { sys::cuEventRecord(self.enqueued.handle, stream) }.or_cannot("record an event"))
    }

    fn check_constants(&mut self, engine: &Loaded) -> Result<()> {
        let mut run = self.queue.begin(&engine.program, None)?;
        inputs::check_constants(engine, |input, expected| {
            let span = self.executor.buffers.inputs[input];
            let mut given = vec![0; span.bytes];
            // SAFETY: the span is the caller's input.
            unsafe { run.read(span, &mut given) }.map(|()| given == expected)
        })
    }

    pub fn synchronize(&mut self, engine: &Loaded) -> Result<()> {
        let _current = self.card.enter()?;
        // SAFETY: the stream is ours.
        unsafe { self.move_to(self.stream.handle) }?;
        self.queue.wait(&engine.program)
    }

    /// Orders what follows after the last run, whose memory it shares.
    ///
    /// # Safety
    /// The stream must stay valid until the next call of this.
    unsafe fn move_to(&mut self, stream: sys::CUstream) -> Result<()> {
        self.queue.stream = stream;
        // SAFETY: the event is ours, and the caller vouches for the stream.
        unsafe { sys::cuStreamWaitEvent(stream, self.enqueued.handle, 0) }.or_cannot("use the stream")
    }

    /// Submits a run whose inputs are bound and placed.
    fn execute(&mut self, engine: &Loaded, observers: Observers) -> Result<()> {
        let (buffers, shapes) = (&self.executor.buffers, self.executor.symbols.stamp(Varies::WithShapes));
        let Observers { timings, watcher } = observers;
        let is_plain = timings.is_none() && watcher.is_none();
        let lent = || buffers.outputs.iter().map(|output| output.lent).chain([buffers.workspace]);
        if let Some(replay) = self.replay.as_ref().filter(|_| is_plain)
            && (replay.shapes, &replay.inputs) == (shapes, &buffers.inputs)
            && lent().eq(replay.lent.iter().copied())
        {
            // SAFETY: no memory has moved since the graph was last submitted.
            return unsafe { replay.graph.launch(self.queue.stream) };
        }
        let (inputs, lent) = (buffers.inputs.clone(), lent().collect());
        self.replay = None;
        let mut run = self.queue.begin(&engine.program, timings)?;
        self.executor.execute(engine, &mut run, watcher)?;
        self.replay = run.finish()?.filter(|_| is_plain).map(|graph| Replay { graph, shapes, inputs, lent });
        Ok(())
    }

    fn extents(&mut self, plan: &Plan) -> Result<Vec<(Vec<usize>, usize)>> {
        let Executor { symbols, buffers, .. } = &mut self.executor;
        plan.outputs.iter().zip(&buffers.outputs).map(|(port, output)| output.extent(port, symbols)).collect()
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        if let Ok(_current) = self.card.enter() {
            // SAFETY: the event is ours. Its run may still be using the memory that is about to be freed.
            unsafe { sys::cuEventSynchronize(self.enqueued.handle) };
            self.queue.routines.get_mut().clear();
        }
    }
}

fn lend(role: &str, port: &Port, address: u64, bytes: usize) -> Result<Span> {
    if bytes > 0 && (address == 0 || !address.is_multiple_of(POINTER_ALIGNMENT as u64)) {
        let cause = format!(
            "{role} {:?} is at {address:#x}, which is null or not a multiple of {POINTER_ALIGNMENT}",
            port.name
        );
        return Err(Error::invalid(cause).help("give it an allocation of its own, which is always aligned"));
    }
    Ok(span_at(address, bytes))
}

fn lend_workspace(DeviceMemory { address, bytes }: DeviceMemory, needed: usize) -> Result<Span> {
    if needed > 0 && (bytes < needed || address == 0 || !address.is_multiple_of(plan::ALIGNMENT as u64)) {
        return Err(Error::invalid(format!("the workspace has {bytes} bytes at {address:#x}"))
            .help(format!("give it {needed} bytes at a multiple of {}", plan::ALIGNMENT)));
    }
    Ok(span_at(address, bytes))
}
