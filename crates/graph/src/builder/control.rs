//! Operators that run subgraphs.

use crate::{Builder, Graph, Op, Rounds, Type, Value};
use std::sync::Arc;
use tensor::{DType, Expr, Result};

impl Builder {
    /// The results of one of two graphs on `captured`. A size that differs between them is a new symbol in `results`.
    pub fn branch(
        &mut self,
        condition: Value,
        [then, otherwise]: [Graph; 2],
        captured: &[Value],
        results: Vec<Type>,
    ) -> Result<Vec<Value>> {
        let op = Op::If { then: Arc::new(then), otherwise: Arc::new(otherwise) };
        self.with_results(op, &[&[condition], captured].concat(), results)
    }

    /// The carried values after [`Op::While`] on `operands`. A size that `body` changes is a new symbol in `results`.
    pub fn repeat(
        &mut self,
        body: Graph,
        rounds: Option<Rounds>,
        operands: &[Value],
        results: Vec<Type>,
    ) -> Result<Vec<Value>> {
        self.with_results(Op::While { body: Arc::new(body), rounds }, operands, results)
    }

    /// Repeats a graph without subgraphs on `operands`, which have the types of its inputs. Gives its outputs.
    pub fn inline(&mut self, graph: &Graph, operands: &[Value]) -> Result<Vec<Value>> {
        let mut copies: Vec<Value> = Vec::new();
        for node in &graph.nodes {
            let own: Vec<_> = node.operands.iter().map(|operand| copies[operand.index()]).collect();
            copies.push(match node.op {
                Op::Input(position) => operands[position],
                _ => self.add_node(node.op.clone(), &own, node.ty.clone())?,
            });
        }
        graph.requirements().iter().for_each(|requirement| self.add_requirement(requirement.clone()));
        Ok(graph.outputs().iter().map(|port| copies[port.value.index()]).collect())
    }

    pub(crate) fn with_results(&mut self, op: Op, operands: &[Value], results: Vec<Type>) -> Result<Vec<Value>> {
        let node = self.add_node(op, operands, Type::new(DType::Bool, [Expr::ZERO]))?;
        results.into_iter().enumerate().map(|(position, ty)| self.add_node(Op::Result(position), &[node], ty)).collect()
    }
}
