//! Makes a new graph from an old one, value by value.

use graph::{Builder, Graph, Op, Value};
use std::sync::Arc;
use tensor::Result;

pub(crate) struct Rebuild<'a> {
    old: &'a Graph,
    pub new: Builder,
    counterparts: Vec<Option<Value>>,
}

impl<'a> Rebuild<'a> {
    /// Starts with the old graph's inputs and requirements.
    pub fn new(old: &'a Graph) -> Self {
        let mut rebuild = Self { old, new: Builder::new(), counterparts: vec![None; old.values().len()] };
        for port in old.inputs() {
            rebuild.attribute_to(port.value);
            let input = rebuild.new.input(&port.name, old.ty(port.value).clone());
            rebuild.set(port.value, input);
        }
        old.requirements().iter().for_each(|requirement| rebuild.new.add_requirement(requirement.clone()));
        rebuild
    }

    pub fn is_set(&self, old: Value) -> bool {
        self.counterparts[old.index()].is_some()
    }

    pub fn get(&self, old: Value) -> Value {
        self.counterparts[old.index()].expect("operands are rebuilt before their users")
    }

    pub fn set(&mut self, old: Value, new: Value) {
        self.counterparts[old.index()] = Some(new);
    }

    /// Gives the nodes that follow the source of an old value.
    pub fn attribute_to(&mut self, old: Value) {
        self.new.set_source(self.old.node(old).source.clone());
    }

    pub fn operands(&self, old: Value) -> Vec<Value> {
        self.old.operands(old).iter().map(|&operand| self.get(operand)).collect()
    }

    /// Repeats an old node on its operands' counterparts, with `pass` applied to its subgraphs.
    pub fn copy(&mut self, old: Value, pass: &dyn Fn(&Graph) -> Result<Graph>) -> Result<Value> {
        self.attribute_to(old);
        let operands = self.operands(old);
        let new = self.new.add_node(map_subgraphs(self.old.op(old), pass)?, &operands, self.old.ty(old).clone())?;
        self.set(old, new);
        Ok(new)
    }

    pub fn finish(mut self) -> Graph {
        for port in self.old.outputs() {
            let value = self.get(port.value);
            self.new.output(&port.name, value);
        }
        self.new.finish()
    }
}

pub(crate) fn map_subgraphs(op: &Op, pass: &dyn Fn(&Graph) -> Result<Graph>) -> Result<Op> {
    Ok(match op {
        Op::If { then, otherwise } => Op::If { then: Arc::new(pass(then)?), otherwise: Arc::new(pass(otherwise)?) },
        Op::While { body, rounds } => Op::While { body: Arc::new(pass(body)?), rounds: rounds.clone() },
        _ => op.clone(),
    })
}

/// For each value, how many nodes and outputs read it.
pub(crate) fn reader_counts(graph: &Graph) -> Vec<usize> {
    let mut counts: Vec<_> = graph.users().iter().map(Vec::len).collect();
    graph.outputs().iter().for_each(|port| counts[port.value.index()] += 1);
    counts
}
