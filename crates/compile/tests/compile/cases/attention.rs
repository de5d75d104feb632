//! Attention.

use super::draft::{Draft, Fill};
use super::products::matrices;
use graph::{Attention, Binary, Compare, Mask};
use tensor::{DType, Expr, Result, Shape};

/// Attention whose mask compares positions: causal, in a window, or causal and with further keys hidden.
pub fn banded_attention(d: &mut Draft) -> Result<()> {
    let (float, depth) = (d.float, d.pick(&[32, 64, 64, 128]));
    let most = (d.work / (8 * depth)).isqrt().min(500);
    let (heads, m) = ([Expr::from(d.rng.i64(1..4))], d.size_between(most / 3, most));
    let n = if d.rng.bool() { m.clone() } else { d.size_between(most / 3, most) };
    let operands = [&m, &n, &n].map(|rows| d.input(float, &matrices(&heads, rows, &depth.into()), Fill::Within(1.0)));
    let (sizes, offset) = ([m.clone(), n.clone()], if d.rng.bool() { &n - &m } else { Expr::ZERO });
    let [queries, keys] = [d.g.iota(&sizes, |at| &at[0] + &offset)?, d.g.iota(&sizes, |at| at[1].clone())?];
    let comparison = d.pick(&[Compare::Le, Compare::Le, Compare::Lt]);
    let mut mask = d.g.compare(comparison, keys, queries)?;
    if d.one_in(3) {
        let first = d.g.binary_with(Binary::Sub, queries, d.rng.i64(0..most / 2))?;
        let near = d.g.compare(Compare::Le, first, keys)?;
        mask = d.g.and(mask, near)?;
    } else if d.one_in(4) {
        let shown = d.input(DType::Bool, &sizes, Fill::Mask);
        mask = d.g.and(mask, shown)?;
    }
    let kind =
        Mask::Keep { otherwise: d.pick(&[f64::NEG_INFINITY, f64::NEG_INFINITY, f64::NEG_INFINITY, -1e4]).into() };
    let attention = Attention { scale: (4.0 / (depth as f64).sqrt()).into(), mask: kind, nan_to_zero: d.rng.bool() };
    let y = d.g.attention(attention, operands, Some(mask))?;
    d.output_with_epilogue(y)
}

/// Attention as transformers have it: the heads of all three operands lie side by side in one tensor.
pub fn heads(d: &mut Draft) -> Result<()> {
    heads_of(d, &[16, 32, 40, 64, 64, 80, 128])
}

pub fn wide_heads(d: &mut Draft) -> Result<()> {
    heads_of(d, &[160, 256, 264, 512])
}

fn heads_of(d: &mut Draft, depths: &[i64]) -> Result<()> {
    let (float, depth) = (d.float, d.pick(depths));
    let most = (d.work / (8 * depth)).isqrt().min(400);
    let (heads, length) = (Expr::from(d.rng.i64(1..4)), d.size_between(most / 8, most));
    let all = d.input(float, &[3.into(), length.clone(), heads, depth.into()], Fill::Within(1.0));
    let all = d.g.move_axis(all, 2, 1)?;
    let [q, k, v] = [0, 1, 2].map(|part: i64| d.g.slice(all, 0, &part.into(), &Expr::ONE, 1));
    let mask = d.pick(&[Mask::None, Mask::Additive, Mask::Keep { otherwise: f64::NEG_INFINITY.into() }]);
    let (rows, mask_type) =
        (d.pick(&[Expr::ONE, length.clone()]), if mask == Mask::Additive { float } else { DType::Bool });
    let operand = (mask != Mask::None).then(|| d.input(mask_type, &[rows, length], Fill::Mask));
    let attention = Attention { scale: (4.0 / (depth as f64).sqrt()).into(), mask, nan_to_zero: d.rng.bool() };
    let y = d.g.attention(attention, [q?, k?, v?], operand)?;
    d.output_with_epilogue(y)
}

pub fn attention(d: &mut Draft) -> Result<()> {
    let (float, queries) = (d.float, d.pick(&[2, 150]));
    let [_, heads, queries, keys, depth] =
        if d.is_long { [1, 2, 2, 4000, 40] } else { d.budget([4, 4, queries, 300, 128]) };
    let heads: Shape = (0..d.rng.usize(..3)).map(|_| d.size(heads)).collect();
    let (m, n) = (d.size(queries), d.size(keys));
    let depth = if d.rng.bool() { d.pick(&[16, 32, 64, 128]).min(depth) } else { d.count(depth) };
    let width = if d.one_in(4) { d.count(depth) } else { depth };
    // Heads that share their keys and values.
    let mut shared = heads.clone();
    if let Some(last) = shared.last_mut().filter(|_| d.one_in(3)) {
        *last = Expr::ONE;
    }
    let q = d.operand(float, &matrices(&heads, &m, &depth.into()))?;
    let k = d.operand(float, &matrices(&shared, &n, &depth.into()))?;
    let v = d.operand(float, &matrices(&shared, &n, &width.into()))?;
    let otherwise = d.pick(&[f64::NEG_INFINITY, -1e4]).into();
    let mask = d.pick(&[Mask::None, Mask::Additive, Mask::Keep { otherwise }]);
    let mask_shape = d.pick(&[matrices(&heads, &m, &n), matrices(&[], &m, &n), matrices(&[], &Expr::ONE, &n)]);
    let mask_type = if mask == Mask::Additive { float } else { DType::Bool };
    let operand = (mask != Mask::None).then(|| d.input(mask_type, &mask_shape, Fill::Mask));
    let attention = Attention { scale: (4.0 / (depth as f64).sqrt()).into(), mask, nan_to_zero: d.rng.bool() };
    let y = d.g.attention(attention, [q, k, v], operand)?;
    d.output_with_epilogue(y)
}
