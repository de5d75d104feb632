//! The cost model: a unit's latency from its kernels, and a stage's from its units'.

use super::{Ending, members};
use hardware::{Gpu, Target};
use plan::{Bindings, Formula, Grid, Launch};

const CPU_CYCLES_PER_MICROSECOND: f64 = 3000.0;
const GPU_CYCLES_PER_MICROSECOND: f64 = 1750.0;
/// What a core does in a cycle of a small kernel.
const CPU_FLOPS_RATE: f64 = 16.0;
const CPU_BYTES_RATE: f64 = 16.0;
/// The cycles of a GPU kernel that does next to nothing.
const GPU_LAUNCH: f64 = 2400.0;
/// Microseconds: from handing a task to another thread to having its result in the cache; and for a card to start
/// groups and gather them again, in all and for each.
const HANDOVER: f64 = 1.5;
const FORK: f64 = 0.6;
const GROUP: f64 = 0.2;

/// What a unit takes of its device when it has it to itself, at the usual sizes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub microseconds: f64,
    /// The share of a GPU that its blocks occupy.
    pub fill: f64,
    /// The most that one of its CPU kernels has.
    pub tasks: u64,
}

impl Load {
    /// `cycles` is the template's own estimate, or 0. A CPU's time is for one thread. Only generated kernels have a load.
    pub(crate) fn of(launches: &[&Launch], cycles: f64, target: &Target, usual: &mut Bindings) -> Option<Self> {
        let (mut load, mut least_cycles) = (Self::default(), 0.0);
        let mut count = |formula: &Formula| usual.evaluate(formula).ok().map(|count| count.max(0) as f64);
        for Launch { grid, about, .. } in launches {
            match (grid, target) {
                (Grid::Gpu(grid), Target::Cuda(gpu)) => {
                    let by_shared = gpu.shared_bytes / (grid.shared_bytes as usize + Gpu::SHARED_RESERVE);
                    let room = gpu.multiprocessors * by_shared.min(gpu.threads / grid.threads as usize).max(1);
                    load.fill = load.fill.max(count(&grid.blocks)? / room as f64).min(1.0);
                    least_cycles += GPU_LAUNCH + count(&about.bytes)? / gpu.memory_rate as f64;
                }
                (Grid::Cpu { tasks, .. }, _) => {
                    load.tasks = load.tasks.max(count(tasks)? as u64).max(1);
                    least_cycles += (count(&about.flops)? / CPU_FLOPS_RATE).max(count(&about.bytes)? / CPU_BYTES_RATE);
                }
                _ => return None,
            }
        }
        let rate = if let Target::Cpu(_) = target { CPU_CYCLES_PER_MICROSECOND } else { GPU_CYCLES_PER_MICROSECOND };
        Some(Self { microseconds: least_cycles.max(cycles) / rate, ..load })
    }
}

/// How a device is shared among the groups of a stage.
#[derive(Clone, Copy, Debug)]
pub enum Sharing {
    Card,
    /// Each group has one of so many threads. Loads are as measured with all of them.
    Threads(usize),
    /// A CPU of which nothing is known. Only kernels of one task cannot lose by having one thread, and only neighbours
    /// cannot spoil the caches by changing their order.
    AnyThreads,
}

impl Sharing {
    pub(super) fn unmeasured(target: &Target) -> Self {
        if let Target::Cpu(_) = target { Self::AnyThreads } else { Self::Card }
    }

    /// In microseconds. It is infinite for groups that would not run side by side.
    pub fn latency(self, ending: &Ending, loads: &[Load]) -> f64 {
        let sum = |set, part: &dyn Fn(&Load) -> f64| members(set).map(|unit| part(&loads[unit])).sum::<f64>();
        let longest = |part: &dyn Fn(&Load) -> f64| ending.groups.iter().map(|&set| sum(set, part)).fold(0.0, f64::max);
        let (all, groups) = (ending.members, ending.groups.len());
        let tasks = members(all).map(|unit| loads[unit].tasks).max().unwrap_or(0);
        let on_threads = |threads: usize| {
            let serial = |load: &Load| load.microseconds * load.tasks.min(threads as u64) as f64;
            HANDOVER + longest(&serial).max(sum(all, &serial) / threads as f64)
        };
        match self {
            _ if groups <= 1 => sum(all, &|load| load.microseconds),
            Self::Card => {
                let crowded = sum(all, &|load| load.microseconds * load.fill);
                FORK + GROUP * groups as f64 + longest(&|load| load.microseconds).max(crowded)
            }
            Self::Threads(threads) if plan::Stage::suits(groups, tasks, threads) => on_threads(threads),
            Self::AnyThreads if tasks <= 1 && ((all >> all.trailing_zeros()) + 1).is_power_of_two() => on_threads(2),
            _ => f64::INFINITY,
        }
    }
}
