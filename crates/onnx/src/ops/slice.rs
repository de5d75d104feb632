//! Operators that cut tensors or pad them.

use super::*;
use tensor::expr::MAX_SIZE;

pub const OPS: &[OpDef] = &[
    op("CenterCropPad", 18, center_crop_pad),
    op("Pad", 2, pad).limited(FIXED_AXES),
    op("Slice", 1, slice).limited("The axes and steps must be known at build time."),
    op("Split", 2, split),
];

fn slice(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let mut x = node.input(0)?;
    let (axes, steps) = (node.integers_at(g, 3, "axes")?, node.integers_at(g, 4, "steps")?);
    let (starts, ends) = (node.exprs_at(g, 1, "starts", Sign::Any)?, node.exprs_at(g, 2, "ends", Sign::Any)?);
    let (starts, ends) = starts.zip(ends).ok_or_else(|| Error::invalid("starts or ends are missing"))?;
    let axes = distinct_axes(&axes.unwrap_or_else(|| (0..starts.len() as i64).collect()), g.rank(x))?;
    let steps = steps.unwrap_or_else(|| vec![1; starts.len()]);
    ensure([ends.len(), axes.len(), steps.len()] == [starts.len(); 3], || {
        "starts, ends, axes and steps differ in length".into()
    })?;
    for (entry, axis) in axes.into_iter().enumerate() {
        let size = g.sizes(x).remove(axis);
        let step = steps[entry].clamp(-past_end(&size), past_end(&size));
        ensure(step != 0, || "a step is 0".into())?;
        let (start, distance) = if step > 0 {
            let start = clamped(&starts[entry], &size, 0, &size);
            (start.clone(), clamped(&ends[entry], &size, 0, &size) - start)
        } else {
            let start = clamped(&starts[entry], &size, 0, &(&size - 1));
            (start.clone(), start - clamped(&ends[entry], &size, -1, &(&size - 1)))
        };
        let count = distance.ceil_div(step.abs());
        let count = node.settle(g, if distance == size { count } else { count.at_least(0) })?;
        x = g.slice(x, axis, &start, &count, step)?;
    }
    Ok(x.into())
}

/// A distance that spans an axis of `size`. A dynamic one is taken to be at most [`MAX_SIZE`] long.
fn past_end(size: &Expr) -> i64 {
    size.as_const().unwrap_or(0).saturating_add(1).max(MAX_SIZE)
}

/// A bound of a slice as a position in `low..=high`.
fn clamped(bound: &Expr, size: &Expr, low: i64, high: &Expr) -> Expr {
    match bound.as_const() {
        Some(at) if at >= past_end(size) => high.clone(),
        Some(0) if high == size => Expr::ZERO,
        Some(at @ 0..) => high.at_most(at),
        Some(at) if at <= -past_end(size) => high.at_most(low),
        _ if bound == size => high.clone(),
        _ => from_end(bound, size).at_least(low).at_most(high),
    }
}

fn split(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (x, count) = (node.input(0)?, node.proto.output.len());
    let axis = axis(node.attr_or("axis", 0)?, g.rank(x))?;
    let size = g.sizes(x).remove(axis);
    let lengths = match node.exprs_at(g, 1, "split", Sign::Size)?.filter(|lengths| !lengths.is_empty()) {
        Some(lengths) => lengths,
        None if node.opset < 18 => vec![g.divide(&size, count)?; count],
        None => equal_parts(&size, &size.ceil_div(count), count),
    };
    ensure(lengths.len() == count && node.attr_or("num_outputs", count as i64)? == count as i64, || {
        format!("the number of parts differs from that of the outputs, {count}")
    })?;
    Ok(split_into(g, x, axis, &lengths)?.into_iter().collect())
}

/// `count` lengths of `part`, as far as `size` reaches.
pub fn equal_parts(size: &Expr, part: &Expr, count: usize) -> Vec<Expr> {
    (0..count).map(|position| (size - part * position).at_most(part).at_least(0)).collect()
}

pub fn split_into(g: &mut Builder, x: Value, axis: usize, lengths: &[Expr]) -> Result<Vec<Value>> {
    let (size, mut start, mut parts) = (g.sizes(x).remove(axis), Expr::ZERO, Vec::new());
    let total = lengths.iter().fold(Expr::ZERO, |total, length| total + length);
    g.require_equal(&size, &total, || format!("the parts {} do not add up to {size}", shape::display(lengths)))?;
    for length in lengths {
        parts.push(g.narrow(x, axis, &start, length)?);
        start = start + length;
    }
    Ok(parts)
}

fn pad(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (x, mode) = (node.input(0)?, node.choice("mode", &["constant", "reflect", "edge", "wrap"])?);
    let sizes = g.sizes(x);
    let axes = node.integers_at(g, 3, "axes")?.unwrap_or_else(|| (0..sizes.len() as i64).collect());
    let pads = node.exprs_at(g, 1, "pads", Sign::Any)?.unwrap_or_default();
    ensure(pads.len() == 2 * axes.len(), || format!("{} pads do not fit {} axes", pads.len(), axes.len()))?;
    let fill = match node.optional_input(2)?.filter(|&fill| !g.ty(fill).element_count().is(0)) {
        Some(fill) => g.reshape(fill, &[])?,
        None => g.scalar(g.dtype(x), node.attr_or("value", 0.0)?),
    };
    let mut shape = sizes.clone();
    let mut margins = vec![[Expr::ZERO, Expr::ZERO]; sizes.len()];
    for (entry, axis) in distinct_axes(&axes, sizes.len())?.into_iter().enumerate() {
        margins[axis] = [entry, entry + axes.len()].map(|at| pads[at].at_least(-MAX_SIZE).at_most(MAX_SIZE));
        shape[axis] = node.settle(g, &sizes[axis] + &margins[axis][0] + &margins[axis][1])?;
    }
    if mode == "constant" {
        return Ok(g.pad(x, fill, &shape, |at| at.iter().zip(&margins).map(|(at, m)| at - &m[0]).collect())?.into());
    }
    let mut index = shape::axes(&shape);
    for (axis, [before, after]) in margins.iter().enumerate().filter(|(_, m)| !(m[0].is(0) && m[1].is(0))) {
        // Negative pads cut first, and what is left is what repeats.
        let kept = &sizes[axis] + before.at_most(0) + after.at_most(0);
        g.require(&kept - shape[axis].at_most(1), || format!("axis {axis} has no elements to pad with"))?;
        let (at, last) = (&index[axis] - before.at_least(0), &kept - 1);
        let source = match mode {
            "edge" => at.at_least(0).at_most(last),
            "wrap" => at.modulo(kept),
            _ => {
                let once = before.never_exceeds(&last) && after.never_exceeds(&last);
                let folded = if once { at.at_least(-&at) } else { at.modulo(&last * 2) };
                folded.at_most(last * 2 - &folded)
            }
        };
        index[axis] = source - before.at_most(0);
    }
    Ok(g.view(x, &shape, |_| index)?.into())
}

fn center_crop_pad(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (mut x, wanted) = (node.input(0)?, node.exprs(g, node.input(1)?, Sign::Size)?);
    let axes = distinct_axes(&node.attr_or("axes", (0..g.rank(x) as i64).collect::<Vec<_>>())?, g.rank(x))?;
    ensure(axes.len() == wanted.len(), || "there must be one size for each axis".into())?;
    for (axis, size) in axes.into_iter().zip(wanted) {
        let growth = &size - &g.shape(x)[axis];
        let before = growth.at_least(0).floor_div(2) - (-&growth).at_least(0).floor_div(2);
        x = g.pad_axis(x, axis, before, &size, 0)?;
    }
    Ok(x.into())
}
