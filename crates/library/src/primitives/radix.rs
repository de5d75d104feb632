//! Sorts by one digit of the keys after another, from the lowest.
//!
//! A pass must know where each tile's items of each digit go. Where blocks can wait for each other, one kernel counts the
//! digits of all passes, and a pass is a single sweep in which tiles look back. Elsewhere each pass first counts the
//! digits in every part of a row.

use super::function;
use super::histogram::{count, parts_for};
use super::look_back::Board;
use super::parts::Parts;
use super::shop::{Crew, Shop, Source, Store, Worker, constant, counter_for};
use super::sort::Sorting;
use super::sweep::{Output, Sweep};
use crate::collective::{Item, Slice, Tile, current, digit_bits, ranking_bytes, word_for};
use graph::{Order, Reduction};
use kernel::{Lanes, Val};
use std::fmt;
use std::ops::Range;
use tensor::{DType, Expr, Result, Var};

/// Threads, items of each, and blocks on a multiprocessor, best first.
const SHAPES: [(usize, usize, usize); 8] =
    [(256, 32, 2), (256, 28, 2), (256, 16, 2), (256, 8, 2), (128, 12, 2), (128, 4, 2), (256, 1, 1), (64, 2, 1)];
/// The words of keys that a thread can hold without spilling: alone, beside other fields, and in a loop over tiles.
const KEY_WORDS: [usize; 3] = [32, 28, 16];
const CPU_DIGIT_BITS: u32 = 8;

#[derive(Clone, Copy)]
pub(super) struct Config {
    looks_back: bool,
    threads: usize,
    items: usize,
    resident: usize,
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}_t{}_i{}", if self.looks_back { "onesweep" } else { "radix" }, self.threads, self.items)
    }
}

pub(super) fn candidates(shop: &Shop, sorting: &Sorting) -> Vec<Config> {
    if shop.gpu.is_none() {
        return vec![Config { looks_back: false, threads: 1, items: 1, resident: 1 }];
    }
    let (keys, others) = sorting.types.split_at(sorting.order.fields());
    let key_bytes: usize = keys.iter().map(|&dtype| word_for(dtype).size()).sum();
    let lacks =
        |word: &DType| [keys, others].map(|types| types.iter().any(|&own| word_for(own) == *word)) == [false, true];
    let staged =
        key_bytes + [DType::U32, DType::U64].iter().filter(|word| lacks(word)).map(|word| word.size()).sum::<usize>();
    let (near, radix) = (shop.subgroup(), 1 << digit_bits(shop.subgroup()));
    let mut shapes: Vec<_> = (SHAPES.into_iter())
        .filter(|&(threads, _, _)| threads >= radix)
        .filter(|&(threads, items, resident)| {
            let others = ranking_bytes(threads, near) + 5 * threads / near + 8 * radix + 128;
            shop.fits(threads, resident, threads * items * staged + others)
        })
        .collect();
    // Large tiles come last where they would leave multiprocessors idle.
    let wanted = (sorting.total().usual() / (shop.breadth() / 4)).max(2048);
    shapes.sort_by_key(|&(threads, items, _)| ((threads * items) as i64).max(wanted));
    let shaped = |looks_back| {
        shapes.iter().map(move |&(threads, items, resident)| Config { looks_back, threads, items, resident })
    };
    let fits = |config: &Config| {
        let words = KEY_WORDS[if config.looks_back { usize::from(!others.is_empty()) } else { 2 }];
        (!config.looks_back || shop.looks_back()) && config.items * key_bytes <= 4 * words
    };
    [true, false].into_iter().flat_map(shaped).filter(fits).collect()
}

struct Radix<'a> {
    sorting: &'a Sorting<'a>,
    config: Config,
    bits: u32,
    parts: Parts,
}

/// One digit's pass.
struct Pass<'a> {
    number: Expr,
    source: Source<'a>,
    targets: &'a [Option<Store>],
}

pub(super) fn sort(shop: &Shop, sorting: &Sorting, config: Config) -> Result<()> {
    let &Order::Key { bits: key_bits, .. } = sorting.order else { unreachable!("only keys have digits") };
    let (&Sorting { rows, length, .. }, tile) = (sorting, config.threads * config.items);
    let (bits, parts) = match shop.gpu {
        None => (CPU_DIGIT_BITS, parts_for(rows, length, shop.breadth(), 1 << 14, 64)),
        Some(_) if config.looks_back => {
            (digit_bits(shop.subgroup()), parts_for(rows, length, shop.breadth() / 4, 1 << 13, 256))
        }
        Some(_) => (digit_bits(shop.subgroup()), parts_for(rows, length, shop.breadth(), tile as i64, tile)),
    };
    let (radix, passes) = (Radix { sorting, config, bits, parts }, key_bits.div_ceil(bits) as usize);
    let prepared = config.looks_back.then(|| {
        let starts = radix.starts(shop, sorting.source, &(0..passes).map(Expr::from).collect::<Vec<_>>())?;
        let sizes = [&passes.into(), rows, &length.ceil_div(tile)];
        Ok((starts, Board::new(shop, Board::count_word(length), sizes, 1 << bits, &[])?))
    });
    let prepared = prepared.transpose()?;

    let sides = if passes > 1 { sorting.sides(shop) } else { Default::default() };
    let symbol = Var::symbol("digit of the pass", 0, 0, passes as i64 - 1);
    for number in 0..passes {
        let [from, to] = [0, 1].map(|later| &sides[(passes - number - later) % 2]);
        let earlier: Source = &|w, row, at, lanes| {
            from.iter().map(|store| lanes.load(w.k, store.array(w.site, false), &(row * length + at))).collect()
        };
        let between: Vec<_> = to.iter().copied().map(Some).collect();
        let pass = Pass {
            number: (&symbol).into(),
            source: if number == 0 { sorting.source } else { earlier },
            targets: if number + 1 == passes { sorting.results } else { &between },
        };
        shop.for_values(&symbol, &[number as i64], || match &prepared {
            Some((starts, board)) => radix.sweep_once(shop, &pass, *starts, passes, board),
            None => radix.sweep_parts(shop, &pass),
        })?;
    }
    Ok(())
}

impl Radix<'_> {
    fn size(&self) -> usize {
        1 << self.bits
    }

    fn digit(&self, w: &Worker, item: &[Val], pass: &Expr) -> Val {
        function::digit(w.k, self.sorting.order, item, pass, self.bits)
    }

    /// Where the items of each row, pass, digit and part start, in that order.
    fn starts(&self, shop: &Shop, source: Source, passes: &[Expr]) -> Result<Store> {
        let (size, parts, dtype) = (self.size(), self.parts.count, counter_for(self.sorting.length));
        let counts = count(shop, &self.parts, passes.len() * size, passes.len(), &|w, row, at, lanes| {
            let item = source(w, row, at, lanes);
            passes.iter().enumerate().map(|(nth, pass)| self.digit(w, &item, pass) + (nth * size) as i64).collect()
        })?;
        let (rows, length) = (self.sorting.rows * passes.len(), Expr::from(parts) * size);
        let starts = shop.temporary(dtype, &rows * &length);
        Sweep {
            rows: &rows,
            length: &length,
            operator: &Reduction::Sum,
            identity: &[constant(dtype, 0)],
            is_exact: true,
            source: &|w, row, at, lanes| {
                let bin = row.modulo(passes.len()) * size + at.floor_div(parts);
                let place = counts.at(&row.floor_div(passes.len()), &at.modulo(parts), &bin);
                vec![counts.store.read(w.site, &place, lanes).cast(dtype)]
            },
            output: Output::Running {
                exclusive: true,
                sink: &|w, row, at, lanes, item| starts.write(w.site, &(row * &length + at), lanes, &item[0]),
            },
        }
        .run(shop)?;
        Ok(starts)
    }

    fn crew(&self) -> Crew {
        Crew { resident: self.config.resident, ..Crew::of(self.config.threads) }
    }

    fn tile<'a>(&self, w: &Worker<'a>) -> Tile<'a> {
        Tile { team: w.team.clone(), chunks: self.config.items, lanes: 1 }
    }

    fn sweep_once(&self, shop: &Shop, pass: &Pass, starts: Store, passes: usize, board: &Board) -> Result<()> {
        shop.launch("scatter", &board.units(), self.crew(), |w| {
            let (turn, tile) = (board.draw(w, &pass.number), self.tile(w));
            let first = &turn.tile * tile.size();
            let count = tile.count(&(self.sorting.length - &first));
            let before = |digit: &Expr, own: &Val| {
                let place = ((&turn.row * passes + &pass.number) * self.size() + digit) * self.parts.count;
                turn.sum_before(digit, own, || starts.load(w.site, place))
            };
            self.scatter(w, pass, [&turn.row, &first, &count], &|digit, own| turn.post_count(digit, own), &before);
        })
    }

    fn sweep_parts(&self, shop: &Shop, pass: &Pass) -> Result<()> {
        let (parts, starts) = (&self.parts, self.starts(shop, pass.source, std::slice::from_ref(&pass.number))?);
        let crew = Crew { grain: shop.grain(&parts.units(), parts.usual_items()), ..self.crew() };
        shop.launch("scatter", &parts.units(), crew, |w| {
            let (k, tile, (row, part), size) = (w.k, self.tile(w), parts.place(w), self.size());
            let start = |digit: &Expr| starts.load(w.site, (&row * size + digit) * parts.count + &part);
            if w.team.size == 1 {
                let next = w.team.slice(starts.dtype, size);
                k.repeat(size, |digit| next.store(&digit, &start(&digit)));
                return parts.rounds(&tile, &part, |at, _| self.place_one(w, pass, &next, &row, at));
            }
            let next = k.mutable(start(&w.team.rank().modulo(size)));
            let before = |_: &Expr, own: &Val| {
                let before = k.keep(Val::clone(&next));
                k.set(&next, &before + own);
                before
            };
            parts.rounds(&tile, &part, |first, count| self.scatter(w, pass, [&row, first, count], &|_, _| {}, &before));
        })
    }

    /// A lone thread needs no ranks: it puts each item at its digit's `next` place.
    fn place_one(&self, w: &Worker, pass: &Pass, next: &Slice, row: &Expr, at: &Expr) {
        let (k, length) = (w.k, self.sorting.length);
        let item = (pass.source)(w, row, at, &Lanes::scalar(k));
        let digit = k.index_of(self.digit(w, &item, &pass.number), 0, self.size() - 1);
        let place = next.load(&digit, counter_for(length));
        next.store(digit, &(&place + 1_i64));
        let place = row * length + k.index_of(place, 0, length - 1);
        for (store, field) in pass.targets.iter().zip(&item).filter_map(|(store, field)| Some(((*store)?, field))) {
            store.store(w.site, &place, field);
            k.prefetch(store.array(w.site, true), &place + 64 / store.dtype.size());
        }
    }

    /// Moves a tile. It is put in the order of its digits first, so that its stores coalesce.
    ///
    /// A thread for each digit is given the tile's count of it: early to `announce`, then to learn the count `before`.
    fn scatter(
        &self,
        w: &Worker,
        pass: &Pass,
        [row, first, count]: [&Expr; 3],
        announce: &dyn Fn(&Expr, &Val),
        before: &dyn Fn(&Expr, &Val) -> Val,
    ) {
        let (k, team, tile, size) = (w.k, &w.team, self.tile(w), self.size());
        let (length, deciding) = (self.sorting.length, self.sorting.order.fields());
        let dtype = counter_for(length);
        let load = |fields: Range<usize>| -> Vec<Item> {
            tile.load(count, &[], &|at, lanes| (pass.source)(w, row, &(first + at), lanes)[fields.clone()].to_vec())
        };
        let keys = load(0..deciding);
        let digits: Vec<_> = keys.iter().map(|key| k.mutable(self.digit(w, key, &pass.number))).collect();
        // The places past the row's end take the last digit, and so the last ranks.
        k.when(Val::index_below(count, tile.size()), || {
            for (item, digit) in digits.iter().enumerate() {
                k.set(digit, Val::index_below(tile.position(item), count).select(digit, size as i64 - 1));
            }
        });
        let ranking = tile.rank(&team.counters(), &current(&digits));
        let ranks: Vec<_> = ranking.ranks.iter().map(|rank| k.index_of(rank.clone(), 0, tile.size() - 1)).collect();

        let (own, has_digit) = (team.rank().modulo(size), Val::index_below(team.rank(), size));
        let [start, next] = [own.clone(), (&own + 1).at_most(size - 1)].map(|digit| ranking.start(digit).cast(dtype));
        let total = k.keep(Val::index_below(&own, size - 1).select(&next, Val::index(count).cast(dtype)) - &start);
        k.when(has_digit.clone(), || announce(&own, &total));
        let mut staging: Vec<_> = keys[0].iter().map(|field| team.slice(field.dtype(), tile.size())).collect();
        for (key, rank) in keys.iter().zip(&ranks) {
            staging.iter().zip(key).for_each(|(slice, field)| slice.store(rank, field));
        }
        let shifts = team.slice(dtype, size);
        k.when(has_digit, || shifts.store(&own, &(before(&own, &total) - start)));
        team.sync();

        let places: Vec<_> = (0..tile.items()).map(|item| team.rank() + item * team.size).collect();
        let sorted_key =
            |at: &Expr| staging.iter().zip(&keys[0]).map(|(slice, like)| slice.load(at, like.dtype())).collect();
        let sorted: Vec<Item> = places.iter().map(sorted_key).collect();
        let target = |(key, at): (&Item, &Expr)| {
            let shift = shifts.load(k.index_of(self.digit(w, key, &pass.number), 0, size - 1), dtype);
            row * length + k.index_of(shift + Val::index(at).cast(dtype), 0, length + tile.size())
        };
        let targets: Vec<_> = sorted.iter().zip(&places).map(target).collect();
        let write = |store: Store, values: &[Val]| {
            let all = |count: &Expr| {
                for ((value, target), at) in values.iter().zip(&targets).zip(&places) {
                    k.when(Val::index_below(at, count), || store.store(w.site, target, value));
                }
            };
            k.branch(Val::index_below(tile.size() - 1, count), || all(&tile.size().into()), || all(count));
        };
        for (field, store) in pass.targets.iter().enumerate().filter_map(|(field, store)| Some((field, (*store)?))) {
            if field < deciding {
                write(store, &sorted.iter().map(|key| key[field].clone()).collect::<Vec<_>>());
                continue;
            }
            let values = load(field..field + 1).concat();
            let through = staging.iter().position(|slice| slice.holds(store.dtype)).unwrap_or_else(|| {
                staging.push(team.slice(store.dtype, tile.size()));
                staging.len() - 1
            });
            write(store, &tile.exchange(&staging[through], &values, &ranks, &places));
        }
    }
}
