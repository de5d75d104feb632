//! Bounds how many stored values a kernel reads, for devices that can bind only so many buffers.

use super::{Fusion, Role};
use graph::{Graph, Op, Value};
use std::collections::BTreeSet;

/// Values that, once they have memory, leave each kernel at most `most` to read. It may take several rounds.
pub(super) fn cuts(graph: &Graph, fusion: &Fusion, most: usize) -> Vec<Value> {
    // For each value, the stored ones that a kernel reads to get it.
    let mut sources: Vec<BTreeSet<Value>> = Vec::with_capacity(graph.values().len());
    let mut cuts = Vec::new();
    for value in graph.values() {
        let (role, operands) = (fusion.role(value), graph.operands(value));
        let all = |sources: &[BTreeSet<Value>]| operands.iter().flat_map(|x| &sources[x.index()]).copied().collect();
        let mut read: BTreeSet<_> =
            if matches!(role, Role::Inlined | Role::Computed) { all(&sources) } else { BTreeSet::new() };
        let is_concat = matches!(graph.op(value), Op::Concat(_));
        while read.len() > most && !is_concat {
            let widest = operands.iter().copied().max_by_key(|operand| sources[operand.index()].len());
            let Some(widest) = widest.filter(|operand| sources[operand.index()].len() > 1) else { break };
            let stored = graph.behind_views(widest);
            cuts.push(stored);
            [stored, widest].iter().for_each(|cut| sources[cut.index()] = BTreeSet::from([stored]));
            read = all(&sources);
        }
        // With memory, a concatenation has a kernel for each part.
        let is_cut = read.len() > most && is_concat;
        cuts.extend(is_cut.then_some(value));
        sources.push(if role == Role::Inlined && !is_cut { read } else { BTreeSet::from([value]) });
    }
    cuts
}
