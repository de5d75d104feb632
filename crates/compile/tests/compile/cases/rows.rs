//! Reductions, and the operators that work along the last axis.

use super::Closeness;
use super::draft::{Draft, Fill};
use graph::{Binary, Reduction, Value, WindowAxis};
use tensor::{DType, Expr, Result};

pub fn softmax(d: &mut Draft) -> Result<()> {
    let (shape, fill) = (d.shape(), d.pick(&[Fill::Within(4.0), Fill::Within(200.0), Fill::Mask]));
    let x = d.viewed(d.float, &shape, fill)?;
    let y = d.g.softmax(x)?;
    if d.rng.bool() {
        return d.output_with_epilogue(y);
    }
    d.output(y, Closeness::Each { floor: 1e-3 });
    Ok(())
}

pub fn normalize(d: &mut Draft) -> Result<()> {
    let shape = d.shape();
    let x = d.operand(d.float, &shape)?;
    let y = d.g.normalize(x, d.rng.bool(), 1e-3)?;
    d.output_with_epilogue(y)
}

/// An instance or a group norm as it is exported, of an image that a pool has left channels-last.
pub fn image_norm(d: &mut Draft) -> Result<()> {
    let [_, groups, members, pixels] = d.budget([20, 8, 12, 6000]);
    let (groups, members, width) = (d.count(groups), d.count(members), d.count(pixels.min(40)));
    let sizes = [d.size(2), d.size_between(1, pixels / width), width.into(), (groups * members).into()];
    let along = |size: &Expr| WindowAxis { size: 2, stride: 1, dilation: 1, before: Expr::ONE, outputs: size.clone() };
    let x = d.input(d.float, &sizes, Fill::Within(1.0));
    let x =
        d.g.binary_with(Binary::Add, x, 3)
            .and_then(|x| d.g.pool(Reduction::Max, x, sizes[1..3].iter().map(along).collect()))?;
    let x = d.g.move_axis(x, 3, 1)?;
    let shape = d.g.shape(x).to_vec();
    let rows = d.g.reshape(x, &[sizes[0].clone(), groups.into(), &sizes[1] * width * members])?;
    let centered = !d.one_in(4);
    let (rows, scale) = (d.g.normalize(rows, centered, 1e-2)?, d.weights(d.float, &[groups.into(), Expr::ONE], 4));
    let y = d.g.mul(rows, scale).and_then(|rows| d.g.reshape(rows, &shape))?;
    d.output(y, Closeness::Overall(10.0));
    Ok(())
}

/// A reduction with an operand whose result does not depend much on the order of the steps.
fn reducible(d: &mut Draft) -> Result<(Reduction, Value, Closeness)> {
    let (reduction, shape) = (d.pick(&[Reduction::ALL, &[Reduction::Sum]].concat()), d.shape());
    let dtype = d.number_type();
    Ok(match reduction {
        Reduction::Min | Reduction::Max => {
            let (dtype, fill) = (d.pick(&[dtype, dtype, DType::Bool]), d.pick(&[Fill::Awkward, Fill::Within(9.0)]));
            (reduction, d.viewed(dtype, &shape, fill)?, Closeness::Exact)
        }
        Reduction::Sum => (reduction, d.operand(dtype, &shape)?, Closeness::Overall(20.0)),
        Reduction::Product => {
            let small = d.viewed(dtype.computed_as(), &shape, Fill::Within(0.01))?;
            (reduction, d.g.binary_with(Binary::Add, small, 1)?, Closeness::Overall(20.0))
        }
    })
}

pub fn reduce(d: &mut Draft) -> Result<()> {
    let (reduction, x, closeness) = reducible(d)?;
    let rank = d.g.rank(x);
    let axes: Vec<_> = (0..d.rng.usize(1..4)).map(|_| d.rng.usize(..rank)).collect();
    let y = d.g.reduce(reduction, x, &axes)?;
    d.output(y, closeness);
    Ok(())
}

pub fn scan(d: &mut Draft) -> Result<()> {
    let (reduction, x, closeness) = reducible(d)?;
    let y = d.g.scan(reduction, x)?;
    d.output(y, closeness);
    Ok(())
}

pub fn sort(d: &mut Draft) -> Result<()> {
    let (shape, dtype) = (d.shape(), d.number_type());
    let x = d.viewed(dtype, &shape, Fill::Awkward)?;
    let (descending, kept) = (d.rng.bool(), d.pick(&[30, 600]));
    let kept = d.count(kept).into();
    let order = if d.rng.bool() { d.g.arg_sort(x, descending)? } else { d.g.first_sorted(x, descending, &kept)? };
    d.output(order, Closeness::Exact);
    Ok(())
}

/// Keeps numbers that are far enough from those before them.
pub fn suppress(d: &mut Draft) -> Result<()> {
    let (segments, length, distance) = (d.count(4), d.size(120), d.pick(&[0.002, 0.02, 0.5]));
    let x = d.input(DType::F32, std::slice::from_ref(&length), Fill::Within(1.0));
    let offsets = (0..=segments).map(|at| (&length * (at * at)).floor_div(segments * segments)).collect();
    let offsets = d.g.symbolic(&[segments as usize + 1], offsets)?;
    let limits: Vec<_> = (0..segments).map(|_| d.pick(&[-1, 0, 3, 40, 40, i64::MAX, i64::MAX])).collect();
    let limits = d.g.constant(tensor::Tensor::new(&[limits.len()], limits)?);
    let is_near = graph::Graph::function(&[DType::F32; 2], |g, pair| {
        let (difference, distance) = (g.sub(pair[0], pair[1])?, g.scalar(DType::F32, distance));
        let size = g.unary(graph::Unary::Abs, difference)?;
        Ok(vec![g.compare(graph::Compare::Lt, size, distance)?])
    })?;
    let kept = d.g.primitive(graph::Primitive::Suppress(is_near), &[offsets, limits, x])?[0];
    d.output(kept, Closeness::Exact);
    Ok(())
}

/// So few and so long rows that several blocks or kernels share each.
pub fn long(d: &mut Draft) -> Result<()> {
    d.is_long = true;
    d.pick(&[softmax, normalize, reduce, scan, sort, super::movement::scatter, super::attention::attention])(d)
}
