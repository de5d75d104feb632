//! Whole random graphs, in which the passes, fusion and memory planning meet.

use super::Closeness;
use super::draft::{Draft, Fill};
use graph::{Binary, Coordinate, Reduction, Unary, Value, WindowAxis};
use tensor::{Expr, Result, shape};

const LAYERS: usize = 12;

/// Every value has four axes, channels first, and only the batch is ever dynamic.
pub fn network(d: &mut Draft) -> Result<()> {
    let [_, channels, height, width] = d.budget([200, 32, 14, 14]);
    let shape = [d.size(3), d.count(channels).into(), d.count(height).into(), d.count(width).into()];
    let mut values = vec![d.input(d.float, &shape, Fill::Within(1.0))];
    for _ in 0..LAYERS {
        let back = d.rng.usize(..6).saturating_sub(3).min(values.len() - 1);
        values.push(layer(d, values[values.len() - 1 - back], &values)?);
    }
    values[LAYERS - 2..].iter().for_each(|&value| d.output(value, Closeness::Overall(10.0)));
    Ok(())
}

/// Modules like Inception's: sibling convolutions, some with a second behind them, and their concatenation.
pub fn branches(d: &mut Draft) -> Result<()> {
    let shape = [d.size(2), d.count(6).into(), d.count(6).into(), 8.into()];
    let mut x = d.input(d.float, &shape, Fill::Within(1.0));
    for _ in 0..2 {
        let branch = |d: &mut Draft| (0..d.pick(&[1, 1, 2])).try_fold(x, |x, _| same_size_layer(d, x));
        let parts = (0..d.rng.usize(2..5)).map(|_| branch(d)).collect::<Result<Vec<_>>>()?;
        x = d.g.concat(&parts, 3)?;
    }
    d.output(x, Closeness::Overall(10.0));
    Ok(())
}

fn same_size_layer(d: &mut Draft, x: Value) -> Result<Value> {
    let (shape, [height, width]) = (d.g.shape(x).to_vec(), d.pick(&[[1, 1], [1, 1], [1, 3], [3, 1], [2, 3]]));
    let along = |size: i64, length: &Expr| WindowAxis {
        size,
        stride: 1,
        dilation: 1,
        before: (size / 2).into(),
        outputs: length.clone(),
    };
    let (channels, filters) = (shape[3].usual(), d.pick(&[8, 8, 16, 5]));
    let weights = d.weights(d.float, &[height, width, channels, filters].map(Expr::from), height * width * channels);
    let (y, bias) = (
        d.g.conv(x, weights, vec![along(height, &shape[1]), along(width, &shape[2])], 1)?,
        d.weights(d.float, &[filters.into()], 4),
    );
    let y = d.g.add(y, bias)?;
    d.g.binary_with(Binary::Max, y, 0)
}

fn layer(d: &mut Draft, x: Value, earlier: &[Value]) -> Result<Value> {
    let (shape, axis) = (d.g.shape(x).to_vec(), d.rng.usize(1..4));
    let (mut resized, op) = (shape.clone(), d.pick(&[Binary::Add, Binary::Sub, Binary::Mul, Binary::Max]));
    match d.rng.u8(..20) {
        0..5 => windowed(d, x),
        5 | 6 => {
            let constant = d.weights(d.float, &[shape[1].clone(), Expr::ONE, Expr::ONE], 4);
            if d.rng.bool() { d.g.binary(op, x, constant) } else { d.g.binary(op, constant, x) }
        }
        7 | 8 => {
            let fits = |y: &&Value| d.g.shape(**y).iter().zip(&shape).all(|(a, b)| a == b || a.is(1));
            let other = *earlier.iter().find(fits).unwrap_or(&x);
            d.g.binary(op, other, x)
        }
        9 => {
            let sum = d.g.reduce(Reduction::Sum, x, &[axis, d.rng.usize(1..4)])?;
            let [from, to] = [x, sum].map(|value| shape::element_count(&d.g.shape(value)[1..]).usual());
            let mean = d.g.binary_with(Binary::Div, sum, from / to)?;
            if d.rng.bool() { d.g.mul(x, mean) } else { Ok(mean) }
        }
        10 => {
            let other = d.g.unary(Unary::Tanh, x)?;
            d.g.concat(&[x, other], axis)
        }
        11 => {
            let (before, fill) = (d.rng.i64(-1..3), d.g.scalar(d.float, d.rng.i64(0..2)));
            resized[axis] = (&shape[axis] + d.rng.i64(-1..3)).at_least(1);
            d.g.pad(x, fill, &resized, |at| (0..4).map(|k| &at[k] - if k == axis { before } else { 0 }).collect())
        }
        12 => d.g.slice(x, axis, &(&shape[axis] - 1), &shape[axis].ceil_div(2), -d.rng.i64(1..3)),
        13 => d.g.move_axis(x, axis, d.rng.usize(1..4)),
        14 => {
            d.rng.shuffle(&mut resized[1..]);
            d.g.reshape(x, &resized)
        }
        15 => {
            let indices = d.g.iota(&shape, |at| (&at[axis] * 2).modulo(&shape[axis]) - 1)?;
            let along =
                |(k, at): (usize, &Expr)| if k == axis { Coordinate::Loaded } else { Coordinate::Computed(at.clone()) };
            d.g.gather(x, &[indices], &shape, |at| at.iter().enumerate().map(along).collect())
        }
        16 => {
            if d.rng.bool() {
                d.g.softmax(x)
            } else {
                d.g.normalize(x, d.rng.bool(), 0.5)
            }
        }
        17 => {
            let keys = d.g.move_axis(x, 3, 2)?;
            let scores = d.g.matmul(x, keys)?;
            let scores = d.g.binary_with(Binary::Mul, scores, 0.5 / shape[3].usual() as f64)?;
            let shares = d.g.softmax(scores)?;
            d.g.matmul(shares, x)
        }
        _ => {
            let weights = d.weights(d.float, &[shape[3].clone(), shape[3].clone()], shape[3].usual());
            let flat = [shape::element_count(&shape[..3]), shape[3].clone()];
            let rows = if d.rng.bool() { d.g.reshape(x, &flat)? } else { x };
            let product = d.g.matmul(rows, weights)?;
            d.g.reshape(product, &shape)
        }
    }
}

/// A pool, or a depthwise or an ordinary convolution, between the transpositions that an importer puts around it.
fn windowed(d: &mut Draft, x: Value) -> Result<Value> {
    let (shape, size, stride) = (d.g.shape(x).to_vec(), d.pick(&[1, 1, 2, 3, 3]), d.pick(&[1, 1, 1, 2]));
    let along = |length: &Expr| WindowAxis {
        size,
        stride,
        dilation: 1,
        before: (size / 2).into(),
        outputs: length.ceil_div(stride),
    };
    let (window, last, channels) = (shape[2..].iter().map(along).collect(), d.g.move_axis(x, 1, 3)?, shape[1].usual());
    let (groups, filters) = if d.one_in(3) { (channels, channels) } else { (1, d.count(2 * channels.max(4))) };
    let y = if d.one_in(5) {
        d.g.pool(Reduction::Max, last, window)?
    } else {
        let sizes = [size, size, channels / groups, filters].map(Expr::from);
        let weights = d.weights(d.float, &sizes, size * size * channels / groups);
        d.g.conv(last, weights, window, groups as usize)?
    };
    d.g.move_axis(y, 3, 1)
}
