//! Builds a graph whose inputs stand for values of the graph around it.

use crate::ops::*;
use graph::{Op, Type};
use std::collections::HashSet;
use tensor::Var;

pub struct Subgraph {
    pub g: Builder,
    /// For each input, the value that it is first given.
    pub operands: Vec<Value>,
    /// The symbols that came in from outside, and so mean the same there.
    outer_symbols: HashSet<Var>,
}

impl Subgraph {
    pub fn new(node: &Node) -> Self {
        let mut g = Builder::new();
        g.set_source(node.proto.label());
        Self { g, operands: Vec::new(), outer_symbols: HashSet::new() }
    }

    /// An input of type `ty` that is first given `operand`.
    pub fn input(&mut self, outer: &Builder, operand: Value, ty: Type) -> Value {
        self.outer_symbols.extend(outer.shape(operand).iter().flat_map(Expr::vars));
        self.operands.push(operand);
        self.g.input(&(self.operands.len() - 1).to_string(), ty)
    }

    /// Makes an outer value available. What is known at build time is copied, so that it stays known.
    pub fn capture(&mut self, outer: &Builder, value: Value) -> Result<Value> {
        let (mut chain, mut source) = (vec![value], value);
        while matches!(outer.op(source), Op::View(_) | Op::Reshape | Op::Cast) {
            source = outer.operands(source)[0];
            chain.push(source);
        }
        if !matches!(outer.op(source), Op::Constant(_) | Op::Weight { .. } | Op::Symbolic(_) | Op::Iota(_)) {
            return Ok(self.input(outer, value, outer.ty(value).clone()));
        }
        let mut copy = None;
        for node in chain.into_iter().rev().map(|value| outer.node(value)) {
            self.outer_symbols.extend(node.exprs().flat_map(Expr::vars));
            self.g.set_source(node.source.clone());
            copy = Some(self.g.add_node(node.op.clone(), copy.as_slice(), node.ty.clone())?);
        }
        Ok(copy.unwrap_or(value))
    }

    pub fn capture_each(&mut self, outer: &Builder, values: &[Value]) -> Result<Vec<Value>> {
        values.iter().map(|&value| self.capture(outer, value)).collect()
    }

    /// Notes a size that comes from outside without a value.
    pub fn knows(&mut self, size: &Expr) {
        self.outer_symbols.extend(size.vars());
    }

    /// Whether the size can be told outside the subgraph.
    pub fn is_outer(&self, size: &Expr) -> bool {
        !size.any_var(&mut |var| !self.outer_symbols.contains(var))
    }

    /// Where `error` asks for the values of this graph's inputs, asks for those of the outer graph's instead.
    pub fn translate(&self, node: &Node, outer: &Builder, error: Error) -> Error {
        let names = node.scope.session.deciding_inputs();
        let operands: Vec<_> = names.iter().filter_map(|name| self.operands.get(name.parse::<usize>().ok()?)).collect();
        if operands.is_empty() { error } else { node.ask_for(outer, operands.into_iter().copied(), error) }
    }
}
