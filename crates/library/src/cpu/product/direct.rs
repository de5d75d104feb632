//! The direct method: vectors run along the columns.
//!
//! The right operand lies in panels as wide as the register tile. The left one is read where it lies, a scalar at a
//! time, unless it must be padded, computed or transposed first. A task takes a block of row tiles and a block of
//! panels.

use super::config::{Config, usual};
use super::depth::{Chunk, Depth};
use super::left::{Block, Left};
use super::masks::Masks;
use super::stream::Stream;
use super::{Layout, Panels};
use crate::cpu::split::{Span, Split};
use crate::cpu::tile::{RowTiles, Tile, UNROLL};
use crate::cpu::{Core, ceil_div, in_runs, share};
use crate::maths::convert;
use crate::product::Product;
use kernel::{Array, Lanes, Ty, Val};
use tensor::{Expr, Result, shape};

/// How many steps ahead the rows of a right operand are fetched. They lie too far apart for the hardware to do it.
const STEPS_AHEAD: i64 = 16;
/// Up to this many rows, memory sets the pace.
const FEW_ROWS: i64 = 2;

/// Gives the number of operations.
pub(super) fn generate(core: &Core, product: &Product, config: Config, split: &Split) -> Result<Expr> {
    let (k, layout) = (core.k, Layout::of(core, product));
    let tiles = RowTiles::new(&product.row_count(), config.tile.rows);
    let panels = Panels::new(core, product.dtype, &product.columns, config.tile.vectors);
    let grid = [
        product.batch_count(),
        split.parts.into(),
        tiles.count.ceil_div(config.tiles_per_task),
        panels.count.ceil_div(config.panels_per_task),
    ];
    let at = core.task_in(&grid);
    let (batch, slice) = (shape::unflatten(&at[0], &product.batch), &at[0] * split.parts + &at[1]);
    let (tile_range, panel_range) =
        (share(k, &tiles.count, &grid[2], &at[2]), share(k, &panels.count, &grid[3], &at[3]));

    let block = Block {
        key: &slice * &grid[2] + &at[2],
        first: k.keep_within(tiles.start(&tile_range.0), &product.row_count()),
        end: tiles.start(&tile_range.1).at_most(product.row_count()),
        most_rows: product.row_count().at_most(config.tiles_per_task * config.tile.rows),
        span: split.span(k, &product.depth_count(), &at[1]),
        line: None,
    };
    let left = Left::new(core, product, &layout, &batch, &block);
    let span = if split.parts > 1 { block.span.clone() } else { Span::whole(&left.steps) };
    let depth = Depth::new(&left, span, config.depth_limit);
    let (dtype, task_width) = (product.dtype.computed_as(), panels.width() * config.panels_per_task);
    let right = match (layout.right.is_constant, config.copies) {
        (true, _) => Right::Packed { array: panels.pack(product)?, first_panel: &at[0] * &panels.count },
        (false, true) => Right::Staged(k.scratch(dtype, depth.most_positions() * task_width)),
        (false, false) => Right::InPlace,
    };
    let sums = (!depth.chunks.is(1)).then(|| k.scratch(dtype, &block.most_rows * task_width));
    let (part, masks) = (at[1].clone(), Masks::of(core, product, &batch));
    let stream = config.streams_rows.then(|| Stream::new(core, product, config, &depth.most_positions()));
    let task = Task {
        core,
        product,
        config,
        split,
        part,
        batch,
        block,
        left,
        stream,
        panels,
        panel_range,
        right,
        depth,
        sums,
    };
    k.repeat(&task.depth.chunks, |number| {
        let chunk = task.depth.chunk(k, number);
        match task.right {
            Right::Staged(array) if sums.is_some() => task.stage(array, &chunk, &layout),
            Right::Staged(array) => {
                core.unless_cached(1, &(slice * &grid[3] + &at[3]), || task.stage(array, &chunk, &layout));
            }
            _ => {}
        }
        k.range(&tile_range.0, &tile_range.1, |tile| {
            tiles.with_rows(k, &tile, &|rows| {
                let starts: Vec<_> = rows.iter().map(|row| task.left.row_start(k, row)).collect();
                task.stream.iter().for_each(|stream| stream.copy(&task.batch, rows, &chunk.steps));
                k.range(&task.panel_range.0, &task.panel_range.1, |panel| {
                    let number = (&tile - &tile_range.0) * config.panels_per_task + &panel - &task.panel_range.0;
                    task.panels.with_vectors(config.tile, &panel, &|vectors| {
                        let [first, last] = task.panels.column_range(&panel);
                        let steps = masks.narrow(k, &chunk.steps, [&rows[0], &rows[rows.len() - 1]], [&first, &last]);
                        let place = Place { chunk: &chunk, steps, rows, panel: &panel, vectors };
                        task.finish(&place, &task.multiply(&place, &starts, &number));
                    });
                });
            });
        });
    });
    Ok(masks.flops(product))
}

enum Right {
    /// Weights, with the panels of each batch index in turn.
    Packed {
        array: Array,
        first_panel: Expr,
    },
    /// A copy of one chunk of the task's panels.
    Staged(Array),
    InPlace,
}

struct Task<'a> {
    core: &'a Core<'a>,
    product: &'a Product<'a>,
    config: Config,
    split: &'a Split,
    part: Expr,
    batch: Vec<Expr>,
    block: Block,
    left: Left,
    stream: Option<Stream<'a>>,
    panels: Panels<'a>,
    panel_range: (Expr, Expr),
    right: Right,
    depth: Depth,
    /// Partial sums, if the depth has several chunks.
    sums: Option<Array>,
}

/// One register tile's place in the product.
struct Place<'a> {
    chunk: &'a Chunk,
    /// Those of the chunk that no mask leaves out.
    steps: Span,
    rows: &'a [Expr],
    panel: &'a Expr,
    vectors: i64,
}

impl Task<'_> {
    fn right_index(&self, position: &Expr, column: &Expr) -> Vec<Expr> {
        self.product.right_index(&self.batch, &shape::unflatten(position, &self.product.depth), column)
    }

    fn load_right(&self, position: &Expr, column: &Expr, lanes: &Lanes) -> Val {
        self.core.site.load(self.product.right, &self.right_index(position, column), lanes).splat(lanes.count)
    }

    fn stage(&self, target: Array, Chunk { positions, .. }: &Chunk, layout: &Layout) {
        let (range, sizes) = (&self.panel_range, [&positions.length, &positions.most]);
        if layout.is_right_transposed() {
            return self.panels.copy_transposed(target, range, sizes, &|step, column, lanes| {
                self.load_right(&(&positions.first + step), column, lanes)
            });
        }
        self.panels.copy(target, range, sizes, &|step, column, lanes| {
            let ahead = self.right_index(&(&positions.first + step + STEPS_AHEAD), &column.with(&lanes.var, 0));
            if let Some((array, address)) = self.core.site.locate(self.product.right, &ahead) {
                self.core.k.prefetch(array, address);
            }
            self.load_right(&(&positions.first + step), column, lanes)
        });
    }

    fn sum_address(&self, place: &Place, row: usize, vector: usize) -> Expr {
        let in_row = (place.panel - &self.panel_range.0) * self.panels.width() + vector * self.panels.lanes.count;
        (&place.rows[row] - &self.block.first) * self.panels.width() * self.config.panels_per_task + in_row
    }

    /// The right operand's vector at a step of the chunk.
    fn right(&self, place: &Place, step: &Expr, vector: usize) -> Val {
        let (k, lanes, positions) = (self.core.k, self.panels.lanes.count, &place.chunk.positions);
        let at = |step: Expr| step * self.panels.width() + vector * lanes;
        match &self.right {
            Right::Packed { array, first_panel } => {
                let start = (first_panel + place.panel) * self.product.depth_count() + &positions.first;
                if let Some(words) = self.product.words {
                    let count = words.count();
                    return k.keep(k.load(*array, at(start + step) * count, lanes * count).cast(words.factors[1]));
                }
                let (stored, dtype) = (k.load(*array, at(start + step), lanes), self.product.dtype);
                if array.dtype == dtype.computed_as() { stored } else { convert::decode(k, dtype, &stored) }
            }
            Right::Staged(array) => {
                k.load(*array, at((place.panel - &self.panel_range.0) * &positions.most + step), lanes)
            }
            Right::InPlace => {
                let (lanes, column) = self.panels.columns(place.panel, vector);
                self.load_right(&(&positions.first + step), &column, &lanes)
            }
        }
    }

    /// `number` counts the register tiles of this chunk.
    fn multiply(&self, place: &Place, row_starts: &[Expr], number: &Expr) -> Tile<'_> {
        let (k, chunk, lanes) = (self.core.k, place.chunk, self.panels.lanes.count);
        let ty = Ty::new(self.product.dtype.computed_as(), lanes);
        let mut tile = Tile::zeroed(k, ty, place.rows.len(), place.vectors);
        tile.factors = self.product.words.map(|words| words.factors);
        if let Some(sums) = self.sums {
            k.when(Val::index_below(0, &chunk.number), || {
                tile.for_each(|row, vector, sum| k.set(sum, k.load(sums, self.sum_address(place, row, vector), lanes)));
            });
        }
        let upcoming_rows = self.prepare_next_tile(place);
        k.repeat(&self.depth.segments, |segment| {
            let (own_segment, first) = (&chunk.first_segment + &segment, &place.steps.first);
            let earlier_steps = &segment * &chunk.steps.length + first - &chunk.steps.first;
            let reorder = |step: &Expr| match self.waits_for_weights(place) {
                true => in_runs(step, &place.steps.length, self.panels.width() * ty.dtype.size() as i64),
                false => step.clone(),
            };
            let left = |row: usize, step: &Expr| match &self.stream {
                Some(stream) => stream.load(row, &(&earlier_steps + reorder(step))),
                None => self.left.load(k, &row_starts[row], &own_segment, &(first + reorder(step))),
            };
            let right = |step: &Expr, vector| self.right(place, &(&earlier_steps + reorder(step)), vector);
            let earlier_rounds = (number * &self.depth.segments + &segment) * chunk.steps.most.floor_div(UNROLL);
            tile.multiply(&place.steps.length, &left, &right, &|round| {
                self.prefetch(place, &(&earlier_rounds + round));
                for start in &upcoming_rows {
                    self.left.prefetch(k, start, &own_segment, &(first + round * UNROLL));
                }
            });
        });
        tile
    }

    fn waits_for_weights(&self, place: &Place) -> bool {
        let has_few_rows = usual(&self.product.row_count()).max(place.rows.len() as i64) <= FEW_ROWS;
        has_few_rows && self.product.window.is_none() && matches!(self.right, Right::Packed { .. })
    }

    /// Where rows are streamed, fetches the next tile's partial sums, and gives the rows that this pass is to fetch.
    fn prepare_next_tile(&self, place: &Place) -> Vec<Expr> {
        let Some(stream) = &self.stream else { return Vec::new() };
        let tile_length = self.panels.width() * self.config.panels_per_task * place.rows.len() as i64;
        if let Some(sums) = self.sums {
            (0..place.rows.len())
                .for_each(|row| self.core.k.prefetch(sums, self.sum_address(place, row, 0) + tile_length));
        }
        stream.upcoming(&self.left, place.rows, &(place.panel - &self.panel_range.0))
    }

    /// Fetches the weights that come next, spread evenly over the rounds of this chunk.
    fn prefetch(&self, place: &Place, round: &Expr) {
        let (Right::Packed { array, first_panel }, true) = (&self.right, self.config.prefetches) else { return };
        let (depth, positions) = (self.product.depth_count(), &place.chunk.positions);
        let upcoming = match self.sums {
            Some(_) => (first_panel + place.panel) * depth + &positions.first + &positions.length,
            None => (first_panel + &self.panel_range.1) * depth + &positions.first,
        };
        let passes = ceil_div(usual(&self.product.row_count()), self.config.tile.rows).min(self.config.tiles_per_task);
        let run = self.product.words.map_or(1, |words| words.count() as i64);
        self.panels.prefetch_runs(*array, &(upcoming * self.panels.width()), round, passes, [UNROLL, run]);
    }

    fn finish(&self, place: &Place, tile: &Tile) {
        let store = || {
            tile.finish(
                self.split.parts == 1 && self.core.site.has_long_epilogue(),
                place.rows,
                &|row, vector, sum| {
                    let (lanes, column) = self.panels.columns(place.panel, vector);
                    let index =
                        self.product.result_index(&self.batch, &shape::unflatten(row, &self.product.rows), &column);
                    self.split.store(self.core.site, &self.part, &index, &lanes, sum);
                },
            );
        };
        let Some(sums) = self.sums else { return store() };
        let k = self.core.k;
        let keep = || tile.for_each(|row, at, sum| k.store(sums, self.sum_address(place, row, at), Val::clone(sum)));
        k.branch(Val::index_below(&place.chunk.number, &self.depth.chunks - 1), keep, store);
    }
}
