//! Pools, and convolutions that are depthwise or in narrow groups. A thread takes a vector of channels of a run of
//! outputs along a line.

use super::{Device, ceil_div};
use crate::fused::Summary;
use crate::sliding::Sliding;
use hardware::Gpu;
use kernel::{Lanes, Mutable, Ty, Val};
use tensor::{Expr, Result, shape};

/// Up to this many taps of a line keep their weights in registers.
const MAX_UNROLLED_TAPS: i64 = 11;
/// The most sums that a thread holds.
const MAX_SUMS: i64 = 32;
/// The most registers that loads in flight may take when a whole window is written out.
const MAX_LOADED_WORDS: i64 = 96;
/// Bounds the code of a window that is written out.
const MAX_UNROLLED_STEPS: i64 = 600;
/// The bytes that a thread may load ahead of its window.
const EARLY_BYTES: usize = 224;
/// A round trip to the shared cache.
const LATENCY_CYCLES: i64 = 350;
/// The warps of one scheduler whose waits overlap.
const OVERLAPPING_WARPS: i64 = 6;

#[derive(Clone, Copy)]
struct Config {
    lanes: usize,
    /// The outputs of a thread.
    tile: i64,
    /// Whether the lines of the window are written out, so that all their loads are in flight at once.
    unrolls_lines: bool,
}

impl std::fmt::Display for Config {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}_{}x{}", if self.unrolls_lines { "unrolled" } else { "looped" }, self.tile, self.lanes)
    }
}

impl Config {
    /// The vectors of one pixel that neighbouring threads take.
    fn group(&self, sliding: &Sliding) -> Expr {
        let vectors = sliding.channels().floor_div(self.lanes);
        let Some(count) = vectors.as_const() else { return vectors };
        let in_line = (128 / (self.lanes * sliding.dtype.size())).max(2) as i64;
        let sizes = [in_line, in_line / 2].into_iter().chain(in_line * 3 / 4..count.min(4 * in_line));
        sizes.filter(|size| count % size == 0).map(Expr::from).next().unwrap_or(vectors)
    }

    /// The threads as an array: the leading axes of the line, the group of channels, the tile, the line's last
    /// spatial axis, and the vector. A block thus covers neighbouring lines, which share their input in its cache.
    fn threads(&self, sliding: &Sliding) -> Vec<Expr> {
        let (group, (leading, last)) =
            (self.group(sliding), sliding.result[..sliding.window.len()].split_at(leading_axes(sliding)));
        let groups = sliding.channels().floor_div(&group * self.lanes);
        [leading, &[groups, sliding.line().outputs.ceil_div(self.tile)], last, &[group]].concat()
    }

    /// `None` if it needs too many registers.
    fn cycles(&self, sliding: &Sliding, gpu: &Gpu) -> Option<i64> {
        let (lanes, run) = (self.lanes as i64, unrolled_taps(sliding));
        let bytes = lanes * sliding.dtype.size() as i64;
        let (runs, words) = (sliding.taps() / run, ceil_div(bytes, 4));
        let positions = sliding.readers(self.tile, run).len() as i64;
        let inputs = runs.saturating_mul(positions);
        let terms = sliding.taps().min(1 << 24) * sliding.members as i64;
        let inputs = inputs.saturating_mul(ceil_div(sliding.members as i64, lanes));
        let loads = inputs.saturating_add(if sliding.weights.is_some() { terms } else { 0 }).min(1 << 24);
        let steps = terms * self.tile * lanes;
        let is_short = run == sliding.line().size && loads * words <= MAX_LOADED_WORDS && steps <= MAX_UNROLLED_STEPS;
        if self.tile * lanes > MAX_SUMS || self.unrolls_lines && !is_short {
            return None;
        }
        let conversions = if sliding.dtype == sliding.dtype.computed_as() { 0 } else { lanes };
        let instructions = 50 + steps + loads * (2 + words / 2 + conversions) + self.tile * (6 + 4 * lanes);
        // Four schedulers share the nearest cache, and the path to the next.
        let far_loads = positions * sliding.outer().last().map_or(1, |axis| axis.stride.min(axis.size)) + self.tile;
        let busy = instructions.max((4 * words).max(6) * (loads + self.tile)).max(3 * bytes * far_loads);
        let threads = shape::element_count(&self.threads(sliding)).usual().min(1 << 32);
        let warps = ceil_div(threads, (gpu.multiprocessors * 4 * Gpu::WARP) as i64);
        let waits = if self.unrolls_lines { 1 } else { runs.min(1 << 24) } * LATENCY_CYCLES;
        Some((busy * warps).max((busy + waits) * warps / OVERLAPPING_WARPS) + busy + waits)
    }
}

fn leading_axes(sliding: &Sliding) -> usize {
    sliding.outer().len().max(1)
}

fn unrolled_taps(sliding: &Sliding) -> i64 {
    let size = sliding.line().size;
    (1..=MAX_UNROLLED_TAPS).rfind(|run| size % run == 0).unwrap_or(1)
}

fn choose(device: &Device, sliding: &Sliding) -> Config {
    let widest = device.vector_length(sliding.channels(), &|probe, lanes, channel| {
        let pixel = &shape::axes(sliding.result)[..=sliding.window.len()];
        let x = probe.site.load(sliding.input, &[pixel, &[sliding.input_channel(channel)]].concat(), lanes);
        probe.site.store(&[pixel, std::slice::from_ref(channel)].concat(), lanes, x);
    });
    let tiles = (0..=widest.ilog2()).rev().flat_map(|power| (1..=8).map(move |tile| (1 << power, tile)));
    let configs =
        tiles.flat_map(|(lanes, tile)| [true, false].map(|unrolls_lines| Config { lanes, tile, unrolls_lines }));
    let timed = configs.filter_map(|config| Some((config.cycles(sliding, device.gpu)? as f64, config)));
    device.site.job.choose(format!("{} {}", sliding.summary().title, sliding.dtype), timed)
}

pub(super) fn generate(device: &Device, sliding: &Sliding) -> Result<Summary> {
    let (k, config) = (device.k, choose(device, sliding));
    let (index, is_own) = device.thread_for_each(&config.threads(sliding), 128);
    let (leading, [group, tile, last @ .., vector]) = index.split_at(leading_axes(sliding)) else {
        unreachable!("see `Config::threads`")
    };
    let (line, lanes) = (&[leading, last].concat(), Lanes::new(k, config.lanes));
    let (first, channel) = (tile * config.tile, (group * config.group(sliding) + vector) * lanes.count + &lanes.var);
    let identity = sliding.reduction.identity(sliding.dtype);
    let identity = Val::constant(Ty::new(sliding.dtype.computed_as(), lanes.count), identity);
    device.load_early(if config.unrolls_lines { EARLY_BYTES } else { 16 }, || {
        let sums = (0..config.tile).map(|_| k.mutable(identity.clone())).collect();
        let tile = Tile { device, sliding, line, first, channel, lanes, sums };
        tile.compute(config.unrolls_lines);
        tile.store(&is_own);
    });
    let Summary { title, flops } = sliding.summary();
    Ok(Summary { title: format!("{title} {} {config}", sliding.dtype), flops })
}

/// One thread's outputs.
struct Tile<'a> {
    device: &'a Device<'a>,
    sliding: &'a Sliding<'a>,
    /// The image and the outer spatial positions.
    line: &'a [Expr],
    first: Expr,
    channel: Expr,
    lanes: Lanes,
    sums: Vec<Mutable>,
}

impl Tile<'_> {
    fn compute(&self, unrolls_lines: bool) {
        let (k, sliding) = (self.device.k, self.sliding);
        let runs = sliding.outer().iter().map(|axis| axis.size).chain([sliding.line().size / unrolled_taps(sliding)]);
        let runs: Vec<_> = runs.map(Expr::from).collect();
        if unrolls_lines {
            for run in 0..shape::element_count(&runs).constant() {
                let taps = shape::unflatten(&run.into(), &runs);
                self.add_run(&taps, &k.keep(self.line_exists(&taps)));
            }
        } else {
            k.nest(&runs, &|taps| k.when(self.line_exists(taps), || self.add_run(taps, &Val::boolean(true))));
        }
    }

    fn store(&self, is_own: &Val) {
        let outputs = &self.sliding.line().outputs;
        for (offset, sum) in self.sums.iter().enumerate() {
            let output = &self.first + offset;
            let index = [self.line, &[output.at_most(outputs - 1), self.channel.clone()]].concat();
            self.device.site.store_where(
                is_own & Val::index_below(output, outputs),
                &index,
                &self.lanes,
                Val::clone(sum),
            );
        }
    }

    fn line_exists(&self, taps: &[Expr]) -> Val {
        self.sliding.has_line(self.device.graph, &self.sliding.input_line(self.line, taps))
    }

    /// Loads each position of a run of taps once, and adds it to every output that it reaches.
    fn add_run(&self, taps: &[Expr], line_exists: &Val) {
        let (site, sliding, run) = (self.device.site, self.sliding, unrolled_taps(self.sliding));
        let (outer_taps, first_tap) = (&taps[..taps.len() - 1], &taps[taps.len() - 1] * run);
        let weight = |member: usize, tap: i64| {
            let index = [outer_taps, &[&first_tap + tap, member.into(), self.channel.clone()]].concat();
            sliding.weights.map(|weights| site.load(weights, &index, &self.lanes))
        };
        let weights: Vec<Vec<_>> =
            (0..sliding.members).map(|member| (0..run).map(|tap| weight(member, tap)).collect()).collect();
        let (line, size) = (sliding.input_line(self.line, taps), &site.graph.shape(sliding.input)[self.line.len()]);
        for (offset, readers) in sliding.readers(self.sums.len() as i64, run) {
            let position = sliding.line().position(&self.first, &first_tap) + offset;
            let inside = line_exists & Val::index_within(&position, size);
            let members = sliding.load_members(&site.k, &self.channel, &self.lanes, |channel| {
                let index = [&line[..], &[position.clone(), channel.clone()]].concat();
                site.load_or(sliding.input, &index, &self.lanes, &inside, sliding.reduction.identity(sliding.dtype))
            });
            for (x, weights) in members.iter().zip(&weights) {
                for &(output, tap) in &readers {
                    sliding.accumulate(&site.k, &self.sums[output], x, weights[tap].as_ref());
                }
            }
        }
    }
}
