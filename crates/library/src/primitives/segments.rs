//! Finds the segment that holds a position. Work is divided by items, so the segments' lengths never unbalance it.

use super::shop::{Shop, Store, Worker, constant, counter_for};
use graph::Value;
use kernel::{Lanes, Mutable, Val};
use tensor::{DType, Expr, Result};

/// A first kernel finds the segment of every so many positions, which leaves each later search a few steps.
const HINT_SPACING: usize = 256;

pub(super) struct Segments {
    offsets: Value,
    pub count: Expr,
    length: Expr,
    hints: Store,
}

/// A segment, for a thread whose positions ascend. Its bounds hold the position even if the offsets are wrong.
pub(super) struct Cursor<'a> {
    w: &'a Worker<'a>,
    segments: &'a Segments,
    number: Mutable,
    start: Mutable,
    end: Mutable,
}

impl Segments {
    /// Adds the first kernel. It checks the offsets, which end at `length` or, unless they `cover` it, before. `each` is
    /// called there for every segment, with its number and its `i64` length.
    pub fn new(
        shop: &Shop,
        offsets: Value,
        length: &Expr,
        cover: bool,
        each: &dyn Fn(&Worker, &Expr, &Val),
    ) -> Result<Self> {
        let count = (&shop.job.graph.shape(offsets)[0] - 1).at_least(0);
        let marks = length.ceil_div(HINT_SPACING) + 1;
        let hints = shop.temporary(counter_for(&count), &marks);
        let segments = Self { offsets, count: count.clone(), length: length.clone(), hints };
        let check = |w: &Worker, at: &Expr| {
            let k = w.k;
            k.when(Val::index_below(at, &count + 1), || {
                let [own, next] = [at.clone(), (at + 1).at_most(&count)].map(|at| segments.offset(w, &at, DType::I64));
                let (is_first, is_last) = (Val::index_below(at, 1), !Val::index_below(at, &count));
                let ends_well = if cover { own.equals(Val::index(length)) } else { own.le(Val::index(length)) };
                let rule = match cover {
                    true => "offset {} is wrong: offsets must ascend from 0 to the number of items",
                    false => "at range {}, a length is negative or the lengths add up to more than the result holds",
                };
                let is_wrong = is_first & own.ne(0_i64) | next.lt(&own) | is_last.clone() & !ends_well;
                k.when(is_wrong, || k.fail(rule.into(), Val::index(at)));
                k.when(!is_last, || each(w, at, &k.keep(next - own)));
            });
            k.when(Val::index_below(at, &marks), || {
                let position = (at * HINT_SPACING).at_most(length - 1);
                let [first, last] = [Expr::ZERO, &count - 1].map(|bound| Val::index(bound).cast(hints.dtype));
                hints.store(w.site, at, &segments.search(w, &position, first, last));
            });
        };
        // A GPU would take longer to start a thread for each of very many offsets than to read them.
        let all = (&count + 1).at_least(&marks);
        let turns = shop.gpu.map_or(1, |_| (all.usual() / (256 * shop.breadth())).clamp(1, 8));
        let units = all.ceil_div(turns);
        shop.for_each("offsets", &units, |w| w.k.repeat(turns, |turn| check(w, &(turn * &units + &w.unit))))?;
        Ok(segments)
    }

    pub fn offset(&self, w: &Worker, at: &Expr, dtype: DType) -> Val {
        w.k.keep(w.site.load(self.offsets, std::slice::from_ref(at), &Lanes::scalar(w.k)).cast(dtype))
    }

    fn start_of(&self, w: &Worker, segment: &Val) -> Val {
        self.offset(w, &w.k.index_of(segment.clone(), 0, &self.count), counter_for(&self.length))
    }

    /// The last segment of `first..=last` that starts at or before `position`, or else `first`.
    fn search(&self, w: &Worker, position: &Expr, first: Val, last: Val) -> Val {
        let k = w.k;
        let (low, high, position) =
            (k.mutable(first), k.mutable(last), k.keep(Val::index(position).cast(counter_for(&self.length))));
        // Short segments follow each other, so the first probe is the nearest.
        let probe = k.mutable(&*low + 1_i64);
        k.repeat_while(low.lt(&*high), || {
            let has_begun = k.keep(self.start_of(w, &probe).le(&position));
            k.set(&low, has_begun.select(&probe, &*low));
            k.set(&high, has_begun.select(&high, &*probe - 1_i64));
            k.set(&probe, &*high - ((&*high - &*low) >> 1_i64));
        });
        Val::clone(&low)
    }

    /// The first of some segments that hold all of the positions `first..end`, and how many they are.
    pub fn around(&self, w: &Worker, first: &Expr, end: &Expr) -> [Expr; 2] {
        let [low, high] = [first.floor_div(HINT_SPACING), end.ceil_div(HINT_SPACING)]
            .map(|mark| w.k.keep(self.hints.load(w.site, mark)));
        // Without a segment the offsets are wrong, and the hints mean nothing.
        let count = (high + 1_i64).min(Val::index(&self.count).cast(low.dtype())) - &low;
        [low, count.max(0_i64)].map(|number| w.k.index_of(number, 0, &self.count))
    }

    pub fn cursor<'a>(&'a self, w: &'a Worker<'a>) -> Cursor<'a> {
        let [start, end] = [0; 2].map(|bound| w.k.mutable(constant(counter_for(&self.length), bound)));
        Cursor { w, segments: self, number: w.k.mutable(constant(self.hints.dtype, -1)), start, end }
    }
}

/// Where a [`Cursor`] stood.
pub(super) struct Segment {
    pub number: Expr,
    pub start: Expr,
    pub end: Expr,
}

impl Cursor<'_> {
    /// The segment of a position, which is no earlier than the last one and lies within the items.
    pub fn seek(&self, position: &Expr) -> Segment {
        let (w, k, segments) = (self.w, self.w.k, self.segments);
        let here = k.keep(Val::index(position).cast(self.end.dtype()));
        k.when(self.end.le(&here), || {
            let [first, last] = [0, 1].map(|next| segments.hints.load(w.site, position.floor_div(HINT_SPACING) + next));
            let found = segments.search(w, position, first.max(&*self.number + 1_i64).min(&last), last);
            k.set(&self.start, segments.start_of(w, &found).max(0_i64).min(&here));
            let end = segments.start_of(w, &(&found + 1_i64)).min(Val::index(&segments.length).cast(here.dtype()));
            k.set(&self.end, end.max(&here + 1_i64));
            k.set(&self.number, found);
        });
        let [start, end] = [&self.start, &self.end].map(|bound| k.index_of(Val::clone(bound), 0, &segments.length));
        Segment { number: k.index_of(Val::clone(&self.number), 0, &segments.count - 1), start, end }
    }
}
