//! Whole runs decide which schedule is recorded.

use super::{Built, Decisions, Scheduler};
use crate::records::Record;
use crate::trial::{Trial, race};
use compile::stages::{Arrangement, Block, Survey};
use compile::{Choices, Purpose, Schedule};
use hardware::Target;
use passes::Merge;
use tensor::Result;

/// The share of its time that a schedule must save to replace an earlier one, on a card and on a CPU.
const MARGINS: [f64; 2] = [0.002, 0.01];

/// A schedule, and the records that give it.
pub(super) struct Entry {
    name: &'static str,
    pub decisions: Decisions,
    pub built: Built,
}

impl Entry {
    pub fn new(name: &'static str, decisions: Decisions, built: Built) -> Self {
        Self { name, decisions, built }
    }
}

impl Scheduler<'_> {
    /// In the order in which they must earn their place: the sequential schedule, the greedy one where it differs and
    /// the search may overlap kernels too, those that are built, and those that were `found` last.
    pub(super) fn finalists(&mut self, built: Vec<Entry>, found: Vec<(&'static str, Decisions)>) -> Result<Vec<Entry>> {
        let overlaps = self.choices.search.concurrent && matches!(self.session.settings.target, Target::Cuda(_));
        let plain = &[("sequential", Schedule::Sequential), ("greedy", Schedule::Greedy)][..1 + usize::from(overlaps)];
        let choices = plain.iter().map(|&(_, schedule)| Choices { schedule, ..self.choices.clone() });
        let choices = choices.chain(found.iter().map(|(_, decisions)| self.choices_with(decisions, Purpose::Use)));
        let (mut engines, mut entries) = (self.build(choices.collect::<Vec<_>>())?.into_iter(), Vec::new());
        for (&(name, schedule), engine) in plain.iter().zip(&mut engines) {
            entries.push(Entry::new(name, self.plain_decisions(schedule, &engine.survey), engine));
        }
        entries.extend(built);
        entries.extend(
            found.into_iter().zip(engines).map(|((name, decisions), engine)| Entry::new(name, decisions, engine)),
        );
        Ok(entries)
    }

    /// The records with which the search gives another schedule.
    fn plain_decisions(&self, schedule: Schedule, survey: &Survey) -> Decisions {
        let mut decisions = self.merge_decisions(&vec![Merge::Apart; self.families.len()]);
        if self.choices.search.concurrent {
            let in_order = |block: &Block| Arrangement::in_order(block.units.len(), schedule == Schedule::Sequential);
            decisions.extend(self.block_decisions(survey, &Vec::from_iter(survey.blocks.iter().map(in_order))));
        }
        decisions
    }

    /// Gives the winner, and the microseconds of each. All must give the first's answer.
    pub(super) fn race(&mut self, entries: &[Entry]) -> Result<(usize, Vec<f64>)> {
        let load =
            |entry: &Entry| Ok(Trial::new(self.session.machines.load(self.machine, entry.built.file.clone())?, &[]));
        let mut trials = entries.iter().map(load).collect::<Result<Vec<_>>>()?;
        let _turn = self.budget.take_turn(self.session.cache()?)?;
        let expected = trials[0].outputs(&self.feed)?;
        trials.iter_mut().try_for_each(|trial| self.session.check(trial, &self.feed, &expected))?;
        let times = race(&mut trials, &self.feed)?;
        self.device = trials[0].engine.device_name();
        let margin = MARGINS[usize::from(!trials[0].engine.is_on_gpu())];
        let better = |best: usize, next: usize| if times[next] < times[best] * (1.0 - margin) { next } else { best };
        Ok(((1..times.len()).fold(0, better), times))
    }

    pub(super) fn keep_fastest(&mut self, entries: &[Entry]) -> Result<()> {
        let (winner, times) = self.race(entries)?;
        let Entry { name, decisions, built } = &entries[winner];
        let mut decisions = decisions.clone();
        decisions.extend([built.survey.effort_record(&self.choices.search, self.knowledge.effort)]);
        let record = |(problem, configuration)| Record { problem, configuration, microseconds: times[winner] };
        let runs: Vec<_> =
            entries.iter().zip(&times).map(|(entry, time)| format!("{} {time:.1}", entry.name)).collect();
        let seconds = self.budget.spent().as_secs_f64();
        let note = format!("A search of {seconds:.1} s kept {name}. Microseconds of a run: {}", runs.join(", "));
        self.session.records.append_with_note(&note, &Vec::from_iter(decisions.into_iter().map(record)), &self.device)
    }
}
