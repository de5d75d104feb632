//! Reductions, in a fixed order.

use super::split::{Span, Split};
use super::{CHAINS, Core, generic, tasks_for, with_last};
use crate::fused::{Generated, Job, Site, Summary};
use crate::maths;
use crate::reduced::Reduced;
use graph::{Reduction, Value};
use hardware::Cpu;
use kernel::{Builder, Lanes, Mutable, Ty, Val};
use tensor::{DType, Expr, Result, shape};

/// A part of a reduction has at least this many steps, to pay for storing its result.
const LEAST_STEPS: i64 = 64;

/// One kernel, or two where tasks share a long reduction.
pub(super) fn generate(job: &Job, cpu: &Cpu, anchor: Value) -> Result<Vec<Generated>> {
    let (problem, mut unfinished) = (Reduced::of(job.graph, anchor), None);
    let first = Core::generate(job, cpu, |core| {
        // Vectors run along whichever axes lie consecutively in memory: the reduced ones, all or the last, or the kept.
        unfinished = Some(match (1..=problem.sizes.len()).rev().find(|&inner| has_rows(core, &problem, inner)) {
            Some(inner) => along_rows(core, &problem, anchor, inner),
            None => along_results(core, &problem, anchor),
        }?);
        Ok(problem.summary())
    })?;
    unfinished.expect("the template ran").finish(job, cpu, first)
}

/// Whether so many of the last reduced axes lie consecutively.
fn has_rows(core: &Core, problem: &Reduced, inner: usize) -> bool {
    let ((outer, row), lanes) = (problem.sizes.split_at(problem.sizes.len() - inner), Lanes::new(core.k, 2));
    let position = Expr::from(core.k.counter(&shape::element_count(&problem.sizes))) * 2 + &lanes.var;
    let at = [vec![Expr::ZERO; outer.len()], shape::unflatten(&position, row)].concat();
    let index = problem.input_index(&vec![Expr::ZERO; problem.kept.len()], &at);
    shape::element_count(row).usual() >= 4
        && core.site.count_scattered(|probe| drop(probe.load(problem.input, &index, &lanes))) == 0
}

/// Cuts `steps`, so that with the `blocks` of results they make as many tasks as the work deserves.
fn split(core: &Core, problem: &Reduced, anchor: Value, steps: i64, blocks: &[Expr]) -> Split {
    let elements = shape::element_count(&[problem.kept, &problem.sizes].concat()).usual();
    let tasks = tasks_for(elements / 8) / shape::element_count(blocks).usual().max(1);
    // Two parts would hardly pay for the second kernel.
    let parts = Some(tasks.min(steps / LEAST_STEPS)).filter(|&parts| parts > 2).unwrap_or(1);
    Split::new(core.site.job, anchor, parts, problem.reduction)
}

fn along_rows(core: &Core, problem: &Reduced, anchor: Value, inner: usize) -> Result<Split> {
    let (k, dtype, (outer, row)) =
        (core.k, core.graph.dtype(anchor), problem.sizes.split_at(problem.sizes.len() - inner));
    let (length, lanes) = (shape::element_count(row), core.lane_count(dtype));
    let split = split(core, problem, anchor, length.usual() / lanes as i64, problem.kept);
    let cycles = 16 + shape::element_count(&problem.sizes).usual() / split.parts / 4;
    core.parallel(&with_last(problem.kept, &split.parts.into()), cycles, &|at| {
        let (kept, part) = (&at[..problem.kept.len()], &at[problem.kept.len()]);
        let (span, total) = (split.span(k, &length, part), Accumulator::new(k, problem.reduction, dtype, lanes));
        k.nest(outer, &|outer| {
            total.add_row(&span.length, &|lanes, position| {
                let reduced = [outer, &shape::unflatten(&(&span.first + position), row)].concat();
                core.site.load(problem.input, &problem.input_index(kept, &reduced), lanes)
            });
        });
        split.store(core.site, part, kept, &Lanes::scalar(k), total.across_lanes());
    })?;
    Ok(split)
}

/// The results along the last kept axis lie side by side, so parts make better tasks than they do.
fn along_results(core: &Core, problem: &Reduced, anchor: Value) -> Result<Split> {
    let (dtype, count, kept) = (core.graph.dtype(anchor), shape::element_count(&problem.sizes), problem.kept);
    let last = kept.iter().rposition(|size| !size.is(1)).unwrap_or(0);
    let split = split(core, problem, anchor, count.usual(), &kept[..last]);
    let reduce = |site: &Site, span: &Span, part: &Expr, index: &[Expr], lanes: &Lanes| {
        let total = Accumulator::new(&site.k, problem.reduction, dtype, lanes.count);
        total.add_each(&span.length, &|position| {
            let reduced = shape::unflatten(&(&span.first + position), &problem.sizes);
            site.load(problem.input, &problem.input_index(index, &reduced), lanes)
        });
        split.store(site, part, index, lanes, total.by_lane());
    };
    if split.parts == 1 {
        let whole = |site: &Site, index: &[Expr], lanes: &Lanes| {
            reduce(site, &Span::whole(&count), &Expr::ZERO, index, lanes);
        };
        return generic::run(core, dtype, kept, 4 + 2 * count.usual(), &whole).map(|()| split);
    }
    let at = core.task_in(&with_last(&kept[..last], &split.parts.into()));
    let span = split.span(core.k, &count, &at[last]);
    core.for_vectors(dtype, &kept[last], |lanes, position| {
        let index = [&with_last(&at[..last], position)[..], &vec![Expr::ZERO; kept.len() - last - 1]].concat();
        reduce(core.site, &span, &at[last], &index, lanes);
    });
    Ok(split)
}

pub(super) struct Accumulator<'a> {
    k: &'a Builder,
    op: graph::Binary,
    identity: Val,
    chains: Vec<Mutable>,
}

impl<'a> Accumulator<'a> {
    pub fn new(k: &'a Builder, reduction: Reduction, dtype: DType, lanes: usize) -> Self {
        let identity = Val::constant(Ty::new(dtype.computed_as(), lanes), reduction.identity(dtype));
        Self { k, op: reduction.binary(), chains: (0..CHAINS).map(|_| k.mutable(identity.clone())).collect(), identity }
    }

    fn add(&self, chain: i64, value: &Val) {
        let chain = &self.chains[chain as usize];
        self.k.set(chain, maths::binary(self.k, self.op, chain, value));
    }

    /// Takes in `count` vectors.
    fn add_each(&self, count: &Expr, vector: &dyn Fn(&Expr) -> Val) {
        let rounds = count.floor_div(CHAINS);
        self.k.repeat(&rounds, |round| {
            self.k.interleave(0..CHAINS, |chain| self.add(chain, &vector(&(&round * CHAINS + chain))));
        });
        self.k.range(rounds * CHAINS, count, |at| self.add(0, &vector(&at)));
    }

    /// Takes in each of `length` elements exactly once.
    pub fn add_row(&self, length: &Expr, elements: &dyn Fn(&Lanes, &Expr) -> Val) {
        let lanes = Lanes::new(self.k, self.identity.lanes());
        let whole = length.floor_div(lanes.count);
        self.add_each(&whole, &|vector| elements(&lanes, &(vector * lanes.count + &lanes.var)));
        self.k.when(Val::index_below(&whole * lanes.count, length), || {
            let (lanes, position) = lanes.exact(&whole, length);
            self.add(1, &lanes.masked(&elements(&lanes, &position), self.identity.clone()));
        });
    }

    fn by_lane(&self) -> Val {
        let pair = |at: usize| maths::binary(self.k, self.op, &self.chains[at], &self.chains[at + 1]);
        maths::binary(self.k, self.op, &pair(0), &pair(2))
    }

    pub fn across_lanes(&self) -> Val {
        maths::across_lanes(self.k, self.op, &self.by_lane())
    }
}

/// Reduces a row of `length` elements to a scalar.
pub(super) fn row(
    core: &Core,
    reduction: Reduction,
    dtype: DType,
    length: &Expr,
    elements: &dyn Fn(&Lanes, &Expr) -> Val,
) -> Val {
    let total = Accumulator::new(core.k, reduction, dtype, core.lane_count(dtype));
    total.add_row(length, elements);
    total.across_lanes()
}

/// Runs `body` on each row along the anchor's last axis, giving it the full index of a position in the row.
pub(super) fn for_rows(core: &Core, anchor: Value, cycles_per_vector: i64, body: &dyn Fn(&Row)) -> Result<Summary> {
    let shape = core.graph.shape(core.graph.operands(anchor)[0]);
    let (length, outer) = (&shape[shape.len() - 1], &shape[..shape.len() - 1]);
    let cycles = 60 + length.usual().saturating_mul(cycles_per_vector) / 8;
    core.parallel(outer, cycles, &|outer| body(&Row { outer, length }))?;
    Ok(Summary::of_rows(core.graph, anchor))
}

pub(super) struct Row<'a> {
    outer: &'a [Expr],
    pub length: &'a Expr,
}

impl Row<'_> {
    pub fn at(&self, position: &Expr) -> Vec<Expr> {
        with_last(self.outer, position)
    }
}
