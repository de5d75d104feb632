//! Products on AMD's matrix cores.
//!
//! A wave of 64 lanes stands in for two warps, one above the other, so that its [`Sums`] lie as theirs would and the
//! same packing and epilogue serve it. The instruction computes the transposed product: its rows are our columns.

use super::fragments::{BAND, Rows, SLICE_BYTES, Sums};
use super::stage::CHUNK_BYTES;
use kernel::{Element, Instruction, WAVE, WAVE_SIDE};
use tensor::{DType, Expr};

/// The lanes that share a row, each with a part of the depth and four of the columns.
const SHARERS: usize = WAVE / WAVE_SIDE;

/// The warp and the lane that a thread stands in for.
pub(super) fn warp_and_lane(thread: &Expr) -> (Expr, Expr) {
    let warp = thread.floor_div(WAVE) * 2 + thread.floor_div(8).modulo(2);
    (warp, thread.modulo(8) * SHARERS + thread.floor_div(WAVE_SIDE).modulo(SHARERS))
}

/// Adds the product of two tiles.
pub(super) fn add_product(sums: &Sums, thread: &Expr, left: &Rows, right: &Rows) {
    let (k, dtype) = (sums.k, left.0.array.dtype);
    let line = left.slices(k) * SLICE_BYTES;
    let bytes = CHUNK_BYTES.min(line / SHARERS);
    let (word, words) = if dtype == DType::F32 { (DType::F32, 1) } else { (DType::U32, 2) };
    let sharer = thread.floor_div(WAVE_SIDE).modulo(SHARERS);
    // Sum `i` of sharer `s` comes from the instruction's row `4 s + i`, and must be the column that a warp would have.
    let position = thread.floor_div(2).modulo(2) * 8 + thread.floor_div(4).modulo(4) * 2 + thread.modulo(2);
    for round in 0..line / bytes / SHARERS {
        // Any order of the depth will do, as long as both operands have the same.
        let fragments = |rows: &Rows, row: Expr| {
            let (Element { array, offset }, lanes) = (rows.at(k, row, 0), bytes / dtype.size());
            let held = k.private(word, bytes / 4);
            k.store(held, 0, k.load(array, offset + (&sharer + round * SHARERS) * lanes, lanes).bitcast(word));
            held
        };
        let rows: Vec<_> =
            sums.rows().map(|(band, half)| (band, half, fragments(left, sums.row(half) + band * BAND))).collect();
        for group in 0..sums.columns / WAVE_SIDE {
            let columns = fragments(right, &position + group * WAVE_SIDE);
            for &(band, half, row) in &rows {
                let (band, own) = (sums.bands[band], k.private(DType::F32, 4));
                let slots = (0..4).map(|at| (at, Sums::slot(half, 4 * group + at)));
                slots.clone().for_each(|(at, slot)| k.store(own, at, k.load(band, slot, 1)));
                for first in (0..bytes / 4).step_by(words) {
                    k.issue(Instruction::WaveMma {
                        dtype,
                        sums: own.at(0),
                        left: columns.at(first),
                        right: row.at(first),
                    });
                }
                slots.for_each(|(at, slot)| k.store(band, slot, k.load(own, at, 1)));
            }
        }
    }
}
