//! Operators that move elements.

use super::Closeness;
use super::draft::{Draft, Fill};
use graph::{Coordinate, Reduction, Value};
use tensor::{DType, Expr, Result, Shape};

fn element_type(d: &mut Draft) -> DType {
    let other = d.pick(&[DType::Bool, DType::I8, DType::I16, DType::I64]);
    if d.one_in(4) { other } else { d.float }
}

/// Data, and positions along one of its axes that address a tensor of `shape`.
struct Indexed {
    data: Value,
    positions: Value,
    axis: usize,
    shape: Shape,
}

impl Indexed {
    fn new(d: &mut Draft, dtype: DType) -> Result<Self> {
        let mut shape = d.shape();
        let axis = d.rng.usize(..shape.len());
        let mut stored = shape.clone();
        let most = if d.is_long { shape[axis].usual().max(200) } else { 30 };
        (stored[axis], shape[axis]) = (d.size_between(1 + most / 50, most), d.size(most));
        let data = d.operand(dtype, &stored)?;
        // Whole slices are addressed, or else single elements.
        let mut varying = shape.clone();
        if d.rng.bool() {
            varying = vec![Expr::ONE; shape.len()];
            varying[axis] = shape[axis].clone();
        }
        let positions = d.input(DType::I64, &varying, Fill::Positions(stored[axis].clone()));
        Ok(Self { data, positions, axis, shape })
    }

    fn coordinates(&self, index: &[Expr]) -> Vec<Coordinate> {
        let mut coordinates: Vec<_> = index.iter().cloned().map(Coordinate::Computed).collect();
        coordinates[self.axis] = Coordinate::Loaded;
        coordinates
    }
}

pub fn gather(d: &mut Draft) -> Result<()> {
    let dtype = element_type(d);
    let indexed = Indexed::new(d, dtype)?;
    let y = d.g.gather(indexed.data, &[indexed.positions], &indexed.shape, |at| indexed.coordinates(at))?;
    d.output(y, Closeness::Exact);
    Ok(())
}

pub fn scatter(d: &mut Draft) -> Result<()> {
    let (dtype, combine) = (d.number_type(), d.pick(&[None, None, Some(Reduction::Sum), Some(Reduction::Max)]));
    let indexed = Indexed::new(d, dtype)?;
    let (mut y, rounds) = (indexed.data, d.pick(&[1, 1, 3]));
    for round in 1..=rounds {
        let updates = d.operand(dtype, &indexed.shape)?;
        y = d.g.scatter(y, updates, &[indexed.positions], combine, |at| indexed.coordinates(at))?;
        if round == rounds || d.one_in(3) {
            d.output(y, if combine == Some(Reduction::Sum) { Closeness::Overall(3.0) } else { Closeness::Exact });
        }
    }
    Ok(())
}

/// Pads, crops, and spreads elements apart as a transposed convolution does.
pub fn pad(d: &mut Draft) -> Result<()> {
    let (shape, dtype) = (d.shape(), element_type(d));
    let (x, fill) = (d.operand(dtype, &shape)?, d.g.scalar(dtype, d.rng.i64(0..2)));
    let mut margin = || if d.rng.bool() { 0 } else { d.pick(&[-1, 1, 2, 3, 8, 11]) };
    let margins: Vec<_> = shape.iter().map(|_| (margin(), margin())).collect();
    let padded = shape.iter().zip(&margins).map(|(size, (before, after))| (size + (before + after)).at_least(0));
    let step = d.pick(&[1, 1, 1, 2]);
    let index = |at: &[Expr]| at.iter().zip(&margins).map(|(at, (before, _))| (at - *before).floor_div(step)).collect();
    let y = d.g.pad(x, fill, &padded.collect::<Shape>(), index)?;
    d.output(y, Closeness::Exact);
    Ok(())
}

pub fn concat(d: &mut Draft) -> Result<()> {
    let (mut shape, dtype) = (d.shape(), element_type(d));
    let axis = d.rng.usize(..shape.len());
    let mut parts = Vec::new();
    for _ in 0..d.rng.usize(2..6) {
        shape[axis] = d.size(24);
        parts.push(if d.one_in(5) { d.weights(dtype, &shape, 1) } else { d.operand(dtype, &shape)? });
    }
    for count in 2..if d.one_in(3) { parts.len() } else { 0 } {
        let earlier = d.g.concat(&parts[..count], axis)?;
        let greatest = d.g.reduce(Reduction::Max, earlier, &[axis])?;
        d.output(greatest, Closeness::Exact);
    }
    let mut y = d.g.concat(&parts, axis)?;
    if d.one_in(3) {
        y = d.g.concat(&[y, y], d.rng.usize(..shape.len()))?;
    }
    if d.rng.bool() {
        y = d.g.move_axis(y, d.rng.usize(..shape.len()), 0)?;
    }
    d.output(y, Closeness::Exact);
    Ok(())
}

/// A row that is repeated as a whole, or element by element.
pub fn periodic(d: &mut Draft) -> Result<()> {
    let (rows, length, repeats, dtype) = (d.size(5), d.size(70), d.count(40), d.number_type());
    let (x, is_whole) = (d.viewed(dtype, &[rows.clone(), length.clone()], Fill::Awkward)?, d.rng.bool());
    let y = d.g.view(x, &[rows, &length * repeats], |at| {
        vec![at[0].clone(), if is_whole { at[1].modulo(&length) } else { at[1].floor_div(repeats) }]
    })?;
    d.output(y, Closeness::Exact);
    Ok(())
}
