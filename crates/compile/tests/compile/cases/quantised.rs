//! Products of codes. Scales are powers of two, so that no order of summing can move a code.

use super::Closeness;
use super::draft::{Draft, Fill};
use super::windows::Image;
use graph::{Binary, Reduction, Unary, Value, WindowAxis};
use tensor::{DType, Expr, Result, Scalar, Shape, Tensor, shape};

const BYTES: [DType; 2] = [DType::U8, DType::I8];

fn constant(d: &mut Draft, dtype: DType, sizes: &[Expr], element: fn(&mut Draft, DType) -> Scalar) -> Value {
    let sizes = shape::to_sizes(sizes).expect("constants have fixed sizes");
    let elements: Vec<_> = (0..sizes.iter().product()).map(|_| element(d, dtype)).collect();
    d.g.constant(Tensor::from_scalars(dtype, &sizes, elements).expect("the sizes are right"))
}

fn any_code(d: &mut Draft, dtype: DType) -> Scalar {
    let (least, most) = dtype.integer_range();
    d.rng.i64(least as i64..=most as i64).into()
}

fn any_scale(d: &mut Draft, _: DType) -> Scalar {
    d.pick(&[0.25, 0.125, 0.0625]).into()
}

/// The middle or the least code, or any.
fn zero_point(d: &mut Draft, dtype: DType, sizes: &[Expr]) -> Value {
    let (least, most) = dtype.integer_range();
    match d.rng.u8(..4) {
        0 => d.g.scalar(dtype, least as i64),
        1 => constant(d, dtype, sizes, any_code),
        _ => d.g.scalar(dtype, (least + most + 1) as i64 / 2),
    }
}

fn centered(d: &mut Draft, codes: Value, zero: Value, to: DType) -> Result<Value> {
    let (codes, zero) = (d.g.cast(codes, to)?, d.g.cast(zero, to)?);
    d.g.sub(codes, zero)
}

/// Bytes less their zero points, multiplied in `i32`.
pub fn quantised(d: &mut Draft) -> Result<()> {
    let [_, pixels, channels, filters] = d.budget([4, 400, 200, 70]);
    let (image, is_conv, [left, right]) = (Image::new(d, pixels, 3), d.rng.bool(), [(); 2].map(|()| d.pick(&BYTES)));
    let (groups, filters) = (if is_conv && d.one_in(4) { 2 } else { 1 }, d.count(filters));
    let channels = if d.rng.bool() { d.whole_vectors(channels) } else { d.count(channels) };
    let x = d.input(left, &[&image.sizes[..], &[(groups * channels).into()]].concat(), Fill::Awkward);
    let taps = image.window.iter().filter(|_| is_conv).map(|axis| axis.size);
    let shape: Shape = taps.chain([channels, groups * filters]).map(Expr::from).collect();
    let seven_bits = |d: &mut Draft, _| d.pick(&[-64_i64, -64, 64, 64, 1]).into();
    let element = if right == DType::I8 && d.rng.bool() { seven_bits } else { any_code };
    let weights = constant(d, right, &shape, element);
    let zero = if d.one_in(3) { d.input(left, &[], Fill::Awkward) } else { zero_point(d, left, &[]) };
    let (x, zero) = (centered(d, x, zero, DType::I32)?, zero_point(d, right, &shape[shape.len() - 1..]));
    let weights = centered(d, weights, zero, DType::I32)?;
    let y = if is_conv { d.g.conv(x, weights, image.window, groups as usize)? } else { d.g.matmul(x, weights)? };
    d.output_with_epilogue(y)
}

/// QuantizeLinear and then DequantizeLinear.
fn through_codes(d: &mut Draft, x: Value, scale: f64, zero: Value) -> Result<Value> {
    let (steps, shift) = (d.g.binary_with(Binary::Div, x, scale)?, d.g.cast(zero, DType::F32)?);
    let sum = d.g.unary(Unary::Round, steps).and_then(|rounded| d.g.add(rounded, shift))?;
    let codes = d.g.cast(sum, d.g.dtype(zero))?;
    centered(d, codes, zero, DType::F32).and_then(|centered| d.g.binary_with(Binary::Mul, centered, scale))
}

fn window(d: &Draft, x: Value, size: i64, stride: i64) -> Vec<WindowAxis> {
    let axis = |length: &Expr| WindowAxis {
        size,
        stride,
        dilation: 1,
        before: (size / 2).into(),
        outputs: length.ceil_div(stride),
    };
    d.g.shape(x)[1..3].iter().map(axis).collect()
}

fn layer(d: &mut Draft, x: Value, filters: i64) -> Result<Value> {
    let (size, filters) = (d.pick(&[1, 3]), [Expr::from(filters)]);
    let shape = [&[size.into(), size.into(), d.g.shape(x)[3].clone()], &filters[..]].concat();
    let (codes, scale) =
        (constant(d, DType::I8, &shape, |d, _| d.rng.i64(-7..8).into()), constant(d, DType::F32, &filters, any_scale));
    let weights = d.g.cast(codes, DType::F32).and_then(|codes| d.g.mul(codes, scale))?;
    let (sums, bias) = (d.g.conv(x, weights, window(d, x, size, 1), 1)?, constant(d, DType::F32, &filters, any_scale));
    d.g.add(sums, bias)
}

/// A stem, a pool and a residual block, as static quantisers write them.
pub fn quantised_network(d: &mut Draft) -> Result<()> {
    let [_, side, _, channels] = d.budget([400, 20, 20, 64]);
    let (dtype, channels) = (d.pick(&BYTES), if d.rng.bool() { d.whole_vectors(channels) } else { d.count(channels) });
    let shape = [d.size_between(1, 2), d.pick(&[3, 16]).into(), d.size_between(1, side), d.count(side).into()];
    let image = d.input(DType::F32, &shape, Fill::Within(6.0));
    let zeros = [(); 5].map(|()| zero_point(d, dtype, &[]));
    let x = through_codes(d, image, 0.03125, zeros[0]).and_then(|x| d.g.move_axis(x, 1, 3))?;
    let x = layer(d, x, channels).and_then(|x| d.g.binary_with(Binary::Max, x, 0.0))?;
    let x = through_codes(d, x, 0.125, zeros[1])?;
    let pooled = d.g.pool(Reduction::Max, x, window(d, x, 3, 2))?;
    let x = through_codes(d, pooled, 0.125, zeros[1])?;
    let mut branches = [x; 2];
    for (branch, zero) in branches.iter_mut().zip(&zeros[2..]).skip(d.rng.usize(..2)) {
        *branch = layer(d, x, channels).and_then(|y| through_codes(d, y, 1.0, *zero))?;
    }
    let y = d.g.add(branches[0], branches[1]).and_then(|sum| through_codes(d, sum, 2.0, zeros[4]))?;
    d.output(y, Closeness::Exact);
    Ok(())
}

/// Float rows by weights of a few bits, which have a scale for each block.
pub fn block_weights(d: &mut Draft) -> Result<()> {
    let (dtype, size, rows) = (
        d.pick(&[DType::U4, DType::U4, DType::I4, DType::U8, DType::I8, DType::U2]),
        d.pick(&[16, 32, 32, 128]),
        d.pick(&[1, 2, 40, 300]),
    );
    let [_, rows, columns, blocks] = d.budget([size, rows, 200, 12]);
    let (rows, columns, blocks) = (d.size(rows), Expr::from(d.count(columns)), Expr::from(d.count(blocks)));
    let (depth, per_block) = (&blocks * size, [columns.clone(), blocks.clone(), Expr::ONE]);
    let batch = Vec::from_iter(d.rng.bool().then(|| d.size_between(1, 2)));
    let x = d.operand(d.float, &[&batch[..], &[rows, depth.clone()]].concat())?;
    let (codes, zero) =
        (constant(d, dtype, &[columns.clone(), blocks, size.into()], any_code), zero_point(d, dtype, &per_block));
    let scale = constant(d, DType::F32, &per_block, any_scale);
    let scale = d.g.binary_with(Binary::Mul, scale, 0.5_f64.powi(dtype.bits() as i32))?;
    let weights = centered(d, codes, zero, DType::F32).and_then(|centered| d.g.mul(centered, scale))?;
    let weights = d.g.cast(weights, d.float).and_then(|weights| d.g.reshape(weights, &[columns, depth]))?;
    let y = d.g.transpose(weights, &[1, 0]).and_then(|weights| d.g.matmul(x, weights))?;
    d.output_with_epilogue(y)
}
