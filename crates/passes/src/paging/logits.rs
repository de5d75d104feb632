//! Computes the logits of only the last of each row's new tokens.

use super::{Pager, Sizes, refusal};
use crate::pattern::{last_axes, varies_only_in_last};
use graph::{Op, Type, Value};
use tensor::{DType, Expr, Result, shape};

/// Bounds the recursion. A head is a norm, a product and a few elementwise operators.
const LONGEST_HEAD: usize = 24;

/// As `f32 [B, V]`.
pub(super) fn of_last_tokens(pager: &mut Pager, sizes: &Sizes) -> Result<Value> {
    let (old, port) = (pager.old, &pager.old.outputs()[0]);
    let count = match old.shape(port.value) {
        [rows, steps, count] if (rows, steps) == (&sizes.rows, &sizes.steps) && count.as_const().is_some() => count,
        _ => {
            let cause = format!("output {:?} is {}, not logits for each token", port.name, old.ty(port.value));
            return Err(refusal(cause));
        }
    };
    pager.g.set_source(old.node(port.value).source.clone());
    let steps = if sizes.steps.is(1) { 0 } else { LONGEST_HEAD };
    let last = Head { users: old.users(), sizes }.last(pager, port.value, steps)?;
    pager.g.cast(last, DType::F32).and_then(|last| pager.g.reshape(last, &[sizes.rows.clone(), count.clone()]))
}

struct Head<'a> {
    users: Vec<Vec<Value>>,
    sizes: &'a Sizes,
}

impl Head<'_> {
    /// `[B, 1, F]` of an old value that has a row of `F` elements for each token.
    fn last(&self, pager: &mut Pager, value: Value, steps: usize) -> Result<Value> {
        let (old, Sizes { rows, steps: tokens, .. }) = (pager.old, self.sizes);
        let (op, operands, width) = (old.op(value), old.operands(value), &old.shape(value)[old.rank(value) - 1]);
        let shape = [rows.clone(), Expr::ONE, width.clone()];
        let source = |pager: &mut Pager| pager.g.set_source(old.node(value).source.clone());
        let has_rows = |x: Value| old.shape(x).split_last().map(|(_, outer)| shape::element_count(outer));
        // What others read is computed for all tokens anyway.
        let is_own = steps > 0 && self.users[value.index()].len() <= 1;
        match op {
            Op::Reshape if is_own && has_rows(operands[0]) == has_rows(value) => {
                self.last(pager, operands[0], steps - 1)
            }
            Op::MatMul if is_own && varies_only_in_last(old, operands[1], 2) => {
                let (left, right) = (self.last(pager, operands[0], steps - 1)?, pager.get(operands[1])?);
                source(pager);
                last_axes(&mut pager.g, right, 2).and_then(|right| pager.g.matmul(left, right))
            }
            _ if is_own && (op.is_elementwise() || matches!(op, Op::Normalize { .. })) => {
                let operands = operands.iter().map(|&x| self.last(pager, x, steps - 1)).collect::<Result<Vec<_>>>()?;
                source(pager);
                pager.g.add_node(op.clone(), &operands, Type::new(old.dtype(value), shape))
            }
            _ => {
                let (whole, from) = (pager.get(value)?, [rows.clone(), tokens.clone(), width.clone()]);
                let at = |at: &[Expr]| [at[0].clone(), tokens - 1, at[2].clone()];
                pager.g.view(whole, &shape, |index| shape::reshape_index(&at(index), &from, old.shape(value)))
            }
        }
    }
}
