//! Shortens the way from one layer's codes to the next one's.

use super::Bytes;
use super::coded::{Coded, filled, is_number, moved_like, quantize, view_of};
use super::patterns::{fits, rounding};
use crate::pattern::{binary, either_order, is_about, number, scaled, unary, with_number};
use crate::rewrite::{Rewriter, Rule, or_decline};
use graph::{Binary, Op, Reduction, Unary, Value};
use tensor::{DType, Expr, Result};

pub(super) const RULES: &[Rule] = &[join_zero_points, pool_codes, scale_early, drop_idle_bound, keep_codes];

/// How many operators a factor is moved past.
const LONGEST_PATH: usize = 6;

/// All readers of rounded bytes take them with the target's sign, so that only one form of them is stored.
pub(super) fn prefer_codes(g: &mut Rewriter, value: Value, bytes: Bytes) -> Result<Option<Value>> {
    let (Op::Cast, &[codes], dtype @ (DType::F32 | DType::I32)) = (g.op(value), g.operands(value), g.dtype(value))
    else {
        return Ok(None);
    };
    let (source, is_byte) = (g.behind_views(codes), matches!(g.dtype(codes), DType::I8 | DType::U8));
    if !is_byte || g.dtype(codes) == bytes.preferred() || g.facts(source).is_constant || rounding(g, source).is_none() {
        return Ok(None);
    }
    let Coded { mut codes, zero, .. } = or_decline!(Coded::of(g, value)?).flipped(g)?;
    for rule in [drop_idle_bound, keep_codes] {
        codes = rule(g, codes)?.unwrap_or(codes);
    }
    let (codes, zero) = (g.cast(codes, dtype)?, g.cast(zero, dtype)?);
    g.sub(codes, zero).map(Some)
}

/// Whole numbers this small are subtracted exactly, in any order.
fn join_zero_points(g: &mut Rewriter, value: Value) -> Result<Option<Value>> {
    let [inner, second] = or_decline!(binary(g, Binary::Sub, value));
    let [codes, first] = or_decline!(binary(g, Binary::Sub, inner));
    let is_exact = matches!(g.dtype(value), DType::F32 | DType::I32) && *g.op(codes) == Op::Cast;
    if !is_exact || ![codes, first, second].iter().all(|&x| fits(g, x, DType::I16)) {
        return Ok(None);
    }
    let zero = g.add(first, second)?;
    if is_number(g, zero, 0.0) { Ok(Some(codes)) } else { g.sub(codes, zero).map(Some) }
}

/// A positive scale keeps the order of the codes.
fn pool_codes(g: &mut Rewriter, value: Value) -> Result<Option<Value>> {
    let (Op::Pool { reduction: Reduction::Max, window }, &[x]) = (g.op(value), g.operands(value)) else {
        return Ok(None);
    };
    let meets_input = window.iter().zip(&g.shape(x)[1..]).all(|(axis, size)| {
        let last_start = axis.position(&(&axis.outputs - 1), 0);
        axis.dilation == 1 && axis.before.never_exceeds(axis.size - 1) && last_start.never_exceeds(size - 1)
    });
    or_decline!((meets_input && g.dtype(value) == DType::F32).then_some(()));
    let Coded { codes, zero, scale } = or_decline!(Coded::of(g, x)?);
    if number(g, zero).is_none() || !number(g, scale).is_some_and(|scale| scale > 0.0) {
        return Ok(None);
    }
    let (codes, shape) = (moved_like(g, value, codes)?, g.shape(value).to_vec());
    let [zero, scale] = [zero, scale].map(|parameter| view_of(g, parameter, &shape, <[Expr]>::to_vec));
    Coded { codes, zero: zero?, scale: scale? }.value(g).map(Some)
}

/// After an integer product, the division by the next scale goes into the constants before it.
fn scale_early(g: &mut Rewriter, value: Value) -> Result<Option<Value>> {
    let (x, factor) = or_decline!(unary(g, Unary::Round, value).and_then(|steps| scaled(g, steps)));
    let follows_codes = g.facts(x).product.is_some_and(|product| g.dtype(product) == DType::I32);
    if !follows_codes || g.dtype(x) != DType::F32 || !(1e-12..1e12).contains(&factor) {
        return Ok(None);
    }
    let steps = times(g, x, factor, LONGEST_PATH)?;
    g.unary(Unary::Round, steps).map(Some)
}

fn times(g: &mut Rewriter, x: Value, factor: f64, steps: usize) -> Result<Value> {
    let is_parameter = |g: &Rewriter, x: Value| g.facts(g.behind_views(x)).is_constant;
    if let Some([a, scale]) =
        either_order(g, Binary::Mul, x).find(|&[a, scale]| is_parameter(g, scale) && !is_parameter(g, a))
    {
        let scale = g.binary_with(Binary::Mul, scale, factor)?;
        return g.mul(a, scale);
    }
    match (g.op(x), g.operands(x)) {
        (&Op::Binary(op @ (Binary::Add | Binary::Min | Binary::Max)), &[a, b]) if steps > 0 && !g.is_shared(x) => {
            let (a, b) = (times(g, a, factor, steps - 1)?, times(g, b, factor, steps - 1)?);
            g.binary(op, a, b)
        }
        _ => g.binary_with(Binary::Mul, x, factor),
    }
}

/// Saturation does the work of a ReLU whose zero is the least code.
fn drop_idle_bound(g: &mut Rewriter, codes: Value) -> Result<Option<Value>> {
    let (rounding, dtype) = (or_decline!(rounding(g, codes)), g.dtype(codes));
    let (zero, (least, most)) =
        (or_decline!(rounding.zero.map_or(Some(0.0), |zero| number(g, zero))), dtype.integer_range());
    let floor = with_number(g, Binary::Max, rounding.steps).filter(|(_, bound)| bound + zero < least as f64 + 0.5);
    let ceiling = with_number(g, Binary::Min, rounding.steps).filter(|(_, bound)| bound + zero > most as f64 - 0.5);
    let (steps, _) = or_decline!(floor.or(ceiling));
    let zero = filled(g, steps, zero)?;
    quantize(g, steps, zero, dtype).map(Some)
}

/// Codes that are dequantised and quantised again in the same way stay as they are.
fn keep_codes(g: &mut Rewriter, value: Value) -> Result<Option<Value>> {
    let rounding = or_decline!(rounding(g, value));
    let (x, factor) = scaled(g, rounding.steps).unwrap_or((rounding.steps, 1.0));
    let Coded { codes, zero, scale } = or_decline!(Coded::of(g, x)?);
    let is_same = g.dtype(codes) == g.dtype(value)
        && number(g, scale).is_some_and(|scale| is_about(scale * factor, 1.0, DType::F32))
        && number(g, zero).is_some_and(|zero| Some(zero) == rounding.zero.map_or(Some(0.0), |own| number(g, own)));
    Ok(is_same.then_some(codes))
}
