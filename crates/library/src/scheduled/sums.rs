//! Where a reduction's running results lie: in registers for unrolled loops, and in memory for the others.

use super::MOST_SCRATCH_BYTES;
use super::arrange::{Role, refuse};
use super::writer::{Round, Writer};
use crate::maths::{self, convert};
use graph::Stage;
use kernel::{Array, Loop, Mutable, Point, Ty, Val};
use tensor::{Expr, Result, shape};

const MOST_PRIVATE_BYTES: i64 = 16 << 10;

/// One running result for each round of `loops`, which are unrolled.
pub(crate) struct Registers {
    loops: Vec<Loop>,
    extents: Vec<Expr>,
    cells: Vec<Mutable>,
}

impl Registers {
    pub fn at(&self, round: &Round) -> &Mutable {
        &self.cells[shape::flatten(&round.positions(&self.loops), &self.extents).constant() as usize]
    }
}

/// Writes the tensorised loops of a round and returns true, or leaves them to be written one by one.
pub(crate) type Tiling<'a> = &'a dyn Fn(&Round, &Registers) -> bool;

impl Writer<'_> {
    /// Writes the whole kernel's body.
    pub fn write(&self, tiling: Tiling) -> Result<()> {
        if !self.stage.reduces() {
            self.around_reduction(&|round, _| {
                let point = self.point(round);
                self.store(&point, self.value(self.stage.term(), &point, round));
            });
            return Ok(());
        }
        let order = self.loops.schedule.loops();
        let inner = &order[self.reduction_start()..];
        let held = self.held(inner);
        let serial = inner.iter().rposition(|each| held.contains(each) && !self.loops.is_unrolled(*each));
        let Some((around, within)) = serial.map(|last| inner.split_at(last + 1)) else {
            self.around_reduction(&|round, inner| {
                let registers =
                    self.accumulate(inner, round, &|_| self.identity(self.stage, self.lanes().count), tiling);
                self.finish(&held, round, &|round| Val::clone(registers.at(round)));
            });
            return Ok(());
        };
        let (k, lanes, extents) = (self.k, self.lanes().count, self.loops.extents(&held));
        let (dtype, count) = (self.stage.dtype().computed_as(), shape::element_count(&extents));
        let array = self.memory(&(&count * lanes))?;
        let address = |round: &Round| shape::flatten(&round.positions(&held), &extents) * lanes;
        let load = |round: &Round| convert::decode(k, dtype, &k.load(array, address(round), lanes));
        self.around_reduction(&|round, _| {
            k.repeat(&count, |at| {
                k.store(array, at * lanes, convert::encode(k, dtype, &self.identity(self.stage, lanes)))
            });
            self.walk(around, round, true, &|round| {
                let registers = self.accumulate(within, round, &load, tiling);
                self.walk(&registers.loops, round, false, &|round| {
                    k.store(array, address(round), convert::encode(k, dtype, registers.at(round)));
                });
            });
            self.finish(&held, round, &load);
        });
        Ok(())
    }

    /// Those of `loops` whose rounds each need a running result.
    fn held(&self, loops: &[Loop]) -> Vec<Loop> {
        let is_held = |each: &Loop| self.loops.unit(*each).is_none() && self.loops.role(*each) != Role::Reduced;
        loops.iter().copied().filter(is_held).collect()
    }

    fn memory(&self, length: &Expr) -> Result<Array> {
        let dtype = convert::stored_as(self.stage.dtype().computed_as());
        let bytes = length * dtype.size();
        match (self.loops.is_gpu(), bytes.as_const()) {
            (false, _) if bytes.usual() <= MOST_SCRATCH_BYTES => Ok(self.k.scratch(dtype, length)),
            (true, Some(..=MOST_PRIVATE_BYTES)) => Ok(self.k.private(dtype, length.constant().max(1) as usize)),
            _ => refuse(
                format!("a thread cannot hold the {length} running results of the loops within the reduction"),
                "split those loops, and reorder their outer parts outside it",
            ),
        }
    }

    /// Runs `loops` on registers that begin as `initial`.
    fn accumulate(&self, loops: &[Loop], round: &Round, initial: &dyn Fn(&Round) -> Val, tiling: Tiling) -> Registers {
        let held = self.held(loops);
        let extents = self.loops.extents(&held);
        let cells = (0..shape::element_count(&extents).constant()).map(|cell| {
            let positions = held.iter().zip(shape::unflatten(&cell.into(), &extents));
            self.k.mutable(initial(&positions.fold(round.clone(), |round, (&each, at)| round.with(each, at))))
        });
        let registers = Registers { cells: cells.collect(), loops: held, extents };
        let (around, tile) = loops.split_at(loops.len() - self.loops.tile.map_or(0, |tile| tile.len()));
        self.walk(around, round, true, &|round| {
            if tile.is_empty() || !tiling(round, &registers) {
                self.walk(tile, round, true, &|round| self.add_term(registers.at(round), round));
            }
        });
        registers
    }

    fn add_term(&self, sum: &Mutable, round: &Round) {
        let point = self.point(round);
        self.k.when(self.is_term(&point), || {
            let next = self.combined(self.stage, sum, &|value| self.value(value, &point, round));
            self.k.set(sum, if self.loops.lanes_reduce { point.lanes.masked(&next, Val::clone(sum)) } else { next });
        });
    }

    pub(super) fn identity(&self, stage: &Stage, lanes: usize) -> Val {
        Val::constant(Ty::new(stage.dtype().computed_as(), lanes), stage.reduction.identity(stage.dtype()))
    }

    /// `sum` with one more term. A product is added without being rounded.
    pub(super) fn combined(&self, stage: &Stage, sum: &Val, value: &dyn Fn(graph::Value) -> Val) -> Val {
        match stage.factors() {
            Some([a, b]) => value(a).fma(value(b), sum),
            None => maths::binary(self.k, stage.reduction.binary(), sum, &value(stage.term())),
        }
    }

    /// Combines the partial results of factored loops, and stores the totals.
    fn finish(&self, held: &[Loop], round: &Round, sum: &dyn Fn(&Round) -> Val) {
        let (k, reduction) = (self.k, self.stage.reduction);
        let (kept, factored): (Vec<_>, Vec<_>) = held.iter().partition(|&&each| self.loops.role(each) == Role::Kept);
        self.walk(&kept, round, false, &|round| {
            let point: Point = self.point(round);
            let mut total = if factored.is_empty() {
                sum(round)
            } else {
                let total = k.mutable(self.identity(self.stage, self.lanes().count));
                self.walk(&factored, round, false, &|round| {
                    k.set(&total, maths::binary(k, reduction.binary(), &total, &sum(round)));
                });
                Val::clone(&total)
            };
            if self.loops.lanes_reduce {
                total = maths::across_lanes(k, reduction.binary(), &total);
            }
            if let Some(team) = self.team.as_ref().filter(|team| team.size > 1) {
                total = team.reduce(&reduction, &total);
                team.sync();
            }
            self.store(&point, total);
        });
    }
}
