//! Templates for CPUs. Each cuts its work into tasks without knowing how many threads will run them.

mod attention;
mod first;
mod generic;
mod planes;
mod product;
mod reduce;
mod rows;
mod scatter;
mod scheduled;
mod separable;
mod split;
mod teams;
mod tile;
mod transpose;
mod vector;
mod window;

use crate::fused::{Generated, Job, Site, Summary};
use crate::product::codes_behind;
use crate::sliding::Sliding;
use crate::{ceil_div, primitives, with_last};
use graph::{Graph, Op, Value};
use hardware::Cpu;
use kernel::{Array, Builder, Lanes, Loop, Schedule, Val};
use passes::fusion::Reading;
pub(crate) use separable::nest;
use tensor::{DType, Expr, Result, shape};

/// A task should outlast the cost of handing it to another thread.
const MIN_TASK_CYCLES: i64 = 6000;
/// Enough tasks to balance a few dozen threads.
const PLENTY_OF_TASKS: i64 = 64;
const CACHE_LINE: i64 = 64;
/// Independent computations that stand side by side, to hide the latency of each step.
const CHAINS: i64 = 4;

pub(crate) fn generate(job: &Job, cpu: &Cpu) -> Result<Vec<Generated>> {
    let kernel = |template: &dyn Fn(&Core) -> Result<Summary>| Core::generate(job, cpu, template);
    let Some(anchor) = job.anchored().map(|anchored| anchored.anchor) else {
        let shape = job.graph.shape(job.value);
        return Ok(vec![kernel(&|core| {
            generic::map(core, job.value, shape, &|site, at, lanes| site.element(at, lanes))
        })?]);
    };
    if let Some(chain) = separable::Chain::ending_in(job.graph, job.fusion, job.value) {
        return Ok(vec![kernel(&|core| separable::generate(core, &chain))?]);
    }
    if let Some(sliding) = Sliding::within_vectors(job.graph, anchor, cpu.vector_bytes / 4) {
        let template =
            if planes::handles(&sliding, cpu.vector_bytes / 4) { planes::generate } else { window::generate };
        return Ok(vec![kernel(&|core| template(core, &sliding))?]);
    }
    let template = match job.graph.op(anchor) {
        Op::MatMul | Op::Conv { .. } => return product::generate(job, cpu, anchor),
        Op::Attention(_) => attention::generate,
        Op::Nest(nest) => return scheduled::generate(&kernel, anchor, nest),
        Op::Reduce { .. } => return reduce::generate(job, cpu, anchor),
        Op::Scan(_) | Op::Primitive(_) => return primitives::generate(job, cpu, anchor),
        Op::ArgSort { .. } => first::generate,
        Op::Softmax => rows::softmax,
        Op::Normalize { .. } => rows::normalize,
        _ if job.is_in_place(anchor)? => scatter::generate,
        _ => {
            let (data, shape) = (job.graph.operands(anchor)[0], job.graph.shape(anchor));
            let copy = kernel(&|core| generic::map(core, data, shape, &|site, at, lanes| site.load(data, at, lanes)))?;
            return Ok(vec![copy, kernel(&|core| scatter::generate(core, anchor))?]);
        }
    };
    Ok(vec![kernel(&|core| template(core, anchor))?])
}

/// Every template but the sliding window reads an element once, or copies it to scratch memory first.
pub(crate) fn reads(graph: &Graph, anchor: Value, position: usize, cpu: &Cpu) -> Reading {
    // An image's few planes are best rounded as they are copied.
    let operand = graph.operands(anchor)[position];
    let is_image = position == 0 && graph.shape(operand).last().is_some_and(|channels| channels.never_exceeds(4));
    let multiplies_codes = matches!(graph.op(anchor), Op::MatMul | Op::Conv { .. })
        && graph.dtype(anchor) == DType::I32
        && codes_behind(graph, operand).is_some();
    match Sliding::within_vectors(graph, anchor, cpu.vector_bytes / 4) {
        Some(_) => Reading::Clamped,
        None if multiplies_codes && !is_image => Reading::Bytes,
        None => Reading::Computed,
    }
}

/// What every CPU template works with.
struct Core<'a> {
    site: &'a Site<'a>,
    k: &'a Builder,
    graph: &'a Graph,
    cpu: &'a Cpu,
    /// See [`plan::SCRATCH_HEADER`].
    header: Array,
}

impl Core<'_> {
    fn generate(job: &Job, cpu: &Cpu, template: impl FnOnce(&Core) -> Result<Summary>) -> Result<Generated> {
        Site::generate(job, |site| {
            site.k.bf16_lanes.set(if cpu.extensions.contains(&"avx512bf16") { cpu.vector_bytes / 4 } else { 0 });
            site.k.keeps_order.set(*cpu != Cpu::WASM);
            let header = site.k.scratch(DType::I64, plan::SCRATCH_HEADER / 8);
            template(&Core { site, k: &site.k, graph: site.graph, cpu, header })
        })
    }

    /// The lanes of a register for values of `dtype`. Narrow types take as many as `f32`, which they often meet.
    fn lane_count(&self, dtype: DType) -> usize {
        self.cpu.vector_bytes / dtype.size().max(4)
    }

    /// Like [`Self::lane_count`], but fewer where a whole register would not fit into `extent`.
    fn lanes_within(&self, dtype: DType, extent: &Expr) -> usize {
        let fitting = extent.as_const().map_or(usize::MAX, |extent| 1 << extent.max(1).ilog2());
        self.lane_count(dtype).min(fitting)
    }

    /// Runs `fill` unless this thread's previous task already did so for the same `key`. Each use has its own `slot`.
    fn unless_cached(&self, slot: usize, key: &Expr, fill: impl FnOnce()) {
        let tag = Val::index(key + 1);
        self.k.when(self.k.load(self.header, 1 + slot, 1).ne(&tag), || {
            fill();
            self.k.store(self.header, 1 + slot, tag);
        });
    }

    /// Whether this thread's previous task was the one before `task`. It takes the first slot.
    fn follows_on(&self, task: &Expr) -> Val {
        let previous = self.k.load(self.header, 1, 1);
        self.k.store(self.header, 1, Val::index(task + 2));
        previous.equals(Val::index(task + 1))
    }

    /// Declares a task for each index of `grid`, and gives this one's.
    fn task_in(&self, grid: &[Expr]) -> Vec<Expr> {
        let task = self.k.tasks(shape::element_count(grid));
        shape::unflatten(&task, grid).into_iter().map(|at| self.k.keep_index(at)).collect()
    }

    /// Runs `body` for every index of `shape`, spread over tasks.
    fn parallel(&self, shape: &[Expr], cycles_each: i64, body: &dyn Fn(&[Expr])) -> Result<()> {
        let mut schedule = Schedule::new(self.k, shape);
        let all = schedule.fuse(&schedule.loops())?;
        spread(&mut schedule, all, cycles_each)?;
        schedule.emit(&|index, _| body(index));
        Ok(())
    }

    /// Covers `0..extent` with vectors, some of which may overlap.
    fn for_vectors(&self, dtype: DType, extent: &Expr, body: impl FnOnce(&Lanes, &Expr)) {
        let lanes = Lanes::new(self.k, self.lanes_within(dtype, extent));
        self.k.repeat(extent.ceil_div(lanes.count), |vector| {
            let (lanes, position) = lanes.overlapping(&vector, extent);
            body(&lanes, &position);
        });
    }
}

/// How many tasks so much work deserves. A power of two divides evenly among the commonest numbers of threads.
fn tasks_for(cycles: i64) -> i64 {
    1 << (cycles / MIN_TASK_CYCLES).clamp(1, PLENTY_OF_TASKS).ilog2()
}

/// How many items of `cycles_each` a task should take, out of `count`.
fn grain(count: i64, cycles_each: i64) -> i64 {
    let tasks = tasks_for(count.saturating_mul(cycles_each));
    ceil_div(count.max(1), tasks).max(MIN_TASK_CYCLES / 2 / cycles_each.max(1))
}

/// Turns runs of a loop's rounds into tasks.
fn spread(schedule: &mut Schedule, rounds: Loop, cycles_each: i64) -> Result<()> {
    let (tasks, _) = schedule.split(rounds, grain(schedule.extent(rounds).usual(), cycles_each))?;
    schedule.parallel(tasks)
}

/// Part `part` of `0..count` cut into `parts` runs that differ by at most one.
fn share(k: &Builder, count: &Expr, parts: &Expr, part: &Expr) -> (Expr, Expr) {
    let bound = |part: &Expr| match count.exact_div(parts) {
        Some(each) => part * each,
        None => k.index_of(Val::index((part * count).floor_div(parts)), 0, count),
    };
    (bound(part), bound(&(part + 1)))
}

/// The item to take at `turn`, so that `count` items of `bytes` each are read as several runs side by side. A core's
/// prefetchers follow each run only a little way ahead, so one alone leaves a third of the bandwidth unused.
fn in_runs(turn: &Expr, count: &Expr, bytes: i64) -> Expr {
    const MOST_RUNS: i64 = 8;
    const LEAST_RUN_BYTES: i64 = 4096;
    let Some(count) = count.as_const() else { return turn.clone() };
    let runs = (2..=MOST_RUNS).rfind(|runs| count % runs == 0 && count / runs * bytes >= LEAST_RUN_BYTES);
    runs.map_or(turn.clone(), |runs| turn.modulo(runs) * (count / runs) + turn.floor_div(runs))
}
