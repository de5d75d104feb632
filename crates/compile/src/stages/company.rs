//! How a kernel makes room for others that share the card.

use hardware::{Gpu, Target};
use std::collections::BTreeMap;

/// All but the first let the templates choose their tiles for a part of the card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Company {
    Alone,
    /// Half of each multiprocessor's shared memory.
    Lean,
    /// Half of the multiprocessors.
    Half,
    /// A quarter of them.
    Quarter,
    /// Alone, but started only once its inputs are there, so that it holds no multiprocessor while it waits.
    Late,
}

/// The variants of some units, by their numbers. The others have only [`Company::Alone`].
pub type Companies = BTreeMap<usize, Vec<Company>>;

impl Company {
    pub const ALL: [Self; 5] = [Self::Alone, Self::Lean, Self::Half, Self::Quarter, Self::Late];

    /// What follows a unit's number in a record.
    pub(super) fn suffix(self) -> &'static str {
        ["", "l", "h", "q", "z"][self as usize]
    }

    /// If so, its configuration is the one that the tuner finds for its problem.
    pub(crate) fn takes_whole_card(self) -> bool {
        matches!(self, Self::Alone | Self::Late)
    }

    pub(crate) fn adjust(self, action: &mut plan::Action) {
        if let (Self::Late, plan::Action::Launch(plan::Launch { grid: plan::Grid::Gpu(grid), .. })) = (self, action) {
            grid.starts_early = false;
        }
    }

    /// The device as the unit's template sees it.
    pub(crate) fn share_of(self, target: &Target) -> Target {
        let &Target::Cuda(gpu) = target else { return *target };
        Target::Cuda(match self {
            Self::Alone | Self::Late => gpu,
            Self::Lean => Gpu { shared_bytes: gpu.shared_bytes / 2, ..gpu },
            Self::Half => Gpu { multiprocessors: gpu.multiprocessors.div_ceil(2), ..gpu },
            Self::Quarter => Gpu { multiprocessors: gpu.multiprocessors.div_ceil(4), ..gpu },
        })
    }
}
