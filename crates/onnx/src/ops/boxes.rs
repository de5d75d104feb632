//! Choosing among overlapping boxes.

use super::select::{true_positions, unravel};
use super::*;
use graph::{Graph, Order, Primitive};

pub const OPS: &[OpDef] = &[op("NonMaxSuppression", 10, non_max_suppression)];

/// The boxes whose scores pass form one list, with a segment for each batch and class. Each is sorted, then thinned.
fn non_max_suppression(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let [boxes, scores] = node.inputs()?;
    let (sizes @ [batch, classes, count], dtype) = (&g.dims(scores)?, g.dtype(scores));
    let (boxes, segments) = (g.expect_shape(boxes, &dims![batch, count, 4])?, [batch * classes]);
    let mut setting = |position: usize, dtype: DType| -> Result<_> {
        let given = node.optional_input(position)?.filter(|&x| !g.ty(x).element_count().is(0));
        let value = given.map_or_else(|| Ok(g.scalar(dtype, 0)), Ok).and_then(|x| g.reshape(x, &[]))?;
        Ok((g.cast(value, dtype)?, given.is_some()))
    };
    let ((most, _), (overlap, _), (least, has_least)) =
        (setting(2, DType::I64)?, setting(3, dtype)?, setting(4, dtype)?);

    let scores = g.reshape(scores, &dims![segments[0], count])?;
    let passes = formula(g, [scores], |[score]| if has_least { score.gt(least) } else { score.eq(score) })?;
    let (offsets, positions, scores) = (offsets_of(g, passes)?, true_positions(node, g, passes)?, g.flat(scores)?);
    let order = Order::by(&Graph::function(&[dtype], |_, score| Ok(score.into()))?, true)?;
    let operands = [offsets, g.take(scores, 0, positions)?, positions];
    let ranked = g.primitive(Primitive::Sort { order, segmented: true }, &operands)?[1];

    let ([length], index) = (g.dims(ranked)?, unravel(g, ranked, sizes)?);
    let shape = dims![4, length];
    let index = [g.broadcast(index[0], &shape)?, g.broadcast(index[2], &shape)?];
    let numbers = g.gather(boxes, &index, &shape, |at| {
        vec![Coordinate::Loaded, Coordinate::Loaded, Coordinate::Computed(at[0].clone())]
    })?;
    let mut operands = vec![offsets, g.broadcast(most, &segments)?];
    for field in edges(node, g, numbers)? {
        operands.push(g.flat(field)?);
    }
    operands.push(g.broadcast(overlap, &[length])?);
    let kept = g.primitive(Primitive::Suppress(overlaps(dtype)?), &operands)?[0];

    let kept = true_positions(node, g, kept)?;
    let chosen = g.take(ranked, 0, kept)?;
    let columns = unravel(g, chosen, sizes)?;
    Ok(g.stack(&columns, 1)?.into())
}

/// Where each row's true flags start among those of all rows, and where the last row's end.
fn offsets_of(g: &mut Builder, flags: Value) -> Result<Value> {
    let ([rows, _], ones) = (g.dims(flags)?, g.cast(flags, DType::I32)?);
    let counts = g.fold(Reduction::Sum, ones, &[1])?;
    let counts = g.pad_axis(counts, 0, 1, &(rows + 1), Scalar::Int(0))?;
    let counts = g.cast(counts, DType::I64)?;
    g.scan(Reduction::Sum, counts)
}

/// From a row for each of the boxes' four numbers: the low and high edge along one axis, then along the other.
fn edges(node: &Node, g: &mut Builder, numbers: Value) -> Result<[Value; 4]> {
    let (numbers, centered) = (g.chunks(numbers, 0)?, node.attr_or("center_point_box", false)?);
    formulas(g, numbers, |[a, b, c, d]| match centered {
        true => [a - c / 2.0, a + c / 2.0, b - d / 2.0, b + d / 2.0],
        false => [a.min(c), a.max(c), b.min(d), b.max(d)],
    })
}

/// Whether two boxes overlap by too much. Each is its four edges, and the limit on intersection over union.
fn overlaps(dtype: DType) -> Result<Graph> {
    Graph::function(&[dtype; 10], |g, pair| {
        let operands = std::array::from_fn(|at| pair[at]);
        let holds = formula(g, operands, |[top, bottom, left, right, _, top_2, bottom_2, left_2, right_2, most]| {
            let height = (bottom.min(bottom_2) - top.max(top_2)).max(0.0);
            let shared = height * (right.min(right_2) - left.max(left_2)).max(0.0);
            let union = (bottom - top) * (right - left) + (bottom_2 - top_2) * (right_2 - left_2) - shared;
            shared.gt(0.0) & (shared / union).gt(most)
        })?;
        Ok(vec![holds])
    })
}
