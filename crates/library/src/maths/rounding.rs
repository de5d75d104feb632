//! Rounding to integers, and the remainder of floats.

use super::{Format, abs, bits, with_sign};
use kernel::{Builder, Val};
use tensor::DType;

/// Ties go to even.
pub fn round(k: &Builder, x: &Val) -> Val {
    let whole_from = 2f64.powi(Format::of(x).mantissa_bits as i32);
    let size = k.keep(abs(x));
    k.keep(size.lt(whole_from).select(&with_sign(&(&size + whole_from - whole_from), x), x))
}

pub fn floor(k: &Builder, x: &Val) -> Val {
    let nearest = round(k, x);
    k.keep(nearest.gt(x).select(&(&nearest - 1.0), &nearest))
}

/// As C's `fmod`.
pub fn remainder(k: &Builder, a: &Val, b: &Val) -> Val {
    let lanes = a.lanes().max(b.lanes());
    let wide = if k.has_f64.get() { DType::F64 } else { a.dtype() };
    let [dividend, divisor] = [a, b].map(|operand| k.keep(abs(&operand.cast(wide)).splat(lanes)));
    let rest = k.mutable(dividend.clone());
    if wide == DType::F64 {
        // Each round is exact, and takes 52 bits off the quotient.
        k.repeat(if a.dtype() == DType::F32 { 6 } else { 42 }, |_| {
            let quotient = round(k, &k.keep((&*rest / &divisor).min(f64::MAX).max(f64::MIN)));
            k.set(&rest, quotient.fma(-&divisor, &*rest));
        });
    } else {
        // Long division, a bit at a time: the divisor is doubled as often as the rest allows.
        k.repeat(254, |_| {
            let doublings = k.keep((bits(&rest) - bits(&divisor)) >> 23_i64);
            let multiple = (bits(&divisor) + (&doublings << 23_i64)).bitcast(wide);
            k.set(&rest, doublings.lt(0_i64).select(&rest, &*rest - multiple));
        });
    }
    let size = dividend.lt(&divisor).select(&dividend, rest.lt(0.0).select(&(&*rest + &divisor), abs(&rest)));
    let undefined = !divisor.gt(0.0) | dividend.equals(f64::INFINITY);
    with_sign(&k.keep(undefined.select(&size.like(f64::NAN), size).cast(a.dtype())), &a.splat(lanes))
}
