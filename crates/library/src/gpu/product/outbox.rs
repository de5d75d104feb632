//! Has the copy engine store a tile's results. Each warp passes its bands through two pieces of shared memory in turn,
//! so no warp waits for another, and the engine leaves out what lies past the result's edges.

use super::{Place, Tiling};
use crate::gpu::fragments::{BAND, Sums};
use crate::gpu::maps::Mapping;
use crate::gpu::stage::CHUNK_BYTES;
use kernel::{Array, Instruction};
use tensor::{Error, Expr, Result};

/// Of each warp.
const PIECES: usize = 2;

/// The bytes of a piece's row, in tiles of this many columns of results of this size.
fn line(columns: usize, size: usize) -> usize {
    (1 << (columns * size).trailing_zeros()).min(128)
}

pub(super) fn bytes(warps: usize, columns: usize, size: usize) -> usize {
    warps * PIECES * BAND * line(columns, size)
}

pub(super) struct Outbox<'a> {
    tiling: &'a Tiling<'a>,
    map: usize,
    rank: usize,
    pieces: Array,
    /// The columns of a piece.
    width: usize,
}

impl<'a> Outbox<'a> {
    pub fn prepare(tiling: &'a Tiling<'a>) -> Result<Self> {
        let (k, config, dtype) = (tiling.device.k, &tiling.config, tiling.device.site.output().dtype);
        let mapping = Mapping::result(tiling.device.site, &tiling.problem.product)
            .ok_or_else(|| Error::internal("the copy engine was chosen for a result that it cannot write"))?;
        let (line, bytes) = (line(config.columns, dtype.size()), config.outbox_bytes(tiling.problem));
        let (map, pieces) = (mapping.declare(k, BAND, line), k.swizzled(dtype, bytes / dtype.size(), line));
        Ok(Self { tiling, map, rank: mapping.rank(), pieces, width: line / dtype.size() })
    }

    /// `warp` counts those that share the tile, and `seat` all that sum.
    pub fn send(&self, place: &Place, sums: &Sums, warp: &Expr, seat: &Expr) {
        let (tiling, k, run) = (self.tiling, self.tiling.device.k, self.tiling.run());
        let (across, runs_in_piece) = (sums.columns / self.width, self.width / 4 / run);
        let (count, chunk) = (sums.bands.len() * across, run.min(CHUNK_BYTES / self.pieces.dtype.size()));
        for band in 0..sums.bands.len() {
            let row = |half: usize, lane: &Expr| &place.row + tiling.sum_row(warp, &band.into(), &half.into(), lane);
            let rows = [0, 1].map(|half| tiling.row(&place.batch, row(half, &sums.lane)));
            let mut runs = [0, 1].map(|half| sums.runs(band, half, run).enumerate());
            for piece in 0..across {
                let number = band * across + piece;
                let start = (seat * PIECES + number % PIECES) * (BAND * self.width);
                let mut results = Vec::new();
                for (half, runs) in runs.iter_mut().enumerate() {
                    for (position, run_sums) in runs.take(runs_in_piece) {
                        let column = tiling.run_column(warp, &position.into(), &sums.lane);
                        let (index, lanes, _) = tiling.results(&rows[half], &(&place.column + &column), run);
                        let (_, stored) =
                            tiling.device.site.through_epilogue(&index, &lanes, tiling.finished(run_sums));
                        let at = &start + sums.row(half) * self.width + column - piece * self.width;
                        results.push((at, k.keep(stored.splat(run))));
                    }
                }
                // The previous tile may have ended with this piece.
                let pending = if number == 0 && count % PIECES != 0 { 0 } else { PIECES - 1 };
                k.in_one_lane(|| k.issue(Instruction::AwaitPieces { pending }));
                k.issue(Instruction::SyncWarp);
                for ((at, stored), first) in
                    results.iter().flat_map(|result| (0..run).step_by(chunk).map(move |first| (result, first)))
                {
                    k.store(self.pieces, at + first, stored.shuffle(stored, first..first + chunk));
                }
                k.issue(Instruction::FenceAsync);
                k.issue(Instruction::SyncWarp);
                let coordinates = [&place.column + piece * self.width, row(0, &Expr::ZERO), place.batch.clone()];
                let (from, coordinates) = (self.pieces.at(start), coordinates[..self.rank].to_vec());
                k.in_one_lane(|| k.issue(Instruction::StorePiece { from, map: self.map, coordinates }));
            }
        }
    }

    /// Shared memory must outlive the engine's reads.
    pub fn close(&self) {
        let k = self.tiling.device.k;
        k.in_one_lane(|| k.issue(Instruction::AwaitPieces { pending: 0 }));
    }
}
