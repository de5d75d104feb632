//! The direct method's tile and blocks.

use super::Layout;
use super::method::{near, vectors};
use crate::cpu::tile::TileShape;
use crate::cpu::{Core, ceil_div, tasks_for};
use crate::product::Product;
use tensor::Expr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Config {
    pub tile: TileShape,
    pub tiles_per_task: i64,
    pub panels_per_task: i64,
    /// A longer depth is cut into chunks.
    pub depth_limit: i64,
    /// Whether a task fetches the next weights as it goes.
    pub prefetches: bool,
    /// See [`super::stream`].
    pub streams_rows: bool,
    /// Whether a right operand that is no weight is copied into panels.
    pub copies: bool,
    /// See [`crate::cpu::split`].
    pub parts: i64,
}

/// Up to this many rows, a pass over them is too short to pay for loading a panel of weights into the cache.
const FEW_ROWS: i64 = 256;
/// Streamed weights must meet at least this many rows to hide the time that they take to arrive.
const MIN_RESIDENT_ROWS: i64 = 200;
/// The weights that one task streams.
const STREAMED_BYTES: i64 = 32 << 10;
/// A copy of the right operand costs as much as multiplying it by about twenty rows, so it should meet this many.
const ROWS_PER_COPY: i64 = 1024;
/// A larger copy loses parts to the rows and the partial sums that pass through the same cache.
const MOST_COPIED_BYTES: i64 = 256 << 10;
/// Storing and loading partial sums costs as much as some tens of steps, so a part should have this many.
const MIN_STEPS: i64 = 512;
/// Chunks cost no parallelism, and so can be longer.
const CHUNK_STEPS: i64 = 1024;
/// A chunk in which a tile's rows and a panel fit the nearest cache together.
const STREAMED_STEPS: i64 = 256;
/// Streamed rows should meet this many panels, to pay for their copy.
const LEAST_STREAMED_PANELS: i64 = 8;
/// From this many second-level caches on, a task's rows are too large to wait in the third for its next task.
const CACHES_OF_ROWS: i64 = 12;
/// Tasks beyond this many are not worth any added work.
const ENOUGH_TASKS: i64 = 16;
/// Up to this many tiles of rows do not pay for a copy of the right operand.
const FEW_TILES: i64 = 3;
/// An operand that is read in place is read in runs of about a page, a few side by side. More rows have
/// more sums to load and store, and so take more runs at a time.
const RUN_BYTES: i64 = 4096;
const RUNS_PER_ROW: i64 = 8;
const MAX_RUNS: i64 = 32;

/// A size for estimates: never zero, and small enough to multiply by another.
pub(in crate::cpu) fn usual(size: &Expr) -> i64 {
    size.usual().clamp(1, 1 << 28)
}

/// How many tasks each batch index deserves, where it takes so many cycles.
pub(super) fn task_count(product: &Product, cycles: i64) -> i64 {
    let batch = usual(&product.batch_count());
    ceil_div(tasks_for(cycles.saturating_mul(batch)), batch)
}

/// Each block copies the rows that its windows share with its neighbours, so it should span several.
pub(super) fn most_row_blocks(product: &Product) -> i64 {
    let halo = product.window.filter(|window| window[0].span() > window[0].stride);
    let least_rows =
        halo.map_or(1, |window| usual(&tensor::shape::element_count(&product.rows[2..])) * window[0].span());
    1 << (usual(&product.row_count()) / least_rows).max(8).ilog2()
}

/// The parts of the depth that turn `blocks` of results into nearly as many tasks as the work deserves.
pub(super) fn parts_for(product: &Product, tasks: i64, blocks: i64) -> i64 {
    if product.window.is_some() || product.words.is_some() {
        return 1;
    }
    // A second kernel costs about as much as a small task.
    let wanted = (tasks / 2).min(ENOUGH_TASKS) / blocks.max(1);
    1 << wanted.min(usual(&product.depth_count()) / MIN_STEPS).max(1).ilog2()
}

/// What follows from the speed of the unit that multiplies.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    /// As [`TileShape::step_cost`] gives it.
    pub step_cost: i64,
    /// Beyond this many, no task should read weights that another reads.
    pub enough_tasks: i64,
}

impl Pace {
    pub fn of_vectors(core: &Core, tile: TileShape) -> Self {
        Self { step_cost: tile.step_cost(core.cpu), enough_tasks: ENOUGH_TASKS }
    }
}

/// A product's usual sizes, for one tile.
struct Sizes<'a> {
    product: &'a Product<'a>,
    tile: TileShape,
    l2: i64,
    size: i64,
    rows: i64,
    depth: i64,
    tiles: i64,
    panels: i64,
    /// One step of a panel.
    step_bytes: i64,
    tasks: i64,
    enough_tasks: i64,
}

impl Config {
    /// The blocks that suit a tile, and then others that a tuner may try, each with its number of changes.
    pub fn variants(core: &Core, product: &Product, layout: &Layout, tile: TileShape, pace: Pace) -> Vec<(i32, Self)> {
        let sizes = Sizes::new(core, product, tile, pace);
        let (own, other) = match layout.right {
            right if right.is_constant => (sizes.for_weights(), None),
            right if !right.across || product.window.is_some() => (sizes.for_copies(), None),
            right if sizes.suits_reading_in_place(right.is_stored) => (sizes.in_place(), Some(sizes.for_copies())),
            _ => (sizes.for_copies(), Some(sizes.in_place())),
        };
        let (own, other) = match sizes.streamed(core, layout) {
            Some(streamed) if !layout.right.is_constant && sizes.has_distant_rows() => (streamed, Some(own)),
            streamed => (own, other.filter(|_| streamed.is_none()).or(streamed)),
        };
        // Weights are fetched ahead for one panel only.
        let most_panels = if layout.right.is_constant && sizes.depth > own.depth_limit { 1 } else { sizes.panels };
        let mut variants = Vec::new();
        for tiles_per_task in near(own.tiles_per_task, sizes.tiles) {
            for panels_per_task in near(own.panels_per_task, most_panels) {
                let changes =
                    i32::from(tiles_per_task != own.tiles_per_task) + i32::from(panels_per_task != own.panels_per_task);
                variants.push((changes, Self { tiles_per_task, panels_per_task, ..own }));
            }
        }
        if layout.right.is_constant {
            variants.push((1, Self { prefetches: !own.prefetches, ..own }));
        }
        variants.extend((own.parts > 1).then_some((1, Self { parts: own.parts / 2, ..own })));
        variants.extend(other.map(|other| (2, other)));
        variants
    }
}

impl<'a> Sizes<'a> {
    fn new(core: &Core, product: &'a Product<'a>, tile: TileShape, pace: Pace) -> Self {
        let (rows, depth) = (usual(&product.row_count()), usual(&product.depth_count()));
        let tiles = ceil_div(rows, tile.rows);
        let panels = ceil_div(vectors(core, product, &product.columns), tile.vectors);
        let size = product.dtype.computed_as().size() as i64;
        let step_bytes = tile.vectors * core.lane_count(product.dtype) as i64 * size;
        let cycles = (tiles * panels).saturating_mul((depth + 8) * pace.step_cost / 100);
        let (l2, tasks) = (core.cpu.l2_bytes as i64, task_count(product, cycles));
        Self { product, tile, l2, size, rows, depth, tiles, panels, step_bytes, tasks, enough_tasks: pace.enough_tasks }
    }

    fn config(&self, row_blocks: i64, column_blocks: i64) -> Config {
        Config {
            tile: self.tile,
            tiles_per_task: ceil_div(self.tiles, row_blocks.clamp(1, self.tiles)),
            panels_per_task: ceil_div(self.panels, column_blocks.clamp(1, self.panels)),
            depth_limit: self.l2 / 4 / self.step_bytes,
            prefetches: false,
            streams_rows: false,
            copies: true,
            parts: 1,
        }
    }

    /// A right operand that fits the cache stays there while many rows pass.
    fn resident(&self) -> Option<Config> {
        let panel_bytes = self.depth * self.step_bytes;
        let fits = panel_bytes <= self.l2 / 4 && self.panels * panel_bytes <= self.l2 / 2;
        if !fits || self.rows <= FEW_ROWS && self.panels >= 4 {
            return None;
        }
        let row_blocks = self.tasks.min(most_row_blocks(self.product)).min(self.tiles);
        Some(self.config(row_blocks, self.tasks / 2 / row_blocks))
    }

    /// Where the rows are usually few, a task still takes many if there are many.
    fn for_any_rows(&self, config: Config) -> Config {
        if config.tiles_per_task < self.tiles || self.product.row_count().as_const().is_some() {
            return config;
        }
        Config { tiles_per_task: self.tiles.max(ceil_div(128, self.tile.rows)), ..config }
    }

    /// Unless the weights are resident, rows stay in the cache and weights stream past.
    fn for_weights(&self) -> Config {
        if let Some(config) = self.resident() {
            return config;
        }
        let panel_bytes = self.depth * self.step_bytes;
        let resident_rows = (self.l2 / 2 / (usual(self.product.channels()) * self.size)).max(MIN_RESIDENT_ROWS);
        let column_blocks = ceil_div(self.panels * panel_bytes, STREAMED_BYTES).max(self.tasks / 4).min(self.panels);
        let row_blocks = ceil_div(self.rows, resident_rows).max(self.tasks.min(self.enough_tasks) / column_blocks);
        let parts = parts_for(self.product, self.tasks, 2 * self.tiles * self.panels);
        self.for_any_rows(Config { prefetches: self.tiles > 1, parts, ..self.config(row_blocks, column_blocks) })
    }

    /// A chunk of several panels stays in the cache, and many rows pass to pay for its copy.
    fn for_copies(&self) -> Config {
        if let Some(config) = self.resident() {
            return config;
        }
        let room = (self.l2 / 2).min(MOST_COPIED_BYTES) / self.step_bytes;
        let least_row_blocks = ceil_div(self.rows, ROWS_PER_COPY);
        let most_panels = (room / self.depth.min(CHUNK_STEPS)).max(1);
        let wanted = ceil_div(self.tasks.min(ENOUGH_TASKS), least_row_blocks);
        let column_blocks = ceil_div(self.panels, most_panels).max(wanted).min(self.panels);
        let parts = parts_for(self.product, self.tasks, least_row_blocks * column_blocks);
        let row_blocks = least_row_blocks.max(self.tasks.min(ENOUGH_TASKS / 2) / (column_blocks * parts));
        let config = self.config(row_blocks, column_blocks);
        self.for_any_rows(Config { depth_limit: room / config.panels_per_task, parts, ..config })
    }

    /// For a large matrix product whose left operand lies in rows.
    fn streamed(&self, core: &Core, layout: &Layout) -> Option<Config> {
        let Product { window, words, dtype, .. } = *self.product;
        let is_plain = window.is_none() && words.is_none() && dtype == dtype.computed_as();
        let has_rows = layout.left.is_stored && layout.left.along_depth;
        let is_large = self.rows > FEW_ROWS && self.depth > 2 * STREAMED_STEPS && self.panels >= LEAST_STREAMED_PANELS;
        let chunk_bytes = STREAMED_STEPS * self.step_bytes;
        if !(is_plain && has_rows && is_large && chunk_bytes <= core.cpu.l1_bytes as i64 / 2) {
            return None;
        }
        let row_blocks = ceil_div(self.rows, ROWS_PER_COPY);
        let wanted = (self.tasks / 2 / row_blocks).min(self.panels / LEAST_STREAMED_PANELS);
        let column_blocks = ceil_div(self.panels, self.l2 * 3 / 8 / chunk_bytes).max(wanted);
        let row_blocks = row_blocks.max(self.tasks.min(ENOUGH_TASKS / 2) / column_blocks);
        Some(Config { streams_rows: true, depth_limit: STREAMED_STEPS, ..self.config(row_blocks, column_blocks) })
    }

    fn has_distant_rows(&self) -> bool {
        self.rows.min(ROWS_PER_COPY) * self.depth * self.size >= CACHES_OF_ROWS * self.l2
    }

    fn suits_reading_in_place(&self, is_stored: bool) -> bool {
        let has_few_rows = self.product.row_count().never_exceeds(self.tile.rows * FEW_TILES);
        let is_small = self.product.columns.as_const().is_some_and(|columns| {
            // It stays in the nearest cache, or its rows are a panel's already.
            columns * self.depth * self.size <= self.l2 / 64 && self.tiles <= 8
                || columns * self.size == self.step_bytes
        });
        if is_stored { has_few_rows || is_small } else { self.product.row_count().never_exceeds(self.tile.rows) }
    }

    /// A task goes along a few long runs of the right operand at a time, with its sums in memory.
    fn in_place(&self) -> Config {
        let column_blocks = ceil_div(self.panels * self.step_bytes, RUN_BYTES);
        let parts = parts_for(self.product, self.tasks, column_blocks * ceil_div(self.rows, FEW_ROWS));
        let column_blocks = column_blocks.max(self.tasks.min(ENOUGH_TASKS / 4) / parts).min(self.panels);
        let row_blocks = ceil_div(self.rows, FEW_ROWS).max(self.tasks.min(ENOUGH_TASKS) / (2 * column_blocks * parts));
        let config = Config { copies: false, parts, ..self.config(row_blocks, column_blocks) };
        if self.panels == 1 || self.panels * self.step_bytes * self.depth <= self.l2 / 64 {
            return config;
        }
        Config { depth_limit: (RUNS_PER_ROW * self.rows).min(MAX_RUNS), ..config }
    }
}
