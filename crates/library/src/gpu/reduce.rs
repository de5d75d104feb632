//! Reductions. A team takes each result; where that leaves the device idle, a first kernel reduces parts of each.

use super::estimate::Direction;
use super::teams::TeamShape;
use super::temporary::Temporary;
use super::{Device, ceil_div, kernel};
use crate::collective::Operator;
use crate::fused::{Generated, Job, Summary};
use crate::maths;
use crate::reduced::Reduced;
use graph::{Reduction, Value};
use hardware::Gpu;
use kernel::{Lanes, Mutable, Ty, Val};
use tensor::{DType, Expr, Result, shape};

const LARGEST_TEAM: usize = 512;
/// The loads that a thread has in flight.
const UNROLLED_ROUNDS: i64 = 8;
/// The most that a thread loads before it starts to add.
const EARLY_BYTES: usize = 160;
/// A second kernel costs about as much as this many rounds.
const ROUNDS_WORTH_A_KERNEL: i64 = 48;

pub(super) fn generate(job: &Job, gpu: &Gpu, anchor: Value) -> Result<Vec<Generated>> {
    let (reduced, dtype) = (Reduced::of(job.graph, anchor), job.graph.dtype(anchor));
    let (reduction, [rows, length]) = (reduced.reduction, [reduced.kept, &reduced.sizes].map(shape::element_count));
    let load = |device: &Device, at: &Term| {
        let index =
            reduced.input_index(&shape::unflatten(at.row, reduced.kept), &shape::unflatten(at.step, &reduced.sizes));
        device.site.load_or(reduced.input, &index, at.lanes, at.inside, reduction.identity(dtype))
    };
    let reducer = Reducer { reduction, dtype, rows, length, width: 1, summary: reduced.summary() };
    reducer.generate(
        job,
        gpu,
        reducer.survey(job, gpu, &load),
        &|device, at, totals| device.k.set(&totals[0], reduction.combine(device.k, &totals[0], &load(device, at))),
        &|device, &Outcome { row, lanes, totals, wanted, .. }| {
            device.site.store_where(wanted.clone(), &shape::unflatten(row, reduced.kept), lanes, totals[0].clone());
        },
    )
}

/// `rows` reductions of `length` steps.
#[derive(Clone)]
pub(super) struct Reducer {
    pub reduction: Reduction,
    pub dtype: DType,
    pub rows: Expr,
    pub length: Expr,
    /// How many totals each row has.
    pub width: usize,
    pub summary: Summary,
}

/// One step of one row. Either may differ from lane to lane.
pub(super) struct Term<'a> {
    pub row: &'a Expr,
    pub step: &'a Expr,
    pub lanes: &'a Lanes,
    /// Unless this holds, the step lies past the row's end and must change nothing.
    pub inside: &'a Val,
}

/// A row's totals, which every member of its team has.
pub(super) struct Outcome<'a> {
    part: &'a Expr,
    pub row: &'a Expr,
    pub lanes: &'a Lanes,
    pub totals: &'a [Val],
    /// Whether this thread is the one to store them.
    pub wanted: &'a Val,
}

/// How the terms lie in memory.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub direction: Direction,
    pub lanes: usize,
}

/// Takes a term into a row's totals.
type Add<'a> = &'a dyn Fn(&Device, &Term, &[Mutable]);
type Finish<'a> = &'a dyn Fn(&Device, &Outcome);

impl Reducer {
    /// The layout that suits `load`.
    pub fn survey(&self, job: &Job, gpu: &Gpu, load: &dyn Fn(&Device, &Term) -> Val) -> Layout {
        let inside = &Val::boolean(true);
        Device::inspect(job, gpu, |device| {
            let direction = device.direction(&self.rows, &self.length, &|probe, row, step, lanes| {
                load(probe, &Term { row, step, lanes, inside });
            });
            let is_along = direction == Direction::Along;
            let (extent, other) = if is_along { (&self.length, &self.rows) } else { (&self.rows, &self.length) };
            let widest = device.vector_length(extent, &|probe, lanes, at| {
                let other = &probe.k.counter(other).into();
                let (row, step) = if is_along { (other, at) } else { (at, other) };
                probe.consume(&load(probe, &Term { row, step, lanes, inside }));
            });
            // Lanes across the rows each need their own shuffles, which a small problem would wait for.
            let most = if is_along { i64::MAX } else { (extent * other).usual() / (2 * device.breadth()) };
            Layout { direction, lanes: widest.min(1 << most.clamp(1, 16).ilog2()) }
        })
    }

    pub fn generate(&self, job: &Job, gpu: &Gpu, layout: Layout, add: Add, finish: Finish) -> Result<Vec<Generated>> {
        // Without subgroups, every thread's totals meet in shared memory.
        let room = gpu.block_shared_bytes / 2 / (gpu.block_threads * self.width * self.dtype.computed_as().size());
        let is_bounded = gpu.subgroup.is_none() && layout.direction == Direction::Across;
        let layout =
            if is_bounded { Layout { lanes: layout.lanes.min(1 << room.max(1).ilog2()), ..layout } } else { layout };
        let (team, parts) = Device::inspect(job, gpu, |device| self.divide(device, layout));
        if parts == 1 {
            return Ok(vec![kernel(job, gpu, |device| self.emit(device, layout, team, 1, add, finish))?]);
        }
        let shape = [self.width.into(), parts.into(), self.rows.clone()];
        let partials = Temporary::new(job, self.dtype.computed_as(), &shape);
        let first = kernel(job, gpu, |device| {
            self.emit(device, layout, team, parts, add, &|device, &Outcome { part, row, lanes, totals, wanted }| {
                for (which, total) in totals.iter().enumerate() {
                    let index = [which.into(), part.clone(), row.clone()];
                    device.k.when(wanted.clone(), || partials.store(device, &index, lanes, total));
                }
            })
        })?;
        let summary = Summary::new("join", &[self.rows.clone(), parts.into()], Expr::ZERO);
        let join = Self { length: parts.into(), summary, ..self.clone() };
        let team = TeamShape::across(gpu, ceil_div(parts, 4), LARGEST_TEAM, self.rows.usual());
        let add_partial = |device: &Device, at: &Term, totals: &[Mutable]| {
            for (which, total) in totals.iter().enumerate() {
                let index = [which.into(), at.step.clone(), at.row.clone()];
                let partial = partials.load_or(device, &index, at.lanes, at.inside, &self.identity(1));
                device.k.set(total, self.reduction.combine(device.k, total, &partial));
            }
        };
        let second = kernel(job, gpu, |device| {
            let layout = Layout { direction: Direction::Across, lanes: 1 };
            join.emit(device, layout, team, 1, &add_partial, finish)
        })?;
        Ok(vec![first, second])
    }

    fn identity(&self, lanes: usize) -> Val {
        Val::constant(Ty::new(self.dtype.computed_as(), lanes), self.reduction.identity(self.dtype))
    }

    /// The rows and the steps, with a vector counted as one.
    fn vectors(&self, layout: Layout) -> (Expr, Expr) {
        match layout.direction {
            Direction::Along => (self.rows.clone(), self.length.floor_div(layout.lanes)),
            Direction::Across => (self.rows.floor_div(layout.lanes), self.length.clone()),
        }
    }

    /// The team for a part of a row, and the number of parts.
    fn divide(&self, device: &Device, layout: Layout) -> (TeamShape, i64) {
        let (rows, steps) = self.vectors(layout);
        let (rows, steps) = (rows.usual().max(1), steps.usual().max(1));
        let filling = ceil_div(8 * device.breadth(), rows);
        let team = match layout.direction {
            Direction::Along => {
                let few_rounds = ceil_div(steps, UNROLLED_ROUNDS).max(steps.min(8));
                TeamShape::along(device.gpu, filling.min(ceil_div(steps, 2)).max(few_rounds.min(128)), LARGEST_TEAM)
            }
            Direction::Across => {
                TeamShape::across(device.gpu, filling.min(ceil_div(steps, UNROLLED_ROUNDS)), LARGEST_TEAM, rows)
            }
        };
        let (rounds, idle) = (team.rounds(steps), filling / team.size as i64);
        (team, if rounds < ROUNDS_WORTH_A_KERNEL { 1 } else { idle.min(rounds / UNROLLED_ROUNDS).max(1) })
    }

    fn emit(
        &self,
        device: &Device,
        layout: Layout,
        team: TeamShape,
        parts: i64,
        add: Add,
        finish: Finish,
    ) -> Result<Summary> {
        let (k, (rows, steps), is_along) = (device.k, self.vectors(layout), layout.direction == Direction::Along);
        let (seat, lanes) = (device.team_for_each(&(&rows * parts), team), &Lanes::new(k, layout.lanes));
        let index = device.keep_unflattened(&seat.row, &[parts.into(), rows]);
        let spread =
            |vector: &Expr, has_lanes| if has_lanes { vector * lanes.count + &lanes.var } else { vector.clone() };
        let (part, row) = (&index[0], &spread(&index[1], !is_along));
        let rounds = steps.ceil_div(parts * team.size as i64);
        let (usual, most) = (rounds.usual().max(1), (2 * UNROLLED_ROUNDS / self.width as i64).min(UNROLLED_ROUNDS));
        let unrolled = ceil_div(usual, ceil_div(usual, most));

        device.load_early(EARLY_BYTES, || {
            let totals: Vec<_> = (0..self.width).map(|_| k.mutable(self.identity(lanes.count))).collect();
            k.repeat(rounds.ceil_div(unrolled), |pass| {
                for round in 0..unrolled {
                    let step = ((&pass * parts + part) * unrolled + round) * team.size + seat.team.rank();
                    let inside = &k.keep(Val::index_below(&step, &steps));
                    add(device, &Term { row, step: &spread(&step, is_along), lanes, inside }, &totals);
                }
            });
            let own = |total: &Mutable| {
                if is_along { maths::across_lanes(k, self.reduction.binary(), total) } else { Val::clone(total) }
            };
            let totals = &seat.team.reduce_each(&self.reduction, &totals.iter().map(own).collect::<Vec<_>>());
            let lanes = if is_along { &Lanes::scalar(k) } else { lanes };
            finish(device, &Outcome { part, row, lanes, totals, wanted: &(seat.team.leads() & &seat.owns_row) });
        });
        Ok(self.summary.clone())
    }
}
