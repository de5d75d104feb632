//! If.

use super::Closure;
use super::subgraph::Subgraph;
use crate::file::proto::GraphProto;
use crate::ops::*;
use graph::Type;
use std::collections::BTreeMap;

pub fn import(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let branches: [&GraphProto; 2] = [node.attr("then_branch")?, node.attr("else_branch")?];
    let condition = g.reshape(node.input(0)?, &[])?;
    let known = g.as_exprs(condition).map(|mut elements| elements.remove(0));
    let holds = match known {
        Some(known) if known.as_const().is_some() => !known.is(0),
        _ => match (both(node, g, condition, branches), known) {
            (Ok(results), _) => return Ok(results.into_iter().collect()),
            (Err(error), Some(known)) => {
                // Exporters test a size to squeeze it if it is 1. One engine can hold only one of the two ranks.
                let usual = known.usual();
                g.require_equal(&known, &usual.into(), || {
                    let cause = error.message();
                    format!("these sizes take a branch that was left out, as {cause}; give them with `--shape`")
                })?;
                usual != 0
            }
            (Err(error), None) => match node.number(g, condition, "the condition") {
                Ok(holds) => holds.is_true(),
                Err(_) => return Err(error),
            },
        },
    };
    let taken = branches[usize::from(!holds)];
    let closure = Closure::of(node, &[taken])?;
    Ok(closure.call(node, g, taken, &closure.values(), Vec::new())?.into_iter().collect())
}

fn both<'m>(node: &Node<'_, 'm>, g: &mut Builder, condition: Value, graphs: [&'m GraphProto; 2]) -> Result<Vec<Item>> {
    let captured = Closure::of(node, &graphs)?.values();
    let build = |graph: &'m GraphProto| {
        let (mut inner, closure) = (Subgraph::new(node), Closure::of(node, &[graph])?);
        let copies: BTreeMap<_, _> = captured.iter().copied().zip(inner.capture_each(g, &captured)?).collect();
        let values: Vec<_> = closure.values().iter().map(|value| copies[value]).collect();
        inner.g.set_source(node.proto.label());
        match closure.call(node, &mut inner.g, graph, &values, Vec::new()) {
            Ok(results) => Ok((inner, results)),
            Err(error) => Err(inner.translate(node, g, error)),
        }
    };
    let ((mut then, mut results), (mut otherwise, mut others)) = (build(graphs[0])?, build(graphs[1])?);
    ensure(results.len() == others.len(), || "the branches give different numbers of results".into())?;
    let mut types = Vec::new();
    for (result, other) in results.iter_mut().zip(&mut others) {
        if result.form() != other.form() || matches!(result, Item::Stack(_)) {
            let stacked = as_stacks([(&mut then.g, result), (&mut otherwise.g, other)]);
            stacked.map_err(|error| node.ask_for(g, [condition], error))?;
        }
        let pairs: Vec<_> = result.values().iter().copied().zip(other.values().iter().copied()).collect();
        if std::mem::discriminant(result) != std::mem::discriminant(other)
            || result.values().len() != other.values().len()
            || pairs.iter().any(|&(a, b)| !then.g.ty(a).is_like(otherwise.g.ty(b)))
        {
            let (a, b) = (result.describe(&then.g), other.describe(&otherwise.g));
            let error = Error::unsupported(format!("one branch gives {a} and the other {b}"));
            return Err(node.ask_for(g, [condition], error));
        }
        for (a, b) in pairs {
            let size = |(a, b): (&Expr, &Expr)| {
                if a == b && then.is_outer(a) { a.clone() } else { node.any_size(a.usual().max(b.usual())) }
            };
            let shape: Shape = then.g.shape(a).iter().zip(otherwise.g.shape(b)).map(size).collect();
            then.g.output(&types.len().to_string(), a);
            otherwise.g.output(&types.len().to_string(), b);
            types.push(Type::new(then.g.dtype(a), shape));
        }
    }
    let mut values = g.branch(condition, [then.g.finish(), otherwise.g.finish()], &then.operands, types)?.into_iter();
    Ok(results.iter().map(|result| result.with_values(&mut values)).collect())
}

/// Gives the sequences that two branches result in one form, whatever their lengths.
fn as_stacks(mut results: [(&mut Builder, &mut Item); 2]) -> Result<()> {
    let (mut element, mut ragged) = (None, 0);
    for (g, result) in &mut results {
        **result = result.stacked(g)?;
        if let Item::Stack(stack) = result {
            (element, ragged) = (Some(g.ty(stack.parts[0]).clone()), ragged | stack.ragged);
        }
    }
    for (g, result) in results {
        if let (Item::Sequence(_), Some(ty)) = (&result, &element) {
            let shape: Shape = ty.shape[1..].iter().map(|size| size.as_const().unwrap_or(0).into()).collect();
            *result = Item::Stack(Stack::empty(g, ty.dtype, &shape)?);
        }
        if let Item::Stack(stack) = result {
            stack.ragged = ragged;
        }
    }
    Ok(())
}
