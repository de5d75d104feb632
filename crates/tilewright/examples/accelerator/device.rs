//! A simulated accelerator: a square array of multipliers, with a memory of its own that holds one matrix of weights.

use std::sync::atomic::{AtomicUsize, Ordering};

/// The array multiplies this many inputs by this many columns in a cycle.
const SIDE: usize = 16;
/// The weights that its memory holds.
pub const CAPACITY: usize = 1 << 20;

#[derive(Default)]
pub struct Counters {
    pub uploads: AtomicUsize,
    pub cycles: AtomicUsize,
}

pub struct Unit {
    /// Square tiles, by their columns and then their depth, with zeros past the matrix's edges.
    tiles: Vec<Vec<[[f32; SIDE]; SIDE]>>,
}

impl Unit {
    /// `weight` takes a depth and a column.
    pub fn upload(counters: &Counters, [depth, columns]: [usize; 2], weight: impl Fn(usize, usize) -> f32) -> Self {
        counters.uploads.fetch_add(1, Ordering::Relaxed);
        let padded = |k, column| if k < depth && column < columns { weight(k, column) } else { 0.0 };
        let tile =
            |k: usize, column: usize| std::array::from_fn(|i| std::array::from_fn(|j| padded(k + i, column + j)));
        let strip = |column| (0..depth).step_by(SIDE).map(|k| tile(k, column)).collect();
        Self { tiles: (0..columns).step_by(SIDE).map(strip).collect() }
    }

    /// Adds one row's product with the weights to `sums`.
    pub fn accumulate(&self, counters: &Counters, row: &[f32], sums: &mut [f32]) {
        for (strip, sums) in self.tiles.iter().zip(sums.chunks_mut(SIDE)) {
            for (tile, inputs) in strip.iter().zip(row.chunks(SIDE)) {
                for (weights, input) in tile.iter().zip(inputs) {
                    sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += input * weight);
                }
                counters.cycles.fetch_add(1, Ordering::Relaxed);
            }
        }
    }
}
