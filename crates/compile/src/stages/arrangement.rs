//! A block's schedule as plain data, and as the text of a tuning record.
//!
//! In `/0,1+2h>3`, a stage starts with `/`, or with `>` if it waits. Commas part its groups and `+` a group's
//! units, of which a letter gives the company.

use super::blocks::{MOST_UNITS, producers_in};
use super::{Company, Unit};
use std::fmt;
use std::ops::Range;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stage {
    /// Units, each group in the order in which it runs.
    pub groups: Vec<Vec<usize>>,
    /// Whether a GPU keeps the edges that no data needs: from the stage before, and along each group.
    pub waits: bool,
}

impl Stage {
    pub fn units(&self) -> impl Iterator<Item = usize> {
        self.groups.iter().flatten().copied()
    }

    /// The same stage, where its units count from `start`.
    pub fn shifted(&self, start: usize) -> Self {
        let groups = self.groups.iter().map(|group| group.iter().map(|unit| start + unit).collect());
        Self { groups: groups.collect(), waits: self.waits }
    }
}

/// What the stages that wait add to the edges of the data, as pairs of an earlier and a later unit.
pub fn ordering_edges(stages: &[Stage]) -> Vec<(usize, usize)> {
    let mut edges = Vec::new();
    for (position, stage) in stages.iter().enumerate().filter(|(_, stage)| stage.waits) {
        for group in &stage.groups {
            let before = stages[..position].last().into_iter().flat_map(Stage::units);
            edges.extend(before.map(|earlier| (earlier, group[0])));
            edges.extend(group.windows(2).map(|pair| (pair[0], pair[1])));
        }
    }
    edges
}

/// Its units count from the start of its block.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Arrangement {
    pub stages: Vec<Stage>,
    /// One for each unit.
    pub companies: Vec<Company>,
}

impl Arrangement {
    /// A stage for each unit. That is the sequential schedule if they wait, and otherwise the greedy one.
    pub fn in_order(units: usize, waits: bool) -> Self {
        let stages = (0..units).map(|unit| Stage { groups: vec![vec![unit]], waits }).collect();
        Self { stages, companies: vec![Company::Alone; units] }
    }

    /// Adds a piece, whose units count from its own start.
    pub fn append(&mut self, piece: &Self) {
        self.stages.extend(piece.stages.iter().map(|stage| stage.shifted(self.companies.len())));
        self.companies.extend(&piece.companies);
    }

    /// Gives nothing unless the text is a schedule of this block.
    pub fn parse(text: &str, units: &[Unit], block: &Range<usize>) -> Option<Self> {
        let mut companies = vec![Company::Alone; block.len()];
        let mut unit = |word: &str| {
            let (number, suffix) = word.split_at(word.find(|c: char| !c.is_ascii_digit()).unwrap_or(word.len()));
            let (number, company) = (number.parse().ok()?, Company::ALL.into_iter().find(|c| c.suffix() == suffix)?);
            companies.get_mut::<usize>(number).map(|slot| *slot = company).map(|()| number)
        };
        let stage = |(mark, text): (&str, &str)| {
            let groups = text.split(',').map(|group| group.split('+').map(&mut unit).collect());
            Some(Stage { groups: groups.collect::<Option<_>>()?, waits: mark == ">" })
        };
        let texts = text.strip_prefix(['/', '>'])?.split(['/', '>']);
        let stages = text.matches(['/', '>']).zip(texts).map(stage).collect::<Option<_>>()?;
        Some(Self { stages, companies }).filter(|arrangement| arrangement.fits(units, block))
    }

    /// Whether each unit comes once, near its own place, and after its producers or behind them in its group.
    pub(super) fn fits(&self, units: &[Unit], block: &Range<usize>) -> bool {
        let (mut places, mut position) = (vec![None; block.len()], 0);
        for (number, stage) in self.stages.iter().enumerate() {
            for (unit, group) in stage.groups.iter().flat_map(|group| group.iter().map(|&unit| (unit, group[0]))) {
                let own = &units[block.start + unit];
                let is_done =
                    |producer: usize| places[producer].is_some_and(|at: (_, _)| at.0 < number || at.1 == group);
                let is_in_place = unit.abs_diff(position) < MOST_UNITS && producers_in(own, block).all(is_done);
                let can_adapt = own.adapts || self.companies[unit] == Company::Alone;
                if !is_in_place || !can_adapt || places[unit].replace((number, group)).is_some() {
                    return false;
                }
                position += 1;
            }
        }
        position == block.len() && self.stages.iter().all(|stage| stage.units().count() <= MOST_UNITS)
    }
}

impl fmt::Display for Arrangement {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let unit = |&unit: &usize| format!("{unit}{}", self.companies[unit].suffix());
        for stage in &self.stages {
            let groups = stage.groups.iter().map(|group| group.iter().map(unit).collect::<Vec<_>>().join("+"));
            write!(f, "{}{}", if stage.waits { '>' } else { '/' }, groups.collect::<Vec<_>>().join(","))?;
        }
        Ok(())
    }
}
