//! Stable sorts, and the choice between sorting by digits and by merging.

use super::function::key;
use super::segments::Segments;
use super::shop::{Shop, Source, Store, Worker, counter_for};
use super::{merge, radix};
use crate::collective::Item;
use graph::Order;
use kernel::Lanes;
use std::fmt;
use std::ops::Range;
use tensor::{DType, Expr, Result};

/// Rows of this many items for each 8 bits of their keys are sorted quicker by digits: on a GPU, and on a CPU.
const ITEMS_WORTH_DIGITS: [i64; 2] = [1 << 14, 1 << 9];
/// The offsets, their hints, and the marks that short segments leave.
const SEGMENT_BUFFERS: usize = 3;

/// Like a [`Source`], for some of the fields.
type SomeFields<'a> = &'a dyn Fn(&Worker, Range<usize>, &Expr, &Expr, &Lanes) -> Item;

pub(crate) struct Sorting<'a> {
    pub rows: &'a Expr,
    pub length: &'a Expr,
    pub order: &'a Order,
    /// Of each field.
    pub types: &'a [DType],
    /// Gives the fields as they are stored.
    pub source: Source<'a>,
    /// For the fields that are wanted.
    pub results: &'a [Option<Store>],
}

enum Config {
    Radix(radix::Config),
    Merge(merge::Config),
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Radix(config) => config.fmt(f),
            Self::Merge(config) => config.fmt(f),
        }
    }
}

impl Sorting<'_> {
    pub fn run(&self, shop: &Shop) -> Result<()> {
        self.run_within(shop, None)
    }

    /// Where a kernel could not bind all its fields, it sorts positions with those that decide, and gathers afterwards.
    pub(super) fn run_on_fields(&self, shop: &Shop, segments: Option<&Segments>, load: SomeFields) -> Result<()> {
        let (count, deciding) = (self.types.len(), self.order.fields());
        // Each field has a source and two sides.
        let buffers = 3 * count + segments.map_or(0, |_| SEGMENT_BUFFERS);
        let fits = shop.gpu.and_then(|gpu| gpu.most_buffers).is_none_or(|most| buffers <= most);
        let (order, mut types) = match self.order {
            Order::Key { function, bits } if !fits => {
                (Order::by_word(function.output_dtypes()[0], *bits)?, function.output_dtypes())
            }
            comparison if !fits && deciding + 1 < count => (comparison.clone(), self.types[..deciding].to_vec()),
            _ => return self.run_within(shop, segments),
        };
        let positions = shop.temporary(counter_for(self.length), self.total());
        let results = [vec![None; types.len()], vec![Some(positions)]].concat();
        types.push(positions.dtype);
        let source: Source = &|w, row, at, lanes| {
            let mut item = load(w, 0..deciding, row, at, lanes);
            if let Order::Key { .. } = order {
                item = vec![key(w.k, self.order, &item)];
            }
            [item, vec![lanes.value(at).cast(positions.dtype)]].concat()
        };
        Sorting { order: &order, types: &types, source, results: &results, ..*self }.run_within(shop, segments)?;
        let mut wanted = self.results.iter().enumerate().filter_map(|(field, store)| Some((field, (*store)?)));
        wanted.try_for_each(|(field, store)| {
            shop.for_each("gather", &self.total(), |w| {
                let row = w.k.keep_within(w.unit.floor_div(self.length), self.rows);
                let at = w.k.index_of(positions.load(w.site, &w.unit), 0, self.length - 1);
                store.store(w.site, &w.unit, &load(w, field..field + 1, &row, &at, &Lanes::scalar(w.k))[0]);
            })
        })
    }

    /// With segments there is one row.
    fn run_within(&self, shop: &Shop, segments: Option<&Segments>) -> Result<()> {
        let mut candidates: Vec<_> = merge::candidates(shop, self).into_iter().map(Config::Merge).collect();
        if let (Order::Key { bits, .. }, None) = (self.order, segments) {
            let worth = ITEMS_WORTH_DIGITS[usize::from(shop.gpu.is_none())] * i64::from(bits.div_ceil(8));
            let place = if self.length.usual() >= worth { 0 } else { candidates.len() };
            let by_digits = (self.length.usual() >= 512).then(|| radix::candidates(shop, self));
            candidates.splice(place..place, by_digits.into_iter().flatten().map(Config::Radix));
        }
        match shop.choose(candidates) {
            Config::Radix(config) => radix::sort(shop, self, config),
            Config::Merge(config) => merge::sort(shop, self, segments, config),
        }
    }

    pub(super) fn total(&self) -> Expr {
        self.rows * self.length
    }

    /// Two sets of arrays for passes to go back and forth between. The first holds the results.
    pub(super) fn sides(&self, shop: &Shop) -> [Vec<Store>; 2] {
        let spare = |&dtype: &DType| shop.temporary(dtype, self.total());
        let last = self.results.iter().zip(self.types).map(|(result, dtype)| result.unwrap_or_else(|| spare(dtype)));
        [last.collect(), self.types.iter().map(spare).collect()]
    }
}
