//! The spellings that outside libraries have special routines for.

use super::draft::{Draft, Fill};
use super::judge::Closeness;
use graph::{Attention, Binary, Compare, Mask, Value};
use tensor::{DType, Expr, Result};

/// An input with a batch axis, which may lie transposed.
fn stack(d: &mut Draft, dtype: DType, [batch, rows, columns]: [&Expr; 3], fill: Fill) -> Result<Value> {
    let is_transposed = d.rng.bool();
    let sizes = if is_transposed { [batch, columns, rows] } else { [batch, rows, columns] };
    let x = d.input(dtype, &sizes.map(Expr::clone), fill);
    d.g.move_axis(x, 2, if is_transposed { 1 } else { 2 })
}

/// `alpha A B + beta C`, scaled in `f32` at least.
pub fn scaled_product(d: &mut Draft) -> Result<()> {
    let (dtype, [batch, m, n, k]) = (d.float, d.budget([3, 200, 200, 200]).map(|most| d.size(most)));
    let a = stack(d, dtype, [&batch, &m, &k], Fill::Within(1.0))?;
    let b = stack(d, dtype, [&batch, &k, &n], Fill::Within(1.0))?;
    let (product, c) = (d.g.matmul(a, b)?, d.input(dtype, &[batch, m, n], Fill::Within(1.0)));
    let [product, c] = [(product, 0.375), (c, -1.5)].map(|(x, factor)| {
        let wide = d.g.cast(x, dtype.computed_as())?;
        d.g.binary_with(Binary::Mul, wide, factor)
    });
    let sum = if d.one_in(3) { product? } else { d.g.add(product?, c?)? };
    let y = d.g.cast(sum, dtype)?;
    d.output(y, Closeness::Overall(3.0));
    Ok(())
}

/// Integers or floats of one byte, cast to the type that they are summed in.
pub fn byte_product(d: &mut Draft) -> Result<()> {
    let (bytes, summed, fill) = match d.float {
        DType::F32 => (DType::I8, DType::I32, Fill::Awkward),
        float => (DType::F8E4M3FN, float, Fill::Within(1.0)),
    };
    let [m, n, k] = d.budget([100, 96, 192]);
    let (m, [n, k]) = (d.size(m), [n, k].map(|most| Expr::from(d.count((most / 16).max(1)) * 16)));
    let a = stack(d, bytes, [&Expr::ONE, &m, &k], fill)?;
    let b = match d.rng.bool() {
        true => d.weights(bytes, &[k, n], 4),
        false => stack(d, bytes, [&Expr::ONE, &k, &n], Fill::Within(1.0))?,
    };
    let (a, b) = (d.g.cast(a, summed)?, d.g.cast(b, summed)?);
    let y = d.g.matmul(a, b)?;
    d.output(y, Closeness::Overall(3.0));
    Ok(())
}

/// As decoders have it: tokens outermost, often causal, and with heads that share their keys in either spelling.
pub fn grouped_attention(d: &mut Draft) -> Result<()> {
    let (float, width, heads, group) = (d.float, d.pick(&[16, 64, 128]), d.rng.i64(1..3), d.pick(&[1, 2, 3]));
    let most = (d.work / (24 * width)).isqrt().clamp(8, 300);
    let (batch, length, is_split) = (d.size(2), d.size_between(2, most), d.rng.bool());
    let operands = [group, 1, 1].map(|members: i64| {
        let stored = [batch.clone(), length.clone(), (heads * members).into(), width.into()];
        let x = d.input(float, &stored, Fill::Within(1.0));
        let outer = if is_split { vec![heads.into(), group.into()] } else { vec![(heads * group).into()] };
        let sizes = [&stored[..1], &outer, &[length.clone(), width.into()]].concat();
        d.g.view(x, &sizes, |at| {
            let head = if is_split { &at[1] * group + &at[2] } else { at[1].clone() };
            vec![at[0].clone(), at[at.len() - 2].clone(), head.floor_div(group / members), at[at.len() - 1].clone()]
        })
    });
    // A mask that is one key off must not pass for a causal one.
    let ahead = d.pick(&[None, Some(0), Some(0), Some(1)]);
    let seen = ahead.map(|ahead: i64| {
        let scores = [length.clone(), length.clone()];
        let (key, last) = (d.g.iota(&scores, |at| at[1].clone())?, d.g.iota(&scores, |at| &at[0] + ahead)?);
        d.g.compare(Compare::Le, key, last)
    });
    let mask = ahead.map_or(Mask::None, |_| Mask::Keep { otherwise: f64::NEG_INFINITY.into() });
    let (attention, [q, k, v]) =
        (Attention { scale: (4.0 / (width as f64).sqrt()).into(), mask, nan_to_zero: false }, operands);
    let y = d.g.attention(attention, [q?, k?, v?], seen.transpose()?)?;
    let y = d.g.move_axis(y, d.g.rank(y) - 2, 1)?;
    d.output(y, Closeness::Overall(3.0));
    Ok(())
}

/// One or two queries on many keys, which several heads share.
pub fn decoding(d: &mut Draft) -> Result<()> {
    let (float, width, group, queries) = (d.float, d.pick(&[16, 40]), d.pick(&[2_i64, 3, 8]), d.pick(&[1_i64, 1, 2]));
    let (heads, keys) = (Expr::from(2 * group), d.size_between(17_000 / group, 18_000 / group));
    let q = d.input(float, &[heads.clone(), queries.into(), width.into()], Fill::Within(1.0));
    let [k, v] = [(); 2].map(|()| {
        let x = d.input(float, &[2.into(), keys.clone(), width.into()], Fill::Within(1.0));
        d.g.view(x, &[heads.clone(), keys.clone(), width.into()], |at| [&[at[0].floor_div(group)], &at[1..]].concat())
    });
    let mask = d.input(DType::Bool, &[heads, queries.into(), keys], Fill::Mask);
    let attention =
        Attention { scale: 2.0.into(), mask: Mask::Keep { otherwise: f64::NEG_INFINITY.into() }, nan_to_zero: true };
    let y = d.g.attention(attention, [q, k?, v?], Some(mask))?;
    d.output(y, Closeness::Overall(3.0));
    Ok(())
}
