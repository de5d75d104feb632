//! The stages in which a plan's launches were scheduled.
//!
//! A GPU follows only the steps' edges. A CPU may give each of a stage's groups a thread of its own.

use crate::{Action, Step};
use serde::{Deserialize, Serialize};
use std::ops::{AddAssign, Range};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stages {
    /// In order. Launches in the model's branches and loops, and those whose sizes depend on data, are in none.
    pub list: Vec<Stage>,
    pub effort: Effort,
}

/// Groups of launches, of which none needs another's results or memory. They follow each other in the plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    /// Positions in [`crate::Plan::launches`].
    pub groups: Vec<Range<u32>>,
    /// The most tasks that a launch had when the stage was chosen. With more, a CPU spreads each over all its threads.
    pub most_tasks: u64,
}

/// What it took to find a schedule.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Effort {
    /// The sets of kernels whose least cost was found.
    pub states: u64,
    /// The endings of those sets that were compared.
    pub transitions: u64,
    /// The latencies that came from a device.
    pub measurements: u64,
}

impl AddAssign for Effort {
    fn add_assign(&mut self, other: Self) {
        self.states = self.states.saturating_add(other.states);
        self.transitions = self.transitions.saturating_add(other.transitions);
        self.measurements = self.measurements.saturating_add(other.measurements);
    }
}

impl Action {
    /// How many of [`crate::Plan::launches`] it holds.
    pub fn launch_count(&self) -> usize {
        let within = |steps: &[Step]| steps.iter().map(|step| step.action.launch_count()).sum::<usize>();
        match self {
            Self::Launch(_) => 1,
            Self::If { then, otherwise, .. } => within(then) + within(otherwise),
            Self::While { body, .. } => within(body),
            _ => 0,
        }
    }
}

impl Stage {
    /// Whether a thread for each group puts at least as many threads to work as sharing out each launch's tasks would.
    pub fn suits(groups: usize, most_tasks: u64, threads: usize) -> bool {
        threads > 1 && most_tasks.min(threads as u64) <= groups as u64
    }

    pub fn launches(&self) -> Range<u32> {
        self.groups.first().map_or(0, |group| group.start)..self.groups.last().map_or(0, |group| group.end)
    }
}
