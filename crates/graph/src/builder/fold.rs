//! The rewrites that every node goes through as it is added. Each result has the type that was asked for.

use crate::query::unit_axes_index;
use crate::{Builder, Node, Op, Type, Value, interpret};
use tensor::{DType, Expr, Result, Tensor, shape};

/// Larger results stay as recipes, so that weights are not read until they are packed.
const FOLDED_ELEMENTS: i64 = 4096;
const FOLDED_CODES: i64 = 64;

fn is_small(ty: &Type) -> bool {
    ty.element_count().as_const().is_some_and(|count| count <= FOLDED_ELEMENTS)
}

impl Builder {
    pub(super) fn fold(&mut self, node: &Node) -> Result<Option<Value>> {
        if let Some(value) = self.fold_structure(node)? {
            return Ok(Some(value));
        }
        if self.widens_codes(node) {
            return Ok(None);
        }
        if let Some(tensor) = self.fold_constant(node) {
            return Ok(Some(self.constant(tensor)));
        }
        self.fold_symbolic(node)
    }

    fn fold_structure(&mut self, Node { op, operands, ty, .. }: &Node) -> Result<Option<Value>> {
        let replacement = match (op, &operands[..]) {
            (Op::View(index), &[x]) => return self.fold_view(x, index, ty),
            (Op::Reshape, &[x]) => return self.fold_reshape(x, ty),
            (Op::Pad(index), &[x, _]) if index.iter().zip(self.shape(x)).all(|(at, dim)| at.is_within(dim)) => {
                self.add_node(Op::View(index.clone()), &[x], ty.clone())?
            }
            (Op::Concat(_), &[x]) => x,
            (Op::Cast | Op::Bitcast, &[x]) if self.ty(x) == ty => x,
            (Op::Concat(axis), _) => {
                let parts: Vec<_> = operands.iter().copied().filter(|&x| !self.shape(x)[*axis].is(0)).collect();
                if parts.is_empty() || parts.len() == operands.len() {
                    return Ok(None);
                }
                self.add_node(op.clone(), &parts, ty.clone())?
            }
            _ if op.is_elementwise() => return self.compute_before_broadcast(op, operands, ty),
            _ => return Ok(None),
        };
        Ok(Some(replacement))
    }

    fn fold_view(&mut self, x: Value, index: &[Expr], ty: &Type) -> Result<Option<Value>> {
        if self.ty(x) == ty && index == shape::axes(&ty.shape) {
            return Ok(Some(x));
        }
        let op = match self.op(x) {
            Op::View(inner) => Op::View(inner.iter().map(|at| at.at(index).recombined()).collect()),
            Op::Iota(element) => Op::Iota(element.at(index)),
            Op::Reshape if unit_axes_index(self.shape(x), &ty.shape).as_deref() == Some(index) => Op::Reshape,
            _ => return Ok(None),
        };
        let operands = self.operands(x).to_vec();
        self.add_node(op, &operands, ty.clone()).map(Some)
    }

    fn fold_reshape(&mut self, x: Value, ty: &Type) -> Result<Option<Value>> {
        let is_recipe = matches!(self.op(x), Op::Iota(_)) || self.is_broadcast_constant(x);
        let (op, operand) = if let Some(index) = unit_axes_index(self.shape(x), &ty.shape) {
            (Op::View(index), x)
        } else if self.is_reshape(x) {
            (Op::Reshape, self.operands(x)[0])
        } else if is_recipe {
            (Op::View(shape::reshape_index(&shape::axes(&ty.shape), &ty.shape, self.shape(x))), x)
        } else {
            return Ok(None);
        };
        self.add_node(op, &[operand], ty.clone()).map(Some)
    }

    fn is_broadcast_constant(&self, x: Value) -> bool {
        !self.broadcast_axes(x).is_empty()
            && matches!(self.op(self.operands(x)[0]), Op::Constant(_) | Op::Weight { .. })
    }

    /// Whether a view reads a fixed position of an axis that may be empty. It then has no elements itself, but one
    /// element along each repeated axis would lie outside its operand.
    fn may_repeat_nothing(&self, view: Value) -> bool {
        let Op::View(index) = self.op(view) else { return false };
        let sizes = self.shape(self.node(view).operands[0]);
        index.iter().zip(sizes).any(|(at, size)| size.range().0 < 1 && !at.has_indices())
    }

    /// Computes one element along each axis that all operands repeat.
    fn compute_before_broadcast(&mut self, op: &Op, operands: &[Value], ty: &Type) -> Result<Option<Value>> {
        let mut repeated = self.broadcast_axes(operands[0]);
        for &operand in &operands[1..] {
            let own = if repeated.is_empty() { break } else { self.broadcast_axes(operand) };
            repeated.retain(|axis| own.contains(axis));
        }
        if repeated.is_empty() || operands.iter().any(|&x| self.may_repeat_nothing(x)) {
            return Ok(None);
        }
        let mut shape = ty.shape.clone();
        repeated.iter().for_each(|&axis| shape[axis] = Expr::ONE);
        let operands: Result<Vec<_>> = operands.iter().map(|&x| self.view(x, &shape, <[Expr]>::to_vec)).collect();
        let result = self.add_node(op.clone(), &operands?, Type::new(ty.dtype, shape))?;
        self.broadcast(result, &ty.shape).map(Some)
    }

    /// Whether the node starts to dequantise weights, which passes must still see.
    fn widens_codes(&self, Node { op, operands, ty, .. }: &Node) -> bool {
        let is_code = |x: Value| self.dtype(x).is_integer() && self.dtype(x).bits() <= 16;
        *op == Op::Cast
            && is_code(operands[0])
            && (ty.dtype.is_float() || ty.dtype == DType::I32)
            && ty.shape.len() >= 2
            && ty.element_count().usual() > FOLDED_CODES
    }

    /// A node that fails, such as a gather out of range, stays: it may lie in a branch that never runs.
    fn fold_constant(&self, node: &Node) -> Option<Tensor> {
        let is_ready = |&x: &Value| match self.op(x) {
            Op::View(_) => {
                self.as_constant(self.operands(x)[0]).is_some() && is_small(self.ty(x)) && self.node(x).is_closed()
            }
            op => matches!(op, Op::Constant(_)),
        };
        let is_weight = matches!(node.op, Op::Weight { .. });
        if is_weight || !node.operands.iter().all(is_ready) || !node.is_closed() || !is_small(&node.ty) {
            return None;
        }
        let sizes = shape::to_sizes(&node.ty.shape)?;
        if !sizes.contains(&0) && !crate::query::repeated_axes(&node.op, &node.ty.shape).is_empty() {
            return None;
        }
        let operands: Result<Vec<_>> = node.operands.iter().map(|&x| interpret::evaluate_constant(self, x)).collect();
        interpret::evaluate_closed(node, &operands.ok()?).ok()
    }
}
