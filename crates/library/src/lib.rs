//! Kernel generators: templates for the anchors, the generic schedule for the rest, and the maths that both use.
//!
//! A template sees only a `Site`, which loads its operands and stores its results. Whatever the fusion pass
//! inlined is computed inside those loads and stores.
#![forbid(unsafe_code)]

mod band;
mod blocks;
pub mod collective;
mod cpu;
mod fused;
mod gpu;
mod lookup;
mod maths;
mod needs;
mod offload;
mod primitives;
mod product;
mod reduced;
mod scheduled;
mod sliding;

pub use self::offload::{ExternalCall, Libraries, Piece, generate_or_offload};
pub use fused::{BufferInfo, Candidate, Decision, Generated, Job, Memory, NARROW_LIMIT, Placement, Recipe};
use graph::{Graph, Op, Value};
use hardware::Target;
pub use needs::needs;
use passes::fusion::{Fusion, Reading};
pub use scheduled::check_schedule;
use tensor::{Expr, Result};

/// The kernels that carry out a job, in order.
pub fn generate(job: &Job, target: &Target) -> Result<Vec<Generated>> {
    match target {
        Target::Cpu(cpu) => cpu::generate(job, cpu),
        Target::Cuda(gpu) | Target::Portable(_, gpu) => gpu::generate(job, gpu),
    }
}

/// See [`passes::fusion::Reads`].
pub fn reads(graph: &Graph, anchor: Value, position: usize, target: &Target) -> Reading {
    if let Op::Nest(nest) = graph.op(anchor) {
        return scheduled::reads(nest, position);
    }
    if matches!(graph.op(anchor), Op::Primitive(primitive) if position < primitive.tables()) {
        return Reading::Viewed;
    }
    // A scan that went down columns would miss the cache at every step.
    if matches!(graph.op(anchor), Op::Scan(_)) && matches!(graph.op(graph.operands(anchor)[0]), Op::View(_)) {
        return Reading::InRows;
    }
    match target {
        Target::Cpu(cpu) => cpu::reads(graph, anchor, position, cpu),
        Target::Cuda(gpu) | Target::Portable(_, gpu) => gpu::reads(graph, anchor, position, gpu),
    }
}

/// How many stored values one kernel may read, if there is a limit.
pub fn most_operands(target: &Target) -> Option<usize> {
    // The others are its result, a temporary and the status.
    Some(target.gpu()?.most_buffers? - 3)
}

/// Lets one kernel hold several anchors, where the target has a template for them that is estimated to be quicker.
pub fn nest(graph: &Graph, fusion: &mut Fusion, target: &Target) {
    if let Target::Cpu(cpu) = target {
        cpu::nest(graph, fusion, cpu);
    }
}

/// For a positive `b`. It does not overflow where a usual size has saturated.
fn ceil_div(a: i64, b: i64) -> i64 {
    a.saturating_add(b - 1) / b
}

fn with_last(outer: &[Expr], last: &Expr) -> Vec<Expr> {
    [outer, std::slice::from_ref(last)].concat()
}
