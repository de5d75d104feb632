//! The parallel primitives that users call. There is no kernel in this crate: each becomes a small graph, mostly one
//! [`graph::Primitive`] with what feeds it, which the ordinary pipeline compiles.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod counting;
mod draft;
mod moving;
mod reducing;

use custom::{Combine, Function, Order, Term};
use draft::Draft;
pub use draft::{Call, MOST_ITEMS};
use graph::Value;
use std::fmt;
use std::sync::Arc;
use tensor::Result;

type Build = dyn Fn(&mut Draft) -> Result<Vec<Value>> + Send + Sync;

/// An operation on whole arrays, for any types and lengths.
///
/// An *item* is one element from each of several arrays of one length, its *fields*. *Offsets* are integers, one more
/// than there are segments, which ascend from 0 to the number of items. Each constructor names the inputs, then after
/// an arrow the outputs. Counts and positions are `i64`.
#[derive(Clone)]
pub struct Primitive {
    name: &'static str,
    /// What the inputs before the fields are called.
    leading: &'static [&'static str],
    transforms: Vec<Function>,
    build: Arc<Build>,
}

impl Primitive {
    fn new(
        name: &'static str,
        leading: &'static [&'static str],
        build: impl Fn(&mut Draft) -> Result<Vec<Value>> + Send + Sync + 'static,
    ) -> Self {
        Self { name, leading, transforms: Vec::new(), build: Arc::new(build) }
    }

    /// Replaces the first `N` fields by `M` others as they are read. They never lie in memory.
    #[must_use]
    pub fn transformed<const N: usize, const M: usize>(
        self,
        transform: impl for<'d> Fn([Term<'d>; N]) -> [Term<'d>; M] + Send + Sync + 'static,
    ) -> Self {
        self.transformed_by(Function::of_one(transform))
    }

    #[doc(hidden)]
    #[must_use]
    pub fn transformed_by(mut self, transform: Function) -> Self {
        self.transforms.push(transform);
        self
    }

    /// Fields → the combination of all items, without axes.
    pub fn reduce(combine: Combine) -> Self {
        Self::new("reduce", &[], move |d| d.reduce(&combine))
    }

    /// A field → the element that an ascending sort would put first, and its position. That is −1 if there is none.
    pub fn arg_min() -> Self {
        Self::new("arg_min", &[], |d| d.best(false))
    }

    /// The same for a descending sort, so a NaN wins.
    pub fn arg_max() -> Self {
        Self::new("arg_max", &[], |d| d.best(true))
    }

    /// Keys, fields → the count of runs of equal keys, each run's last key, and the combination of its items.
    pub fn reduce_by_key(combine: Combine) -> Self {
        Self::new("reduce_by_key", &["keys"], move |d| {
            d.keys().and_then(|keys| d.reduce_runs(keys, &combine, &d.fields.clone()))
        })
    }

    /// Offsets, fields → the combination of each segment's items.
    pub fn reduce_segments(combine: Combine) -> Self {
        Self::new("reduce_segments", &["offsets"], move |d| d.reduce_segments(&combine, &d.fields.clone()))
    }

    /// Fields → the combination up to each item.
    pub fn inclusive_scan(combine: Combine) -> Self {
        Self::new("inclusive_scan", &[], move |d| d.scan(&combine, false))
    }

    /// Fields → the combination before each item.
    pub fn exclusive_scan(combine: Combine) -> Self {
        Self::new("exclusive_scan", &[], move |d| d.scan(&combine, true))
    }

    /// Keys, fields → an inclusive scan of each run of equal keys.
    pub fn inclusive_scan_by_key(combine: Combine) -> Self {
        Self::new("inclusive_scan_by_key", &["keys"], move |d| d.scan_runs(&combine, false))
    }

    /// Keys, fields → an exclusive scan of each run of equal keys.
    pub fn exclusive_scan_by_key(combine: Combine) -> Self {
        Self::new("exclusive_scan_by_key", &["keys"], move |d| d.scan_runs(&combine, true))
    }

    /// Fields → the items, sorted stably.
    pub fn sort(order: Order) -> Self {
        Self::new("sort", &[], move |d| d.sort(&order))
    }

    /// Offsets, fields → the items, with each segment sorted stably.
    pub fn sort_segments(order: Order) -> Self {
        Self::new("sort_segments", &["offsets"], move |d| d.sort(&order))
    }

    /// A field → the first `count` elements of a descending sort, or all if there are fewer, and their positions.
    pub fn largest(count: usize) -> Self {
        Self::new("largest", &[], move |d| d.first_sorted(count, true))
    }

    /// The same for an ascending sort.
    pub fn smallest(count: usize) -> Self {
        Self::new("smallest", &[], move |d| d.first_sorted(count, false))
    }

    /// Fields → the count of the items whose first fields satisfy `keep`, and those items in order.
    pub fn select<const N: usize>(keep: impl for<'d> Fn([Term<'d>; N]) -> Term<'d> + Send + Sync + 'static) -> Self {
        Self::select_by(Function::of_one(move |item| [keep(item)]))
    }

    #[doc(hidden)]
    pub fn select_by(keep: Function) -> Self {
        Self::new("select", &[], move |d| d.apply(&keep).and_then(|flags| d.keep(flags[0])))
    }

    /// Boolean flags, fields → the count of the flagged items, and those items in order.
    pub fn select_flagged() -> Self {
        Self::new("select_flagged", &["flags"], |d| d.keys().and_then(|flags| d.keep(flags)))
    }

    /// Fields → what [`Self::select`] gives, then the same for the other items.
    pub fn partition<const N: usize>(keep: impl for<'d> Fn([Term<'d>; N]) -> Term<'d> + Send + Sync + 'static) -> Self {
        Self::partition_by(Function::of_one(move |item| [keep(item)]))
    }

    #[doc(hidden)]
    pub fn partition_by(keep: Function) -> Self {
        Self::new("partition", &[], move |d| d.partition(&keep))
    }

    /// Fields → the count of runs in which the first field is equal, and each run's first item.
    pub fn unique() -> Self {
        Self::new("unique", &[], |d| d.ends_of_runs(d.fields[0], -1).and_then(|heads| d.keep(heads)))
    }

    /// A field → the count of runs of equal elements, each run's last element, and its length.
    pub fn run_lengths() -> Self {
        Self::new("run_lengths", &[], |d| d.run_lengths())
    }

    /// Fields → the first item, then `difference` of each later item and the one before it.
    pub fn adjacent_difference<const N: usize>(
        difference: impl for<'d> Fn([Term<'d>; N], [Term<'d>; N]) -> [Term<'d>; N] + Send + Sync + 'static,
    ) -> Self {
        Self::adjacent_difference_by(Function::of_two(difference))
    }

    #[doc(hidden)]
    pub fn adjacent_difference_by(difference: Function) -> Self {
        Self::new("adjacent_difference", &[], move |d| d.adjacent_difference(&difference))
    }

    /// Samples → the count in each of `bins` equal parts of `lower..upper`. Samples of `[length, channels]` give counts of
    /// `[channels, bins]`. For integer samples the bounds must be whole, and the bins are exact.
    pub fn histogram_even(bins: usize, lower: f64, upper: f64) -> Self {
        Self::new(counting::EVEN, &[], move |d| d.histogram_even(bins, lower, upper))
    }

    /// Ascending levels, samples → the count from each level to just below the next. Samples of `[length, channels]`
    /// give counts of `[channels, bins]`, and their levels may be `[channels, bins + 1]`.
    pub fn histogram_ranged() -> Self {
        Self::new(counting::RANGED, &["levels"], |d| d.histogram_ranged())
    }

    /// From, to, lengths, destination, source → the destination, with each range of the source copied into it. The
    /// ranges must not overlap there.
    pub fn copy_ranges() -> Self {
        Self::new("copy_ranges", &["from", "to", "lengths", moving::DESTINATION], |d| d.copy_ranges())
    }

    /// Offsets, columns, vector, values → the product of a matrix in compressed sparse rows with the vector. A negative
    /// column counts from the vector's end.
    pub fn sparse_product() -> Self {
        Self::new("sparse_product", &["offsets", "columns", "vector"], |d| d.sparse_product())
    }
}

impl fmt::Debug for Primitive {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Primitive").field("name", &self.name).finish_non_exhaustive()
    }
}
