//! Gathers of whole rows, such as the keys and values in a paged cache.

use graph::{Binary, Coordinate, Graph, Op, Value};
use passes::pattern::float_cast;
use tensor::Expr;

/// Whether the value, but for casts, is a gather that takes one position for each of its rows.
pub(crate) fn gathers_rows(graph: &Graph, value: Value) -> bool {
    match (float_cast(graph, value), graph.op(value), graph.operands(value)) {
        (Some(earlier), ..) => gathers_rows(graph, earlier),
        (_, Op::Gather(_), &[_, positions]) => {
            graph.broadcast_axes(positions).last().map(|axis| axis + 1) == Some(graph.rank(value))
        }
        _ => false,
    }
}

/// Whether all the positions that a gather loads were clamped to their axes, and so need no check.
pub(crate) fn is_clamped(graph: &Graph, gather: Value) -> bool {
    let (Op::Gather(coordinates), [data, positions @ ..]) = (graph.op(gather), graph.operands(gather)) else {
        return false;
    };
    let sizes = coordinates.iter().zip(graph.shape(*data)).filter(|(at, _)| **at == Coordinate::Loaded);
    sizes.zip(positions).all(|((_, size), &positions)| {
        let lower = |(x, upper)| Some((bounded(graph, Binary::Max, x)?.1, upper));
        let bounds = bounded(graph, Binary::Min, positions).and_then(lower);
        bounds.is_some_and(|(lower, upper)| lower.is_nonnegative() && upper.is_within(size))
    })
}

/// The operand of a minimum or a maximum with one number, and that number.
fn bounded(graph: &Graph, op: Binary, value: Value) -> Option<(Value, Expr)> {
    let value = graph.behind_views(value);
    let (true, &[x, bound]) = (*graph.op(value) == Op::Binary(op), graph.operands(value)) else { return None };
    match graph.op(graph.behind_views(bound)) {
        Op::Symbolic(elements) if elements.len() == 1 => Some((x, elements[0].clone())),
        _ => Some((x, graph.as_scalar(bound)?.as_i64().into())),
    }
}
