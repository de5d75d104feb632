//! Attention. Every method takes some queries through the keys, a span at a time, and keeps a running softmax.
//!
//! On tensor cores a warp takes 16 queries, in [`gathered`] or [`specialised`]. Without them it is [`tiled`] or [`scalar`].

mod config;
mod gathered;
mod scalar;
mod scoring;
mod softmax;
mod specialised;
mod tiled;

use super::maps::Mapping;
use super::{Device, kernel};
use crate::band::Band;
use crate::fused::{Generated, Job, Site, Summary};
use config::Config;
use graph::{Attention, Graph, Mask, Op, Value};
use hardware::Gpu;
use kernel::{Builder, Val};
use passes::WIDEST_HEADS;
use std::fmt;
use tensor::{DType, Expr, Result, shape};

/// Fewer queries would leave most of a matrix instruction, or of a tile, idle.
const LEAST_QUERIES: i64 = 5;

/// A method without tensor cores.
#[derive(Clone, Copy)]
enum Plain {
    Scalar,
    Tiled(tiled::Config),
}

impl fmt::Display for Plain {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Scalar => f.write_str("scalar"),
            Self::Tiled(config) => config.fmt(f),
        }
    }
}

pub(super) fn generate(job: &Job, gpu: &Gpu, anchor: Value) -> Result<Vec<Generated>> {
    let (graph, dtype) = (job.graph, job.graph.dtype(anchor));
    let has_queries = graph.shape(anchor)[graph.rank(anchor) - 2].usual() >= LEAST_QUERIES;
    let suits = |step, widest| has_queries && has_heads_of(graph, anchor, step, widest);
    if gpu.is_cuda() && matches!(dtype, DType::F16 | DType::BF16) && suits(8, WIDEST_HEADS[0]) {
        return Ok(vec![kernel(job, gpu, |device| on_tensor_cores(&Problem::new(device, anchor)))?]);
    }
    if dtype.computed_as() != DType::F32 || !suits(tiled::STEP as i64, WIDEST_HEADS[1]) {
        return scalar::generate(job, gpu, anchor, &|| Summary::of_attention(graph, anchor));
    }
    let (method, title, flops) = Device::inspect(job, gpu, |device| {
        let problem = Problem::new(device, anchor);
        let Summary { title, flops } = problem.summary();
        let tiles = tiled::Config::candidates(&problem).map(|(cycles, config)| (cycles, Plain::Tiled(config)));
        let title = format!("{title} {dtype}");
        (job.choose(title.clone(), tiles.chain([(scalar::cycles(&problem), Plain::Scalar)])), title, flops)
    });
    let summary = || Summary { title: format!("{title} {method}"), flops: flops.clone() };
    let Plain::Tiled(config) = method else { return scalar::generate(job, gpu, anchor, &summary) };
    let tiled = kernel(job, gpu, |device| {
        tiled::generate(&Problem::new(device, anchor), config);
        Ok(summary())
    })?;
    // Blocks that started early would pile up on a few multiprocessors, and there are no weights to fetch meanwhile.
    Ok(vec![Generated { starts_late: true, ..tiled }])
}

/// Whether the keys and the values have fixed sizes, which are multiples of `step`.
fn has_heads_of(graph: &Graph, anchor: Value, step: i64, most: i64) -> bool {
    graph.operands(anchor)[..3].iter().all(|&operand| {
        let width = graph.shape(operand).last().and_then(Expr::as_const);
        width.is_some_and(|width| width % step == 0 && (step..=most).contains(&width))
    })
}

fn on_tensor_cores(problem: &Problem) -> Result<Summary> {
    let (device, Summary { title, flops }) = (problem.device, problem.summary());
    let probe = Site::new(device.site.job);
    let is_mapped = device.gpu.is_hopper()
        && problem.operands[..3].iter().all(|&operand| Mapping::matrices(&probe, operand).is_some());
    let config = device.site.job.choose(title.clone(), Config::candidates(problem, is_mapped));
    match config {
        Config::Warps(config) => gathered::generate(problem, config),
        Config::Groups(config) => specialised::generate(problem, config)?,
    }
    Ok(Summary { title: format!("{title} {config}"), flops })
}

/// A query's result. One that is masked throughout has the sum zero, and so becomes NaN as in the decomposition.
fn divide(k: &Builder, attention: Attention, keys: &Expr, weighted: &Val, sum: &Val) -> Val {
    let is_zero = Val::index_below(keys, 1) | Val::boolean(attention.nan_to_zero) & !sum.gt(0.0);
    is_zero.select(&weighted.like(0.0), weighted * k.keep(sum.like(1.0) / sum))
}

/// Attention whose heads have fixed sizes.
struct Problem<'a> {
    device: &'a Device<'a>,
    attention: Attention,
    dtype: DType,
    /// The queries, the keys, the values and any mask.
    operands: &'a [Value],
    heads: &'a [Expr],
    queries: &'a Expr,
    /// The number of keys.
    length: &'a Expr,
    /// Of a key and of a value.
    widths: [usize; 2],
    band: Band,
}

impl<'a> Problem<'a> {
    fn new(device: &'a Device<'a>, anchor: Value) -> Self {
        let (graph, operands) = (device.graph, device.graph.operands(anchor));
        let (&Op::Attention(attention), [heads @ .., queries, width], [.., length, depth]) =
            (graph.op(anchor), graph.shape(anchor), graph.shape(operands[1]))
        else {
            unreachable!("dispatched on the operator, which has at least two axes")
        };
        let (dtype, widths) = (graph.dtype(anchor), [depth, width].map(|size| size.constant() as usize));
        Self { device, attention, dtype, operands, heads, queries, length, widths, band: Band::of(graph, anchor) }
    }

    fn summary(&self) -> Summary {
        let (heads, [depth, width]) = (shape::element_count(self.heads), self.widths);
        let flops = &heads * self.queries * self.length * (depth + width) * 2;
        let kinds = [(true, "attention"), (self.band.is_bounded(), " banded"), (self.loads_mask(), " masked")];
        let name: String = kinds.into_iter().filter_map(|(holds, word)| holds.then_some(word)).collect();
        Summary::new(&name, &[heads, self.queries.clone(), self.length.clone(), depth.into(), width.into()], flops)
    }

    /// The tiles of `height` queries, by head and position.
    fn grid(&self, height: usize) -> [Expr; 2] {
        [shape::element_count(self.heads), self.queries.ceil_div(height)]
    }

    /// A tile's head and first query. Under a causal mask, long and short tiles alternate.
    fn place(&self, tile: &Expr, height: usize) -> (Vec<Expr>, Expr) {
        let (k, grid) = (self.device.k, self.grid(height));
        let at = shape::unflatten(tile, &grid);
        let head =
            shape::unflatten(&at[0], self.heads).into_iter().zip(self.heads).map(|(at, size)| k.keep_within(at, size));
        let mut position = at[1].clone();
        if self.band.ahead.is_some() {
            // With an odd number of tiles every other head goes backwards, so that two middle tiles make a pair.
            let turns = k.keep_within(at[0].modulo(2) * grid[1].modulo(2), &2.into());
            let turn = k.keep_within(&position + turns * (&grid[1] - 1 - &position * 2), &grid[1]);
            let half = turn.floor_div(2);
            position = &half + (Expr::ONE - turn.modulo(2)) * (&grid[1] - 1 - &half * 2);
        }
        (head.collect(), k.keep_within(position, &grid[1]) * height)
    }

    /// The first and the last of the stretches of `span` keys that a tile needs.
    fn spans(&self, first_query: &Expr, height: usize, span: usize) -> [Expr; 2] {
        let all = self.length.ceil_div(span);
        if !self.band.is_bounded() {
            return [Expr::ZERO, all - 1];
        }
        let keys = self.band.keys(first_query, height, self.length);
        keys.map(|key| if key.is(0) { key } else { self.device.k.index_of(Val::index(key.floor_div(span)), -1, &all) })
    }

    /// Their mean number at the usual sizes.
    fn usual_spans(&self, height: usize, span: usize) -> f64 {
        let tiles = self.queries.ceil_div(height).usual().max(1);
        let samples = tiles.min(32);
        let count = |sample: i64| {
            let first_query = Expr::from(sample * (tiles - 1) / (samples - 1).max(1) * height as i64);
            let [first, last] = self.band.keys(&first_query, height, self.length).map(|key| key.usual() / span as i64);
            (last - first + 1).clamp(1, 1 << 12) as f64
        };
        (0..samples).map(count).sum::<f64>() / samples as f64
    }

    fn loads_mask(&self) -> bool {
        self.attention.mask != Mask::None && !self.band.is_whole_mask
    }

    /// Each matrix instruction's part of a key, as a panel of this width and a slice of that.
    fn depth_slices(&self, width: usize) -> impl Iterator<Item = (usize, usize)> {
        (0..self.widths[0].div_ceil(16)).map(move |slice| (slice * 16 / width, slice % (width / 16)))
    }

    /// The scale, if it can wait for the exponent's own multiplication.
    fn late_scale(&self) -> Option<f64> {
        Some(self.attention.scale.as_f64()).filter(|&scale| !self.loads_mask() && scale > 0.0)
    }
}
