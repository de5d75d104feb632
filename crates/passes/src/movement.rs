//! Shortens the paths along which elements are moved.

use crate::fusion::MOST_PARTS;
use crate::pattern::repeat_on;
use crate::rewrite::{Rewriter, Rule, or_decline};
use graph::{Coordinate, Graph, Op, Value};
use tensor::expr::Atom;
use tensor::{Expr, Result, shape};

pub(crate) const RULES: &[Rule] = &[collapse_chain, read_part_of_concat, flatten_concats, compute_known_indices];

/// Comes after [`RULES`], which would undo it.
pub(crate) const NESTING_RULES: &[Rule] = &[extend_earlier_concat];

/// Index expressions grow with each reshape that they pass.
const LONGEST_CHAIN: usize = 6;

/// A chain of views and reshapes becomes one reshape, or one view if that needs no division.
fn collapse_chain(g: &mut Rewriter, value: Value) -> Result<Option<Value>> {
    let moved = |value: Value| matches!(g.op(value), Op::View(_) | Op::Reshape).then(|| g.operands(value)[0]);
    or_decline!(moved(value).and_then(moved));
    let to = g.shape(value).to_vec();
    let mut index = shape::axes(&to);
    let (position, count) = (shape::flatten(&index, &to), shape::element_count(&to));
    let (mut current, mut shortest) = (value, None);
    for length in 1..=LONGEST_CHAIN {
        let Some(source) = moved(current) else { break };
        let from = g.shape(source);
        index = match g.op(current) {
            Op::View(inner) => inner.iter().map(|at| at.at(&index).recombined()).collect(),
            _ => shape::reshape_index(&index, g.shape(current), from),
        };
        if length > 1 && shape::element_count(from) == count && shape::flatten(&index, from) == position {
            shortest = Some((Op::Reshape, source));
        } else if length > 1 && index.iter().all(is_strided) {
            shortest = Some((Op::View(index.clone()), source));
        }
        current = source;
    }
    let ((op, source), ty) = (or_decline!(shortest), g.ty(value).clone());
    g.add_node(op, &[source], ty).map(Some)
}

/// Whether no axis lies under a division, a minimum or the like.
fn is_strided(at: &Expr) -> bool {
    let is_fixed = |expr: &Expr| !expr.has_indices();
    at.terms().iter().flat_map(|term| &term.factors).all(|atom| match atom {
        Atom::Var(_) => true,
        Atom::Apply(_, a, b) => is_fixed(a) && is_fixed(b),
    })
}

fn read_part_of_concat(g: &mut Rewriter, value: Value) -> Result<Option<Value>> {
    let (Op::View(index), &[whole]) = (g.op(value), g.operands(value)) else { return Ok(None) };
    let &Op::Concat(axis) = g.op(whole) else { return Ok(None) };
    let (mut index, shape) = (index.clone(), g.shape(value).to_vec());
    let parts = g.parts(whole);
    let position = parts.partition_point(|(_, housing)| housing.start.usual() <= index[axis].usual());
    let (part, housing) = &parts[position.saturating_sub(1)];
    index[axis] = &index[axis] - &housing.start;
    index[axis].is_within(&g.shape(*part)[axis]).then(|| g.view(*part, &shape, |_| index)).transpose()
}

/// Without a limit, a long chain of concatenations would take quadratic time.
fn flatten_concats(g: &mut Rewriter, value: Value) -> Result<Option<Value>> {
    let Op::Concat(_) = g.op(value) else { return Ok(None) };
    let is_nested = |part: Value| g.op(part) == g.op(value) && !g.is_shared(part);
    let parts =
        g.operands(value).iter().flat_map(|&part| if is_nested(part) { g.operands(part).to_vec() } else { vec![part] });
    let (parts, shape) = (parts.collect::<Vec<_>>(), g.shape(value).to_vec());
    (parts.len() <= MOST_PARTS).then(|| repeat_on(g, value, &parts, &shape)).transpose()
}

/// Where each concatenation adds a part to the one before, as in a dense block, all can lie within the last.
fn extend_earlier_concat(g: &mut Rewriter, value: Value) -> Result<Option<Value>> {
    let (&Op::Concat(axis), parts) = (g.op(value), g.operands(value)) else { return Ok(None) };
    let (mut earlier, mut taken) = (parts[0], 1);
    for &part in parts.iter().take(parts.len() - 1).skip(1) {
        let mut ty = g.ty(earlier).clone();
        ty.shape[axis] = &ty.shape[axis] + &g.shape(part)[axis];
        let Some(longer) = g.find(Op::Concat(axis), &[earlier, part], ty) else { break };
        (earlier, taken) = (longer, taken + 1);
    }
    let (parts, shape) = ([&[earlier], &parts[taken..]].concat(), g.shape(value).to_vec());
    (taken > 1).then(|| repeat_on(g, value, &parts, &shape)).transpose()
}

/// A gather whose indices are all known to be in range is a view.
fn compute_known_indices(g: &mut Rewriter, value: Value) -> Result<Option<Value>> {
    let (Op::Gather(coordinates), [data, indices @ ..]) = (g.op(value), g.operands(value)) else { return Ok(None) };
    let mut indices = indices.iter();
    let index = coordinates.iter().zip(g.shape(*data)).map(|(coordinate, size)| match coordinate {
        Coordinate::Computed(at) => Some(at.clone()),
        Coordinate::Loaded => {
            let at = known_index(g, *indices.next()?)?;
            let at = if at.range().1 < 0 { at + size } else { at };
            at.is_within(size).then_some(at)
        }
    });
    let (index, data, shape) = (or_decline!(index.collect::<Option<Vec<_>>>()), *data, g.shape(value).to_vec());
    g.view(data, &shape, |_| index).map(Some)
}

fn known_index(g: &Graph, indices: Value) -> Option<Expr> {
    match (g.op(indices), g.op(g.behind_views(indices))) {
        (Op::Iota(element), _) => Some(element.clone()),
        (_, Op::Symbolic(elements)) if elements.len() == 1 => Some(elements[0].clone()),
        _ => g.as_scalar(indices).map(|index| index.as_i64().into()),
    }
}
