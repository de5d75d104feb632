//! A schedule of the merged model, which improves piece by piece.
//!
//! The search prices each stage between barriers. In a real run most of those are dropped, and stages flow into each
//! other. So each change is then tried among its neighbours, with the edges that it would really have.

use super::budget::share;
use super::meter::Meter;
use super::solve::{Correction, solve};
use compile::Search;
use compile::stages::{Arrangement, Company, Sharing, Stage, Survey, likeness, pieces};
use std::collections::HashMap;
use std::ops::Range;
use std::time::Instant;
use tensor::Result;

/// The units on each side of a piece that are timed with it, and the share of their time that a change must save.
const ON_A_CARD: (usize, f64) = (16, 0.003);
const ON_THREADS: (usize, f64) = (1, 0.02);

struct Piece {
    units: Range<usize>,
    block: usize,
    /// Equal pieces are of one kind, and have one arrangement.
    kind: usize,
}

pub(super) struct Draft<'a> {
    survey: &'a Survey,
    pieces: Vec<Piece>,
    kinds: Vec<Arrangement>,
    /// The first piece of each kind that has several units.
    open: Vec<usize>,
}

/// A piece's best arrangement so far, while others are tried.
struct Contest<'a, 'b> {
    draft: &'a mut Draft<'b>,
    meter: &'a mut Meter<'b>,
    piece: usize,
    microseconds: Option<f64>,
    deadline: Instant,
}

impl<'a> Draft<'a> {
    /// It starts as the greedy schedule.
    pub fn new(survey: &'a Survey, most_transitions: u64) -> Self {
        let mut draft = Self { survey, pieces: Vec::new(), kinds: Vec::new(), open: Vec::new() };
        let mut kinds = HashMap::new();
        for (number, block) in survey.blocks.iter().enumerate() {
            for units in pieces(&survey.units, &block.units, most_transitions) {
                let kind = *kinds.entry(likeness(&survey.units, &units)).or_insert_with(|| {
                    draft.open.extend((units.len() > 1).then_some(draft.pieces.len()));
                    draft.kinds.push(Arrangement::in_order(units.len(), false));
                    draft.kinds.len() - 1
                });
                draft.pieces.push(Piece { units, block: number, kind });
            }
        }
        draft
    }

    /// One for each of the survey's blocks.
    pub fn arrangements(&self) -> Vec<Arrangement> {
        let mut blocks = vec![Arrangement::default(); self.survey.blocks.len()];
        self.pieces.iter().for_each(|piece| blocks[piece.block].append(&self.kinds[piece.kind]));
        blocks
    }

    /// Searches each kind of piece, and finds which of its barriers are worth their edges.
    pub fn find_stages(&mut self, meter: &mut Meter<'a>, search: &Search, deadline: Instant) -> Result<()> {
        let mut correction = Correction::default();
        self.for_each_kind(meter, deadline, |contest| {
            let units = contest.draft.pieces[contest.piece].units.clone();
            let found = solve(contest.meter, &units, &[], search, &mut correction, share(contest.deadline, 2))?;
            let stages = found.lattice.stages(&found.sequence, &found.loads);
            contest.attempt(|arrangement| arrangement.stages.clone_from(&stages))?;
            if let Sharing::Card = contest.meter.sharing {
                let waiting = stages.iter().map(|stage| Stage { waits: true, ..stage.clone() });
                contest.attempt(|arrangement| arrangement.stages = waiting.collect())?;
                contest.attempt(|arrangement| *arrangement = Arrangement::in_order(units.len(), true))?;
                for at in 0..contest.best().stages.len() {
                    contest.attempt(|arrangement| arrangement.stages[at].waits ^= true)?;
                    contest.attempt(|arrangement| arrangement.stages[at].groups.rotate_left(1))?;
                }
            }
            Ok(())
        })
    }

    /// Tries each company on all the units of a piece, since they may have to make room together, and then on each.
    pub fn find_companies(&mut self, meter: &mut Meter<'a>, deadline: Instant) -> Result<()> {
        let survey = self.survey;
        self.for_each_kind(meter, deadline, |contest| {
            let units = &survey.units[contest.draft.pieces[contest.piece].units.clone()];
            let mut adapting: Vec<_> = (0..units.len()).filter(|&unit| units[unit].variants.len() > 1).collect();
            adapting.sort_by(|&a, &b| units[b].load.microseconds.total_cmp(&units[a].load.microseconds));
            for some in [&adapting[..]].into_iter().chain(adapting.chunks(1)) {
                for company in Company::ALL {
                    let differs = |&&unit: &&usize| contest.meter.differs(&units[unit], company);
                    let changed: Vec<_> = some.iter().filter(differs).collect();
                    contest.attempt(|arrangement| {
                        changed.into_iter().for_each(|&unit| arrangement.companies[unit] = company)
                    })?;
                }
            }
            Ok(())
        })
    }

    /// Each kind gets an equal share of the time that is left.
    fn for_each_kind(
        &mut self,
        meter: &mut Meter<'a>,
        deadline: Instant,
        mut improve: impl FnMut(&mut Contest<'_, 'a>) -> Result<()>,
    ) -> Result<()> {
        for done in (0..self.open.len()).take_while(|_| Instant::now() < deadline) {
            let (piece, deadline) = (self.open[done], share(deadline, self.open.len() - done));
            improve(&mut Contest { draft: self, meter, piece, microseconds: None, deadline })?;
        }
        Ok(())
    }

    /// The microseconds of a piece with at least `reach` units of its run on each side.
    fn time(&self, meter: &mut Meter, piece: usize, reach: usize) -> Result<f64> {
        let Piece { units, block, .. } = &self.pieces[piece];
        let run = &self.survey.blocks[*block].run;
        let (start, end) = (units.start.saturating_sub(reach).max(run.start), (units.end + reach).min(run.end));
        let first = self.pieces.partition_point(|piece| piece.units.end <= start);
        let mut all = Arrangement::default();
        for piece in self.pieces[first..].iter().take_while(|piece| piece.units.start < end) {
            all.append(&self.kinds[piece.kind]);
        }
        let start = self.pieces[first].units.start;
        let stages: Vec<_> = all.stages.iter().map(|stage| stage.shifted(start)).collect();
        meter.time(&stages, &|unit| all.companies[unit - start])
    }
}

impl Contest<'_, '_> {
    fn best(&mut self) -> &mut Arrangement {
        &mut self.draft.kinds[self.draft.pieces[self.piece].kind]
    }

    /// The time that the piece would take with another arrangement.
    fn time(&mut self, arrangement: &Arrangement, reach: usize) -> Result<f64> {
        let best = std::mem::replace(self.best(), arrangement.clone());
        let time = self.draft.time(self.meter, self.piece, reach);
        *self.best() = best;
        time
    }

    /// Keeps a change if it is faster, and is so again when both are measured anew.
    fn attempt(&mut self, change: impl FnOnce(&mut Arrangement)) -> Result<()> {
        let (reach, margin) = if let Sharing::Card = self.meter.sharing { ON_A_CARD } else { ON_THREADS };
        let (best, mut changed) = (self.best().clone(), self.best().clone());
        change(&mut changed);
        if changed == best || Instant::now() >= self.deadline {
            return Ok(());
        }
        let known = self.microseconds.map_or_else(|| self.time(&best, reach), Ok)?;
        self.microseconds = Some(known);
        if self.time(&changed, reach)? < known * (1.0 - margin) {
            let (old, new) = (self.time(&best, reach)?, self.time(&changed, reach)?);
            let wins = new < old * (1.0 - margin);
            (*self.best(), self.microseconds) = if wins { (changed, Some(new)) } else { (best, Some(old)) };
        }
        Ok(())
    }
}
