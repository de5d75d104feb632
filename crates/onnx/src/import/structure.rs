//! Checks of a whole model that are made before any node is imported, so that their refusals are quick.

use super::{Callee, Session};
use crate::file::proto::{FunctionProto, NodeProto};
use crate::{code, limits};
use std::collections::{HashMap, HashSet};
use tensor::{Error, Result};

/// The number of nodes that each function expands to. It is `None` while that is being counted.
type Sizes = HashMap<*const FunctionProto, Option<usize>>;

impl Session<'_> {
    pub fn check_structure(&self) -> Result<()> {
        let graph = &self.model.graph;
        limits::enforce(self.expanded_size(&graph.node, 0, &mut Sizes::new())?, limits::NODES, "nodes")?;
        let mut names: HashSet<_> = graph.initializer_names().collect();
        let computed = graph.node.iter().flat_map(|node| &node.output);
        let mut defined = self.model.input_infos().into_iter().map(|input| &input.name).chain(computed);
        defined.find(|name| !name.is_empty() && !names.insert(name)).map_or(Ok(()), |name| {
            Err(Error::invalid(format!("{name:?} is defined twice"))
                .help("export the model again")
                .coded(code::INVALID_GRAPH))
        })
    }

    /// How many nodes importing `nodes` takes at least.
    fn expanded_size(&self, nodes: &[NodeProto], depth: usize, sizes: &mut Sizes) -> Result<usize> {
        limits::enforce(depth, limits::NESTING, "nested subgraphs and function calls")?;
        let mut total = nodes.len();
        for node in nodes {
            // The body of a loop is built once to find its types, and then in earnest.
            let builds = if matches!(node.op_type.as_str(), "Loop" | "Scan") { 2 } else { 1 };
            for subgraph in node.subgraphs() {
                total =
                    total.saturating_add(self.expanded_size(&subgraph.node, depth + 1, sizes)?.saturating_mul(builds));
            }
            let Ok(Callee::Function(function)) = self.resolve(node, &[]) else { continue };
            let size = match sizes.insert(function, None) {
                None => self.expanded_size(&function.node, depth + 1, sizes)?,
                Some(known) => known.ok_or_else(|| {
                    Error::invalid(format!("the function {:?} calls itself, which makes a cycle", function.name))
                        .help("export the model again; repetition needs a Loop or a Scan")
                        .coded(code::INVALID_GRAPH)
                })?,
            };
            sizes.insert(function, Some(size));
            total = total.saturating_add(size);
        }
        Ok(total)
    }
}
