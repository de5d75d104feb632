//! A routine's steps as one kernel, with each row in the registers of its team.

use super::function::{call, digit, identity, precedes};
use super::histogram::increment;
use super::shop::{Crew, Shop, Store, Worker, constant};
use crate::collective::{Item, Precedes, Runs, Slice, Tile, current, digit_bits};
use crate::maths::convert;
use graph::{Collective, Order, Routine, Value};
use kernel::Val;
use std::cell::{OnceCell, RefCell};
use tensor::{DType, Expr, Result};

/// This member's elements of one value.
type Column = Vec<Val>;

struct Steps<'a> {
    w: &'a Worker<'a>,
    tile: Tile<'a>,
    positions: Vec<Expr>,
    /// The memory for exchanges, one for each size of word.
    spares: RefCell<Vec<Slice<'a>>>,
    counters: OnceCell<Slice<'a>>,
}

pub(super) fn run(shop: &Shop, routine: &Routine, operands: &[Value], results: &[Option<Store>]) -> Result<()> {
    let (rows, length) = (&shop.job.graph.shape(operands[0])[0], Expr::from(routine.length()));
    shop.launch("teams", rows, Crew { shares: true, ..Crew::of(routine.threads) }, |w| {
        let tile = Tile { team: w.team.clone(), chunks: routine.length() / w.team.size, lanes: 1 };
        let positions = (0..tile.items()).map(|item| tile.position(item)).collect();
        let loaded =
            tile.load(&length, &[], &|at, lanes| w.site.load_each(operands, &[w.unit.clone(), at.clone()], lanes));
        let (steps, mut values) =
            (Steps { w, tile, positions, spares: RefCell::default(), counters: OnceCell::new() }, transposed(&loaded));
        for (collective, own) in &routine.steps {
            let columns: Vec<_> = own.iter().map(|&number| values[number].clone()).collect();
            values.extend(steps.take(collective, &columns));
        }
        let wanted = results.iter().zip(&routine.results).filter_map(|(store, &number)| Some(((*store)?, number)));
        for (store, number) in wanted {
            let items = transposed(&values[number..=number]);
            let write =
                |at: &Expr, lanes: &_, item: &[Val]| store.write(w.site, &(&w.unit * &length + at), lanes, &item[0]);
            w.k.when(w.owns.clone(), || steps.tile.store(&length, &items, &write));
        }
    })
}

/// Turns items into columns, and back.
fn transposed(lines: &[Vec<Val>]) -> Vec<Vec<Val>> {
    (0..lines[0].len()).map(|at| lines.iter().map(|line| line[at].clone()).collect()).collect()
}

impl<'a> Steps<'a> {
    fn take(&self, collective: &Collective, columns: &[Column]) -> Vec<Column> {
        let (k, tile, items, size) = (self.w.k, &self.tile, transposed(columns), self.tile.size());
        let index = |position: Val| k.index_of(position, 0, size - 1);
        match collective {
            Collective::Map(function) => {
                transposed(&items.iter().map(|item| call(k, function, item)).collect::<Vec<_>>())
            }
            Collective::Reduce(combiner) => {
                transposed(&vec![tile.prefixes(combiner, &identity(combiner), &items).total; items.len()])
            }
            Collective::Scan { combiner, exclusive } => {
                let start = identity(combiner);
                let running = tile.running(combiner, &start, &tile.prefixes(combiner, &start, &items), &items);
                transposed(&running.iter().map(|both| both[usize::from(!exclusive)].clone()).collect::<Vec<_>>())
            }
            Collective::Sort(order @ Order::Key { bits, .. }) => self.sort_by_digits(order, *bits, columns),
            Collective::Sort(order) => self.sort_by_merging(order, &items),
            Collective::Gather => {
                let from: Vec<_> = columns[0].iter().map(|from| index(from.min(size as i64 - 1))).collect();
                vec![tile.exchange(&self.spare(&columns[1][0]), &columns[1], &self.positions, &from)]
            }
            Collective::Scatter => {
                vec![self.fill(&columns[1][0].like(0), &items, &|slice, at, item| slice.store(at, &item[1]))]
            }
            Collective::Histogram => {
                vec![self.fill(&constant(DType::U32, 0), &items, &|slice, at, _| increment(self.w, slice.at(at)))]
            }
        }
    }

    fn spare(&self, like: &Val) -> Slice<'a> {
        let mut spares = self.spares.borrow_mut();
        spares.iter().find(|slice| slice.holds(like.dtype())).cloned().unwrap_or_else(|| {
            spares.push(self.tile.team.slice(like.dtype(), self.tile.size()));
            spares[spares.len() - 1].clone()
        })
    }

    /// A row of zeros, after `change` at each item's first field, if that is a position.
    fn fill(&self, zero: &Val, items: &[Item], change: &dyn Fn(&Slice, Expr, &[Val])) -> Column {
        let (k, team, slice, size) = (self.w.k, &self.tile.team, self.spare(zero), self.tile.size());
        team.sync();
        self.positions.iter().for_each(|at| slice.store(at, zero));
        team.sync();
        for item in items {
            k.when(item[0].lt(size as i64), || change(&slice, k.index_of(item[0].clone(), 0, size - 1), item));
        }
        team.sync();
        self.positions.iter().map(|at| slice.load(at, zero.dtype())).collect()
    }

    /// The fields that decide an order, as they would be stored.
    fn stored(&self, order: &Order, item: &[Val]) -> Item {
        let types = order.function().input_dtypes().into_iter().take(order.fields());
        types.zip(item).map(|(dtype, field)| convert::encode(self.w.k, dtype, field)).collect()
    }

    fn sort_by_digits(&self, order: &Order, key_bits: u32, columns: &[Column]) -> Vec<Column> {
        let (k, tile, bits) = (self.w.k, &self.tile, digit_bits(self.tile.team.near()));
        let held: Vec<Vec<_>> =
            columns.iter().map(|column| column.iter().map(|x| k.mutable(x.clone())).collect()).collect();
        let columns = || held.iter().map(|column| current(column)).collect::<Vec<_>>();
        k.repeat(key_bits.div_ceil(bits) as usize, |pass| {
            let counters = self.counters.get_or_init(|| tile.team.counters());
            let digit_of = |item: &Item| digit(k, order, &self.stored(order, item), &pass, bits);
            let ranks = tile.rank(counters, &transposed(&columns()).iter().map(digit_of).collect::<Vec<_>>()).ranks;
            let to: Vec<_> = ranks.into_iter().map(|rank| k.index_of(rank, 0, tile.size() - 1)).collect();
            for (slots, column) in held.iter().zip(columns()) {
                let moved = tile.exchange(&self.spare(&column[0]), &column, &to, &self.positions);
                slots.iter().zip(moved).for_each(|(slot, value)| k.set(slot, value));
            }
        });
        columns()
    }

    fn sort_by_merging(&self, order: &Order, items: &[Item]) -> Vec<Column> {
        let precedes: Precedes = &|k, a, b| precedes(k, order, &self.stored(order, a), &self.stored(order, b));
        let types: Vec<_> = items[0].iter().map(Val::dtype).collect();
        let runs = Runs::new(&self.tile.team, self.tile.size(), &types, false, precedes);
        items.iter().zip(&self.positions).for_each(|(item, at)| runs.put(at, item));
        let sorted = runs.sort(&self.tile.size().into(), self.tile.items());
        transposed(&self.positions.iter().map(|at| runs.get(&(&sorted + at))).collect::<Vec<_>>())
    }
}
