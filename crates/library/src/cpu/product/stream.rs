//! A left operand that is too large for any cache, taken a tile of rows and a short chunk at a time.
//!
//! The tile is copied, so that its rows share no set of the nearest cache and stay there for all of the task's panels.
//! Meanwhile the passes over those panels share the fetching of the next tile.

use super::config::Config;
use super::left::Left;
use crate::cpu::split::Span;
use crate::cpu::{CACHE_LINE, Core, ceil_div};
use crate::product::Product;
use kernel::{Array, Val};
use tensor::{Expr, shape};

pub(super) struct Stream<'a> {
    core: &'a Core<'a>,
    product: &'a Product<'a>,
    config: Config,
    array: Array,
    stride: Expr,
}

impl<'a> Stream<'a> {
    pub fn new(core: &'a Core<'a>, product: &'a Product<'a>, config: Config, most_steps: &Expr) -> Self {
        let line = CACHE_LINE / product.dtype.size() as i64;
        let stride = most_steps.round_up(2 * line) + line;
        Self { core, product, config, array: core.k.scratch(product.dtype, &stride * config.tile.rows), stride }
    }

    pub fn copy(&self, batch: &[Expr], rows: &[Expr], steps: &Span) {
        let Self { core, product, .. } = *self;
        core.for_vectors(product.dtype, &steps.length, |lanes, step| {
            for (at, row) in rows.iter().enumerate() {
                let index = product.left_index(batch, &shape::unflatten(row, &product.rows), &[&steps.first + step]);
                lanes.store(
                    core.k,
                    self.array,
                    &(&self.stride * at + step),
                    core.site.load(product.left, &index, lanes),
                );
            }
        });
    }

    /// Both positions count within the copy.
    pub fn load(&self, row: usize, step: &Expr) -> Val {
        self.core.k.load(self.array, &self.stride * row + step, 1)
    }

    /// Where those of the next tile's rows start that one pass fetches.
    pub fn upcoming(&self, left: &Left, rows: &[Expr], pass: &Expr) -> Vec<Expr> {
        let (k, count, height) = (self.core.k, self.product.row_count(), self.config.tile.rows);
        let each = ceil_div(height, self.config.panels_per_task);
        let start = |at: i64| {
            let row = &rows[rows.len() - 1] + (pass * each + at + 1).at_most(height);
            k.keep_index(left.row_start(k, &k.keep_within(row.at_most(&count - 1), &count)))
        };
        (0..each).map(start).collect()
    }
}
