//! What a build would otherwise decide by its estimates.

use crate::stages::Companies;
use library::{Decision, Libraries};
use std::collections::BTreeMap;

/// Which kernels run at the same time, and which layers become one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Schedule {
    /// Each kernel follows the one before it, and no layers are merged.
    Sequential,
    /// On an NVIDIA GPU a kernel starts as soon as its inputs are there. Otherwise it is like `Sequential`.
    Greedy,
    /// The best sequence of stages: the one in the tuning records, or else by estimates.
    #[default]
    Search,
}

/// The stages that [`Schedule::Search`] considers. Start from [`Search::default`] and set fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Search {
    /// Whether a stage may merge sibling layers into one. By default it may.
    pub merges: bool,
    /// Whether a stage may run groups of kernels at the same time. By default it may.
    pub concurrent: bool,
    /// The most kernels in a group. By default 3; 0 counts as 1.
    pub group_kernels: usize,
    /// The most groups in a stage. By default 8; 0 counts as 1.
    pub stage_groups: usize,
}

impl Default for Search {
    fn default() -> Self {
        Self { merges: true, concurrent: true, group_kernels: 3, stage_groups: 8 }
    }
}

impl Search {
    /// What tells its records from those of other searches.
    #[doc(hidden)]
    pub fn name(&self) -> String {
        let limits = format!("r{} s{}", self.group_kernels, self.stage_groups);
        match (self.merges, self.concurrent) {
            (true, true) => limits,
            (false, true) => format!("{limits} concurrent-only"),
            (_, false) => "merge-only".into(),
        }
    }
}

/// What an engine is built for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Purpose {
    #[default]
    Use,
    /// It has the schedule's merges, but nothing overlaps.
    TimingKernels,
    /// Moreover no buffers share memory, so any launch can be repeated, and these units have several variants.
    TimingStages(Companies),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Choices {
    /// A configuration's name for each of some problems. A name that is no candidate counts as none.
    pub configurations: BTreeMap<String, String>,
    /// Which candidate the other problems take, counting round from the best estimate.
    pub rank: usize,
    pub schedule: Schedule,
    pub search: Search,
    pub purpose: Purpose,
    pub libraries: Libraries,
    /// The part of the model that is built, if not all of it.
    pub shard: Option<plan::Shard>,
}

impl Choices {
    /// Whether a GPU's kernels may run at the same time.
    pub fn overlaps(&self) -> bool {
        self.schedule == Schedule::Greedy || self.schedule == Schedule::Search && self.search.concurrent
    }

    /// A position in the decision's candidates.
    pub fn pick(&self, decision: &Decision) -> usize {
        let named = self.configurations.get(&decision.problem);
        let position = decision.candidates.iter().position(|candidate| Some(&candidate.name) == named);
        position.unwrap_or(self.rank % decision.candidates.len())
    }
}
