//! The sizes past which a model is refused.

use tensor::{Error, Result};

/// Nodes imported, counting each call of a function and each unrolled iteration.
pub const NODES: usize = 2_000_000;
/// Subgraphs and function calls within one another.
pub const NESTING: usize = 30;
/// Steps of a loop, or other parts of an operator, that are written out one by one.
pub const UNROLLED: usize = 4096;
pub const RANK: usize = 32;
/// Elements of a list that is taken apart at build time: a shape, a sequence, the parts of a split.
pub const LIST: usize = 65_536;
/// Bytes of a tensor whose shape is fixed.
pub const TENSOR_BYTES: usize = 1 << 40;
/// Bytes of a sparse initializer once it is made dense.
pub const SPARSE_BYTES: usize = 1 << 30;
/// Bytes of the automaton for a regular expression.
pub const AUTOMATON_BYTES: usize = 1 << 24;

/// Refuses a `count` of `what` that is past `limit`.
pub fn enforce(count: usize, limit: usize, what: &str) -> Result<()> {
    if count <= limit {
        return Ok(());
    }
    Err(Error::unsupported(format!("{count} {what} are past the limit of {limit}"))
        .help("split the model, or export it with smaller sizes")
        .coded(crate::code::PAST_LIMIT))
}
