//! The stage search of IOS (Ding et al., MLSys 2021), on latencies that others estimate or measure.
//!
//! A schedule is a sequence of stages, and a stage is groups of units that do not depend on each other. Units are cut
//! into blocks where all before must precede all after, and a block into pieces that are small enough to search.

mod arrangement;
mod blocks;
mod company;
mod estimate;
mod lattice;
#[cfg(test)]
mod tests;

pub use arrangement::{Arrangement, Stage, ordering_edges};
pub use blocks::{Block, likeness, pieces};
pub use company::{Companies, Company};
pub use estimate::{Load, Sharing};
pub use lattice::{Ending, Lattice, Set, members};

use crate::{Choices, Search};
use hardware::Target;
use plan::Effort;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

/// Bounds the transitions of a piece that is solved by estimates, and so the time that a build spends on each unit.
const ESTIMATED_TRANSITIONS: u64 = 2500;

/// What is scheduled: the kernel, or the few in a row, that make one stored value.
#[derive(Clone, Debug, Default)]
pub struct Unit {
    /// The same for units that compute alike, whatever their configurations.
    pub name: String,
    /// The source of its product, if it has one.
    pub product: Option<Arc<str>>,
    /// Whether it only copies a view of another's result.
    pub is_copy: bool,
    /// Whether its kernels depend on its [`Company`].
    pub adapts: bool,
    /// Its template's estimate, or 0.
    pub cycles: f64,
    /// The earlier units whose results it reads.
    pub producers: Vec<usize>,
    /// One, except in an engine for timing stages. Launches count in the order in which they were generated.
    pub variants: Vec<(Company, Range<usize>)>,
    pub load: Load,
}

/// A plan's units, and the blocks that hold those which can be scheduled.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub units: Vec<Unit>,
    pub blocks: Vec<Block>,
}

impl Survey {
    /// `runs` are the stretches of units that no other kind of step interrupts.
    pub(crate) fn new(units: Vec<Unit>, runs: impl Iterator<Item = Range<usize>>) -> Self {
        Self { blocks: runs.flat_map(|run| blocks::cut(&units, run)).collect(), units }
    }

    /// The blocks that leave something to choose.
    pub fn branching(&self) -> impl Iterator<Item = &Block> {
        self.blocks.iter().filter(|block| block.units.len() > 1)
    }

    /// The problem and the configuration of the record that keeps what a measured search of this model took.
    pub fn effort_record(&self, search: &Search, effort: Effort) -> (String, String) {
        let Effort { states, transitions, measurements } = effort;
        (self.effort_problem(&(0..self.units.len()), search), format!("{states} {transitions} {measurements}"))
    }

    fn effort_problem(&self, model: &Range<usize>, search: &Search) -> String {
        format!("search {:016x} {}", likeness(&self.units, model), search.name())
    }

    /// The sum over `models`, which are the units of each variant, if any has been searched.
    pub(crate) fn recorded_effort(&self, models: &[Range<usize>], choices: &Choices) -> Option<Effort> {
        let recorded = |model| {
            let text = choices.configurations.get(&self.effort_problem(model, &choices.search))?;
            let counts: Vec<_> = text.split(' ').map(|count| count.parse().ok()).collect::<Option<_>>()?;
            let [states, transitions, measurements] = counts.try_into().ok()?;
            Some(Effort { states, transitions, measurements })
        };
        models.iter().filter_map(recorded).reduce(|mut sum, effort| {
            sum += effort;
            sum
        })
    }

    /// For each block, its record or else the best estimate.
    pub(crate) fn arrange(&self, target: &Target, choices: &Choices) -> (Vec<Arrangement>, Effort) {
        let (search, sharing) = (&choices.search, Sharing::unmeasured(target));
        let (mut effort, mut solved) = (Effort::default(), HashMap::new());
        let arrange = |block: &Block| {
            // HIP, OpenCL and WebGPU run one kernel at a time.
            if block.units.len() == 1 || !search.concurrent || matches!(target, Target::Portable(..)) {
                return Arrangement::in_order(block.units.len(), false);
            }
            let record = choices.configurations.get(&block.problem(search));
            record.and_then(|text| Arrangement::parse(text, &self.units, &block.units)).unwrap_or_else(|| {
                let (mut arrangement, pieces) =
                    (Arrangement::default(), pieces(&self.units, &block.units, ESTIMATED_TRANSITIONS));
                // On a card pieces flow into each other, so estimates of each alone cannot tell a better order.
                if pieces.len() > 1 && matches!(sharing, Sharing::Card) {
                    return Arrangement::in_order(block.units.len(), false);
                }
                for piece in pieces {
                    let estimate = || self.estimate(&piece, search, sharing, &mut effort);
                    arrangement.append(solved.entry(likeness(&self.units, &piece)).or_insert_with(estimate));
                }
                arrangement
            })
        };
        (self.blocks.iter().map(arrange).collect(), effort)
    }

    fn estimate(&self, piece: &Range<usize>, search: &Search, sharing: Sharing, effort: &mut Effort) -> Arrangement {
        let lattice = Lattice::new(&self.units, piece, &[], search);
        *effort += lattice.effort();
        let loads: Vec<_> = self.units[piece.clone()].iter().map(|unit| unit.load).collect();
        let latencies: Vec<_> = lattice.endings.iter().map(|ending| sharing.latency(ending, &loads)).collect();
        let stages = lattice.stages(&lattice.cheapest(&latencies), &loads);
        Arrangement { stages, companies: vec![Company::Alone; piece.len()] }
    }
}
