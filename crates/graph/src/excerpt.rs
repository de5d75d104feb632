//! The part of a graph that computes one value.

use crate::{Graph, Node, Op, Port, Value};
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

impl Graph {
    /// `root` and the values that it depends on, operands first. Those behind a leaf are left out.
    pub fn behind(&self, root: Value, is_leaf: &dyn Fn(Value) -> bool) -> BTreeSet<Value> {
        let (mut seen, mut pending) = (BTreeSet::from([root]), vec![root]);
        while let Some(value) = pending.pop() {
            if !is_leaf(value) {
                pending.extend(self.operands(value).iter().filter(|&&operand| seen.insert(operand)));
            }
        }
        seen
    }

    /// The names of the [`Op::Weight`]s that a value is made from.
    pub fn weights_behind(&self, value: Value) -> Vec<Arc<str>> {
        let name = |value| if let Op::Weight { name, .. } = self.op(value) { Some(name.clone()) } else { None };
        self.behind(value, &|_| false).into_iter().filter_map(name).collect()
    }

    /// A graph that computes `root` as this one does, and the leaves that its inputs stand for.
    /// Every input that `root` depends on must be a leaf, or lie behind one.
    pub fn excerpt(&self, root: Value, is_leaf: &dyn Fn(Value) -> bool) -> (Self, Vec<Value>) {
        let (mut excerpt, mut leaves, mut copies) = (Self::default(), Vec::new(), HashMap::new());
        for value in self.behind(root, is_leaf) {
            let (Node { op, operands, ty, source }, copy) = (self.node(value), Value(excerpt.nodes.len() as u32));
            let (op, operands) = if is_leaf(value) {
                excerpt.inputs.push(Port { name: String::new(), value: copy });
                leaves.push(value);
                (Op::Input(leaves.len() - 1), Vec::new())
            } else {
                (op.clone(), operands.iter().map(|operand| copies[operand]).collect())
            };
            excerpt.nodes.push(Node { op, operands, ty: ty.clone(), source: source.clone() });
            copies.insert(value, copy);
        }
        excerpt.outputs.push(Port { name: String::new(), value: copies[&root] });
        (excerpt, leaves)
    }
}
