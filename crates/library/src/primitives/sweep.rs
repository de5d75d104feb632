//! Combines a row's items from left to right, for scans, reductions and compactions.
//!
//! A team takes a whole row, tile by tile. Where the rows are too few for that, a team takes each tile and looks back at
//! the others; or, if blocks cannot wait for each other, the rows are cut into parts whose totals are found and scanned
//! first. In every form the grouping is fixed, so floats repeat.

use super::look_back::Board;
use super::parts::Parts;
use super::segments::{Cursor, Segment, Segments};
use super::shop::{Crew, Shop, Source, Store, Worker};
use crate::ceil_div;
use crate::collective::{Item, Operator, Tile, current, word_for};
use crate::maths::convert;
use hardware::Gpu;
use kernel::{Lanes, Val};
use std::fmt;
use tensor::{DType, Expr, Result};

/// A second kernel costs a GPU about as much as a team spends on this many items, and a CPU on the other number.
const ITEMS_WORTH_A_KERNEL: [i64; 2] = [1 << 13, 1 << 16];
/// Threads, runs of each, and blocks on a multiprocessor, best first. A run is [`LANES`] items.
const SHAPES: [(usize, usize, usize); 9] = [
    (256, 16, 2),
    (256, 8, 4),
    (512, 8, 2),
    (256, 8, 2),
    (256, 4, 4),
    (256, 4, 2),
    (256, 2, 4),
    (256, 1, 4),
    (64, 1, 1),
];
const LANES: usize = 4;

/// Takes the fields for a position of a row.
pub(super) type Sink<'a> = &'a dyn Fn(&Worker, &Expr, &Expr, &Lanes, &[Val]);

/// Takes a row, whether a part is its last, and the combination through the part.
type Finish<'a> = &'a dyn Fn(&Worker, &Expr, &Val, &[Val]);

#[derive(Clone, Copy)]
pub(super) enum Output<'a> {
    /// At each position, the combination up to it or before it.
    Running { exclusive: bool, sink: Sink<'a> },
    /// At position 0.
    Total(Sink<'a>),
    /// The first field is 1 in the items to keep, and 0 in the others. Their later fields are packed together: the
    /// combinations up to them, then those that the operator does not take, which come as they are stored.
    Kept { count: Option<Store>, fields: &'a [Option<Store>] },
    /// The total of each segment that has items, at its number. The sweep supplies the first field, which marks starts.
    Segments(&'a Segments, Sink<'a>),
}

#[derive(Clone, Copy)]
pub(super) struct Sweep<'a> {
    pub rows: &'a Expr,
    pub length: &'a Expr,
    pub operator: &'a dyn Operator,
    pub identity: &'a [Val],
    /// Whether the grouping cannot change a bit of the results.
    pub is_exact: bool,
    pub source: Source<'a>,
    pub output: Output<'a>,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Parts(i64),
    LookBack,
}

#[derive(Clone, Copy)]
struct Config {
    form: Form,
    threads: usize,
    chunks: usize,
    resident: usize,
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let form = match self.form {
            Form::Parts(1) => "rows",
            Form::Parts(_) => "parts",
            Form::LookBack => "lookback",
        };
        write!(f, "{form}_t{}_c{}_r{}", self.threads, self.chunks, self.resident)
    }
}

/// A tile's place in a row.
struct Span<'a> {
    row: &'a Expr,
    first: &'a Expr,
    count: &'a Expr,
}

impl Sweep<'_> {
    pub fn run(&self, shop: &Shop) -> Result<()> {
        let config = shop.choose(self.candidates(shop));
        match config.form {
            Form::LookBack => self.looking_back(shop, config),
            Form::Parts(1) => self.in_parts(shop, config, None),
            Form::Parts(parts) => self.in_passes(shop, config, parts),
        }
    }

    fn candidates(&self, shop: &Shop) -> Vec<Config> {
        let (rows, length) = (self.rows.usual().max(1), self.length.usual());
        let worth = ITEMS_WORTH_A_KERNEL[usize::from(shop.gpu.is_none())];
        let parts = (shop.breadth() / rows).min(4 * length / worth);
        let whole = self.whole_rows(shop, length);
        if parts < 4 {
            return vec![whole];
        }
        if shop.gpu.is_none() {
            return vec![Config { form: Form::Parts(parts), ..whole }, whole];
        }
        let words = |dtype: DType| word_for(dtype).size() / 4;
        let staged: usize = match self.output {
            Output::Kept { fields, .. } => fields.iter().flatten().map(|store| words(store.dtype)).sum(),
            _ => 0,
        };
        let held = match self.output {
            Output::Segments(..) => 2 + Board::words_for(self.identity),
            // A count is only a flag until it is scanned.
            _ => Board::words_for(self.identity).max(staged),
        };
        let mut shapes: Vec<_> = (SHAPES.into_iter())
            // The items may take half of the registers.
            .filter(|&(threads, chunks, resident)| {
                chunks == 1 || 2 * threads * resident * chunks * LANES * held <= Gpu::REGISTERS
            })
            .filter(|&(threads, chunks, resident)| {
                let partials = threads / shop.subgroup() * 5 * Board::words_for(self.identity);
                shop.fits(threads, resident, partials + threads * chunks * LANES * 4 * staged + 256)
            })
            .collect();
        // Large tiles come last where they would leave multiprocessors idle.
        let wanted = (rows.saturating_mul(length) / (shop.breadth() / 4)).max(256 * LANES as i64);
        shapes.sort_by_key(|&(threads, chunks, _)| ((threads * chunks * LANES) as i64).max(wanted));
        let looks_back = shop.looks_back() && !matches!(self.output, Output::Total(_));
        let forms = [Form::LookBack, Form::Parts(parts)].into_iter().skip((!looks_back).into());
        let shaped =
            |form| shapes.iter().map(move |&(threads, chunks, resident)| Config { form, threads, chunks, resident });
        forms.flat_map(shaped).chain([whole]).collect()
    }

    fn whole_rows(&self, shop: &Shop, length: i64) -> Config {
        let most = if matches!(self.output, Output::Kept { .. }) { 128 } else { 256 };
        let wanted = (ceil_div(length, LANES as i64).clamp(1, most) as usize).next_power_of_two();
        Config { form: Form::Parts(1), threads: if shop.gpu.is_some() { wanted } else { 1 }, chunks: 1, resident: 1 }
    }

    fn tile<'a>(w: &Worker<'a>, config: Config) -> Tile<'a> {
        Tile { team: w.team.clone(), chunks: config.chunks, lanes: if w.k.is_gpu() { LANES } else { 1 } }
    }

    fn looking_back(&self, shop: &Shop, config: Config) -> Result<()> {
        let tiles = self.length.ceil_div(config.threads * config.chunks * LANES);
        let count = if let Output::Kept { count, .. } = self.output { count } else { None };
        let words = Board::words_for(self.identity);
        let board = Board::new(shop, DType::U64, [&Expr::ONE, self.rows, &tiles], words, count.as_slice())?;
        shop.launch("sweep", &board.units(), Crew { resident: config.resident, ..Crew::of(config.threads) }, |w| {
            let (turn, tile) = (board.draw(w, &Expr::ZERO), Self::tile(w, config));
            let first = &(&turn.tile * tile.size());
            let span = Span { row: &turn.row, first, count: &tile.count(&(self.length - first)) };
            let start = |total: &[Val]| turn.prefix(self.operator, self.identity, self.is_exact, total);
            let through = self.round(w, &tile, &span, self.cursor(w).as_ref(), true, &start);
            self.finish(w, &turn.row, &Val::index_below(&tiles - 2, &turn.tile), &through);
        })
    }

    fn in_passes(&self, shop: &Shop, config: Config, parts: i64) -> Result<()> {
        let stores = || self.identity.iter().map(|field| shop.temporary(field.dtype(), self.rows * parts)).collect();
        let totals: Vec<Store> = stores();
        self.each_part(shop, "totals", config, None, false, &|w, _, _, total| {
            let write = |(store, field): (&Store, &Val)| store.write(w.site, &w.unit, &Lanes::scalar(w.k), field);
            w.k.when(w.team.leads(), || totals.iter().zip(total).for_each(write));
        })?;
        let source: Source =
            &|w, row, at, lanes| totals.iter().map(|store| store.read(w.site, &(row * parts + at), lanes)).collect();
        let of_parts = Sweep { length: &parts.into(), source, ..*self };
        if matches!(self.output, Output::Total(_)) {
            return of_parts.in_parts(shop, of_parts.whole_rows(shop, parts), None);
        }
        let starts: Vec<Store> = stores();
        let sink: Sink = &|w, row, at, lanes, item| {
            starts.iter().zip(item).for_each(|(store, field)| store.write(w.site, &(row * parts + at), lanes, field));
        };
        let of_parts = Sweep { output: Output::Running { exclusive: true, sink }, ..of_parts };
        of_parts.in_parts(shop, of_parts.whole_rows(shop, parts), None)?;
        self.in_parts(shop, config, Some(&starts))
    }

    fn in_parts(&self, shop: &Shop, config: Config, starts: Option<&[Store]>) -> Result<()> {
        let emits = !matches!(self.output, Output::Total(_));
        self.each_part(shop, "sweep", config, starts, emits, &|w, row, is_last, total| {
            self.finish(w, row, is_last, total)
        })
    }

    fn each_part(
        &self,
        shop: &Shop,
        phase: &str,
        config: Config,
        starts: Option<&[Store]>,
        emits: bool,
        finish: Finish,
    ) -> Result<()> {
        let count = if let Form::Parts(count) = config.form { count } else { 1 };
        let parts = Parts::new(self.rows, self.length, count, 64 * LANES);
        let grain = shop.grain(&parts.units(), self.length.usual() / count);
        let crew = Crew { threads: config.threads, resident: config.resident, shares: count == 1, grain };
        shop.launch(phase, &parts.units(), crew, |w| {
            let (k, tile, (row, part), cursor) = (w.k, Self::tile(w, config), parts.place(w), self.cursor(w));
            let read = |store: &Store| store.read(w.site, &w.unit, &Lanes::scalar(k));
            let start = starts.map_or(self.identity.to_vec(), |starts| starts.iter().map(read).collect());
            let carry: Vec<_> = start.into_iter().map(|field| k.mutable(field)).collect();
            parts.rounds(&tile, &part, |first, count| {
                let start = |_: &[Val]| carry.iter().map(|field| k.keep(Val::clone(field))).collect();
                let through = self.round(w, &tile, &Span { row: &row, first, count }, cursor.as_ref(), emits, &start);
                carry.iter().zip(through).for_each(|(field, value)| k.set(field, value));
            });
            finish(w, &row, &Val::index_below(count - 2, part), &current(&carry));
        })
    }

    fn cursor<'a>(&'a self, w: &'a Worker<'a>) -> Option<Cursor<'a>> {
        if let Output::Segments(segments, _) = self.output { Some(segments.cursor(w)) } else { None }
    }

    fn finish(&self, w: &Worker, row: &Expr, is_last: &Val, total: &[Val]) {
        w.k.when(is_last & w.team.leads() & &w.owns, || match self.output {
            Output::Total(sink) => sink(w, row, &Expr::ZERO, &Lanes::scalar(w.k), total),
            Output::Kept { count: Some(count), .. } => count.store(w.site, 0, &total[0].cast(DType::I64)),
            _ => {}
        });
    }

    /// Takes one tile. `start` turns its total into the combination before it. Gives the combination through it.
    fn round(
        &self,
        w: &Worker,
        tile: &Tile,
        span: &Span,
        cursor: Option<&Cursor>,
        emits: bool,
        start: &dyn Fn(&[Val]) -> Item,
    ) -> Item {
        let (k, &Span { row, first, count }) = (w.k, span);
        let fills = &self.identity[cursor.is_some().into()..];
        let mut items = tile.load(count, fills, &|at, lanes| (self.source)(w, row, &(first + at), lanes));
        // For each item, its segment's number and whether it is that segment's last.
        let mut tails = Vec::new();
        for (number, item) in items.iter_mut().enumerate() {
            let Some(cursor) = cursor else { break };
            let (inside, at) =
                (Val::index_below(tile.position(number), count), first + tile.position(number).at_most(count - 1));
            let Segment { number, start, end } = cursor.seek(&at);
            item.insert(0, k.keep(&inside & !Val::index_below(start, &at)));
            tails.push((number, k.keep(inside & Val::index_below(end, at + 2))));
        }
        let prefixes = tile.prefixes(self.operator, self.identity, &items);
        let start = start(&prefixes.total);
        let running = || tile.running(self.operator, &start, &prefixes, &items);
        match self.output {
            _ if !emits => {}
            Output::Total(_) => {}
            Output::Running { exclusive, sink } => k.when(w.owns.clone(), || {
                let results: Vec<_> =
                    running().into_iter().map(|[before, through]| if exclusive { before } else { through }).collect();
                tile.store(count, &results, &|at, lanes, item| sink(w, row, &(first + at), lanes, item));
            }),
            Output::Segments(_, sink) => {
                for ([_, through], (segment, is_last)) in running().iter().zip(tails) {
                    k.when(is_last & &w.owns, || sink(w, row, &segment, &Lanes::scalar(k), &through[1..]));
                }
            }
            Output::Kept { fields, .. } => {
                self.pack(w, tile, fields, [&start[0], &prefixes.total[0]], &items, &running())
            }
        }
        self.operator.combine_items(k, &start, &prefixes.total)
    }

    /// Writes the tile's `kept` items from position `base` on. A team gathers them first, so that its stores coalesce.
    fn pack(
        &self,
        w: &Worker,
        tile: &Tile,
        fields: &[Option<Store>],
        [base, kept]: [&Val; 2],
        items: &[Item],
        running: &[[Item; 2]],
    ) {
        let (k, team) = (w.k, &w.team);
        let wanted = fields.iter().enumerate().filter_map(|(field, store)| Some((field + 1, (*store)?)));
        let staged: Vec<_> = wanted
            .map(|(field, store)| (field, store, (team.size > 1).then(|| team.slice(store.dtype, tile.size()))))
            .collect();
        for (item, [before, through]) in items.iter().zip(running) {
            k.when(item[0].ne(0_i64), || {
                for (field, store, slice) in &staged {
                    let value = through
                        .get(*field)
                        .map_or_else(|| item[*field].clone(), |x| convert::encode(k, store.dtype, x));
                    match slice {
                        Some(slice) => slice.store(k.index_of(&before[0] - base, 0, tile.size() - 1), &value),
                        None => k.when(w.owns.clone(), || {
                            store.store(w.site, k.index_of(before[0].clone(), 0, self.length - 1), &value)
                        }),
                    }
                }
            });
        }
        if team.size == 1 {
            return;
        }
        team.sync();
        let (base, kept) = (k.index_of(base.clone(), 0, self.length), w.owns.select(kept, 0_i64));
        w.spread(&k.index_of(kept, 0, tile.size()), tile.size(), |at| {
            for (_, store, slice) in &staged {
                slice.iter().for_each(|slice| {
                    store.store(w.site, &base + at, &slice.load(at, convert::stored_as(store.dtype)))
                });
            }
        });
    }
}
