//! Which sequences hold which slots of the cache.
//!
//! A sequence lists the slot of each of its tokens, so it can leave a page that it shares in the middle and go on in
//! a page of its own. Nothing is ever copied.

use tensor::{Error, Result};

/// The slots in a page, which lie side by side.
pub const PAGE: usize = 16;
/// The code of the error for a sequence that finds no room.
pub const CACHE_FULL: &str = "cache-full";

pub(crate) struct Pages {
    /// For each page, the number of sequences that have slots in it.
    holders: Vec<usize>,
    /// The next to be taken is last.
    free: Vec<usize>,
}

fn pages_of(slots: &[usize]) -> impl Iterator<Item = usize> {
    slots.chunk_by(|a, b| a / PAGE == b / PAGE).map(|run| run[0] / PAGE)
}

impl Pages {
    pub fn new(slots: usize) -> Self {
        Self { holders: vec![0; slots / PAGE], free: (0..slots / PAGE).rev().collect() }
    }

    pub fn free_slots(&self) -> usize {
        self.free.len() * PAGE
    }

    /// The same slots for another sequence, which only reads them.
    pub fn share(&mut self, slots: &[usize]) -> Vec<usize> {
        pages_of(slots).for_each(|page| self.holders[page] += 1);
        slots.to_vec()
    }

    /// The pages that hold none of the first `kept` slots.
    fn beyond(slots: &[usize], kept: usize) -> impl Iterator<Item = usize> {
        pages_of(slots).skip(pages_of(&slots[..kept]).count())
    }

    pub fn truncate(&mut self, slots: &mut Vec<usize>, kept: usize) {
        let first_freed = self.free.len();
        for page in Self::beyond(slots, kept) {
            self.holders[page] -= 1;
            self.free.extend((self.holders[page] == 0).then_some(page));
        }
        self.free[first_freed..].reverse();
        slots.truncate(kept);
    }

    /// Keeps the first `kept` slots, and follows them with ones that nobody else reads, up to `total`. If there are
    /// too few, nothing changes.
    pub fn reserve(&mut self, slots: &mut Vec<usize>, kept: usize, total: usize) -> Result<()> {
        let is_own = |page: usize| self.holders[page] == 1;
        let last = slots[..kept].last().filter(|&slot| is_own(slot / PAGE));
        let rest_of_page = last.map_or(0..0, |slot| slot + 1..(slot / PAGE + 1) * PAGE);
        let returned = Self::beyond(slots, kept).filter(|&page| is_own(page)).count();
        let (needed, room) = (total - kept, rest_of_page.len() + returned * PAGE + self.free_slots());
        if needed > room {
            let all = self.holders.len() * PAGE;
            return Err(Error::invalid(format!(
                "the cache is full: the sequence needs room for {needed} tokens, and {room} of {all} are free"
            ))
            .help("remove a sequence, ask for fewer tokens, or give a larger `--cache-tokens`")
            .coded(CACHE_FULL));
        }
        self.truncate(slots, kept);
        slots.extend(rest_of_page);
        while slots.len() < total {
            let page = self.free.pop().expect("the room was counted");
            self.holders[page] = 1;
            slots.extend(page * PAGE..(page + 1) * PAGE);
        }
        slots.truncate(total);
        Ok(())
    }
}
