//! Scatters.

use super::{Core, generic, with_last};
use crate::fused::Summary;
use graph::{Coordinate, Op, Value};
use kernel::Lanes;
use tensor::{Expr, Result, Var, shape};

/// Applies the updates to a copy of the data. If they may meet, one thread takes them in order.
pub(super) fn generate(core: &Core, anchor: Value) -> Result<Summary> {
    let (k, graph, operands) = (core.k, core.graph, core.graph.operands(anchor));
    let Op::Scatter { coordinates, combine } = graph.op(anchor) else { unreachable!("dispatched on the operator") };
    let (sizes, axes) = (graph.shape(operands[1]), shape::axes(graph.shape(operands[1])));
    let is_kept = |axis: &Expr| axis.is(0) || coordinates.contains(&Coordinate::Computed(axis.clone()));
    if combine.is_none() && operands.len() == 2 && axes.iter().all(is_kept) {
        let steps = core.site.count_steps(|probe| probe.scatter(anchor, &axes));
        generic::run(core, graph.dtype(anchor), sizes, 3 + steps as i64 / 2, &|site, index, lanes| {
            site.scatter_lanes(anchor, index, lanes);
        })?;
        return Ok(Summary::of_scatter(graph, anchor));
    }
    // Whether a row of updates goes to one row of the data, in the same order.
    let moves_rows = |last: &Var| {
        let follows =
            |at: &Coordinate| matches!(at, Coordinate::Computed(at) if !(at - Expr::from(last)).mentions(last));
        let ignores = |at: &Coordinate| !matches!(at, Coordinate::Computed(at) if at.mentions(last));
        coordinates.split_last().is_some_and(|(inner, outer)| follows(inner) && outer.iter().all(ignores))
            && operands[2..].iter().all(|&positions| graph.broadcast_axes(positions).contains(&(sizes.len() - 1)))
    };
    match sizes.split_last().filter(|_| axes[axes.len() - 1].as_var().is_some_and(moves_rows)) {
        Some((length, outer)) => k.nest(outer, &|outer| {
            let lanes = Lanes::new(k, core.lanes_within(graph.dtype(anchor), length));
            k.repeat(length.ceil_div(lanes.count), |vector| {
                let (lanes, position) = lanes.exact(&vector, length);
                core.site.scatter_lanes(anchor, &with_last(outer, &position), &lanes);
            });
        }),
        None => k.nest(sizes, &|index| core.site.scatter(anchor, index)),
    }
    Ok(Summary::of_scatter(graph, anchor))
}
