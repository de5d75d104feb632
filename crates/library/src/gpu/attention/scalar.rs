//! Attention for any type and head size, and for few queries. Scores live only in registers.
//!
//! A few neighbouring threads share each key's depth and each value's width, for a few queries, and keep a running
//! softmax. With few queries the keys are dealt to several such groups, and then to several blocks.

use super::divide;
use crate::collective::Team;
use crate::fused::{Generated, Job, Summary};
use crate::gpu::teams::{Seat, TeamShape};
use crate::gpu::temporary::Temporary;
use crate::gpu::{Device, ceil_div, generic, kernel};
use crate::{maths, with_last};
use graph::{Attention, Mask, Op, Reduction, Value};
use hardware::Gpu;
use kernel::{Lanes, Mutable, Ty, Val};
use passes::quantized::is_uniform;
use tensor::{DType, Expr, Result, shape};

/// The elements of a query or of a result that a thread takes, if a warp is enough for that.
const ELEMENTS: i64 = 8;
/// The keys between two corrections of the running softmax.
const KEYS_AT_ONCE: usize = 4;
const LARGEST_BLOCK: usize = 256;
/// Without subgroups, every thread's sums go through shared memory.
const LARGEST_SHARED_GROUP: usize = 8;
const LARGEST_SHARED_BLOCK: usize = 128;
/// A second kernel costs about as much as this many rounds of keys.
const ROUNDS_WORTH_A_KERNEL: i64 = 6;
/// With fewer scores the device has room for each head to read its keys itself.
const LEAST_SHARED_SCORES: i64 = 1 << 15;

struct Problem<'a> {
    attention: Attention,
    /// The queries, keys, values and mask.
    operands: &'a [Value],
    dtype: DType,
    heads: &'a [Expr],
    queries: &'a Expr,
    keys: &'a Expr,
    depth: &'a Expr,
    width: &'a Expr,
}

struct Config {
    lanes: usize,
    /// The threads of a group.
    group: usize,
    /// The vectors that a thread holds of each query and result. A wider result is cut into slices.
    vectors: usize,
    /// The queries of a group.
    rows: usize,
    /// Whether those are one query of each of several heads that have the same keys and values.
    spans_heads: bool,
    /// The groups of a block that share their queries.
    groups: usize,
    /// The blocks that share their queries.
    parts: i64,
}

impl Config {
    fn choose(problem: &Problem, device: &Device, stored: DType) -> Self {
        let divides =
            |&lanes: &usize| [problem.depth, problem.width].iter().all(|size| size.is_multiple_of(lanes as i64));
        let lanes = [8, 4, 2].into_iter().filter(|lanes| lanes * stored.size() <= 16).find(divides).unwrap_or(1);
        let longest = problem.depth.usual().max(problem.width.usual()).max(1);
        let widest = if device.gpu.subgroup.is_some() { Gpu::WARP } else { LARGEST_SHARED_GROUP };
        let group = (ceil_div(longest, ELEMENTS).min(widest as i64) as usize).next_power_of_two();
        let vectors = ceil_div(longest.min(2 * ELEMENTS * group as i64), (group * lanes) as i64) as usize;
        let queries = (shape::element_count(problem.heads) * problem.queries).usual().max(1);
        let threads = queries.saturating_mul(group as i64);
        let most_rows = (32 * 4 / (vectors * lanes * problem.dtype.size())).clamp(1, 4) as i64;
        let rows = (threads / device.breadth()).min(problem.queries.usual()).clamp(1, most_rows);
        let sharing = (2..=most_rows).rfind(|&count| problem.shares_keys(device, count));
        let sharing = sharing.filter(|&count| count > rows && problem.keys.usual() * queries >= LEAST_SHARED_SCORES);
        let (spans_heads, rows) = (sharing.is_some(), sharing.unwrap_or(rows));
        let rounds = ceil_div(problem.keys.usual().max(1), KEYS_AT_ONCE as i64);
        let sharers = ceil_div(4 * device.breadth(), ceil_div(threads, rows)).min(rounds);
        let most_groups = match device.gpu.subgroup {
            Some(_) => LARGEST_BLOCK / group,
            None if rows == 1 => LARGEST_SHARED_BLOCK / group,
            None => 1,
        };
        let groups = (sharers.min(most_groups as i64) as usize).next_power_of_two();
        let parts =
            if rounds / (groups as i64) < ROUNDS_WORTH_A_KERNEL { 1 } else { (sharers / groups as i64).clamp(1, 32) };
        Self { lanes, group, vectors, rows: rows as usize, spans_heads, groups, parts }
    }

    /// The elements that a group holds.
    fn slice(&self) -> usize {
        self.group * self.vectors * self.lanes
    }
}

/// A rough time, to compare with the tiled method's.
pub(super) fn cycles(problem: &super::Problem) -> f64 {
    let (gpu, [depth, width]) = (problem.device.gpu, problem.widths);
    let sizes = [&shape::element_count(problem.heads), problem.queries, problem.length];
    let products = sizes.map(|size| size.usual() as f64).iter().product::<f64>() * (depth + width) as f64;
    let slowdown = if gpu.subgroup.is_some() { 7.0 } else { 14.0 };
    4000.0 + products * slowdown / (gpu.multiprocessors * gpu.scalar_rate) as f64
}

pub(super) fn generate(job: &Job, gpu: &Gpu, anchor: Value, summary: &dyn Fn() -> Summary) -> Result<Vec<Generated>> {
    let (graph, result) = (job.graph, job.graph.shape(anchor));
    let (&Op::Attention(attention), [heads @ .., queries, width], [.., keys, depth]) =
        (graph.op(anchor), result, graph.shape(graph.operands(anchor)[1]))
    else {
        unreachable!("dispatched on the operator")
    };
    let (operands, dtype) = (graph.operands(anchor), graph.dtype(anchor).computed_as());
    let problem = &Problem { attention, operands, dtype, heads, queries, keys, depth, width };
    let config = &Device::inspect(job, gpu, |device| Config::choose(problem, device, graph.dtype(anchor)));
    let attend = |finish: Finish| {
        kernel(job, gpu, |device| {
            Group::new(device, problem, config).attend(finish);
            Ok(summary())
        })
    };
    if config.parts == 1 {
        return Ok(vec![attend(&|device, _, index, lanes, [_, sum, weighted]| {
            device.site.store(index, lanes, divide(device.k, attention, keys, weighted, sum));
        })?]);
    }

    // Each result element has its own copy of its row's statistics, so that no two threads write the same place.
    let shape = [&[config.parts.into()], result].concat();
    let partials = [(); 3].map(|()| Temporary::new(job, dtype, &shape));
    let first = attend(&|device, part, index, lanes, state| {
        for (partial, value) in partials.iter().zip(state) {
            partial.store(device, &[std::slice::from_ref(part), index].concat(), lanes, value);
        }
    })?;
    let second = kernel(job, gpu, |device| {
        generic::map(device, result, &|site, index, lanes| {
            let (k, device) = (&site.k, &Device { site, k: &site.k, ..*device });
            let load = |part: i64| {
                partials.each_ref().map(|partial| partial.load(device, &[&[part.into()], index].concat(), lanes))
            };
            let states: Vec<_> = (0..config.parts).map(load).collect();
            let max = states.iter().fold(states[0][0].clone(), |max, state| k.keep(max.max(&state[0])));
            let (shift, zero) = (maths::softmax_shift(k, &max), max.like(0.0));
            let (sum, weighted) = states.iter().fold((zero.clone(), zero), |(sum, weighted), [max, own, values]| {
                let factor = maths::exp(k, &k.keep(max - &shift));
                (k.keep(own.fma(&factor, sum)), k.keep(values.fma(&factor, weighted)))
            });
            divide(k, attention, keys, &weighted, &sum)
        })
    })?;
    Ok(vec![first, second])
}

/// Takes the part, the result's index, and the greatest score, the sum of the weights and the weighted values.
type Finish<'a> = &'a dyn Fn(&Device, &Expr, &[Expr], &Lanes, [&Val; 3]);

impl Problem<'_> {
    /// Whether each run of so many heads has one set of keys and values.
    fn shares_keys(&self, device: &Device, count: i64) -> bool {
        let is_shared = |&x: &Value| is_uniform(device.graph, x, self.heads.len() - 1, Some(count));
        self.heads.last().is_some_and(|heads| heads.is_multiple_of(count)) && self.operands[1..3].iter().all(is_shared)
    }
}

/// The running softmax of one query.
struct Running {
    /// The head's index, and the query's.
    place: Vec<Expr>,
    exists: Val,
    max: Mutable,
    sum: Mutable,
    weighted: Vec<Mutable>,
}

/// One thread of a group.
struct Group<'a> {
    device: &'a Device<'a>,
    problem: &'a Problem<'a>,
    config: &'a Config,
    /// The team is the group.
    seat: Seat<'a>,
    /// The threads at the same place in the other groups.
    sharers: Team<'a>,
    lanes: Lanes,
    head: Vec<Expr>,
    part: Expr,
    slice: Expr,
    first_query: Expr,
}

impl<'a> Group<'a> {
    fn new(device: &'a Device<'a>, problem: &'a Problem<'a>, config: &'a Config) -> Self {
        let [heads, queries] = if config.spans_heads { [config.rows, 1] } else { [1, config.rows] };
        let tiles = [config.parts.into(), problem.width.ceil_div(config.slice()), problem.queries.ceil_div(queries)];
        let mut grid = [problem.heads, &tiles].concat();
        grid[..problem.heads.len()].last_mut().into_iter().for_each(|count| *count = count.floor_div(heads));
        let shape = TeamShape { size: config.group * config.groups, stride: 1 };
        let mut seat = device.team_for_each(&shape::element_count(&grid), shape);
        device.await_inputs();
        let sharers = Team { size: config.groups, stride: config.group, ..seat.team.clone() };
        seat.team.size = config.group;
        let mut head = device.keep_unflattened(&seat.row, &grid);
        let tile = head.split_off(problem.heads.len());
        let (part, slice, first_query) = (tile[0].clone(), tile[1].clone(), &tile[2] * queries);
        head.last_mut().into_iter().for_each(|first| *first = &*first * heads);
        let lanes = Lanes::new(device.k, config.lanes);
        Self { device, problem, config, seat, sharers, lanes, head, part, slice, first_query }
    }

    fn start(&self, row: usize) -> Running {
        let (k, problem, config) = (self.device.k, self.problem, self.config);
        let number = |lanes, value: f64| k.mutable(Val::constant(Ty::new(problem.dtype, lanes), value));
        let [head, query] = if config.spans_heads { [row, 0] } else { [0, row] };
        let (mut place, query) = (self.head.clone(), &self.first_query + query);
        place.last_mut().into_iter().for_each(|first| *first = &*first + head);
        place.push(k.keep_within(query.at_most(problem.queries - 1), problem.queries));
        Running {
            place,
            exists: Val::index_below(query, problem.queries),
            max: number(1, f64::NEG_INFINITY),
            sum: number(1, 0.0),
            weighted: (0..config.vectors).map(|_| number(config.lanes, 0.0)).collect(),
        }
    }

    /// The columns of one of the thread's vectors in a slice of `extent`, and whether they exist.
    fn columns(&self, slice: &Expr, vector: usize, extent: &Expr) -> (Expr, Val) {
        let first =
            slice * self.config.slice() + (self.seat.team.rank() + vector * self.config.group) * self.lanes.count;
        (&first + &self.lanes.var, Val::index_below(first, extent))
    }

    /// The thread's vectors of one row of an operand, with zeros for what does not exist.
    fn load(&self, operand: usize, row: &[Expr], exists: &Val, slice: &Expr) -> Vec<Val> {
        let extent = if operand == 2 { self.problem.width } else { self.problem.depth };
        let vector = |vector| {
            let (columns, inside) = self.columns(slice, vector, extent);
            let (operand, index) = (self.problem.operands[operand], with_last(row, &columns));
            self.device.site.load_or(operand, &index, &self.lanes, &(inside & exists), 0.0)
        };
        (0..self.config.vectors).map(vector).collect()
    }

    fn attend(&self, finish: Finish) {
        let (k, problem, config) = (self.device.k, self.problem, self.config);
        let rows: Vec<_> = (0..config.rows).map(|row| self.start(row)).collect();
        let held = self.load_queries(&rows, &Expr::ZERO);
        k.repeat(problem.keys.ceil_div(config.parts * (KEYS_AT_ONCE * config.groups) as i64), |round| {
            let first = (round * config.parts + &self.part) * KEYS_AT_ONCE;
            let key = |at| (&first + at) * config.groups + self.sharers.rank();
            let keys = (0..KEYS_AT_ONCE).map(key).map(|key| (k.keep(Val::index_below(&key, problem.keys)), key));
            self.take_keys(&rows, &held, &keys.collect::<Vec<_>>());
        });

        let maxima: Vec<_> = rows.iter().map(|row| Val::clone(&row.max)).collect();
        for (row, max) in rows.iter().zip(self.sharers.reduce_each(&Reduction::Max, &maxima)) {
            if config.groups > 1 {
                self.rescale(row, &max);
            }
            let own: Vec<_> = [&row.sum].into_iter().chain(&row.weighted).map(|total| Val::clone(total)).collect();
            let totals = self.sharers.reduce_each(&Reduction::Sum, &own);
            let stores = &row.exists & self.sharers.leads();
            for (vector, weighted) in totals[1..].iter().enumerate() {
                let (columns, inside) = self.columns(&self.slice, vector, problem.width);
                k.when(inside & &stores & &self.seat.owns_row, || {
                    let index = with_last(&row.place, &columns);
                    finish(self.device, &self.part, &index, &self.lanes, [&max, &totals[0], weighted]);
                });
            }
        }
    }

    fn load_queries(&self, rows: &[Running], slice: &Expr) -> Vec<Vec<Val>> {
        rows.iter().map(|row| self.load(0, &row.place, &Val::boolean(true), slice)).collect()
    }

    /// Makes the row's totals relative to a new maximum, and gives what to subtract from further scores.
    fn rescale(&self, row: &Running, max: &Val) -> Val {
        let (k, shift) = (self.device.k, maths::softmax_shift(self.device.k, max));
        let factor = maths::exp(k, &k.keep(&*row.max - &shift));
        [&row.sum].into_iter().chain(&row.weighted).for_each(|total| k.set(total, &**total * &factor));
        k.set(&row.max, max.clone());
        shift
    }

    /// Each key comes with whether it exists.
    fn take_keys(&self, rows: &[Running], held: &[Vec<Val>], keys: &[(Val, Expr)]) {
        let (k, zero) = (self.device.k, rows[0].sum.like(0.0));
        let dots: Vec<Vec<_>> = rows.iter().map(|_| keys.iter().map(|_| k.mutable(zero.clone())).collect()).collect();
        let multiply = |queries: &[Vec<Val>], slice: &Expr| {
            for (at, (exists, key)) in keys.iter().enumerate() {
                let key = self.load(1, &with_last(&self.head, key), exists, slice);
                for (query, dots) in queries.iter().zip(&dots) {
                    for (a, b) in query.iter().zip(&key) {
                        (0..self.lanes.count)
                            .for_each(|lane| k.set(&dots[at], a.lane(lane).fma(b.lane(lane), &*dots[at])));
                    }
                }
            }
        };
        multiply(held, &Expr::ZERO);
        let slices = self.problem.depth.ceil_div(self.config.slice());
        k.range(1, slices, |slice| multiply(&self.load_queries(rows, &slice), &slice));

        let values: Vec<_> =
            keys.iter().map(|(exists, key)| self.load(2, &with_last(&self.head, key), exists, &self.slice)).collect();
        for (row, dots) in rows.iter().zip(&dots) {
            let scores: Vec<_> = dots.iter().zip(keys).map(|(dot, key)| self.score(dot, &row.place, key)).collect();
            let shift =
                self.rescale(row, &k.keep(scores.iter().fold(Val::clone(&row.max), |max, score| max.max(score))));
            for (score, value) in scores.iter().zip(&values) {
                let weight = maths::exp(k, &k.keep(score - &shift));
                k.set(&row.sum, &*row.sum + &weight);
                row.weighted.iter().zip(value).for_each(|(total, value)| k.set(total, value.fma(&weight, &**total)));
            }
        }
    }

    /// The masked score, from this thread's share of the dot product.
    fn score(&self, dot: &Val, query: &[Expr], (exists, key): &(Val, Expr)) -> Val {
        let (site, Attention { scale, mask, .. }) = (self.device.site, self.problem.attention);
        let score = self.seat.team.reduce(&Reduction::Sum, dot) * scale;
        let operand =
            || site.load_or(self.problem.operands[3], &with_last(query, key), &Lanes::scalar(&site.k), exists, 0);
        let masked = match mask {
            Mask::None => score,
            Mask::Additive => score + operand(),
            Mask::Keep { otherwise } => operand().select(&score, otherwise),
        };
        site.k.keep(exists.select(&masked, f64::NEG_INFINITY))
    }
}
