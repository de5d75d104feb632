//! Scatters, with the result of applying the updates in order.
//!
//! Updates that differ along an independent axis never meet, so threads take those axes. A thread goes through the
//! others in order if they are short. Otherwise the updates are sorted by target, and a thread takes each target.

use super::{Device, generic, kernel};
use crate::fused::{Generated, Job, Summary};
use crate::primitives::{Shop, Sorting};
use graph::{Coordinate, Graph, Op, Order, Value};
use hardware::Gpu;
use kernel::Val;
use tensor::{DType, Expr, Result, Shape, shape};

/// Sorting costs about as much as this many updates one after another.
const MOST_SERIAL_UPDATES: i64 = 32;

/// The updates' axes, in two shapes of the updates' rank whose sizes are 1 where the other's are not.
struct Axes {
    independent: Shape,
    ordered: Shape,
    /// `independent`, less the axes along which the same updates meet.
    distinct: Shape,
}

impl Axes {
    fn of(graph: &Graph, anchor: Value, coordinates: &[Coordinate]) -> Self {
        let operands = graph.operands(anchor);
        let sizes = graph.shape(operands[1]);
        let computed =
            || coordinates.iter().filter_map(|at| if let Coordinate::Computed(at) = at { Some(at) } else { None });
        let ones = vec![Expr::ONE; sizes.len()];
        let mut axes = Self { independent: ones.clone(), ordered: ones.clone(), distinct: ones };
        for (axis, (at, size)) in shape::axes(sizes).iter().zip(sizes).enumerate() {
            let Some(var) = at.as_var() else {
                // It has at most one position, and may have none.
                axes.ordered[axis] = size.clone();
                continue;
            };
            let is_own = |at: &Expr| {
                at.linear_in(var).is_some_and(|(base, stride)| {
                    stride.as_const().is_some_and(|stride| stride != 0) && !base.has_indices()
                })
            };
            if !computed().any(is_own) {
                axes.ordered[axis] = size.clone();
                continue;
            }
            axes.independent[axis] = size.clone();
            let repeats = operands[2..].iter().all(|&positions| graph.broadcast_axes(positions).contains(&axis));
            if !repeats || !computed().all(|at| is_own(at) || !at.mentions(var)) {
                axes.distinct[axis] = size.clone();
            }
        }
        axes
    }

    /// The index of the update that is number `step` along the ordered axes.
    fn index(&self, independent: &[Expr], step: &Expr) -> Vec<Expr> {
        independent.iter().zip(shape::unflatten(step, &self.ordered)).map(|(one, other)| one + other).collect()
    }
}

pub(super) fn generate(job: &Job, gpu: &Gpu, anchor: Value) -> Result<Vec<Generated>> {
    let Op::Scatter { coordinates, combine } = job.graph.op(anchor) else { unreachable!("dispatched on the operator") };
    let (operands, sizes) = (job.graph.operands(anchor), job.graph.shape(anchor));
    let copy = |device: &Device| generic::map(device, sizes, &|site, at, lanes| site.load(operands[0], at, lanes));
    let mut kernels = if job.is_in_place(anchor)? { Vec::new() } else { vec![kernel(job, gpu, copy)?] };
    let axes = Axes::of(job.graph, anchor, coordinates);
    let (steps, summary) = (shape::element_count(&axes.ordered), Summary::of_scatter(job.graph, anchor));
    let threads = shape::element_count(&axes.independent).usual();
    if steps.usual() <= MOST_SERIAL_UPDATES || threads >= (gpu.multiprocessors * gpu.threads / 4) as i64 {
        kernels.push(kernel(job, gpu, |device| {
            device.parallel(&axes.independent, |at| {
                device.k.repeat(&steps, |step| device.site.scatter(anchor, &axes.index(at, &step)));
            });
            Ok(summary)
        })?);
        return Ok(kernels);
    }

    // One more than any target fits a key, so that all ones is none.
    let (rows, bits) = (shape::element_count(&axes.distinct), shape::element_count(sizes).range().1.max(1).ilog2() + 1);
    let types =
        [bits > 32, steps.range().1 > u32::MAX.into()].map(|is_long| if is_long { DType::U64 } else { DType::U32 });
    let shop = Shop::new(job, gpu, "sort targets", &[rows.clone(), steps.clone()]);
    let [keys, origins] = types.map(|dtype| shop.temporary(dtype, &rows * &steps));
    Sorting {
        rows: &rows,
        length: &steps,
        order: &Order::by_word(types[0], bits)?,
        types: &types,
        source: &|w, row, step, lanes| {
            let target = |lane: &Expr| {
                let index = axes.index(&shape::unflatten(row, &axes.distinct), &step.with(&lanes.var, lane));
                Val::index(shape::flatten(&w.site.scatter_target(anchor, &index), sizes)).cast(types[0])
            };
            vec![lanes.one_by_one(w.k, types[0], target), w.k.keep(lanes.value(step).cast(types[1]))]
        },
        results: &[Some(keys), Some(origins)],
    }
    .run(&shop)?;
    kernels.extend(shop.finish());
    kernels.push(kernel(job, gpu, |device| {
        let (k, site) = (device.k, device.site);
        device.parallel(&[std::slice::from_ref(&steps), &axes.independent].concat(), |index| {
            let (rank, at) = (&index[0], &index[1..]);
            let distinct =
                at.iter().zip(&axes.distinct).map(|(at, size)| if size.is(1) { Expr::ZERO } else { at.clone() });
            let row = shape::flatten(&distinct.collect::<Vec<_>>(), &axes.distinct);
            let key = keys.load(site, &row * &steps + rank);
            let shares_target = |rank: Expr| {
                let inside = Val::index_within(&rank, &steps);
                k.choose(inside, || keys.load(site, &row * &steps + rank), || key.like(-1)).equals(&key)
            };
            let apply = |rank: &Expr| {
                let step = origins.load(site, &row * &steps + rank);
                device.site.scatter(anchor, &axes.index(at, &k.index_of(step, 0, &steps - 1)));
            };
            if combine.is_none() {
                return k.when(!shares_target(rank + 1), || apply(rank));
            }
            let (next, goes_on) = (k.mutable(Val::index(rank)), k.mutable(!shares_target(rank - 1)));
            k.repeat_while(Val::clone(&goes_on), || {
                let rank = k.index_of(Val::clone(&next), 0, &steps - 1);
                apply(&rank);
                k.set(&next, Val::index(&rank + 1));
                k.set(&goes_on, shares_target(rank + 1));
            });
        });
        Ok(summary)
    })?);
    Ok(kernels)
}
