//! The graph's elementwise operators in terms of the kernel IR's, for scalars and vectors alike.
//!
//! Every function keeps NaN and gives its limit at infinity. For `f32`, `exp` and `tanh` are within 5e-7 of the true
//! value, relatively, and `erf` within 5e-7 absolutely; results below 2e-38 become zero.

pub mod coarse;
pub mod convert;
mod exponential;
mod rounding;
mod trigonometric;

pub use exponential::exp;
use graph::{Binary, Compare, Unary};
use kernel::{Builder, Val};
use tensor::DType;

pub fn unary(k: &Builder, op: Unary, x: &Val) -> Val {
    k.keep(match op {
        Unary::Neg => -x,
        Unary::Abs if x.dtype().is_float() => abs(x),
        Unary::Abs => x.lt(0_i64).select(&-x, x),
        Unary::Not => !x,
        Unary::Floor => rounding::floor(k, x),
        Unary::Ceil => -rounding::floor(k, &k.keep(-x)),
        Unary::Round => rounding::round(k, x),
        Unary::Sqrt => x.sqrt(),
        Unary::Exp => exp(k, x),
        Unary::Expm1 => exponential::expm1(k, x),
        Unary::Log => exponential::log(k, x),
        Unary::Log1p => exponential::log1p(k, x),
        Unary::Sin => trigonometric::sine(k, x, 0),
        Unary::Cos => trigonometric::sine(k, x, 1),
        Unary::Atan => trigonometric::atan(k, x),
        Unary::Tanh => exponential::tanh(k, x),
        Unary::Erf => exponential::erf(k, x),
        Unary::Sigmoid => x.like(1.0) / (exp(k, &k.keep(-x)) + 1.0),
        Unary::Gelu => x * exponential::normal_distribution(k, x),
    })
}

pub fn binary(k: &Builder, op: Binary, a: &Val, b: &Val) -> Val {
    let (is_bool, is_float) = (a.dtype() == DType::Bool, a.dtype().is_float());
    k.keep(match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div if is_float => a / b,
        Binary::Div => quotient(k, a, b),
        Binary::Rem if is_float => rounding::remainder(k, a, b),
        Binary::Rem => b.equals(0_i64).select(&a.like(0), a - quotient(k, a, b) * b),
        Binary::Pow => exponential::pow(k, a, b),
        Binary::Min if !is_bool => a.min(b),
        Binary::Max if !is_bool => a.max(b),
        Binary::And | Binary::Min => a & b,
        Binary::Or | Binary::Max => a | b,
        Binary::Xor => a ^ b,
        Binary::Shl | Binary::Shr => shift(k, op, a, b),
    })
}

pub fn compare(k: &Builder, op: Compare, a: &Val, b: &Val) -> Val {
    let [a, b] = [a, b].map(|side| if side.dtype() == DType::Bool { side.cast(DType::I32) } else { side.clone() });
    k.keep(match op {
        Compare::Eq => a.equals(b),
        Compare::Ne => a.ne(b),
        Compare::Lt => a.lt(b),
        Compare::Le => a.le(b),
    })
}

/// Combines the lanes of a vector pairwise.
pub fn across_lanes(k: &Builder, op: Binary, x: &Val) -> Val {
    let mut x = k.keep(x.clone());
    while x.lanes() > 1 {
        let half = x.lanes() / 2;
        x = binary(k, op, &k.keep(x.shuffle(&x, 0..half)), &k.keep(x.shuffle(&x, half..2 * half)));
    }
    x
}

/// What to subtract from scores whose greatest is `max`. While all are −∞, their weights must be zero and not NaN.
pub fn softmax_shift(k: &Builder, max: &Val) -> Val {
    k.keep(max.equals(f64::NEG_INFINITY).select(&max.like(0.0), max))
}

/// Never traps: the divisors 0 and −1 are handled apart.
fn quotient(k: &Builder, a: &Val, b: &Val) -> Val {
    let negates = if b.dtype().is_signed_integer() { b.equals(-1_i64) } else { Val::boolean(false) };
    let divisor = k.keep((b.equals(0_i64) | &negates).select(&b.like(1), b));
    k.keep(b.equals(0_i64).select(&a.like(0), negates.select(&-a, a / divisor)))
}

fn shift(k: &Builder, op: Binary, a: &Val, count: &Val) -> Val {
    let last = i64::from(a.dtype().bits()) - 1;
    let outside = k.keep(count.lt(0_i64) | count.gt(last));
    let count = k.keep(outside.select(&count.like(last), count));
    match op {
        Binary::Shl => outside.select(&a.like(0), a << count),
        _ if a.dtype().is_signed_integer() => a >> count,
        _ => outside.select(&a.like(0), a >> count),
    }
}

/// The layout of `f32` or `f64`.
struct Format {
    integer: DType,
    mantissa_bits: i64,
    bias: i64,
}

impl Format {
    fn of(x: &Val) -> Self {
        match x.dtype() {
            DType::F64 => Self { integer: DType::I64, mantissa_bits: 52, bias: 1023 },
            _ => Self { integer: DType::I32, mantissa_bits: 23, bias: 127 },
        }
    }

    /// Adding this to a small number rounds it to an integer, which the sum's low bits then hold.
    fn rounder(&self) -> f64 {
        1.5 * 2f64.powi(self.mantissa_bits as i32)
    }
}

fn bits(x: &Val) -> Val {
    x.bitcast(Format::of(x).integer)
}

pub fn abs(x: &Val) -> Val {
    (bits(x) & tensor::Scalar::highest(Format::of(x).integer)).bitcast(x.dtype())
}

/// `magnitude`, which is not negative, with the sign of `x`.
fn with_sign(magnitude: &Val, x: &Val) -> Val {
    (bits(magnitude) | bits(x) & tensor::Scalar::lowest(Format::of(x).integer)).bitcast(x.dtype())
}

/// Coefficients come lowest power first.
fn polynomial(k: &Builder, x: &Val, coefficients: impl IntoIterator<Item = f64, IntoIter: DoubleEndedIterator>) -> Val {
    let mut descending = coefficients.into_iter().rev();
    let highest = x.like(descending.next().unwrap_or(0.0));
    descending.fold(highest, |sum, coefficient| k.keep(sum.fma(x, coefficient)))
}

fn factorial(n: u32) -> f64 {
    (1..=n).map(f64::from).product()
}
