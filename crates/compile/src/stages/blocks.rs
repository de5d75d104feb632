//! Cuts units into blocks that lose nothing by being scheduled apart, and blocks into pieces that can be searched.

use super::Unit;
use crate::Search;
use std::collections::BTreeSet;
use std::ops::Range;
use xxhash_rust::xxh3::Xxh3;

/// A piece fits a [`super::Set`].
pub(super) const MOST_UNITS: usize = 30;
/// Where more pairs than this would have to be compared, there is taken to be no cut.
const MOST_PAIRS: usize = 256;

#[derive(Clone, Debug)]
pub struct Block {
    pub units: Range<usize>,
    /// The uninterrupted stretch of units that it lies in.
    pub run: Range<usize>,
    pub likeness: u64,
}

impl Block {
    /// Its name in the tuning records.
    pub fn problem(&self, search: &Search) -> String {
        format!("block of {} {:016x} {}", self.units.len(), self.likeness, search.name())
    }
}

/// A unit's producers within `range`, counted from its start.
pub(super) fn producers_in<'a>(unit: &'a Unit, range: &'a Range<usize>) -> impl Iterator<Item = usize> + 'a {
    unit.producers.iter().filter(|producer| range.contains(producer)).map(|producer| producer - range.start)
}

/// Equal for stretches that have the same units and the same edges among them.
pub fn likeness(units: &[Unit], range: &Range<usize>) -> u64 {
    let mut hasher = Xxh3::new();
    for unit in &units[range.clone()] {
        hasher.update(format!("{} {:?}\n", unit.name, producers_in(unit, range).collect::<Vec<_>>()).as_bytes());
    }
    hasher.digest()
}

/// Cuts wherever each unit that could be the last before the cut feeds each that could be the first after it.
pub(super) fn cut(units: &[Unit], run: Range<usize>) -> Vec<Block> {
    // For each unit, those whose last producer it is.
    let (mut released, mut firsts) = (vec![Vec::new(); run.len()], BTreeSet::new());
    for unit in run.clone() {
        match producers_in(&units[unit], &run).max() {
            Some(last) => released[last].push(unit),
            None => firsts.extend([unit]),
        }
    }
    let (mut blocks, mut lasts, mut start) = (Vec::new(), BTreeSet::new(), run.start);
    for (unit, released) in run.clone().zip(released) {
        for producer in &units[unit].producers {
            lasts.remove(producer);
        }
        lasts.insert(unit);
        firsts.remove(&unit);
        firsts.extend(released);
        let follows_all = |&first: &usize| lasts.iter().all(|last| units[first].producers.contains(last));
        if lasts.len() * firsts.len() <= MOST_PAIRS && firsts.iter().all(follows_all) {
            let own = std::mem::replace(&mut start, unit + 1)..unit + 1;
            blocks.push(Block { likeness: likeness(units, &own), units: own, run: run.clone() });
        }
    }
    blocks
}

/// Splits a block into stretches whose searches have at most `most_transitions` each.
///
/// A state and its ending each take a part of every chain, so a chain of `n` units allows `(n + 1)(n + 2) / 2` pairs.
pub fn pieces(units: &[Unit], block: &Range<usize>, most_transitions: u64) -> Vec<Range<usize>> {
    // The last unit and the length of each chain of the present piece.
    let (mut pieces, mut start, mut chains) = (Vec::new(), block.start, Vec::<(usize, u64)>::new());
    for unit in block.clone() {
        match chains.iter_mut().filter(|chain| units[unit].producers.contains(&chain.0)).max_by_key(|chain| chain.1) {
            Some(chain) => *chain = (unit, chain.1 + 1),
            None => chains.push((unit, 1)),
        }
        let transitions = chains.iter().fold(1, |all: u64, (_, n)| all.saturating_mul((n + 1) * (n + 2) / 2));
        if unit > start && (transitions > most_transitions || unit - start == MOST_UNITS) {
            pieces.push(std::mem::replace(&mut start, unit)..unit);
            chains = vec![(unit, 1)];
        }
    }
    pieces.push(start..block.end);
    pieces
}
