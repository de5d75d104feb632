//! Keeps what follows a convolution channels-last.
//!
//! A node that reads a transposed channels-last value is computed in that value's order and transposed afterwards.
//! The transposition thus travels down the graph until it cancels the one before the next convolution. One that is
//! left over there is lifted above the nodes that compute the convolution's input, so that they write it in order.

use crate::fusion::MOST_PARTS;
use crate::norms::{compute_before_grouping, spell_out_norm};
use crate::pattern::{inverse, permuted, repeat_on};
use crate::rewrite::{Rewriter, Rule, or_decline};
use graph::{Coordinate, Graph, Op, Type, Value};
use std::cmp::Reverse;
use std::ops::Range;
use tensor::expr::Name;
use tensor::{Expr, Result, shape};

pub(crate) const RULES: &[Rule] = &[
    compute_in_memory_order,
    reshape_in_memory_order,
    prepare_input_in_order,
    spell_out_norm,
    compute_before_grouping,
];

/// For the transpositions that [`RULES`] could not cancel.
pub(crate) const LIFT_RULES: &[Rule] = &[transpose_before_enlarging];

/// Puts a bias, an activation or a residual directly after its product, where it fuses.
pub(crate) const SINK_RULES: &[Rule] = &[compute_in_shape_of_product, compute_in_parts];

/// The value's axes, outermost in memory first, and how many of them are not mere guesses.
fn memory_order(g: &Graph, value: Value) -> (Vec<usize>, usize) {
    let (rank, to) = (g.rank(value), g.shape(value));
    let Op::View(index) = g.op(value) else { return ((0..rank).collect(), to.iter().filter(|dim| !dim.is(1)).count()) };
    let place = |axis: usize| {
        index.iter().enumerate().find_map(|(source, at)| {
            let var = at.vars().into_iter().find(|var| *var.name() == Name::Axis(axis))?;
            Some((source, Reverse(at.linear_in(&var).map_or(0, |(_, stride)| stride.usual().saturating_abs()))))
        })
    };
    let mut places: Vec<_> = (0..rank).map(place).collect();
    let known = places.iter().flatten().count();
    // An axis that is never read takes the place of a source axis that is never stepped along.
    let mut vacant = (0..index.len()).filter(|&source| !index[source].has_indices());
    if index.len() == rank {
        places
            .iter_mut()
            .filter(|place| place.is_none())
            .for_each(|place| *place = vacant.next().map(|at| (at, Reverse(0))));
    }
    (sorted_where_known(&places), known)
}

/// The order that sorts the axes that have a key, and leaves the others where they are.
fn sorted_where_known<K: Ord + Copy>(keys: &[Option<K>]) -> Vec<usize> {
    let mut sorted: Vec<_> = (0..keys.len()).filter(|&axis| keys[axis].is_some()).collect();
    sorted.sort_by_key(|&axis| keys[axis]);
    let mut sorted = sorted.into_iter();
    (0..keys.len()).map(|axis| keys[axis].and_then(|_| sorted.next()).unwrap_or(axis)).collect()
}

/// The order of the most telling channels-last value, unless it is the one that they already have.
pub(crate) fn preferred_order(g: &Rewriter, values: &[Value]) -> Option<Vec<usize>> {
    let candidates = values.iter().rev().filter(|&&x| g.facts(x).is_channels_last);
    let orders = candidates.map(|&x| (memory_order(g, x), g.facts(g.behind_views(x)).product));
    let ((order, _), _) = orders.max_by_key(|&((_, known), product)| (known, product))?;
    (!order.is_sorted()).then_some(order)
}

/// The operands that decide a node's order, if it can be computed in any.
fn leaders(g: &Graph, value: Value) -> Option<&[Value]> {
    let operands = g.operands(value);
    match g.op(value) {
        Op::Concat(_) | Op::Reduce { .. } => Some(operands),
        Op::Pad(_) | Op::Gather(_) => (g.rank(operands[0]) == g.rank(value)).then(|| &operands[..1]),
        op => op.is_elementwise().then_some(operands),
    }
}

pub(crate) fn compute_in_memory_order(g: &mut Rewriter, value: Value) -> Result<Option<Value>> {
    let order = or_decline!(leaders(g, value).and_then(|leaders| preferred_order(g, leaders)));
    let result = compute_transposed(g, value, &order, 0)?;
    g.transpose(result, &inverse(&order)).map(Some)
}

/// How many nodes a transposition is lifted above.
const HIGHEST_LIFT: usize = 8;

/// Where nothing upstream is channels-last, as after an input, the nodes before a window adopt its order.
fn prepare_input_in_order(g: &mut Rewriter, value: Value) -> Result<Option<Value>> {
    or_decline!(matches!(g.op(value), Op::Conv { .. } | Op::Pool { .. }).then_some(()));
    let (mut operands, shape) = (g.operands(value).to_vec(), g.shape(value).to_vec());
    let (Op::View(index), &[source]) = (g.op(operands[0]), g.operands(operands[0])) else { return Ok(None) };
    let axis_read = |at: &Expr| {
        at.vars().iter().filter_map(|var| if let Name::Axis(axis) = var.name() { Some(*axis) } else { None }).max()
    };
    let order = g.as_permutation(operands[0]);
    let order = order.unwrap_or_else(|| sorted_where_known(&index.iter().map(axis_read).collect::<Vec<_>>()));
    let (index, seen_as) = (permuted(index, &order), g.shape(operands[0]).to_vec());
    let source = transpose_early(g, source, &order, HIGHEST_LIFT)?;
    operands[0] = g.view(source, &seen_as, |_| index)?;
    repeat_on(g, value, &operands, &shape).map(Some)
}

/// A channels-last image that is enlarged on its way out, as a segmentation is, changes its order while it is small.
fn transpose_before_enlarging(g: &mut Rewriter, value: Value) -> Result<Option<Value>> {
    let (order, source) = (or_decline!(g.as_permutation(value)), g.operands(value)[0]);
    let is_moved = order.last() != Some(&(order.len() - 1)) && g.facts(source).is_channels_last;
    let is_lifted = is_moved && !g.is_shared(source) && is_enlarged(g, source, HIGHEST_LIFT);
    is_lifted.then(|| compute_transposed(g, source, &order, HIGHEST_LIFT)).transpose()
}

/// Whether elementwise operators compute the value from nothing but gathers that give more than they take from.
fn is_enlarged(g: &Rewriter, value: Value, depth: usize) -> bool {
    let count = |x: Value| g.ty(x).element_count().usual();
    match g.op(value) {
        Op::Gather(_) => leaders(g, value).is_some_and(|data| count(data[0]) < count(value)),
        op if op.is_elementwise() && depth > 0 => {
            let mut large = g.operands(value).iter().filter(|&&x| g.broadcast_axes(x).is_empty()).peekable();
            large.peek().is_some() && large.all(|&x| is_enlarged(g, x, depth - 1))
        }
        _ => false,
    }
}

fn transpose_early(g: &mut Rewriter, value: Value, order: &[usize], lift: usize) -> Result<Value> {
    let facts = g.facts(value);
    // The taps of the next axis's interpolation all read it, and all in the new order.
    let is_shared = g.is_shared(value) && !is_enlarged(g, value, lift);
    if lift == 0 || leaders(g, value).is_none() || is_shared || facts.is_constant || facts.product.is_some() {
        return g.transpose(value, order);
    }
    compute_transposed(g, value, order, lift - 1)
}

/// The transposed value, from its transposed operands.
fn compute_transposed(g: &mut Rewriter, value: Value, order: &[usize], lift: usize) -> Result<Value> {
    let (op, operands) = (g.op(value), g.operands(value));
    let (back, shape, mut operands) = (inverse(order), permuted(g.shape(value), order), operands.to_vec());
    let old_axes = permuted(&shape::axes(&shape), &back);
    let op = match op {
        Op::Concat(axis) => Op::Concat(back[*axis]),
        Op::Reduce { reduction, axes } => Op::Reduce {
            reduction: *reduction,
            axes: (0..order.len()).filter(|&at| axes.contains(&order[at])).collect(),
        },
        Op::Pad(index) => Op::Pad(order.iter().map(|&axis| index[axis].at(&old_axes)).collect()),
        Op::Gather(coordinates) => {
            let loaded_up_to =
                |axis: usize| coordinates[..=axis].iter().filter(|&at| *at == Coordinate::Loaded).count();
            let loaded = order.iter().filter(|&&axis| coordinates[axis] == Coordinate::Loaded);
            operands = [0].into_iter().chain(loaded.map(|&axis| loaded_up_to(axis))).map(|at| operands[at]).collect();
            let moved = order.iter().map(|&axis| match &coordinates[axis] {
                Coordinate::Computed(at) => Coordinate::Computed(at.at(&old_axes)),
                Coordinate::Loaded => Coordinate::Loaded,
            });
            Op::Gather(moved.collect())
        }
        _ => op.clone(),
    };
    for operand in &mut operands {
        if g.rank(*operand) == order.len() {
            *operand = transpose_early(g, *operand, order, lift)?;
        }
    }
    let ty = Type::new(g.dtype(value), shape);
    g.add_node(op, &operands, ty)
}

/// Splits and merges axes where they lie in memory, as for a channel shuffle or a flattened image.
fn reshape_in_memory_order(g: &mut Rewriter, value: Value) -> Result<Option<Value>> {
    let (Op::Reshape, &[x]) = (g.op(value), g.operands(value)) else { return Ok(None) };
    let depth = inverse(&or_decline!(preferred_order(g, &[x])));
    let (from, to) = (g.shape(x), g.shape(value).to_vec());
    let mut runs = matching_runs(from, &to);
    runs.sort_by_key(|(axes, _)| axes.clone().filter(|&axis| !from[axis].is(1)).map(|axis| depth[axis]).max());
    let before: Vec<_> = runs.iter().flat_map(|(axes, _)| axes.clone()).collect();
    let after: Vec<_> = runs.iter().flat_map(|(_, axes)| axes.clone()).collect();
    let moved = g.transpose(x, &before)?;
    let reshaped = g.reshape(moved, &permuted(&to, &after))?;
    g.transpose(reshaped, &inverse(&after)).map(Some)
}

/// Cuts both shapes into runs of axes with equal numbers of elements.
fn matching_runs(from: &[Expr], to: &[Expr]) -> Vec<(Range<usize>, Range<usize>)> {
    let (mut runs, mut start, mut done) = (Vec::new(), 0, 0);
    for end in 1..from.len() {
        let count = shape::element_count(&from[start..end]);
        let stop = (done + 1..to.len()).find(|&stop| shape::element_count(&to[done..stop]) == count);
        if let Some(stop) = stop {
            runs.push((start..end, done..stop));
            (start, done) = (end, stop);
        }
    }
    runs.push((start..from.len(), done..to.len()));
    runs
}

fn compute_in_shape_of_product(g: &mut Rewriter, value: Value) -> Result<Option<Value>> {
    if !g.op(value).is_elementwise() {
        return Ok(None);
    }
    let behind = |x: Value| {
        let is_movable = g.is_reshape(x) || g.as_permutation(x).is_some() && !g.is_shared(g.operands(x)[0]);
        if is_movable { g.operands(x)[0] } else { x }
    };
    let mut operands = g.operands(value).to_vec();
    let latest = operands.iter().filter_map(|&x| Some((g.facts(behind(x)).product?, behind(x) == x, x))).max();
    let (_, _, leader) = or_decline!(latest.filter(|&(_, is_direct, _)| !is_direct));
    let shape = g.shape(behind(leader)).to_vec();
    let back = g.as_permutation(leader).map(|order| inverse(&order));
    for operand in &mut operands {
        *operand = match &back {
            Some(back) => g.transpose(*operand, back)?,
            None => g.reshape(*operand, &shape)?,
        };
    }
    let (result, wanted) = (repeat_on(g, value, &operands, &shape)?, g.shape(value).to_vec());
    match back {
        Some(back) => g.transpose(result, &inverse(&back)).map(Some),
        None => g.reshape(result, &wanted).map(Some),
    }
}

/// An operator on a concatenation and constants moves into the parts, if at most one of them needs a kernel for it.
fn compute_in_parts(g: &mut Rewriter, value: Value) -> Result<Option<Value>> {
    let operands = g.operands(value).to_vec();
    let mut varying = operands.iter().copied().filter(|&x| !g.facts(g.behind_views(x)).is_constant);
    let (Some(whole), None, true) = (varying.next(), varying.next(), g.op(value).is_elementwise()) else {
        return Ok(None);
    };
    let (&Op::Concat(axis), parts) = (g.op(whole), g.operands(whole)) else { return Ok(None) };
    let is_apart = |&&part: &&Value| g.is_shared(part) || matches!(g.op(part), Op::Input(_));
    let follows_product = parts.iter().any(|&part| g.facts(g.behind_views(part)).product.is_some());
    if g.is_shared(whole) || parts.len() > MOST_PARTS || !follows_product || parts.iter().filter(is_apart).count() > 1 {
        return Ok(None);
    }
    let mut results = Vec::new();
    for (part, housing) in g.parts(whole).iter() {
        let shape = g.shape(*part).to_vec();
        let cut = |&x: &Value| if x == whole { Ok(*part) } else { g.slice(x, axis, &housing.start, &shape[axis], 1) };
        let operands = operands.iter().map(cut).collect::<Result<Vec<_>>>()?;
        let result = repeat_on(g, value, &operands, &shape)?;
        results.push(compute_in_shape_of_product(g, result)?.unwrap_or(result));
    }
    g.concat(&results, axis).map(Some)
}
