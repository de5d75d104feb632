//! Matrix products.

use super::Closeness;
use super::draft::{Draft, Fill};
use super::windows::Image;
use graph::{Binary, Compare, Value};
use tensor::{DType, Expr, Result, Scalar, Shape, Tensor};

pub fn matrices(batch: &[Expr], rows: &Expr, columns: &Expr) -> Shape {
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

/// A few rows by a wide input, which is not worth copying.
pub fn few_rows(d: &mut Draft) -> Result<()> {
    let [rows, columns, depth] = d.budget([3, 3000, 300]).map(|most| Expr::from(d.rng.i64((most + 1) / 2..=most)));
    let left = d.input(d.float, &[rows, depth.clone()], Fill::Within(1.0));
    let right = d.input(d.float, &[depth, columns], Fill::Within(1.0));
    let y = d.g.matmul(left, right)?;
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
