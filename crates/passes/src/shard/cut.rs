//! How a value is divided among the ranks, and what that asks of its operands.

use graph::{Coordinate, Graph, Op, Value};
use std::ops::Range;
use tensor::{Expr, shape};

/// A stretch of an axis of fixed size. It is dealt out in whole units, such as heads, a run of them to each rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Cut {
    pub axis: usize,
    pub start: i64,
    pub unit: i64,
    pub units: i64,
}

impl Cut {
    /// The positions that a rank gets. Rank 0 gets the most.
    pub fn share(self, rank: usize, ranks: usize) -> Range<i64> {
        let (each, left_over) = (self.units / ranks as i64, self.units % ranks as i64);
        let border = |rank: i64| self.start + self.unit * (rank * each + rank.min(left_over));
        border(rank as i64)..border(rank as i64 + 1)
    }

    fn end(self) -> i64 {
        self.start + self.unit * self.units
    }

    pub fn covers(self, shape: &[Expr]) -> bool {
        self.start == 0 && shape[self.axis].is(self.end())
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.axis != other.axis || self.start < other.end() && other.start < self.end()
    }

    pub fn along(self, axis: usize) -> Self {
        Self { axis, ..self }
    }

    /// For each operand, the cut whose shares make the shares of `value`, or `None` where all of it is needed.
    /// Gives nothing if the operator mixes the shares.
    pub fn of_operands(self, g: &Graph, value: Value) -> Option<Vec<Option<Self>>> {
        let (operands, axes_after) = (g.operands(value), g.rank(value) - 1 - self.axis);
        let alike = || vec![Some(self); operands.len()];
        Some(match g.op(value) {
            op if op.is_elementwise() => alike(),
            Op::Concat(axis) if *axis != self.axis => alike(),
            Op::Reduce { axes, .. } if !axes.contains(&self.axis) => alike(),
            Op::Softmax | Op::Normalize { .. } if axes_after > 0 => alike(),
            Op::MatMul | Op::Attention(_) if axes_after > 1 => alike(),
            Op::MatMul if axes_after == 1 => vec![Some(self), None],
            Op::MatMul => vec![None, Some(self)],
            Op::Reshape => vec![Some(self.before_reshape(g.shape(operands[0]), g.shape(value))?)],
            Op::View(index) => vec![Some(self.before_index(g, value, index.iter().enumerate())?)],
            Op::Gather(coordinates) => {
                let computed = coordinates.iter().enumerate().filter_map(|(axis, coordinate)| match coordinate {
                    Coordinate::Computed(at) => Some((axis, at)),
                    Coordinate::Loaded => None,
                });
                let mut cuts = alike();
                cuts[0] = Some(self.before_index(g, value, computed)?);
                cuts
            }
            _ => return None,
        })
    }

    /// Axes with equally many elements before them span the same memory, so the cut takes the same fractions of both.
    fn before_reshape(self, from: &[Expr], to: &[Expr]) -> Option<Self> {
        let outer = shape::element_count(&to[..self.axis]);
        let axis = (0..from.len()).find(|&axis| !from[axis].is(1) && shape::element_count(&from[..axis]) == outer)?;
        let (before, after) = (from[axis].as_const()?, to[self.axis].as_const()?);
        let scaled = |length: i64| length.checked_mul(before).filter(|all| all % after == 0).map(|all| all / after);
        Some(Self { axis, start: scaled(self.start)?, unit: scaled(self.unit)?, units: self.units })
    }

    /// The cut axis must step through one axis of the first operand, and the other axes stay within a step.
    fn before_index<'a>(self, g: &Graph, value: Value, index: impl Iterator<Item = (usize, &'a Expr)>) -> Option<Self> {
        let position = shape::axes(g.shape(value))[self.axis].as_var()?.clone();
        let [(axis, at)] = index.filter(|(_, at)| at.mentions(&position)).collect::<Vec<_>>()[..] else { return None };
        let (rest, step) = at.linear_in(&position)?;
        let (step, (least, most)) = (step.as_const().filter(|&step| step > 0)?, rest.range());
        // Whole steps are taken, so that views of both halves of a head agree on one cut.
        let base = least.checked_sub(least.rem_euclid(step)).filter(|&base| base >= 0 && most - base < step)?;
        let cut = Self { axis, start: base + self.start * step, unit: self.unit * step, units: self.units };
        (cut.end() <= g.shape(g.operands(value)[0])[axis].as_const()?).then_some(cut)
    }
}
