//! Schedule primitives: they rearrange a nest of loops without changing which indices it visits.

mod point;

use crate::{Builder, Lanes, Val};
pub use point::{Limit, Point};
use tensor::{Error, Expr, Result, shape};

/// A loop of one [`Schedule`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Loop(usize);

#[derive(Clone, PartialEq)]
pub enum Execution {
    Serial,
    Unrolled,
    /// The loop is not run: the hardware gives its position.
    Bound(Expr),
}

/// How a loop that no longer runs gets its position from those that replaced it.
enum Relation {
    Split { whole: Loop, outer: Loop, inner: Loop },
    Fused { parts: Vec<Loop>, whole: Loop },
    Vectorized { elements: Loop, vectors: Loop },
}

pub struct Schedule<'a> {
    k: &'a Builder,
    rank: usize,
    loops: Vec<(Expr, Execution)>,
    relations: Vec<Relation>,
    /// The loops that run, outermost first.
    order: Vec<Loop>,
    lanes: Lanes,
}

impl<'a> Schedule<'a> {
    /// One serial loop for each axis.
    pub fn new(k: &'a Builder, shape: &[Expr]) -> Self {
        let loops = shape.iter().map(|extent| (extent.clone(), Execution::Serial)).collect();
        let order = (0..shape.len()).map(Loop).collect();
        Self { k, rank: shape.len(), loops, relations: Vec::new(), order, lanes: Lanes::scalar(k) }
    }

    /// The loops that run, outermost first.
    pub fn loops(&self) -> Vec<Loop> {
        self.order.clone()
    }

    pub fn extent(&self, of: Loop) -> Expr {
        self.loops[of.0].0.clone()
    }

    pub fn execution(&self, of: Loop) -> &Execution {
        &self.loops[of.0].1
    }

    /// Those of the vectorised loop, or else a single one.
    pub fn lanes(&self) -> &Lanes {
        &self.lanes
    }

    /// Puts new loops where the first of `old` stood, or outermost if there is none.
    fn replace(&mut self, old: &[Loop], extents: &[Expr]) -> Result<Vec<Loop>> {
        old.iter().try_for_each(|&each| self.check_free(each))?;
        let at = self.order.iter().position(|each| old.contains(each)).unwrap_or(0);
        let new: Vec<_> = (0..extents.len()).map(|offset| Loop(self.loops.len() + offset)).collect();
        self.loops.extend(extents.iter().map(|extent| (extent.clone(), Execution::Serial)));
        self.order.retain(|each| !old.contains(each));
        self.order.splice(at..at, new.iter().copied());
        Ok(new)
    }

    fn check_free(&self, each: Loop) -> Result<()> {
        match self.loops.get(each.0) {
            Some((_, Execution::Serial)) if self.order.contains(&each) => Ok(()),
            _ => Err(Error::invalid("the loop has already been replaced, unrolled or bound")),
        }
    }

    /// Gives the outer loop, and an inner loop of `factor` rounds.
    pub fn split(&mut self, whole: Loop, factor: i64) -> Result<(Loop, Loop)> {
        if factor < 1 {
            return Err(Error::invalid(format!("a loop cannot be split by {factor}")));
        }
        let new = self.replace(&[whole], &[self.extent(whole).ceil_div(factor), factor.into()])?;
        self.relations.push(Relation::Split { whole, outer: new[0], inner: new[1] });
        Ok((new[0], new[1]))
    }

    /// One loop over all of `parts`, the last of them varying fastest.
    pub fn fuse(&mut self, parts: &[Loop]) -> Result<Loop> {
        let extents: Vec<_> = parts.iter().map(|&part| self.extent(part)).collect();
        let whole = self.replace(parts, &[shape::element_count(&extents)])?[0];
        self.relations.push(Relation::Fused { parts: parts.to_vec(), whole });
        Ok(whole)
    }

    pub fn reorder(&mut self, order: &[Loop]) -> Result<()> {
        if order.len() != self.order.len() || !self.order.iter().all(|each| order.contains(each)) {
            return Err(Error::invalid("a new order must name each running loop once"));
        }
        self.order = order.to_vec();
        Ok(())
    }

    /// Takes `lanes` elements at a time, and gives the loop over vectors.
    pub fn vectorize(&mut self, elements: Loop, lanes: usize) -> Result<Loop> {
        if !lanes.is_power_of_two() {
            return Err(Error::invalid(format!("a vector has a power of two of lanes, not {lanes}")));
        }
        if self.relations.iter().any(|relation| matches!(relation, Relation::Vectorized { .. })) {
            return Err(Error::invalid("only one loop can be vectorised"));
        }
        let vectors = self.replace(&[elements], &[self.extent(elements).ceil_div(lanes)])?[0];
        self.lanes = Lanes::new(self.k, lanes);
        self.relations.push(Relation::Vectorized { elements, vectors });
        Ok(vectors)
    }

    pub fn unroll(&mut self, each: Loop) -> Result<()> {
        if self.extent(each).as_const().is_none() {
            return Err(Error::invalid(format!("a loop of {} rounds cannot be unrolled", self.extent(each))));
        }
        self.execute(each, Execution::Unrolled)
    }

    /// Takes the loop's position from the hardware: a block's or a thread's number, in `0..extent`.
    pub fn bind(&mut self, each: Loop, position: Expr) -> Result<()> {
        self.execute(each, Execution::Bound(position))
    }

    /// Makes each round a CPU task.
    pub fn parallel(&mut self, each: Loop) -> Result<()> {
        self.bind(each, self.k.tasks(self.extent(each)))
    }

    fn execute(&mut self, each: Loop, execution: Execution) -> Result<()> {
        self.check_free(each)?;
        self.loops[each.0].1 = execution;
        Ok(())
    }

    /// Writes the loops, calling `body` with the index along each of the original axes. On a CPU it may see an element
    /// twice, so this is for independent rounds. No loop may have been split before one was vectorised.
    pub fn emit(&self, body: &dyn Fn(&[Expr], &Lanes)) {
        self.descend(0, vec![None; self.loops.len()], self.lanes.clone(), body);
    }

    fn descend(&self, depth: usize, mut at: Vec<Option<Expr>>, mut lanes: Lanes, body: &dyn Fn(&[Expr], &Lanes)) {
        let k = self.k;
        for relation in self.relations.iter().rev() {
            match *relation {
                Relation::Split { whole, outer, inner } => {
                    let (None, Some(high), Some(low)) = (&at[whole.0], &at[outer.0], &at[inner.0]) else { continue };
                    let (position, extent) = (high * self.extent(inner) + low, self.extent(whole));
                    if !position.is_within(&extent) {
                        return k.when(Val::index_below(&position, &extent), || {
                            at[whole.0] = Some(k.keep_within(position, &extent));
                            self.descend(depth, at, lanes, body);
                        });
                    }
                    at[whole.0] = Some(position);
                }
                Relation::Fused { ref parts, whole } => {
                    let Some(position) = at[whole.0].clone() else { continue };
                    let extents: Vec<_> = parts.iter().map(|&part| self.extent(part)).collect();
                    for (part, position) in parts.iter().zip(shape::unflatten(&position, &extents)) {
                        at[part.0] = Some(position);
                    }
                }
                Relation::Vectorized { elements, vectors } => {
                    let Some(vector) = &at[vectors.0] else { continue };
                    let position;
                    let cover = if k.is_gpu() { Lanes::exact } else { Lanes::overlapping };
                    (lanes, position) = cover(&self.lanes, vector, &self.extent(elements));
                    at[elements.0] = Some(position);
                }
            }
        }
        let Some(&next) = self.order.get(depth) else {
            return body(&at.into_iter().take(self.rank).flatten().collect::<Vec<_>>(), &lanes);
        };
        let round = |position: Expr| {
            let mut at = at.clone();
            at[next.0] = Some(position);
            self.descend(depth + 1, at, lanes.clone(), body);
        };
        match &self.loops[next.0] {
            (extent, Execution::Serial) => k.repeat(extent, round),
            (extent, Execution::Unrolled) => (0..extent.constant()).for_each(|position| round(position.into())),
            (_, Execution::Bound(position)) => round(position.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::RefCell;

    #[test]
    fn every_index_is_visited_once() {
        let k = Builder::default();
        let mut schedule = Schedule::new(&k, &shape::from_sizes(&[3, 5]));
        let all = schedule.fuse(&schedule.loops()).unwrap();
        let (outer, inner) = schedule.split(all, 4).unwrap();
        schedule.reorder(&[inner, outer]).unwrap();
        schedule.unroll(outer).and(schedule.unroll(inner)).unwrap();
        let seen = RefCell::new(Vec::new());
        schedule.emit(&|index, _| seen.borrow_mut().push(index[0].constant() * 5 + index[1].constant()));
        assert_eq!(seen.into_inner(), [0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11]);
    }

    #[test]
    fn an_illegal_step_is_refused() {
        let k = Builder::default();
        let mut schedule = Schedule::new(&k, &[tensor::Var::size("N", 4).into()]);
        let only = schedule.loops()[0];
        assert!(schedule.unroll(only).unwrap_err().message().contains("N rounds"));
        schedule.split(only, 2).unwrap();
        assert!(schedule.split(only, 2).unwrap_err().message().contains("already"));
    }
}
