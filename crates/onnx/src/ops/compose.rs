//! Short compositions of primitives that many operators share.

use graph::{Builder, Coordinate, Reduction, Value};
use tensor::{DType, Error, Expr, Result, Scalar, Shape, shape};

/// An axis of a tensor of `rank`. A negative one counts from the end.
pub fn axis(axis: i64, rank: usize) -> Result<usize> {
    let position = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok();
    position.filter(|&at| at < rank).ok_or_else(|| Error::invalid(format!("there is no axis {axis} at rank {rank}")))
}

pub fn distinct_axes(list: &[i64], rank: usize) -> Result<Vec<usize>> {
    let axes = list.iter().map(|&each| axis(each, rank)).collect::<Result<Vec<_>>>()?;
    ensure((1..axes.len()).all(|at| !axes[..at].contains(&axes[at])), || format!("{list:?} repeats an axis"))?;
    Ok(axes)
}

pub fn ensure(holds: bool, message: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid(message())) }
}

/// `list` with the entry at `position` replaced.
pub fn replaced(list: &[Expr], position: usize, entry: impl Into<Expr>) -> Vec<Expr> {
    let mut list = list.to_vec();
    list[position] = entry.into();
    list
}

/// 1 where `x` is negative, and otherwise 0.
pub fn is_negative(x: &Expr) -> Expr {
    -&x.at_least(-1).at_most(0)
}

/// A position along an axis of `size`. A negative one counts from the end.
pub fn from_end(position: &Expr, size: &Expr) -> Expr {
    position + is_negative(position) * size
}

/// A size that the generated code depends on.
pub fn fixed(size: &Expr, what: &str) -> Result<i64> {
    size.as_const().ok_or_else(|| {
        Error::unsupported(format!("{what} is {size}, but must be known when the engine is built"))
            .help("fix it with `--shape` or `--dim`")
            .coded(crate::code::NEEDS_SHAPE)
    })
}

pub fn computed(index: &[Expr]) -> Vec<Coordinate> {
    index.iter().cloned().map(Coordinate::Computed).collect()
}

/// Coordinates that follow `index`, except along `axis`, where they are loaded.
pub fn loaded_at(index: &[Expr], axis: usize) -> Vec<Coordinate> {
    let mut coordinates = computed(index);
    coordinates[axis] = Coordinate::Loaded;
    coordinates
}

/// A list of expressions, from anything that converts to one.
macro_rules! dims {
    ($($size:expr),*) => { [$(tensor::Expr::ZERO + $size.to_owned()),*] };
}
pub(crate) use dims;

pub trait Compose {
    fn builder(&mut self) -> &mut Builder;

    fn sizes(&mut self, x: Value) -> Shape {
        self.builder().shape(x).to_vec()
    }

    /// The shape of a tensor that must have rank `N`.
    fn dims<const N: usize>(&mut self, x: Value) -> Result<[Expr; N]> {
        let g = self.builder();
        g.sizes(x).try_into().map_err(|_| Error::invalid(format!("{} must have {N} axes", g.ty(x))))
    }

    /// The shape of a tensor that must have at least `rank` axes.
    fn sizes_from_rank(&mut self, x: Value, rank: usize) -> Result<Shape> {
        let g = self.builder();
        ensure(g.rank(x) >= rank, || format!("{} must have at least {rank} axes", g.ty(x)))?;
        Ok(g.sizes(x))
    }

    /// Gives `x` the shape that the operator needs it to have.
    fn expect_shape(&mut self, x: Value, expected: &[Expr]) -> Result<Value> {
        let g = self.builder();
        let ty = g.ty(x).clone();
        g.conform(x, expected, || format!("{ty} must have the shape {}", shape::display(expected)))
    }

    fn filled(&mut self, dtype: DType, value: impl Into<Scalar>, shape: &[Expr]) -> Result<Value> {
        let scalar = self.builder().scalar(dtype, value);
        self.builder().broadcast(scalar, shape)
    }

    /// A size as a scalar of `dtype`.
    fn size_value(&mut self, size: &Expr, dtype: DType) -> Result<Value> {
        let value = self.builder().symbolic(&[], vec![size.clone()])?;
        self.builder().cast(value, dtype)
    }

    /// `0, 1, …, count - 1`.
    fn positions(&mut self, count: &Expr, dtype: DType) -> Result<Value> {
        let positions = self.builder().iota(std::slice::from_ref(count), |at| at[0].clone())?;
        self.builder().cast(positions, dtype)
    }

    /// `x` in the type that arithmetic on it is carried out in.
    fn widen(&mut self, x: Value) -> Result<Value> {
        let g = self.builder();
        g.cast(x, g.dtype(x).computed_as())
    }

    fn cast_like(&mut self, x: Value, like: Value) -> Result<Value> {
        let g = self.builder();
        g.cast(x, g.dtype(like))
    }

    fn flat(&mut self, x: Value) -> Result<Value> {
        let g = self.builder();
        g.reshape(x, &[g.ty(x).element_count()])
    }

    /// Merges the axes from `first` on into one.
    fn merge_from(&mut self, x: Value, first: usize) -> Result<Value> {
        let sizes = self.sizes(x);
        self.builder().reshape(x, &[&sizes[..first], &[shape::element_count(&sizes[first..])]].concat())
    }

    /// Drops axes of size 1.
    fn squeeze(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let kept = self.sizes(x).into_iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
        self.builder().reshape(x, &kept.map(|(_, size)| size).collect::<Shape>())
    }

    fn unsqueeze(&mut self, x: Value, axis: usize) -> Result<Value> {
        let mut sizes = self.sizes_from_rank(x, axis)?;
        sizes.insert(axis, Expr::ONE);
        self.builder().reshape(x, &sizes)
    }

    /// Shapes the elements of `x` so that they broadcast along `axis` of a tensor of `rank`.
    fn along(&mut self, x: Value, axis: usize, rank: usize) -> Result<Value> {
        let g = self.builder();
        g.reshape(x, &replaced(&vec![Expr::ONE; rank - axis], 0, g.ty(x).element_count()))
    }

    /// `count` elements along `axis` from `start`, which are checked to lie within `x`.
    fn narrow(&mut self, x: Value, axis: usize, start: impl Into<Expr>, count: impl Into<Expr>) -> Result<Value> {
        let (g, start, count) = (self.builder(), start.into(), count.into());
        let ty = g.ty(x).clone();
        for margin in [&ty.shape[axis] - &start - &count, start.clone(), count.clone()] {
            g.require(margin, || format!("axis {axis} of {ty} does not hold {count} elements from position {start}"))?;
        }
        g.slice(x, axis, &start, &count, 1)
    }

    /// The part of `x` at one position along `axis`, without that axis.
    fn pick(&mut self, x: Value, axis: usize, position: impl Into<Expr>) -> Result<Value> {
        let part = self.narrow(x, axis, position, 1)?;
        self.squeeze(part, &[axis])
    }

    /// `N` equal parts along `axis`.
    fn chunks<const N: usize>(&mut self, x: Value, axis: usize) -> Result<[Value; N]> {
        let length = self.sizes(x).remove(axis);
        let part = self.divide(&length, N)?;
        let mut parts = [x; N];
        for (position, slot) in parts.iter_mut().enumerate() {
            *slot = self.narrow(x, axis, &part * position, &part)?;
        }
        Ok(parts)
    }

    /// The quotient of a division that must leave nothing.
    fn divide(&mut self, size: &Expr, parts: impl Into<Expr>) -> Result<Expr> {
        let parts = parts.into();
        let quotient = size.floor_div(&parts);
        self.builder().require_equal(size, &(&quotient * &parts), || format!("{size} is not a multiple of {parts}"))?;
        Ok(quotient)
    }

    fn reverse(&mut self, x: Value, axis: usize) -> Result<Value> {
        let size = self.sizes(x).remove(axis);
        self.builder().slice(x, axis, &(&size - 1), &size, -1)
    }

    /// Swaps the last two axes.
    fn transpose_matrices(&mut self, x: Value) -> Result<Value> {
        let rank = self.sizes_from_rank(x, 2)?.len();
        self.builder().move_axis(x, rank - 2, rank - 1)
    }

    /// `count` elements along `axis`, of which the first `before` and those past the end of `x` are `fill`.
    fn pad_axis(
        &mut self,
        x: Value,
        axis: usize,
        before: impl Into<Expr>,
        count: &Expr,
        fill: impl Into<Scalar>,
    ) -> Result<Value> {
        let g = self.builder();
        let (fill, shape) = (g.scalar(g.dtype(x), fill), replaced(g.shape(x), axis, count));
        g.pad(x, fill, &shape, |at| replaced(at, axis, &at[axis] - before))
    }

    /// Joins tensors of one shape along a new axis.
    fn stack(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        let parts = parts.iter().map(|&part| self.unsqueeze(part, axis)).collect::<Result<Vec<_>>>()?;
        self.builder().concat(&parts, axis)
    }

    fn indices(&mut self, x: Value) -> Result<Value> {
        let g = self.builder();
        ensure(g.dtype(x).is_integer(), || format!("indices must be integers, not {}", g.dtype(x)))?;
        g.cast(x, DType::I64)
    }

    /// Replaces `axis` of `data` by the axes of `indices`.
    fn take(&mut self, data: Value, axis: usize, indices: Value) -> Result<Value> {
        let indices = self.indices(indices)?;
        let (sizes, picks) = (self.sizes(data), self.sizes(indices));
        let (shape, end) = ([&sizes[..axis], &picks, &sizes[axis + 1..]].concat(), axis + picks.len());
        let g = self.builder();
        let indices = g.view(indices, &shape, |at| at[axis..end].to_vec())?;
        g.gather(data, &[indices], &shape, |at| {
            [computed(&at[..axis]), vec![Coordinate::Loaded], computed(&at[end..])].concat()
        })
    }

    /// `data` at `indices` along `axis`, and at the index's own position along the others.
    fn take_along(&mut self, data: Value, axis: usize, indices: Value) -> Result<Value> {
        let shape = self.sizes(indices);
        self.builder().gather(data, &[indices], &shape, |at| loaded_at(at, axis))
    }

    /// Reduces `axes` and drops them.
    fn fold(&mut self, reduction: Reduction, x: Value, axes: &[usize]) -> Result<Value> {
        let reduced = self.builder().reduce(reduction, x, axes)?;
        self.squeeze(reduced, axes)
    }

    /// The mean over `axes`, which stay with size 1.
    fn mean(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let g = self.builder();
        let count = axes.iter().fold(Expr::ONE, |count, &axis| count * &g.shape(x)[axis]);
        let wide = g.widen(x)?;
        let (sum, count) = (g.reduce(Reduction::Sum, wide, axes)?, g.size_value(&count, g.dtype(wide))?);
        let mean = g.div(sum, count)?;
        g.cast_like(mean, x)
    }

    /// Applies to `axis` something that works along the last axis.
    fn on_last_axis(
        &mut self,
        x: Value,
        axis: usize,
        apply: impl FnOnce(&mut Builder, Value) -> Result<Value>,
    ) -> Result<Value> {
        let g = self.builder();
        let last = g.rank(x) - 1;
        let moved = g.move_axis(x, axis, last)?;
        let result = apply(g, moved)?;
        g.move_axis(result, last, axis)
    }

    fn add_optional(&mut self, x: Value, bias: Option<Value>) -> Result<Value> {
        let Some(bias) = bias else { return Ok(x) };
        let g = self.builder();
        let (shape, bias) = (g.sizes(x), g.cast_like(bias, x)?);
        let bias = g.broadcast(bias, &shape)?;
        g.add(x, bias)
    }

    /// `x * factor`, with no node where the factor is 1.
    fn scaled(&mut self, x: Value, factor: f64) -> Result<Value> {
        if factor == 1.0 { Ok(x) } else { super::float_formula(self.builder(), [x], |[x]| x * factor) }
    }
}

impl Compose for Builder {
    fn builder(&mut self) -> &mut Builder {
        self
    }
}
