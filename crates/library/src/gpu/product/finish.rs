//! Takes a block's sums to the result. Where blocks share a tile's depth, their sums are added in order of rank.

use super::config::Method;
use super::exchange::Exchange;
use super::outbox::Outbox;
use super::{Place, Tiling};
use crate::fused::{Placement, Summary};
use crate::gpu::fragments::{BAND, RUN, Sums};
use crate::gpu::stage::CHUNK_BYTES;
use kernel::{Deferred, Lanes, Ty, Val};
use tensor::{Expr, Result, shape};

/// The loads that a thread has in flight while it adds parts.
const PARTS_AT_ONCE: usize = 32;

pub(super) enum Ending<'a> {
    Whole,
    Engine(Outbox<'a>),
    Cluster(Exchange<'a>),
    /// A second kernel adds the parts. They lie as `[rank, batch, row, column]`.
    Partial {
        parts: &'a Placement,
        rank: Expr,
    },
}

/// A row of the result, or the last one in place of a row past it.
pub(super) struct Row {
    batch: Vec<Expr>,
    index: Vec<Expr>,
    pub exists: Val,
}

impl<'a> Ending<'a> {
    pub fn prepare(tiling: &'a Tiling<'a>, thread: &Expr, rank: &Expr) -> Result<Self> {
        Ok(match &tiling.workspace.parts {
            _ if tiling.config.has_outbox => Self::Engine(Outbox::prepare(tiling)?),
            _ if tiling.config.split == 1 => Self::Whole,
            Some(parts) => Self::Partial { parts, rank: rank.clone() },
            None => Self::Cluster(Exchange::prepare(tiling, thread, rank)),
        })
    }

    /// Starts the loads that the spare registers can hold, and gives the code to resume once the sums are complete.
    /// `warp` counts those that share the tile, and `seat` all that sum.
    pub fn defer(&self, tiling: &Tiling, place: &Place, sums: &Sums, [warp, seat]: [&Expr; 2]) -> Deferred {
        let (site, k) = (tiling.device.site, tiling.device.k);
        let row = |band: usize, half: usize| &place.row + tiling.sum_row(warp, &band.into(), &half.into(), &sums.lane);
        let runs = |band, half| {
            let column = |number: usize| &place.column + tiling.run_column(warp, &number.into(), &sums.lane);
            sums.runs(band, half, tiling.run()).enumerate().map(move |(number, sums)| (column(number), sums))
        };
        k.defer(4 * tiling.config.spare_registers(tiling.problem), || match self {
            Self::Whole if tiling.config.method == Method::Sparse => tiling.store_transposed(place, sums, warp),
            Self::Engine(outbox) => outbox.send(place, sums, warp, seat),
            Self::Whole => sums.rows().for_each(|(band, half)| {
                let row = tiling.row(&place.batch, row(band, half));
                runs(band, half).for_each(|(column, sums)| tiling.store(&row, &column, sums));
            }),
            Self::Cluster(exchange) => {
                exchange.send(sums, warp);
                exchange.finish(place, warp);
            }
            Self::Partial { parts, rank } => sums.rows().for_each(|(band, half)| {
                let (array, row) = (site.argument(parts.buffer, tiling.problem.summed(), true), row(band, half));
                let start = parts.address(&[rank.clone(), place.batch.clone(), row.clone()]);
                k.when(Val::index_below(row, tiling.problem.product.row_count()), || {
                    runs(band, half).for_each(|(column, sums)| k.store(array, &start + column, sums));
                });
            }),
        })
    }
}

impl Tiling<'_> {
    /// How many neighbouring columns a thread has. The copy engine cannot interleave an operand that was not packed.
    pub(super) fn run(&self) -> usize {
        if self.config.method == Method::Groups && !self.problem.operands[1].is_packed() { 2 } else { RUN }
    }

    /// The tile's row that a lane sums.
    pub(super) fn sum_row(&self, warp: &Expr, band: &Expr, half: &Expr, lane: &Expr) -> Expr {
        let together = self.config.warps_together();
        let own_band = band * together + warp.modulo(together);
        self.config.first_row(warp) + own_band * BAND + half * (BAND / 2) + lane.floor_div(4)
    }

    /// The tile's column where a lane's run with this number starts.
    pub(super) fn run_column(&self, warp: &Expr, number: &Expr, lane: &Expr) -> Expr {
        self.config.first_column(warp) + (number * 4 + lane.modulo(4)) * self.run()
    }

    pub(super) fn row(&self, batch: &Expr, row: Expr) -> Row {
        let (k, product, count) = (self.device.k, &self.problem.product, self.problem.product.row_count());
        let exists = k.keep(Val::index_below(&row, &count));
        let index = shape::unflatten(&k.keep_within(row.at_most(&count - 1), &count), &product.rows);
        Row { batch: shape::unflatten(batch, &product.batch), index, exists }
    }

    /// The index of `count` results from a multiple of that on, or of the last ones; and whether they exist.
    pub(super) fn results(&self, row: &Row, column: &Expr, count: usize) -> (Vec<Expr>, Lanes, Val) {
        let product = &self.problem.product;
        let (vector, vectors) = (column.floor_div(count), product.columns.ceil_div(count));
        let exists = &row.exists & Val::index_below(&vector, &vectors);
        let (lanes, column) = Lanes::new(self.device.k, count).exact(&vector.at_most(vectors - 1), &product.columns);
        (product.result_index(&row.batch, &row.index, &column), lanes, exists)
    }

    pub(super) fn finished(&self, sums: Val) -> Val {
        sums.cast(self.problem.product.dtype.computed_as())
    }

    pub(super) fn store(&self, row: &Row, column: &Expr, sums: Val) {
        let (index, lanes, exists) = self.results(row, column, sums.lanes());
        self.device.site.store_where(exists, &index, &lanes, self.finished(sums));
    }

    pub(super) fn store_sum(&self, row: &Row, column: &Expr, parts: impl Iterator<Item = Val>) {
        if let Some(sum) = parts.reduce(|sum, part| self.device.k.keep(sum + part)) {
            self.store(row, column, sum);
        }
    }

    /// The kernel after one with [`Ending::Partial`].
    pub(super) fn add_partials(&self, parts: &Placement) -> Summary {
        let (device, product, summed) = (self.device, &self.problem.product, self.problem.summed());
        let run = CHUNK_BYTES / summed.size();
        let sizes = [product.batch_count(), product.row_count(), product.columns.ceil_div(run)];
        let (k, array) = (device.k, device.site.argument(parts.buffer, summed, false));
        let together = self.config.split.min(PARTS_AT_ONCE);
        device.parallel(&sizes, |at| {
            let total = k.mutable(Val::constant(Ty::new(summed, run), 0));
            k.repeat(self.config.split / together, |round| {
                let part =
                    |rank| parts.address(&[&round * together + rank, at[0].clone(), at[1].clone(), &at[2] * run]);
                let loaded: Vec<_> = (0..together).map(|rank| k.load(array, part(rank), run)).collect();
                k.set(&total, loaded.into_iter().fold(Val::clone(&total), |sum, part| k.keep(sum + part)));
            });
            self.store(&self.row(&at[0], at[1].clone()), &(&at[2] * run), Val::clone(&total));
        });
        Summary { title: format!("{} parts", self.name), flops: Expr::ZERO }
    }
}
