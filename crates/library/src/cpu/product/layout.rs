//! Along which axes a product's operands lie in memory.

use crate::cpu::Core;
use crate::product::Product;
use graph::Value;
use kernel::Lanes;
use tensor::{Expr, shape};

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub left: Operand,
    pub right: Operand,
}

#[derive(Clone, Copy)]
pub(super) struct Operand {
    /// Whether neighbours along the depth are neighbours in memory.
    pub along_depth: bool,
    /// The same for the left operand's rows, or the right one's columns.
    pub across: bool,
    pub is_constant: bool,
    /// Whether a load computes nothing.
    pub is_stored: bool,
}

impl Layout {
    pub fn of(core: &Core, product: &Product) -> Self {
        let batch = vec![Expr::ZERO; product.batch.len()];
        let steps = |step: &Expr| [&vec![Expr::ZERO; product.taps().len()][..], std::slice::from_ref(step)].concat();
        let left = Operand::of(core, product.left, [&product.row_count(), product.channels()], &|row, step| {
            product.left_index(&batch, &shape::unflatten(row, &product.rows), &steps(step))
        });
        let right = Operand::of(core, product.right, [&product.columns, product.channels()], &|column, step| {
            product.right_index(&batch, &steps(step), column)
        });
        Self { left, right }
    }

    /// Whether the left operand is best read in vectors of rows.
    pub fn is_left_transposed(&self) -> bool {
        self.left.across && !self.left.along_depth
    }

    /// Whether the right operand is best read in vectors of steps.
    pub fn is_right_transposed(&self) -> bool {
        self.right.along_depth && !self.right.across
    }
}

impl Operand {
    fn of(core: &Core, value: Value, [lines, depth]: [&Expr; 2], index: &dyn Fn(&Expr, &Expr) -> Vec<Expr>) -> Self {
        let (is_constant, is_stored) = (core.site.is_constant(value), core.site.is_stored(value));
        let is_consecutive = |extent: &Expr, index: &dyn Fn(&Expr) -> Vec<Expr>| {
            // Probing a constant would store it among the weights.
            is_constant
                || core.site.count_scattered(|probe| {
                    let lanes = Lanes::new(&probe.k, 2);
                    let position = Expr::from(probe.k.counter(&extent.ceil_div(2))) + &lanes.var;
                    drop(probe.load(value, &index(&position), &lanes));
                }) == 0
        };
        Self {
            along_depth: is_consecutive(depth, &|step| index(&Expr::ZERO, step)),
            across: is_consecutive(lines, &|line| index(line, &Expr::ZERO)),
            is_constant,
            is_stored,
        }
    }
}
