//! Recognises a causal mask.

use graph::{Graph, Mask, Value};
use tensor::{Expr, Scalar, shape};

/// Added to a score or put in its place, this leaves no weight beside a key that is seen.
const HIDING: f64 = -1e4;

/// Whether the mask lets query `i` see just the keys up to `i`, in every head.
pub(super) fn is_causal(graph: &Graph, kind: Mask, mask: Value) -> bool {
    let at = shape::axes(graph.shape(mask));
    let [.., query, key] = &at[..] else { return false };
    if matches!(kind, Mask::Keep { otherwise } if otherwise.as_f64() > HIDING) {
        return false;
    }
    let (root, index) = behind_views(graph, mask, at.clone());
    let margins = graph.margins(mask, &at);
    if margins.are_exact && margins.exprs == [query - key] {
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
    while let Some(inner) = graph.operand_index(value, &index) {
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
