//! Reductions, and the operators that work along the last axis. Floats accumulate in `f64`.

use super::elementwise::order;
use super::indexing::repeat;
use super::numbers::{Wide, singles, words};
use crate::Reduction;
use tensor::{DType, Result, Scalar, Tensor};

fn row_length(x: &Tensor) -> usize {
    x.shape()[x.shape().len() - 1]
}

pub(super) fn reduce(reduction: Reduction, x: &Tensor, sizes: &[usize]) -> Result<Tensor> {
    let (dtype, op) = (x.dtype(), reduction.binary());
    let mut results = vec![reduction.identity(dtype); sizes.iter().product()];
    let targets = repeat(&(0..results.len()).collect::<Vec<_>>(), sizes, x.shape());
    if dtype == DType::F32 {
        let mut totals = vec![reduction.identity(dtype).as_f64(); results.len()];
        targets.iter().zip(singles(x)?.iter()).for_each(|(&at, &x)| totals[at] = op.on_floats(totals[at], x.into()));
        return f64::store(dtype, sizes, totals);
    }
    if dtype == DType::I32 && reduction == Reduction::Sum {
        let mut totals = vec![0_i32; results.len()];
        targets.iter().zip(words(x)?.iter()).for_each(|(&at, &x)| totals[at] = totals[at].wrapping_add(x));
        return Tensor::new(sizes, totals);
    }
    for (target, element) in targets.into_iter().zip(x.scalars()) {
        results[target] = op.apply(dtype, results[target], element);
    }
    Tensor::from_scalars(dtype, sizes, results)
}

pub(super) fn scan(reduction: Reduction, x: &Tensor) -> Result<Tensor> {
    let mut elements: Vec<_> = x.scalars().collect();
    for row in elements.chunks_mut(row_length(x)) {
        (1..row.len()).for_each(|at| row[at] = reduction.binary().apply(x.dtype(), row[at - 1], row[at]));
    }
    Tensor::from_scalars(x.dtype(), x.shape(), elements)
}

pub(super) fn arg_sort(x: &Tensor, descending: bool, sizes: &[usize]) -> Result<Tensor> {
    let is_nan = |element: Scalar| element.as_f64().is_nan();
    let elements: Vec<_> = x.scalars().collect();
    let sorted = elements.chunks(row_length(x)).flat_map(|row| {
        let mut positions: Vec<_> = (0..row.len() as i64).collect();
        positions.sort_by(|&a, &b| {
            let (a, b) = (row[a as usize], row[b as usize]);
            let ascending = order(a, b).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b)));
            if descending { ascending.reverse() } else { ascending }
        });
        positions.truncate(sizes[sizes.len() - 1]);
        positions
    });
    Tensor::new(sizes, sorted.collect())
}

pub(super) fn map_rows(x: &Tensor, update: impl Fn(&mut [f64])) -> Result<Tensor> {
    let mut elements = f64::load(x)?;
    elements.chunks_mut(row_length(x)).for_each(update);
    f64::store(x.dtype(), x.shape(), elements)
}

pub(super) fn softmax(row: &mut [f64]) {
    let max = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    row.iter_mut().for_each(|x| *x = libm::exp(*x - max));
    let sum: f64 = row.iter().sum();
    row.iter_mut().for_each(|x| *x /= sum);
}

pub(super) fn normalize(row: &mut [f64], centered: bool, epsilon: f64) {
    let count = row.len() as f64;
    let mean = if centered { row.iter().sum::<f64>() / count } else { 0.0 };
    let deviation = (row.iter().map(|x| (x - mean) * (x - mean)).sum::<f64>() / count + epsilon).sqrt();
    row.iter_mut().for_each(|x| *x = (*x - mean) / deviation);
}
