//! Recognises a causal mask.

use crate::fused::operand_index;
use graph::{Binary, Compare, Graph, Mask, Op, Value};
use tensor::{Expr, Scalar, shape};

/// Added to a score or put in its place, this leaves no weight beside a key that is seen.
const HIDING: f64 = -1e4;
/// How far back from a comparison its operands are traced.
const LONGEST_PATH: usize = 4;

/// Whether the mask lets query `i` see just the keys up to `i`, in every head.
pub(super) fn is_causal(graph: &Graph, kind: Mask, mask: Value) -> bool {
    let at = shape::axes(graph.shape(mask));
    let [.., query, key] = &at[..] else { return false };
    if matches!(kind, Mask::Keep { otherwise } if otherwise.as_f64() > HIDING) {
        return false;
    }
    let (root, index) = behind_views(graph, mask, at.clone());
    if margin(graph, root, &index) == Some(query - key) {
        return true;
    }
    let (Some(tensor), Some(&[.., queries, keys])) =
        (evaluated(graph, root), shape::to_sizes(&graph.shape(mask)[at.len() - 2..]).as_deref())
    else {
        return false;
    };
    let address = shape::flatten(&index, graph.shape(root));
    let step = |at: &Expr, address: &Expr| {
        at.as_var().map_or(Some((address.clone(), Expr::ZERO)), |var| address.linear_in(var))
    };
    let steps = step(query, &address).and_then(|(rest, down)| {
        let (start, across) = step(key, &rest)?;
        Some([start.as_const()?, down.as_const()?, across.as_const()?])
    });
    let is_right = |element: Scalar, is_seen: bool| match kind {
        Mask::Additive if is_seen => element.as_f64() == 0.0,
        Mask::Additive => element.as_f64() <= HIDING,
        _ => element.is_true() == is_seen,
    };
    steps.is_some_and(|[start, down, across]| {
        let mut pairs = (0..queries as i64).flat_map(|i| (0..keys as i64).map(move |j| (i, j)));
        pairs.all(|(i, j)| is_right(tensor.get((start + i * down + j * across) as usize), j <= i))
    })
}

fn behind_views(graph: &Graph, mut value: Value, mut index: Vec<Expr>) -> (Value, Vec<Expr>) {
    while let Some(inner) = operand_index(graph, value, &index) {
        (value, index) = (graph.operands(value)[0], inner);
    }
    (value, index)
}

/// A constant's elements, unless refitting could change them.
fn evaluated(graph: &Graph, value: Value) -> Option<tensor::Tensor> {
    let (excerpt, leaves) = graph.excerpt(value, &|value| !graph.node(value).is_closed());
    let is_fixed = leaves.is_empty() && graph.weights_behind(value).is_empty();
    is_fixed.then(|| graph::evaluate_recipe(&excerpt, excerpt.outputs()[0].value).ok())?
}

/// A number that is at least zero just where a comparison of positions holds.
fn margin(graph: &Graph, value: Value, index: &[Expr]) -> Option<Expr> {
    let position = |value: Value| position(graph, value, index, LONGEST_PATH);
    match (graph.op(value), graph.operands(value)) {
        (Op::Compare(Compare::Le), &[a, b]) => Some(position(b)? - position(a)?),
        (Op::Compare(Compare::Lt), &[a, b]) => Some(position(b)? - position(a)? - 1),
        _ => None,
    }
}

fn position(graph: &Graph, value: Value, index: &[Expr], steps: usize) -> Option<Expr> {
    let (root, index) = behind_views(graph, value, index.to_vec());
    let inner = |operand: Value| position(graph, operand, &index, steps.checked_sub(1)?);
    match (graph.op(root), graph.operands(root)) {
        _ if graph.dtype(root) != tensor::DType::I64 => None,
        (Op::Iota(expr), _) => Some(expr.at(&index)),
        (Op::Binary(Binary::Add), &[a, b]) => Some(inner(a)? + inner(b)?),
        (Op::Binary(Binary::Sub), &[a, b]) => Some(inner(a)? - inner(b)?),
        _ => graph.as_scalar(root).map(|number| number.as_i64().into()),
    }
}
