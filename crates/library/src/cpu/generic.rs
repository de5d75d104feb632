//! The generic schedule: trailing axes become vectors, and leading axes become tasks.

use super::transpose::Transposition;
use super::{Core, MIN_TASK_CYCLES, spread, with_last};
use crate::fused::{Site, Summary};
use graph::{Op, Value};
use kernel::{Lanes, Schedule, Val};
use tensor::{DType, Expr, Result, shape};

/// To copy a vector of an input, such as a decoder's past, which no cache is likely to hold.
const COLD_CYCLES: i64 = 16;

pub(super) type Element<'a> = &'a dyn Fn(&Site, &[Expr], &Lanes) -> Val;
type Body<'a> = &'a dyn Fn(&Site, &[Expr], &Lanes);

/// Stores `element` at every index of `shape`.
pub(super) fn map(core: &Core, value: Value, shape: &[Expr], element: Element) -> Result<Summary> {
    let steps = core.site.count_steps(|probe| drop(element(probe, &shape::axes(shape), &Lanes::scalar(&probe.k))));
    let is_input = matches!(core.graph.op(core.graph.behind_views(value)), Op::Input(_));
    let (dtype, cycles) = (core.graph.dtype(value), steps as i64 / 2 + if is_input { COLD_CYCLES } else { 3 });
    match Transposition::find(core, dtype, shape, element) {
        Some(transposition) => transposition.generate(cycles),
        None => {
            run(core, dtype, shape, cycles, &|site, index, lanes| site.store(index, lanes, element(site, index, lanes)))
        }
    }?;
    Ok(Summary::of_map(shape))
}

/// Calls `body` for every index of `shape`, for some twice. `cycles` estimates one call.
pub(super) fn run(core: &Core, dtype: DType, shape: &[Expr], cycles: i64, body: Body) -> Result<()> {
    let vector_extent = |order: &Order| shape::element_count(&order.loops[order.loops.len() - order.vector_axes..]);
    let emit = |site: &Site, order: &Order| {
        let lanes = core.lanes_within(dtype, &vector_extent(order));
        schedule(site, &order.loops, order.vector_axes, lanes, cycles)?
            .emit(&|rounds, lanes| body(site, &order.index(rounds), lanes));
        Ok(())
    };
    let try_out = |probe: &Site, order: &Order| drop::<Result<()>>(emit(probe, order));
    // Joining axes lengthens the vector loop, but pays only where the accesses stay consecutive.
    let cost = |order: &Order| {
        let length = vector_extent(order).usual().clamp(1, 1 << 20);
        let scattered = core.site.count_scattered(|probe| try_out(probe, order)) as i64;
        let vectors = super::ceil_div(length, core.lanes_within(dtype, &vector_extent(order)) as i64);
        (8 + cycles.max(4) * vectors + scattered * length * order.vector_axes as i64) * 1024 / length
    };
    let joined = |vector_axes| Order { loops: shape.to_vec(), vector_axes, change: Change::None };
    let counts = (1..=shape.len()).filter(|&count| count == shape.len() || !shape[shape.len() - count].is(1));
    let mut candidates: Vec<_> = counts.map(joined).collect();
    if let [outer @ .., before, last] = shape
        && !last.is(1)
        && last.never_exceeds(core.lane_count(dtype) - 1)
    {
        let loops = [outer, &[last.clone(), before.clone()]].concat();
        candidates.push(Order { loops, vector_axes: 1, change: Change::Swap });
    }
    if let [outer @ .., last] = shape {
        let cut = |period: Expr| Some([outer, &[last.exact_div(&period)?, period]].concat());
        let cuts = core.site.periods(|probe| try_out(probe, &joined(1))).into_iter().filter_map(cut);
        candidates.extend(cuts.map(|loops| Order { loops, vector_axes: 1, change: Change::Cut }));
    }
    emit(core.site, &candidates.into_iter().min_by_key(cost).unwrap_or(joined(0)))
}

struct Order {
    loops: Vec<Expr>,
    vector_axes: usize,
    change: Change,
}

/// How the last two loops differ from the axes.
enum Change {
    None,
    /// They change places, because the last axis is too short for a vector.
    Swap,
    /// They share the last axis, whose accesses are consecutive only within a period.
    Cut,
}

impl Order {
    fn index(&self, rounds: &[Expr]) -> Vec<Expr> {
        match (&self.change, rounds, &self.loops[..]) {
            (Change::Swap, [outer @ .., last, before], _) => [outer, &[before.clone(), last.clone()]].concat(),
            (Change::Cut, [outer @ .., run, within], [.., period]) => with_last(outer, &(run * period + within)),
            _ => rounds.to_vec(),
        }
    }
}

fn schedule<'a>(site: &'a Site, shape: &[Expr], vector_axes: usize, lanes: usize, cycles: i64) -> Result<Schedule<'a>> {
    let mut schedule = Schedule::new(&site.k, shape);
    let axes = schedule.loops();
    let (outer, inner) = axes.split_at(shape.len() - vector_axes);
    let (rows, row) = (schedule.fuse(outer)?, schedule.fuse(inner)?);
    let vectors = schedule.vectorize(row, lanes)?;
    schedule.reorder(&[rows, vectors])?;
    let row_cycles = schedule.extent(vectors).usual().saturating_mul(cycles);
    if row_cycles < 2 * MIN_TASK_CYCLES && !schedule.extent(rows).is(1) {
        spread(&mut schedule, rows, row_cycles)?;
    } else {
        let (pieces, _) = schedule.split(vectors, super::grain(schedule.extent(vectors).usual(), cycles))?;
        let tasks = schedule.fuse(&[rows, pieces])?;
        schedule.parallel(tasks)?;
    }
    Ok(schedule)
}
