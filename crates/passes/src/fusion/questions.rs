//! What the fusion asks about single values.

use crate::pattern::follow_views;
use graph::{Binary, Coordinate, Graph, Op, Value};
use tensor::{DType, Expr, shape};

/// Whether a view reads some element of its operand more than once.
pub(super) fn expands(graph: &Graph, view: Value) -> bool {
    let Op::View(index) = graph.op(view) else { return false };
    let axes = shape::axes(graph.shape(view));
    let ignored = |axis: &Expr| axis.as_var().is_some_and(|var| !index.iter().any(|at| at.mentions(var)));
    axes.iter().any(ignored)
        || graph.ty(view).element_count().usual() > graph.ty(graph.operands(view)[0]).element_count().usual()
}

/// Whether a gather takes enough of its data to pay for a copy of it all.
pub(super) fn reads_much(graph: &Graph, gather: Value) -> bool {
    let [taken, all] = [gather, graph.operands(gather)[0]].map(|x| graph.ty(x).element_count().usual());
    taken >= all / 32
}

/// Whether the value is a sum of weighted gathers, whose rows end within a vector. In a concatenation, a vector that
/// straddled that edge would compute each lane's positions and weights apart.
pub(super) fn interpolates_raggedly(graph: &Graph, value: Value) -> bool {
    const LANES: i64 = 16;
    let sum = graph.behind_views(value);
    let earlier = |&x: &Value| graph.operands(x).iter().copied().filter(move |_| graph.op(x).is_elementwise());
    let steps = std::iter::successors(Some(vec![sum]), |values| Some(values.iter().flat_map(earlier).collect()));
    *graph.op(sum) == Op::Binary(Binary::Add)
        && graph.shape(value).last().is_some_and(|size| !size.is_multiple_of(LANES))
        && steps.skip(2).take(2).flatten().any(|x| matches!(graph.op(x), Op::Gather(_)))
}

/// Whether neighbours along the last axis are neighbours behind the value's views too, or the same element.
pub(super) fn lies_in_rows(graph: &Graph, value: Value) -> bool {
    let index = shape::axes(graph.shape(value));
    let Some(last) = index.last().and_then(Expr::as_var).cloned() else { return true };
    let (source, index) = follow_views(graph, value, index);
    shape::flatten(&index, graph.shape(source)).linear_in(&last).is_some_and(|(_, stride)| stride.is(1) || stride.is(0))
}

/// Whether the value only widens rows of 16-bit floats, which are quicker to read again than a wide copy is.
pub(super) fn widens_halves(graph: &Graph, value: Value) -> bool {
    let is_half = |x: Value| matches!(graph.dtype(x), DType::F16 | DType::BF16) && lies_in_rows(graph, x);
    *graph.op(value) == Op::Cast && graph.dtype(value) == DType::F32 && is_half(graph.operands(value)[0])
}

/// Whether `reader` is a view of one position along an axis, and the scatter writes only to another.
pub(super) fn reads_other_row(graph: &Graph, reader: Value, scatter: Value) -> bool {
    let (Op::View(index), Op::Scatter { coordinates, .. }) = (graph.op(reader), graph.op(scatter)) else {
        return false;
    };
    index.iter().zip(coordinates).any(|(read, written)| match written {
        Coordinate::Computed(at) => !at.has_indices() && (at - read).as_const().is_some_and(|distance| distance != 0),
        Coordinate::Loaded => false,
    })
}

/// Whether the value only bounds, by one or two numbers, another that has memory anyway.
pub(super) fn clamps_shared_value(graph: &Graph, value: Value, users: &[Vec<Value>]) -> bool {
    let clamped = |&value: &Value| match (graph.op(value), graph.operands(value)) {
        (Op::Binary(Binary::Min | Binary::Max), &[x, bound]) => graph.as_scalar(bound).map(|_| x),
        _ => None,
    };
    std::iter::successors(clamped(&value), clamped).take(2).any(|x| users[x.index()].len() > 1)
}

/// The value's first reader that is no view, and whether it has others.
pub(super) fn read_behind_views(graph: &Graph, mut value: Value, users: &[Vec<Value>]) -> (Option<Value>, bool) {
    let mut is_shared = false;
    while let [first, others @ ..] = &users[value.index()][..] {
        is_shared |= others.iter().any(|other| other != first);
        if !matches!(graph.op(*first), Op::View(_) | Op::Reshape) {
            return (Some(*first), is_shared);
        }
        value = *first;
    }
    (None, is_shared)
}
