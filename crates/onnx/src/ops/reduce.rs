//! Reductions and running reductions.

use super::control::{Next, Trips, repeat};
use super::*;

pub const OPS: &[OpDef] = &[
    op("ArgMax", 1, |n, g| arg_extreme(n, g, Reduction::Max)),
    op("ArgMin", 1, |n, g| arg_extreme(n, g, Reduction::Min)),
    op("CumProd", 26, |n, g| cumulative(n, g, Reduction::Product)).limited(FIXED_AXIS),
    op("CumSum", 11, |n, g| cumulative(n, g, Reduction::Sum)).limited(FIXED_AXIS),
    op("LogCumSumExp", 29, log_cum_sum_exp),
    op("ReduceL1", 1, |n, g| reduce(n, g, |g, x, axes| sum_of_powers(g, x, axes, 1))).limited(FIXED_AXES),
    op("ReduceL2", 1, |n, g| reduce(n, g, |g, x, axes| p_norm(g, x, axes, 2))).limited(FIXED_AXES),
    op("ReduceLogSum", 1, |n, g| reduce(n, g, |g, x, axes| around_sum(g, x, axes, |x| x, |sum| sum.log())))
        .limited(FIXED_AXES),
    op("ReduceLogSumExp", 1, |n, g| reduce(n, g, log_sum_exp)).limited(FIXED_AXES),
    op("ReduceMax", 1, |n, g| reduce(n, g, |g, x, axes| g.reduce(Reduction::Max, x, axes))).limited(FIXED_AXES),
    op("ReduceMean", 1, |n, g| reduce(n, g, Builder::mean)).limited(FIXED_AXES),
    op("ReduceMin", 1, |n, g| reduce(n, g, |g, x, axes| g.reduce(Reduction::Min, x, axes))).limited(FIXED_AXES),
    op("ReduceProd", 1, |n, g| reduce(n, g, |g, x, axes| g.reduce(Reduction::Product, x, axes))).limited(FIXED_AXES),
    op("ReduceSum", 1, |n, g| reduce(n, g, |g, x, axes| g.reduce(Reduction::Sum, x, axes))).limited(FIXED_AXES),
    op("ReduceSumSquare", 1, |n, g| reduce(n, g, |g, x, axes| sum_of_powers(g, x, axes, 2))).limited(FIXED_AXES),
];

fn reduce(node: &Node, g: &mut Builder, apply: fn(&mut Builder, Value, &[usize]) -> Result<Value>) -> Result<Outputs> {
    let x = node.input(0)?;
    let given = match node.optional_input(1)? {
        Some(axes) if g.ty(axes).element_count().is(0) => Vec::new(),
        _ => node.integers_at(g, 1, "axes")?.unwrap_or_default(),
    };
    let mut axes = given.iter().map(|&each| axis(each, g.rank(x))).collect::<Result<Vec<_>>>()?;
    if !node.attr_or("noop_with_empty_axes", false)? && axes.is_empty() {
        axes.extend(0..g.rank(x));
    }
    axes.sort_unstable();
    axes.dedup();
    let result = apply(g, x, &axes)?;
    kept_or_dropped(node, g, result, &axes)
}

fn kept_or_dropped(node: &Node, g: &mut Builder, x: Value, axes: &[usize]) -> Result<Outputs> {
    Ok(if node.attr_or("keepdims", true)? { x } else { g.squeeze(x, axes)? }.into())
}

/// `x` in a float type that arithmetic is carried out in.
pub fn real(g: &mut Builder, x: Value) -> Result<Value> {
    if g.dtype(x).is_float() { g.widen(x) } else { g.cast(x, DType::F64) }
}

/// `after(sum(before(x)))`, rounded once.
fn around_sum(
    g: &mut Builder,
    x: Value,
    axes: &[usize],
    before: impl FnOnce(Term) -> Term,
    after: impl FnOnce(Term) -> Term,
) -> Result<Value> {
    let wide = real(g, x)?;
    let terms = formula(g, [wide], |[x]| before(x))?;
    let (sum, dtype) = (g.reduce(Reduction::Sum, terms, axes)?, g.dtype(x));
    formula(g, [sum], |[sum]| after(sum).cast(dtype))
}

/// Integers stay integers, since an `f64` would round those past 2^53.
fn sum_of_powers(g: &mut Builder, x: Value, axes: &[usize], p: i64) -> Result<Value> {
    if g.dtype(x).is_float() {
        return around_sum(g, x, axes, |x| power(x, p), |sum| sum);
    }
    let terms = formula(g, [x], |[x]| power(x, p))?;
    g.reduce(Reduction::Sum, terms, axes)
}

pub fn p_norm(g: &mut Builder, x: Value, axes: &[usize], p: i64) -> Result<Value> {
    around_sum(g, x, axes, |x| power(x, p), |sum| root(sum, p))
}

/// `|x|` to the power `p`.
pub fn power(x: Term, p: i64) -> Term {
    match p {
        1 => x.abs(),
        2 => x * x,
        _ => x.abs().pow(p),
    }
}

pub fn root(x: Term, p: i64) -> Term {
    match p {
        1 => x,
        2 => x.sqrt(),
        _ => x.pow(1.0 / p as f64),
    }
}

fn log_sum_exp(g: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    let wide = real(g, x)?;
    let peak = g.reduce(Reduction::Max, wide, axes)?;
    let shift = formula(g, [peak], |[peak]| peak.abs().lt(f64::INFINITY).select(peak, 0.0))?;
    let result = around_sum(g, wide, axes, |x| (x - shift).exp(), |sum| sum.log() + shift)?;
    g.cast_like(result, x)
}

/// The position of the first, or else the last, extreme along `axis`, which stays with size 1. NaN is the extreme.
pub fn extreme_position(g: &mut Builder, reduction: Reduction, x: Value, axis: usize, last: bool) -> Result<Value> {
    let size = g.sizes(x).remove(axis);
    let counted_in = if size.never_exceeds(i64::from(i32::MAX)) { DType::I32 } else { DType::I64 };
    let (extreme, positions) = (g.reduce(reduction, x, &[axis])?, g.positions(&size, counted_in)?);
    let positions = g.along(positions, axis, g.rank(x))?;
    let (among, never) =
        if last { (Reduction::Max, -1) } else { (Reduction::Min, counted_in.integer_range().1 as i64) };
    let found = formula(g, [x, positions], |[x, position]| (x.eq(extreme) | x.is_nan()).select(position, never))?;
    g.reduce(among, found, &[axis]).and_then(|position| g.cast(position, DType::I64))
}

fn arg_extreme(node: &Node, g: &mut Builder, reduction: Reduction) -> Result<Outputs> {
    let x = node.input(0)?;
    let axis = axis(node.attr_or("axis", 0)?, g.rank(x))?;
    g.require(&g.shape(x)[axis] - 1, || format!("axis {axis} is empty, so it has no extreme"))?;
    let position = extreme_position(g, reduction, x, axis, node.attr_or("select_last_index", false)?)?;
    kept_or_dropped(node, g, position, &[axis])
}

fn cumulative(node: &Node, g: &mut Builder, reduction: Reduction) -> Result<Outputs> {
    let mut x = node.input(0)?;
    let axis = axis(node.number(g, node.input(1)?, "the axis")?.as_i64(), g.rank(x))?;
    let reverse = node.attr_or("reverse", false)?;
    if reverse {
        x = g.reverse(x, axis)?;
    }
    if node.attr_or("exclusive", false)? {
        let size = g.sizes(x).remove(axis);
        x = g.pad_axis(x, axis, 1, &size, reduction.identity(g.dtype(x)))?;
    }
    let result = g.on_last_axis(x, axis, |g, x| g.scan(reduction, x))?;
    Ok(if reverse { g.reverse(result, axis)? } else { result }.into())
}

/// Step by step, since no one shift keeps the sums of all prefixes in range.
fn log_cum_sum_exp(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let x = node.input(0)?;
    let (axis, wide) = (axis(node.attr_or("axis", 0)?, g.rank(x))?, g.widen(x)?);
    let mut shape = g.sizes(x);
    let steps = shape.remove(axis);
    let nothing = g.filled(g.dtype(wide), f64::NEG_INFINITY, &shape)?;
    let results = repeat(node, g, Trips::Exactly(&steps), &[nothing], &[wide], |g, step| {
        let operands = [step.carried[0], g.take(step.captured[0], axis, step.index)?];
        let sum = formula(g, operands, |[a, b]| a.max(b) + (-(a - b).abs()).except(a.eq(b), 0.0).exp().log1p())?;
        Ok(Next { proceed: None, carried: vec![sum], emitted: vec![sum] })
    })?;
    Ok(g.move_axis(results[1], 0, axis).and_then(|sums| g.cast_like(sums, x))?.into())
}
