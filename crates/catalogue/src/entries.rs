//! The kernels that the catalogue has for a problem.

use crate::instance::Instance;
use crate::refusal;
use compile::{Choices, Lowered, Settings};
use graph::Graph;
use plan::{Bindings, EngineFile, Grid, Plan};
use tensor::{Error, Result};
use wildmatch::WildMatch;

/// The provider of Tilewright's own kernels.
pub(crate) const OWN: &str = "tilewright";
/// The one kernel of a problem whose template has nothing to choose from.
const SOLE: &str = "default";

pub struct Entry {
    pub provider: String,
    pub name: String,
    /// The template's estimate.
    pub cycles: Option<f64>,
    /// What builds it, or why it cannot run the problem.
    pub choices: Result<Choices, String>,
}

/// Which of a problem's kernels are wanted.
#[derive(Clone)]
pub struct Selection {
    /// Names, with `*` and `?` as wildcards.
    pub patterns: Vec<String>,
    /// Of those that match, so many with the best estimates.
    pub most: usize,
}

/// What an entry takes beside its operands and results.
#[derive(Clone, Default)]
pub struct Demands {
    /// The title of each.
    pub launches: Vec<String>,
    /// Values between launches, and the scratch memory of a CPU's threads.
    pub workspace_bytes: usize,
    /// Packed operands and masks.
    pub weight_bytes: usize,
}

impl Demands {
    pub(crate) fn of(plan: &Plan, weight_bytes: usize, threads: usize) -> Result<Self> {
        let (mut sizes, mut scratch) = (Bindings::new(&plan.symbols), 0);
        sizes.derive(plan)?;
        for launch in plan.launches() {
            if let Grid::Cpu { scratch_bytes, .. } = &launch.grid {
                scratch = scratch.max(sizes.size(scratch_bytes)?.saturating_sub(plan::SCRATCH_HEADER));
            }
        }
        let launches = plan.launches().map(|launch| launch.about.title.clone()).collect();
        Ok(Self { launches, workspace_bytes: sizes.size(&plan.arena_bytes)? + threads * scratch, weight_bytes })
    }
}

impl Instance {
    pub fn lower(&self, choices: &Choices) -> Result<Lowered> {
        compile::lower_choosing(compile::optimize(self.graph.clone(), &self.target, None)?, &self.target, choices)
    }

    /// The best estimate comes first. A pattern that matches nothing gives an entry that says why.
    ///
    /// Where a problem takes several products, the names are those of the longest. The others follow where they can.
    pub fn entries(&self, selection: &Selection, base: &Choices) -> Result<Vec<Entry>> {
        let decisions = self.lower(base)?.decisions;
        let longest = decisions.iter().max_by(|a, b| a.candidates[0].cycles.total_cmp(&b.candidates[0].cycles));
        let offered = longest.map_or(vec![(SOLE, None)], |decision| {
            decision.candidates.iter().map(|candidate| (&*candidate.name, Some(candidate.cycles))).collect()
        });
        let entry = |name: &str, cycles, choices| Entry { provider: OWN.into(), name: name.into(), cycles, choices };
        let naming = |name: &str| {
            let configurations = decisions.iter().map(|decision| (decision.problem.clone(), name.into())).collect();
            Choices { configurations, ..base.clone() }
        };
        let patterns: Vec<_> = selection.patterns.iter().map(|pattern| WildMatch::new(pattern)).collect();
        let chosen = offered.iter().filter(|(name, _)| patterns.iter().any(|pattern| pattern.matches(name)));
        let chosen = chosen.take(selection.most).map(|&(name, cycles)| entry(name, cycles, Ok(naming(name))));
        let names: Vec<_> = offered.iter().map(|(name, _)| *name).collect();
        let unmatched = patterns.iter().zip(&selection.patterns);
        let unmatched = unmatched.filter(|(pattern, _)| !names.iter().any(|name| pattern.matches(name)));
        let refused = unmatched.map(|(_, text)| entry(text, None, Err(refusal::explain(text, &names, &self.target))));
        Ok(chosen.chain(refused).collect())
    }
}

/// Builds an engine that lasts as long as it is mapped.
pub fn build(graph: &Graph, settings: &Settings) -> Result<EngineFile> {
    let folder = tempfile::tempdir().map_err(|error| Error::io("make a folder in", &std::env::temp_dir(), error))?;
    runtime::map_engine(&compile::build(graph.clone(), settings, &folder.path().join("engine"))?)
}
