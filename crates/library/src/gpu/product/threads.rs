//! Products without tensor cores, in which each thread multiplies its own rows and columns.
//!
//! A register file has two banks, and a multiply-add that reads both of its new operands from one waits a cycle. A
//! compiler can avoid that only where a vector holds several rows or columns of one step along the depth. So `f32` tiles
//! are *turned*: each square of four of a thread's lines by four steps is transposed where it lies.

use super::Tiling;
use super::config::Method;
use crate::gpu::fragments::{BAND, Rows, Sums};
use crate::gpu::stage::CHUNK_BYTES;
use graph::{Builder, Value};
use kernel::{Element, Val};
use std::collections::HashMap;
use tensor::{DType, Expr, Result};

const SIDE: usize = 4;
/// For each operand: how many threads have different lines, how far apart their first ones lie, and a square's lines.
const SQUARES: [(usize, usize, [usize; SIDE]); 2] = [(8, 1, [0, 8, 16, 24]), (4, 2, [0, 1, 8, 9])];

impl Tiling<'_> {
    /// The thread whose sums this one makes. Shared memory serves a load twice as fast where threads 1 or 2 apart read
    /// the same place, so the former share their rows and the latter their columns.
    pub(super) fn seat(&self, thread: &Expr) -> Expr {
        if self.config.method != Method::Threads {
            return thread.clone();
        }
        let bit = |size: i64| thread.floor_div(size).modulo(2);
        let seat = thread.floor_div(8) * 8 + bit(2) * 4 + bit(4) * 2 + bit(1);
        self.device.k.keep_within(seat, &self.config.summing_threads().into())
    }

    /// Whether an operand's tiles consist of whole squares.
    pub(super) fn has_squares(&self, side: usize) -> bool {
        self.config.method == Method::Threads
            && self.problem.staged == DType::F32
            && (side == 1 || self.config.bands().is_multiple_of(2))
    }

    /// Whether an operand was turned as it was packed.
    pub(super) fn arrives_turned(&self, side: usize) -> bool {
        side == 1 && self.has_squares(side) && self.problem.has_weights()
    }

    /// From packed weights to turned ones.
    pub(super) fn turn_weights(&self, g: &mut Builder, packed: Value) -> Result<Value> {
        let (lines, chunks) = (g.ty(packed).element_count().floor_div(self.step_depth()), self.step_depth() / SIDE);
        let sizes = [&[lines.floor_div(16)], &[2, 4, 2, chunks, 2, 2].map(Expr::from)[..]].concat();
        let squares = g.reshape(packed, &sizes)?;
        g.transpose(squares, &[0, 5, 2, 6, 4, 1, 3])
    }

    /// Turns a tile in shared memory, with all of the block's threads.
    pub(super) fn turn(&self, side: usize, tile: &Rows, thread: &Expr) {
        let (k, (sharers, spacing, lines)) = (self.device.k, SQUARES[side]);
        let (chunks, height) = (self.step_depth() / SIDE, [self.config.rows, self.config.columns][side]);
        for first in (0..height / SIDE * chunks).step_by(self.config.summing_threads()) {
            let square = thread + first;
            let line = square.floor_div(sharers * chunks) * (sharers * SIDE) + square.modulo(sharers) * spacing;
            let places = lines.map(|offset| tile.at(k, &line + offset, square.floor_div(sharers).modulo(chunks)));
            k.when(Val::index_below(square, height / SIDE * chunks), || {
                let old = places.clone().map(|Element { array, offset }| k.keep(k.load(array, offset, SIDE)));
                for (step, Element { array, offset }) in places.into_iter().enumerate() {
                    k.store(array, offset, Val::pack(old.iter().map(|line| line.lane(step)).collect()));
                }
            });
        }
    }
}

/// Adds the product of two tiles.
pub(super) fn add_product(sums: &Sums, tiles: [&Rows; 2], turned: [bool; 2]) {
    let (k, lanes) = (sums.k, CHUNK_BYTES / tiles[0].0.array.dtype.size());
    let (rows, columns) = (2 * sums.bands.len(), sums.columns / 4);
    let mut order: Vec<_> = (0..columns).flat_map(|column| (0..lanes).map(move |step| (step, column))).collect();
    // Each vector is used up before the next is loaded.
    if turned[1] {
        order.sort_unstable();
    }
    for chunk in 0..2 * tiles[0].slices(k) {
        let mut loaded = HashMap::new();
        let mut factor = |side: usize, line: usize, step: usize| {
            let (line, lane) = if turned[side] { (line / SIDE * SIDE + step, line % SIDE) } else { (line, step) };
            let load = || {
                let line = if side == 0 { sums.row(line % 2) + line / 2 * BAND } else { sums.column(line) };
                let Element { array, offset } = tiles[side].at(k, line, chunk);
                k.load(array, offset, lanes)
            };
            loaded.entry((side, line)).or_insert_with(load).lane(lane)
        };
        for &(step, column) in &order {
            // Going to and fro keeps one operand in the reuse cache at each turn.
            for row in (0..rows).map(|row| if column % 2 == 0 { row } else { rows - 1 - row }) {
                let (band, slot) = (sums.bands[row / 2], Sums::slot(row % 2, column));
                k.store(band, slot, factor(0, row, step).fma(factor(1, column, step), k.load(band, slot, 1)));
            }
        }
    }
}
