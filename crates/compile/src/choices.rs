//! What a build would otherwise decide by its estimates.

use library::{Decision, Libraries};
use std::collections::BTreeMap;

/// Which of a GPU's kernels may run at the same time. On the CPU each has all the threads in turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Schedule {
    /// Each kernel follows the one before it.
    Sequential,
    /// A kernel starts as soon as its inputs are there.
    #[default]
    Greedy,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Choices {
    /// A configuration's name for each of some problems. A name that is no candidate counts as none.
    pub configurations: BTreeMap<String, String>,
    /// Which candidate the other problems take, counting round from the best estimate.
    pub rank: usize,
    pub schedule: Schedule,
    pub libraries: Libraries,
}

impl Choices {
    /// A position in the decision's candidates.
    pub fn pick(&self, decision: &Decision) -> usize {
        let named = self.configurations.get(&decision.problem);
        let position = decision.candidates.iter().position(|candidate| Some(&candidate.name) == named);
        position.unwrap_or(self.rank % decision.candidates.len())
    }
}
