//! Finds a piece's cheapest stages while measuring few of them.
//!
//! A stage that has not been measured counts with a hopeful estimate. Only the stages of the cheapest sequence are
//! measured, until it has no other. So a stage is left out only where even that estimate cannot make it pay.

use super::meter::Meter;
use compile::Search;
use compile::stages::{Ending, Lattice, Load, Set, members};
use std::ops::Range;
use std::time::Instant;
use tensor::Result;

/// A stage is hoped to take this share of its corrected estimate.
const HOPE: f64 = 0.9;
const MOST_MEASURED_FOR_EACH_UNIT: usize = 12;

/// How far stages have been from their estimates, by their numbers of groups.
#[derive(Default)]
pub(super) struct Correction([(f64, f64); Set::BITS as usize]);

impl Correction {
    fn learn(&mut self, ending: &Ending, ratio: f64) {
        let (sum, count) = &mut self.0[ending.groups.len()];
        (*sum, *count) = (*sum + ratio, *count + 1.0);
    }

    /// The estimate itself counts as one measurement.
    fn factor(&self, ending: &Ending) -> f64 {
        let (sum, count) = self.0[ending.groups.len()];
        (sum + 1.0) / (count + 1.0)
    }
}

pub(super) struct Solution {
    pub lattice: Lattice,
    /// Positions in its endings.
    pub sequence: Vec<usize>,
    pub loads: Vec<Load>,
}

/// `merges` are sets that can become one kernel, with its latency.
pub(super) fn solve(
    meter: &mut Meter,
    piece: &Range<usize>,
    merges: &[(Set, f64)],
    search: &Search,
    correction: &mut Correction,
    deadline: Instant,
) -> Result<Solution> {
    let sets: Vec<_> = merges.iter().map(|merge| merge.0).collect();
    let (lattice, loads) = (Lattice::new(&meter.survey.units, piece, &sets, search), meter.loads(piece)?);
    meter.knowledge.effort += lattice.effort();
    let estimates: Vec<_> = lattice.endings.iter().map(|ending| meter.sharing.latency(ending, &loads)).collect();
    // One group takes as long as its units do in stages of their own.
    let known = lattice.endings.iter().zip(&estimates).map(|(ending, &estimate)| match ending.groups.len() {
        0 => merges.iter().find(|merge| merge.0 == ending.members).map(|merge| merge.1),
        1 => Some(estimate),
        _ => None,
    });
    let (mut known, mut allowance): (Vec<_>, _) = (known.collect(), MOST_MEASURED_FOR_EACH_UNIT * piece.len());
    loop {
        let hope = if allowance > 0 && Instant::now() < deadline { HOPE } else { f64::INFINITY };
        let hoped = |at: usize| hope * estimates[at] * correction.factor(&lattice.endings[at]);
        let latencies: Vec<_> =
            known.iter().enumerate().map(|(at, known)| known.unwrap_or_else(|| hoped(at))).collect();
        let sequence = lattice.cheapest(&latencies);
        let unknown: Vec<_> = sequence.iter().copied().filter(|&at| known[at].is_none()).collect();
        if unknown.is_empty() {
            return Ok(Solution { lattice, sequence, loads });
        }
        for at in unknown {
            let ending = &lattice.endings[at];
            let groups = ending.groups.iter().map(|&set| members(set).map(|unit| piece.start + unit).collect());
            let latency = *known[at].insert(meter.latency(groups.collect())?);
            correction.learn(ending, latency / estimates[at].max(f64::MIN_POSITIVE));
            allowance = allowance.saturating_sub(1);
        }
    }
}
