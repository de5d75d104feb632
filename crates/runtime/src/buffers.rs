//! Where a context's buffers lie.
//!
//! A buffer is placed when a step first needs it, so that a failed requirement is reported before the senseless
//! sizes that follow from it, and a branch that is not taken costs nothing.

use crate::device::{Device, Memory, Span, bytes_of};
use crate::engine::Loaded;
use crate::program::Varies;
use crate::symbols::{Stamp, Symbols};
use plan::{Buffer, BufferId, Home, Plan, Port};
use tensor::{Error, Result};

#[derive(Default)]
struct Placement<B> {
    stamp: Stamp,
    offset: usize,
    bytes: usize,
    /// The memory of a [`Home::Heap`] buffer.
    heap: B,
}

#[derive(Default)]
pub(crate) struct Output<B> {
    pub block: B,
    /// The caller's memory, which is used instead of the block.
    pub lent: Option<Span>,
    /// How many bytes the plan has written in this run.
    pub written: usize,
}

impl<B> Output<B> {
    /// The shape and the bytes of the result, after a run whose steps have all succeeded.
    pub fn extent(&self, port: &Port, symbols: &mut Symbols) -> Result<(Vec<usize>, usize)> {
        let shape = symbols.values.shape(port)?;
        let bytes = bytes_of(port.dtype, &shape);
        if bytes > self.written {
            return Err(Error::internal(format!("the plan does not write output {:?}", port.name)));
        }
        Ok((shape, bytes))
    }
}

pub(crate) struct Buffers<B> {
    /// Set before each run, to memory that outlives it.
    pub inputs: Vec<Span>,
    pub outputs: Vec<Output<B>>,
    /// The caller's memory, which is used instead of the arena.
    pub workspace: Option<Span>,
    placements: Vec<Placement<B>>,
    arena: B,
    arena_stamp: Stamp,
}

impl<B: Memory> Buffers<B> {
    pub fn new(plan: &Plan) -> Self {
        Self {
            inputs: vec![Span::EMPTY; plan.inputs.len()],
            outputs: plan.outputs.iter().map(|_| Output::default()).collect(),
            placements: plan.buffers.iter().map(|_| Placement::default()).collect(),
            workspace: None,
            arena: B::default(),
            arena_stamp: Stamp::default(),
        }
    }

    pub fn place(
        &mut self,
        engine: &Loaded,
        device: &mut impl Device<Block = B>,
        symbols: &mut Symbols,
        id: BufferId,
        written: bool,
    ) -> Result<Span> {
        let plan = engine.file.plan();
        let Buffer { home, bytes } = &plan.buffers[id as usize];
        let placement = &mut self.placements[id as usize];
        let stamp = symbols.stamp(engine.program.buffers[id as usize]);
        if placement.stamp != stamp {
            placement.bytes = symbols.values.size(bytes)?;
            placement.offset = match home {
                Home::Arena { offset } => symbols.values.size(offset)?,
                Home::Weights { offset } => usize::try_from(*offset).unwrap_or(usize::MAX),
                _ => 0,
            };
            placement.stamp = stamp;
        }
        let memory = match home {
            Home::Input(input) => self.inputs[*input as usize],
            Home::Weights { .. } => device.weights(),
            Home::Arena { .. } if self.workspace.is_some() => self.workspace.unwrap_or(Span::EMPTY),
            Home::Arena { .. } => {
                if self.arena_stamp != symbols.stamp(Varies::WithShapes) {
                    device.reserve(&mut self.arena, within_limit(engine, symbols.values.size(&plan.arena_bytes)?)?)?;
                    self.arena_stamp = symbols.stamp(Varies::WithShapes);
                }
                self.arena.span()
            }
            Home::Output(position) => {
                let output = &mut self.outputs[*position as usize];
                if written {
                    match output.lent {
                        None => device.grow(&mut output.block, placement.bytes)?,
                        Some(lent) => require_room(&plan.outputs[*position as usize], placement.bytes, lent)?,
                    }
                    output.written = placement.bytes.max(output.written);
                }
                output.lent.unwrap_or(output.block.span())
            }
            Home::Heap if written => {
                device.grow(&mut placement.heap, placement.bytes)?;
                placement.heap.span()
            }
            // Its size may have been bound anew since it was written, as a loop's carried values are.
            Home::Heap => return Ok(placement.heap.span()),
        };
        memory.part(placement.offset, placement.bytes)
    }
}

fn within_limit(engine: &Loaded, bytes: usize) -> Result<usize> {
    let limit = engine.workspace_limit.load(std::sync::atomic::Ordering::Relaxed);
    if bytes as u64 <= limit {
        return Ok(bytes);
    }
    Err(Error::invalid(format!("the run needs {bytes} bytes of working memory, but the limit is {limit}"))
        .help("give smaller inputs, or raise `--max-workspace`"))
}

pub(crate) fn require_room(port: &Port, bytes: usize, lent: Span) -> Result<()> {
    if bytes <= lent.bytes {
        return Ok(());
    }
    Err(Error::invalid(format!("output {:?} takes {bytes} bytes, but its memory has {}", port.name, lent.bytes))
        .help("give it a larger allocation"))
}
