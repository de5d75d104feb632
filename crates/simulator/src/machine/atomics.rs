//! Atomic additions, and words that blocks post for each other.
//!
//! Blocks run one after another here, so a poll would always find its word final. It is given an older value instead,
//! at random, as if the block that posts it were still running.

use super::Machine;
use super::access::{Address, Space};
use crate::memory::Data;
use crate::program::{Index, Register};
use kernel::Array;
use std::collections::HashMap;

/// One in so many polls finds that nothing has been posted yet.
const RARELY: u32 = 128;

pub(super) struct Posts {
    /// By argument and byte, the values that a word has had.
    histories: HashMap<(usize, usize), Vec<Data>>,
    random: fastrand::Rng,
}

impl Default for Posts {
    fn default() -> Self {
        Self { histories: HashMap::new(), random: fastrand::Rng::with_seed(1) }
    }
}

fn place(address: Address) -> (usize, usize) {
    let Space::Argument(position) = address.space else { unreachable!("the verifier checks scopes") };
    (position, address.byte)
}

impl Machine<'_> {
    /// Gives the word's address, and what it held.
    fn update(
        &mut self,
        (warp, lane): (usize, usize),
        array: Array,
        at: Index,
        change: impl FnOnce(Data) -> Data,
    ) -> Result<(Address, Data), String> {
        let address = self.locate(warp, lane, array, at, array.dtype.size())?;
        let (memory, visitor) = self.visit(self.thread(warp, lane), address.space);
        let old = memory.update(address.physical(), array.dtype.size(), &visitor, change);
        Ok((address, old.map_err(|conflict| self.race(conflict))?))
    }

    pub(super) fn atomic_add(
        &mut self,
        warp: usize,
        lane: usize,
        array: Array,
        at: Index,
        operands: &[Register],
    ) -> Result<(), String> {
        let addend = self.gather(warp, lane, &operands[..1], 4);
        let add = |old: Data| Data {
            bits: (old.bits as u32).wrapping_add(addend.bits as u32).into(),
            undefined: old.undefined | addend.undefined,
        };
        let (bits, undefined) = self.update((warp, lane), array, at, add)?.1.get(0, 4);
        operands[1..].iter().for_each(|&into| self.registers[warp].set(into, lane, bits, undefined));
        Ok(())
    }

    pub(super) fn post(
        &mut self,
        warp: usize,
        lane: usize,
        array: Array,
        at: Index,
        value: Register,
    ) -> Result<(), String> {
        let new = self.gather(warp, lane, &[value], array.dtype.size());
        let (address, old) = self.update((warp, lane), array, at, |_| new)?;
        self.posts.histories.entry(place(address)).or_insert_with(|| vec![old]).push(new);
        Ok(())
    }

    pub(super) fn poll(
        &mut self,
        warp: usize,
        lane: usize,
        array: Array,
        at: Index,
        into: Register,
    ) -> Result<(), String> {
        let (address, latest) = self.update((warp, lane), array, at, |old| old)?;
        let Posts { histories, random } = &mut self.posts;
        // Every other block finds most words a step behind, and so must look far back.
        let lag = if self.first_block.is_multiple_of(2) { RARELY } else { 2 };
        let seen = histories.get(&place(address)).map_or(latest, |history| match () {
            () if random.u32(..RARELY) == 0 => history[0],
            () if random.u32(..lag) != 0 => history[(history.len() - 2).max(1)],
            () => latest,
        });
        let (bits, undefined) = seen.get(0, array.dtype.size());
        self.registers[warp].set(into, lane, bits, undefined);
        Ok(())
    }
}
