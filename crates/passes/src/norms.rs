//! Spells out the norms that a template, which gives each row to one thread or block, would serve badly.
//!
//! Those are instance and group norms of channels-last images, whose rows lie scattered, and a few very long rows.
//! Their reductions and elementwise operators then run in the order of memory, and on the whole device.

use crate::layout::{compute_in_memory_order, preferred_order};
use crate::pattern::{inverse, repeat_on};
use crate::rewrite::{Rewriter, or_decline};
use graph::{Binary, Builder, Op, Reduction, Unary, Value};
use tensor::{Expr, Result, shape};

const FEW_ROWS: i64 = 7;
const LONG_ROW: i64 = 16_384;

/// The elements of a tensor that share their statistics.
struct Rows {
    whole_axes: Vec<usize>,
    /// The last axis, if runs of this many positions along it share them too.
    run: Option<Expr>,
    length: Expr,
}

pub(crate) fn spell_out_norm(g: &mut Rewriter, value: Value) -> Result<Option<Value>> {
    let (&Op::Normalize { centered, epsilon }, &[operand]) = (g.op(value), g.operands(value)) else { return Ok(None) };
    let (shape, dtype) = (g.shape(value).to_vec(), g.dtype(value));
    let image = if *g.op(operand) == Op::Reshape { g.operands(operand)[0] } else { operand };
    let (length, outer) = or_decline!(shape.split_last());
    let (x, order, rows) = match scattered_rows(g, image, length) {
        Some((order, rows)) => (g.transpose(image, &order)?, order, rows),
        None if shape::element_count(outer).never_exceeds(FEW_ROWS) && length.usual() >= LONG_ROW => {
            let rows = Rows { whole_axes: vec![outer.len()], run: None, length: length.clone() };
            (operand, (0..shape.len()).collect(), rows)
        }
        None => return Ok(None),
    };
    let x = g.cast(x, dtype.computed_as())?;
    // Each reader gets a difference of its own, since a shared one would be stored.
    let (deviation, opposite) = match centered.then(|| rows.mean(g, x)).transpose()? {
        Some(mean) => (g.sub(x, mean)?, g.sub(mean, x)?),
        None => (x, x),
    };
    let squares = g.mul(opposite, opposite)?;
    let variance = rows.mean(g, squares)?;
    let spread = g.binary_with(Binary::Add, variance, epsilon).and_then(|sum| g.unary(Unary::Sqrt, sum))?;
    let one = g.scalar(dtype.computed_as(), 1);
    let result = g.div(one, spread).and_then(|factor| g.mul(deviation, factor))?;
    let result = g.cast(result, dtype).and_then(|result| g.transpose(result, &inverse(&order)))?;
    g.reshape(result, &shape).map(Some)
}

/// A group norm scales its rows before it reshapes them back, and the two reshapes should meet.
pub(crate) fn compute_before_grouping(g: &mut Rewriter, value: Value) -> Result<Option<Value>> {
    let operands = g.operands(value).to_vec();
    let mut varying = operands.iter().copied().filter(|&x| !g.facts(g.behind_views(x)).is_constant);
    let (Some(flat), None, true) = (varying.next(), varying.next(), g.op(value).is_elementwise()) else {
        return Ok(None);
    };
    let (Op::Reshape, &[image]) = (g.op(flat), g.operands(flat)) else { return Ok(None) };
    let [_, _, length] = g.shape(flat) else { return Ok(None) };
    or_decline!(scattered_rows(g, image, length));
    let (shape, wanted) = (g.shape(image).to_vec(), g.shape(value).to_vec());
    let operands = operands.iter().map(|&x| g.reshape(x, &shape)).collect::<Result<Vec<_>>>()?;
    let result = repeat_on(g, value, &operands, &shape)?;
    let result = compute_in_memory_order(g, result)?.unwrap_or(result);
    g.reshape(result, &wanted).map(Some)
}

/// If the last `length` elements of a channels-last image are no neighbours: its order in memory, and its rows in that.
fn scattered_rows(g: &Rewriter, image: Value, length: &Expr) -> Option<(Vec<usize>, Rows)> {
    let (order, sizes) = (preferred_order(g, &[image])?, g.shape(image));
    let channels = order[order.len() - 1];
    if sizes[channels].is(1) || shape::element_count(&sizes[channels + 1..]).is(1) {
        return None;
    }
    let run = length.exact_div(&shape::element_count(&sizes[channels + 1..]))?;
    sizes[channels].exact_div(&run).filter(|_| run.as_const().is_some_and(|run| run > 0))?;
    let whole_axes = (0..order.len()).filter(|&at| order[at] > channels).collect();
    Some((order, Rows { whole_axes, run: (!run.is(1)).then_some(run), length: length.clone() }))
}

impl Rows {
    /// It broadcasts to `x`. Every channel has a copy of its group's, so that it loads as a vector.
    fn mean(&self, g: &mut Builder, x: Value) -> Result<Value> {
        let mut sums = g.reduce(Reduction::Sum, x, &self.whole_axes)?;
        let (shape, last) = (g.shape(sums).to_vec(), g.rank(sums) - 1);
        match &self.run {
            None => {}
            Some(run) if *run == shape[last] => sums = g.reduce(Reduction::Sum, sums, &[last])?,
            Some(run) => {
                let in_group = |at: &[Expr]| [&at[..last], &[at[last].floor_div(run) * run + &at[last + 1]]].concat();
                let groups = g.view(sums, &[&shape[..], std::slice::from_ref(run)].concat(), in_group)?;
                sums = g.reduce(Reduction::Sum, groups, &[last + 1]).and_then(|sums| g.reshape(sums, &shape))?;
            }
        }
        let count = g.symbolic(&[], vec![self.length.clone()])?;
        let dtype = g.dtype(x);
        g.cast(count, dtype).and_then(|count| g.div(sums, count))
    }
}
