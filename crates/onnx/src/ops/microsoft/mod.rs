//! The fused operators that ONNX Runtime's optimisers and quantisers write, in the `com.microsoft` domain.

pub mod attention;
pub mod quantized;

use super::activation::{Activation, gelu, swish, with_alpha};
use super::*;

pub const OPS: &[OpDef] = &[
    op("BiasGelu", 1, |n, g| biased_gelu(n, g, false)),
    op("BiasSplitGelu", 1, split_gelu),
    op("DequantizeLinear", 1, quantize::dequantize_linear),
    op("DynamicQuantizeMatMul", 1, dynamic_quantize_matmul),
    op("EmbedLayerNormalization", 1, embed_layer_norm),
    op("FastGelu", 1, |n, g| biased_gelu(n, g, true)),
    op("FusedConv", 1, fused_conv),
    op("FusedGemm", 1, fused_gemm),
    op("FusedMatMul", 1, fused_matmul),
    op("Gelu", 1, |n, g| biased_gelu(n, g, false)),
    op("MatMulIntegerToFloat", 1, matmul_integer_to_float),
    op("MatMulNBits", 1, matmul_n_bits).limited("2, 4 or 8 bits, not prepacked, without `g_idx`."),
    op("QuantizeLinear", 1, quantize::quantize_linear),
    op("QuickGelu", 1, |n, g| with_alpha(n, g, 1.702_f32.into(), swish)),
    op("SkipLayerNormalization", 1, |n, g| skip_layer_norm(n, g, true)).limited("No mean or variance outputs."),
    op("SkipSimplifiedLayerNormalization", 1, |n, g| skip_layer_norm(n, g, false))
        .limited("No mean or variance outputs."),
];

/// Refuses a switch that is on.
fn refuse(node: &Node, name: &str) -> Result<()> {
    if node.attr_or(name, false)? {
        return Err(Error::unsupported(format!("{name} is not supported")).help("export the model without it"));
    }
    Ok(())
}

fn biased_gelu(node: &Node, g: &mut Builder, approximate: bool) -> Result<Outputs> {
    let x = g.add_optional(node.input(0)?, node.optional_input(1)?)?;
    Ok(gelu(g, x, approximate)?.into())
}

fn split_gelu(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let x = g.add_optional(node.input(0)?, node.optional_input(1)?)?;
    let halves = g.dims::<3>(x).and_then(|_| g.chunks(x, 2))?;
    Ok(formula(g, halves, |[value, gate]| value * gate.gelu())?.into())
}

fn layer_norm(
    node: &Node,
    g: &mut Builder,
    x: Value,
    centered: bool,
    scale: Value,
    bias: Option<Value>,
) -> Result<Value> {
    let normalized = g.normalize(x, centered, node.attr_or("epsilon", 1e-12)?)?;
    norm::affine(g, normalized, scale, bias)
}

fn skip_layer_norm(node: &Node, g: &mut Builder, centered: bool) -> Result<Outputs> {
    let [x, skip, scale] = node.inputs()?;
    let biased = g.add_optional(x, node.optional_input(3 + usize::from(centered))?)?;
    let (sum, beta) = (g.add_optional(biased, Some(skip))?, if centered { node.optional_input(3)? } else { None });
    Ok([Some(layer_norm(node, g, sum, centered, scale, beta)?), None, None, Some(sum)].into())
}

fn embed_layer_norm(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (words, position_table) = (node.input(0)?, node.input(3)?);
    let [batch, steps] = g.dims(words)?;
    let rows = |g: &mut Builder, table: Value, ids: Value| g.dims::<2>(table).and_then(|_| g.take(table, 0, ids));
    let positions = match node.optional_input(8)? {
        Some(ids) => rows(g, position_table, ids)?,
        None => g.dims::<2>(position_table).and_then(|_| g.narrow(position_table, 0, 0, &steps))?,
    };
    let segments = node.optional_input(4)?.zip(node.optional_input(1)?).map(|(table, ids)| rows(g, table, ids));
    let (segments, words) = (segments.transpose()?, rows(g, node.input(2)?, words)?);
    let sum = g.add_optional(words, Some(positions)).and_then(|sum| g.add_optional(sum, segments))?;
    node.ignore("mask_index_type");
    let lengths = match node.optional_input(7)? {
        Some(mask) => g.expect_shape(mask, &[batch, steps]).and_then(|mask| g.fold(Reduction::Sum, mask, &[1]))?,
        None => g.filled(DType::I32, 0, &[batch])?,
    };
    Ok([layer_norm(node, g, sum, true, node.input(5)?, node.optional_input(6)?)?, lengths, sum].into())
}

fn activated(node: &Node, g: &mut Builder, x: Value, [alpha, beta]: [Option<f64>; 2]) -> Result<Outputs> {
    let Some(name) = node.optional_attr::<&str>("activation")? else { return Ok(x.into()) };
    let activation = Activation::named(name, &mut alpha.into_iter(), &mut beta.into_iter())?;
    Ok(float_formula(g, [x], |[x]| activation.apply(x))?.into())
}

fn fused_conv(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let sums = conv::conv(node, g)?;
    let sums = g.add_optional(sums, node.optional_input(3)?)?;
    let parameters = node.attr_or("activation_params", Vec::<f64>::new())?;
    activated(node, g, sums, [parameters.first().copied(), parameters.get(1).copied()])
}

fn fused_gemm(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (alpha, beta) = (node.optional_attr("activation_alpha")?, node.optional_attr("activation_beta")?);
    let sums = matmul::gemm(node, g)?;
    activated(node, g, sums, [alpha, beta])
}

fn fused_matmul(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let mut operands: [Value; 2] = node.inputs()?;
    for (x, name) in operands.iter_mut().zip(["A", "B"]) {
        let rank = g.rank(*x);
        if node.attr_or(&format!("transBatch{name}"), false)? && rank > 2 {
            *x = g.move_axis(*x, 0, rank - 2)?;
        }
        if node.attr_or(&format!("trans{name}"), false)? && rank > 1 {
            *x = g.transpose_matrices(*x)?;
        }
    }
    let product = matmul::matmul(g, operands[0], operands[1])?;
    Ok(g.scaled(product, node.attr_or("alpha", 1.0)?)?.into())
}

fn dynamic_quantize_matmul(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let [a, b, b_scale] = node.inputs()?;
    let [codes, scale, zero] = quantize::quantize_dynamically(g, a)?;
    let sums = quantize::integer_product(g, [codes, b], [Some(zero), node.optional_input(3)?])?;
    let product = quantize::rescaled(g, sums, [scale, b_scale])?;
    Ok(g.add_optional(product, node.optional_input(4)?)?.into())
}

fn matmul_integer_to_float(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let [a, b, a_scale, b_scale] = node.inputs()?;
    let sums = quantize::integer_product(g, [a, b], [node.optional_input(4)?, node.optional_input(5)?])?;
    let product = quantize::rescaled(g, sums, [a_scale, b_scale]).and_then(|product| g.cast_like(product, a_scale))?;
    Ok(g.add_optional(product, node.optional_input(6)?)?.into())
}

/// The first `count` codes of each of `rows` rows that hold `stored` codes of `bits`, low bits first, in whole bytes.
fn unpack(g: &mut Builder, packed: Value, bits: i64, [rows, stored, count]: [i64; 3]) -> Result<Value> {
    let (per_byte, bytes) = (8 / bits, Expr::from(stored).ceil_div(8 / bits));
    let shifts = g.iota(&dims![per_byte], |at| &at[0] * bits).and_then(|shifts| g.cast(shifts, DType::U8))?;
    let packed = g.reshape(packed, &dims![rows, bytes, 1])?;
    let codes = formula(g, [packed], |[byte]| (byte >> shifts) & ((1_i64 << bits) - 1))?;
    g.merge_from(codes, 1).and_then(|codes| g.narrow(codes, 1, 0, count))
}

fn matmul_n_bits(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let ([a, packed, scales], bits) = (node.inputs()?, node.count("bits", 4)?);
    let (depth, columns, block) = (node.count("K", None)?, node.count("N", None)?, node.count("block_size", None)?);
    if !matches!(bits, 2 | 4 | 8) || node.attr_or("weight_prepacked", false)? {
        return Err(Error::unsupported("only plainly packed weights of 2, 4 or 8 bits are supported")
            .help("quantise the model to 4 or 8 bits, without prepacking"));
    }
    // It allows a lower precision, and asks for none.
    node.ignore("accuracy_level");
    let blocks = (depth + block - 1) / block;
    let (shape, per_block) = (dims![columns, blocks, block], dims![columns, blocks, 1]);
    let codes = unpack(g, packed, bits, [columns, blocks * block, blocks * block])?;
    let zeros = match node.optional_input(3)? {
        Some(zeros) if g.dtype(zeros) == DType::U8 => unpack(g, zeros, bits, [columns, blocks, blocks])?,
        Some(zeros) => zeros,
        None => g.filled(DType::U8, 1_i64 << (bits - 1), &per_block)?,
    };
    let codes = g.cast(codes, [DType::U2, DType::U4, DType::U8][bits.ilog2() as usize - 1])?;
    let operands = [g.reshape(scales, &per_block)?, g.reshape(codes, &shape)?, g.reshape(zeros, &per_block)?];
    let weights = float_formula(g, operands, |[scale, code, zero]| (code - zero) * scale)?;
    let weights = g.merge_from(weights, 1).and_then(|weights| g.narrow(weights, 1, 0, depth))?;
    let product = g.transpose_matrices(weights).and_then(|weights| matmul::matmul(g, a, weights))?;
    Ok(g.add_optional(product, node.optional_input(5)?)?.into())
}
