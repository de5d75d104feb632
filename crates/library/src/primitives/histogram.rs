//! Counts the items of each part of a row into bins: in a team's memory if they fit there, and otherwise in the result.

use super::parts::Parts;
use super::shop::{Crew, Shop, Source, Store, Worker, constant};
use crate::collective::Tile;
use kernel::{Element, Instruction, Val};
use tensor::{DType, Expr, Result};

/// A part of no more items than this cannot overflow a `u32` count, even beside another.
const MOST_COUNTED: i64 = 1 << 31;
const MOST_SHARED_BINS: usize = 1 << 14;

/// The `u32` counts of `[rows, copies, bins]`. Unless the bins are too many for a GPU's block, each part has a copy.
pub(super) struct Counts {
    pub store: Store,
    copies: i64,
    bins: usize,
}

impl Counts {
    pub fn at(&self, row: &Expr, copy: &Expr, bin: &Expr) -> Expr {
        (row * self.copies + copy) * self.bins + bin
    }
}

/// The fewest parts whose counts cannot overflow.
fn least_parts(length: &Expr) -> i64 {
    (length.range().1 / MOST_COUNTED).min(1 << 8) + 1
}

/// Parts of about `worth` items or more, and at most `breadth` in all, which start at multiples of `step`.
pub(super) fn parts_for(rows: &Expr, length: &Expr, breadth: i64, worth: i64, step: usize) -> Parts {
    let count = (length.usual() / worth).min(breadth / rows.usual().max(1));
    Parts::new(rows, length, count.max(if length.usual() > 1 << 28 { least_parts(length) } else { 1 }), step)
}

/// Each of an item's `fields` is a `u32` bin, and counts unless it is past the last.
pub(super) fn count(shop: &Shop, parts: &Parts, bins: usize, fields: usize, source: Source) -> Result<Counts> {
    let threads = shop.gpu.map_or(1, |gpu| gpu.block_threads.min(512));
    let is_shared = bins <= MOST_SHARED_BINS && shop.fits(threads, 2, 4 * (bins + 1));
    let is_contended = !is_shared && shop.gpu.is_some();
    let copies = if is_contended { least_parts(&parts.length).min(parts.count) } else { parts.count };
    let length = &parts.rows * copies * bins;
    let counts = Counts { store: shop.temporary(DType::U32, &length), copies, bins };
    if !is_shared {
        shop.clear(&[(counts.store, length)])?;
    }
    let crew = Crew { resident: 2, grain: shop.grain(&parts.units(), parts.usual_items()), ..Crew::of(threads) };
    shop.launch("count", &parts.units(), crew, |w| {
        let (k, (row, part)) = (w.k, parts.place(w));
        let (chunks, lanes) = if k.is_gpu() { ((8 / fields).clamp(1, 4), 4) } else { (1, 1) };
        let (tile, copy) = (Tile { team: w.team.clone(), chunks, lanes }, part.modulo(copies));
        let (result, shared) =
            (counts.store.array(w.site, true), is_shared.then(|| w.team.slice(DType::U32, bins + 1)));
        if let Some(shared) = &shared {
            w.spread(&(bins + 1).into(), bins + 1, |bin| shared.store(bin, &constant(DType::U32, 0)));
            w.team.sync();
        }
        let nowhere = vec![constant(DType::U32, -1); fields];
        parts.rounds(&tile, &part, |first, count| {
            for bin in tile.load(count, &nowhere, &|at, lanes| source(w, &row, &(first + at), lanes)).concat() {
                // A spare counter for what lies outside costs less than a branch.
                let bin = k.index_of(bin.min(bins as i64), 0, bins);
                match &shared {
                    Some(shared) => increment(w, shared.at(bin)),
                    None => {
                        k.when(Val::index_below(&bin, bins), || increment(w, result.at(counts.at(&row, &copy, &bin))))
                    }
                }
            }
        });
        if let Some(shared) = &shared {
            w.team.sync();
            w.spread(&bins.into(), bins, |bin| {
                k.store(result, counts.at(&row, &copy, bin), shared.load(bin, DType::U32))
            });
        }
    })?;
    Ok(counts)
}

/// Adds one to a `u32` that the team's other members may be adding to.
pub(super) fn increment(w: &Worker, to: Element) {
    if w.k.is_gpu() {
        return w.k.issue(Instruction::AtomicAdd { into: None, to, value: constant(DType::U32, 1) });
    }
    w.k.store(to.array, &to.offset, w.k.load(to.array, &to.offset, 1) + 1_i64);
}

/// Writes each row's `i64` counts.
pub(super) fn histogram(
    shop: &Shop,
    rows: &Expr,
    length: &Expr,
    bins: usize,
    source: Source,
    result: Store,
) -> Result<()> {
    let (breadth, worth) = match shop.gpu {
        Some(_) => (shop.breadth() / 4, 1 << 13),
        None => (shop.breadth(), (4 * bins as i64).max(1 << 14)),
    };
    let counts = count(shop, &parts_for(rows, length, breadth, worth, 256), bins, 1, source)?;
    shop.for_each("join", &(rows * bins), |w| {
        let (row, bin, total) = (w.unit.floor_div(bins), w.unit.modulo(bins), w.k.mutable(Val::index(0)));
        w.k.repeat(counts.copies, |copy| {
            w.k.set(&total, &*total + counts.store.load(w.site, counts.at(&row, &copy, &bin)).cast(DType::I64));
        });
        result.store(w.site, &w.unit, &total);
    })
}
