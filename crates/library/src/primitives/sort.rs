//! Stable sorts, and the choice between sorting by digits and by merging.

use super::segments::Segments;
use super::shop::{Shop, Source, Store};
use super::{merge, radix};
use graph::Order;
use std::fmt;
use tensor::{DType, Expr, Result};

/// Rows of this many items for each 8 bits of their keys are sorted quicker by digits: on a GPU, and on a CPU.
const ITEMS_WORTH_DIGITS: [i64; 2] = [1 << 14, 1 << 9];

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

    /// With segments there is one row.
    pub(super) fn run_within(&self, shop: &Shop, segments: Option<&Segments>) -> Result<()> {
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
