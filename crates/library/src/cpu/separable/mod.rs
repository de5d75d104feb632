//! A depthwise convolution or a pool in one kernel with the pointwise convolution before it, after it, or both.
//!
//! A task takes a band of an image's lines. The product before the window fills a ring with the few lines that the
//! window spans, for one panel of channels at a time. A thread that goes on to the next band keeps its rings, so it
//! computes no line twice.

mod chain;
mod config;

use super::product::Panels;
use super::tile::{RowTiles, Tile, TileShape, UNROLL};
use super::window::Lines;
use super::{Core, share};
use crate::fused::Summary;
pub(super) use chain::Chain;
use chain::Pointwise;
pub(crate) use chain::nest;
use config::Config;
use kernel::{Array, Lanes, Ty, Val};
use tensor::{Expr, Result, shape};

pub(super) fn generate(core: &Core, chain: &Chain) -> Result<Summary> {
    let (k, site, sliding, problem) = (core.k, core.site, &chain.sliding, problem_name(core, chain));
    let config = site.job.choose(problem.clone(), Config::candidates(core.cpu, chain));
    let stage = |stage, tile: Option<_>| Option::zip(stage, tile).map(|(stage, tile)| Stage::new(core, stage, tile));
    let before = stage(chain.before.as_ref(), config.before).transpose()?;
    let after = stage(chain.after.as_ref(), config.after).transpose()?;
    let [images, lines, width, channels] = sliding.result else { unreachable!("a chain's window has two axes") };
    let panels = before.as_ref().map_or(Expr::ONE, |before| before.panels.count.clone());
    let grid = [images.clone(), panels.ceil_div(config.panels_per_task), lines.ceil_div(config.lines_per_task)];
    let task = k.tasks(shape::element_count(&grid));
    let at: Vec<_> = shape::unflatten(&task, &grid).into_iter().map(|at| k.keep_index(at)).collect();
    let (image, band) = (&at[0], share(k, lines, &grid[2], &at[2]));

    if after.is_some() {
        // Without a product before it, each line goes on at once.
        let (axes, held) = (shape::axes(sliding.result), if before.is_some() { config.lines_per_task } else { 1 });
        let line = if held == 1 { Expr::ZERO } else { &axes[1] - &band.0 };
        let array = k.scratch(sliding.dtype, width * channels * held);
        site.house(chain.slid, array, (line * width + &axes[2]) * channels + &axes[3]);
    }
    let (window, vectors) = (Lines::new(core, sliding), channels.ceil_div(core.lane_count(sliding.dtype)));
    let slide = |line: &Expr, first: &Expr, count: &Expr| {
        site.making(chain.slid, || window.line(&[image.clone(), line.clone()], None, first, count));
    };
    if let Some(before) = &before {
        let (top, input) = (&sliding.window[0], core.graph.shape(sliding.input));
        let (slots, panel_width) = ((top.span() as u64).next_power_of_two() as i64, before.panels.width());
        let ring_length = &input[2] * panel_width * slots;
        let rings = k.scratch(sliding.dtype, &ring_length * config.panels_per_task);
        let goes_on = k.keep(core.follows_on(&task) & Val::index_below(0, &at[2]));
        let (first_panel, end_panel) = share(k, &panels, &grid[1], &at[1]);
        k.range(&first_panel, end_panel, |panel| {
            let (axes, first_channel) = (shape::axes(input), (&panel * panel_width).at_most(before.last_vector()));
            let pixel = axes[1].modulo(slots) * &input[2] + &axes[2];
            let start = (&panel - &first_panel) * &ring_length - first_channel;
            site.house(sliding.input, rings, start + pixel * panel_width + &axes[3]);
            k.range(&band.0, &band.1, |line| {
                let shared = (top.span() - top.stride).max(0);
                let has_shared = &goes_on | Val::index_below(&band.0, &line);
                let known = k.index_of(has_shared.select(&Val::index(shared), 0_i64), 0, shared);
                let first = (top.position(&line, 0) + known).at_least(0);
                k.range(first, (top.position(&line, 0) + top.span()).at_most(&input[1]), |line| {
                    let fetches = config.panels_per_task == 1 && !panels.is(1);
                    before.multiply([image, &line], &panel, fetches.then_some(&input[1]));
                });
                let first = &panel * before.tile.vectors;
                let is_whole = vectors.is_multiple_of(before.tile.vectors);
                let count = if is_whole {
                    before.tile.vectors.into()
                } else {
                    (&vectors - &first).at_most(before.tile.vectors)
                };
                slide(&line, &first, &count);
            });
        });
    }
    if let Some(after) = &after {
        k.range(&band.0, &band.1, |line| {
            if before.is_none() {
                slide(&line, &Expr::ZERO, &vectors);
            }
            k.repeat(&after.panels.count, |panel| after.multiply([image, &line], &panel, None));
        });
    }
    let flops = chain.pointwise().fold(sliding.summary().flops, |flops, stage| flops + stage.product.flops());
    Ok(Summary { title: format!("{problem} {config}"), flops })
}

/// `separable 24>144 depthwise 3x3/2 1x28x28x144 144>32 f32 e4`, where `>` stands between a product's channels.
fn problem_name(core: &Core, chain: &Chain) -> String {
    let [before, after] = [&chain.before, &chain.after].map(|stage| {
        let sizes = |Pointwise { product, .. }: &Pointwise| format!(" {}>{}", product.channels(), product.columns);
        stage.as_ref().map(sizes).unwrap_or_default()
    });
    let (window, dtype) = (chain.sliding.summary().title, chain.sliding.dtype.name());
    format!("separable{before} {window}{after} {dtype} e{}", core.site.epilogue_bytes())
}

/// A pointwise convolution with its packed weights.
struct Stage<'a> {
    core: &'a Core<'a>,
    pointwise: &'a Pointwise<'a>,
    tile: TileShape,
    panels: Panels<'a>,
    weights: Array,
}

impl<'a> Stage<'a> {
    fn new(core: &'a Core<'a>, pointwise: &'a Pointwise<'a>, tile: TileShape) -> Result<Self> {
        let panels = Panels::new(core, pointwise.product.dtype, &pointwise.product.columns, tile.vectors);
        Ok(Self { core, pointwise, tile, weights: panels.pack(&pointwise.product)?, panels })
    }

    /// Where the last vector of columns starts.
    fn last_vector(&self) -> Expr {
        &self.pointwise.product.columns - self.panels.lanes.count
    }

    /// One panel of one line. Given the number of `lines`, it fetches its share of the next panel's weights.
    fn multiply(&self, [image, line]: [&Expr; 2], panel: &Expr, lines: Option<&Expr>) {
        let (k, site, Pointwise { product, value }) = (self.core.k, self.core.site, self.pointwise);
        let (depth, lanes, width) = (product.channels(), self.panels.lanes.count, self.panels.width());
        let tiles = RowTiles::new(&product.rows[2], self.tile.rows);
        let index = |row: &Expr, channel: &Expr| [image.clone(), line.clone(), row.clone(), channel.clone()];
        let prefetch = |number: &Expr, round: &Expr| {
            let Some(lines) = lines else { return };
            let round = (line * &tiles.count + number) * depth.floor_div(UNROLL) + round;
            let passes = (lines * &tiles.count).usual().max(1);
            self.panels.prefetch(self.weights, &((panel + 1) * depth * width), &round, passes);
        };
        let tile = |number: &Expr, rows: &[Expr], vectors: i64| {
            let sums = Tile::zeroed(k, Ty::new(product.dtype, lanes), rows.len(), vectors);
            sums.multiply(
                depth,
                &|row, step| site.load(product.left, &index(&rows[row], step), &Lanes::scalar(k)),
                &|step, vector| k.load(self.weights, (panel * depth + step) * width + vector * lanes, lanes),
                &|round| prefetch(number, round),
            );
            site.making(*value, || {
                sums.finish(site.has_long_epilogue(), rows, &|row, vector, sum| {
                    let (lanes, column) = self.panels.columns(panel, vector);
                    site.store(&index(row, &column), &lanes, sum);
                });
            });
        };
        k.repeat(&tiles.count, |number| {
            tiles.with_rows(k, &number, &|rows| {
                self.panels.with_vectors(self.tile, panel, &|vectors| tile(&number, rows, vectors));
            });
        });
    }
}
