//! Kernels for nests: the loops that a user's schedule arranges, on any target.

mod arrange;
mod check;
mod partials;
mod region;
mod rules;
mod sums;
mod values;
mod writer;

pub(crate) use arrange::{Arrangement, Role};
pub use check::check_schedule;
use graph::{Nest, Source, Step};
use passes::fusion::Reading;
pub(crate) use sums::Registers;
use tensor::shape;
pub(crate) use writer::{Round, Writer};

/// The most that one array of a CPU's task may take, at the usual sizes.
const MOST_SCRATCH_BYTES: i64 = 1 << 30;

/// What would be computed again for each read gets memory, unless the schedule caches it.
pub(crate) fn reads(nest: &Nest, position: usize) -> Reading {
    let name = &nest.operands[position];
    if nest.steps.iter().any(|step| matches!(step, Step::Cache { tensor, .. } if tensor == name)) {
        return Reading::Computed;
    }
    if nest.steps.contains(&Step::Layout(name.clone())) {
        return Reading::Stored;
    }
    let reads = nest.stages.iter().flat_map(|stage| stage.reads.iter().map(move |read| (stage, read)));
    let reads: Vec<_> = reads.filter(|(_, read)| read.source == Source::Operand(position)).collect();
    match reads[..] {
        [(stage, read)]
            if std::ptr::eq(stage, nest.result())
                && shape::axes(&stage.domain()).iter().all(|axis| axis.is(0) || read.index.contains(axis)) =>
        {
            Reading::Computed
        }
        _ => Reading::Viewed,
    }
}
