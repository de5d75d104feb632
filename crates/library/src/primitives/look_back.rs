//! Lets each tile learn the combination of the tiles before it, within one kernel.
//!
//! A tile posts its own total as soon as it has it, and later the total up to it. It reads back through the earlier
//! tiles' posts until it meets one of the second kind. Tiles are handed out in the order in which blocks start, so a block
//! waits only for blocks that are running. Each word carries its kind, which is why no fence is needed.

use super::shop::{Shop, Store, Worker, constant};
use crate::collective::{Item, Operator, Team, current, from_word, pick, to_word, word_for};
use kernel::{Instruction, Unary, Val};
use tensor::{DType, Expr, Result};

/// The kinds of a post, in its low bits. Zero is none.
const OWN: i64 = 1;
const THROUGH: i64 = 2;
const KIND_BITS: i64 = 2;
/// The earlier tiles whose counts a thread polls at once.
const POLLED_TOGETHER: usize = 4;

/// The posts of the tiles of `rounds` kernels, each with `words` for a tile.
pub(super) struct Board {
    posts: Store,
    tickets: Store,
    rows: Expr,
    /// In a row.
    tiles: Expr,
    words: usize,
}

/// The tile that a block has drawn.
pub(super) struct Turn<'a> {
    w: &'a Worker<'a>,
    board: &'a Board,
    pub row: Expr,
    pub tile: Expr,
    /// Where the posts of its row start.
    base: Expr,
}

impl Board {
    /// Adds a kernel that clears it, and the arrays of one element in `others`.
    pub fn new(
        shop: &Shop,
        dtype: DType,
        [rounds, rows, tiles]: [&Expr; 3],
        words: usize,
        others: &[Store],
    ) -> Result<Self> {
        let length = rounds * rows * tiles * words;
        let (posts, tickets) = (shop.temporary(dtype, &length), shop.temporary(DType::U32, rounds));
        let others = others.iter().map(|&store| (store, Expr::ONE));
        shop.clear(&[(posts, length), (tickets, rounds.clone())].into_iter().chain(others).collect::<Vec<_>>())?;
        Ok(Self { posts, tickets, rows: rows.clone(), tiles: tiles.clone(), words })
    }

    /// The `u64` words that a post of such items takes.
    pub fn words_for(item: &[Val]) -> usize {
        item.iter().map(|field| word_for(field.dtype()).size() / 4).sum()
    }

    /// The word that holds a count of up to `most`.
    pub fn count_word(most: &Expr) -> DType {
        if most.range().1 < 1 << (32 - KIND_BITS) { DType::U32 } else { DType::U64 }
    }

    pub fn units(&self) -> Expr {
        &self.rows * &self.tiles
    }

    pub fn draw<'a>(&'a self, w: &'a Worker<'a>, round: &Expr) -> Turn<'a> {
        let (k, drawn) = (w.k, w.team.slice(DType::U32, 1));
        let counter = self.tickets.array(w.site, true).at(round);
        k.when(w.team.leads(), || drawn.store(0, &k.fetch_add(counter, constant(DType::U32, 1))));
        w.team.sync();
        let ticket = k.index_of(drawn.load(0, DType::U32), 0, self.units() - 1);
        let row = if self.rows.is(1) { Expr::ZERO } else { k.keep_within(ticket.floor_div(&self.tiles), &self.rows) };
        let tile = k.keep_within(ticket - &row * &self.tiles, &self.tiles);
        Turn { w, board: self, base: (round * &self.rows + &row) * &self.tiles * self.words, row, tile }
    }
}

impl Turn<'_> {
    fn is_first(&self) -> Val {
        Val::index_below(&self.tile, 1)
    }

    fn post(&self, word: impl Into<Expr>, payload: &Val, kind: Val) {
        let posts = self.board.posts.array(self.w.site, true);
        let to = posts.at(&self.base + &self.tile * self.board.words + word.into());
        self.w
            .k
            .issue(Instruction::Post { to, value: payload.cast(posts.dtype) << KIND_BITS | kind.cast(posts.dtype) });
    }

    /// The payload and the kind. The first tile stands in for those before it.
    fn poll(&self, tile: &Val, word: impl Into<Expr>) -> (Val, Val) {
        let (k, posts) = (self.w.k, self.board.posts.array(self.w.site, true));
        let tile = k.index_of(tile.max(0_i64), 0, &self.board.tiles - 1);
        let post = k.poll(posts.at(&self.base + tile * self.board.words + word.into()));
        (k.keep(&post >> KIND_BITS), k.keep(post.cast(DType::U32) & ((1 << KIND_BITS) - 1)))
    }

    fn post_item(&self, item: &[Val], kind: &Val) {
        let halves = item.iter().map(to_word).flat_map(|word| {
            (0..word.dtype().size() as i64 / 4).map(move |half| (&word >> (32 * half)).cast(DType::U32))
        });
        halves.enumerate().for_each(|(word, half)| self.post(word, &half, kind.clone()));
    }

    /// An item whose words are of different kinds counts as not posted.
    fn poll_item(&self, tile: &Val, like: &[Val]) -> (Item, Val) {
        let k = self.w.k;
        let (halves, kinds): (Vec<_>, Vec<_>) = (0..self.board.words).map(|word| self.poll(tile, word)).unzip();
        let mut halves = halves.into_iter();
        let mut field = |dtype: DType| {
            let own = halves.by_ref().take(word_for(dtype).size() / 4);
            let bits = own.reduce(|low, high| low | high << 32_i64).expect("each field has a word");
            k.keep(from_word(&bits.cast(word_for(dtype)), dtype))
        };
        let item = like.iter().map(|like| field(like.dtype())).collect();
        (item, k.keep(kinds.into_iter().reduce(|a, b| a & b).expect("an item has a word")))
    }

    /// Gives every member the combination of the earlier tiles. Unless `is_exact`, they are combined one by one from the
    /// left, so that the result is the same wherever the search ends.
    pub fn prefix(&self, operator: &dyn Operator, identity: &[Val], is_exact: bool, total: &[Val]) -> Item {
        let (k, team, width) = (self.w.k, &self.w.team, self.w.team.subgroup);
        let shared: Vec<_> = identity.iter().map(|field| team.slice(field.dtype(), 1)).collect();
        let [own, through] = [OWN, THROUGH].map(|kind| constant(DType::U32, kind));
        k.when(Val::index_below(team.rank(), width), || {
            let scouts = Team { size: width, ..team.clone() };
            k.when(team.leads(), || self.post_item(total, &self.is_first().select(&through, &own)));
            let prefix: Vec<_> = identity.iter().map(|field| k.mutable(field.clone())).collect();
            let (end, searches) = (k.mutable(Val::index(&self.tile).cast(DType::I32)), k.mutable(!self.is_first()));
            k.repeat_while(Val::clone(&searches), || {
                let (item, kind) = self.poll_item(&(&*end - width as i64 + scouts.lane()), identity);
                let complete = k.ballot(kind.equals(THROUGH), width);
                let counts = k.keep((&complete >> scouts.lane().cast(complete.dtype())).le(1_i64));
                let is_ready = k.ballot(&counts & kind.equals(0_i64), width).equals(0_i64);
                k.when(is_ready & (Val::boolean(is_exact) | complete.ne(0_i64)), || {
                    let found = if is_exact {
                        let window = scouts.reduce_each(operator, &pick(k, &counts, &item, identity));
                        operator.combine_items(k, &window, &current(&prefix))
                    } else {
                        in_order(&scouts, operator, &item, &counts)
                    };
                    prefix.iter().zip(found).for_each(|(field, value)| k.set(field, value));
                    k.set(&end, &*end - width as i64);
                    k.set(&searches, complete.equals(0_i64));
                });
            });
            k.when(team.leads(), || {
                let prefix = current(&prefix);
                k.when(!self.is_first(), || self.post_item(&operator.combine_items(k, &prefix, total), &through));
                shared.iter().zip(&prefix).for_each(|(slice, field)| slice.store(0, field));
            });
        });
        team.sync();
        shared.iter().zip(identity).map(|(slice, field)| slice.load(0, field.dtype())).collect()
    }

    /// Posts one of the tile's counts, which [`Self::sum_before`] then completes. The first tile posts nothing yet.
    pub fn post_count(&self, word: &Expr, count: &Val) {
        self.w.k.when(!self.is_first(), || self.post(word, count, constant(DType::U32, OWN)));
    }

    /// `start` plus the earlier tiles' counts in this word, found by one thread.
    pub fn sum_before(&self, word: &Expr, count: &Val, start: impl FnOnce() -> Val) -> Val {
        let k = self.w.k;
        let sum = k.mutable(k.choose(self.is_first(), start, || count.like(0)));
        let (next, searches) = (k.mutable(Val::index(&self.tile - 1).cast(DType::I32)), k.mutable(!self.is_first()));
        k.repeat_while(Val::clone(&searches), || {
            let posts: Vec<_> = (0..POLLED_TOGETHER as i64).map(|back| self.poll(&(&*next - back), word)).collect();
            posts.into_iter().fold(Val::boolean(true), |is_reached, (payload, kind)| {
                let is_taken = k.keep(is_reached & kind.ne(0_i64));
                k.set(&sum, &*sum + is_taken.select(&payload.cast(count.dtype()), 0_i64));
                k.set(&next, &*next - is_taken.cast(DType::I32));
                k.set(&searches, &*searches & !(&is_taken & kind.equals(THROUGH)));
                k.keep(is_taken & &*searches)
            });
        });
        self.post(word, &(&*sum + count), constant(DType::U32, THROUGH));
        Val::clone(&sum)
    }
}

/// Combines the items of the last lanes, in which `counts` holds.
fn in_order(scouts: &Team, operator: &dyn Operator, item: &[Val], counts: &Val) -> Item {
    let (k, width) = (scouts.k, scouts.size);
    let first = Expr::from(width) - k.index_of(k.ballot(counts.clone(), width).unary(Unary::CountOnes), 1, width);
    let of = |lane: &Expr| item.iter().map(|field| k.from_lane(field, &Val::index(lane))).collect::<Item>();
    let total: Vec<_> = of(&first).into_iter().map(|field| k.mutable(field)).collect();
    k.range(first + 1, width, |lane| {
        let joined = operator.combine_items(k, &current(&total), &of(&lane));
        total.iter().zip(joined).for_each(|(field, value)| k.set(field, value));
    });
    current(&total)
}
