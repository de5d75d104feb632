//! Builds graphs. Methods broadcast their operands as NumPy does, and refuse what cannot be typed.

mod compute;
mod control;
mod fold;
mod movement;
mod symbolic;
mod transposed;

use crate::{Graph, Node, Op, Port, Requirement, Type, Value, typing};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use tensor::{DType, Error, Expr, Result, Scalar, Tensor, shape};

/// Dereferences to the graph so far.
#[derive(Default)]
pub struct Builder {
    graph: Graph,
    known: HashMap<(Op, Vec<Value>, Type), Value>,
    required: HashSet<Expr>,
    /// The casts of symbolic tensors that are known to change no element.
    exact_casts: HashSet<Value>,
    source: Arc<str>,
}

impl std::ops::Deref for Builder {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.graph
    }
}

impl Builder {
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the origin of the nodes that follow.
    pub fn set_source(&mut self, source: impl Into<Arc<str>>) {
        self.source = source.into();
    }

    /// Adds a node, or finds an equal value.
    pub fn add_node(&mut self, op: Op, operands: &[Value], ty: Type) -> Result<Value> {
        let types: Vec<_> = operands.iter().map(|&operand| self.ty(operand)).collect();
        typing::check(&op, &types, &ty)?;
        let node = Node { op, operands: operands.to_vec(), ty, source: self.source.clone() };
        Ok(self.fold(&node)?.unwrap_or_else(|| self.intern(node.op, operands, node.ty)))
    }

    /// The equal node, if one has been added.
    pub fn find(&self, op: Op, operands: &[Value], ty: Type) -> Option<Value> {
        self.known.get(&(op, operands.to_vec(), ty)).copied()
    }

    fn intern(&mut self, op: Op, operands: &[Value], ty: Type) -> Value {
        let nodes = &mut self.graph.nodes;
        *self.known.entry((op, operands.to_vec(), ty)).or_insert_with_key(|(op, operands, ty)| {
            nodes.push(Node {
                op: op.clone(),
                operands: operands.clone(),
                ty: ty.clone(),
                source: self.source.clone(),
            });
            Value(nodes.len() as u32 - 1)
        })
    }

    pub fn input(&mut self, name: &str, ty: Type) -> Value {
        let value = self.intern(Op::Input(self.inputs().len()), &[], ty);
        self.graph.inputs.push(Port { name: name.into(), value });
        value
    }

    pub fn output(&mut self, name: &str, value: Value) {
        self.graph.outputs.push(Port { name: name.into(), value });
    }

    pub fn constant(&mut self, tensor: Tensor) -> Value {
        let ty = Type::new(tensor.dtype(), shape::from_sizes(tensor.shape()));
        self.intern(Op::Constant(tensor), &[], ty)
    }

    /// See [`Op::Weight`].
    pub fn weight(&mut self, name: &str, tensor: Tensor) -> Value {
        let ty = Type::new(tensor.dtype(), shape::from_sizes(tensor.shape()));
        self.intern(Op::Weight { name: name.into(), tensor }, &[], ty)
    }

    /// A constant of rank 0.
    pub fn scalar(&mut self, dtype: DType, value: impl Into<Scalar>) -> Value {
        self.constant(Tensor::scalar(dtype, value))
    }

    /// An `i64` tensor of known shape whose elements are expressions of symbols.
    pub fn symbolic(&mut self, sizes: &[usize], elements: Vec<Expr>) -> Result<Value> {
        self.add_node(Op::Symbolic(elements), &[], Type::new(DType::I64, shape::from_sizes(sizes)))
    }

    /// Relies on `nonnegative >= 0`: refuses now what can never hold, and otherwise checks it at run time.
    pub fn require(&mut self, nonnegative: Expr, message: impl FnOnce() -> String) -> Result<()> {
        if nonnegative.range().1 < 0 {
            return Err(Error::invalid(message()));
        }
        if !self.required.contains(&nonnegative) && !nonnegative.is_nonnegative() {
            let message = format!("node {:?}: {}", self.source, message());
            self.add_requirement(Requirement { nonnegative, message });
        }
        Ok(())
    }

    /// Takes over another graph's requirement, with its message as it is.
    pub fn add_requirement(&mut self, requirement: Requirement) {
        if self.required.insert(requirement.nonnegative.clone()) {
            self.graph.requirements.push(requirement);
        }
    }

    pub fn require_equal(&mut self, a: &Expr, b: &Expr, message: impl Fn() -> String) -> Result<()> {
        self.require(a - b, &message)?;
        self.require(b - a, &message)
    }

    /// The graph, without the nodes that nothing needs.
    pub fn finish(self) -> Graph {
        crate::prune::prune(self.graph)
    }
}
