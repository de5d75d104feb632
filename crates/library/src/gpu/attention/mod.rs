//! Attention on tensor cores. A warp takes 16 queries through the keys, a span at a time, and keeps a running softmax.

mod config;
mod gathered;
mod scoring;
mod softmax;
mod specialised;

use super::Device;
use super::maps::Mapping;
use crate::band::Band;
use crate::fused::{Site, Summary};
use config::Config;
use graph::{Graph, Mask, Op, Value};
use kernel::Val;
use tensor::{DType, Expr, Result, shape};

/// The widest head whose sums fit the registers.
const MAX_WIDTH: i64 = 128;
/// Fewer queries would leave most of a matrix instruction idle.
const LEAST_QUERIES: i64 = 5;

pub(super) fn handles(graph: &Graph, anchor: Value) -> bool {
    let Op::Attention(_) = graph.op(anchor) else { return false };
    let fits = |&operand: &Value| {
        let width = graph.shape(operand).last().and_then(Expr::as_const);
        width.is_some_and(|width| width % 8 == 0 && (8..=MAX_WIDTH).contains(&width))
    };
    matches!(graph.dtype(anchor), DType::F16 | DType::BF16)
        && graph.operands(anchor)[..3].iter().all(fits)
        && graph.shape(anchor)[graph.rank(anchor) - 2].usual() >= LEAST_QUERIES
}

struct Problem<'a> {
    device: &'a Device<'a>,
    attention: graph::Attention,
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

pub(super) fn generate(device: &Device, anchor: Value) -> Result<Summary> {
    let (graph, operands) = (device.graph, device.graph.operands(anchor));
    let (&Op::Attention(attention), [heads @ .., queries, width], [.., length, depth]) =
        (graph.op(anchor), graph.shape(anchor), graph.shape(operands[1]))
    else {
        unreachable!("dispatched on the operator, which has at least two axes")
    };
    let (dtype, widths) = (graph.dtype(anchor), [depth, width].map(|size| size.constant() as usize));
    let band = Band::of(graph, anchor);
    let problem = Problem { device, attention, dtype, operands, heads, queries, length, widths, band };
    let head_count = shape::element_count(heads);
    let flops = &head_count * queries * length * (depth + width) * 2;
    let kinds = [(true, "attention"), (problem.band.is_bounded(), " banded"), (problem.loads_mask(), " masked")];
    let name: String = kinds.into_iter().filter_map(|(holds, word)| holds.then_some(word)).collect();
    let Summary { title, flops } =
        Summary::new(&name, &[&head_count, queries, length, depth, width].map(Expr::clone), flops);
    let probe = Site::new(device.site.job);
    let is_mapped =
        device.gpu.is_hopper() && operands[..3].iter().all(|&operand| Mapping::matrices(&probe, operand).is_some());
    let config = device.site.job.choose(title.clone(), Config::candidates(&problem, is_mapped));
    match config {
        Config::Warps(config) => gathered::generate(&problem, config),
        Config::Groups(config) => specialised::generate(&problem, config)?,
    }
    Ok(Summary { title: format!("{title} {config}"), flops })
}

impl Problem<'_> {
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
