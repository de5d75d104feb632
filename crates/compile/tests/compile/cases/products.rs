//! Matrix products, convolutions, pools and attention.

use super::Closeness;
use super::draft::{Draft, Fill};
use graph::{Attention, Binary, Compare, Mask, Reduction, Unary, Value, WindowAxis};
use tensor::{DType, Expr, Result, Scalar, Shape, Tensor};

fn matrices(batch: &[Expr], rows: &Expr, columns: &Expr) -> Shape {
    [batch, &[rows.clone(), columns.clone()]].concat()
}

pub fn matmul(d: &mut Draft) -> Result<()> {
    let (dtype, batch_rank) = (d.number_type(), d.pick(&[0, 0, 1, 2]));
    let (rows, depth) = (d.pick(&[1, 4, 300, 300]), d.pick(&[30, 300, 300, 5000]));
    let [count, rows, columns, depth] = d.budget([4, rows, 400, depth]);
    let batch: Shape = (0..batch_rank).map(|_| d.size(count)).collect();
    let (m, n, k) = (d.size(rows), d.size(columns), d.size(depth));
    let left = d.operand(dtype, &matrices(&batch, &m, &k))?;
    let shared = matrices(&batch[d.rng.usize(..=batch_rank)..], &k, &n);
    let right = if d.rng.bool() { d.weights(dtype, &shared, k.usual()) } else { d.operand(dtype, &shared)? };
    let y = d.g.matmul(left, right)?;
    d.output_with_epilogue(y)
}

/// The geometry of a sliding window.
pub struct Image {
    /// The batch and the spatial axes.
    pub sizes: Shape,
    pub window: Vec<WindowAxis>,
}

impl Image {
    pub fn new(d: &mut Draft, pixels: i64, most_stride: i64) -> Self {
        let rank = d.pick(&[1, 2, 2, 2, 2, 3]);
        let side = (pixels as f64).powf(1.0 / f64::from(rank)) as i64;
        let (is_plain, common) = (d.rng.bool(), d.pick(&[1, 1, 3, 3, 3, 5]));
        let (mut sizes, mut window) = (vec![if d.one_in(3) { d.size(3) } else { Expr::ONE }], Vec::new());
        for _ in 0..rank {
            let size = if is_plain { common } else { d.pick(&[1, 2, 3, 3, 4, 7, 9]) };
            let size = size.min(if rank == 3 { 3 } else { size });
            let stride = if is_plain { d.pick(&[1, 1, 1, 2]) } else { d.pick(&[1, 1, 2, 3]) };
            let stride = stride.min(most_stride);
            let dilation = if is_plain { 1 } else { d.pick(&[1, 1, 2, 3]) };
            let span = (size - 1) * dilation + 1;
            let [before, after] = [(); 2].map(|()| if is_plain { size / 2 } else { d.rng.i64(0..=span / 2 + 1) });
            let length = d.size_between((span - before - after).max(1), side);
            let outputs = (&length + before + after - span).floor_div(stride) + 1;
            window.push(WindowAxis { size, stride, dilation, before: before.into(), outputs });
            sizes.push(length);
        }
        Self { sizes, window }
    }

    /// Channels first, as models have them, or last.
    fn input(&self, d: &mut Draft, dtype: DType, channels: i64) -> Result<Value> {
        let mut shape = self.sizes.clone();
        if d.rng.bool() {
            shape.push(channels.into());
            return d.operand(dtype, &shape);
        }
        shape.insert(1, channels.into());
        let x = d.input(dtype, &shape, Fill::Within(1.0));
        d.g.move_axis(x, 1, shape.len() - 1)
    }

    fn convolve(self, d: &mut Draft, groups: i64, channels: i64, filters: i64) -> Result<()> {
        let dtype = if d.one_in(10) { DType::I32 } else { d.float };
        let x = self.input(d, dtype, groups * channels)?;
        let sizes: Vec<_> = self.window.iter().map(|axis| axis.size).chain([channels]).collect();
        let shape: Shape = sizes.iter().chain([&(groups * filters)]).map(|&size| size.into()).collect();
        let weights =
            if d.one_in(8) { d.operand(dtype, &shape)? } else { d.weights(dtype, &shape, sizes.iter().product()) };
        let y = d.g.conv(x, weights, self.window, groups as usize)?;
        d.output_with_epilogue(y)
    }
}

pub fn conv(d: &mut Draft) -> Result<()> {
    let (groups, channels) = (d.pick(&[1, 1, 1, 1, 2, 3]), d.pick(&[3, 40, 130, 600]));
    let [_, pixels, channels, filters] = d.budget([4 * groups, 1600, channels, 130]);
    let (image, channels, filters) = (Image::new(d, pixels, 3), d.count(channels), d.count(filters));
    image.convolve(d, groups, channels, filters)
}

/// Unstrided and with many channels, where Winograd's method pays.
pub fn wide_conv(d: &mut Draft) -> Result<()> {
    let groups = d.pick(&[1, 1, 1, 2]);
    let [_, pixels] = d.budget([20_000 * groups, 2000]);
    let mut image = Image::new(d, pixels, 1);
    while image.window.iter().all(|axis| axis.size == 1) {
        image = Image::new(d, pixels, 1);
    }
    let (channels, filters) = (d.count(48) + 16, d.count(48) + 16);
    image.convolve(d, groups, channels, filters)
}

/// As networks have them: large, with rows of whole vectors, and with no view between the input and the product.
pub fn dense_layer(d: &mut Draft) -> Result<()> {
    let (float, [rows, columns, depth]) = (d.float, d.budget([900, 520, 800]));
    let (m, [n, k]) = (d.size_between(rows / 4, rows), [columns, depth].map(|most| d.whole_vectors(most)));
    let left = d.input(float, &[m, k.into()], Fill::Within(1.0));
    let right = d.weights(float, &[k.into(), n.into()], k);
    let y = d.g.matmul(left, right)?;
    d.output_with_epilogue(y)
}

/// Two inputs, each lying either way, in the types that tensor cores take.
pub fn gemm(d: &mut Draft) -> Result<()> {
    let wide =
        [(DType::I8, DType::I32), (DType::U8, DType::I32), (DType::F8E4M3FN, DType::F32), (DType::F8E5M2, DType::F32)];
    let others = [&wide[..], &[(DType::F64, DType::F64)]].concat();
    let (stored, dtype) = if d.one_in(3) { d.pick(&others) } else { (d.float, d.float) };
    let most = d.pick(&[[500, 400, 800], [300, 200, 2000], [70, 70, 10_000]]);
    let (batch, most) = if d.one_in(4) { (vec![2.into()], most.map(|size| size * 3 / 4)) } else { (Vec::new(), most) };
    let [m, n, k] = d.budget(most).map(|most| Expr::from(d.whole_vectors(most / 2) * 2 + i64::from(d.one_in(6))));
    let [left, right] = [[&m, &k], [&k, &n]].map(|[rows, columns]| {
        let is_transposed = d.rng.bool();
        let shape = if is_transposed { matrices(&batch, columns, rows) } else { matrices(&batch, rows, columns) };
        let x = if d.one_in(8) { d.weights(stored, &shape, 4) } else { d.input(stored, &shape, Fill::Within(1.0)) };
        let x = d.g.cast(x, dtype)?;
        d.g.move_axis(x, batch.len(), batch.len() + usize::from(is_transposed))
    });
    let y = d.g.matmul(left?, right?)?;
    if stored.is_float() && stored.size() == 1 {
        // Tensor cores keep about 14 bits while they sum one step of 8-bit floats.
        d.output(y, Closeness::Overall(100.0));
        return Ok(());
    }
    d.output_with_epilogue(y)
}

/// Weights with at least two zeros in each four along the depth.
pub fn sparse_layer(d: &mut Draft) -> Result<()> {
    let (float, [pixels, channels, filters]) = (d.float, d.budget([500, 200, 400]));
    let (image, channels, filters) = (Image::new(d, pixels, 2), d.whole_vectors(channels), d.count(filters) + 64);
    let x = d.input(float, &[&image.sizes[..], &[channels.into()]].concat(), Fill::Within(1.0));
    let is_conv = image.window.iter().map(|axis| axis.size).product::<i64>() < 10 && d.rng.bool();
    let taps = image.window.iter().filter(|_| is_conv).map(|axis| axis.size);
    let sizes: Vec<_> = taps.chain([channels, filters]).map(|size| size as usize).collect();
    let mut elements = vec![0.0; sizes.iter().product()];
    for quads in elements.chunks_mut(4 * filters as usize) {
        for column in (0..filters as usize).flat_map(|column| [column; 2]) {
            quads[d.rng.usize(..4) * filters as usize + column] = (d.rng.f64() - 0.5) / 4.0;
        }
    }
    let weights = d.g.constant(Tensor::from_scalars(float, &sizes, elements.into_iter().map(Scalar::from))?);
    let y = if is_conv { d.g.conv(x, weights, image.window, 1)? } else { d.g.matmul(x, weights)? };
    d.output_with_epilogue(y)
}

/// Attention whose mask compares positions: causal, in a window, or causal and with further keys hidden.
pub fn banded_attention(d: &mut Draft) -> Result<()> {
    let (float, depth) = (d.float, d.pick(&[32, 64, 64, 128]));
    let most = (d.work / (8 * depth)).isqrt().min(500);
    let (heads, m) = ([Expr::from(d.rng.i64(1..4))], d.size_between(most / 3, most));
    let n = if d.rng.bool() { m.clone() } else { d.size_between(most / 3, most) };
    let operands = [&m, &n, &n].map(|rows| d.input(float, &matrices(&heads, rows, &depth.into()), Fill::Within(1.0)));
    let (sizes, offset) = ([m.clone(), n.clone()], if d.rng.bool() { &n - &m } else { Expr::ZERO });
    let [queries, keys] = [d.g.iota(&sizes, |at| &at[0] + &offset)?, d.g.iota(&sizes, |at| at[1].clone())?];
    let comparison = d.pick(&[Compare::Le, Compare::Le, Compare::Lt]);
    let mut mask = d.g.compare(comparison, keys, queries)?;
    if d.one_in(3) {
        let first = d.g.binary_with(Binary::Sub, queries, d.rng.i64(0..most / 2))?;
        let near = d.g.compare(Compare::Le, first, keys)?;
        mask = d.g.and(mask, near)?;
    } else if d.one_in(4) {
        let shown = d.input(DType::Bool, &sizes, Fill::Mask);
        mask = d.g.and(mask, shown)?;
    }
    let kind =
        Mask::Keep { otherwise: d.pick(&[f64::NEG_INFINITY, f64::NEG_INFINITY, f64::NEG_INFINITY, -1e4]).into() };
    let attention = Attention { scale: (4.0 / (depth as f64).sqrt()).into(), mask: kind, nan_to_zero: d.rng.bool() };
    let y = d.g.attention(attention, operands, Some(mask))?;
    d.output_with_epilogue(y)
}

pub fn conv_layer(d: &mut Draft) -> Result<()> {
    let (float, [pixels, channels, filters]) = (d.float, d.budget([1600, 130, 260]));
    let (image, [channels, filters]) =
        (Image::new(d, pixels, 3), [channels, filters].map(|most| d.whole_vectors(most)));
    let x = d.input(float, &[&image.sizes[..], &[channels.into()]].concat(), Fill::Within(1.0));
    let sizes: Vec<_> = image.window.iter().map(|axis| axis.size).chain([channels]).collect();
    let shape: Shape = sizes.iter().chain([&filters]).map(|&size| size.into()).collect();
    let weights = d.weights(float, &shape, sizes.iter().product());
    let y = d.g.conv(x, weights, image.window, 1)?;
    d.output_with_epilogue(y)
}

/// Attention as transformers have it: the heads of all three operands lie side by side in one tensor.
pub fn heads(d: &mut Draft) -> Result<()> {
    let (float, depth) = (d.float, d.pick(&[16, 32, 40, 64, 64, 80, 128]));
    let most = (d.work / (8 * depth)).isqrt().min(400);
    let (heads, length) = (Expr::from(d.rng.i64(1..4)), d.size_between(most / 8, most));
    let all = d.input(float, &[3.into(), length.clone(), heads, depth.into()], Fill::Within(1.0));
    let all = d.g.move_axis(all, 2, 1)?;
    let [q, k, v] = [0, 1, 2].map(|part: i64| d.g.slice(all, 0, &part.into(), &Expr::ONE, 1));
    let mask = d.pick(&[Mask::None, Mask::Additive, Mask::Keep { otherwise: f64::NEG_INFINITY.into() }]);
    let (rows, mask_type) =
        (d.pick(&[Expr::ONE, length.clone()]), if mask == Mask::Additive { float } else { DType::Bool });
    let operand = (mask != Mask::None).then(|| d.input(mask_type, &[rows, length], Fill::Mask));
    let attention = Attention { scale: (4.0 / (depth as f64).sqrt()).into(), mask, nan_to_zero: d.rng.bool() };
    let y = d.g.attention(attention, [q?, k?, v?], operand)?;
    d.output_with_epilogue(y)
}

pub fn depthwise(d: &mut Draft) -> Result<()> {
    let [_, pixels, groups] = d.budget([100, 1600, 150]);
    let (image, groups, multiplier) = (Image::new(d, pixels, 3), d.count(groups), d.pick(&[1, 1, 1, 2, 3]));
    image.convolve(d, groups, 1, multiplier)
}

/// A depthwise convolution or a pool, with a pointwise convolution before it, after it, or both.
pub fn separable(d: &mut Draft) -> Result<()> {
    let (float, sides, mut image) = (d.float, d.rng.u8(1..4), Image::new(d, 2500, 3));
    while image.window.len() != 2 || image.window[0].outputs.usual() < 16 && !d.one_in(4) {
        image = Image::new(d, 2500, 3);
    }
    let pointwise = |d: &mut Draft, x: Value, filters: i64| {
        let shape = d.g.shape(x).to_vec();
        let along =
            |size: &Expr| WindowAxis { size: 1, stride: 1, dilation: 1, before: Expr::ZERO, outputs: size.clone() };
        let weights = d.weights(float, &[Expr::ONE, Expr::ONE, shape[3].clone(), filters.into()], shape[3].usual());
        d.g.conv(x, weights, shape[1..3].iter().map(along).collect(), 1)
    };
    let activate = |d: &mut Draft, x: Value| {
        let channels = d.g.shape(x)[3].clone();
        let bias = d.weights(float, &[channels], 4);
        let x = d.g.binary(Binary::Add, x, bias)?;
        if d.one_in(3) { d.g.unary(Unary::Tanh, x) } else { d.g.binary_with(Binary::Max, x, 0) }
    };
    let (inputs, channels, filters) = (d.count(40), d.count(140) + 15, d.count(70));
    let mut x = image.input(d, float, if sides & 1 == 0 { channels } else { inputs })?;
    if sides & 1 != 0 {
        x = pointwise(d, x, channels)?;
        x = activate(d, x)?;
    }
    let taps: Vec<_> = image.window.iter().map(|axis| axis.size).collect();
    x = if d.one_in(5) {
        d.g.pool(Reduction::Sum, x, image.window)?
    } else {
        let weights = d.weights(float, &[taps[0], taps[1], 1, channels].map(Expr::from), taps[0] * taps[1]);
        d.g.conv(x, weights, image.window, channels as usize)?
    };
    if sides & 2 != 0 {
        x = activate(d, x)?;
        x = pointwise(d, x, filters)?;
    }
    d.output_with_epilogue(x)
}

/// Matrix products with few rows or few columns and often a long depth, with either operand transposed.
pub fn thin(d: &mut Draft) -> Result<()> {
    let (dtype, (few, many, depth)) = (d.number_type(), d.pick(&[(1, 3000, 300), (9, 600, 900), (12, 30, 20_000)]));
    let [few, many, depth] = d.budget([few, many, depth]);
    let (mut sizes, k) = ([d.size(few), d.size(many)], d.size_between(depth / 4, depth));
    d.rng.shuffle(&mut sizes);
    let [left, right] = [[&sizes[0], &k], [&k, &sizes[1]]].map(|[rows, columns]| {
        if d.one_in(4) && rows.as_const().and(columns.as_const()).is_some() {
            Ok(d.weights(dtype, &matrices(&[], rows, columns), k.usual()))
        } else if d.rng.bool() {
            d.operand(dtype, &matrices(&[], rows, columns))
        } else {
            let transposed = d.input(dtype, &matrices(&[], columns, rows), Fill::Within(1.0));
            d.g.move_axis(transposed, 0, 1)
        }
    });
    let y = d.g.matmul(left?, right?)?;
    d.output_with_epilogue(y)
}

/// Matrix products where positions select a triangle or a band of an operand, of the result, or of several.
pub fn triangular(d: &mut Draft) -> Result<()> {
    let (float, most) = (d.float, d.pick(&[[200, 200, 200], [60, 100, 2500]]));
    let (batch, [m, n, k]) = (d.pick(&[vec![], vec![2.into()]]), d.budget(most).map(|most| d.size_between(40, most)));
    let masked = d.rng.u8(1..8);
    let select = |d: &mut Draft, x: Value, bit: u8| {
        let (shape, axis) = (d.g.shape(x).to_vec(), batch.len() + d.rng.usize(..2));
        if masked & bit == 0 {
            return Ok(x);
        }
        let (offset, other) = (d.pick(&[0, 0, -7, 30]), 2 * batch.len() + 1 - axis);
        let [a, b] = [d.g.iota(&shape, |at| &at[axis] + offset)?, d.g.iota(&shape, |at| at[other].clone())?];
        let mut mask = d.g.compare(d.rng.choice([Compare::Le, Compare::Lt]).unwrap_or(Compare::Le), a, b)?;
        if d.one_in(4) {
            let far = d.g.binary_with(Binary::Add, a, 50)?;
            let near = d.g.compare(Compare::Le, b, far)?;
            mask = d.g.and(mask, near)?;
        }
        let outside = if d.one_in(4) { d.input(float, &shape, Fill::Within(1.0)) } else { d.g.scalar(float, 0) };
        d.g.select(mask, x, outside)
    };
    let (left, right) = (d.operand(float, &matrices(&batch, &m, &k))?, d.operand(float, &matrices(&batch, &k, &n))?);
    let (left, right) = (select(d, left, 1)?, select(d, right, 2)?);
    let y = d.g.matmul(left, right)?;
    let y = select(d, y, 4)?;
    d.output_with_epilogue(y)
}

pub fn pool(d: &mut Draft) -> Result<()> {
    let [_, pixels, channels] = d.budget([100, 1600, 150]);
    let (image, channels, dtype) = (Image::new(d, pixels, 3), d.count(channels), d.number_type());
    let (x, reduction) = (image.input(d, dtype, channels)?, d.pick(&[Reduction::Max, Reduction::Sum]));
    let y = d.g.pool(reduction, x, image.window)?;
    d.output_with_epilogue(y)
}

pub fn attention(d: &mut Draft) -> Result<()> {
    let (float, queries) = (d.float, d.pick(&[2, 150]));
    let [_, heads, queries, keys, depth] =
        if d.is_long { [1, 2, 2, 4000, 40] } else { d.budget([4, 4, queries, 300, 128]) };
    let heads: Shape = (0..d.rng.usize(..3)).map(|_| d.size(heads)).collect();
    let (m, n) = (d.size(queries), d.size(keys));
    let depth = if d.rng.bool() { d.pick(&[16, 32, 64, 128]).min(depth) } else { d.count(depth) };
    let width = if d.one_in(4) { d.count(depth) } else { depth };
    // Heads that share their keys and values.
    let mut shared = heads.clone();
    if let Some(last) = shared.last_mut().filter(|_| d.one_in(3)) {
        *last = Expr::ONE;
    }
    let q = d.operand(float, &matrices(&heads, &m, &depth.into()))?;
    let k = d.operand(float, &matrices(&shared, &n, &depth.into()))?;
    let v = d.operand(float, &matrices(&shared, &n, &width.into()))?;
    let otherwise = d.pick(&[f64::NEG_INFINITY, -1e4]).into();
    let mask = d.pick(&[Mask::None, Mask::Additive, Mask::Keep { otherwise }]);
    let mask_shape = d.pick(&[matrices(&heads, &m, &n), matrices(&[], &m, &n), matrices(&[], &Expr::ONE, &n)]);
    let mask_type = if mask == Mask::Additive { float } else { DType::Bool };
    let operand = (mask != Mask::None).then(|| d.input(mask_type, &mask_shape, Fill::Mask));
    let attention = Attention { scale: (4.0 / (depth as f64).sqrt()).into(), mask, nan_to_zero: d.rng.bool() };
    let y = d.g.attention(attention, [q, k, v], operand)?;
    d.output_with_epilogue(y)
}
