//! The right operand, laid out as `[panel, depth, width]`.

use crate::cpu::tile::{TileShape, UNROLL};
use crate::cpu::transpose::transpose;
use crate::cpu::{CACHE_LINE, Core, ceil_div, with_last};
use crate::product::Product;
use kernel::{Array, Lanes, Val};
use tensor::{DType, Expr, Result};

/// Maps an outer index, an inner index and a column to an index of a constant.
type Source<'a> = &'a dyn Fn(&[Expr], &[Expr], &Expr) -> Vec<Expr>;

/// Takes a step of the depth and a column.
type Load<'a> = &'a dyn Fn(&Expr, &Expr, &Lanes) -> Val;

/// Columns cut into panels. Where they do not fill the last one, its vectors move back and repeat some columns.
pub(in crate::cpu) struct Panels<'a> {
    core: &'a Core<'a>,
    columns: Expr,
    pub lanes: Lanes,
    pub vectors: i64,
    pub count: Expr,
}

impl<'a> Panels<'a> {
    pub fn new(core: &'a Core<'a>, dtype: DType, columns: &Expr, vectors: i64) -> Self {
        // A narrower register that the columns fill needs no masks.
        let narrow = core.lanes_within(dtype, columns);
        let lanes = Lanes::new(core.k, if columns.is(narrow as i64) { narrow } else { core.lane_count(dtype) });
        let count = columns.ceil_div(vectors * lanes.count as i64);
        Self { core, columns: columns.clone(), lanes, vectors, count }
    }

    pub fn width(&self) -> i64 {
        self.vectors * self.lanes.count as i64
    }

    /// Calls `body` with the number of a panel's vectors that a tile computes, once for each that it may be.
    pub fn with_vectors(&self, tile: TileShape, panel: &Expr, body: &dyn Fn(i64)) {
        let Some(rest) = tile.narrow_end(&self.columns.ceil_div(self.lanes.count)) else { return body(self.vectors) };
        self.core.k.branch(Val::index_below(panel, &self.count - 1), || body(self.vectors), || body(rest));
    }

    /// The columns that one vector of a panel holds.
    pub fn columns(&self, panel: &Expr, vector: impl Into<Expr>) -> (Lanes, Expr) {
        let mut number = panel * self.vectors + vector.into();
        if !self.columns.is_multiple_of(self.width()) {
            number = number.at_most(self.columns.ceil_div(self.lanes.count) - 1);
        }
        self.lanes.overlapping(&number, &self.columns)
    }

    /// No column of a panel lies before the first of these, or after the second.
    pub fn column_range(&self, panel: &Expr) -> [Expr; 2] {
        [self.columns(panel, 0).1.with(&self.lanes.var, 0), (panel + 1) * self.width() - 1]
    }

    /// Rearranges a constant as `[outer…, panel, inner…, width]`.
    pub fn arrange(
        &self,
        g: &mut graph::Builder,
        constant: graph::Value,
        axes: [&[Expr]; 2],
        index: Source,
    ) -> Result<graph::Value> {
        self.arrange_runs(g, constant, axes, 1, &|outer, inner, column| index(outer, &inner[..axes[1].len()], column))
    }

    /// The same with a last axis of `run` elements, whose position follows the inner index.
    pub fn arrange_runs(
        &self,
        g: &mut graph::Builder,
        constant: graph::Value,
        [outer, inner]: [&[Expr]; 2],
        run: usize,
        index: Source,
    ) -> Result<graph::Value> {
        let mut panels = |count: &Expr, column: &dyn Fn(&Expr, &Expr) -> Expr| {
            let shape = [outer, std::slice::from_ref(count), inner, &[self.width().into(), run.into()]].concat();
            g.view(constant, &shape, |at| {
                let (outer, rest) = at.split_at(outer.len());
                index(
                    outer,
                    &with_last(&rest[1..=inner.len()], &rest[inner.len() + 2]),
                    &column(&rest[0], &rest[inner.len() + 1]),
                )
            })
        };
        // The whole panels are kept apart because a plain strided copy is far quicker to evaluate.
        let whole = self.columns.floor_div(self.width());
        let main = panels(&whole, &|panel, at| panel * self.width() + at)?;
        let last = panels(&(&self.count - &whole), &|_, at| {
            let (_, column) = self.columns(&whole, at.floor_div(self.lanes.count));
            column.with(&self.lanes.var, at.modulo(self.lanes.count)).at_most(&self.columns - 1)
        })?;
        if whole == self.count { Ok(main) } else { g.concat(&[main, last], outer.len()) }
    }

    /// All panels of a constant operand, batch by batch.
    pub fn pack(&self, product: &Product) -> Result<Array> {
        let axes = [&product.batch[..], &product.depth];
        let Some(words) = product.words else {
            let index = |batch: &[Expr], depth: &[Expr], column: &Expr| product.right_index(batch, depth, column);
            return self
                .core
                .site
                .packed(product.right, product.dtype, &|g, right| self.arrange(g, right, axes, &index));
        };
        self.core.site.packed(product.right, words.stored, &|g, right| {
            let (last, count) = (product.batch.len() + product.taps().len(), words.count());
            let mut shape =
                [&product.batch[..], product.taps(), &[words.channels.into(), product.columns.clone()]].concat();
            let (right, zero) = (g.cast(right, words.stored)?, g.scalar(words.stored, 0));
            let matrices = g.view(right, &shape, |at| {
                product.right_index(&at[..product.batch.len()], &at[product.batch.len()..=last], &at[last + 1])
            })?;
            shape[last] = product.channels() * count;
            let padded = g.pad(matrices, zero, &shape, <[Expr]>::to_vec)?;
            self.arrange_runs(g, padded, axes, count, &|batch, depth, column| {
                let (taps, word) = depth.split_at(product.taps().len());
                [batch, taps, &[&word[0] * count + &word[1], column.clone()]].concat()
            })
        })
    }

    /// Fetches one round's share of the panels from `upcoming` on, where the present ones are read in `passes` passes.
    pub fn prefetch(&self, panels: Array, upcoming: &Expr, round: &Expr, passes: i64) {
        self.prefetch_runs(panels, upcoming, round, passes, [UNROLL, 1]);
    }

    /// The same where a round has so many `steps`, and each lane takes a `run` of elements.
    pub fn prefetch_runs(&self, panels: Array, upcoming: &Expr, round: &Expr, passes: i64, [steps, run]: [i64; 2]) {
        let stride = ceil_div(steps * self.width(), passes) * run;
        for line in (0..stride).step_by(CACHE_LINE as usize / panels.dtype.size()) {
            self.core.k.prefetch(panels, upcoming * run + round * stride + line);
        }
    }

    /// Fills `target` with `length` steps of a range of panels, each of which has room for `most`.
    pub fn copy(&self, target: Array, range: &(Expr, Expr), [length, most]: [&Expr; 2], load: Load) {
        let k = self.core.k;
        k.repeat(length, |step| {
            k.range(&range.0, &range.1, |panel| {
                for vector in 0..self.vectors {
                    let (lanes, column) = self.columns(&panel, vector);
                    let address = ((&panel - &range.0) * most + &step) * self.width() + vector * lanes.count as i64;
                    k.store(target, address, load(&step, &column, &lanes).splat(lanes.count));
                }
            });
        });
    }

    /// Like [`Self::copy`], but the vectors that it loads run along the depth.
    pub fn copy_transposed(&self, target: Array, range: &(Expr, Expr), [length, most]: [&Expr; 2], load: Load) {
        let (k, count) = (self.core.k, self.lanes.count);
        k.range(&range.0, &range.1, |panel| {
            k.repeat(self.vectors, |vector| {
                let start = (&panel - &range.0) * most * self.width() + &vector * count;
                let (across, column) = self.columns(&panel, &vector);
                k.repeat(length.ceil_div(count), |block| {
                    let (lanes, step) = self.lanes.overlapping(&block, length);
                    let square = transpose(k, count, |lane| load(&step, &across.in_lane(&column, lane), &lanes));
                    for (lane, row) in square.into_iter().enumerate() {
                        k.when(Val::index_below(lane, lanes.active_count()), || {
                            k.store(target, &start + step.with(&lanes.var, lane) * self.width(), row);
                        });
                    }
                });
            });
        });
    }
}
