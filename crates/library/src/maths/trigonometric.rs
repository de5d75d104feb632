//! Sine, cosine and arctangent.

use super::{Format, abs, bits, factorial, polynomial, with_sign};
use kernel::{Builder, Val};
use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};
use tensor::DType;

/// π/2 less its nearest `f64`.
const FRAC_PI_2_TAIL: f64 = 6.123233995736766e-17;

fn alternating(n: u32) -> f64 {
    if n.is_multiple_of(2) { 1.0 } else { -1.0 }
}

/// π/2 in parts. The first three have 8 bits each, so their products with a count of turns are exact in `f32`.
const FRAC_PI_2_PARTS: [f64; 4] = [1.5703125, 4.825592041015625e-4, 1.2665987014770508e-6, 9.920935796805404e-10];

/// `sin(x + quarter_turns * π/2)`. The argument is reduced in `f64`, which is accurate up to 1e15, or on a device
/// without it in `f32`, up to 1e5.
pub fn sine(k: &Builder, x: &Val, quarter_turns: i64) -> Val {
    let wide = k.keep(if k.has_f64.get() { x.cast(DType::F64) } else { x.clone() });
    let rounder = Format::of(&wide).rounder();
    let rounded = k.keep(wide.fma(FRAC_2_PI, rounder));
    let turns = k.keep(&rounded - rounder);
    let parts: &[f64] = if k.has_f64.get() { &[FRAC_PI_2, FRAC_PI_2_TAIL] } else { &FRAC_PI_2_PARTS };
    let reduced = parts.iter().fold(wide, |rest, part| turns.fma(-part, rest));
    let r = k.keep(reduced.cast(x.dtype()).min(1.0).max(-1.0));
    let (square, terms) = (k.keep(&r * &r), if x.dtype() == DType::F32 { 6 } else { 10 });
    let sin = &r * polynomial(k, &square, (0..terms).map(|n| alternating(n) / factorial(2 * n + 1)));
    let cos = polynomial(k, &square, (0..terms).map(|n| alternating(n) / factorial(2 * n)));
    let quadrant = k.keep(bits(&rounded).cast(DType::I32) + quarter_turns);
    let size = k.keep((&quadrant & 1_i64).equals(0_i64).select(&sin, cos));
    k.keep((quadrant & 2_i64).equals(0_i64).select(&size, -&size))
}

pub fn atan(k: &Builder, x: &Val) -> Val {
    let size = k.keep(abs(x));
    let inverted = k.keep(size.gt(1.0));
    let mut t = k.keep(inverted.select(&(x.like(1.0) / &size), &size));
    // Each step halves the angle.
    for _ in 0..2 {
        t = k.keep(&t / (t.fma(&t, 1.0).sqrt() + 1.0));
    }
    let terms = if x.dtype() == DType::F32 { 5 } else { 12 };
    let series = polynomial(k, &k.keep(&t * &t), (0..terms).map(|n| 4.0 * alternating(n) / f64::from(2 * n + 1)));
    let angle = k.keep(t * series);
    k.keep(with_sign(&inverted.select(&(x.like(FRAC_PI_2) - &angle), &angle), x))
}
