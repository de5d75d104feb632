//! Operators that sort, or whose result's size depends on the data.

use super::control::{Next, Trips, repeat};
use super::*;

pub const OPS: &[OpDef] = &[
    op("Compress", 9, compress),
    op("NonZero", 9, non_zero),
    op("TopK", 1, top_k),
    op("Unique", 11, unique).limited("No strings."),
];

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
pub fn unravel(g: &mut Builder, positions: Value, shape: &[Expr]) -> Result<Vec<Value>> {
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
