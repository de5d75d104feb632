//! Transposition in registers.

use kernel::{Builder, Val};

/// Transposes a square of registers by swapping ever smaller blocks across the diagonal.
pub(super) fn transpose(k: &Builder, count: usize, row: impl Fn(usize) -> Val) -> Vec<Val> {
    let mut rows: Vec<_> = (0..count).map(|at| k.keep(row(at).splat(count))).collect();
    for size in (0..count.ilog2()).map(|bit| 1 << bit) {
        for upper in (0..count).filter(|row| row & size == 0) {
            let (a, b) = (rows[upper].clone(), rows[upper + size].clone());
            let pick = |half: usize| {
                (0..count).map(move |lane| (lane & !size) + half + if lane & size == 0 { 0 } else { count })
            };
            (rows[upper], rows[upper + size]) = (k.keep(a.shuffle(&b, pick(0))), k.keep(a.shuffle(&b, pick(size))));
        }
    }
    rows
}
