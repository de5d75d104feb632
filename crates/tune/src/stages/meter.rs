//! Latencies from the device, or from the records of earlier searches.

use super::excerpt::{excerpt, launches};
use crate::records::{LATENCY_PREFIX, Record};
use crate::trial::median;
use compile::stages::{Company, Load, Sharing, Stage, Survey, Unit};
use plan::{Bindings, Effort};
use runtime::{Excerpt, Rig};
use std::collections::HashMap;
use std::ops::Range;
use tensor::Result;
use xxhash_rust::xxh3::xxh3_64;

/// A short excerpt is repeated for about this many microseconds, so that starting it adds the same small share to any.
const REPEATED_FOR: f64 = 80.0;
const MOST_ROUNDS: usize = 24;
const RUNS: usize = 5;

pub(super) trait Clock {
    fn microseconds(&mut self, excerpt: &Excerpt) -> Result<f64>;

    /// For each launch, a text that is equal only for launches that take equally long on the same device.
    fn identities(&self) -> Vec<String>;

    fn sharing(&self) -> Sharing;
}

impl Clock for Rig {
    fn microseconds(&mut self, excerpt: &Excerpt) -> Result<f64> {
        Ok(median(self.time(excerpt, RUNS)?.iter().map(|time| 1e6 * time.as_secs_f64()).collect()))
    }

    fn identities(&self) -> Vec<String> {
        let (plan, device) = (self.engine().plan(), self.engine().device_name());
        let mut usual = Bindings::new(&plan.symbols);
        let identity = |launch: &plan::Launch| {
            let sizes: Vec<_> = launch.dims.iter().map(|dim| usual.evaluate(dim).ok()).collect();
            let starts_early = matches!(&launch.grid, plan::Grid::Gpu(grid) if grid.starts_early);
            format!("{device} {:?} {sizes:?} {starts_early}", plan.kernels.get(launch.kernel as usize))
        };
        plan.launches().map(identity).collect()
    }

    fn sharing(&self) -> Sharing {
        if self.engine().is_on_gpu() { Sharing::Card } else { Sharing::Threads(self.engine().threads()) }
    }
}

/// What a search has found out, over all its engines.
#[derive(Default)]
pub(super) struct Knowledge {
    /// Microseconds, by the problems of their records.
    pub latencies: HashMap<String, f64>,
    /// Those that the file lacks.
    pub unwritten: Vec<Record>,
    pub effort: Effort,
}

pub(super) struct Meter<'a> {
    pub survey: &'a Survey,
    pub knowledge: &'a mut Knowledge,
    pub sharing: Sharing,
    clock: &'a mut dyn Clock,
    identities: Vec<String>,
}

impl<'a> Meter<'a> {
    pub fn new(survey: &'a Survey, clock: &'a mut dyn Clock, knowledge: &'a mut Knowledge) -> Self {
        Self { survey, knowledge, sharing: clock.sharing(), identities: clock.identities(), clock }
    }

    /// The microseconds of some stages, measured now.
    pub fn time(&mut self, stages: &[Stage], company: &dyn Fn(usize) -> Company) -> Result<f64> {
        let units = &self.survey.units;
        let expected: f64 = stages.iter().flat_map(Stage::units).map(|unit| units[unit].load.microseconds).sum();
        let rounds = ((REPEATED_FOR / expected).ceil() as usize).clamp(1, MOST_ROUNDS);
        self.knowledge.effort.measurements += 1;
        Ok(self.clock.microseconds(&excerpt(units, stages, company, rounds))? / rounds as f64)
    }

    /// That of a stage between two others that wait for it.
    pub fn latency(&mut self, groups: Vec<Vec<usize>>) -> Result<f64> {
        let identity = |group: &Vec<usize>| {
            let launches = group.iter().flat_map(|&unit| launches(&self.survey.units[unit], Company::Alone));
            launches.map(|launch| &*self.identities[launch]).collect::<Vec<_>>().join("+")
        };
        let mut identities: Vec<_> = groups.iter().map(identity).collect();
        identities.sort();
        let problem = format!("{LATENCY_PREFIX}{:016x}", xxh3_64(identities.join(",").as_bytes()));
        if let Some(&known) = self.knowledge.latencies.get(&problem) {
            return Ok(known);
        }
        let sizes: Vec<_> = groups.iter().map(|group| group.len().to_string()).collect();
        let microseconds = self.time(&[Stage { groups, waits: true }], &|_| Company::Alone)?;
        self.knowledge.latencies.insert(problem.clone(), microseconds);
        self.knowledge.unwritten.push(Record { problem, configuration: sizes.join(","), microseconds });
        Ok(microseconds)
    }

    /// Whether a company gives a unit launches that no company before it does.
    pub fn differs(&self, unit: &Unit, company: Company) -> bool {
        let identity = |company| &self.identities[launches(unit, company)];
        Company::ALL.into_iter().find(|&other| identity(other) == identity(company)) == Some(company)
    }

    /// The loads of some units, with the latency that each has alone.
    pub fn loads(&mut self, units: &Range<usize>) -> Result<Vec<Load>> {
        let load =
            |unit: usize| Ok(Load { microseconds: self.latency(vec![vec![unit]])?, ..self.survey.units[unit].load });
        units.clone().map(load).collect()
    }
}
