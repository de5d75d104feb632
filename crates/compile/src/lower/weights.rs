//! The constants that kernels read. Each is a value of one graph, whose nodes are the recipe for its bytes.

use super::Weight;
use graph::{Builder, Graph, Value};
use plan::{ALIGNMENT, BufferId};
use std::collections::HashMap;
use tensor::Result;

#[derive(Default)]
pub(super) struct Weights {
    pub recipes: Builder,
    /// Those of the plan that is being made.
    buffers: HashMap<Value, BufferId>,
    offsets: HashMap<Value, u64>,
    end: u64,
}

impl Weights {
    pub fn start_plan(&mut self) {
        self.buffers.clear();
    }

    /// Copies a constant of `graph` and what it is made of. `copied` remembers earlier copies from that graph.
    pub fn import(&mut self, graph: &Graph, value: Value, copied: &mut HashMap<Value, Value>) -> Result<Value> {
        let mut pending = vec![value];
        while let Some(&next) = pending.last() {
            let node = graph.node(next);
            let waiting = pending.len();
            pending.extend(node.operands.iter().rev().filter(|operand| !copied.contains_key(operand)));
            if pending.len() > waiting {
                continue;
            }
            let operands: Vec<_> = node.operands.iter().map(|operand| copied[operand]).collect();
            self.recipes.set_source(node.source.clone());
            copied.insert(next, self.recipes.add_node(node.op.clone(), &operands, node.ty.clone())?);
            pending.pop();
        }
        Ok(copied[&value])
    }

    /// The buffer of a value of [`Self::recipes`]. A new one is made from its offset and size.
    pub fn store(&mut self, value: Value, new_buffer: impl FnOnce(u64, i64) -> BufferId) -> BufferId {
        *self.buffers.entry(value).or_insert_with(|| {
            let bytes = self.recipes.ty(value).bytes().usual();
            let offset = *self.offsets.entry(value).or_insert_with(|| {
                let offset = self.end.next_multiple_of(ALIGNMENT as u64);
                self.recipes.output("", value);
                self.end = offset.saturating_add_signed(bytes);
                offset
            });
            new_buffer(offset, bytes)
        })
    }

    pub fn finish(self) -> Result<(Graph, Vec<Weight>, u64)> {
        let graph = self.recipes.finish();
        graph::refuse_huge_constants(&graph, graph.values())?;
        let mut offsets: Vec<_> = self.offsets.into_values().collect();
        offsets.sort_unstable();
        let weights = graph.outputs().iter().zip(offsets).map(|(port, offset)| Weight { offset, value: port.value });
        let weights = weights.collect();
        Ok((graph, weights, self.end))
    }
}
