//! The softmax that is kept up to date as keys pass, and the joining of several such.

use super::Problem;
use crate::gpu::fragments::Sums;
use crate::maths::softmax_shift;
use kernel::{Array, Builder, Mutable, Ty, Unary, Val};
use std::f64::consts::LOG2_E;
use tensor::{DType, Expr};

/// For a thread's two queries: the greatest score so far, and the weights and weighted values relative to it.
pub(super) struct Running<'a> {
    k: &'a Builder,
    problem: &'a Problem<'a>,
    greatest: [Mutable; 2],
    /// Of the thread's own keys only.
    totals: [Mutable; 2],
    pub sums: Sums<'a>,
}

fn slots(sums: &Sums, half: usize) -> impl Iterator<Item = usize> + use<> {
    (0..sums.columns / 4).map(move |column| Sums::slot(half, column))
}

impl<'a> Running<'a> {
    pub fn new(problem: &'a Problem<'a>, lane: &Expr, width: usize) -> Self {
        let k = problem.device.k;
        let pair = |value: f64| [0, 1].map(|_| k.mutable(Val::constant(Ty::new(DType::F32, 1), value)));
        let sums = Sums::zeroed(k, problem.dtype, lane, 1, width);
        Self { k, problem, greatest: pair(f64::NEG_INFINITY), totals: pair(0.0), sums }
    }

    /// The difference comes first, since a mask's lowest number would overflow when scaled.
    fn weight(&self, score: &Val, reference: &Val) -> Val {
        self.k.keep(((score - reference) * (LOG2_E * self.problem.late_scale().unwrap_or(1.0))).unary(Unary::Exp2))
    }

    fn weights(&self, scores: &[Val], reference: &Val) -> Vec<Val> {
        let Some(scale) = self.problem.late_scale() else {
            return scores.iter().map(|score| self.weight(score, reference)).collect();
        };
        let offset = self.k.keep(reference * (-LOG2_E * scale));
        scores.iter().map(|score| self.k.keep(score.fma(LOG2_E * scale, &offset).unary(Unary::Exp2))).collect()
    }

    /// Combines values in four chains, which hide each other's latency.
    fn fold(&self, first: &Val, values: Vec<Val>, combine: fn(&Val, &Val) -> Val) -> Val {
        let step = |a: Val, b: Val| self.k.keep(combine(&a, &b));
        let chains = values.chunks(values.len().div_ceil(4)).filter_map(|chain| chain.iter().cloned().reduce(step));
        chains.fold(first.clone(), step)
    }

    /// Combines the values of the four threads that share a row.
    fn across_row(&self, value: &Val, combine: fn(&Val, &Val) -> Val) -> Val {
        let (k, lane) = (self.k, Val::index(&self.sums.lane).cast(DType::I32));
        [1_i64, 2]
            .into_iter()
            .fold(value.clone(), |value, distance| k.keep(combine(&value, &k.from_lane(&value, &(&lane ^ distance)))))
    }

    /// Turns scores into weights, and gives the factors that the sums so far still need.
    pub fn observe(&self, scores: &Sums) -> [Val; 2] {
        let (k, band) = (self.k, scores.bands[0]);
        [0, 1].map(|half| {
            let (greatest, total) = (&self.greatest[half], &self.totals[half]);
            let own: Vec<_> = slots(scores, half).map(|slot| k.load(band, slot, 1)).collect();
            let new = self.across_row(&self.fold(greatest, own.clone(), |a, b| a.max(b)), |a, b| a.max(b));
            let reference = softmax_shift(k, &new);
            let (decay, weights) = (self.weight(greatest, &reference), self.weights(&own, &reference));
            slots(scores, half).zip(&weights).for_each(|(slot, weight)| k.store(band, slot, weight.clone()));
            k.set(greatest, new);
            k.set(total, self.fold(&(&**total * &decay), weights, |a, b| a + b));
            decay
        })
    }

    pub fn rescale(&self, decays: &[Val; 2]) {
        let (k, sums) = (self.k, self.sums.bands[0]);
        for (half, decay) in decays.iter().enumerate() {
            slots(&self.sums, half).for_each(|slot| k.store(sums, slot, k.load(sums, slot, 1) * decay));
        }
    }

    /// Makes a left fragment of the weights of every 16 keys.
    pub fn round(&self, weights: &Sums, fragments: Array) {
        for first in (0..weights.columns / 2).step_by(8) {
            let rounded = self.k.load(weights.bands[0], first, 8).cast(self.problem.dtype);
            self.k.store(fragments, first / 2, rounded.bitcast(DType::U32));
        }
    }

    /// Of all the warp's keys.
    pub fn total(&self, half: usize) -> Val {
        self.across_row(&self.totals[half], |a, b| a + b)
    }

    /// Gives the result for sums whose weights come to `total`.
    pub fn quotient(&self, total: &Val) -> impl Fn(&Val) -> Val + use<> {
        let Problem { length, attention, .. } = self.problem;
        let is_zero = self.k.keep(Val::index_below(*length, 1) | Val::boolean(attention.nan_to_zero) & !total.gt(0.0));
        let inverse = self.k.keep(total.unary(Unary::Reciprocal));
        move |sums| is_zero.select(&sums.like(0.0), sums * &inverse)
    }
}

/// Every warp's results in shared memory. A row holds the sums, the greatest score and the total weight.
pub(super) struct Parts<'a> {
    running: &'a Running<'a>,
    array: Array,
    count: usize,
    height: usize,
    width: usize,
}

impl<'a> Parts<'a> {
    /// The room after a row's sums, which also spreads rows over the banks.
    pub const MARGIN: usize = 8;

    pub fn new(running: &'a Running<'a>, [count, height]: [usize; 2]) -> Self {
        let width = running.sums.columns;
        Self {
            running,
            array: running.k.shared(DType::F32, count * height * (width + Self::MARGIN)),
            count,
            height,
            width,
        }
    }

    fn start(&self, part: impl Into<Expr>, row: &Expr) -> Expr {
        (part.into() * self.height + row) * (self.width + Self::MARGIN)
    }

    pub fn write(&self, part: &Expr, first_row: &Expr) {
        let Running { k, sums, greatest, .. } = self.running;
        for (half, greatest) in greatest.iter().enumerate() {
            let start = self.start(part, &(first_row + sums.row(half)));
            for (pair, values) in sums.runs(0, half, 2).enumerate() {
                k.store(self.array, &start + sums.column(2 * pair), values);
            }
            let statistics = Val::pack(vec![Val::clone(greatest), self.running.total(half)]);
            k.when(Val::index_below(sums.lane.modulo(4), 1), || k.store(self.array, start + self.width, statistics));
        }
    }

    /// The result over all keys.
    pub fn combined(&self, row: &Expr, column: &Expr, lanes: usize) -> Val {
        let k = self.running.k;
        let read = |part: usize, column: Expr, lanes| k.load(self.array, self.start(part, row) + column, lanes);
        let statistics: Vec<_> = (0..self.count).map(|part| read(part, self.width.into(), 2)).collect();
        let (mut total, mut sums) = (statistics[0].lane(1), read(0, column.clone(), lanes));
        if self.count > 1 {
            let greatest = statistics.iter().fold(statistics[0].lane(0), |most, part| k.keep(most.max(part.lane(0))));
            let reference = softmax_shift(k, &greatest);
            (total, sums) = (total.like(0.0), sums.like(0.0));
            for (part, statistics) in statistics.iter().enumerate() {
                let weight = self.running.weight(&statistics.lane(0), &reference);
                total = k.keep(statistics.lane(1).fma(&weight, total));
                sums = k.keep(read(part, column.clone(), lanes).fma(&weight, sums));
            }
        }
        self.running.quotient(&total)(&sums)
    }
}
