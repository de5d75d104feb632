//! Spells out attention whose heads are too wide for a GPU's registers. Its two products are then quick enough to pay for
//! storing the scores.

use crate::rewrite::{Rewriter, rewrite};
use graph::{Attention, Binary, Compare, Graph, Mask, Op, Value};
use tensor::{DType, Result, shape};

/// The widest heads that the templates take: on tensor cores, and without them.
pub const WIDEST_HEADS: [i64; 2] = [128, 256];
/// Fewer queries spend their time reading the keys and values.
const LEAST_QUERIES: i64 = 32;
/// These take 1 GiB.
const MOST_SCORES: i64 = 1 << 28;

pub fn spell_out_wide_heads(graph: &Graph, has_tensor_cores: bool) -> Result<Graph> {
    rewrite(graph, &[if has_tensor_cores { spell_out::<true> } else { spell_out::<false> }])
}

fn spell_out<const HAS_TENSOR_CORES: bool>(g: &mut Rewriter, value: Value) -> Result<Option<Value>> {
    let (&Op::Attention(attention), &[q, k, v, ref mask @ ..]) = (g.op(value), g.operands(value)) else {
        return Ok(None);
    };
    let ([outer @ .., queries, width], [.., keys, depth]) = (g.shape(value), g.shape(k)) else { return Ok(None) };
    let (dtype, mask) = (g.dtype(value), mask.first().copied());
    let widest = WIDEST_HEADS[usize::from(!(HAS_TENSOR_CORES && matches!(dtype, DType::F16 | DType::BF16)))];
    let is_paged = [k, v].iter().any(|&x| matches!(g.op(g.behind_views(x)), Op::Gather(_)));
    let scores = (shape::element_count(outer) * queries * keys).usual();
    if depth.usual().max(width.usual()) <= widest || queries.usual() < LEAST_QUERIES || scores > MOST_SCORES || is_paged
    {
        return Ok(None);
    }

    let (Attention { scale, mask: kind, nan_to_zero }, rank, wide) = (attention, g.rank(k), dtype.computed_as());
    let products = g.move_axis(k, rank - 1, rank - 2).and_then(|transposed| g.matmul(q, transposed))?;
    let scores = g.cast(products, wide).and_then(|products| g.binary_with(Binary::Mul, products, scale))?;
    let masked = match (kind, mask) {
        (Mask::Keep { otherwise }, Some(keep)) => {
            let otherwise = g.scalar(wide, otherwise);
            g.select(keep, scores, otherwise)?
        }
        (_, Some(mask)) => g.cast(mask, wide).and_then(|mask| g.add(scores, mask))?,
        (_, None) => scores,
    };
    let mut weights = g.softmax(masked)?;
    if nan_to_zero {
        let (is_number, zero) = (g.compare(Compare::Eq, weights, weights)?, g.scalar(wide, 0));
        weights = g.select(is_number, weights, zero)?;
    }
    g.cast(weights, dtype).and_then(|weights| g.matmul(weights, v)).map(Some)
}
