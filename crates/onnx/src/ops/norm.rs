//! Normalisations and the softmax family.

use super::*;
use graph::WindowAxis;

pub const OPS: &[OpDef] = &[
    op("BatchNormalization", 7, batch_norm),
    op("GroupNormalization", 18, group_norm),
    op("Hardmax", 1, |n, g| along_rows(n, g, hardmax)),
    op("InstanceNormalization", 1, instance_norm),
    op("LRN", 1, lrn),
    // ONNX Runtime's optimiser writes these two into the standard domain at any opset.
    op("LayerNormalization", 1, |n, g| layer_norm(n, g, true)),
    op("SimplifiedLayerNormalization", 1, |n, g| layer_norm(n, g, false)),
    op("LogSoftmax", 1, |n, g| along_rows(n, g, log_softmax)),
    op("LpNormalization", 1, lp_norm),
    op("MeanVarianceNormalization", 9, mean_variance_norm),
    op("RMSNormalization", 23, |n, g| layer_norm(n, g, false)),
    op("Softmax", 1, |n, g| along_rows(n, g, Builder::softmax)),
];

fn epsilon(node: &Node) -> Result<f64> {
    node.attr_or("epsilon", 1e-5_f32.into())
}

type RowFunction = fn(&mut Builder, Value) -> Result<Value>;

fn along_rows(node: &Node, g: &mut Builder, apply: RowFunction) -> Result<Outputs> {
    let given_axis = node.attr_or("axis", if node.opset < 13 { 1 } else { -1 })?;
    Ok(rows_of(g, node.input(0)?, given_axis, node.opset, apply)?.into())
}

/// Before opset 13, a row is everything from the axis on.
pub fn rows_of(g: &mut Builder, x: Value, given_axis: i64, opset: i64, apply: RowFunction) -> Result<Value> {
    let axis = axis(given_axis, g.rank(x))?;
    if opset >= 13 {
        return g.on_last_axis(x, axis, apply);
    }
    let (sizes, rows) = (g.sizes(x), g.merge_from(x, axis)?);
    let result = apply(g, rows)?;
    g.reshape(result, &sizes)
}

fn hardmax(g: &mut Builder, x: Value) -> Result<Value> {
    let (last, dtype) = (g.rank(x) - 1, g.dtype(x));
    let length = g.sizes(x).remove(last);
    let operands = [reduce::extreme_position(g, Reduction::Max, x, last, false)?, g.positions(&length, DType::I64)?];
    formula(g, operands, |[peak, position]| position.eq(peak).cast(dtype))
}

/// Sums the peaks apart from the rest, so that a log-probability near zero keeps its digits.
pub fn log_softmax(g: &mut Builder, x: Value) -> Result<Value> {
    let (last, dtype, wide) = ([g.rank(x) - 1], g.dtype(x), g.widen(x)?);
    let peak = g.reduce(Reduction::Max, wide, &last)?;
    let [gap, rest, peaks] = formulas(g, [wide, peak], |[x, peak]| {
        // Each reader gets a difference of its own, since a shared one would be stored.
        let shifted = x - peak;
        [peak - x, shifted.exp().except(shifted.eq(0.0), 0.0), x.eq(peak).cast(x.dtype())]
    })?;
    let operands = [gap, g.reduce(Reduction::Sum, rest, &last)?, g.reduce(Reduction::Sum, peaks, &last)?];
    formula(g, operands, |[gap, rest, peaks]| (0.0 - gap - (rest + (peaks - 1.0)).log1p()).cast(dtype))
}

/// The mean and the variance over `axes`.
fn moments(g: &mut Builder, x: Value, axes: &[usize]) -> Result<[Value; 2]> {
    let mean = g.mean(x, axes)?;
    let squares = formula(g, [x], |[x]| (x - mean) * (x - mean))?;
    Ok([mean, g.mean(squares, axes)?])
}

/// Normalises the axes from `first` on.
fn normalize_from(g: &mut Builder, x: Value, first: usize, centered: bool, epsilon: f64) -> Result<Value> {
    let (sizes, rows) = (g.sizes(x), g.merge_from(x, first)?);
    let rows = g.normalize(rows, centered, epsilon)?;
    g.reshape(rows, &sizes)
}

/// `x * scale + bias` in the type of `scale` and the shape of `x`.
pub fn affine(g: &mut Builder, x: Value, scale: Value, bias: Option<Value>) -> Result<Value> {
    let (sizes, x) = (g.sizes(x), g.cast_like(x, scale)?);
    let scale = g.broadcast(scale, &sizes)?;
    let scaled = g.mul(x, scale)?;
    g.add_optional(scaled, bias)
}

fn layer_norm(node: &Node, g: &mut Builder, centered: bool) -> Result<Outputs> {
    let ([x, scale], epsilon) = (node.inputs()?, epsilon(node)?);
    let first = axis(node.attr_or("axis", -1)?, g.rank(x))?;
    // Statistics are never computed in less than f32, which is all that the stash type can ask for.
    let stash = node.dtype_attr("stash_type")?.unwrap_or(DType::F32);
    let normalized = normalize_from(g, x, first, centered, epsilon)?;
    let result = affine(g, normalized, scale, if centered { node.optional_input(2)? } else { None })?;
    if !centered || !node.wants_output(1) && !node.wants_output(2) {
        return Ok(result.into());
    }
    let (wide, axes) = (g.widen(x)?, (first..g.rank(x)).collect::<Vec<_>>());
    let moments = moments(g, wide, &axes)?;
    let [mean, inverse] =
        formulas(g, moments, |[mean, variance]| [mean.cast(stash), (1.0 / (variance + epsilon).sqrt()).cast(stash)])?;
    Ok([result, mean, inverse].into())
}

/// Inputs 1 and 2, which have an element for each position along axis 1 of `x`, as its scale and its bias.
fn channel_affine(node: &Node, g: &mut Builder, x: Value) -> Result<Value> {
    let (scale, bias) = (g.along(node.input(1)?, 1, g.rank(x))?, g.along(node.input(2)?, 1, g.rank(x))?);
    affine(g, x, scale, Some(bias))
}

fn instance_norm(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let x = node.input(0)?;
    g.sizes_from_rank(x, 2)?;
    let normalized = normalize_from(g, x, 2, true, epsilon(node)?)?;
    Ok(channel_affine(node, g, normalized)?.into())
}

fn group_norm(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (x, groups) = (node.input(0)?, node.count("num_groups", None)?);
    let sizes = g.sizes_from_rank(x, 2)?;
    node.ignore("stash_type");
    let row = g.divide(&sizes[1], groups)? * shape::element_count(&sizes[2..]);
    let rows = g.reshape(x, &dims![sizes[0], groups, row])?;
    let rows = g.normalize(rows, true, epsilon(node)?)?;
    // Opset 18 scales each group, and opset 21 each channel.
    let normalized = if node.opset < 21 { rows } else { g.reshape(rows, &sizes)? };
    let result = channel_affine(node, g, normalized)?;
    Ok(g.reshape(result, &sizes)?.into())
}

fn batch_norm(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (x, epsilon, momentum) = (node.input(0)?, epsilon(node)?, node.attr_or("momentum", 0.9)?);
    let (sizes, dtype, wide) = (g.sizes_from_rank(x, 1)?, g.dtype(x), g.widen(x)?);
    let per_channel = node.attr_or("spatial", true)? && sizes.len() > 1;
    let mut parameters = [x; 4];
    for (position, parameter) in parameters.iter_mut().enumerate() {
        *parameter = g.cast_like(node.input(position + 1)?, wide)?;
        if per_channel {
            let vector = g.expect_shape(*parameter, &sizes[1..2])?;
            *parameter = g.along(vector, 1, sizes.len())?;
        }
    }
    let [scale, bias, mut mean, mut variance] = parameters;
    let mut running = [None, None];
    if node.attr_or("training_mode", false)? {
        let current = moments(g, wide, &(0..sizes.len()).filter(|&axis| axis != 1).collect::<Vec<_>>())?;
        for (position, old) in [mean, variance].into_iter().enumerate() {
            let blend = formula(g, [old, current[position]], |[old, new]| old * momentum + new * (1.0 - momentum))?;
            let blend = g.flat(blend)?;
            running[position] = Some(g.cast_like(blend, node.input(3 + position)?)?);
        }
        [mean, variance] = current;
    }
    let result = formula(g, [wide, scale, bias, variance], |[x, scale, bias, variance]| {
        let factor = scale / (variance + epsilon).sqrt();
        (x * factor + (bias - factor * mean)).cast(dtype)
    })?;
    Ok([Some(result), running[0], running[1]].into())
}

fn mean_variance_norm(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (x, epsilon) = (node.input(0)?, node.attr_or("epsilon", 1e-9)?);
    let (axes, wide) = (distinct_axes(&node.attr_or("axes", vec![0, 2, 3])?, g.rank(x))?, g.widen(x)?);
    let [mean, variance] = moments(g, wide, &axes)?;
    Ok(float_formula(g, [x, variance], |[x, variance]| (x - mean) / (variance.sqrt() + epsilon))?.into())
}

fn lp_norm(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let x = node.input(0)?;
    let (axis, wide) = (axis(node.attr_or("axis", -1)?, g.rank(x))?, g.widen(x)?);
    let norm = reduce::p_norm(g, wide, &[axis], node.count("p", 2)?)?;
    Ok(float_formula(g, [x, norm], |[x, norm]| (x / norm).except(norm.eq(0.0), 0.0))?.into())
}

fn lrn(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (x, size) = (node.input(0)?, node.count("size", None)?);
    let (alpha, beta, bias) = (node.attr_or("alpha", 1e-4)?, node.attr_or("beta", 0.75)?, node.attr_or("bias", 1.0)?);
    let (sizes, wide) = (g.sizes_from_rank(x, 2)?, g.widen(x)?);
    // The channels are the one spatial axis of a pool.
    let squares = g.mul(wide, wide)?;
    let squares = g.merge_from(squares, 2)?;
    let axis = WindowAxis { size, stride: 1, dilation: 1, before: ((size - 1) / 2).into(), outputs: sizes[1].clone() };
    let sums = g.pool(Reduction::Sum, squares, vec![axis])?;
    let sums = g.reshape(sums, &sizes)?;
    Ok(float_formula(g, [x, sums], |[x, sum]| {
        let base = sum * (alpha / size as f64) + bias;
        x / if beta == 0.75 { base.sqrt() * base.sqrt().sqrt() } else { base.pow(beta) }
    })?
    .into())
}
