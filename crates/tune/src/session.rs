//! Spends a budget on one model.

use crate::building::cache_of;
use crate::kernels::tune_kernels;
use crate::machines::Machines;
use crate::records::Records;
use crate::trial::{Feed, Trial, agree};
use compile::{Cache, Choices, Settings};
use graph::Graph;
use hardware::Target;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use tensor::{DType, Error, Result, Tensor};

pub struct Session<'a> {
    pub graph: &'a Graph,
    /// Its choices are where the search starts, and its cache holds the trials.
    pub settings: &'a Settings<'a>,
    pub machines: &'a Machines<'a>,
    /// Inputs that are missing are made up.
    pub examples: &'a BTreeMap<String, Tensor>,
    pub budget: Duration,
    pub only: Option<Tuning>,
    pub records: &'a Records,
}

/// A part of what tuning does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tuning {
    /// Timing other configurations of each kernel.
    Kernels,
    /// The search for stages and merges.
    Schedule,
}

impl Session<'_> {
    pub(crate) fn cache(&self) -> Result<&Cache> {
        cache_of(self.settings)
    }

    /// Refuses a trial that gives another answer.
    pub(crate) fn check(&self, trial: &mut Trial, feed: &Feed, expected: &[Tensor]) -> Result<()> {
        let Session { graph, settings, .. } = *self;
        let is_narrow = settings.narrow.is_some()
            || matches!(settings.target, Target::Cuda(gpu) if gpu.uses_tf32)
            || graph.values().map(|value| graph.dtype(value)).any(|dtype| dtype.size() < 4 && dtype != DType::Bool);
        if agree(&trial.outputs(feed)?, expected, is_narrow) {
            return Ok(());
        }
        Err(Error::unsupported(
            "other kernels change this model's answer by more than rounding should, so tuning stopped",
        )
        .help("tune with `tilewright bench` on typical inputs; if they fail too, run `tilewright verify --locate`"))
    }
}

/// The schedule comes first, since its merges decide which kernels there are. It leaves them at least half of the budget.
pub fn tune(session: &Session) -> Result<()> {
    // The records keep the stages that were timed, so a search that moves to another machine goes on where it was.
    let start = Instant::now();
    let search = |budget: Duration| {
        session.machines.on_one(|machine| {
            let earlier = start.elapsed();
            Ok(earlier + crate::stages::search(session, machine, budget.saturating_sub(earlier))?)
        })
    };
    let spent = match session.only {
        Some(Tuning::Schedule) => return search(session.budget)?.map(drop),
        Some(Tuning::Kernels) => Duration::ZERO,
        None => search(session.budget / 2)?.unwrap_or_else(|crash| {
            session.machines.warn("tuning leaves the schedule as it was", &crash);
            start.elapsed()
        }),
    };
    let configurations = session.records.read(&session.settings.choices.libraries)?;
    let choices = Choices { configurations, ..session.settings.choices.clone() };
    let settings = &Settings { choices, ..session.settings.clone() };
    tune_kernels(&Session {
        settings,
        budget: session.budget.saturating_sub(spent).max(session.budget / 2),
        ..*session
    })
}
