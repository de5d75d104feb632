//! The left operand: where each row starts, and where each depth step lies from there.

use super::Layout;
use super::halo::Halo;
use super::words::{load_left, locate_left};
use crate::cpu::split::Span;
use crate::cpu::tile::{MAX_UNROLLED_DEPTH, UNROLL};
use crate::cpu::transpose::transpose;
use crate::cpu::{CACHE_LINE, Core, with_last};
use crate::product::Product;
use kernel::{Array, Builder, Lanes, Val};
use tensor::{DType, Expr, Var, shape};

/// The rows of one task.
pub(super) struct Block {
    /// Equal for tasks with the same rows and steps.
    pub key: Expr,
    pub first: Expr,
    pub end: Expr,
    pub most_rows: Expr,
    pub span: Span,
    /// If given, each run of so many rows must be evenly spaced, and all steps of a segment adjacent.
    pub line: Option<Expr>,
}

impl Block {
    /// Loads vectors of rows, and stores whole vectors of steps at `address(row, step)`.
    fn copy_transposed(
        &self,
        core: &Core,
        target: Array,
        address: &dyn Fn(&Expr, &Expr) -> Expr,
        load: &dyn Fn(&Expr, &Expr, &Lanes) -> Val,
    ) {
        let (k, length, count) = (core.k, &self.span.length, core.lane_count(target.dtype));
        let rows = k.index_of(Val::index(&self.end - &self.first), 0, &self.most_rows);
        k.repeat(length.ceil_div(count), |block| {
            k.repeat(rows.ceil_div(count), |vector| {
                let (lanes, row) = Lanes::new(k, count).exact(&vector, &rows);
                let (row, step) = (&self.first + row, &block * count);
                let square = transpose(k, count, |at| load(&row, &(&step + at).at_most(length - 1), &lanes));
                for (lane, steps) in square.into_iter().enumerate() {
                    k.when(Val::index_below(lane, lanes.active_count()), || {
                        k.store(target, address(&row.with(&lanes.var, lane), &step), steps);
                    });
                }
            });
        });
    }
}

/// An element lies at `start(row) + offset(segment, step)`.
pub(super) struct Left {
    pub array: Array,
    /// That of the sums. Narrower elements make up words.
    dtype: DType,
    pub segments: Expr,
    pub steps: Expr,
    start: Expr,
    offset: Expr,
    row: Var,
    segment: Var,
    step: Var,
}

/// The address of the element at a row's number and a depth index.
type Address<'a> = &'a dyn Fn(&Expr, &[Expr]) -> Option<(Array, Expr)>;

impl Left {
    pub fn new(core: &Core, product: &Product, layout: &Layout, batch: &[Expr], block: &Block) -> Self {
        let index =
            |row: &Expr, depth: &[Expr]| product.left_index(batch, &shape::unflatten(row, &product.rows), depth);
        let padded = product.reads_padding(core.graph);
        let in_place = |row: &Expr, depth: &[Expr]| locate_left(core, product, &index(row, depth));
        if !padded
            && let Some(left) = Self::analyse(core.k, product, block, &in_place)
            && block.line.as_ref().is_none_or(|line| left.is_evenly_spaced(core.k, &product.row_count(), line))
        {
            return left;
        }
        let left = match product.window {
            Some(window) if padded || window.iter().any(|axis| axis.size > 1) => {
                let halo = Halo::new(core, product, window, batch, block);
                core.unless_cached(0, &block.key, || halo.fill());
                Self::analyse(core.k, product, block, &|row, depth| Some((halo.array, halo.address(row, depth))))
            }
            _ => {
                let (k, Span { first, length, most }) = (core.k, &block.span);
                // Rows that are an odd number of cache lines long fall into different cache sets.
                let line = CACHE_LINE / product.dtype.computed_as().size() as i64;
                let stride =
                    if most.never_exceeds(line) { line.into() } else { (most - line).round_up(2 * line) + line };
                let staged = k.scratch(product.dtype.computed_as(), &block.most_rows * &stride);
                let address = |row: &Expr, step: &Expr| (row - &block.first) * &stride + step;
                let taps = vec![Expr::ZERO; product.depth.len() - 1];
                let load = |row: &Expr, step: &Expr, lanes: &Lanes| {
                    load_left(core, product, &index(row, &with_last(&taps, &(first + step))), lanes)
                };
                core.unless_cached(0, &block.key, || {
                    if layout.is_left_transposed() && product.row_count().usual() >= UNROLL {
                        return block.copy_transposed(core, staged, &address, &load);
                    }
                    k.range(&block.first, &block.end, |row| {
                        core.for_vectors(product.dtype, length, |lanes, step| {
                            lanes.store(k, staged, &address(&row, step), load(&row, step, lanes));
                        });
                    });
                });
                Self::analyse(k, product, block, &|row, depth| {
                    Some((staged, address(row, &(&depth[taps.len()] - first))))
                })
            }
        };
        left.expect("the staged layouts are regular")
    }

    /// Finds the longest segments in which steps are adjacent, or so few that each can be spelled out.
    fn analyse(k: &Builder, product: &Product, block: &Block, address: Address) -> Option<Self> {
        (0..product.depth.len()).find_map(|split| {
            let (outer, inner) = product.depth.split_at(split);
            let (segments, steps) = (shape::element_count(outer), shape::element_count(inner));
            let [row, segment, step] = [&product.row_count(), &segments, &steps].map(|extent| k.counter(extent));
            let depth =
                [shape::unflatten(&(&segment).into(), outer), shape::unflatten(&(&step).into(), inner)].concat();
            let (array, at) = address(&(&row).into(), &depth)?;
            let start = at.with(&segment, 0).with(&step, 0);
            let offset = at - &start;
            let (dtype, stride) = (product.dtype.computed_as(), offset.linear_in(&step).map(|(_, stride)| stride));
            let width = (dtype.size() / array.dtype.size()) as i64;
            let adjacent = steps.is(1) || stride.as_ref().is_some_and(|stride| stride.is(width));
            let spelled_out = stride.is_some() && steps.never_exceeds(UNROLL)
                || steps.never_exceeds(MAX_UNROLLED_DEPTH) && !steps.is_multiple_of(UNROLL);
            let regular = !offset.mentions(&row) && (adjacent || block.line.is_none() && (spelled_out || offset.is(0)));
            regular.then_some(Self { array, dtype, segments, steps, start, offset, row, segment, step })
        })
    }

    fn is_evenly_spaced(&self, k: &Builder, rows: &Expr, line: &Expr) -> bool {
        let (number, within) = (k.counter(&rows.floor_div(line.at_least(1))), k.counter(line));
        let first = if rows == line { Expr::ZERO } else { Expr::from(&number) * line };
        let start = self.start.with(&self.row, first + &within);
        start.linear_in(&within).is_some_and(|(_, stride)| !stride.mentions(&number))
    }

    pub fn row_start(&self, k: &Builder, row: &Expr) -> Expr {
        let start = self.start.with(&self.row, row);
        // Evenly spaced rows are left as they are, so that they can share an address register.
        if self.start.linear_in(&self.row).is_some() { start } else { k.keep_index(start) }
    }

    pub fn prefetch(&self, k: &Builder, row_start: &Expr, segment: &Expr, step: &Expr) {
        k.prefetch(self.array, self.address(row_start, segment, step));
    }

    pub fn address(&self, row_start: &Expr, segment: &Expr, step: &Expr) -> Expr {
        row_start + self.offset.with(&self.segment, segment).with(&self.step, step)
    }

    pub fn load(&self, k: &Builder, row_start: &Expr, segment: &Expr, step: &Expr) -> Val {
        let count = self.dtype.size() / self.array.dtype.size();
        k.load(self.array, self.address(row_start, segment, step), count).bitcast(self.dtype)
    }
}
