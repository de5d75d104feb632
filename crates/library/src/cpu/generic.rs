//! The generic schedule: trailing axes become vectors, and leading axes become tasks.

use super::transpose::Transposition;
use super::{Core, MIN_TASK_CYCLES, spread};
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
    let vector_extent = |order: Order| shape::element_count(&order.apply(shape)[shape.len() - order.vector_axes..]);
    let emit = |site: &Site, order: Order| {
        let lanes = core.lanes_within(dtype, &vector_extent(order));
        schedule(site, &order.apply(shape), order.vector_axes, lanes, cycles)?
            .emit(&|index, lanes| body(site, &order.apply(index), lanes));
        Ok(())
    };
    // Joining axes lengthens the vector loop, but pays only where the accesses stay consecutive.
    let cost = |&order: &Order| {
        let length = vector_extent(order).usual().clamp(1, 1 << 20);
        let scattered = core.site.count_scattered(|probe| drop::<Result<()>>(emit(probe, order))) as i64;
        let vectors = super::ceil_div(length, core.lanes_within(dtype, &vector_extent(order)) as i64);
        (8 + cycles.max(4) * vectors + scattered * length * order.vector_axes as i64) * 1024 / length
    };
    let joined = (1..=shape.len()).filter(|&count| count == shape.len() || !shape[shape.len() - count].is(1));
    let is_short = matches!(shape, [.., _, last] if !last.is(1) && last.never_exceeds(core.lane_count(dtype) - 1));
    let swapped = is_short.then_some(Order { vector_axes: 1, swaps: true });
    let candidates = joined.map(|vector_axes| Order { vector_axes, swaps: false }).chain(swapped);
    emit(core.site, candidates.min_by_key(cost).unwrap_or(Order { vector_axes: 0, swaps: false }))
}

#[derive(Clone, Copy)]
struct Order {
    vector_axes: usize,
    /// Whether the last two axes change places, because the last is too short for a vector.
    swaps: bool,
}

impl Order {
    fn apply(self, axes: &[Expr]) -> Vec<Expr> {
        let mut axes = axes.to_vec();
        if let (true, [.., before, last]) = (self.swaps, &mut axes[..]) {
            std::mem::swap(before, last);
        }
        axes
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
