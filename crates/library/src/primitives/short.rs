//! Sorts short segments on a GPU in one kernel: each item counts those of its segment that precede it, and goes straight
//! to that place. A block also reads the keys just outside its tile, so a short segment needs no pass, wherever it lies.

use super::function::key;
use super::segments::Segments;
use super::shop::{Crew, Shop, Store, Worker, constant, counter_for};
use super::sort::Sorting;
use crate::collective::{Slice, word_for};
use graph::Order;
use hardware::Gpu;
use kernel::{Builder, Lanes, Val};
use tensor::{DType, Expr, Result};

/// Counting takes as long as merging does at about this length.
const LONGEST: usize = 128;
/// A tile that has more segments than this for each item searches for its items' segments, and skips the empty ones.
const MOST_SEGMENTS_AN_ITEM: usize = 4;
/// The keys that are compared between two branches.
const STEP: i64 = 4;
const HAS_SHORT: usize = 0;
const HAS_LONG: usize = 1;

/// Says what is left to merge.
#[derive(Clone, Copy)]
pub(super) struct Marks(Store);

impl Marks {
    pub fn tile_has_long_segments(self, w: &Worker, tile: &Expr) -> Val {
        self.0.load(w.site, tile * 2).ne(0_i64)
    }

    /// Of the pass that merges runs of `width` tiles, which are fewer than all.
    pub fn pass_has_work(self, w: &Worker, width: &Expr) -> Val {
        self.0.load(w.site, width * 2 + 1).ne(0_i64)
    }

    /// Whether the pass before had work. Only then may this one [find some](Self::note_work).
    pub fn pass_may_have_work(self, w: &Worker, width: &Expr) -> Val {
        self.0.array(w.site, true);
        self.pass_has_work(w, &width.floor_div(2))
    }

    pub fn note_work(self, w: &Worker, width: &Expr) {
        self.0.store(w.site, width * 2 + 1, &constant(DType::U32, 1));
    }
}

pub(super) fn is_short([start, end]: &[Expr; 2]) -> Val {
    Val::index_below(end - start, LONGEST + 1)
}

pub(super) struct Short<'a> {
    pub sorting: &'a Sorting<'a>,
    pub segments: &'a Segments,
    pub threads: usize,
    /// The items of a tile.
    pub span: usize,
}

/// A block's tile, whose *places* start [`LONGEST`] items before it.
struct Window<'a> {
    w: &'a Worker<'a>,
    first: Expr,
    count: Expr,
    /// By place.
    keys: Slice<'a>,
    /// For each item, the place of its segment's start and above it that of the end, or zero in a long segment.
    bounds: Slice<'a>,
    kinds: Slice<'a>,
}

impl Short<'_> {
    /// Adds the kernel, unless the order has no keys or they do not fit.
    pub fn sort(&self, shop: &Shop) -> Result<Option<Marks>> {
        let (Some(_), Order::Key { function, .. }) = (shop.gpu, self.sorting.order) else { return Ok(None) };
        let (word, length) = (word_for(function.output_dtypes()[0]), self.sorting.length);
        if !shop.fits(self.threads, 1, self.places() * word.size() + 4 * self.span + 64) {
            return Ok(None);
        }
        let tiles = length.ceil_div(self.span);
        let marks = shop.temporary(DType::U32, &tiles * 2);
        shop.launch("short", &tiles, Crew { resident: 2, ..Crew::of(self.threads) }, |w| {
            let (k, team, first) = (w.k, &w.team, &w.unit * self.span);
            let window = Window {
                w,
                count: k.index_of(Val::index((length - &first).at_most(self.span)), 1, self.span),
                first,
                keys: team.slice(word, self.places()),
                bounds: team.slice(DType::I32, self.span),
                kinds: team.slice(DType::U32, 2),
            };
            self.find_bounds(&window);
            k.when(team.leads(), || {
                marks.store(w.site, &w.unit * 2, &window.kinds.load(HAS_LONG, DType::U32));
                marks.store(w.site, &w.unit * 2 + 1, &Val::index_below(&w.unit, 1).cast(DType::U32));
            });
            let has_short = k.keep(window.kinds.load(HAS_SHORT, DType::U32).ne(0_i64));
            k.when(has_short.clone(), || self.load_keys(&window));
            team.sync();
            k.when(has_short, || {
                w.spread(&window.count, self.span, |at| {
                    self.place(&window, at, word, shop.gpu.is_some_and(Gpu::is_cuda))
                })
            });
        })?;
        Ok(Some(Marks(marks)))
    }

    fn places(&self) -> usize {
        self.span + 2 * LONGEST
    }

    /// Whatever the offsets, an item's bounds hold it, lie within all items, and are at most [`LONGEST`] apart.
    fn find_bounds(&self, window: &Window) {
        let Window { w, first, count, bounds, kinds, .. } = window;
        let (k, team, length) = (w.k, &w.team, self.sorting.length);
        w.spread(&self.span.into(), self.span, |at| bounds.store(at, &constant(DType::I32, 0)));
        w.spread(&2.into(), 2, |kind| kinds.store(kind, &constant(DType::U32, 0)));
        let [first_segment, segment_count] = self.segments.around(w, first, &(first + count));
        team.sync();

        let note = |segment: [Expr; 2], from: &Expr, to: &Expr| {
            let short = || {
                let [start, end] = [0, 1].map(|end| Val::index(&segment[end] - first + LONGEST).cast(DType::I32));
                let both = k.keep(start | end << 16_i64);
                kinds.store(HAS_SHORT, &constant(DType::U32, 1));
                k.range(from, to, |at| bounds.store(at, &both));
            };
            k.branch(is_short(&segment), short, || kinds.store(HAS_LONG, &constant(DType::U32, 1)));
        };
        let by_segment = || {
            k.repeat(segment_count.ceil_div(team.size), |round| {
                let nth = round * team.size + team.rank();
                k.when(Val::index_below(&nth, &segment_count), || {
                    let segment = [0, 1].map(|next| {
                        let offset = self.segments.offset(w, &(&first_segment + &nth + next), counter_for(length));
                        k.index_of(offset.max(0_i64).min(Val::index(length).cast(offset.dtype())), 0, length)
                    });
                    let within = |bound: &Expr| Val::index((bound - first).at_least(0).at_most(count));
                    let [from, to] = segment.each_ref().map(|bound| k.index_of(within(bound), 0, self.span));
                    k.when(Val::index_below(&from, &to), || note(segment, &from, &to));
                });
            });
        };
        let by_item = || {
            let cursor = self.segments.cursor(w);
            w.spread(count, self.span, |at| {
                let segment = cursor.seek(&(first + at));
                note([segment.start, segment.end], at, &(at + 1));
            });
        };
        k.branch(Val::index_below(&segment_count, MOST_SEGMENTS_AN_ITEM * self.span), by_segment, by_item);
        team.sync();
    }

    /// All loads come before the first store, so that their latencies overlap.
    fn load_keys(&self, Window { w, first, keys, .. }: &Window) {
        let (k, Sorting { length, order, source, .. }) = (w.k, self.sorting);
        let places: Vec<_> = (0..self.places()).step_by(w.team.size).map(|place| w.team.rank() + place).collect();
        let load = |place: &Expr| {
            let position = k.keep_within((first + place - LONGEST).at_least(0).at_most(*length - 1), length);
            k.keep(key(k, order, &source(w, &Expr::ZERO, &position, &Lanes::scalar(k))))
        };
        for (place, key) in places.iter().zip(places.iter().map(load).collect::<Vec<_>>()) {
            k.when(Val::index_below(place, self.places()), || keys.store(place, &key));
        }
    }

    fn place(&self, Window { w, first, keys, bounds, .. }: &Window, at: &Expr, word: DType, is_cuda: bool) {
        let (k, Sorting { length, source, results, .. }) = (w.k, self.sorting);
        let both = bounds.load(at, DType::I32);
        k.when(both.ne(0_i64), || {
            let item = source(w, &Expr::ZERO, &k.keep_within(first + at, length), &Lanes::scalar(k));
            let item: Vec<_> = item.into_iter().map(|field| k.keep(field)).collect();
            let segment = [&both & 0xffff_i64, &both >> 16_i64].map(|bound| k.keep(bound));
            let key = |place: &Val| keys.load(k.index_of(place.clone(), 0, self.places() - 1), word);
            let target = sorted_place(k, &key, &k.keep(Val::index(at + LONGEST).cast(DType::I32)), segment, is_cuda);
            let position = k.keep_within(first + k.index_of(target, 0, self.places() - 1) - LONGEST, length);
            for (result, field) in results.iter().zip(&item) {
                result.iter().for_each(|to| to.store(w.site, &position, field));
            }
        });
    }
}

/// Where the item at `place` belongs in its segment. It may read the keys of a few places beside the segment.
///
/// One comparison serves each key: an earlier one precedes if it is below `own + 1`, and a later one if below `own`. Keys
/// go by whole steps that end or start at the item, so the limit changes only between steps.
fn sorted_place(k: &Builder, key: &dyn Fn(&Val) -> Val, place: &Val, [start, end]: [Val; 2], is_cuda: bool) -> Val {
    let own = key(place);
    let above = k.keep(&own + 1_i64);
    // No key is below the limit that wraps around, but all earlier ones precede the greatest key.
    let target = k.mutable(above.equals(0_i64).select(place, &start));
    let count = |precedes: Val| k.set(&target, &*target + precedes.cast(DType::I32));
    let odd = k.keep((place - &start) & (STEP - 1));
    (0..STEP - 1).for_each(|nth| count(odd.gt(nth) & key(&(&start + nth)).lt(&above)));

    let (next, limit) = (k.mutable(&start + odd), k.mutable(above));
    let pass_the_item = || {
        let is_reached = k.keep(next.equals(place));
        k.set(&limit, is_reached.select(&own, &*limit));
        k.set(&next, is_reached.select(&(place + 1_i64), &*next));
    };
    pass_the_item();
    let last_step = k.keep(&end - STEP);
    k.repeat_while(next.le(&last_step), || {
        for other in (0..STEP).map(|nth| key(&(&*next + nth))) {
            // NVIDIA's compiler adds a borrow in fewer instructions than a condition.
            match is_cuda && own.dtype() == DType::U32 {
                true => count(-((other.cast(DType::I64) - limit.cast(DType::I64)) >> 32_i64).cast(DType::I32)),
                false => count(other.lt(&*limit)),
            }
        }
        k.set(&next, &*next + STEP);
        pass_the_item();
    });
    let left = k.keep(&end - &*next);
    (0..STEP - 1).for_each(|nth| count(left.gt(nth) & key(&(&end - (nth + 1))).lt(&own)));
    Val::clone(&target)
}
