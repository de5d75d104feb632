//! What can be told about a value without running the graph.

use crate::{Graph, Node, Op, Value};
use tensor::expr::Name;
use tensor::{Expr, Scalar, Tensor, shape};

/// A larger constant is not searched for being uniform, which would read mapped weights.
const SEARCHED_ELEMENTS: usize = 1 << 16;

/// For each value, whether it depends on no input and mentions no symbol.
pub fn constant_values(graph: &Graph) -> Vec<bool> {
    let mut constant: Vec<bool> = Vec::with_capacity(graph.nodes.len());
    for node in &graph.nodes {
        constant.push(node.is_closed() && node.operands.iter().all(|operand| constant[operand.index()]));
    }
    constant
}

impl Node {
    /// Whether the node's value follows from its operands alone.
    pub fn is_closed(&self) -> bool {
        !matches!(self.op, Op::Input(_) | Op::Bind(_) | Op::Result(_))
            && !self.op.has_results()
            && !self.op.is_exchange()
            && !self.exprs().any(|expr| expr.any_var(&mut |var| var.is_symbol()))
    }

    /// The dimensions of the result, and the operator's expressions outside any subgraph.
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.ty.shape.iter().chain(self.op.exprs())
    }

    /// The symbols that the node binds, unless something before it has.
    pub(crate) fn binds(&self) -> Vec<Name> {
        match &self.op {
            Op::Bind(symbol) => vec![symbol.name().clone()],
            Op::Input(_) | Op::Result(_) => {
                self.ty.shape.iter().filter_map(|dim| Some(dim.as_var()?.name().clone())).collect()
            }
            _ => Vec::new(),
        }
    }
}

impl Graph {
    pub fn as_constant(&self, value: Value) -> Option<&Tensor> {
        if let Op::Constant(tensor) = self.op(value) { Some(tensor) } else { None }
    }

    /// The one value that every element is known to have, seen through views and reshapes.
    pub fn as_scalar(&self, value: Value) -> Option<Scalar> {
        let tensor = self.as_constant(self.behind_views(value))?;
        let mut elements = tensor.bytes().chunks(tensor.dtype().size());
        let first = elements.next().filter(|_| tensor.len() <= SEARCHED_ELEMENTS)?;
        elements.all(|element| element == first).then(|| tensor.get(0))
    }

    /// The value whose elements a chain of views and reshapes shows.
    pub fn behind_views(&self, mut value: Value) -> Value {
        while matches!(self.op(value), Op::View(_) | Op::Reshape) {
            value = self.operands(value)[0];
        }
        value
    }

    /// The `order` for which a view is [`crate::Builder::transpose`] of its operand. Axes of size 1 keep their order.
    pub fn as_permutation(&self, value: Value) -> Option<Vec<usize>> {
        let Op::View(index) = self.op(value) else { return None };
        let (from, to) = (self.shape(self.operands(value)[0]), self.shape(value));
        let mut unused: Vec<_> = (0..from.len()).collect();
        let order = shape::axes(to).into_iter().zip(to).map(|(at, dim)| {
            let found = unused.iter().position(|&axis| index[axis] == at && from[axis] == *dim)?;
            Some(unused.remove(found))
        });
        order.collect::<Option<_>>().filter(|_| unused.is_empty())
    }

    /// Whether the value has its operand's elements in the same row-major order.
    pub fn is_reshape(&self, value: Value) -> bool {
        match self.op(value) {
            Op::Reshape => true,
            Op::View(index) => {
                unit_axes_index(self.shape(self.operands(value)[0]), self.shape(value)).as_ref() == Some(index)
            }
            _ => false,
        }
    }

    /// The axes, of any size above 1, along which a view repeats its operand.
    pub fn broadcast_axes(&self, value: Value) -> Vec<usize> {
        repeated_axes(self.op(value), self.shape(value))
    }

    /// Names a value in an error.
    pub fn describe(&self, value: Value) -> String {
        format!("node {:?} (%{}, {})", self.node(value).source, value.index(), self.op(value).name())
    }
}

pub(crate) fn repeated_axes(op: &Op, shape: &[Expr]) -> Vec<usize> {
    let Op::View(index) = op else { return Vec::new() };
    let unread = |axis: usize| !index.iter().any(|at| at.any_var(&mut |var| *var.name() == Name::Axis(axis)));
    (0..shape.len()).filter(|&axis| shape[axis].range().1 > 1 && unread(axis)).collect()
}

/// The view that reshapes `from` to `to`, if they differ only in axes of size 1.
pub(crate) fn unit_axes_index(from: &[Expr], to: &[Expr]) -> Option<Vec<Expr>> {
    if !from.iter().filter(|dim| !dim.is(1)).eq(to.iter().filter(|dim| !dim.is(1))) {
        return None;
    }
    let mut kept = shape::axes(to).into_iter().zip(to).filter(|(_, dim)| !dim.is(1)).map(|(at, _)| at);
    from.iter().map(|dim| if dim.is(1) { Some(Expr::ZERO) } else { kept.next() }).collect()
}
