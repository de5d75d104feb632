//! Products of narrow factors with weights, on the CPU's matrix unit.
//!
//! A tile is two bands of evenly spaced rows by one panel. The rows of a sliding window are evenly spaced only within
//! a line, so no band crosses the end of one. The last band of a line moves back over its neighbour.

use super::config::{Config, Pace, usual};
use super::left::{Block, Left};
use super::method::{blend, operand_bytes};
use super::{Layout, Panels};
use crate::cpu::split::Span;
use crate::cpu::tile::TileShape;
use crate::cpu::{Core, ceil_div, share};
use crate::product::Product;
use kernel::{Builder, Matrix, MatrixAction, Val};
use tensor::{DType, Expr, Result, shape};

const VECTORS: i64 = 2;
/// The unit outruns memory, so threads should seldom read the same weights.
const ENOUGH_TASKS: i64 = 8;
/// With fewer, memory sets the pace, and vectors read it faster.
const LEAST_ROWS: i64 = 5;
/// To clear and store a tile's sums.
const CYCLES_PER_TILE: i64 = 120;

struct Bands {
    rows: Expr,
    line: Expr,
    per_line: Expr,
    height: Expr,
    count: Expr,
}

impl Bands {
    fn of(core: &Core, product: &Product) -> Self {
        let slides = product.reads_padding(core.graph) || !shape::element_count(product.taps()).is(1);
        let (outer, inner) = product.rows.split_at(if slides { product.rows.len() - 1 } else { 0 });
        let line = shape::element_count(inner);
        let per_line = line.ceil_div(Matrix::MOST_ROWS);
        let height = line.ceil_div(per_line.at_least(1)).at_most(Matrix::MOST_ROWS);
        Self { rows: product.row_count(), count: shape::element_count(outer) * &per_line, line, per_line, height }
    }

    fn tiles(&self) -> Expr {
        self.count.ceil_div(2)
    }

    /// A band's first row, and how many of its rows belong to the band before.
    fn start(&self, k: &Builder, band: &Expr) -> (Expr, Expr) {
        let band = k.keep_within(band.at_most(&self.count - 1), &self.count);
        let line = if self.count == self.per_line { Expr::ZERO } else { band.floor_div(self.per_line.at_least(1)) };
        let wanted = (band - &line * &self.per_line) * &self.height;
        let is_even = &self.per_line * &self.height == self.line;
        let within = if is_even { wanted.clone() } else { wanted.at_most(&self.line - &self.height) };
        (k.keep_within(line * &self.line + &within, &self.rows), k.keep_index(wanted - within))
    }
}

/// The most words that divide a run of adjacent steps.
fn words_at_once(steps: &Expr) -> i64 {
    (1..=Matrix::MOST_WORDS).rfind(|&words| steps.is_multiple_of(words)).unwrap_or(1)
}

/// Each with its cycles and its number of changes.
pub(super) fn configurations(core: &Core, product: &Product) -> Vec<(f64, i32, Config)> {
    let has_factors = product
        .words
        .is_some_and(|words| matches!(words.stored, DType::BF16 | DType::I8) && words.factors[0] != DType::I16);
    let fills_a_vector = product.columns.as_const().is_some_and(|columns| columns > Matrix::COLUMNS / VECTORS / 2);
    if !(core.cpu.has_matrix_unit && has_factors && fills_a_vector) || usual(&product.row_count()) < LEAST_ROWS {
        return Vec::new();
    }
    let last_axis = product.window.and_then(<[_]>::last).filter(|axis| axis.dilation == 1);
    let words = words_at_once(&(product.channels() * last_axis.map_or(1, |axis| axis.size)));
    let bands = Bands::of(core, product);
    let (height, depth) = (usual(&bands.height), usual(&product.depth_count()));
    // Loading the operands from the second-level cache takes longer than multiplying them.
    let tile_cycles = depth / words * (24 + 3 * (height + words)) + CYCLES_PER_TILE;
    let tiles = usual(&bands.tiles()) * ceil_div(usual(&product.columns), Matrix::COLUMNS);
    let cycles = blend(tiles as f64 * tile_cycles as f64, operand_bytes(product));
    let tile = TileShape { rows: 2 * height, vectors: VECTORS };
    let pace = Pace { step_cost: 100 * tile_cycles / depth, enough_tasks: ENOUGH_TASKS };
    let variants = Config::variants(core, product, &Layout::of(core, product), tile, pace);
    variants.into_iter().map(|(changes, config)| (cycles, changes, config)).collect()
}

pub(super) fn generate(core: &Core, product: &Product, config: Config) -> Result<()> {
    let (k, bands, depth) = (core.k, Bands::of(core, product), product.depth_count());
    let panels = Panels::new(core, product.dtype, &product.columns, VECTORS);
    let grid = [
        product.batch_count(),
        bands.tiles().ceil_div(config.tiles_per_task),
        panels.count.ceil_div(config.panels_per_task),
    ];
    let at = core.task_in(&grid);
    let batch = shape::unflatten(&at[0], &product.batch);
    let (tile_range, panel_range) =
        (share(k, &bands.tiles(), &grid[1], &at[1]), share(k, &panels.count, &grid[2], &at[2]));
    let block = Block {
        key: &at[0] * &grid[1] + &at[1],
        first: bands.start(k, &(&tile_range.0 * 2)).0,
        end: (bands.start(k, &(&tile_range.1 * 2 - 1)).0 + &bands.height).at_most(&bands.rows),
        most_rows: bands.rows.at_most(&bands.height * 2 * config.tiles_per_task),
        span: Span::whole(&depth),
        line: Some(bands.line.clone()),
    };
    let (left, right) = (Left::new(core, product, &Layout::of(core, product), &batch, &block), panels.pack(product)?);
    let (words, factors) = (words_at_once(&left.steps), 4 / right.dtype.size() as i64);
    let sums = k.private(product.dtype.computed_as(), (2 * Matrix::MOST_ROWS * Matrix::COLUMNS) as usize);
    let rows = k.keep_index(bands.height.clone());
    let unit = |action| k.push(kernel::Stmt::Matrix(Matrix { sums, rows: rows.clone(), words, action }));
    let panel_start = |panel: &Expr| (&at[0] * &panels.count + panel) * &depth * Matrix::COLUMNS;

    let width = k.keep_index(&panel_range.1 - &panel_range.0);
    let passes = k.keep_index((&tile_range.1 - &tile_range.0) * &width);
    let place = |pass: Expr| {
        let pass = k.keep_index(pass.at_most(&passes - 1).at_least(0));
        let tile = k.keep_index(pass.floor_div(width.at_least(1)));
        let panel = k.keep_within(&panel_range.0 + pass - &tile * &width, &panels.count);
        (k.keep_within(&tile_range.0 + tile, &bands.tiles()), panel)
    };
    let rounds = [left.segments.clone(), left.steps.floor_div(words)];
    let rows_per_round = k.keep_index(rows.ceil_div(shape::element_count(&rounds).at_least(1)));

    // The vector units finish the last pass's sums, a few rows a round, while the matrix unit works on this one's.
    unit(MatrixAction::Begin);
    k.repeat(&passes + 1, |pass| {
        let (multiplies, (tile, panel)) = (k.keep(Val::index_below(&pass, &passes)), place(pass.clone()));
        let firsts = [0, 1].map(|band| bands.start(k, &(&tile * 2 + band)).0);
        let starts = firsts.each_ref().map(|row| k.keep_index(left.row_start(k, row)));
        let second_row = k.keep_within((&firsts[0] + 1).at_most(&bands.rows - 1), &bands.rows);
        let row_stride = k.keep_index(left.row_start(k, &second_row) - &starts[0]);
        let (last_tile, last_panel) = place(&pass - 1);
        let waiting_bands = k.keep_index((&bands.count - &last_tile * 2).at_most(2).at_most(&pass * 2));
        let waiting = [0, 1].map(|band| bands.start(k, &(&last_tile * 2 + band)));
        k.when(multiplies.clone(), || unit(MatrixAction::Clear));
        k.nest(&rounds, &|round| {
            let (step, number) = (&round[0] * &left.steps + &round[1] * words, shape::flatten(round, &rounds));
            k.when(multiplies.clone(), || {
                unit(MatrixAction::Add {
                    left: left.array,
                    bands: starts.each_ref().map(|start| left.address(start, &round[0], &(&round[1] * words))),
                    row_stride: row_stride.clone(),
                    right,
                    first: (panel_start(&panel) + &step * Matrix::COLUMNS) * factors,
                });
                if config.prefetches {
                    let round = (&pass * &depth + step).floor_div(words);
                    let passes = usual(&bands.tiles()).min(config.tiles_per_task);
                    panels.prefetch_runs(right, &panel_start(&panel_range.1), &round, passes, [words, factors]);
                }
            });
            let from = k.keep_index(number * &rows_per_round);
            k.when(Val::index_below(&from, &rows), || {
                let to = k.keep_index((&from + &rows_per_round).at_most(&rows));
                k.repeat(&waiting_bands, |band| {
                    let [(upper, upper_repeated), (lower, lower_repeated)] = &waiting;
                    let first = k.keep_within(upper + &band * (lower - upper), &bands.rows);
                    let repeated = upper_repeated + &band * (lower_repeated - upper_repeated);
                    k.range(k.keep_index(from.at_least(repeated)), &to, |offset| {
                        let row = shape::unflatten(&k.keep_within(&first + &offset, &bands.rows), &product.rows);
                        k.interleave(0..VECTORS, |vector| {
                            let (lanes, column) = panels.columns(&last_panel, vector);
                            let place = ((&band * Matrix::MOST_ROWS + &offset) * VECTORS + vector) * lanes.count;
                            let sum = k.load(sums, place, lanes.count);
                            core.site.store(&product.result_index(&batch, &row, &column), &lanes, sum);
                        });
                    });
                });
            });
        });
        k.when(multiplies, || unit(MatrixAction::Store));
    });
    unit(MatrixAction::End);
    Ok(())
}
