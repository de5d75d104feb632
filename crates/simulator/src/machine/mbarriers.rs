//! `mbarrier`s: their phases, arrivals and transfers.
//!
//! A wait names a phase only by its parity, and an arrival not at all. So both must be ordered after the end of the
//! phase before, and a wait also before the end of the phase after.

use super::Machine;
use super::access::{Address, Origin, Space};
use super::execute::Flow;
use super::report::{Fault, for_lanes};
use crate::memory::{Data, Visitor};
use crate::order::{Agent, Clock, Stamp, Time};
use crate::program::Index;
use crate::registers::Mask;
use kernel::Array;

const BYTES: usize = size_of::<u64>();
/// Of arrivals, and of bytes in transfer.
const MAX_COUNT: usize = (1 << 20) - 1;

pub(super) struct Mbarrier {
    arrivals: usize,
    missing_arrivals: usize,
    missing_bytes: i64,
    phase: usize,
    /// What the arrivals so far knew.
    gathered: Clock,
    /// The same when the last phase ended.
    published: Clock,
    /// The ends of the last two phases, the later one first.
    ends: [Option<Stamp>; 2],
    /// The warps that have seen the last phase end: when, and at which operation.
    waiters: Vec<(usize, Time, usize)>,
}

impl Machine<'_> {
    pub(super) fn barrier_address(&self, warp: usize, lane: usize, array: Array, at: Index) -> Result<Address, String> {
        self.locate(warp, lane, array, at, BYTES)?.aligned(BYTES)
    }

    pub(super) fn barrier_number(&self, address: Address) -> Result<usize, String> {
        match (address.space, self.program.barriers.binary_search(&address.byte)) {
            (Space::Shared(rank), Ok(position)) => Ok(rank * self.program.barriers.len() + position),
            _ => Err("the mbarrier is never initialised".into()),
        }
    }

    pub(super) fn init_barrier(
        &mut self,
        warp: usize,
        lane: usize,
        array: Array,
        at: Index,
        arrivals: usize,
    ) -> Result<(), String> {
        if !(1..=MAX_COUNT).contains(&arrivals) {
            return Err(format!("an mbarrier cannot count {arrivals} arrivals"));
        }
        let address = self.barrier_address(warp, lane, array, at)?;
        let (number, gathered, published) = (self.barrier_number(address)?, self.order.blank(), self.order.blank());
        self.write(self.thread(warp, lane), address, BYTES, Data { bits: arrivals as u128, undefined: 0 })?;
        let (ends, waiters) = ([None; 2], Vec::new());
        self.mbarriers[number] = Some(Mbarrier {
            arrivals,
            missing_arrivals: arrivals,
            missing_bytes: 0,
            phase: 0,
            gathered,
            published,
            ends,
            waiters,
        });
        Ok(())
    }

    /// Checks that the barrier's initialisation is ordered before this use, and gives its number.
    pub(super) fn open_barrier(&mut self, origin: Origin, address: Address) -> Result<usize, String> {
        let number = self.barrier_number(address)?;
        self.mbarriers[number].as_ref().ok_or("race: the mbarrier has not been initialised yet")?;
        let (shared, op) = (&self.blocks[number / self.program.barriers.len()].shared, self.warps[origin.warp].op);
        let observe = |view| {
            let visitor =
                Visitor { stamp: self.order.stamp(origin.agent), op, view, needs_fence: self.needs_fence(origin.warp) };
            shared.observe(address.byte, BYTES, &visitor)
        };
        let through_cluster = |conflict| match self.warps[origin.warp].awaited_phase {
            Some(phase) => observe(self.order.view_of(&self.cluster_phases[phase].1)),
            None => Err(conflict),
        };
        observe(self.order.view(origin.warp, origin.lane))
            .or_else(through_cluster)
            .map_err(|conflict| self.race(conflict))?;
        Ok(number)
    }

    fn mbarrier(&mut self, number: usize) -> &mut Mbarrier {
        self.mbarriers[number].as_mut().expect("it was opened")
    }

    /// Tells the barrier what the lanes know.
    pub(super) fn inform(&mut self, number: usize, warp: usize, lanes: Mask) {
        let barrier = self.mbarriers[number].as_mut().expect("it was opened");
        self.order.release(warp, lanes, &mut barrier.gathered);
    }

    /// Counts arrivals, and bytes that are expected or, if negative, delivered.
    pub(super) fn count(&mut self, number: usize, warp: usize, arrivals: usize, bytes: i64) -> Result<(), String> {
        let barrier = self.mbarriers[number].as_mut().expect("it was opened");
        if barrier.ends[0].is_some_and(|end| !self.order.warp_knows(warp, end)) {
            return Err(format!("race: this could count for phase {} or the one before", barrier.phase));
        }
        let missing = barrier.missing_arrivals.checked_sub(arrivals);
        barrier.missing_arrivals = missing.ok_or("the phase has more arrivals than the mbarrier counts")?;
        barrier.missing_bytes += bytes;
        if barrier.missing_bytes.unsigned_abs() > MAX_COUNT as u64 {
            return Err(format!("an mbarrier cannot count {} bytes", barrier.missing_bytes));
        }
        if (barrier.missing_arrivals, barrier.missing_bytes) != (0, 0) {
            return Ok(());
        }
        let end = self.order.stamp(Agent::Barrier(number));
        self.order.tick();
        barrier.gathered.learn(end);
        barrier.published.clone_from(&barrier.gathered);
        barrier.ends = [Some(end), barrier.ends[0]];
        barrier.missing_arrivals = barrier.arrivals;
        barrier.phase += 1;
        let is_known = |agent, time| barrier.gathered.knows(self.order.stamp_at(agent, time));
        let is_late = |&(warp, time, _): &_| !is_known(Agent::Warp(warp), time) && !is_known(Agent::Group(warp), time);
        match std::mem::take(&mut barrier.waiters).into_iter().find(is_late) {
            Some((warp, time, op)) => {
                let wait = self.describe_access(self.order.stamp_at(Agent::Warp(warp), time), op);
                Err(format!("race: the phase could end before {wait} has seen the previous one end"))
            }
            None => Ok(()),
        }
    }

    /// The active lanes, grouped by the barrier that they name. `rank` makes it another block's.
    fn by_barrier(
        &mut self,
        warp: usize,
        array: Array,
        at: Index,
        rank: Option<Index>,
    ) -> Result<Vec<(usize, Mask)>, Fault> {
        let mut groups: Vec<(usize, Mask)> = Vec::new();
        for_lanes(self.warps[warp].mask, |lane| {
            let (origin, mut address) = (self.thread(warp, lane), self.barrier_address(warp, lane, array, at)?);
            if let Some(rank) = rank {
                let rank = self.rank_named(warp, lane, rank)?;
                self.reach(origin, rank)?;
                address = address.in_block(rank);
            }
            let number = self.open_barrier(origin, address)?;
            match groups.iter_mut().find(|group| group.0 == number) {
                Some((_, lanes)) => *lanes |= 1 << lane,
                None => groups.push((number, 1 << lane)),
            }
            Ok(())
        })?;
        Ok(groups)
    }

    pub(super) fn arrive(&mut self, warp: usize, array: Array, at: &[Index], bytes: usize) -> Result<(), Fault> {
        for (number, lanes) in self.by_barrier(warp, array, at[0], at.get(1).copied())? {
            self.inform(number, warp, lanes);
            for_lanes(lanes, |_| self.count(number, warp, 1, bytes as i64))?;
        }
        Ok(())
    }

    pub(super) fn await_phase(&mut self, warp: usize, array: Array, at: &[Index]) -> Result<Flow, Fault> {
        let (groups, mut is_over) = (self.by_barrier(warp, array, at[0], None)?, true);
        for &(number, lanes) in &groups {
            for_lanes(lanes, |lane| match self.registers[warp].index(at[1], lane)? {
                parity @ (0 | 1) => {
                    is_over &= self.mbarrier(number).phase % 2 != parity as usize;
                    Ok(())
                }
                parity => Err(format!("a parity cannot be {parity}")),
            })?;
        }
        if !is_over {
            return Ok(Flow::Wait);
        }
        for (number, lanes) in groups {
            let barrier = self.mbarriers[number].as_mut().expect("it was opened");
            if barrier.ends[1].is_some_and(|end| !self.order.warp_knows(warp, end)) {
                return Err(Fault::among(lanes, "race: the wait could have been passed two phases earlier"));
            }
            self.order.acquire(warp, lanes, &barrier.published);
            barrier.waiters.push((warp, self.order.stamp(Agent::Warp(warp)).time, self.warps[warp].op));
        }
        Ok(Flow::Next)
    }

    /// A line for each barrier whose phase has begun.
    pub(super) fn unfinished_phases(&self) -> impl Iterator<Item = String> {
        self.mbarriers.iter().enumerate().filter_map(|(number, barrier)| {
            let Mbarrier { arrivals, missing_arrivals, missing_bytes, phase, .. } = barrier.as_ref()?;
            let each = self.program.barriers.len();
            let name = format!("mbarrier {} of block {}", number % each, self.first_block + number / each);
            (missing_arrivals != arrivals || *missing_bytes != 0).then(|| {
                format!("\n  phase {phase} of {name} lacks {missing_arrivals} arrivals and {missing_bytes} bytes")
            })
        })
    }
}
