//! Matrix products with few rows or columns, and convolutions with few filters: vectors run along the depth.

use super::config::{most_row_blocks, parts_for, task_count, usual};
use super::layout::{Layout, Operand};
use super::left::{self, Left};
use super::method::{blend, operand_bytes, vectors};
use crate::cpu::split::{Span, Split};
use crate::cpu::tile::{RowTiles, Tile, TileShape};
use crate::cpu::{Core, ceil_div, share};
use crate::maths::{self, convert};
use crate::product::Product;
use graph::Binary;
use kernel::{Builder, Lanes, Ty, Val};
use tensor::{Expr, Result, shape};

/// With more rows and more columns than this, the direct method fills its vectors and pays for its copies.
const FEW_LINES: i64 = 32;
/// To add up a vector's lanes and store the result.
const CYCLES_PER_RESULT: f64 = 6.0;
/// To copy an element that lies apart from its neighbours.
const CYCLES_PER_GATHER: f64 = 2.0;

#[derive(Clone, Copy)]
pub(super) struct Dots {
    /// Each of its vectors stands for one column.
    pub tile: TileShape,
    pub tiles_per_task: i64,
    pub panels_per_task: i64,
    pub parts: i64,
}

/// Loads a row of the left operand or a column of the right one, at steps that count from the start of the span.
type Lines<'a> = Box<dyn Fn(&Expr, &Expr, &Lanes) -> Val + 'a>;

enum Rows<'a> {
    OfMatrix(Lines<'a>),
    /// A row is several segments of neighbouring taps.
    OfWindows(Left),
}

impl Dots {
    /// Each with its estimated cycles.
    pub fn all(core: &Core, product: &Product, layout: &Layout) -> Vec<(f64, Self)> {
        let [rows, columns, depth] = [&product.row_count(), &product.columns, &product.depth_count()].map(usual);
        let adjacent = product
            .window
            .and_then(<[_]>::last)
            .map_or(depth, |line| usual(product.channels()) * if line.dilation == 1 { line.size } else { 1 });
        let steps = vectors(core, product, &adjacent.into()) * ceil_div(depth, adjacent);
        // A size that is only usually small must not make the others slow.
        let is_few = |count: Expr| count.never_exceeds(FEW_LINES);
        let has_few_lines = is_few(product.columns.clone()) || is_few(product.row_count()) && !layout.right.is_constant;
        let has_few_filters = product.columns.never_exceeds(core.lane_count(product.dtype) / 2)
            && layout.right.is_constant
            && layout.left.along_depth;
        if steps < 2 || !if product.window.is_some() { has_few_filters } else { has_few_lines } {
            return Vec::new();
        }
        let size = product.dtype.computed_as().size() as i64;
        let for_tile = |&(cost, tile): &(i64, TileShape)| {
            let (tiles, panels) = (ceil_div(rows, tile.rows), ceil_div(columns, tile.vectors));
            let gathered = [(layout.left, rows), (layout.right, columns)]
                .map(|(operand, lines)| if operand.along_depth { 0.0 } else { lines as f64 * depth as f64 });
            let cycles = blend(cost as f64 * steps as f64 / 100.0, operand_bytes(product))
                + rows as f64 * columns as f64 * CYCLES_PER_RESULT
                + (gathered[0] + gathered[1]) * CYCLES_PER_GATHER;
            let tasks = task_count(product, cycles as i64);
            // The operand with fewer lines is read again and again, so a task's part of it must fit the cache.
            let shared = if product.window.is_some() { 1 } else { rows.min(columns) * depth * size };
            let fitting = ceil_div(shared, core.cpu.l2_bytes as i64 / 4);
            let parts =
                parts_for(product, tasks, tiles.max(panels) / 2).max((fitting as u64).next_power_of_two() as i64);
            let blocks = ceil_div(tasks, parts).min(product.window.map_or(tasks, |_| most_row_blocks(product)));
            let (tiles_per_task, panels_per_task) =
                if rows > columns { (ceil_div(tiles, blocks), panels) } else { (tiles, ceil_div(panels, blocks)) };
            (cycles, Self { tile, tiles_per_task, panels_per_task, parts })
        };
        let tiles = TileShape::ranked_by(core.cpu, &product.row_count(), |tile, rows| {
            tile.column_cost(core.cpu, rows).saturating_mul(ceil_div(columns, tile.vectors))
        });
        tiles.iter().filter(|(_, tile)| tile.vectors <= columns).take(2).map(for_tile).collect()
    }
}

pub(super) fn generate(core: &Core, product: &Product, config: Dots, split: &Split) -> Result<()> {
    let (k, layout, Dots { tile, .. }) = (core.k, Layout::of(core, product), config);
    let (rows, columns) = (&product.row_count(), &product.columns);
    let (tiles, panels) = (RowTiles::new(rows, tile.rows), columns.ceil_div(tile.vectors));
    let grid = [
        product.batch_count(),
        split.parts.into(),
        tiles.count.ceil_div(config.tiles_per_task),
        panels.ceil_div(config.panels_per_task),
    ];
    let at = core.task_in(&grid);
    let (batch, slice) = (shape::unflatten(&at[0], &product.batch), &at[0] * split.parts + &at[1]);
    let (tile_range, panel_range) = (share(k, &tiles.count, &grid[2], &at[2]), share(k, &panels, &grid[3], &at[3]));
    let span = split.span(k, &product.depth_count(), &at[1]);

    let (key, first) = (&slice * &grid[2] + &at[2], tiles.start(&tile_range.0));
    let (end, most) = (tiles.start(&tile_range.1).at_most(rows), config.tiles_per_task * tile.rows);
    let left = if product.window.is_some() {
        let (first, most_rows) = (k.keep_within(first, rows), rows.at_most(most));
        let block = left::Block { key, first, end, most_rows, span: span.clone(), line: Some(Expr::ONE) };
        Rows::OfWindows(Left::new(core, product, &layout, &batch, &block))
    } else {
        let source = Box::new(|row: &Expr, step: &Expr, lanes: &Lanes| {
            let index = product.left_index(&batch, &shape::unflatten(row, &product.rows), &[&span.first + step]);
            core.site.load(product.left, &index, lanes)
        });
        let block = Block { slot: 0, key, range: (first, end), most };
        Rows::OfMatrix(block.reader(core, product, &span, source, is_direct(layout.left, &panels)))
    };
    let (segments, length) = match &left {
        Rows::OfMatrix(_) => (&Expr::ONE, &span.length),
        Rows::OfWindows(left) => (&left.segments, &left.steps),
    };
    let right = right_lines(core, product, &batch, &span)?;
    let range = (&panel_range.0 * tile.vectors, (&panel_range.1 * tile.vectors).at_most(columns));
    let block = Block { slot: 1, key: &slice * &grid[3] + &at[3], range, most: config.panels_per_task * tile.vectors };
    let right = block.reader(core, product, &span, right, is_direct(layout.right, &tiles.count));

    let lanes = Lanes::new(k, core.lane_count(product.dtype));
    let multiply = |number: &Expr, panel: &Expr| {
        let column = |at: i64| k.keep_within((panel * tile.vectors + at).at_most(columns - 1), columns);
        let own_columns: Vec<_> = (0..tile.vectors).map(column).collect();
        tiles.with_rows(k, number, &|rows| {
            let sums = Tile::zeroed(k, Ty::new(product.dtype.computed_as(), lanes.count), rows.len(), tile.vectors);
            let starts: Vec<_> = rows.iter().map(|row| left.start(k, row)).collect();
            k.repeat(segments, |segment| {
                let add = |count: &Expr, lanes_of: &dyn Fn(&Expr) -> (Lanes, Expr)| {
                    let masked = |vector: &Expr, load: &dyn Fn(&Expr, &Lanes) -> Val| {
                        let (lanes, step) = lanes_of(vector);
                        let loaded = load(&step, &lanes);
                        k.keep(lanes.masked(&loaded, loaded.like(0)))
                    };
                    let left = |row: usize, vector: &Expr| {
                        masked(vector, &|step, lanes| left.load(k, &starts[row], &segment, step, lanes))
                    };
                    let right = |vector: &Expr, at: usize| {
                        masked(vector, &|step, lanes| right(&own_columns[at], &(&segment * length + step), lanes))
                    };
                    sums.multiply(count, &left, &right, &|_| {});
                };
                let whole = length.floor_div(lanes.count);
                add(&whole, &|vector| (lanes.clone(), vector * lanes.count + &lanes.var));
                k.when(Val::index_below(&whole * lanes.count, length), || {
                    add(&Expr::ONE, &|_| lanes.exact(&whole, length));
                });
            });
            sums.finish(core.site.has_long_epilogue(), rows, &|row, vector, sum| {
                let row = shape::unflatten(row, &product.rows);
                let index = product.result_index(&batch, &row, &own_columns[vector]);
                split.store(core.site, &at[1], &index, &Lanes::scalar(k), maths::across_lanes(k, Binary::Add, &sum));
            });
        });
    };
    // The operand with more lines passes once.
    let (tile_range, panel_range) = (&tile_range, &panel_range);
    let each = |range: &(Expr, Expr), body: &dyn Fn(&Expr)| k.range(&range.0, &range.1, |at| body(&at));
    if usual(rows) > usual(columns) {
        each(tile_range, &|number| each(panel_range, &|panel| multiply(number, panel)));
    } else {
        each(panel_range, &|panel| each(tile_range, &|number| multiply(number, panel)));
    }
    Ok(())
}

impl Rows<'_> {
    /// What [`Self::load`] takes for a row.
    fn start(&self, k: &Builder, row: &Expr) -> Expr {
        match self {
            Self::OfMatrix(_) => row.clone(),
            Self::OfWindows(left) => left.row_start(k, row),
        }
    }

    fn load(&self, k: &Builder, start: &Expr, segment: &Expr, step: &Expr, lanes: &Lanes) -> Val {
        match self {
            Self::OfMatrix(lines) => lines(start, step, lanes),
            Self::OfWindows(left) => lanes.load(k, left.array, &left.address(start, segment, step)),
        }
    }
}

/// Whether an operand that is read in so many passes needs no copy.
fn is_direct(operand: Operand, passes: &Expr) -> bool {
    operand.is_constant || operand.along_depth && (operand.is_stored || passes.is(1))
}

/// Weights are packed column by column.
fn right_lines<'a>(core: &'a Core, product: &'a Product, batch: &'a [Expr], span: &'a Span) -> Result<Lines<'a>> {
    if !core.site.is_constant(product.right) {
        return Ok(Box::new(|column, step, lanes| {
            core.site.load(product.right, &product.right_index(batch, &[&span.first + step], column), lanes)
        }));
    }
    let sizes = [&product.batch[..], &[product.columns.clone(), product.depth_count()]].concat();
    let packed = core.site.packed(product.right, product.dtype, &|g, right| {
        g.view(right, &sizes, |at| {
            let depth = shape::unflatten(&at[batch.len() + 1], &product.depth);
            product.right_index(&at[..batch.len()], &depth, &at[batch.len()])
        })
    })?;
    Ok(Box::new(move |column, step, lanes| {
        let address = shape::flatten(&[batch, &[column.clone(), &span.first + step]].concat(), &sizes);
        convert::decode(core.k, product.dtype, &lanes.load(core.k, packed, &address))
    }))
}

/// The lines of one operand that a task reads.
struct Block {
    /// See [`Core::unless_cached`].
    slot: usize,
    key: Expr,
    range: (Expr, Expr),
    most: i64,
}

impl Block {
    fn reader<'a>(
        self,
        core: &'a Core,
        product: &Product,
        span: &Span,
        source: Lines<'a>,
        is_direct: bool,
    ) -> Lines<'a> {
        if is_direct {
            return source;
        }
        let (k, Self { range: (first, end), .. }) = (core.k, &self);
        let stride = span.most.round_up(core.lane_count(product.dtype) as i64);
        let (staged, first) =
            (k.scratch(product.dtype.computed_as(), &stride * self.most), k.keep_index(first.clone()));
        core.unless_cached(self.slot, &self.key, || {
            core.for_vectors(product.dtype, &span.length, |lanes, step| {
                k.range(&first, end, |line| {
                    lanes.store(k, staged, &((&line - &first) * &stride + step), source(&line, step, lanes));
                });
            });
        });
        Box::new(move |line, step, lanes| lanes.load(k, staged, &((line - &first) * &stride + step)))
    }
}
