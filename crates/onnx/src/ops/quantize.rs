//! Quantisation, and arithmetic on quantised tensors, which accumulates in `i32`.

use super::*;

pub const OPS: &[OpDef] = &[
    op("ConvInteger", 10, conv_integer),
    op("DequantizeLinear", 10, dequantize_linear),
    op("DynamicQuantizeLinear", 11, |n, g| Ok(quantize_dynamically(g, n.input(0)?)?.into())),
    op("MatMulInteger", 10, matmul_integer),
    op("QLinearConv", 10, qlinear_conv),
    op("QLinearMatMul", 10, qlinear_matmul).limited("Integer operands only."),
    op("QuantizeLinear", 10, quantize_linear),
];

/// A scale or a zero point, for the whole of `x`, for each position along an axis or for each block, spread over `x`.
fn spread(node: &Node, g: &mut Builder, parameter: Value, x: Value) -> Result<Value> {
    let (given, block, sizes) = (node.attr_or("axis", 1)?, node.attr_or("block_size", 0_i64)?, g.sizes(x));
    if g.ty(parameter).element_count().is(1) {
        return g.reshape(parameter, &[]);
    }
    let axis = axis(given, sizes.len())?;
    if block <= 0 {
        let vector = g.expect_shape(parameter, &sizes[axis..=axis])?;
        return g.along(vector, axis, sizes.len());
    }
    let blocks = g.expect_shape(parameter, &replaced(&sizes, axis, sizes[axis].ceil_div(block)))?;
    g.view(blocks, &sizes, |at| replaced(at, axis, at[axis].floor_div(block)))
}

/// The scale and the zero point, which is 0 if it is left out.
fn parameters(node: &Node, g: &mut Builder, x: Value) -> Result<[Value; 2]> {
    let zero = node.optional_input(2)?.unwrap_or_else(|| g.scalar(DType::U8, 0));
    let (scale, zero) = (g.cast(node.input(1)?, DType::F32)?, g.cast(zero, DType::F32)?);
    Ok([spread(node, g, scale, x)?, spread(node, g, zero, x)?])
}

/// A cast to an integer type saturates.
pub fn quantize<'a>(steps: Term<'a>, zero: Term<'a>, to: DType) -> Term<'a> {
    (steps.round() + zero.cast(steps.dtype())).cast(to)
}

pub fn quantize_linear(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (x, given_zero, saturate) = (node.input(0)?, node.optional_input(2)?, node.attr_or("saturate", true)?);
    let to = given_zero.map(|zero| g.dtype(zero)).or(node.dtype_attr("output_dtype")?).unwrap_or(DType::U8);
    let precision = node.dtype_attr("precision")?.unwrap_or(g.dtype(node.input(1)?));
    let precision = if matches!(precision, DType::F16 | DType::BF16) { precision } else { DType::F32 };
    let [scale, zero] = parameters(node, g, x)?;
    let result = formula(g, [x, scale, zero], |[x, scale, zero]| {
        let [x, scale] = [x, scale].map(|term| term.cast(precision).cast(DType::F32));
        let steps = (x / scale).cast(precision).cast(DType::F32);
        if to.is_integer() {
            return quantize(steps, zero, to);
        }
        cast::narrow_float(if given_zero.is_some() { steps + zero } else { steps }, to, saturate)
    })?;
    Ok(result.into())
}

pub fn dequantize_linear(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (x, scale_type) = (node.input(0)?, g.dtype(node.input(1)?));
    let to = node.dtype_attr("output_dtype")?.unwrap_or(if scale_type.size() > 1 { scale_type } else { DType::F32 });
    let [scale, zero] = parameters(node, g, x)?;
    Ok(formula(g, [x], |[x]| ((x.cast(DType::F32) - zero) * scale).cast(to))?.into())
}

/// The `u8` codes, the scale and the zero point that cover the range of `x`, and zero.
pub fn quantize_dynamically(g: &mut Builder, x: Value) -> Result<[Value; 3]> {
    let axes: Vec<_> = (0..g.rank(x)).collect();
    let operands = [x, g.fold(Reduction::Min, x, &axes)?, g.fold(Reduction::Max, x, &axes)?];
    formulas(g, operands, |[x, low, high]| {
        let (low, high) = (low.min(0.0), high.max(0.0));
        let scale = ((high - low) / 255.0).except(high.eq(low), 1.0);
        let zero = (-low / scale).round().cast(DType::U8);
        [quantize(x / scale, zero, DType::U8), scale, zero]
    })
}

/// A parameter for the whole of `x`, or for each position along the axis that lies `back` from the end.
fn per_line(g: &mut Builder, parameter: Value, back: usize) -> Result<Value> {
    match g.rank(parameter) {
        _ if g.ty(parameter).element_count().is(1) => g.reshape(parameter, &[]),
        1 => g.along(parameter, 0, back.max(1)),
        _ => Ok(parameter),
    }
}

/// `x - zero` in `i32`.
fn centered(g: &mut Builder, x: Value, zero: Option<Value>, back: usize) -> Result<Value> {
    ensure(g.dtype(x).is_integer(), || format!("the quantised operand must be an integer, not {}", g.dtype(x)))?;
    let zero = zero.map(|zero| per_line(g, zero, back)).transpose()?.unwrap_or_else(|| g.scalar(DType::I32, 0));
    formula(g, [x, zero], |[x, zero]| x.cast(DType::I32) - zero.cast(DType::I32))
}

pub fn integer_product(g: &mut Builder, [a, b]: [Value; 2], [a_zero, b_zero]: [Option<Value>; 2]) -> Result<Value> {
    let (a, b) = (centered(g, a, a_zero, 2)?, centered(g, b, b_zero, 1)?);
    matmul::matmul(g, a, b)
}

/// The `f32` value of integer sums, given the scales of the two operands.
pub fn rescaled(g: &mut Builder, sums: Value, [a_scale, b_scale]: [Value; 2]) -> Result<Value> {
    let operands = [sums, per_line(g, a_scale, 2)?, per_line(g, b_scale, 1)?];
    formula(g, operands, |[sum, a, b]| sum.cast(DType::F32) * (a.cast(DType::F32) * b.cast(DType::F32)))
}

fn matmul_integer(node: &Node, g: &mut Builder) -> Result<Outputs> {
    Ok(integer_product(g, node.inputs()?, [node.optional_input(2)?, node.optional_input(3)?])?.into())
}

/// Quantises integer sums by the scales and the zero point among a QLinear operator's inputs.
fn requantize(node: &Node, g: &mut Builder, sums: Value) -> Result<Value> {
    let [_, a_scale, _, _, b_scale, _, scale, zero] = node.inputs()?;
    let operands = [per_line(g, a_scale, 2)?, per_line(g, b_scale, 1)?, per_line(g, scale, 2)?, per_line(g, zero, 2)?];
    formula(g, operands, |[a, b, scale, zero]| {
        let factor = a.cast(DType::F32) * b.cast(DType::F32) / scale.cast(DType::F32);
        quantize(a.constant(sums).cast(DType::F32) * factor, zero, zero.dtype())
    })
}

fn qlinear_matmul(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let [a, _, a_zero, b, _, b_zero] = node.inputs()?;
    if g.dtype(a).is_float() {
        return Err(
            Error::unsupported("8-bit float operands are not supported").help("use DequantizeLinear and MatMul")
        );
    }
    let sums = integer_product(g, [a, b], [Some(a_zero), Some(b_zero)])?;
    Ok(requantize(node, g, sums)?.into())
}

fn integer_conv(node: &Node, g: &mut Builder, [x, weights]: [Value; 2], zeros: [Option<Value>; 2]) -> Result<Value> {
    let (x, weights) = (centered(g, x, zeros[0], 1)?, centered(g, weights, zeros[1], g.rank(weights))?);
    conv::convolve(node, g, x, weights)
}

fn conv_integer(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let sums = integer_conv(node, g, node.inputs()?, [node.optional_input(2)?, node.optional_input(3)?])?;
    Ok(window::channels_first(g, sums)?.into())
}

fn qlinear_conv(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let [x, _, x_zero, weights, _, weights_zero] = node.inputs()?;
    let sums = integer_conv(node, g, [x, weights], [Some(x_zero), Some(weights_zero)])?;
    let sums = g.add_optional(sums, node.optional_input(8)?)?;
    let codes = requantize(node, g, sums)?;
    Ok(window::channels_first(g, codes)?.into())
}
