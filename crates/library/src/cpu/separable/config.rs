//! A chain's tiles and tasks, and whether it is worth making.

use super::chain::{Chain, Pointwise};
use crate::cpu::product::{CHANGE_HANDICAP, near, usual};
use crate::cpu::tile::TileShape;
use crate::cpu::{ceil_div, tasks_for};
use hardware::Cpu;
use std::fmt;
use tensor::{Expr, shape};

/// The rate at which a value goes to the shared cache and comes back, beyond what arithmetic hides.
const SHARED_BYTES_PER_CYCLE: f64 = 32.0;
/// What all threads lose between one launch and the next.
const LAUNCH_CYCLES: f64 = 4000.0;
/// A chain must not leave threads idle that its kernels alone would use.
const LEAST_TASKS: i64 = 8;
/// Each thread computes again the lines that its first band shares with the band above.
const LINES_PER_SHARED_LINE: i64 = 24;

#[derive(Clone, Copy)]
pub(super) struct Config {
    pub before: Option<TileShape>,
    pub after: Option<TileShape>,
    pub lines_per_task: i64,
    /// Of the window's channels. With a product after it, a task takes them all.
    pub panels_per_task: i64,
}

impl Pointwise<'_> {
    fn vectors(&self, cpu: &Cpu) -> i64 {
        ceil_div(usual(&self.product.columns) * self.product.dtype.size() as i64, cpu.vector_bytes as i64)
    }

    /// The tiles for `rows` at a time, each with the cycles of the whole product.
    fn tiles(&self, cpu: &Cpu, rows: &Expr) -> [(f64, TileShape); 5] {
        let (vectors, steps) = (self.vectors(cpu).into(), usual(self.product.channels()) as f64 + 3.0);
        let passes = usual(&self.product.row_count()) as f64 / usual(rows) as f64;
        let cycles = |tile: TileShape| tile.cost(cpu, usual(rows), &vectors) as f64 / 100.0 * steps * passes;
        TileShape::ranked(cpu, rows, &vectors).map(|(_, tile)| (cycles(tile), tile))
    }

    fn line_tiles(&self, cpu: &Cpu) -> [(f64, TileShape); 5] {
        self.tiles(cpu, &self.product.rows[2])
    }

    fn weight_bytes(&self) -> i64 {
        usual(self.product.channels()) * usual(&self.product.columns) * self.product.dtype.size() as i64
    }
}

impl Config {
    /// Each with its estimated cycles.
    pub fn candidates(cpu: &Cpu, chain: &Chain) -> Vec<(f64, Self)> {
        let best_two = |stage: &Option<Pointwise>| match stage {
            Some(stage) => stage.line_tiles(cpu)[..2].iter().map(|&(cycles, tile)| (cycles, Some(tile))).collect(),
            None => vec![(0.0, None)],
        };
        let (mut candidates, lines) = (Vec::new(), usual(&chain.sliding.result[1]));
        for (cycles_before, before) in best_two(&chain.before) {
            for (cycles_after, after) in best_two(&chain.after) {
                let cycles = cycles_before + cycles_after + window_cycles(cpu, chain);
                let (own, panels) = (Self::for_tiles(cpu, chain, [before, after], cycles), panels(cpu, chain, before));
                for lines_per_task in near(own.lines_per_task, lines) {
                    let choices = if after.is_some() { 1 } else { 3 };
                    for panels_per_task in near(own.panels_per_task, panels).take(choices) {
                        let changes = i32::from(lines_per_task != own.lines_per_task)
                            + i32::from(panels_per_task != own.panels_per_task);
                        let config = Self { lines_per_task, panels_per_task, ..own };
                        candidates.push((cycles * CHANGE_HANDICAP.powi(changes), config));
                    }
                }
            }
        }
        candidates
    }

    fn for_tiles(cpu: &Cpu, chain: &Chain, [before, after]: [Option<TileShape>; 2], cycles: f64) -> Self {
        let (images, lines) = (usual(&chain.sliding.result[0]), usual(&chain.sliding.result[1]));
        let (panels, tasks) = (panels(cpu, chain, before), ceil_div(tasks_for(cycles as i64), images));
        // Small weights stay in the cache while lines pass. Otherwise the input stays, and panels pass.
        let top = &chain.sliding.window[0];
        let is_tall = images * lines >= LINES_PER_SHARED_LINE * (top.span() - top.stride).max(1);
        let stays = |before: &Pointwise| is_tall && before.weight_bytes() <= cpu.l1_bytes as i64;
        let blocks = if after.is_some() || chain.before.as_ref().is_some_and(stays) { 1 } else { panels.min(tasks) };
        let bands = if blocks >= LEAST_TASKS { 1 } else { ceil_div(tasks, blocks).min(lines) };
        Self { before, after, lines_per_task: ceil_div(lines, bands), panels_per_task: ceil_div(panels, blocks) }
    }

    /// How much quicker the chain is than a kernel for each of its anchors.
    pub fn saved_cycles(cpu: &Cpu, chain: &Chain) -> f64 {
        let ([images, lines], l2) = ([0, 1].map(|axis| usual(&chain.sliding.result[axis])), cpu.l2_bytes as i64);
        let bytes = |count: Expr| usual(&count) as f64 * chain.sliding.dtype.size() as f64;
        let lost = |stage: &Pointwise| stage.line_tiles(cpu)[0].0 - stage.tiles(cpu, &stage.product.row_count())[0].0;
        let mut saved = 0.0;
        if let Some(before @ Pointwise { product, .. }) = &chain.before {
            saved +=
                LAUNCH_CYCLES + bytes(product.row_count() * &product.columns) / SHARED_BYTES_PER_CYCLE - lost(before);
        }
        if let Some(after) = &chain.after {
            // Each task then reads all the weights for every line.
            let weight_bytes: i64 = chain.pointwise().map(Pointwise::weight_bytes).sum();
            if weight_bytes > cpu.l1_bytes as i64 || images * lines < 2 * LEAST_TASKS {
                return 0.0;
            }
            // A thread would read back the lines that it wrote itself, and find most of them in its own cache.
            let spilled = (bytes(shape::element_count(chain.sliding.result)) - l2 as f64).max(0.0);
            saved += LAUNCH_CYCLES + spilled / SHARED_BYTES_PER_CYCLE - lost(after);
        }
        saved
    }
}

fn panels(cpu: &Cpu, chain: &Chain, tile: Option<TileShape>) -> i64 {
    chain.before.as_ref().zip(tile).map_or(1, |(before, tile)| ceil_div(before.vectors(cpu), tile.vectors))
}

fn window_cycles(cpu: &Cpu, chain: &Chain) -> f64 {
    let bytes = usual(&shape::element_count(chain.sliding.result)) as f64 * chain.sliding.dtype.size() as f64;
    bytes / cpu.vector_bytes as f64 * (chain.sliding.taps() + 4) as f64 / 2.0
}

/// The register tiles before and after the window, then a task's lines and panels.
impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (side, tile) in [("before", self.before), ("after", self.after)] {
            tile.map_or(Ok(()), |tile| write!(f, "{side}{}x{}_", tile.rows, tile.vectors))?;
        }
        write!(f, "l{}_p{}", self.lines_per_task, self.panels_per_task)
    }
}
