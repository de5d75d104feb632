//! Ranks a tile's items by a digit, stably. A subgroup finds its equal digits by ballots, and counts them in a row of
//! counters; without subgroups, each thread has a row.

use super::{Slice, Team, Tile};
use graph::Reduction;
use kernel::{Instruction, Ty, Unary, Val};
use tensor::{DType, Expr};

pub struct Ranking<'a> {
    /// For each of this member's items, its `u32` position in the order of the digits.
    pub ranks: Vec<Val>,
    counters: Slice<'a>,
}

impl Ranking<'_> {
    /// The `u32` number of items with smaller digits.
    pub fn start(&self, digit: impl Into<Expr>) -> Val {
        self.counters.load(digit, DType::U32)
    }
}

/// The widest digit whose counters a team of this many neighbours clears and sums quickly.
pub fn digit_bits(near: usize) -> u32 {
    if near >= 32 { 8 } else { 4 }
}

/// Rows that single threads own are padded, so that they start in different banks.
fn pitch(near: usize) -> usize {
    (1 << digit_bits(near)) + usize::from(near == 1)
}

/// The shared memory that ranking takes, beyond a word for each thread.
pub fn ranking_bytes(threads: usize, near: usize) -> usize {
    4 * threads / near * pitch(near)
}

impl<'a> Tile<'a> {
    /// `digits` are `u32` of [`digit_bits`], and the tile's runs single items.
    pub fn rank(&self, counters: &Slice<'a>, digits: &[Val]) -> Ranking<'a> {
        let (team, k, near) = (&self.team, self.team.k, self.team.near());
        let (radix, groups, word) = (1_usize << digit_bits(near), team.size / near, DType::U32);
        let zero = Val::constant(Ty::new(word, 1), 0);
        let row = team.rank().floor_div(near) * pitch(near);
        let sync_neighbours = || (near > 1).then(|| k.issue(Instruction::SyncWarp));
        (0..radix).step_by(near).for_each(|first| counters.store(&row + first + team.rank().modulo(near), &zero));

        let slots: Vec<_> = digits.iter().map(|digit| &row + k.index_of(digit.clone(), 0, radix - 1)).collect();
        let mut ranks = Vec::new();
        for (digit, slot) in digits.iter().zip(&slots) {
            let (earlier, is_last) = team.peers(digit);
            sync_neighbours();
            let rank = k.keep(counters.load(slot, word) + earlier);
            sync_neighbours();
            k.when(is_last, || counters.store(slot, &(&rank + 1_i64)));
            ranks.push(rank);
        }
        team.sync();

        // The counters are summed digit by digit, and within a digit row by row.
        let lines = Tile { team: team.clone(), chunks: 1, lanes: radix / near };
        let place = |item| lines.position(item).modulo(groups) * pitch(near) + lines.position(item).floor_div(groups);
        let counts: Vec<_> = (0..lines.lanes).map(|item| vec![counters.load(place(item), word)]).collect();
        let (sum, start) = (&Reduction::Sum, &[zero]);
        for (item, [before, _]) in
            lines.running(sum, start, &lines.prefixes(sum, start, &counts), &counts).iter().enumerate()
        {
            counters.store(place(item), &before[0]);
        }
        team.sync();
        let ranks = ranks.iter().zip(&slots).map(|(rank, slot)| k.keep(rank + counters.load(slot, word))).collect();
        Ranking { ranks, counters: counters.clone() }
    }
}

impl<'a> Team<'a> {
    /// The memory for [`Tile::rank`]. A barrier must come between its uses.
    pub fn counters(&self) -> Slice<'a> {
        self.slice(DType::U32, self.size / self.near() * pitch(self.near()))
    }

    /// How many earlier members of the subgroup have this digit, and whether no later one has.
    fn peers(&self, digit: &Val) -> (Val, Val) {
        let (k, near) = (self.k, self.near());
        if near == 1 {
            return (digit.like(0), Val::boolean(true));
        }
        let agreeing = |bit: u32| {
            let is_set = k.keep(digit & (1_i64 << bit)).ne(0_i64);
            let votes = k.ballot(is_set.clone(), self.subgroup);
            k.keep(is_set.select(&votes, !&votes))
        };
        let mut peers = (1..digit_bits(near)).fold(agreeing(0), |peers, bit| k.keep(peers & agreeing(bit)));
        let lane = k.keep(self.lane().cast(peers.dtype()));
        if near < self.subgroup {
            peers = k.keep(&peers & (peers.like((1_i64 << near) - 1) << (&lane & -(near as i64))));
        }
        let earlier = (&peers & ((peers.like(1) << &lane) - 1_i64)).unary(Unary::CountOnes);
        (k.keep(earlier.cast(DType::U32)), k.keep((peers >> lane).equals(1_i64)))
    }
}
