//! Turns the products of queries and keys into scores.

use super::Problem;
use crate::gpu::Device;
use crate::gpu::fragments::Sums;
use graph::Mask;
use kernel::{Lanes, Val};
use tensor::{DType, Expr};

/// Which ends may lie within a span of keys.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Edges {
    None,
    OfBand,
    OfBandAndKeys,
}

pub(super) struct Scoring<'a> {
    problem: &'a Problem<'a>,
    head: &'a [Expr],
    /// The thread's two queries, or the last in place of one past it.
    rows: [Expr; 2],
}

impl<'a> Scoring<'a> {
    pub fn new(problem: &'a Problem<'a>, head: &'a [Expr], rows: &[Expr; 2]) -> Self {
        let rows =
            rows.each_ref().map(|row| problem.device.k.keep_within(row.at_most(problem.queries - 1), problem.queries));
        Self { problem, head, rows }
    }

    /// Scales and masks the products with the keys from `first` on. A key past the end gets −∞.
    pub fn apply(&self, scores: &Sums, first: &Expr, edges: Edges) {
        let Problem { device: &Device { site, k, .. }, attention, length, operands, ref band, .. } = *self.problem;
        let checks_band = band.is_whole_mask && edges >= Edges::OfBand;
        let lanes = Lanes::new(k, if length.is_multiple_of(2) && !checks_band { 2 } else { 1 });
        for column in (0..scores.columns / 4).step_by(lanes.count) {
            let position = first + scores.column(column);
            let (mut key, mut exists) = (position.clone(), Val::boolean(true));
            if edges == Edges::OfBandAndKeys {
                exists = k.keep(Val::index_below(&key, length));
                key = key.floor_div(lanes.count).at_most(length.floor_div(lanes.count) - 1) * lanes.count;
            }
            for (half, row) in self.rows.iter().enumerate() {
                let slot = Sums::slot(half, column);
                let products = k.load(scores.bands[0], slot, lanes.count);
                let mask = || site.load(operands[3], &[self.head, &[row.clone(), &key + &lanes.var]].concat(), &lanes);
                let score = match attention.mask {
                    Mask::Additive => products.fma(attention.scale, mask().cast(DType::F32)),
                    Mask::Keep { otherwise } if self.problem.loads_mask() => {
                        mask().select(&(products * attention.scale), otherwise)
                    }
                    _ if self.problem.late_scale().is_some() => products,
                    _ => products * attention.scale,
                };
                let counts = if checks_band { &exists & band.shows(row, &position) } else { exists.clone() };
                k.store(scores.bands[0], slot, counts.select(&score, f64::NEG_INFINITY));
            }
        }
    }
}
