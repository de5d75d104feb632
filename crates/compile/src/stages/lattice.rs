//! Every way to take stages off the end of a piece.
//!
//! An ending of a set is a subset with no edge into the rest. The cost of a set is the least, over its endings, of the
//! cost of the rest plus the ending's latency. States and endings are found once, and then serve for any latencies.

use super::blocks::producers_in;
use super::{Load, Stage, Unit};
use crate::Search;
use plan::Effort;
use std::collections::HashMap;
use std::ops::Range;

/// Units of a piece. Bit `n` is the one `n` places from its start.
pub type Set = u32;

/// A later ending replaces an earlier only if it saves this many microseconds, so that ties keep the units' order.
const TIE: f64 = 1e-6;

pub fn members(set: Set) -> impl DoubleEndedIterator<Item = usize> {
    (0..(Set::BITS - set.leading_zeros()) as usize).filter(move |unit| set >> unit & 1 == 1)
}

/// A possible stage.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    pub members: Set,
    /// Its connected parts, which run side by side. There are none if the members become one kernel instead.
    pub groups: Vec<Set>,
}

impl Ending {
    pub fn is_merged(&self) -> bool {
        self.groups.is_empty()
    }
}

pub struct Lattice {
    pub endings: Vec<Ending>,
    /// For each state, its endings with the states that they leave. Those come earlier, and the whole piece is last.
    states: Vec<Vec<(usize, usize)>>,
    consumers: Vec<Set>,
}

struct Exploration<'a> {
    lattice: Lattice,
    merges: &'a [Set],
    most_members: u32,
    most_groups: usize,
    states: HashMap<Set, usize>,
    endings: HashMap<(Set, bool), usize>,
}

impl Lattice {
    /// `merges` are the sets that could become one kernel.
    pub fn new(units: &[Unit], piece: &Range<usize>, merges: &[Set], search: &Search) -> Self {
        let mut consumers = vec![0; piece.len()];
        for (position, unit) in units[piece.clone()].iter().enumerate() {
            producers_in(unit, piece).for_each(|producer| consumers[producer] |= 1 << position);
        }
        let [most_members, most_groups] = if search.concurrent {
            [search.group_kernels, search.stage_groups].map(|most| most.max(1))
        } else {
            [1, 1]
        };
        let mut exploration = Exploration {
            lattice: Self { endings: Vec::new(), states: Vec::new(), consumers },
            merges: if search.merges { merges } else { &[] },
            most_members: most_members.min(piece.len()) as u32,
            most_groups,
            states: HashMap::new(),
            endings: HashMap::new(),
        };
        exploration.state((1 << piece.len()) - 1);
        exploration.lattice
    }

    pub fn effort(&self) -> Effort {
        let transitions = self.states.iter().map(|endings| endings.len() as u64).sum();
        Effort { states: self.states.len() as u64, transitions, measurements: 0 }
    }

    /// The sequence of endings whose latencies have the least sum.
    pub fn cheapest(&self, latencies: &[f64]) -> Vec<usize> {
        // Each state's cost, and the transition that gives it.
        let mut best = Vec::<(f64, Option<(usize, usize)>)>::with_capacity(self.states.len());
        for transitions in &self.states {
            let costs =
                transitions.iter().map(|&(ending, rest)| (best[rest].0 + latencies[ending], Some((ending, rest))));
            best.push(
                costs.reduce(|least, next| if next.0 < least.0 - TIE { next } else { least }).unwrap_or_default(),
            );
        }
        let backwards = std::iter::successors(best[best.len() - 1].1, |&(_, rest)| best[rest].1);
        let mut sequence: Vec<_> = backwards.map(|(ending, _)| ending).collect();
        sequence.reverse();
        sequence
    }

    /// The stages of a sequence without merges. In each, the group with the longest way to the piece's end comes first.
    pub fn stages(&self, sequence: &[usize], loads: &[Load]) -> Vec<Stage> {
        let mut remaining = vec![0.0; loads.len()];
        for unit in (0..loads.len()).rev() {
            let later = members(self.consumers[unit]).map(|consumer| remaining[consumer]);
            remaining[unit] = loads[unit].microseconds + later.fold(0.0, f64::max);
        }
        let stage = |&ending: &usize| {
            let mut groups: Vec<Vec<_>> =
                self.endings[ending].groups.iter().map(|&set| members(set).collect()).collect();
            groups.sort_by(|a, b| remaining[b[0]].total_cmp(&remaining[a[0]]).then(a[0].cmp(&b[0])));
            Stage { groups, waits: false }
        };
        sequence.iter().map(stage).collect()
    }
}

impl Exploration<'_> {
    fn state(&mut self, set: Set) -> usize {
        if let Some(&known) = self.states.get(&set) {
            return known;
        }
        let mut endings = Vec::new();
        self.grow(set, set, &Ending { members: 0, groups: Vec::new() }, &mut endings);
        for &merge in self.merges {
            if merge & !set == 0 && members(merge).all(|unit| self.lattice.consumers[unit] & set == 0) {
                endings.push(self.number(&Ending { members: merge, groups: Vec::new() }));
            }
        }
        let transitions = endings.into_iter().map(|at| (at, self.state(set & !self.lattice.endings[at].members)));
        let transitions = transitions.collect();
        self.lattice.states.push(transitions);
        *self.states.entry(set).or_insert(self.lattice.states.len() - 1)
    }

    /// Finds the endings of `set` that add some of `earlier` to `ending`, the latest units first.
    fn grow(&mut self, set: Set, earlier: Set, ending: &Ending, found: &mut Vec<usize>) {
        for unit in members(earlier).rev() {
            let (own, readers) = (1 << unit, self.lattice.consumers[unit] & set);
            let joined = ending.groups.iter().filter(|&group| group & readers != 0).fold(own, |all, group| all | group);
            if readers & !ending.members != 0 || joined.count_ones() > self.most_members {
                continue;
            }
            let groups = ending.groups.iter().copied().filter(|group| group & joined == 0).chain([joined]).collect();
            let larger = Ending { members: ending.members | own, groups };
            // An earlier unit may yet join several groups into one.
            if larger.groups.len() <= self.most_groups {
                found.push(self.number(&larger));
            }
            self.grow(set, earlier & (own - 1), &larger, found);
        }
    }

    fn number(&mut self, ending: &Ending) -> usize {
        *self.endings.entry((ending.members, ending.is_merged())).or_insert_with(|| {
            self.lattice.endings.push(ending.clone());
            self.lattice.endings.len() - 1
        })
    }
}
