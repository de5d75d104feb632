//! Moves what surrounds a convolution, a pool or a matrix product into its weights, bias and window.

use crate::pattern::{binary, either_order, last_axes, repeat_on, varies_only_in_last};
use crate::rewrite::{Rewriter, Rule, or_decline};
use graph::{Binary, Op, Reduction, Unary, Value, WindowAxis};
use tensor::{DType, Expr, Result, shape};

pub(crate) const RULES: &[Rule] =
    &[absorb_scale, absorb_shift, absorb_padding, drop_idle_taps, pad_only_what_is_read, pool_axis_by_axis];

/// From this many taps on, a second pass costs less than they do.
const MANY_TAPS: i64 = 49;

/// `product + bias`, where nothing else reads either sum or product.
struct Layer {
    product: Value,
    bias: Option<Value>,
}

fn is_per_channel(g: &Rewriter, value: Value) -> bool {
    varies_only_in_last(g, value, 1)
        && g.facts(g.behind_views(value)).is_constant
        && g.shape(value).last().is_some_and(|dim| dim.as_const().is_some())
}

/// Narrower floats are left out: scaled weights would round again, and might overflow.
fn layer(g: &Rewriter, value: Value) -> Option<Layer> {
    let is_product = |x: Value| matches!(g.op(x), Op::Conv { .. } | Op::MatMul) && !g.is_shared(x);
    if g.is_shared(value) || !matches!(g.dtype(value), DType::F32 | DType::F64) {
        return None;
    }
    let biased = either_order(g, Binary::Add, value).find(|&[x, bias]| is_product(x) && is_per_channel(g, bias));
    let plain = || is_product(value).then_some(Layer { product: value, bias: None });
    biased.map(|[product, bias]| Layer { product, bias: Some(bias) }).or_else(plain)
}

/// A layer and a constant for each channel, as the operands of `commutative` or, in that order, of `ordered`.
fn layer_and_constant(
    g: &Rewriter,
    value: Value,
    commutative: Binary,
    ordered: Binary,
) -> Option<(Layer, Value, Binary)> {
    let op = if binary(g, ordered, value).is_some() { ordered } else { commutative };
    let mut candidates = either_order(g, commutative, value).chain(binary(g, ordered, value));
    candidates.find_map(|[x, constant]| Some((layer(g, x).filter(|_| is_per_channel(g, constant))?, constant, op)))
}

fn absorb_scale(g: &mut Rewriter, value: Value) -> Result<Option<Value>> {
    let (Layer { product, bias }, scale, op) = or_decline!(layer_and_constant(g, value, Binary::Mul, Binary::Div));
    let &[x, weights] = g.operands(product) else { return Ok(None) };
    let own_axes = if *g.op(product) == Op::MatMul { 2 } else { g.rank(weights) };
    if !varies_only_in_last(g, weights, own_axes) {
        return Ok(None);
    }
    let (own, scale) = (last_axes(g, weights, own_axes)?, last_axes(g, scale, 1)?);
    if !g.facts(own).is_constant || !g.facts(scale).is_constant {
        return Ok(None);
    }
    // An extreme scale would make weights infinite, and sums of them NaN.
    let is_moderate = |scale: f64| (if op == Binary::Mul { scale } else { 1.0 / scale }).abs() < 1e12;
    if !graph::evaluate_recipe(g, scale)?.scalars().all(|scale| is_moderate(scale.as_f64())) {
        return Ok(None);
    }
    let (weights_shape, shape) = (g.shape(weights).to_vec(), g.shape(product).to_vec());
    let source = g.node(product).source.clone();
    g.set_source(source);
    let scaled = g.binary(op, own, scale)?;
    let scaled = g.broadcast(scaled, &weights_shape)?;
    let product = repeat_on(g, product, &[x, scaled], &shape)?;
    let Some(bias) = bias else { return Ok(Some(product)) };
    let bias = last_axes(g, bias, 1)?;
    let bias = g.binary(op, bias, scale)?;
    g.add(product, bias).map(Some)
}

fn absorb_shift(g: &mut Rewriter, value: Value) -> Result<Option<Value>> {
    let (Layer { product, bias }, shift, op) = or_decline!(layer_and_constant(g, value, Binary::Add, Binary::Sub));
    let shift = last_axes(g, shift, 1)?;
    let bias = match bias {
        Some(bias) => {
            let bias = last_axes(g, bias, 1)?;
            g.binary(op, bias, shift)?
        }
        None if op == Binary::Sub => g.unary(Unary::Neg, shift)?,
        None => shift,
    };
    g.add(product, bias).map(Some)
}

/// A window ignores what lies outside, which is as good as reading zero for a sum, but not for a maximum.
fn absorb_padding(g: &mut Rewriter, value: Value) -> Result<Option<Value>> {
    let (reduction, mut op) = match g.op(value) {
        op @ Op::Conv { .. } => (Reduction::Sum, op.clone()),
        op @ Op::Pool { reduction, .. } => (*reduction, op.clone()),
        _ => return Ok(None),
    };
    let (Op::Conv { window, .. } | Op::Pool { window, .. }) = &mut op else { return Ok(None) };
    let (mut operands, ty) = (g.operands(value).to_vec(), g.ty(value).clone());
    let (Op::Pad(index), &[x, fill]) = (g.op(operands[0]), g.operands(operands[0])) else { return Ok(None) };
    let (inner, outer) = (g.shape(x), g.shape(operands[0]));
    if g.as_scalar(fill) != Some(reduction.identity(ty.dtype)) || inner.len() != outer.len() {
        return Ok(None);
    }
    for (axis, at) in shape::axes(outer).into_iter().enumerate() {
        let before = at - &index[axis];
        let after = &outer[axis] - &inner[axis] - &before;
        let only_adds = !before.has_indices() && before.is_nonnegative() && after.is_nonnegative();
        match window.get_mut(axis.wrapping_sub(1)) {
            Some(along) if only_adds => along.before = &along.before + before,
            None if before.is(0) && after.is(0) => {}
            _ => return Ok(None),
        }
    }
    operands[0] = x;
    g.add_node(op, &operands, ty).map(Some)
}

/// A widely dilated convolution of a small image has taps that never leave the padding.
fn drop_idle_taps(g: &mut Rewriter, value: Value) -> Result<Option<Value>> {
    let (Op::Conv { window, groups }, &[x, whole]) = (g.op(value), g.operands(value)) else { return Ok(None) };
    let (mut window, groups, mut weights) = (window.clone(), *groups, whole);
    for (at, axis) in window.iter_mut().enumerate() {
        let (size, last) = (g.shape(x)[at + 1].clone(), &axis.outputs - 1);
        let is_used = |&tap: &i64| {
            !axis.position(&last, tap).never_exceeds(-1) && !size.never_exceeds(axis.position(&0.into(), tap))
        };
        let (first, end) = (or_decline!((0..axis.size).find(is_used)), or_decline!((0..axis.size).rfind(is_used)) + 1);
        if end - first < axis.size {
            weights = g.slice(weights, at, &first.into(), &(end - first).into(), 1)?;
            (axis.size, axis.before) = (end - first, &axis.before - first * axis.dilation);
            axis.dilation = if axis.size == 1 { 1 } else { axis.dilation };
        }
    }
    (weights != whole && g.facts(whole).is_constant).then(|| g.conv(x, weights, window, groups)).transpose()
}

/// A strided view of a pad, which is what a window of one tap becomes, is itself a smaller pad.
fn pad_only_what_is_read(g: &mut Rewriter, value: Value) -> Result<Option<Value>> {
    let (Op::View(index), &[padded]) = (g.op(value), g.operands(value)) else { return Ok(None) };
    let (Op::Pad(inner), operands, ty) = (g.op(padded), g.operands(padded).to_vec(), g.ty(value).clone()) else {
        return Ok(None);
    };
    let shrinks = !g.is_shared(padded) && ty.element_count().usual() < g.ty(padded).element_count().usual();
    let op = Op::Pad(inner.iter().map(|at| at.at(index)).collect());
    shrinks.then(|| g.add_node(op, &operands, ty)).transpose()
}

/// The extreme of a large window is that of its lines' extremes.
fn pool_axis_by_axis(g: &mut Rewriter, value: Value) -> Result<Option<Value>> {
    let Op::Pool { window, reduction: reduction @ (Reduction::Min | Reduction::Max) } = g.op(value).clone() else {
        return Ok(None);
    };
    let (x, (line, outer)) = (g.operands(value)[0], or_decline!(window.split_last()));
    let taps = window.iter().fold(1_i64, |taps, axis| taps.saturating_mul(axis.size));
    if taps < MANY_TAPS || line.size == 1 || line.size == taps || window.iter().any(|axis| axis.stride > 2) {
        return Ok(None);
    }
    let whole = |size: &Expr| WindowAxis { size: 1, stride: 1, dilation: 1, before: Expr::ZERO, outputs: size.clone() };
    let across = g.shape(x)[1..window.len()].iter().map(whole).chain([line.clone()]).collect();
    let lines = g.pool(reduction, x, across)?;
    g.pool(reduction, lines, [outer, &[whole(&line.outputs)]].concat()).map(Some)
}
