//! Which sibling layers a build merges.

use crate::{Choices, Schedule};
use hardware::Target;
use passes::{Family, Merge};
use tensor::DType;

const PREFIX: &str = "merge ";
/// Products this small run side by side for nothing, and apart each can fuse with what follows it.
const FEW_ROWS: i64 = 4;
const FEW_WEIGHTS: i64 = 2 << 20;
const NAMES: [(Merge, &str); 3] = [(Merge::Apart, "apart"), (Merge::Alike, "alike"), (Merge::Padded, "padded")];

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

    /// The problem and the configuration of a tuning record.
    pub fn record(&self, family: &Family, merge: Merge) -> (String, String) {
        let is_tf32 = matches!(self.target, Target::Cuda(gpu) if gpu.uses_tf32);
        let dtype = match family.dtype {
            DType::F32 if is_tf32 => "tf32",
            DType::F32 => self.narrow.unwrap_or(DType::F32).name(),
            other => other.name(),
        };
        (format!("{PREFIX}{} {dtype} {}", family.problem, self.choices.search.name()), NAMES[merge as usize].1.into())
    }

    pub fn choose(&self, family: &Family) -> Merge {
        let recorded = self.choices.configurations.get(&self.record(family, Merge::Apart).0);
        let named = NAMES.iter().find(|(_, name)| recorded.is_some_and(|recorded| recorded == name));
        // Padding pays only now and then, and spreads infinite inputs, so it takes a measurement.
        // Each product of integers has scales of its own, which would need kernels of their own after a merge.
        let is_tiny = family.rows <= FEW_ROWS && family.weights <= FEW_WEIGHTS;
        let pays = self.target.gpu().is_some() && family.dtype.is_float() && !is_tiny;
        let usual = if pays { Merge::Alike } else { Merge::Apart };
        named.map_or(usual, |&(merge, _)| merge)
    }
}
