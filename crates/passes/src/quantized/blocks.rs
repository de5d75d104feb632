//! Weights whose codes have a scale for each block of the depth, and that meet activations in floats.

use super::coded::{Coded, filled, quantize};
use super::patterns::is_uniform;
use super::products::Product;
use crate::pattern::{binary, float_cast};
use crate::rewrite::{Rewriter, or_decline, rewrite};
use graph::{Binary, Builder, Graph, Op, Reduction, Unary, Value};
use tensor::{DType, Expr, Result, shape};

const BLOCK_SIZES: [i64; 5] = [256, 128, 64, 32, 16];
const NIBBLE_BLOCK: i64 = 32;
/// Smaller weights save nothing that is worth an error.
const LEAST_NIBBLES: i64 = 1 << 14;

/// The right operand of a matrix product, as `(codes - zero) * scale`.
pub struct Blocks {
    /// All three are constants whose last axes are the depth and the columns. Any others have size 1.
    pub codes: Value,
    pub zero: Value,
    pub scale: Value,
    /// The steps of the depth that share a zero point and a scale. It divides the depth.
    pub size: i64,
}

impl Blocks {
    /// Finds what [`keep_blocks`] has left.
    pub fn of(g: &Graph, product: Value) -> Option<Self> {
        let (Op::MatMul, &[_, right]) = (g.op(product), g.operands(product)) else { return None };
        let (whole, own) = (g.shape(right), g.behind_views(right));
        let matrix = |shape: &[Expr]| shape[shape.len().saturating_sub(2)..].to_vec();
        let is_repeated = own == right
            || g.operands(right)[0] == own
                && g.operand_index(right, &shape::axes(whole))
                    .is_some_and(|at| matrix(&at) == matrix(&shape::axes(whole)));
        let [centered, scale] = binary(g, Binary::Mul, float_cast(g, own).unwrap_or(own))?;
        let [widened, zero] = binary(g, Binary::Sub, centered)?;
        let (Op::Cast, &[codes]) = (g.op(widened), g.operands(widened)) else { return None };
        let (sizes, dtype) = (shape::to_sizes(g.shape(codes))?, g.dtype(codes));
        let [batch @ .., depth, _] = &sizes[..] else { return None };
        let is_matrix = is_repeated && matrix(g.shape(codes)) == matrix(whole) && batch.iter().all(|&size| size == 1);
        let is_shared = |size: i64| [zero, scale].iter().all(|&x| is_uniform(g, x, batch.len(), Some(size)));
        let size = BLOCK_SIZES.into_iter().find(|&size| *depth as i64 % size == 0 && is_shared(size))?;
        let is_coded = dtype.is_integer() && dtype.size() == 1 && g.dtype(scale) == DType::F32;
        (is_matrix && is_coded && !sizes.contains(&0)).then_some(Self { codes, zero, scale, size })
    }
}

/// Spells every quantised right operand of a float matrix product in one way.
pub fn keep_blocks(graph: &Graph) -> Result<Graph> {
    if super::has_codes(graph) { rewrite(graph, &[respell]) } else { Ok(graph.clone()) }
}

/// The product, its left operand and its own weights.
fn layer(g: &mut Rewriter, value: Value) -> Result<Option<(Product, Value, Value)>> {
    let (Op::MatMul, &[left, right]) = (g.op(value), g.operands(value)) else { return Ok(None) };
    let is_float = matches!(g.dtype(value), DType::F32 | DType::F16 | DType::BF16);
    let product = or_decline!(Product::of(g, value).filter(|_| is_float && !g.facts(value).is_constant));
    let weights = product.own_weights(g, right)?;
    Ok(g.facts(weights).is_constant.then_some((product, left, weights)))
}

fn with_weights(
    g: &mut Builder,
    value: Value,
    product: &Product,
    left: Value,
    weights: Value,
) -> Result<Option<Value>> {
    let shape = g.shape(g.operands(value)[1]).to_vec();
    let right = g.cast(weights, g.dtype(value)).and_then(|weights| g.broadcast(weights, &shape))?;
    product.on(g, [left, right]).map(Some)
}

fn respell(g: &mut Rewriter, value: Value) -> Result<Option<Value>> {
    let (product, left, weights) = or_decline!(layer(g, value)?);
    let Coded { codes, zero, scale } = or_decline!(Coded::of(g, weights)?);
    let centered = g.cast(codes, DType::F32).and_then(|codes| g.sub(codes, zero))?;
    let weights = g.mul(centered, scale)?;
    with_weights(g, value, &product, left, weights)
}

/// Rounds the float weights of matrix products to 4 bits, in blocks along the depth.
pub fn weights_to_nibbles(graph: &Graph) -> Result<Graph> {
    rewrite(graph, &[round_to_nibbles])
}

/// A block's largest weight becomes the code −8, which has no positive twin, so all 16 codes are in use.
fn round_to_nibbles(g: &mut Rewriter, value: Value) -> Result<Option<Value>> {
    let (product, left, weights) = or_decline!(layer(g, value)?);
    let (shape, count) = (g.shape(weights).to_vec(), g.ty(weights).element_count().usual());
    let [.., depth, columns] = &shape[..] else { return Ok(None) };
    let size = or_decline!([NIBBLE_BLOCK, NIBBLE_BLOCK / 2].into_iter().find(|&size| depth.is_multiple_of(size)));
    if count < LEAST_NIBBLES || count != (depth * columns).usual() || Coded::of(g, weights)?.is_some() {
        return Ok(None);
    }
    let blocks = g
        .cast(weights, DType::F32)
        .and_then(|x| g.reshape(x, &[depth.floor_div(size), size.into(), columns.clone()]))?;
    let (least, most) = (g.reduce(Reduction::Min, blocks, &[1])?, g.reduce(Reduction::Max, blocks, &[1])?);
    let opposite = g.unary(Unary::Neg, least)?;
    let is_positive = g.compare(graph::Compare::Lt, opposite, most)?;
    let scale = g.select(is_positive, most, least).and_then(|largest| g.binary_with(Binary::Mul, largest, -0.125))?;
    let (steps, zero) = (g.div(blocks, scale)?, filled(g, scale, 8.0)?);
    let codes = quantize(g, steps, zero, DType::U4)?;
    let weights = Coded { codes, zero, scale }.value(g).and_then(|weights| g.reshape(weights, &shape))?;
    with_weights(g, value, &product, left, weights)
}
