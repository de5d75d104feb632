//! What each fused kernel is meant to compute, so that a run can be checked kernel by kernel.

use super::symbols::Symbols;
use graph::{Graph, Op, Value};
use library::{Job, Placement};
use passes::fusion::Role;
use plan::SymbolId;
use std::collections::HashMap;
use std::ops::Range;
use tensor::{Expr, Result, Var};

pub(crate) struct Trace {
    /// Positions in [`plan::Plan::launches`].
    pub launches: Range<usize>,
    /// The fused nodes, with the recipes of their constants.
    pub graph: Graph,
    pub inputs: Vec<Placement>,
    pub output: Placement,
    pub symbols: HashMap<Var, SymbolId>,
}

impl Trace {
    /// The traces in their new order, once each launch has gone to its place.
    pub(super) fn moved(mut traces: Vec<Self>, places: &[usize]) -> Vec<Self> {
        traces.retain(|trace| !trace.launches.is_empty());
        for Self { launches, .. } in &mut traces {
            *launches = places[launches.start]..places[launches.start] + launches.len();
        }
        traces.sort_by_key(|trace| trace.launches.end);
        traces
    }

    /// Of a primitive's results, it takes the last. There is nothing to compare where some elements are unspecified.
    pub(super) fn of(job: &Job, launches: Range<usize>, symbols: &Symbols) -> Result<Option<Self>> {
        let made = match job.graph.op(job.value) {
            Op::Primitive(primitive) if !primitive.fills_results() => return Ok(None),
            Op::Primitive(_) => job.graph.results_of(job.value).pop().map_or(job.value, |(_, result)| result),
            _ => job.value,
        };
        let is_read = |value: Value| {
            job.fusion.role(value) != Role::Inlined
                && !job.fusion.is_constant(value)
                && (value != job.value && value != made || job.copies)
        };
        let (graph, leaves) = job.graph.excerpt(made, &is_read);
        let inputs = leaves.into_iter().map(|leaf| job.memory.placement(leaf)).collect::<Result<Vec<_>>>()?;
        let addressing = inputs.iter().chain([&job.destination]).flat_map(|at| at.strides.iter().chain([&at.offset]));
        let vars = graph.values().flat_map(|value| graph.node(value).exprs()).chain(addressing).flat_map(Expr::vars);
        let symbols = vars.filter(Var::is_symbol).map(|var| (var.clone(), symbols.id(&var))).collect();
        Ok(Some(Self { launches, graph, inputs, output: job.destination.clone(), symbols }))
    }
}
