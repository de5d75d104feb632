//! Transposition in registers.

use super::Core;
use super::generic::Element;
use crate::fused::Site;
use kernel::{Builder, Lanes, Val};
use tensor::{DType, Expr, Result, shape};

/// A map whose loads lie in order along one axis, and whose stores along those after it.
pub(super) struct Transposition<'a> {
    core: &'a Core<'a>,
    dtype: DType,
    shape: &'a [Expr],
    element: Element<'a>,
    axis: usize,
}

impl<'a> Transposition<'a> {
    pub fn find(core: &'a Core<'a>, dtype: DType, shape: &'a [Expr], element: Element<'a>) -> Option<Self> {
        // The accesses that would go lane by lane, with lanes along these axes together.
        let scattered = |axes: std::ops::Range<usize>, access: &dyn Fn(&Site, &[Expr], &Lanes)| {
            core.site.count_scattered(|probe| {
                let (lanes, mut index) = (Lanes::new(&probe.k, 2), shape::axes(shape));
                let position = Expr::from(probe.k.counter(&shape::element_count(&shape[axes.clone()]))) + &lanes.var;
                index.splice(axes.clone(), shape::unflatten(&position, &shape[axes]));
                access(probe, &index, &lanes);
            })
        };
        let load = |site: &Site, index: &[Expr], lanes: &Lanes| drop(element(site, index, lanes));
        let store = |site: &Site, index: &[Expr], lanes: &Lanes| {
            site.store(index, lanes, element(site, &shape::axes(shape), lanes))
        };
        let (last, least) = (shape.iter().rposition(|size| !size.is(1))?, core.lane_count(dtype) as i64 / 2);
        if dtype == DType::Bool || scattered(last..last + 1, &load) == 0 {
            return None;
        }
        let suits = |&axis: &usize| {
            shape[axis].usual() >= least
                && shape::element_count(&shape[axis + 1..]).usual() >= least
                && scattered(axis..axis + 1, &load) == 0
                && scattered(axis + 1..shape.len(), &store) == 0
        };
        (0..last).rfind(suits).map(|axis| Self { core, dtype, shape, element, axis })
    }

    /// `cycles` estimates one vector of elements.
    pub fn generate(&self, cycles: i64) -> Result<()> {
        let (core, k, count) = (self.core, self.core.k, self.core.lane_count(self.dtype));
        let (outer, rows, inner) = (&self.shape[..self.axis], &self.shape[self.axis], &self.shape[self.axis + 1..]);
        let columns = shape::element_count(inner);
        // With the shorter side innermost, both operands are passed through once.
        let is_tall = rows.usual() > columns.usual();
        let order = |[down, across]: [Expr; 2]| if is_tall { [down, across] } else { [across, down] };
        let squares = order([rows.ceil_div(count), columns.ceil_div(count)]);
        core.parallel(&[outer, &squares].concat(), (cycles + 4) * count as i64, &|at| {
            let at: Vec<_> = at.iter().map(|at| k.keep_index(at.clone())).collect();
            let [down, across] = order([at[self.axis].clone(), at[self.axis + 1].clone()]);
            let (along_rows, row) = Lanes::new(k, count).overlapping(&down, rows);
            let (along_columns, column) = Lanes::new(k, count).overlapping(&across, &columns);
            let index =
                |row: Expr, column: &Expr| [&at[..self.axis], &[row], &shape::unflatten(column, inner)].concat();
            let square = k.private(self.dtype.computed_as(), count * count);
            k.repeat(count, |lane| {
                let column = column.with(&along_columns.var, lane.at_most(along_columns.active_count() - 1));
                let elements =
                    (self.element)(core.site, &index(row.clone(), &k.keep_within(column, &columns)), &along_rows);
                k.store(square, &lane * count, elements.splat(count));
            });
            for (lane, vector) in transpose(k, count, |at| k.load(square, at * count, count)).into_iter().enumerate() {
                k.when(Val::index_below(lane, along_rows.active_count()), || {
                    core.site.store(&index(row.with(&along_rows.var, lane), &column), &along_columns, vector);
                });
            }
        })
    }
}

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
