//! A stable merge sort in a team's memory. Whatever the comparison answers, every access stays within the items.

use super::{Item, Slice, Team, pick};
use kernel::{Builder, Val};
use tensor::{DType, Expr};

/// Whether one item belongs strictly before another.
pub type Precedes<'a> = &'a dyn Fn(&Builder, &[Val], &[Val]) -> Val;

/// Two halves of `capacity` items, which merges go back and forth between. Positions in them are `i32`.
pub struct Runs<'a> {
    team: Team<'a>,
    capacity: usize,
    fields: Vec<(Slice<'a>, DType)>,
    /// For each position, the start of its segment, and above that its end.
    segments: Option<Slice<'a>>,
    precedes: Precedes<'a>,
}

/// Two sorted runs that meet at `middle`.
pub struct Pair {
    pub start: Val,
    pub middle: Val,
    pub end: Val,
}

impl Pair {
    /// Where the left run's items for the output from `position` on start. `overtakes` compares the item at a position of
    /// the right run with one of the left.
    pub fn split(&self, k: &Builder, position: &Val, overtakes: &dyn Fn(&Val, &Val) -> Val) -> Val {
        let low = k.mutable((position - (&self.end - &self.middle)).max(&self.start));
        let high = k.mutable(position.min(&self.middle));
        k.repeat_while(low.lt(&*high), || {
            let left = k.keep(&*low + ((&*high - &*low) >> 1_i64));
            let is_past = k.keep(overtakes(&k.keep(position - &left - 1_i64 + &self.middle), &left));
            k.set(&high, is_past.select(&left, &*high));
            k.set(&low, is_past.select(&low, left + 1_i64));
        });
        Val::clone(&low)
    }
}

fn number(index: impl Into<Expr>) -> Val {
    Val::index(index).cast(DType::I32)
}

impl<'a> Runs<'a> {
    /// `capacity` is below 2¹⁵.
    pub fn new(team: &Team<'a>, capacity: usize, types: &[DType], is_segmented: bool, precedes: Precedes<'a>) -> Self {
        let fields = types.iter().map(|&dtype| (team.slice(dtype, 2 * capacity), dtype)).collect();
        let segments = is_segmented.then(|| team.slice(DType::I32, capacity));
        Self { team: team.clone(), capacity, fields, segments, precedes }
    }

    fn index(&self, position: &Val) -> Expr {
        self.team.k.index_of(position.clone(), 0, 2 * self.capacity)
    }

    pub fn get(&self, at: &Expr) -> Item {
        self.fields.iter().map(|(slice, dtype)| slice.load(at, *dtype)).collect()
    }

    pub fn put(&self, at: &Expr, item: &[Val]) {
        self.fields.iter().zip(item).for_each(|((slice, _), field)| slice.store(at, field));
    }

    /// Says which positions are sorted together with this one.
    pub fn put_segment(&self, at: &Expr, start: &Expr, end: &Expr) {
        let [start, end] = [start.at_least(0), end.at_most(self.capacity)].map(number);
        self.segments.iter().for_each(|segments| segments.store(at, &(&start | &end << 16_i64)));
    }

    fn segment(&self, at: &Expr) -> Option<[Val; 2]> {
        let both = self.segments.as_ref()?.load(at, DType::I32);
        Some([&both & 0xffff_i64, both >> 16_i64].map(|bound| self.team.k.keep(bound)))
    }

    /// Gives each member `run` of `count` outputs. A lone member takes them `alone` at a time.
    fn share(&self, count: &Val, run: usize, alone: &Val, body: &dyn Fn(&Val, &Val)) {
        let k = self.team.k;
        let (first, step) = (k.mutable(number(self.team.rank() * run)), k.keep(number(run)));
        if self.team.size > 1 {
            return k.when(first.lt(count), || body(&first, &k.keep((&*first + step).min(count))));
        }
        k.repeat_while(first.lt(count), || {
            body(&first, &k.keep((&*first + alone).min(count)));
            k.set(&first, &*first + alone);
        });
    }

    /// Writes the pair's outputs `first..last` from the half at `half` into the other. Only the segment that both runs
    /// share can change, so the rest is copied.
    fn merge_part(&self, half: &Expr, pair: &Pair, first: &Val, last: &Val) {
        let (k, middle) = (self.team.k, pair.middle.clone());
        let Some([start, end]) = self.segment(&self.index(&middle.min(&pair.end - 1_i64))) else {
            return self.interleave(half, pair, first, last);
        };
        let shared = Pair { start: k.keep(start.max(&pair.start)), end: k.keep(end.min(&pair.end)), middle };
        let [from, to] = [&shared.start, &shared.end].map(|bound| k.keep(bound.max(first).min(last)));
        for [first, last] in [[first, &from], [&to, last]] {
            k.range(self.index(first), self.index(last), |at| {
                self.put(&(Expr::from(self.capacity) - half + &at), &self.get(&(half + at)));
            });
        }
        k.when(from.lt(&to), || self.interleave(half, &shared, &from, &to));
    }

    fn interleave(&self, half: &Expr, pair: &Pair, first: &Val, last: &Val) {
        let (k, final_item) = (self.team.k, self.team.k.keep(&pair.end - 1_i64));
        let get = |position: &Val| self.get(&(half + self.index(&position.min(&final_item))));
        let left = k.mutable(pair.split(k, first, &|right, left| (self.precedes)(k, &get(right), &get(left))));
        let right = k.mutable(first - &*left + &pair.middle);
        k.range(self.index(first), self.index(last), |target| {
            let (a, b) = (get(&left), get(&right));
            let takes_right = k.keep(right.lt(&pair.end) & (pair.middle.le(&*left) | (self.precedes)(k, &b, &a)));
            self.put(&(Expr::from(self.capacity) - half + target), &pick(k, &takes_right, &b, &a));
            k.set(&right, &*right + takes_right.cast(DType::I32));
            k.set(&left, &*left + (!takes_right).cast(DType::I32));
        });
    }

    /// Merges the first half's `count` items, which are two runs, into the second.
    pub fn merge(&self, middle: &Expr, count: &Expr, run: usize) {
        let pair =
            Pair { start: number(0), middle: self.team.k.keep(number(middle)), end: self.team.k.keep(number(count)) };
        self.team.sync();
        self.share(&pair.end, run, &pair.end, &|first, last| self.merge_part(&Expr::ZERO, &pair, first, last));
        self.team.sync();
    }

    /// Sorts the first half's `count` items, `run` for each member. Gives the position where they then start.
    pub fn sort(&self, count: &Expr, run: usize) -> Expr {
        let (k, count) = (self.team.k, self.team.k.keep(number(count)));
        self.team.sync();
        self.share(&count, run, &number(run), &|first, last| self.insert(first, last));
        let (members, half) = (k.mutable(number(1)), k.mutable(number(0)));
        k.repeat_while((&*members * run as i64).lt(&count), || {
            self.team.sync();
            let (width, from) = (k.keep(&*members * run as i64), self.index(&half));
            self.share(&count, run, &(&width * 2_i64), &|first, last| {
                let leader = number(self.team.rank()) & -(&*members * 2_i64);
                let start = k.keep(if self.team.size > 1 { leader * run as i64 } else { first.clone() });
                let [middle, end] = [1_i64, 2].map(|runs| k.keep((&start + &width * runs).min(&count)));
                self.merge_part(&from, &Pair { start, middle, end }, first, last);
            });
            k.set(&half, number(self.capacity) - &*half);
            k.set(&members, &*members * 2_i64);
        });
        self.team.sync();
        self.index(&half)
    }

    /// Sorts a few items where they lie.
    fn insert(&self, first: &Val, last: &Val) {
        let k = self.team.k;
        k.range(self.index(first) + 1, self.index(last), |next| {
            let (item, place) = (self.get(&next), k.mutable(number(&next)));
            let floor = k.keep(self.segment(&next).map_or(first.clone(), |[start, _]| start.max(first)));
            let sinks = k.mutable(floor.lt(&*place));
            k.repeat_while(Val::clone(&sinks), || {
                let at = self.index(&place);
                let other = self.get(&(&at - 1));
                k.set(&sinks, (self.precedes)(k, &item, &other));
                k.when(Val::clone(&sinks), || {
                    self.put(&at, &other);
                    k.set(&place, &*place - 1_i64);
                    k.set(&sinks, floor.lt(&*place));
                });
            });
            self.put(&self.index(&place), &item);
        });
    }
}
