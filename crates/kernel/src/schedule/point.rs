//! Where one round of a schedule's loops lies on the original axes, for code that writes the loops itself.
//!
//! A split that does not divide its loop leaves rounds past the end. Such a round may compute at the nearest real
//! index and skip only its store, so that no branch stands in a register tile or around a barrier.

use super::{Loop, Relation, Schedule};
use crate::{Lanes, Val};
use tensor::{Expr, shape};

/// An index, which may lie past the end of an axis.
#[derive(Clone)]
pub struct Point {
    pub raw: Vec<Expr>,
    /// The lanes for which `raw` has a meaning.
    pub raw_lanes: Lanes,
    /// Lies within the axes in each of `lanes`, and is equal to `raw` where the limits hold.
    pub safe: Vec<Expr>,
    pub lanes: Lanes,
    pub limits: Vec<Limit>,
}

/// A replaced loop whose position may reach its extent.
#[derive(Clone)]
pub struct Limit {
    pub of: Loop,
    pub position: Expr,
    pub extent: Expr,
}

impl Point {
    /// Whether the first lane keeps to the limits of the loops that pass the test.
    pub fn is_inside(&self, counts: impl Fn(Loop) -> bool) -> Val {
        self.limits.iter().filter(|limit| counts(limit.of)).fold(Val::boolean(true), |all, limit| {
            all & Val::index_below(limit.position.with(&self.lanes.var, 0), &limit.extent)
        })
    }

    /// Whether the lanes that keep to the limits are always the first few, which is all that a mask can say.
    pub fn is_maskable(&self) -> bool {
        let lanes = &self.lanes;
        self.limits.iter().all(|limit| !lanes.vary(&limit.position) || lanes.consecutive(&limit.position).is_some())
    }
}

impl Schedule<'_> {
    /// `at` gives each running loop's position, and may mention `lanes` if no loop is vectorised. The caller keeps the
    /// `settled` loops within their extents.
    pub fn point(&self, at: &dyn Fn(Loop) -> Expr, lanes: &Lanes, settled: &[Loop]) -> Point {
        let mut raw = vec![Expr::ZERO; self.loops.len()];
        self.order.iter().for_each(|&each| raw[each.0] = at(each));
        let mut point =
            Point { safe: raw.clone(), raw, raw_lanes: lanes.clone(), lanes: lanes.clone(), limits: Vec::new() };
        for relation in self.relations.iter().rev() {
            let (whole, [raw, unclamped]) = match *relation {
                Relation::Split { whole, outer, inner } => {
                    (whole, [&point.raw, &point.safe].map(|at| &at[outer.0] * self.extent(inner) + &at[inner.0]))
                }
                Relation::Vectorized { elements, vectors } => {
                    (elements, [&point.raw, &point.safe].map(|at| &at[vectors.0] * lanes.count + &lanes.var))
                }
                Relation::Fused { ref parts, whole } => {
                    let extents: Vec<_> = parts.iter().map(|&part| self.extent(part)).collect();
                    for at in [&mut point.raw, &mut point.safe] {
                        let positions = shape::unflatten(&at[whole.0], &extents);
                        parts.iter().zip(positions).for_each(|(part, position)| at[part.0] = position);
                    }
                    continue;
                }
            };
            let extent = self.extent(whole);
            let is_inside = settled.contains(&whole) || raw.never_exceeds(&extent - 1);
            (point.lanes, point.safe[whole.0]) = match is_inside && unclamped == raw {
                true => (point.lanes, unclamped.clone()),
                false => point.lanes.clamped(&unclamped, &extent),
            };
            if !is_inside {
                if let (Some(start), None) = (lanes.consecutive(&raw), lanes.consecutive(&unclamped)) {
                    point.lanes = point.lanes.first(&(&extent - start).at_least(1));
                }
                point.limits.push(Limit { of: whole, position: raw.clone(), extent });
            }
            point.raw[whole.0] = raw;
        }
        point.raw.truncate(self.rank);
        point.safe.truncate(self.rank);
        point
    }
}
