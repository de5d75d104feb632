//! A card as the executor's device: it gathers steps into batches, and submits each when the host must wait.
//!
//! A batch is launched step by step the first time, and as a CUDA graph from the second on. So shapes and addresses
//! that never recur do not pay for a graph.

use super::batch::{Batch, History, Kind, Node};
use super::driver::Status;
use super::external::External;
use super::graph::{Graph, GraphBuilder};
use super::kernels::Kernels;
use super::memory::{Block, Pinned, address};
use super::probes::Stopwatch;
use super::tensor_map;
use super::work::{Kernel, Work};
use crate::Timing;
use crate::device::{Call, Device, Memory, STATUS_BYTES, Span, block_count, grid_of};
use crate::external::{Invocation, Libraries, Routines};
use crate::program::Program;
use cudarc::driver::sys;
use plan::{ALIGNMENT, About, Launch};
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use tensor::{Error, Result};

/// A loop's rounds join one batch until it has this many nodes, which bounds the memory of the graphs.
const LONG_BATCH: usize = 4096;

/// What is kept between runs. The card must have been entered for every use.
pub(super) struct Queue {
    pub kernels: Arc<Kernels>,
    /// That of the present run.
    pub stream: sys::CUstream,
    /// A copy that stands in for the engine's own.
    pub weights: Option<Span>,
    /// The status, and after it the memory that stands in for empty buffers.
    status: Block,
    status_copy: Pinned,
    read_back: Pinned,
    batch: Batch,
    history: History,
    predecessors: Vec<usize>,
    stopwatch: Option<Stopwatch>,
    pub routines: RefCell<Routines>,
}

impl Queue {
    pub fn new(kernels: Arc<Kernels>, libraries: &Libraries, stream: sys::CUstream) -> Result<Self> {
        Ok(Self {
            status: Block::holding(kernels.card, &[0; 2 * ALIGNMENT])?,
            kernels,
            stream,
            weights: None,
            status_copy: Pinned::default(),
            read_back: Pinned::default(),
            batch: Batch::default(),
            history: History::default(),
            predecessors: Vec::new(),
            stopwatch: None,
            routines: Routines::new(libraries).into(),
        })
    }

    pub fn begin<'a>(&'a mut self, program: &'a Program, timings: Option<&'a mut Vec<Timing>>) -> Result<Run<'a>> {
        self.batch.clear();
        if timings.is_some() {
            let nodes = 2 * program.instructions.len() + 1;
            let stopwatch = self.stopwatch.take().map_or_else(|| Stopwatch::new(self.kernels.card, nodes), Ok)?;
            self.stopwatch.insert(stopwatch).reset();
        }
        Ok(Run { queue: self, program, timings, batches: 0, graph: None })
    }

    fn drain(&self) -> Result<()> {
        // SAFETY: the stream is valid during a run.
        unsafe { sys::cuStreamSynchronize(self.stream) }.or_cannot("run the engine's kernels")
    }

    /// Waits for all that was submitted. Reports a failed check, and clears it for the next run.
    pub fn wait(&mut self, program: &Program) -> Result<()> {
        if !self.kernels.has_checks {
            return self.drain();
        }
        let status = self.status.span().part(0, STATUS_BYTES)?;
        // SAFETY: the status is ours, and each download of it is waited for here.
        let failure = unsafe {
            self.status_copy.download(self.kernels.card, status, self.stream)?;
            self.drain()?;
            program.failure(self.status_copy.downloaded(STATUS_BYTES))
        };
        let Some(failure) = failure else { return Ok(()) };
        // SAFETY: the status is ours, and no kernel is running.
        unsafe { sys::cuMemsetD8Async(address(status), 0, STATUS_BYTES, self.stream) }.or_cannot("clear the status")?;
        self.drain()?;
        Err(failure)
    }

    fn work<'a>(&'a self, program: &'a Program, node: &Node<'a>) -> Result<Work<'a>> {
        let launch = match (node.kind, node.words, &self.stopwatch) {
            (Kind::Copy, &[from, to, bytes], _) => return Ok(Work::Copy { from, to, bytes: bytes as usize }),
            (Kind::Stamp, slot, Some(stopwatch)) => return Ok(stopwatch.stamp(slot)),
            _ => program.launch_at(node.step)?,
        };
        if let Some(call) = launch.external() {
            return Ok(Work::External(External::new(&self.routines, node, call)));
        }
        let (grid, mut words) = (grid_of(launch)?, node.words.iter());
        let mut next = || words.next().copied().unwrap_or_default();
        let blocks = next() as u32;
        let maps: Vec<_> = grid.tensor_maps.iter().map(|map| map.map(|_| next())).collect();
        let (pointers, scalars) = words.as_slice().split_at(launch.buffers.len());
        let encode = |map: &plan::TensorMap<u64>| {
            let buffer =
                pointers.get(map.argument as usize).ok_or_else(|| Error::internal("a tensor map has no buffer"))?;
            tensor_map::encode(self.kernels.card, map, *buffer)
        };
        Ok(Work::Kernel(Kernel {
            function: self.kernels.functions[launch.kernel as usize].handle,
            blocks,
            threads: grid.threads,
            shared_bytes: grid.shared_bytes,
            starts_early: grid.starts_early,
            pointers,
            maps: maps.iter().map(encode).collect::<Result<_>>()?,
            scalars,
        }))
    }

    /// Calls `visit` with the work of each node of the batch, and the nodes that it waits for.
    pub fn for_each(&self, program: &Program, mut visit: impl FnMut(&Work, &[usize]) -> Result<()>) -> Result<()> {
        self.batch.nodes().try_for_each(|node| {
            let mut visit = || visit(&self.work(program, &node)?, node.after);
            if node.kind != Kind::Launch {
                return visit();
            }
            let about = &program.launch_at(node.step)?.about;
            // Nsight Systems also puts the range in which a graph's node was made on each replay of it.
            nvtx::range_push!("{}", range_name(about));
            let done = visit();
            nvtx::range_pop!();
            done.map_err(|error| error.within(format!("kernel {}", about.title)))
        })
    }

    fn graph(&self, program: &Program) -> Result<Graph> {
        let mut builder = GraphBuilder::new(self.kernels.card)?;
        // SAFETY: the graph is launched only in place of an equal batch.
        self.for_each(program, |work, after| unsafe { builder.add(work, after) })?;
        builder.finish()
    }

    /// Gives the graph, if the batch was submitted as one.
    fn submit(&mut self, program: &Program, is_timed: bool) -> Result<Option<Rc<Graph>>> {
        let (known, is_new) = self.history.visit(&self.batch);
        let graph = match known.clone() {
            Some(graph) => graph,
            None if is_new && !is_timed => {
                // SAFETY: the executor vouched for each step, and memory is freed only once the stream is drained.
                return self.for_each(program, |work, _| unsafe { work.submit(self.stream) }).map(|()| None);
            }
            None => {
                let graph = self.graph(program)?;
                self.history.visit(&self.batch).0.insert(graph.into()).clone()
            }
        };
        // SAFETY: the graph does what the batch does.
        unsafe { graph.launch(self.stream) }?;
        Ok(Some(graph))
    }
}

fn range_name(about: &About) -> String {
    let name = if about.sources.is_empty() { about.title.clone() } else { about.sources.join(", ") };
    name.replace('\0', " ")
}

pub(super) struct Run<'a> {
    queue: &'a mut Queue,
    program: &'a Program,
    timings: Option<&'a mut Vec<Timing>>,
    /// How many have been submitted, and the graph of the last.
    batches: usize,
    graph: Option<Rc<Graph>>,
}

impl Run<'_> {
    /// Submits the last batch. Gives its graph, if that does all that a run with these shapes and addresses does.
    pub fn finish(mut self) -> Result<Option<Rc<Graph>>> {
        self.flush()?;
        Ok(self.graph.filter(|_| self.batches == 1 && self.program.is_straight))
    }

    /// Gives the last batch as a graph instead of submitting it.
    pub fn into_graph(self) -> Result<Graph> {
        self.queue.graph(self.program)
    }

    /// A library may time its alternatives on the real operands, so the steps before it are submitted first.
    ///
    /// # Safety
    /// As for [`Device::launch`].
    unsafe fn prepare(&mut self, at: Invocation) -> Result<()> {
        if self.queue.routines.get_mut().is_prepared(&at) {
            return Ok(());
        }
        self.flush()?;
        if self.queue.routines.get_mut().is_full(&at) {
            // No graph may outlive the routines that were captured in it.
            self.queue.drain()?;
            self.queue.history = History::default();
        }
        // SAFETY: the caller vouches for the buffers, and the stream is valid during a run.
        unsafe { self.queue.routines.get_mut().prepare(&Invocation { stream: self.queue.stream.cast(), ..at }) }
    }

    /// NCCL needs all ranks to agree on the order of exchanges and on which are captured, so none goes into a graph.
    ///
    /// # Safety
    /// As for [`Device::launch`], and the call must be prepared.
    unsafe fn exchange(&mut self, at: Invocation) -> Result<()> {
        self.flush()?;
        (self.batches, self.graph) = (self.batches + 1, None);
        // SAFETY: the caller vouches for the buffers, and the stream is valid during a run.
        unsafe { self.queue.routines.get_mut().run(&Invocation { stream: self.queue.stream.cast(), ..at }) }
    }

    fn flush(&mut self) -> Result<()> {
        if self.queue.batch.len() > 0 {
            self.graph = self.queue.submit(self.program, self.timings.is_some())?;
            self.batches += 1;
            if let Some((stopwatch, timings)) = self.queue.stopwatch.as_mut().zip(self.timings.as_mut()) {
                // SAFETY: the stream is valid during a run.
                unsafe { stopwatch.collect(&self.queue.batch, self.queue.stream, timings) }?;
            }
            self.queue.batch.clear();
        }
        Ok(())
    }

    fn record(&mut self, step: usize, kind: Kind, words: impl IntoIterator<Item = u64>) {
        let Queue { batch, predecessors, stopwatch, .. } = self.queue;
        batch.predecessors(self.program, step, predecessors);
        match stopwatch.as_mut().zip(self.timings.as_ref()) {
            Some((stopwatch, timings)) => {
                let timing = (kind == Kind::Launch).then(|| timings.len() - 1);
                stopwatch.push(batch, step, kind, words, predecessors, timing);
            }
            None => batch.push(step, kind, words, predecessors),
        }
    }
}

impl Device for Run<'_> {
    type Block = Block;

    fn weights(&self) -> Span {
        self.queue.weights.unwrap_or(self.queue.kernels.weights.span())
    }

    fn reserve(&mut self, block: &mut Block, bytes: usize) -> Result<()> {
        if bytes > block.span().bytes {
            // An earlier run may still be using it.
            self.queue.drain()?;
            *block = Block::default();
            *block = Block::new(self.queue.kernels.card, bytes)?;
        }
        Ok(())
    }

    fn grow(&mut self, block: &mut Block, bytes: usize) -> Result<()> {
        let old = block.span();
        if bytes > old.bytes {
            // Growing by half keeps a loop that appends linear in time.
            let larger = Block::new(self.queue.kernels.card, bytes.max(old.bytes / 2 * 3))?;
            if old.bytes > 0 {
                self.flush()?;
                let copy = Work::Copy { from: address(old), to: address(larger.span()), bytes: old.bytes };
                // SAFETY: both blocks live until the stream is drained.
                unsafe { copy.submit(self.queue.stream) }?;
                self.queue.drain()?;
            }
            *block = larger;
        }
        Ok(())
    }

    fn pointer(&self, span: Span) -> *mut u8 {
        if span.bytes == 0 { self.queue.status.span().start.wrapping_add(ALIGNMENT) } else { span.start }
    }

    unsafe fn launch(&mut self, step: usize, launch: &Launch, call: &Call) -> Result<()> {
        if block_count(call)? > 0 {
            if let Some(external) = launch.external() {
                let at = Invocation::new(step, external, &call.grid, &call.pointers);
                let within = |error: Error| error.within(&launch.about.title);
                // SAFETY: the caller's promises are the same.
                unsafe { self.prepare(at) }.map_err(within)?;
                if external.exchange().is_some() {
                    // SAFETY: the same, and it is prepared.
                    return unsafe { self.exchange(at) }.map_err(within);
                }
            }
            let addresses = call.pointers.iter().map(|pointer| pointer.addr());
            let unsigned = call.grid.iter().copied().chain(addresses).map(|word| word as u64);
            let status = (!launch.checks.is_empty()).then_some([address(self.queue.status.span()), step as u64]);
            let scalars = call.dims.iter().map(|&dim| dim as u64).chain(status.into_iter().flatten());
            self.record(step, Kind::Launch, unsigned.chain(scalars));
        }
        Ok(())
    }

    unsafe fn copy(&mut self, step: usize, from: Span, to: Span) -> Result<()> {
        if from.bytes > 0 && from != to {
            self.record(step, Kind::Copy, [address(from), address(to), from.bytes as u64]);
        }
        Ok(())
    }

    unsafe fn read(&mut self, from: Span, to: &mut [u8]) -> Result<()> {
        self.flush()?;
        // SAFETY: the caller vouches for the span, and each download is waited for here.
        unsafe {
            self.queue.read_back.download(self.queue.kernels.card, from, self.queue.stream)?;
            self.queue.wait(self.program)?;
            to.copy_from_slice(self.queue.read_back.downloaded(from.bytes));
        }
        Ok(())
    }

    fn barrier(&mut self) -> Result<()> {
        // The stopwatch has room for one pass through the program.
        if self.timings.is_some() || self.queue.batch.len() >= LONG_BATCH {
            return self.flush();
        }
        self.queue.batch.fence();
        Ok(())
    }

    fn timings(&mut self) -> Option<&mut Vec<Timing>> {
        self.timings.as_deref_mut()
    }
}
