//! Writes the wide layer, and lets concatenations hold it.

use super::layer::{Layer, common_window};
use crate::pattern::last_axes;
use crate::rebuild::Rebuild;
use graph::{Graph, Op, Type, Value, WindowAxis};
use std::collections::HashMap;
use tensor::{Expr, Result};

/// A shift by a multiple of this many elements leaves 16-bit rows aligned for the widest copies.
const ALIGNED_ELEMENTS: i64 = 8;

/// Where a layer's result lies along the last axis of a value of the new graph.
#[derive(Clone)]
pub(super) struct Slice {
    whole: Value,
    start: Expr,
    end: Expr,
}

/// By the old graph's values.
pub(super) type Slices = HashMap<Value, Slice>;

pub(super) fn layers(old: &Graph, rebuild: &mut Rebuild, layers: &[&Layer], name: &str) -> Result<Slices> {
    let eldest = layers[0];
    let (dtype, last) = (old.dtype(eldest.product), old.rank(eldest.product) - 1);
    let total = layers.iter().fold(Expr::ZERO, |sum, layer| sum + layer.width(old));
    let widened = |shape: &[Expr]| [&shape[..last], std::slice::from_ref(&total)].concat();
    let (shape, window) = (widened(old.shape(eldest.product)), common_window(old, layers));
    // A missing bias is −0, which changes no sum.
    let columns = |rebuild: &mut Rebuild, parameter: &dyn Fn(&Layer) -> Option<Value>| {
        let parts = layers.iter().map(|layer| match parameter(layer) {
            Some(part) => own_axes(old, rebuild, part, 1),
            None => {
                let zero = rebuild.new.scalar(dtype, -0.0);
                rebuild.new.broadcast(zero, &[layer.width(old)])
            }
        });
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let scalars: Vec<_> = parts.iter().map(|&part| rebuild.new.as_scalar(part)).collect();
        match scalars[0].filter(|_| scalars.iter().all(|scalar| *scalar == scalars[0])) {
            Some(scalar) => Ok(rebuild.new.scalar(rebuild.new.dtype(parts[0]), scalar)),
            None => rebuild.new.concat(&parts, 0),
        }
    };

    rebuild.new.set_source(name);
    let parts = layers.iter().map(|layer| padded_weights(old, rebuild, layer, &window)).collect::<Result<Vec<_>>>()?;
    let mut weights = rebuild.new.concat(&parts, window.len() + 1)?;
    let op = if let Op::MatMul = old.op(eldest.product) {
        weights = rebuild.new.broadcast(weights, &widened(old.shape(old.operands(eldest.product)[1])))?;
        Op::MatMul
    } else {
        Op::Conv { window, groups: 1 }
    };
    let operands = [rebuild.get(old.operands(eldest.product)[0]), weights];
    let mut result = rebuild.new.add_node(op, &operands, Type::new(dtype, &shape[..]))?;
    if layers.iter().any(|layer| layer.bias.is_some()) {
        let bias = columns(rebuild, &|layer| layer.bias)?;
        result = rebuild.new.add(result, bias)?;
    }
    let mut steps = vec![result];
    for (op, dtype, positions) in eldest.recipe(old) {
        let operands = positions.iter().enumerate().map(|(operand, position)| match position {
            Some(position) => Ok(steps[*position]),
            None => {
                let joined = columns(rebuild, &|layer| Some(old.operands(layer.steps[steps.len()])[operand]))?;
                rebuild.new.broadcast(joined, &shape)
            }
        });
        let operands = operands.collect::<Result<Vec<_>>>()?;
        result = rebuild.new.add_node(op, &operands, Type::new(dtype, &shape[..]))?;
        steps.push(result);
    }
    let (mut start, mut slices) = (Expr::ZERO, Slices::new());
    for layer in layers {
        rebuild.attribute_to(layer.result());
        // The inner steps have no readers left, so they only need to count as done.
        let slice = rebuild.new.slice(result, last, &start, &layer.width(old), 1)?;
        layer.steps.iter().chain([&layer.product]).for_each(|&step| rebuild.set(step, slice));
        let end = &start + layer.width(old);
        slices.insert(layer.result(), Slice { whole: result, start: std::mem::replace(&mut start, end.clone()), end });
    }
    Ok(slices)
}

/// With zeros for the taps of `window` that the layer lacks.
fn padded_weights(old: &Graph, rebuild: &mut Rebuild, layer: &Layer, window: &[WindowAxis]) -> Result<Value> {
    let weights = own_axes(old, rebuild, old.operands(layer.product)[1], window.len() + 2)?;
    if window == layer.window(old) {
        return Ok(weights);
    }
    let (mut shape, zero) = (rebuild.new.shape(weights).to_vec(), rebuild.new.scalar(rebuild.new.dtype(weights), 0));
    shape.iter_mut().zip(window).for_each(|(size, axis)| *size = axis.size.into());
    rebuild.new.pad(weights, zero, &shape, |at| {
        let taps =
            window.iter().zip(layer.window(old)).zip(at).map(|((all, own), tap)| tap - &all.before + &own.before);
        taps.chain(at[window.len()..].iter().cloned()).collect()
    })
}

/// Rebuilds a concatenation along the last axis so that few slices need copying into it. Neighbouring slices become one
/// part. If it `may_widen` and starts with the end of a wide layer, it takes in all of that, and is itself read as a slice.
pub(super) fn concatenation(
    old: &Graph,
    rebuild: &mut Rebuild,
    concat: Value,
    slices: &Slices,
    may_widen: bool,
) -> Result<()> {
    let axis = old.rank(concat) - 1;
    let mut runs = Vec::<Slice>::new();
    for part in old.operands(concat) {
        let whole = || Slice { whole: rebuild.get(*part), start: Expr::ZERO, end: old.shape(*part)[axis].clone() };
        match (runs.last_mut(), slices.get(part).cloned().unwrap_or_else(whole)) {
            (Some(run), next) if run.whole == next.whole && run.end == next.start => run.end = next.end,
            (_, next) => runs.push(next),
        }
    }
    let is_end = runs[0].end == rebuild.new.shape(runs[0].whole)[axis];
    let widens = may_widen && is_end && runs.len() > 1 && runs[0].start.is_multiple_of(ALIGNED_ELEMENTS);
    let skipped = if widens { std::mem::replace(&mut runs[0].start, Expr::ZERO) } else { Expr::ZERO };
    rebuild.attribute_to(concat);
    let new = &mut rebuild.new;
    let parts = runs.iter().map(|run| new.slice(run.whole, axis, &run.start, &(&run.end - &run.start), 1));
    let parts = parts.collect::<Result<Vec<_>>>()?;
    let wide = new.concat(&parts, axis)?;
    let own = new.slice(wide, axis, &skipped, &old.shape(concat)[axis], 1)?;
    rebuild.set(concat, own);
    Ok(())
}

/// The last axes of a parameter, whose repeating view may not have been rebuilt yet.
fn own_axes(old: &Graph, rebuild: &mut Rebuild, parameter: Value, axes: usize) -> Result<Value> {
    let Op::View(index) = old.op(parameter) else {
        let whole = rebuild.get(parameter);
        return last_axes(&mut rebuild.new, whole, axes);
    };
    let (source, repeated) = (rebuild.get(old.operands(parameter)[0]), old.rank(parameter) - axes);
    rebuild.new.view(source, &old.shape(parameter)[repeated..], |at| {
        let at = [&vec![Expr::ZERO; repeated], at].concat();
        index.iter().map(|index| index.at(&at)).collect()
    })
}
