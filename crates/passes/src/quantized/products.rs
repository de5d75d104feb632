//! Products of quantised operands with constant weights.
//!
//! `Σ (x - a)(w - b)` is `Σ x w - a Σ w - b Σ (x - a)`, in which only the first sum needs a product.

use super::Bytes;
use super::coded::{Coded, is_number, view_of};
use super::patterns::{fits, is_uniform, whole_range};
use crate::rewrite::{Rewriter, or_decline};
use graph::{Binary, Builder, Graph, Op, Reduction, Type, Value};
use tensor::{DType, Expr, Result, Shape, shape};

/// With fewer, the transforms or the wait for the larger weights eat what the method gains.
const LEAST_WINOGRAD_CHANNELS: i64 = 32;
const LEAST_WINOGRAD_PIXELS: i64 = 150;

pub(super) fn is_depthwise(g: &Graph, product: Value) -> bool {
    matches!(g.op(product), Op::Conv { window, groups: 2.. } if g.shape(g.operands(product)[1])[window.len()].is(1))
}

/// A matrix product or a convolution.
#[derive(Clone)]
pub(super) struct Product {
    op: Op,
    pub shape: Shape,
}

impl Product {
    pub fn of(g: &Graph, value: Value) -> Option<Self> {
        let is_dense = matches!(g.op(value), Op::MatMul | Op::Conv { .. }) && !is_depthwise(g, value);
        is_dense.then(|| Self { op: g.op(value).clone(), shape: g.shape(value).to_vec() })
    }

    pub fn on(&self, g: &mut Builder, operands: [Value; 2]) -> Result<Value> {
        g.add_node(self.op.clone(), &operands, Type::new(g.dtype(operands[0]), &self.shape[..]))
    }

    /// The axes of the left or the right operand that one result sums over.
    pub fn summed_axes(&self, side: usize) -> Vec<usize> {
        let rank = self.shape.len();
        match (&self.op, side) {
            (Op::MatMul, _) => vec![rank - 1 - side],
            (_, 0) => (1..rank).collect(),
            _ => (0..rank - 1).collect(),
        }
    }

    fn suits_winograd(&self, weights: &[Expr]) -> bool {
        let Op::Conv { window, .. } = &self.op else { return false };
        window.iter().filter(|axis| axis.size >= 3).count() >= 2
            && window.iter().all(|axis| axis.stride == 1 && axis.size <= 5)
            && weights[window.len()].usual() >= LEAST_WINOGRAD_CHANNELS
            && shape::element_count(&self.shape[..=window.len()]).usual() >= LEAST_WINOGRAD_PIXELS
    }

    /// In the result's shape, what is the same along an operand's summed axes.
    pub fn spread(&self, g: &mut Builder, side: usize, parameter: Value) -> Result<Value> {
        let (summed, sizes) = (self.summed_axes(side), g.shape(parameter).to_vec());
        view_of(g, parameter, &self.shape, |at| {
            let own =
                |axis: usize| if summed.contains(&axis) || sizes[axis].is(1) { Expr::ZERO } else { at[axis].clone() };
            (0..at.len()).map(own).collect()
        })
    }

    /// Weights without the axes of a batch that they are repeated along.
    pub fn own_weights(&self, g: &mut Builder, weights: Value) -> Result<Value> {
        let (mut shape, batch) =
            (g.shape(weights).to_vec(), if self.op == Op::MatMul { self.shape.len() - 2 } else { 0 });
        g.broadcast_axes(weights).into_iter().filter(|&axis| axis < batch).for_each(|axis| shape[axis] = Expr::ONE);
        g.view(weights, &shape, <[Expr]>::to_vec)
    }

    /// For each result, the sum of the left operand's elements that it reads.
    fn left_sums(&self, g: &mut Builder, left: Value) -> Result<Value> {
        let sums = g.reduce(Reduction::Sum, left, &[self.shape.len() - 1])?;
        match &self.op {
            Op::Conv { window, .. } => g.pool(Reduction::Sum, sums, window.clone()),
            _ => Ok(sums),
        }
    }

    /// Pads a convolution's input with its zero point, so that the window need not.
    fn padded(&mut self, g: &mut Builder, Coded { codes, zero, .. }: Coded) -> Result<Option<Value>> {
        let (Op::Conv { window, .. }, mut shape) = (&mut self.op, g.shape(codes).to_vec()) else {
            return Ok(Some(codes));
        };
        or_decline!((fits(g, zero, g.dtype(codes)) && is_uniform(g, zero, 0, None)).then_some(()));
        let (rank, dtype) = (shape.len(), g.dtype(codes));
        let fill = view_of(g, zero, &[], |_| vec![Expr::ZERO; rank]).and_then(|zero| g.cast(zero, dtype))?;
        let mut starts = vec![Expr::ZERO; rank];
        for ((axis, size), start) in window.iter_mut().zip(&mut shape[1..]).zip(&mut starts[1..]) {
            let needed = ((&axis.outputs - 1) * axis.stride + axis.span()).at_least(0);
            if !axis.before.is(0) || !needed.never_exceeds(&*size) {
                (*size, *start) = (needed, std::mem::replace(&mut axis.before, Expr::ZERO));
            }
        }
        g.pad(codes, fill, &shape, |at| at.iter().zip(&starts).map(|(at, start)| at - start).collect()).map(Some)
    }
}

fn centered(g: &mut Builder, Coded { codes, zero, .. }: Coded) -> Result<Value> {
    let (codes, zero) = (g.cast(codes, DType::I32)?, g.cast(zero, DType::I32)?);
    g.sub(codes, zero)
}

pub(super) fn multiply_codes(g: &mut Rewriter, value: Value, bytes: Bytes) -> Result<Option<Value>> {
    let (product, dtype) = (or_decline!(Product::of(g, value)), g.dtype(value));
    let &[left, right] = g.operands(value) else { return Ok(None) };
    let has_weights = g.facts(g.behind_views(right)).is_constant && !g.facts(g.behind_views(left)).is_constant;
    or_decline!((has_weights && matches!(dtype, DType::I32 | DType::F32 | DType::F16 | DType::BF16)).then_some(()));
    or_decline!(
        (bytes != Bytes::Widened || dtype == DType::I32 || !product.suits_winograd(g.shape(right))).then_some(())
    );
    let operands = [or_decline!(Coded::of(g, left)?), or_decline!(Coded::of(g, right)?)];
    let mut largest = 1;
    for (side, &Coded { codes, zero, scale }) in operands.iter().enumerate() {
        let is_per_line = |x: Value| product.summed_axes(side).into_iter().all(|axis| is_uniform(g, x, axis, None));
        or_decline!((g.dtype(codes).size() == 1 && is_per_line(zero) && is_per_line(scale)).then_some(()));
        let (own, zeros) = (g.dtype(codes).integer_range(), or_decline!(whole_range(g, zero)));
        largest *= (own.1 - zeros.0).max(zeros.1 - own.0);
    }
    let depth = product.summed_axes(1).into_iter().map(|axis| i128::from(g.shape(right)[axis].range().1).max(1));
    let cannot_wrap = depth.fold(largest, i128::saturating_mul) <= i32::MAX.into();
    or_decline!((cannot_wrap || dtype == DType::I32).then_some(()));
    let sums = or_decline!(integer_sums(g, &product, operands, bytes)?);
    if dtype == DType::I32 {
        return Ok(Some(sums));
    }
    let scales = [product.spread(g, 0, operands[0].scale)?, product.spread(g, 1, operands[1].scale)?];
    let (sums, scale) = (g.cast(sums, DType::F32)?, g.mul(scales[0], scales[1])?);
    g.mul(sums, scale).and_then(|result| g.cast(result, dtype)).map(Some)
}

fn integer_sums(
    g: &mut Builder,
    product: &Product,
    [mut left, mut right]: [Coded; 2],
    bytes: Bytes,
) -> Result<Option<Value>> {
    if g.dtype(left.codes).bits() < 8 {
        left.codes = g.cast(left.codes, if g.dtype(left.codes).is_signed_integer() { DType::I8 } else { DType::U8 })?;
    }
    if !bytes.includes(g.dtype(left.codes)) {
        left = left.flipped(g)?;
    }
    let mut weights = centered(g, right)?;
    let is_symmetric = fits(g, weights, DType::I8);
    if !is_symmetric && g.dtype(right.codes) == DType::U8 {
        right = right.flipped(g)?;
    }
    if !is_symmetric || is_number(g, right.zero, 0.0) {
        weights = right.codes;
    }
    or_decline!((is_symmetric || matches!(product.op, Op::MatMul | Op::Conv { groups: 1, .. })).then_some(()));
    let weights = g.cast(weights, DType::I8).and_then(|weights| g.cast(weights, DType::I32))?;

    let (mut bare, is_shifted) = (product.clone(), !is_number(g, left.zero, 0.0));
    let codes = if is_shifted { or_decline!(bare.padded(g, left)?) } else { left.codes };
    let codes = g.cast(codes, DType::I32)?;
    let mut sums = bare.on(g, [codes, weights])?;
    let mut subtract = |g: &mut Builder, side: usize, zero: Value, totals: Value| -> Result<()> {
        let zero = product.spread(g, side, zero).and_then(|zero| g.cast(zero, DType::I32))?;
        sums = g.mul(totals, zero).and_then(|surplus| g.binary(Binary::Sub, sums, surplus))?;
        Ok(())
    };
    if is_shifted {
        let own = product.own_weights(g, weights)?;
        let totals = g.reduce(Reduction::Sum, own, &product.summed_axes(1))?;
        subtract(g, 0, left.zero, totals)?;
    }
    if !is_symmetric {
        let totals = centered(g, left).and_then(|left| product.left_sums(g, left))?;
        subtract(g, 1, right.zero, totals)?;
    }
    Ok(Some(sums))
}
