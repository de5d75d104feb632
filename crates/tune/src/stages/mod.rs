//! The stage search on measured latencies.
//!
//! It first decides the merges, then schedules the merged model, whose wide kernels can have company too. What it finds
//! is recorded only if whole runs of it beat those of the other schedules.

mod budget;
mod draft;
mod excerpt;
mod finals;
mod merges;
mod meter;
mod solve;
#[cfg(test)]
mod tests;

use crate::building::build_side_by_side;
use crate::session::Session;
use budget::{Budget, share};
use compile::stages::{Arrangement, Companies, Company, Survey};
use compile::{Choices, Merging, Progress, Purpose, Schedule, Settings};
use draft::Draft;
use finals::Entry;
use hardware::Target;
use meter::{Knowledge, Meter};
use passes::{Family, Merge};
use plan::EngineFile;
use runtime::Rig;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use tensor::{Result, Tensor};

/// A kernel that takes more microseconds fills the card, and gains nothing by making room.
const LONGEST_IN_COMPANY: f64 = 20.0;
/// An engine with a variant for each company costs about this many plain builds.
const BUILDS_FOR_COMPANIES: u32 = 3;
/// Packing the weights takes about twice as long as all that comes before compiling.
const WARM_BUILD_OVER_GENERATING: u32 = 3;

/// A configuration for each of some problems.
type Decisions = BTreeMap<String, String>;

struct Built {
    file: EngineFile,
    survey: Survey,
}

struct Scheduler<'a> {
    session: &'a Session<'a>,
    machine: usize,
    choices: &'a Choices,
    families: Vec<Family>,
    feed: Vec<(String, Tensor)>,
    knowledge: Knowledge,
    budget: Budget,
    /// Its name in the records.
    device: String,
}

/// Gives the time that it took, apart from waiting for the device.
pub(crate) fn search(session: &Session, machine: usize, length: Duration) -> Result<Duration> {
    let choices = &session.settings.choices;
    let knowledge = Knowledge { latencies: session.records.latencies()?, ..Knowledge::default() };
    let feed = session.examples.clone().into_iter().collect();
    let (families, budget, device) = (Vec::new(), Budget::new(length), String::new());
    let mut scheduler = Scheduler { session, machine, choices, families, feed, knowledge, budget, device };
    let has_stages = !matches!(session.settings.target, Target::Portable(..));
    if choices.schedule == Schedule::Search && has_stages && !length.is_zero() {
        scheduler.run()?;
    }
    Ok(scheduler.budget.spent())
}

impl Scheduler<'_> {
    fn run(&mut self) -> Result<()> {
        if self.choices.search.merges {
            self.families = passes::families(&passes::optimize(self.session.graph.clone())?);
        }
        let start = self.build([self.choices.clone()])?.remove(0);
        let is_branching = self.choices.search.concurrent && start.survey.branching().next().is_some();
        if !is_branching && self.families.is_empty() {
            return Ok(());
        }
        crate::make_up_missing(&start.file, &mut self.feed)?;
        let earlier: Vec<_> = self.families.iter().map(|family| self.merging().choose(family)).collect();
        let has_stages = !start.survey.blocks.is_empty();
        let mut mergers = vec![Entry::new("earlier", self.merge_decisions(&earlier), start)];
        let merges = if has_stages { self.decide_merges(earlier)? } else { earlier };
        let merges = self.merge_decisions(&merges);
        if merges != mergers[0].decisions {
            let built = self.build([self.choices_with(&merges, Purpose::Use)])?.remove(0);
            mergers.push(Entry::new("merges", merges, built));
        }
        let best = if mergers.len() > 1 { self.race(&mergers)?.0 } else { 0 };
        let has_time = self.choices.search.concurrent && self.budget.allows_builds(3);
        let staged = if has_time { self.schedule(&mergers[best])? } else { Vec::new() };
        let entries = self.finalists(mergers, staged)?;
        self.keep_fastest(&entries)
    }

    fn merging(&self) -> Merging<'_> {
        Merging { target: &self.session.settings.target, narrow: self.session.settings.narrow, choices: self.choices }
    }

    /// Of equal families, the first counts.
    fn merge_decisions(&self, merges: &[Merge]) -> Decisions {
        self.families.iter().zip(merges).rev().map(|(family, &merge)| self.merging().record(family, merge)).collect()
    }

    fn block_decisions(&self, survey: &Survey, arrangements: &[Arrangement]) -> Decisions {
        let blocks = survey.blocks.iter().zip(arrangements).filter(|(block, _)| block.units.len() > 1);
        blocks.map(|(block, arrangement)| (block.problem(&self.choices.search), arrangement.to_string())).collect()
    }

    fn choices_with(&self, decisions: &Decisions, purpose: Purpose) -> Choices {
        let mut choices = Choices { purpose, ..self.choices.clone() };
        choices.configurations.extend(decisions.clone());
        choices
    }

    /// The first call also tells the budget what a build takes.
    fn build(&mut self, all: impl IntoIterator<Item = Choices>) -> Result<Vec<Built>> {
        let (&Session { graph, settings, .. }, began) = (self.session, Instant::now());
        (settings.report)(self.budget.progress());
        // Only compiling counts its steps.
        let generated = OnceLock::new();
        let report = &|progress: Progress| {
            if progress.total > 0 {
                generated.get_or_init(|| began.elapsed());
            }
        };
        let build = |graph, settings: &Settings, path: &Path| {
            compile::build_surveying(graph, &Settings { report, ..settings.clone() }, path)
        };
        let built = build_side_by_side(graph, settings, all, build)?;
        if self.budget.build.is_zero() {
            // The first build may have had to fill the cache.
            let warm = generated.get().map_or(Duration::MAX, |&time| time * WARM_BUILD_OVER_GENERATING);
            self.budget.build = began.elapsed().min(warm);
        }
        Ok(built.into_iter().map(|(file, survey)| Built { file, survey }).collect())
    }

    /// Lets `measure` time the stages of an engine that was built for that, and keeps the latencies in the records.
    fn measure<T>(&mut self, probe: Built, measure: impl FnOnce(&mut Meter, &Budget) -> Result<T>) -> Result<T> {
        (self.session.settings.report)(self.budget.progress());
        let engine = self.session.machines.load(self.machine, probe.file)?;
        let (_turn, device) = (self.budget.take_turn(self.session.cache()?)?, engine.device_name());
        let mut rig = Rig::new(engine, &self.feed).map_err(|error| error.within("timing stages"))?;
        let found = measure(&mut Meter::new(&probe.survey, &mut rig, &mut self.knowledge), &self.budget)?;
        self.session.records.append(&std::mem::take(&mut self.knowledge.unwritten), &device)?;
        Ok(found)
    }

    fn decide_merges(&mut self, mut merges: Vec<Merge>) -> Result<Vec<Merge>> {
        let (families, search) = (self.families.clone(), self.choices.search);
        let mut ways = vec![Merge::Alike, Merge::Padded];
        ways.retain(|&way| families.iter().any(|family| merges::adds_kernels(family, way)));
        if ways.is_empty() || !self.budget.allows_builds(if search.concurrent { 4 } else { 2 }) {
            return Ok(merges);
        }
        let probe = |&way: &Merge| {
            self.choices_with(
                &self.merge_decisions(&vec![way; families.len()]),
                Purpose::TimingStages(Companies::new()),
            )
        };
        let probes: Vec<_> = [Merge::Apart].iter().chain(&ways).map(probe).collect();
        let (mut probes, mut offers) = (self.build(probes)?, Vec::new());
        for (probe, way) in probes.split_off(1).into_iter().zip(ways) {
            offers.extend(self.measure(probe, |meter, _| merges::offers(meter, &families, way))?);
        }
        self.measure(probes.remove(0), |meter, budget| {
            let limits = (&search, budget.most_transitions(meter.survey.units.len()));
            let deadline = share(budget.before_builds(2), if search.concurrent { 5 } else { 1 });
            merges::decide(meter, &families, &offers, &mut merges, limits, deadline)
        })?;
        Ok(merges)
    }

    /// The merged model with the stages that the search finds, and with kernels that know their company.
    fn schedule(&mut self, merged: &Entry) -> Result<Vec<(&'static str, Decisions)>> {
        let (survey, search) = (&merged.built.survey, self.choices.search);
        if survey.branching().next().is_none() {
            return Ok(Vec::new());
        }
        let adapts = matches!(self.session.settings.target, Target::Cuda(_))
            && self.budget.allows_builds(2 + BUILDS_FOR_COMPANIES);
        let units = survey.branching().flat_map(|block| block.units.clone());
        let is_small =
            |&unit: &usize| survey.units[unit].adapts && survey.units[unit].load.microseconds < LONGEST_IN_COMPANY;
        let companies: Companies =
            units.filter(is_small).filter(|_| adapts).map(|unit| (unit, Company::ALL.into())).collect();
        // Where kernels can make room for each other, that gains more than their order does.
        let parts = if companies.is_empty() { 1 } else { 3 };
        let probe = self.build([self.choices_with(&merged.decisions, Purpose::TimingStages(companies))])?.remove(0);
        let (staged, accompanied) = self.measure(probe, |meter, budget| {
            let mut draft = Draft::new(meter.survey, budget.most_transitions(survey.units.len()));
            draft.find_stages(meter, &search, share(budget.before_builds(2), parts))?;
            let staged = draft.arrangements();
            draft.find_companies(meter, budget.before_builds(2))?;
            Ok((staged, draft.arrangements()))
        })?;
        let with_merges =
            |found| merged.decisions.clone().into_iter().chain(self.block_decisions(survey, found)).collect();
        let mut found = vec![("stages", with_merges(&staged)), ("company", with_merges(&accompanied))];
        found.dedup_by(|a, b| a.1 == b.1);
        Ok(found)
    }
}
