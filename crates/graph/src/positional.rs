//! Values that follow from an element's position alone, such as causal and triangular masks.

use crate::{Binary, Compare, Graph, Op, Unary, Value};
use tensor::{DType, Expr, shape};

/// How many operators deep a value is followed.
const LONGEST_PATH: usize = 8;
/// Kernels may compute with positions in 32 bits.
const LARGEST_NUMBER: u64 = 1 << 28;

/// What is known of where a boolean holds.
#[derive(Default)]
pub struct Margins {
    /// None of them is negative there.
    pub exprs: Vec<Expr>,
    /// Whether it also holds wherever none is negative.
    pub are_exact: bool,
}

impl Graph {
    /// Where a view or a reshape reads its operand.
    pub fn operand_index(&self, value: Value, index: &[Expr]) -> Option<Vec<Expr>> {
        match self.op(value) {
            Op::View(exprs) => Some(exprs.iter().map(|expr| expr.at(index)).collect()),
            Op::Reshape => Some(shape::reshape_index(index, self.shape(value), self.shape(self.operands(value)[0]))),
            _ => None,
        }
    }

    /// For the element of a boolean at `index`.
    pub fn margins(&self, value: Value, index: &[Expr]) -> Margins {
        self.margins_within(value, index, LONGEST_PATH).unwrap_or_default()
    }

    /// Whether the value compares positions, and so is quicker to compute than to load.
    pub fn compares_positions(&self, value: Value) -> bool {
        matches!(self.op(value), Op::Compare(_)) && self.margins(value, &shape::axes(self.shape(value))).are_exact
    }

    fn margins_within(&self, value: Value, index: &[Expr], steps: usize) -> Option<Margins> {
        let steps = steps.checked_sub(1)?;
        let of = |operand: Value, index: &[Expr]| self.margins_within(operand, index, steps).unwrap_or_default();
        let exactly = |margin: Expr| Margins { exprs: vec![margin], are_exact: true };
        match (self.op(value), self.operands(value)) {
            (Op::View(_) | Op::Reshape, &[x]) => Some(of(x, &self.operand_index(value, index)?)),
            (&Op::Compare(op @ (Compare::Le | Compare::Lt)), &[a, b]) => {
                let distance = self.as_index(b, index, steps)? - self.as_index(a, index, steps)?;
                Some(exactly(distance - i64::from(op == Compare::Lt)))
            }
            (Op::Unary(Unary::Not), &[x]) => match of(x, index) {
                Margins { exprs, are_exact: true } if exprs.len() == 1 => Some(exactly(Expr::ZERO - &exprs[0] - 1)),
                _ => None,
            },
            (Op::Binary(Binary::And), &[a, b]) => {
                let [a, b] = [of(a, index), of(b, index)];
                Some(Margins { exprs: [a.exprs, b.exprs].concat(), are_exact: a.are_exact && b.are_exact })
            }
            _ => None,
        }
    }

    /// The element of an `i64` value at `index`, as an expression.
    fn as_index(&self, value: Value, index: &[Expr], steps: usize) -> Option<Expr> {
        let steps = steps.checked_sub(1).filter(|_| self.dtype(value) == DType::I64)?;
        let of = |operand: Value| self.as_index(operand, index, steps);
        match (self.op(value), self.operands(value)) {
            (Op::Iota(element), _) => Some(element.at(index)),
            (Op::Symbolic(elements), _) if elements.len() == 1 => Some(elements[0].clone()),
            (Op::Constant(_), _) => Some(self.as_scalar(value)?.as_i64().into()),
            (Op::View(_) | Op::Reshape, &[x]) => self.as_index(x, &self.operand_index(value, index)?, steps),
            (Op::Binary(Binary::Add), &[a, b]) => Some(of(a)? + of(b)?),
            (Op::Binary(Binary::Sub), &[a, b]) => Some(of(a)? - of(b)?),
            _ => None,
        }
        .filter(|expr: &Expr| expr.constant().unsigned_abs() < LARGEST_NUMBER)
    }
}
