//! Exponentials, logarithms and the functions made of them. The `f32` coefficients are minimax fits.

use super::{Format, abs, bits, factorial, polynomial, rounding, with_sign};
use kernel::{Builder, Val};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LOG2_E};
use tensor::DType;

/// `exp(r)` for `|r| <= ln 2 / 2`.
const EXP: [f64; 6] = [1.0, 0.999999707, 0.499991483, 0.166676375, 0.0418980976, 0.00829028859];

/// An odd function as `x P(x²) / Q(x²)`, which is 1 in `f32` from `limit` on.
struct Saturating {
    numerator: &'static [f64],
    denominator: &'static [f64],
    limit: f64,
}

const TANH: Saturating = Saturating {
    numerator: &[1.0, 0.133810264, 0.00349558903, 2.06090963e-5, 1.33546789e-8],
    denominator: &[1.0, 0.46714342, 0.0258769857, 0.000328563626, 7.77656585e-7],
    limit: 9.25,
};

const ERF: Saturating = Saturating {
    numerator: &[1.12837915, 0.190407069, 0.0527488072, 0.00376564403, 0.000284883542, 2.05008533e-6],
    denominator: &[1.0, 0.502076612, 0.114109365, 0.0149692706, 0.00116254247, 3.80917376e-5],
    limit: 4.1,
};

/// The logarithm of the normal distribution's tail beyond `x >= 0`.
const LOG_TAIL: [f64; 9] = [
    -LN_2,
    -0.797889573,
    -0.318252974,
    -0.036545921,
    0.00514184416,
    -0.000289811526,
    -4.76530615e-5,
    1.03559668e-5,
    -5.89853919e-7,
];

/// ln 2 less its nearest `f64`.
const LN_2_TAIL: f64 = 2.3190468138462996e-17;

impl Saturating {
    fn evaluate(&self, k: &Builder, x: &Val) -> Val {
        let x = k.keep(x.min(self.limit).max(-self.limit));
        let square = k.keep(&x * &x);
        let [p, q] = [self.numerator, self.denominator].map(|terms| polynomial(k, &square, terms.iter().copied()));
        k.keep((x * p / q).min(1.0).max(-1.0))
    }
}

pub fn exp(k: &Builder, x: &Val) -> Val {
    let format = Format::of(x);
    let bias = format.bias as f64;
    let x = k.keep(x.min((bias + 1.4) * LN_2).max((1.0 - bias) * LN_2));
    // The low bits hold the biased exponent of 2^(n - 1), which unlike 2^n is finite just below overflow, and is
    // zero at the lower clamp. The polynomial is doubled to make up for it.
    let offset = format.rounder() + bias - 1.0;
    let rounded = k.keep(x.fma(LOG2_E, offset));
    let n = k.keep(&rounded - offset);
    let head = x.like(LN_2).as_const().map_or(LN_2, |head| head.as_f64());
    let r = k.keep(n.fma(head - LN_2 - LN_2_TAIL, n.fma(-head, &x)));
    let terms = if x.dtype() == DType::F32 { EXP.to_vec() } else { (0..14).map(|n| 1.0 / factorial(n)).collect() };
    let scale = (bits(&rounded) << format.mantissa_bits).bitcast(x.dtype());
    k.keep(polynomial(k, &r, terms.iter().map(|term| 2.0 * term)) * scale)
}

pub fn expm1(k: &Builder, x: &Val) -> Val {
    let terms = if x.dtype() == DType::F32 { 8 } else { 15 };
    let near_zero = x * polynomial(k, x, (1..=terms).map(|n| 1.0 / factorial(n)));
    k.keep(abs(x).lt(0.5).select(&near_zero, exp(k, x) - 1.0))
}

pub fn log(k: &Builder, x: &Val) -> Val {
    let format = Format::of(x);
    // Splits x into 2^exponent times a number between √½ and √2.
    let exponent = k.keep((bits(x) - bits(&x.like(FRAC_1_SQRT_2))) >> format.mantissa_bits);
    let m = k.keep((bits(x) - (&exponent << format.mantissa_bits)).bitcast(x.dtype()));
    let s = k.keep((&m - 1.0) / (&m + 1.0));
    let terms = if x.dtype() == DType::F32 { 5 } else { 11 };
    let series = polynomial(k, &k.keep(&s * &s), (0..terms).map(|n| 2.0 / f64::from(2 * n + 1)));
    let finite = exponent.cast(DType::I32).cast(x.dtype()).fma(LN_2, s * series);
    let not_positive = x.equals(0.0).select(&x.like(f64::NEG_INFINITY), f64::NAN);
    k.keep(x.gt(0.0).select(&x.equals(f64::INFINITY).select(x, finite), not_positive))
}

pub fn log1p(k: &Builder, x: &Val) -> Val {
    let sum = k.keep(x + 1.0);
    // The quotient makes up for the rounding of the sum.
    k.keep((sum.equals(1.0) | sum.equals(f64::INFINITY)).select(x, log(k, &sum) * (x / (&sum - 1.0))))
}

pub fn tanh(k: &Builder, x: &Val) -> Val {
    if x.dtype() == DType::F32 {
        return TANH.evaluate(k, x);
    }
    let e = expm1(k, &k.keep(abs(x).min(20.0) * 2.0));
    k.keep(with_sign(&(&e / (&e + 2.0)), x))
}

pub fn erf(k: &Builder, x: &Val) -> Val {
    if x.dtype() == DType::F32 {
        return ERF.evaluate(k, x);
    }
    // The series of erf(x) exp(x²) has only positive terms.
    let magnitude = k.keep(abs(x).min(6.0));
    let square = k.keep(&magnitude * &magnitude);
    let (term, sum) = (k.mutable(magnitude.clone()), k.mutable(magnitude.clone()));
    k.repeat(120, |n| {
        k.set(&term, &*term * &square * 2.0 / Val::index(n * 2 + 3).cast(DType::F64));
        k.set(&sum, &*sum + &*term);
    });
    let series = (&*sum * exp(k, &k.keep(-square)) * FRAC_2_SQRT_PI).min(1.0);
    k.keep(with_sign(&magnitude.equals(6.0).select(&x.like(1.0), series), x))
}

/// `(1 + erf(x / √2)) / 2`. In `f32` that form would cancel for a negative `x`.
pub fn normal_distribution(k: &Builder, x: &Val) -> Val {
    if x.dtype() != DType::F32 {
        return k.keep(erf(k, &k.keep(x * FRAC_1_SQRT_2)).fma(0.5, 0.5));
    }
    let tail = exp(k, &k.keep(polynomial(k, &k.keep(abs(x)), LOG_TAIL)));
    k.keep(x.lt(0.0).select(&tail, x.like(1.0) - &tail))
}

/// As C's `pow`.
pub fn pow(k: &Builder, base: &Val, exponent: &Val) -> Val {
    let [x, y] = [base, exponent].map(|operand| k.keep(operand.clone()));
    let is_whole = |value: &Val| k.keep(rounding::round(k, value).equals(value));
    let (size, whole) = (k.keep(abs(&x)), is_whole(&y));
    let power = positive_power(k, &size, &y);
    let exact = &whole & is_whole(&x) & y.gt(0.0);
    let power = k.keep(size.equals(1.0).select(&size, exact.select(&rounding::round(k, &power), &power)));
    let odd = &whole & !is_whole(&k.keep(&y * 0.5));
    let signed = odd.select(&with_sign(&power, &x), &power);
    let imaginary = x.lt(0.0) & x.gt(f64::NEG_INFINITY) & !whole;
    y.equals(0.0).select(&x.like(1.0), imaginary.select(&x.like(f64::NAN), signed))
}

/// It works in `f64` where it can, so that an `f32` result is good to the last place.
fn positive_power(k: &Builder, base: &Val, exponent: &Val) -> Val {
    let power = |operands: [Val; 2]| {
        let [x, y] = operands.map(|operand| k.keep(if k.has_f64.get() { operand.cast(DType::F64) } else { operand }));
        k.keep(exp(k, &k.keep(y * log(k, &x))).cast(base.dtype()))
    };
    let lanes = base.lanes().max(exponent.lanes());
    if k.is_gpu() || lanes < 4 || base.dtype() == DType::F64 {
        return power([base.clone(), exponent.clone()]);
    }
    // A C compiler keeps vectors that are wider than a register in memory.
    let operands = [base, exponent].map(|operand| k.keep(operand.splat(lanes)));
    let half = |first: usize| power(operands.each_ref().map(|x| x.shuffle(x, first..first + lanes / 2)));
    k.keep(half(0).shuffle(&half(lanes / 2), 0..lanes))
}
