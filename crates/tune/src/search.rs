//! Decides which candidates to time, and which have won. It times nothing itself.

use crate::learner::Learner;
use library::Decision;
use std::collections::BTreeMap;

/// A challenger must beat the starting configuration by this factor, which is beyond the noise of its timings.
const MARGIN: f64 = 0.985;
/// One timing may be luck.
const CONFIRMING: usize = 2;
/// A kernel's time depends on its neighbours, which differ from trial to trial. So the best few that are within this
/// factor of the best are timed again, until each has enough timings.
const CONTENDING: f64 = 1.1;
const CONTENDERS: usize = 6;
const ENOUGH_TIMINGS: usize = 5;
/// One in so many new candidates is chosen against the estimates.
const BOLD_EVERY: usize = 3;

/// A position in each problem's candidates.
pub(crate) type Picks = Vec<usize>;

pub(crate) struct Problem {
    pub decision: Decision,
    /// The candidate of the engine that others are compared with, and its seconds in a run.
    pub start: usize,
    pub seconds: f64,
    /// For each candidate that has been given out, its times as multiples of the starting one's.
    ratios: BTreeMap<usize, Vec<f64>>,
    /// The contenders that the present round times.
    pending: Vec<usize>,
}

pub(crate) struct Search {
    pub problems: Vec<Problem>,
    rounds: usize,
}

impl Problem {
    pub fn new(decision: Decision, start: usize, seconds: f64) -> Self {
        Self { decision, start, seconds, ratios: BTreeMap::from([(start, vec![1.0; CONFIRMING])]), pending: Vec::new() }
    }

    fn timed(&self, least: usize) -> impl Iterator<Item = (usize, f64)> {
        let enough = self.ratios.iter().filter(move |(_, ratios)| ratios.len() >= least);
        enough.map(|(&candidate, ratios)| (candidate, ratios.iter().sum::<f64>() / ratios.len() as f64))
    }

    fn best(&self, least: usize) -> (usize, f64) {
        let challengers = self.timed(least).filter(|&(_, ratio)| ratio < MARGIN);
        challengers.min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((self.start, 1.0))
    }

    /// The contender that has the fewest timings, unless all have enough.
    fn contender(&self) -> Option<usize> {
        let mut all: Vec<_> = self.timed(1).collect();
        all.sort_by(|a, b| a.1.total_cmp(&b.1));
        let near = all
            .iter()
            .take(CONTENDERS)
            .filter(|&&(candidate, ratio)| candidate != self.start && ratio < CONTENDING * all[0].1);
        let timings = |candidate: &usize| {
            self.ratios[candidate].len() + self.pending.iter().filter(|&own| own == candidate).count()
        };
        near.map(|&(candidate, _)| candidate)
            .filter(|candidate| timings(candidate) < ENOUGH_TIMINGS)
            .min_by_key(timings)
    }

    /// With its time as a multiple of the starting candidate's.
    pub fn winner(&self) -> (usize, f64) {
        self.best(CONFIRMING)
    }
}

impl Search {
    pub fn new(problems: Vec<Problem>) -> Self {
        Self { problems, rounds: 0 }
    }

    pub fn winners(&self) -> Picks {
        self.problems.iter().map(|problem| problem.winner().0).collect()
    }

    /// Up to `count` trials; none once there is nothing left to learn. Unless it `explores`, they try nothing new.
    pub fn propose(&mut self, count: usize, explores: bool) -> Vec<Picks> {
        let samples = self.problems.iter().enumerate().flat_map(|(number, problem)| {
            problem.timed(1).map(move |(candidate, ratio)| (number, &problem.decision.candidates[candidate], ratio))
        });
        let learner = Learner::fit(&samples.collect::<Vec<_>>());
        self.problems.iter_mut().for_each(|problem| problem.pending.clear());
        (0..count).map_while(|position| self.next_trial(&learner, position == 0, explores)).collect()
    }

    fn next_trial(&mut self, learner: &Learner, confirms: bool, explores: bool) -> Option<Picks> {
        self.rounds += 1;
        let is_open = |problem: &&Problem| problem.ratios.len() < problem.decision.candidates.len();
        let longest = self.problems.iter().filter(is_open).map(|problem| problem.seconds).fold(0.0, f64::max);
        let (mut picks, mut is_worthwhile) = (self.winners(), false);
        for (number, (problem, pick)) in self.problems.iter_mut().zip(&mut picks).enumerate() {
            // Compiling is what a trial costs, so a problem gets new candidates as its share of the time deserves.
            let deserved = self.rounds as f64 * (4.0 * problem.seconds / longest).min(1.0);
            let is_bold = problem.ratios.len().is_multiple_of(BOLD_EVERY);
            let untried =
                (0..problem.decision.candidates.len()).filter(|candidate| !problem.ratios.contains_key(candidate));
            let promise = |candidate: usize| {
                (learner.promise(number, &problem.decision.candidates[candidate], is_bold), candidate)
            };
            if confirms && problem.best(1).0 != *pick {
                *pick = problem.best(1).0;
            } else if explores
                && problem.ratios.len() as f64 <= deserved
                && let Some((_, candidate)) = untried.map(promise).min_by(|a, b| a.0.total_cmp(&b.0))
            {
                problem.ratios.insert(candidate, Vec::new());
                *pick = candidate;
            } else if let Some(contender) = problem.contender().filter(|_| !explores || !is_open(&&*problem)) {
                problem.pending.push(contender);
                (*pick, is_worthwhile) = (contender, true);
            }
        }
        (is_worthwhile || picks != self.winners()).then_some(picks)
    }

    /// Takes each problem's time in a trial, as a multiple of its starting time.
    pub fn learn(&mut self, picks: &Picks, ratios: &[f64]) {
        for ((problem, pick), &ratio) in self.problems.iter_mut().zip(picks).zip(ratios) {
            if *pick != problem.start {
                problem.ratios.entry(*pick).or_default().push(ratio);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use library::Candidate;

    /// Estimates that know the effect of two words, and have that of the third backwards.
    fn problem(seconds: f64) -> (Problem, Vec<f64>) {
        let grid = (0..6).flat_map(|a| (0..6).flat_map(move |b| (0..6).map(move |c| [a, b, c].map(f64::from))));
        let estimate = |[a, b, c]: [f64; 3]| Candidate { name: format!("a{a}_b{b}_c{c}"), cycles: 20.0 + a + b + c };
        let candidates = grid.clone().map(estimate).collect();
        let truth = grid.map(|[a, b, c]| (20.0 + a + b - 1.5 * c) / 20.0).collect();
        (Problem::new(Decision { problem: String::new(), candidates }, 0, seconds), truth)
    }

    fn run(search: &mut Search, truth: &[f64], rounds: usize, noise: f64) {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..rounds {
            for picks in search.propose(1, round + 3 < rounds) {
                let ratios: Vec<_> =
                    picks.iter().map(|&pick| truth[pick] * (1.0 + noise * (random.f64() - 0.5))).collect();
                search.learn(&picks, &ratios);
            }
        }
    }

    #[test]
    fn it_finds_what_the_estimates_rank_low_and_spends_its_trials_where_the_time_is() {
        let ((large, truth), (small, _)) = (problem(1.0), problem(0.02));
        let mut search = Search::new(vec![large, small]);
        run(&mut search, &truth, 40, 0.02);
        assert_eq!(search.problems[0].decision.candidates[search.winners()[0]].name, "a0_b0_c5");
        assert!(search.problems[1].ratios.len() * 4 < search.problems[0].ratios.len());
    }

    #[test]
    fn one_lucky_timing_wins_nothing() {
        let mut search = Search::new(vec![problem(1.0).0]);
        let picks = search.propose(1, true).remove(0);
        search.learn(&picks, &[0.9]);
        assert_eq!(search.winners(), [0]);
        assert_eq!(search.propose(1, false), std::slice::from_ref(&picks));
        search.learn(&picks, &[1.1]);
        assert_eq!(search.winners(), [0]);
    }

    #[test]
    fn one_unlucky_timing_loses_nothing() {
        let mut search = Search::new(vec![problem(1.0).0]);
        let trials = search.propose(2, true);
        search.learn(&trials[0], &[0.95]);
        search.learn(&trials[1], &[1.0]);
        while let [picks] = &search.propose(1, false)[..] {
            search.learn(picks, &[if *picks == trials[1] { 0.9 } else { 0.95 }]);
        }
        assert_eq!(search.winners(), trials[1]);
    }
}
