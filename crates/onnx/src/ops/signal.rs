//! Fourier transforms, windows and mel filters, all computed in `f64`.

use super::*;
use std::f64::consts::TAU;

pub const OPS: &[OpDef] = &[
    op("BlackmanWindow", 17, |n, g| cosine_window(n, g, [0.42, 0.5, 0.08])),
    op("DFT", 17, dft).limited(FIXED_AXIS),
    op("HammingWindow", 17, hamming_window),
    op("HannWindow", 17, |n, g| cosine_window(n, g, [0.5, 0.5, 0.0])),
    op("MelWeightMatrix", 17, mel_weight_matrix),
    op("STFT", 17, stft),
];

/// Longer transforms of a fixed length are split into two shorter ones.
const DIRECT_LENGTH: i64 = 512;

fn output_type(node: &Node) -> Result<DType> {
    Ok(node.dtype_attr("output_datatype")?.unwrap_or(DType::F32))
}

fn hamming_window(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (alpha, beta) = if node.opset < 29 { (25.0 / 46.0, 21.0 / 46.0) } else { (0.54, 0.46) };
    cosine_window(node, g, [node.attr_or("alpha", alpha)?, node.attr_or("beta", beta)?, 0.0])
}

fn cosine_window(node: &Node, g: &mut Builder, [base, first, second]: [f64; 3]) -> Result<Outputs> {
    let (size, dtype) = (node.expr(g, node.input(0)?, Sign::Size)?, output_type(node)?);
    let period = &size - i64::from(!node.attr_or("periodic", true)?);
    let operands = [g.positions(&size, DType::F64)?, g.size_value(&period, DType::F64)?];
    let window = formula(g, operands, |[position, period]| {
        let angle = position * TAU / period;
        (base - angle.cos() * first + (angle * 2.0).cos() * second).cast(dtype)
    })?;
    Ok(window.into())
}

/// The real and the imaginary part. A real signal has no second.
type Complex = (Value, Option<Value>);

fn map(g: &mut Builder, x: Complex, apply: impl Fn(&mut Builder, Value) -> Result<Value>) -> Result<Complex> {
    Ok((apply(g, x.0)?, x.1.map(|part| apply(g, part)).transpose()?))
}

/// Takes apart a tensor whose last axis holds one part or two.
fn parts(g: &mut Builder, x: Value) -> Result<Complex> {
    let (last, x) = (g.sizes_from_rank(x, 2)?.len() - 1, g.cast(x, DType::F64)?);
    let count = fixed(&g.shape(x)[last], "the size of the last axis")?;
    ensure(matches!(count, 1 | 2), || "the last axis must hold a real part, or that and an imaginary one".into())?;
    Ok((g.pick(x, last, 0)?, (count == 2).then(|| g.pick(x, last, 1)).transpose()?))
}

fn joined(g: &mut Builder, (real, imaginary): Complex, like: Value) -> Result<Outputs> {
    let stacked = g.stack(&[&[real], imaginary.as_slice()].concat(), g.rank(real))?;
    Ok(g.cast_like(stacked, like)?.into())
}

/// `x` times the matrix `exp(sign 2πi j k / length)` of `shape`, under the real product `times`.
fn turn(
    g: &mut Builder,
    x: Complex,
    shape: &[Expr; 2],
    length: &Expr,
    sign: f64,
    times: fn(&mut Builder, Value, Value) -> Result<Value>,
) -> Result<Complex> {
    let operands = [g.iota(shape, |at| (&at[0] * &at[1]).modulo(length))?, g.size_value(length, DType::F64)?];
    let [cos, sin] = formulas(g, operands, |[turns, length]| {
        let angle = turns.cast(DType::F64) * (sign * TAU) / length;
        [angle.cos(), angle.sin()]
    })?;
    let (real, imaginary) = (times(g, x.0, cos)?, times(g, x.0, sin)?);
    let Some(other) = x.1 else { return Ok((real, Some(imaginary))) };
    let (by_sin, by_cos) = (times(g, other, sin)?, times(g, other, cos)?);
    Ok((g.sub(real, by_sin)?, Some(g.add(imaginary, by_cos)?)))
}

/// The first `bins` of the transform along the last axis.
fn transform(g: &mut Builder, x: Complex, bins: &Expr, sign: f64) -> Result<Complex> {
    let (sizes, last) = (g.sizes(x.0), g.rank(x.0) - 1);
    let length = &sizes[last];
    let long = length.as_const().filter(|&length| length > DIRECT_LENGTH && length < 1 << 31);
    let factors = long.and_then(|n| (2..=n.isqrt()).rev().find(|rows| n % rows == 0).map(|rows| dims![rows, n / rows]));
    let Some(factors) = factors else { return turn(g, x, &dims![length, bins], length, sign, matmul::matmul) };
    let swap = |g: &mut Builder, x: Complex| map(g, x, Builder::transpose_matrices);
    let x = map(g, x, |g, part| g.reshape(part, &[&sizes[..last], &factors].concat()))?;
    let x = swap(g, x).and_then(|x| transform(g, x, &factors[0], sign)).and_then(|x| swap(g, x))?;
    let x = turn(g, x, &factors, length, sign, Builder::mul)?;
    let x = transform(g, x, &factors[1], sign).and_then(|x| swap(g, x))?;
    map(g, x, |g, part| g.reshape(part, &sizes).and_then(|part| g.narrow(part, last, 0, bins)))
}

fn dft(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (input, inverse, onesided) =
        (node.input(0)?, node.attr_or("inverse", false)?, node.attr_or("onesided", false)?);
    let given = match node.optional_input(2)? {
        Some(given) => node.number(g, given, "the axis")?.as_i64(),
        None => node.attr_or("axis", if node.opset < 20 { 1 } else { -2 })?,
    };
    let (x, axis) = (parts(g, input)?, axis(given, g.rank(input))?);
    let (last, size) = (g.rank(x.0) - 1, g.sizes(input).remove(axis));
    ensure(axis <= last, || "the last axis holds the parts of a number, and cannot be transformed".into())?;
    let length = match node.optional_input(1)? {
        Some(length) => node.expr(g, length, Sign::Size)?,
        None if inverse && onesided => (size - 1) * 2,
        None => size,
    };
    g.require(&length - 1, || "the transform's length must be positive".into())?;
    let half = length.floor_div(2) + 1;
    let mut x =
        map(g, x, |g, part| g.move_axis(part, axis, last).and_then(|part| g.pad_axis(part, last, 0, &length, 0)))?;
    if inverse && onesided {
        // A bin stands for its conjugate too, unless it is its own.
        let operands = [g.positions(&length, DType::F64)?, g.size_value(&length, DType::F64)?];
        let copies = formula(g, operands, |[bin, length]| {
            (bin * 2.0).le(length).cast(DType::F64) + (bin.gt(0.0) & (bin * 2.0).lt(length)).cast(DType::F64)
        })?;
        x = map(g, x, |g, part| g.mul(part, copies))?;
    }
    let mut x = transform(g, x, if onesided && !inverse { &half } else { &length }, if inverse { 1.0 } else { -1.0 })?;
    if inverse {
        let length = g.size_value(&length, DType::F64)?;
        x = map(g, (x.0, x.1.filter(|_| !onesided)), |g, part| g.div(part, length))?;
    }
    let x = map(g, x, |g, part| g.move_axis(part, last, axis))?;
    joined(g, x, input)
}

fn stft(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (input, window) = (node.input(0)?, node.optional_input(2)?);
    // PyTorch writes a real signal without its last axis.
    let signal = if g.rank(input) == 2 { g.unsqueeze(input, 2)? } else { input };
    let ([batch, samples, _], step) = (g.dims(signal)?, node.expr(g, node.input(1)?, Sign::Size)?);
    let length = match (node.optional_input(3)?, window) {
        (Some(length), _) => node.expr(g, length, Sign::Size)?,
        (_, Some(window)) => g.ty(window).element_count(),
        _ => samples.clone(),
    };
    for margin in [&step - 1, &length - 1, &samples - &length] {
        g.require(margin, || format!("frames of {length} samples, {step} apart, do not fit a signal of {samples}"))?;
    }
    let (shape, signal) = (dims![batch, (&samples - &length).floor_div(&step) + 1, length], parts(g, signal)?);
    let frames = map(g, signal, |g, part| {
        let frames = g.view(part, &shape, |at| vec![at[0].clone(), &at[1] * &step + &at[2]])?;
        let Some(window) = window else { return Ok(frames) };
        let window = g.expect_shape(window, &shape[2..]).and_then(|window| g.cast(window, DType::F64))?;
        g.mul(frames, window)
    })?;
    let bins = if node.attr_or("onesided", true)? { length.floor_div(2) + 1 } else { length };
    let spectra = transform(g, frames, &bins, -1.0)?;
    joined(g, spectra, input)
}

fn mel_weight_matrix(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (inputs @ [filters, length, ..], dtype) = (node.inputs::<5>()?, output_type(node)?);
    let (filters, length) = (node.expr(g, filters, Sign::Size)?, node.expr(g, length, Sign::Size)?);
    let points = g.positions(&(&filters + 2), DType::F64)?;
    let corners = formula(g, inputs, |inputs| {
        let [filters, length, rate, low, high] = inputs.map(|input| input.cast(DType::F64));
        let [low, high] = [low, high].map(|hertz| (hertz / 700.0).log1p());
        let hertz = ((high - low) / (filters + 2.0) * points + low).expm1() * 700.0;
        ((length + 1.0) * hertz / rate).floor()
    })?;
    let [low, center, high] = [0, 1, 2].map(|first| g.narrow(corners, 0, first, &filters));
    let bins = g.positions(&(length.floor_div(2) + 1), DType::F64).and_then(|bins| g.unsqueeze(bins, 1))?;
    let weights = formula(g, [bins, low?, center?, high?], |[bin, low, center, high]| {
        let slope = bin.lt(center).select((bin - low) / (center - low), (high - bin) / (high - center));
        slope.max(0.0).except(bin.eq(center), 1.0).cast(dtype)
    })?;
    Ok(weights.into())
}
