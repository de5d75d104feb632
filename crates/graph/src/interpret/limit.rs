//! How large a constant that is computed at build time may be.

use crate::{Graph, Op, Value};
use std::collections::HashMap;
use tensor::{Error, Result};

/// A computed constant may take this many bytes,
const MOST_COMPUTED_BYTES: i64 = 1 << 31;
/// or this many times those of a stored tensor, as when a byte's eight bits each become an `i64`.
const MOST_GROWTH: i64 = 64;

/// A few bytes of a model can describe a constant that would exhaust the memory while it is computed.
/// `values` hold every operand before its user.
pub fn refuse_huge_constants(graph: &Graph, values: impl IntoIterator<Item = Value>) -> Result<()> {
    // For each value, the bytes of the largest stored tensor that it is made from.
    let mut stored: HashMap<Value, i64> = HashMap::new();
    for value in values {
        let bytes = graph.ty(value).bytes().usual();
        let source = match graph.op(value) {
            Op::Constant(_) | Op::Weight { .. } => bytes,
            _ => graph.operands(value).iter().map(|operand| stored[operand]).max().unwrap_or(0),
        };
        let limit = source.saturating_mul(MOST_GROWTH).max(MOST_COMPUTED_BYTES);
        if bytes > limit {
            return Err(Error::unsupported(format!(
                "a computed constant of {bytes} bytes is past the limit of {limit}"
            ))
            .help("export the model with smaller sizes, or with this tensor as an input")
            .within(format!("node {:?}", graph.node(value).source)));
        }
        stored.insert(value, source);
    }
    Ok(())
}
