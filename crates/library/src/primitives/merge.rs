//! Sorts segments by merging. Rows are segments of one length.
//!
//! All items are cut into tiles, whatever the segments, and a team sorts each tile's pieces of them. A segment that
//! touches several tiles then takes passes, which merge its pieces pairwise. It starts on the side from which its last
//! pass ends in the results, so nothing is copied, and no pass touches a segment that is finished. On a GPU the
//! [`short`](super::short) segments are sorted before, and tiles and passes that have no others are skipped.

use super::function::precedes;
use super::segments::{Cursor, Segments};
use super::shop::{Crew, Shop, Store, Worker, counter_for};
use super::short::{Marks, Short, is_short};
use super::sort::Sorting;
use crate::collective::{Item, Pair, Precedes, Runs, word_for};
use crate::maths::convert;
use kernel::{Lanes, Val};
use std::fmt;
use tensor::{DType, Expr, Result, Var};

/// The items of a GPU's thread, which are odd so that neighbours use different banks.
const RUN: usize = 7;
const CPU_RUN: usize = 6;
const CPU_TILE: usize = CPU_RUN << 10;
/// A CPU takes shorter rows several to a tile.
const LEAST_LONE_ROW: i64 = 16;
/// What the first kernel of a pass tells the second of each piece.
const NOTES: usize = 6;

#[derive(Clone, Copy)]
pub(super) struct Config {
    threads: usize,
    run: usize,
    capacity: usize,
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "merge_t{}_n{}", self.threads, self.capacity)
    }
}

pub(super) fn candidates(shop: &Shop, sorting: &Sorting) -> Vec<Config> {
    if shop.gpu.is_none() {
        return [CPU_TILE, CPU_RUN << 4].map(|capacity| Config { threads: 1, run: CPU_RUN, capacity }).into();
    }
    let bytes = 4 + sorting.types.iter().map(|&dtype| 2 * word_for(dtype).size()).sum::<usize>();
    // Items of many fields take shorter runs.
    let fits = |&(threads, run): &(usize, usize)| run == 1 || shop.fits(threads, 2, threads * run * bytes + 64);
    let mut shapes: Vec<_> = [256, 512, 128, 64].map(|threads| (threads, RUN)).into_iter().filter(fits).collect();
    if shapes.is_empty() {
        shapes.extend([(64, 3), (64, 1)].into_iter().find(fits));
    }
    // The smallest tile that holds a whole row comes first.
    shapes.sort_by_key(
        |&(threads, run)| if (threads * run) as i64 >= sorting.length.usual() { threads } else { usize::MAX },
    );
    shapes.into_iter().map(|(threads, run)| Config { threads, run, capacity: threads * run }).collect()
}

struct Merge<'a> {
    sorting: &'a Sorting<'a>,
    segments: Option<&'a Segments>,
    config: Config,
    /// The items of a tile.
    span: usize,
    total: Expr,
    /// Given if the short segments are sorted already.
    marks: Option<Marks>,
}

pub(super) fn sort(shop: &Shop, sorting: &Sorting, segments: Option<&Segments>, config: Config) -> Result<()> {
    let (total, length, capacity) = (sorting.total(), sorting.length, config.capacity as i64);
    let short = length.as_const().filter(|length| (1..=capacity).contains(length));
    let is_lone = |length: i64| sorting.rows.is(1) || shop.gpu.is_none() && length >= LEAST_LONE_ROW;
    let span = short.map_or(capacity, |length| if is_lone(length) { length } else { capacity / length * length });
    let counted = segments.map(|segments| Short { sorting, segments, threads: config.threads, span: span as usize });
    let marks = counted.map_or(Ok(None), |counted| counted.sort(shop))?;
    let merge = Merge { sorting, segments, config, span: span as usize, total, marks };
    // The most tiles that a segment touches.
    let reach = match short {
        Some(_) => Expr::ONE,
        None => merge.tiles().at_most((length - 1).ceil_div(span) + i64::from(!sorting.rows.is(1)) + 1),
    };
    let most = reach.range().1.min(length.range().1.min(1 << 40) / span + 2);
    let widths: Vec<i64> = (0..).map(|pass| 1 << pass).take_while(|&width| width < most).collect();
    let Some(&widest) = widths.last() else { return merge.sort_tiles(shop, None) };

    let sides = sorting.sides(shop);
    merge.sort_tiles(shop, Some(&sides))?;
    let symbol = Var::symbol("tiles in a run", 1, 1, widest.max(2));
    let (width, all) = (Expr::from(&symbol), merge.tiles() * merge.pieces());
    let (notes, units) =
        (shop.temporary(counter_for(&merge.total), &all * NOTES), all * (reach - &width).at_least(0).at_most(1));
    shop.for_values(&symbol, &widths, || {
        shop.for_each("split", &units, |w| {
            let is_needed = marks.map_or(Val::boolean(true), |marks| marks.pass_may_have_work(w, &width));
            w.k.when(is_needed, || merge.plan_piece(w, &sides, &width, notes));
        })?;
        // Most pieces may have nothing to do, and starting a block for each would take longer than skipping them.
        let grain = (units.usual() / (4 * shop.breadth())).clamp(1, 64);
        let is_needed = |w: &Worker| marks.map_or(Val::boolean(true), |marks| marks.pass_has_work(w, &width));
        shop.launch_if("merge", &units, Crew { grain, ..merge.crew() }, is_needed, |w| {
            merge.merge_piece(w, &sides, notes)
        })
    })
}

fn load(w: &Worker, sides: &[Vec<Store>; 2], is_second: &Val, at: &Expr) -> Item {
    let field = |(a, b): (&Store, &Store)| w.k.choose(is_second.clone(), || b.load(w.site, at), || a.load(w.site, at));
    sides[0].iter().zip(&sides[1]).map(field).collect()
}

fn store(w: &Worker, sides: &[Vec<Store>; 2], is_second: &Val, at: &Expr, item: &[Val]) {
    let write = |side: &[Store]| side.iter().zip(item).for_each(|(store, field)| store.store(w.site, at, field));
    w.k.branch(is_second.clone(), || write(&sides[1]), || write(&sides[0]));
}

impl Merge<'_> {
    fn tiles(&self) -> Expr {
        self.total.ceil_div(self.span)
    }

    /// Only a tile's first and last segments can go on in other tiles.
    fn pieces(&self) -> usize {
        if self.segments.is_none() && self.sorting.rows.is(1) { 1 } else { 2 }
    }

    fn crew(&self) -> Crew {
        Crew { resident: 2, ..Crew::of(self.config.threads) }
    }

    fn runs<'a>(&self, w: &Worker<'a>, is_segmented: bool, precedes: Precedes<'a>) -> Runs<'a> {
        let types: Vec<_> = self.sorting.types.iter().map(|&dtype| convert::stored_as(dtype)).collect();
        Runs::new(&w.team, self.span, &types, is_segmented, precedes)
    }

    /// The row of a position among all items, and its position there.
    fn locate(&self, w: &Worker, position: &Expr) -> (Expr, Expr) {
        let Sorting { rows, length, .. } = self.sorting;
        let row = if rows.is(1) { Expr::ZERO } else { w.k.keep_within(position.floor_div(*length), rows) };
        (row.clone(), w.k.keep_within(position - row * *length, length))
    }

    /// The start and the end of a position's segment.
    fn bounds(&self, w: &Worker, cursor: Option<&Cursor>, position: &Expr) -> [Expr; 2] {
        let by_row = || [0, 1].map(|next| (self.locate(w, position).0 + next) * self.sorting.length);
        cursor.map(|cursor| cursor.seek(position)).map_or_else(by_row, |segment| [segment.start, segment.end])
    }

    fn is_sorted(&self, segment: &[Expr; 2]) -> Val {
        self.marks.map_or(Val::boolean(false), |_| is_short(segment))
    }

    /// The first and the last tile of a segment.
    fn tiles_of(&self, w: &Worker, [start, end]: &[Expr; 2]) -> [Expr; 2] {
        [start, &(end - 1).at_least(0)].map(|position| w.k.keep_index(position.floor_div(self.span)))
    }

    /// Whether a segment lies on the second side while its runs have `width` tiles.
    fn is_on_second(&self, w: &Worker, segment: &[Expr; 2], width: &Expr) -> Val {
        let (k, [first, last]) = (w.k, self.tiles_of(w, segment));
        let (left, is_odd) =
            (k.mutable(Val::index((last - first).floor_div(width)).cast(DType::I32)), k.mutable(Val::boolean(false)));
        k.repeat_while(left.gt(0_i64), || {
            k.set(&left, &*left >> 1_i64);
            k.set(&is_odd, !&*is_odd);
        });
        Val::clone(&is_odd)
    }

    fn sort_tiles(&self, shop: &Shop, sides: Option<&[Vec<Store>; 2]>) -> Result<()> {
        let grain = match self.marks {
            Some(_) => (self.tiles().usual() / (4 * shop.breadth())).clamp(1, 8),
            None => shop.grain(&self.tiles(), 4 * self.span as i64),
        };
        let precedes: Precedes = &|k, a, b| precedes(k, self.sorting.order, a, b);
        let sort = |w: &Worker| {
            let (k, first) = (w.k, &w.unit * self.span);
            let count = match self.total.is_multiple_of(self.span as i64) {
                true => self.span.into(),
                false => k.index_of(Val::index((&self.total - &first).at_most(self.span)), 1, self.span),
            };
            let is_segmented =
                self.segments.is_some() || self.pieces() == 2 && !self.sorting.length.is(self.span as i64);
            let (runs, cursor) = (self.runs(w, is_segmented, precedes), || self.segments.map(|all| all.cursor(w)));
            w.spread(&count, self.span, |at| {
                let (row, position) = self.locate(w, &(&first + at));
                runs.put(at, &(self.sorting.source)(w, &row, &position, &Lanes::scalar(k)));
            });
            if is_segmented {
                let cursor = cursor();
                w.spread(&count, self.span, |at| {
                    let [start, end] = self.bounds(w, cursor.as_ref(), &(&first + at));
                    runs.put_segment(at, &(start - &first), &(end - &first));
                });
            }
            let sorted = runs.sort(&count, self.config.run);
            let Some(sides) = sides else {
                return w.spread(&count, self.span, |at| {
                    let fields = self.sorting.results.iter().zip(runs.get(&(&sorted + at)));
                    fields
                        .for_each(|(result, field)| result.iter().for_each(|to| to.store(w.site, &first + at, &field)));
                });
            };
            let cursor = cursor();
            let [head, tail] = [first.clone(), &first + &count - 1].map(|at| self.bounds(w, cursor.as_ref(), &at));
            let [head_moves, tail_moves] = [&head, &tail].map(|segment| self.is_on_second(w, segment, &Expr::ONE));
            w.spread(&count, self.span, |at| {
                let position = &first + at;
                let (in_head, in_tail) =
                    (Val::index_below(&position, &head[1]), !Val::index_below(&position, &tail[0]));
                let moves = &head_moves & &in_head | &tail_moves & &in_tail;
                k.when(!(self.is_sorted(&head) & in_head | self.is_sorted(&tail) & in_tail), || {
                    store(w, sides, &moves, &position, &runs.get(&(&sorted + at)));
                });
            });
        };
        shop.launch("tiles", &self.tiles(), Crew { grain, ..self.crew() }, |w| {
            w.k.when(self.marks.map_or(Val::boolean(true), |marks| marks.tile_has_long_segments(w, &w.unit)), || {
                sort(w)
            });
        })
    }

    /// Notes which items of two runs make up one piece of their merger.
    fn plan_piece(&self, w: &Worker, sides: &[Vec<Store>; 2], width: &Expr, notes: Store) {
        let (k, tile, is_tail) = (w.k, w.unit.floor_div(self.pieces()), w.unit.modulo(self.pieces()));
        let (first, end) = (&tile * self.span, ((&tile + 1) * self.span).at_most(&self.total));
        let position = k.keep_within(&first + (&end - &first - 1) * &is_tail, &self.total);
        let segment = self.bounds(w, self.segments.map(|all| all.cursor(w)).as_ref(), &position);
        let [first_tile, last_tile] = self.tiles_of(w, &segment);
        let is_own = Val::index_below(&is_tail, 1) | Val::index_below(&first, &segment[0]);
        let note = |which: usize, value: &Val| notes.store(w.site, &w.unit * NOTES + which, &value.cast(notes.dtype));
        let plan = || {
            self.marks.iter().for_each(|marks| marks.note_work(w, width));
            let within = |tile: Expr| {
                let position = (tile.at_most(&last_tile + 1) * self.span).at_least(&segment[0]).at_most(&segment[1]);
                k.keep(Val::index(position).cast(notes.dtype))
            };
            let base = k.keep_index(&first_tile + (&tile - &first_tile).floor_div(width * 2) * width * 2);
            let [start, middle, end] = [0, 1, 2].map(|runs| within(&base + width * runs));
            let (pair, is_second) = (Pair { start, middle, end }, self.is_on_second(w, &segment, width));
            let item = |at: &Val| load(w, sides, &is_second, &k.index_of(at.clone(), 0, &self.total - 1));
            let outputs = [0, 1].map(|next| within(&tile + next));
            let [left, left_end] = outputs
                .each_ref()
                .map(|at| pair.split(k, at, &|right, left| precedes(k, self.sorting.order, &item(right), &item(left))));
            let count = k.keep(&outputs[1] - &outputs[0]);
            let right = &pair.middle + (&outputs[0] - &left);
            // Both ends agree unless the comparison is no order.
            let least = k.keep((&count - (&pair.end - &right)).max(0_i64));
            let from_left = (left_end - &left).max(least).min(&count);
            [count, outputs[0].clone(), left, from_left, right, is_second]
                .iter()
                .enumerate()
                .for_each(|(which, x)| note(which, x));
        };
        let has_work = is_own & !self.is_sorted(&segment) & Val::index_below(width - 1, &last_tile - &first_tile);
        k.branch(has_work, plan, || note(0, &Val::index(0)));
    }

    fn merge_piece(&self, w: &Worker, sides: &[Vec<Store>; 2], notes: Store) {
        let (k, note) = (w.k, |which: usize| notes.load(w.site, &w.unit * NOTES + which));
        let precedes: Precedes = &|k, a, b| precedes(k, self.sorting.order, a, b);
        sides.iter().flatten().for_each(|store| _ = store.array(w.site, true));
        let (runs, count) = (self.runs(w, false, precedes), k.index_of(note(0), 0, self.span));
        k.when(Val::index_below(0, &count), || {
            let [target, left, right] = [1, 2, 4].map(|which| k.index_of(note(which), 0, &self.total));
            let (from_left, is_second) = (k.index_of(note(3), 0, self.span), k.keep(note(5).ne(0_i64)));
            w.spread(&count, self.span, |at| {
                let [a, b] = [&left + at, &right + at - &from_left].map(Val::index);
                let position = k.index_of(Val::index_below(at, &from_left).select(&a, b), 0, &self.total - 1);
                runs.put(at, &load(w, sides, &is_second, &position));
            });
            runs.merge(&from_left, &count, self.config.run);
            w.spread(&count, self.span, |at| {
                store(w, sides, &!&is_second, &(&target + at), &runs.get(&(at + self.span)))
            });
        });
    }
}
