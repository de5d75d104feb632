//! Scans. A team goes along its row in rounds. Long rows are cut into parts, whose totals an earlier kernel finds.

use super::estimate::Direction;
use super::reduce::{Layout, Reducer, Term};
use super::rows::index_in;
use super::teams::{Seat, TeamShape};
use super::temporary::Temporary;
use super::{Device, ceil_div, kernel};
use crate::collective::{Operator, Team};
use crate::fused::{Generated, Job, Summary};
use graph::{Op, Reduction, Value};
use hardware::Gpu;
use kernel::{Lanes, Ty, Val};
use tensor::{DType, Expr, Result, shape};

/// The neighbouring elements that a thread takes in a round.
const ITEMS: usize = 4;
const LARGEST_TEAM: usize = 256;
/// A second kernel costs about as much as this many rounds.
const ROUNDS_WORTH_A_KERNEL: i64 = 8;

struct Scan<'a> {
    reduction: Reduction,
    input: Value,
    dtype: DType,
    outer: &'a [Expr],
    length: &'a Expr,
    parts: i64,
    /// A whole number of rounds.
    part_length: Expr,
}

pub(super) fn generate(job: &Job, gpu: &Gpu, anchor: Value) -> Result<Vec<Generated>> {
    let (&Op::Scan(reduction), [outer @ .., length]) = (job.graph.op(anchor), job.graph.shape(anchor)) else {
        unreachable!("dispatched on the operator")
    };
    let (rows, team) =
        (shape::element_count(outer), TeamShape::along(gpu, ceil_div(length.usual(), ITEMS as i64), LARGEST_TEAM));
    let round = (team.size * ITEMS) as i64;
    let rounds = ceil_div(length.usual(), round);
    let idle = 8 * gpu.multiprocessors as i64 / rows.usual().max(1);
    let parts = if rounds < ROUNDS_WORTH_A_KERNEL { 1 } else { idle.clamp(1, rounds / 2) };
    let (input, dtype) = (job.graph.operands(anchor)[0], job.graph.dtype(anchor));
    let scan =
        Scan { reduction, input, dtype, outer, length, parts, part_length: length.ceil_div(parts * round) * round };

    let totals = (parts > 1).then(|| Temporary::new(job, dtype.computed_as(), &[&rows * parts]));
    let mut kernels = totals.as_ref().map_or(Ok(Vec::new()), |totals| scan.find_totals(job, gpu, totals))?;
    kernels.push(kernel(job, gpu, |device| {
        let seat = device.team_for_each(&(&rows * parts), team);
        device.await_inputs();
        let start =
            totals.as_ref().map_or(scan.identity(), |totals| scan.before(device, &seat.team, totals, &seat.row));
        let carry = device.k.mutable(start);
        device.k.repeat(scan.part_length.floor_div(round), |round| {
            let first = (round * team.size + seat.team.rank()) * ITEMS;
            device.k.set(&carry, scan.round(device, &seat, &first, &carry));
            seat.team.sync();
        });
        Ok(Summary::of_rows(job.graph, anchor))
    })?);
    Ok(kernels)
}

impl Scan<'_> {
    fn identity(&self) -> Val {
        Val::constant(Ty::new(self.dtype.computed_as(), 1), self.reduction.identity(self.dtype))
    }

    /// The index of a position in a part, and whether the row reaches it. Parts are numbered through all rows.
    fn place(&self, part: &Expr, within: &Expr, lanes: &Lanes) -> (Vec<Expr>, Val) {
        let position = part.modulo(self.parts) * &self.part_length + within;
        let inside = Val::index_below(position.with(&lanes.var, 0), self.length);
        (index_in(self.outer, &part.floor_div(self.parts), &position), inside)
    }

    /// A vector lies wholly inside a row or outside it.
    fn lanes(&self) -> usize {
        [ITEMS, 2].into_iter().find(|&lanes| self.length.is_multiple_of(lanes as i64)).unwrap_or(1)
    }

    fn find_totals(&self, job: &Job, gpu: &Gpu, totals: &Temporary) -> Result<Vec<Generated>> {
        let (reduction, dtype, length) = (self.reduction, self.dtype, self.part_length.clone());
        let rows = shape::element_count(self.outer) * self.parts;
        let summary = Summary::new(reduction.name(), &[rows.clone(), length.clone()], &rows * &length);
        let layout = Layout { direction: Direction::Along, lanes: self.lanes() };
        Reducer { reduction, dtype, rows, length, width: 1, summary }.generate(
            job,
            gpu,
            layout,
            &|device, &Term { row, step, lanes, inside }, total| {
                let (index, exists) = self.place(row, step, lanes);
                let x = device.site.load_or(self.input, &index, lanes, &(exists & inside), reduction.identity(dtype));
                device.k.set(&total[0], reduction.combine(device.k, &total[0], &x));
            },
            &|device, part| {
                let index = std::slice::from_ref(part.row);
                device.k.when(part.wanted.clone(), || totals.store(device, index, part.lanes, &part.totals[0]));
            },
        )
    }

    /// The total of the row's earlier parts.
    fn before(&self, device: &Device, team: &Team, totals: &Temporary, part: &Expr) -> Val {
        let (k, earlier) = (device.k, part.modulo(self.parts));
        let total = k.mutable(self.identity());
        k.repeat(ceil_div(self.parts, team.size as i64), |round| {
            let other = round * team.size + team.rank();
            let (index, inside) = ([part - &earlier + &other], Val::index_below(&other, &earlier));
            let x = totals.load_or(device, &index, &Lanes::scalar(k), &inside, &self.identity());
            k.set(&total, self.reduction.combine(k, &total, &x));
        });
        team.reduce(&self.reduction, &total)
    }

    /// Scans the thread's items from `first` on, and gives the carry for the next round.
    fn round(&self, device: &Device, seat: &Seat, first: &Expr, carry: &Val) -> Val {
        let (k, lanes) = (device.k, Lanes::new(device.k, self.lanes()));
        let places =
            (0..ITEMS).step_by(lanes.count).map(|at| self.place(&seat.row, &(first + at + &lanes.var), &lanes));
        let places: Vec<_> = places.collect();
        let mut running: Vec<Val> = Vec::new();
        for (index, inside) in &places {
            let x = device.site.load_or(self.input, index, &lanes, inside, self.reduction.identity(self.dtype));
            for x in (0..lanes.count).map(|lane| k.keep(x.lane(lane))) {
                running.push(running.last().map_or(x.clone(), |last| self.reduction.combine(k, last, &x)));
            }
        }
        let (before, carry) = seat.team.scan(&self.reduction, carry, &running[ITEMS - 1]);
        for ((index, inside), own) in places.iter().zip(running.chunks(lanes.count)) {
            let result = self.reduction.combine(k, &before, &k.keep(Val::pack(own.to_vec())));
            k.when(inside & &seat.owns_row, || device.site.store(index, &lanes, result));
        }
        carry
    }
}
