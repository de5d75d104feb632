//! Custom operators to schedule. On small integers, each has one right answer whatever the order of its sums.

use custom::{Definition, Operator};
use tensor::{DType, Expr, Result};

/// The last stage of each is called `y`.
pub struct Subject {
    pub define: fn(&Definition) -> Result<()>,
    pub dtype: DType,
    /// The inputs' shapes, from three sizes.
    pub shapes: fn([Expr; 3]) -> Vec<Vec<Expr>>,
    pub kept: &'static [&'static str],
    pub reduced: &'static [&'static str],
    pub inputs: &'static [&'static str],
    pub stages: &'static [&'static str],
}

impl Subject {
    pub fn operator(&self) -> Operator {
        Operator::new("test", "Subject", self.define)
    }
}

pub const PRODUCT: Subject = Subject {
    define: |d| {
        let (a, b) = (d.input("a")?, d.input("b")?);
        let ([rows, depth], [_, columns]) = (a.sizes()?, b.sizes()?);
        let (i, j, k) = (d.axis("i", rows), d.axis("j", columns), d.axis("k", depth));
        d.output(d.sum("y", &[i, j], &[k], a.at(&[i, k]).cast(DType::F32) * b.at(&[k, j]).cast(DType::F32))?)
    },
    dtype: DType::F32,
    shapes: |[m, n, k]| vec![vec![m, k.clone()], vec![k, n]],
    kept: &["i", "j"],
    reduced: &["k"],
    inputs: &["a", "b"],
    stages: &[],
};

pub const HALF_PRODUCT: Subject = Subject { dtype: DType::F16, ..PRODUCT };

/// Reads one input at two unrelated places.
const GRAM: Subject = Subject {
    define: |d| {
        let a = d.input("a")?;
        let [rows, depth] = a.sizes()?;
        let (i, j, k) = (d.axis("i", rows), d.axis("j", rows), d.axis("k", depth));
        d.output(d.sum("y", &[i, j], &[k], a.at(&[i, k]) * a.at(&[j, depth - 1 - k]))?)
    },
    dtype: DType::I32,
    shapes: |[m, _, k]| vec![vec![m, k]],
    inputs: &["a"],
    ..PRODUCT
};

const CONVOLUTION: Subject = Subject {
    define: |d| {
        let (x, w) = (d.input("x")?, d.input("w")?);
        let ([length, channels], [taps, _, filters]) = (x.sizes()?, w.sizes()?);
        let (i, j) = (d.axis("i", (length + 1) / 2), d.axis("j", filters));
        let (t, k) = (d.axis("t", taps), d.axis("k", channels));
        let factors = [x.at_or(&[i * 2 + t - 1, k], 0.0), w.at(&[t, k, j])].map(|factor| factor.cast(DType::F32));
        d.output(d.sum("y", &[i, j], &[t, k], factors[0] * factors[1])?)
    },
    dtype: DType::BF16,
    shapes: |[m, n, k]| vec![vec![m, k.clone()], vec![3.into(), k, n]],
    reduced: &["t", "k"],
    inputs: &["x", "w"],
    ..PRODUCT
};

pub const BLUR: Subject = Subject {
    define: |d| {
        let x = d.input("x")?;
        let [height, width] = x.sizes()?;
        let (i, j, t) = (d.axis("i", height), d.axis("j", width), d.axis("t", 3));
        let (row, column) = (d.axis("row", height + 2), d.axis("column", width + 2));
        let edged = d.compute("edged", &[row, column], x.at_or(&[row - 1, column - 1], 1.0) * 2.0)?;
        let across = d.sum("across", &[row, j], &[t], edged.at(&[row, j + t]))?;
        d.output(d.compute("y", &[i, j], across.at(&[i, j]) + across.at(&[i + 1, j]) - across.at(&[i + 2, j]))?)
    },
    dtype: DType::F32,
    shapes: |[m, n, _]| vec![vec![m, n]],
    kept: &["i", "j"],
    reduced: &[],
    inputs: &["x"],
    stages: &["across", "edged"],
};

/// Has positions as values, positions from data, a clamp and a quotient.
const LOOKUP: Subject = Subject {
    define: |d| {
        let (x, table) = (d.input("x")?, d.input("table")?);
        let ([rows, depth], [_, columns]) = (x.sizes()?, table.sizes()?);
        let (i, j, k) = (d.axis("i", rows), d.axis("j", columns), d.axis("k", depth));
        let found = table.at(&[x.at(&[i, k / 2]).cast(DType::I32).to_index(), j]);
        let next = x.at(&[(i + 1).min(rows - 1), k]);
        d.output(d.max("y", &[i, j], &[k], (k % 3).to_term().le(j.to_term()).select(found, next) + next)?)
    },
    dtype: DType::F64,
    shapes: |[m, n, k]| vec![vec![m, k], vec![4.into(), n]],
    inputs: &["x"],
    ..PRODUCT
};

/// Reduces booleans.
const ANY: Subject = Subject {
    define: |d| {
        let x = d.input("x")?;
        let [rows, columns, depth] = x.sizes()?;
        let (i, t, k) = (d.axis("i", columns), d.axis("t", rows), d.axis("k", depth));
        let marks = d.compute("marks", &[t, i, k], (x.at(&[t, i, k]) * x.at(&[t, i, depth - 1 - k])).equals(-6))?;
        d.output(d.max("y", &[i], &[t, k], marks.at(&[t, i, k]) & k.to_term().lt(2))?)
    },
    dtype: DType::I8,
    shapes: |[m, _, k]| vec![vec![2.into(), m, k]],
    kept: &["i"],
    reduced: &["t", "k"],
    inputs: &["x"],
    stages: &["marks"],
};

pub const ALL: [Subject; 7] = [PRODUCT, HALF_PRODUCT, GRAM, CONVOLUTION, BLUR, LOOKUP, ANY];
