//! Checks the invariants of a whole graph.

use crate::{Graph, Op, Value, typing};
use std::collections::HashSet;
use tensor::expr::Name;
use tensor::{Error, Expr, Result, Var};

/// Checks that operands come first, that every node is well typed, and that symbols are bound before their use.
pub fn verify(graph: &Graph) -> Result<()> {
    verify_within(graph, &mut HashSet::new())
}

/// Leaves `bound` as it was.
fn verify_within(graph: &Graph, bound: &mut HashSet<Name>) -> Result<()> {
    let own: Vec<_> = graph.nodes.iter().flat_map(|node| node.binds()).filter(|name| !bound.contains(name)).collect();
    if graph.inputs().iter().chain(graph.outputs()).any(|port| port.value.index() >= graph.nodes.len()) {
        return Err(Error::internal("an input or output is not a value of its graph"));
    }
    for (position, port) in graph.inputs().iter().enumerate() {
        if *graph.op(port.value) != Op::Input(position) {
            return Err(Error::internal(format!("input {:?} is not an input node", port.name)));
        }
        bound.extend(graph.node(port.value).binds());
    }
    for value in graph.values() {
        verify_node(graph, value, bound).map_err(|error| error.within(graph.describe(value)))?;
    }
    graph.requirements().iter().try_for_each(|requirement| check_bound(&requirement.nonnegative, bound))?;
    own.iter().for_each(|name| _ = bound.remove(name));
    Ok(())
}

fn verify_node(graph: &Graph, value: Value, bound: &mut HashSet<Name>) -> Result<()> {
    let node = graph.node(value);
    if node.operands.iter().any(|operand| *operand >= value) {
        return Err(Error::internal("an operand does not come before its user"));
    }
    let types: Vec<_> = node.operands.iter().map(|&operand| graph.ty(operand)).collect();
    typing::check(&node.op, &types, &node.ty)?;
    if let Op::Result(position) = node.op {
        if !graph.result_types(node.operands[0]).get(position).is_some_and(|ty| ty.is_like(&node.ty)) {
            return Err(Error::internal(format!("the operand has no result {position} like {}", node.ty)));
        }
    } else if node.operands.iter().any(|&operand| graph.op(operand).has_results()) {
        return Err(Error::internal("a node with several results is used as a tensor"));
    }
    let index = node.op.round_index().map(Var::name).filter(|&name| bound.insert(name.clone()));
    node.op.subgraphs().into_iter().try_for_each(|subgraph| verify_within(subgraph, bound))?;
    index.into_iter().for_each(|name| _ = bound.remove(name));
    bound.extend(node.binds());
    node.exprs().try_for_each(|expr| check_bound(expr, bound))
}

fn check_bound(expr: &Expr, bound: &HashSet<Name>) -> Result<()> {
    match expr.vars().iter().find(|var| var.is_symbol() && !bound.contains(var.name())) {
        Some(symbol) => Err(Error::internal(format!("nothing binds the symbol {symbol} before its use in {expr}"))),
        None => Ok(()),
    }
}
