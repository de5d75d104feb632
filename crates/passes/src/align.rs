//! Gives a convolution's input pixels a size that a GPU can copy in wide, aligned pieces.

use crate::rewrite::{Rewriter, or_decline, rewrite};
use graph::{Graph, Op, Value, WindowAxis};
use tensor::{Expr, Result};

/// The widest copy, and the narrowest that need not pass through registers.
const WIDE_BYTES: i64 = 16;
const NARROW_BYTES: i64 = 4;

pub fn align_channels(graph: &Graph) -> Result<Graph> {
    rewrite(graph, &[widen_pixels])
}

/// Pads the channels with zeros. Where they are few, the pixels of one stride along the last spatial axis also become
/// one, so that three channels at stride two take eight places and not sixteen. The result is aligned, which ends it.
fn widen_pixels(g: &mut Rewriter, conv: Value) -> Result<Option<Value>> {
    let Op::Conv { window, groups: 1 } = g.op(conv) else { return Ok(None) };
    let (mut window, &[input, weights]) = (window.clone(), g.operands(conv)) else { return Ok(None) };
    let codes = |x: Value| (*g.op(x) == Op::Cast).then(|| g.operands(x)[0]).filter(|&x| g.dtype(x).size() == 1);
    let (input, weights) = codes(input).zip(codes(weights)).unwrap_or((input, weights));
    let (line, size) = (window.len(), g.dtype(input).size() as i64);
    let (channels, axis) = (or_decline!(g.shape(input)[line + 1].as_const()), or_decline!(window.last()).clone());
    let is_few = channels * size < WIDE_BYTES;
    let is_awkward = channels * size % if is_few { WIDE_BYTES } else { NARROW_BYTES } != 0;
    if !is_awkward || !g.facts(weights).is_constant || window.iter().all(|axis| axis.size == 1) {
        return Ok(None);
    }
    // A window that ends within a joined pixel multiplies the rest by zero, so a NaN there reaches one more output.
    let joined = if is_few && axis.dilation == 1 && axis.size >= axis.stride { axis.stride } else { 1 };
    let padded = or_decline!((channels..).find(|padded| joined * padded * size % WIDE_BYTES == 0));
    let ty = g.ty(conv).clone();
    let mut widen = |x: Value, along: usize, count: &Expr, before: &Expr| {
        let (mut shape, dtype) = (g.shape(x).to_vec(), g.dtype(x));
        let zero = g.scalar(dtype, 0);
        (shape[along], shape[along + 1]) = (count * joined, padded.into());
        let wide = g.pad(x, zero, &shape, |at| [&at[..along], &[&at[along] - before], &at[along + 1..]].concat())?;
        (shape[along], shape[along + 1]) = (count.clone(), (joined * padded).into());
        g.reshape(wide, &shape).and_then(|wide| g.cast(wide, ty.dtype))
    };
    let (taps, stride) = ((axis.size + joined - 1) / joined, axis.stride / joined);
    window[line - 1] = WindowAxis { size: taps, stride, before: Expr::ZERO, ..axis };
    let pixels = ((&window[line - 1].outputs - 1) * stride + window[line - 1].span()).at_least(0);
    let operands = [widen(input, line, &pixels, &axis.before)?, widen(weights, line - 1, &taps.into(), &Expr::ZERO)?];
    g.add_node(Op::Conv { window, groups: 1 }, &operands, ty).map(Some)
}
