//! Operators that sort, or whose result's size depends on the data.

use super::control::{Next, Trips, repeat};
use super::*;

pub const OPS: &[OpDef] = &[
    op("Compress", 9, compress),
    op("NonMaxSuppression", 10, non_max_suppression),
    op("NonZero", 9, non_zero),
    op("TopK", 1, top_k),
    op("Unique", 11, unique).limited("No strings."),
];

/// The least of no positions.
const NO_BOX: i64 = i64::MAX;
/// A round ends with a wait for the device, which takes longer than several selections.
const BOXES_A_ROUND: i64 = 4;

/// The positions of this many flags take up to 2 GiB.
const MOST_FOLDED_FLAGS: i64 = 1 << 28;

/// The row-major positions of the elements that are not zero.
pub fn true_positions(node: &Node, g: &mut Builder, x: Value) -> Result<Value> {
    let flags = g.flat(x)?;
    let ([length], flags) = (g.dims(flags)?, g.cast(flags, DType::Bool)?);
    if length.usual() <= MOST_FOLDED_FLAGS
        && let Ok(known) = graph::evaluate_constant(g, flags)
    {
        let positions: Vec<_> =
            (0_i64..).zip(known.scalars()).filter(|(_, flag)| flag.is_true()).map(|(at, _)| at).collect();
        return Ok(g.constant(Tensor::new(&[positions.len()], positions)?));
    }
    let positions = g.positions(&length, DType::I64)?;
    let packed = g.primitive(graph::Primitive::Compact(Default::default()), &[flags, positions])?;
    let count = node.read_back(g, packed[0], "count", [0, (length.usual() + 1) / 2, length.range().1])?;
    g.narrow(packed[1], 0, 0, count)
}

/// The index along each axis of `shape` that row-major positions stand for.
fn unravel(g: &mut Builder, positions: Value, shape: &[Expr]) -> Result<Vec<Value>> {
    let along = |(size, stride): (&Expr, Expr)| {
        let (size, stride) = (g.size_value(size, DType::I64)?, g.size_value(&stride, DType::I64)?);
        formula(g, [positions], |[position]| position / stride % size)
    };
    shape.iter().zip(shape::strides(shape)).map(along).collect()
}

fn non_zero(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let x = node.input(0)?;
    let (sizes, positions) = (g.sizes(x), true_positions(node, g, x)?);
    if sizes.is_empty() {
        let [count] = g.dims(positions)?;
        return Ok(g.filled(DType::I64, 0, &[Expr::ZERO, count])?.into());
    }
    let index = unravel(g, positions, &sizes)?;
    Ok(g.stack(&index, 0)?.into())
}

/// The input and its axis. Without one, the input is flattened.
fn input_along_axis(node: &Node, g: &mut Builder) -> Result<(Value, usize)> {
    let x = node.input(0)?;
    node.optional_attr("axis")?
        .map_or_else(|| Ok((g.flat(x)?, 0)), |given| Ok((x, given)))
        .and_then(|(x, given)| Ok((x, axis(given, g.rank(x))?)))
}

fn compress(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let ((x, axis), positions) = (input_along_axis(node, g)?, true_positions(node, g, node.input(1)?)?);
    Ok(g.take(x, axis, positions)?.into())
}

fn top_k(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (x, largest) = (node.input(0)?, node.attr_or("largest", true)?);
    let axis = axis(node.attr_or("axis", -1)?, g.rank(x))?;
    let k = if node.opset < 10 { node.attr::<i64>("k")?.into() } else { node.expr(g, node.input(1)?, Sign::Size)? };
    // A sorted result is also right where any order would do.
    node.ignore("sorted");
    let order = g.on_last_axis(x, axis, |g, x| g.first_sorted(x, largest, &k))?;
    let indices = g.narrow(order, axis, 0, k)?;
    Ok([g.take_along(x, axis, indices)?, indices].into())
}

/// The stable lexicographic order of a matrix's rows: a stable sort by each column, from the last to the first.
fn row_order(node: &Node, g: &mut Builder, rows: Value) -> Result<Value> {
    let [count, width] = g.dims(rows)?;
    let (order, columns) = (g.positions(&count, DType::I64)?, g.reverse(rows, 1)?);
    let sorted = repeat(node, g, Trips::Exactly(&width), &[order], &[columns], |g, step| {
        let column = g.take(step.captured[0], 1, step.index)?;
        let keys = g.take(column, 0, step.carried[0])?;
        let moves = g.arg_sort(keys, false)?;
        Ok(Next { carried: vec![g.take(step.carried[0], 0, moves)?], ..Next::default() })
    })?;
    Ok(sorted[0])
}

fn unique(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (x, axis) = input_along_axis(node, g)?;
    let rows = g.move_axis(x, axis, 0)?;
    let rows = g.merge_from(rows, 1)?;
    let ([count, width], order) = (g.dims(rows)?, row_order(node, g, rows)?);
    let sorted = g.take(rows, 0, order)?;
    let previous = g.view(sorted, &dims![count, width], |at| vec![(&at[0] - 1).at_least(0), at[1].clone()])?;
    let differs = formula(g, [sorted, previous], |[a, b]| a.ne(b) & !(a.is_nan() & b.is_nan()))?;
    let operands = [g.fold(Reduction::Max, differs, &[1])?, g.positions(&count, DType::I64)?];
    let opens_run = formula(g, operands, |[differs, position]| (differs | position.eq(0)).cast(DType::I64))?;

    let starts = true_positions(node, g, opens_run)?;
    let ([runs], mut firsts) = (g.dims(starts)?, g.take(order, 0, starts)?);
    let run_numbers = g.scan(Reduction::Sum, opens_run)?;
    let (run_numbers, unsort) = (g.binary_with(Binary::Sub, run_numbers, 1)?, g.arg_sort(order, false)?);
    let mut inverse = g.take(run_numbers, 0, unsort)?;
    if !node.attr_or("sorted", true)? {
        let by_appearance = g.arg_sort(firsts, false)?;
        let renumbered = g.arg_sort(by_appearance, false)?;
        (firsts, inverse) = (g.take(firsts, 0, by_appearance)?, g.take(renumbered, 0, inverse)?);
    }
    let (zeros, ones) = (g.filled(DType::I64, 0, &[runs])?, g.filled(DType::I64, 1, &[count])?);
    let counts = g.scatter(zeros, ones, &[inverse], Some(Reduction::Sum), |_| vec![Coordinate::Loaded])?;
    Ok([g.take(x, axis, firsts)?, firsts, inverse, counts].into())
}

/// The low and high edge along one axis, then along the other, each as `[batch, 1, box]`.
fn edges(node: &Node, g: &mut Builder, boxes: Value) -> Result<[Value; 4]> {
    let (boxes, centered) = (g.transpose_matrices(boxes)?, node.attr_or("center_point_box", false)?);
    let numbers = g.chunks(boxes, 1)?;
    formulas(g, numbers, |[a, b, c, d]| match centered {
        true => [a - c / 2.0, a + c / 2.0, b - d / 2.0, b + d / 2.0],
        false => [a.min(c), a.max(c), b.min(d), b.max(d)],
    })
}

/// Sorts the boxes that pass. Each selection then takes the first that is left in every batch and class at once, and drops
/// those that overlap it.
fn non_max_suppression(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let [boxes, scores] = node.inputs()?;
    let ([batch, classes, count], dtype) = (g.dims(scores)?, g.dtype(scores));
    let boxes = g.expect_shape(boxes, &dims![batch, count, 4])?;
    let mut setting = |position: usize, dtype: DType| -> Result<_> {
        let given = node.optional_input(position)?.filter(|&x| !g.ty(x).element_count().is(0));
        let value = given.map_or_else(|| Ok(g.scalar(dtype, 0)), Ok).and_then(|x| g.reshape(x, &[]))?;
        Ok((g.cast(value, dtype)?, given.is_some()))
    };
    let ((most, _), (overlap, _), (least, has_least)) =
        (setting(2, DType::I64)?, setting(3, dtype)?, setting(4, dtype)?);
    let passes = formula(g, [scores], |[score]| if has_least { score.gt(least) } else { score.eq(score) })?;
    let passes_anywhere = g.fold(Reduction::Max, passes, &[0, 1])?;
    let candidates = true_positions(node, g, passes_anywhere)?;
    let (scores, passes) = (g.take(scores, 2, candidates)?, g.take(passes, 2, candidates)?);
    let (order, alive) = ranked(node, g, scores, passes)?;
    let (order, edges, shape) = (g.take(candidates, 0, order)?, edges(node, g, boxes)?, g.sizes(alive));
    let sorted_edge = |edge| g.gather(edge, &[order], &shape, |at| loaded_at(&replaced(at, 1, 0), 2));
    let mut captured = edges.into_iter().map(sorted_edge).collect::<Result<Vec<_>>>()?;
    captured.push(overlap);

    let (best, any) = first_alive(g, alive)?;
    let rounds = formula(g, [most], |[most]| most / BOXES_A_ROUND + most.gt(0).cast(DType::I64))?;
    let chosen = repeat(node, g, Trips::While(any, rounds), &[alive, best], &captured, |g, step| {
        let [edges @ .., overlap] = step.captured::<5>()?;
        let (mut alive, mut best, mut any, mut taken) = (step.carried[0], step.carried[1], None, Vec::new());
        for _ in 0..BOXES_A_ROUND {
            taken.push(best);
            alive = suppress(g, edges, alive, best, overlap)?;
            (best, any) = first_alive(g, alive).map(|(next, any)| (next, Some(any)))?;
        }
        Ok(Next { proceed: any, carried: vec![alive, best], emitted: vec![g.concat(&taken, 2)?] })
    })?[2];
    let (steps, chosen) = (&g.shape(chosen)[0] * BOXES_A_ROUND, g.move_axis(chosen, 0, 2)?);
    let operands = [g.reshape(chosen, &dims![batch, classes, steps])?, g.positions(&steps, DType::I64)?];
    let chosen = formula(g, operands, |[chosen, step]| step.lt(most).select(chosen, NO_BOX))?;
    let chosen = g.flat(chosen)?;
    let is_box = formula(g, [chosen], |[chosen]| chosen.ne(NO_BOX))?;
    let positions = true_positions(node, g, is_box)?;
    let (mut columns, chosen) = (unravel(g, positions, &[batch, classes, steps])?, g.take(chosen, 0, positions)?);
    let (index, found) = ([columns[0], columns[1], chosen], g.sizes(chosen));
    columns[2] = g.gather(order, &index, &found, |_| vec![Coordinate::Loaded; 3])?;
    Ok(g.stack(&columns, 1)?.into())
}

/// Each class's boxes from the best score down, and which of them pass. They end where none passes in any class.
fn ranked(node: &Node, g: &mut Builder, scores: Value, passes: Value) -> Result<(Value, Value)> {
    let ([_, _, count], order) = (g.dims(scores)?, g.arg_sort(scores, true)?);
    let operands = [g.take_along(passes, 2, order)?, g.positions(&count, DType::I64)?];
    let ends = formula(g, operands, |[passes, at]| passes.select(at + 1, 0))?;
    let end = g.fold(Reduction::Max, ends, &[0, 1, 2])?;
    let end = g.binary_with(Binary::Max, end, 0)?;
    let end = node.read_back(g, end, "count", [0, (count.usual() + 1) / 2, count.range().1])?;
    Ok((g.narrow(order, 2, 0, &end)?, g.narrow(operands[0], 2, 0, &end)?))
}

/// The first box that is alive in each class, and whether any class has one.
fn first_alive(g: &mut Builder, alive: Value) -> Result<(Value, Value)> {
    let [_, _, count] = g.dims(alive)?;
    let operands = [alive, g.positions(&count, DType::I64)?];
    let positions = formula(g, operands, |[alive, at]| alive.select(at, NO_BOX))?;
    let first = g.reduce(Reduction::Min, positions, &[2])?;
    let is_box = formula(g, [first], |[first]| first.ne(NO_BOX))?;
    Ok((first, g.fold(Reduction::Max, is_box, &[0, 1, 2])?))
}

/// Which boxes are alive once the `best` is taken.
fn suppress(g: &mut Builder, edges: [Value; 4], alive: Value, best: Value, overlap: Value) -> Result<Value> {
    let [batch, classes, count] = g.dims(alive)?;
    let positions = g.positions(&count, DType::I64)?;
    let index = formula(g, [best], |[best]| best.except(best.eq(NO_BOX), 0))?;
    let mut operands = [edges, edges].concat();
    for edge in &mut operands[4..] {
        let shape = dims![batch, classes, 1];
        *edge = g.gather(*edge, &[index], &shape, |at| loaded_at(at, 2))?;
    }
    let operands: [Value; 8] = std::array::from_fn(|at| operands[at]);
    formula(g, operands, |[top, bottom, left, right, best_top, best_bottom, best_left, best_right]| {
        let height = (bottom.min(best_bottom) - top.max(best_top)).max(0.0);
        let shared = height * (right.min(best_right) - left.max(best_left)).max(0.0);
        let union = (bottom - top) * (right - left) + (best_bottom - best_top) * (best_right - best_left) - shared;
        !(shared.gt(0.0) & (shared / union).gt(overlap)) & alive & top.constant(positions).ne(best)
    })
}
