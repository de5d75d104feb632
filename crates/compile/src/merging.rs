//! Which sibling layers a build merges.

use crate::{Choices, Schedule};
use hardware::Target;
use passes::{Family, Merge};
use tensor::DType;

const PREFIX: &str = "merge ";
const NAMES: [(Merge, &str); 3] = [(Merge::Apart, "apart"), (Merge::Alike, "alike"), (Merge::Padded, "padded")];
/// Padding may add as much work as a whole card does in the cycles that one more branch would cost.
const PADDING_CYCLES: f64 = 600.0;

#[derive(Clone, Copy)]
pub struct Merging<'a> {
    pub target: &'a Target,
    pub narrow: Option<DType>,
    pub choices: &'a Choices,
}

impl Merging<'_> {
    /// A CPU merges only where a record says so.
    pub(crate) fn is_possible(&self) -> bool {
        let Choices { schedule, search, configurations, .. } = self.choices;
        let is_recorded = || configurations.keys().any(|problem| problem.starts_with(PREFIX));
        *schedule == Schedule::Search && search.merges && (self.target.gpu().is_some() || is_recorded())
    }

    fn dtype(&self, family: &Family) -> DType {
        self.narrow.filter(|_| family.dtype == DType::F32).unwrap_or(family.dtype)
    }

    /// The problem and the configuration of a tuning record.
    pub fn record(&self, family: &Family, merge: Merge) -> (String, String) {
        let is_tf32 = matches!(self.target, Target::Cuda(gpu) if gpu.uses_tf32);
        let dtype = if is_tf32 && family.dtype == DType::F32 { "tf32" } else { self.dtype(family).name() };
        (format!("{PREFIX}{} {dtype} {}", family.problem, self.choices.search.name()), NAMES[merge as usize].1.into())
    }

    pub fn choose(&self, family: &Family) -> Merge {
        let recorded = self.choices.configurations.get(&self.record(family, Merge::Apart).0);
        let named = NAMES.iter().find(|(_, name)| recorded.is_some_and(|recorded| recorded == name));
        named.map_or_else(|| self.estimate(family), |&(merge, _)| merge)
    }

    /// A window that outgrows them all would lengthen every block's work, however idle the card is.
    fn estimate(&self, family: &Family) -> Merge {
        let Some(gpu) = self.target.gpu() else { return Merge::Apart };
        let rate = if self.dtype(family).size() == 2 { gpu.tensor_rate } else { gpu.scalar_rate };
        let is_cheap = family.padding_work <= PADDING_CYCLES * (rate * gpu.multiprocessors) as f64;
        if is_cheap && family.padding_work > 0.0 && !family.outgrows_all { Merge::Padded } else { Merge::Alike }
    }
}
