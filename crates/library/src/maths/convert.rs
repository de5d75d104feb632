//! Conversions between element types, and between how they lie in memory and how they are computed.

use super::{abs, bits, rounding};
use kernel::{Builder, Val};
use tensor::{DType, Minifloat, Specials};

/// Floats near this are whole, and their low bits count from it.
const WHOLE: f64 = 12_582_912.0;

/// The element type of an array that holds `dtype`.
pub fn stored_as(dtype: DType) -> DType {
    match dtype {
        DType::F16 | DType::BF16 => dtype,
        _ if dtype == DType::Bool || dtype.is_float() && dtype.size() == 1 => DType::U8,
        _ => dtype.computed_as(),
    }
}

/// From [`stored_as`] to [`DType::computed_as`].
pub fn decode(k: &Builder, dtype: DType, stored: &Val) -> Val {
    k.keep(match (dtype, dtype.minifloat()) {
        (DType::BF16, _) if !k.is_gpu() => (stored.bitcast(DType::U16).cast(DType::U32) << 16_i64).bitcast(DType::F32),
        (DType::F8E8M0, _) => {
            let code = k.keep(stored.cast(DType::I32));
            let power = (&code << 23_i64).max(1_i64 << 22).bitcast(DType::F32);
            code.equals(255_i64).select(&power.like(f64::NAN), power)
        }
        (_, Some(format)) => decode_minifloat(k, format, &k.keep(stored.cast(DType::I32))),
        _ if stored.dtype() == dtype.computed_as() => return stored.clone(),
        _ => stored.cast(dtype.computed_as()),
    })
}

/// From [`DType::computed_as`] to [`stored_as`], rounding or wrapping.
pub fn encode(k: &Builder, dtype: DType, x: &Val) -> Val {
    k.keep(match (dtype, dtype.minifloat()) {
        (DType::BF16, _) if !k.is_gpu() && k.bf16_lanes.get() != x.lanes() => {
            let word = k.keep(x.bitcast(DType::U32));
            let rounded = (&word + 0x7fff_i64 + (&word >> 16_i64 & 1_i64)) >> 16_i64;
            x.is_nan().select(&word.like(0x7fc0), rounded).cast(DType::U16).bitcast(DType::BF16)
        }
        (DType::F8E8M0, _) => (bits(x) >> 23_i64).cast(DType::U8),
        (_, Some(format)) => encode_minifloat(k, format, x).cast(DType::U8),
        _ if dtype.bits() < 8 => {
            let unused = 8 - i64::from(dtype.bits());
            x << unused >> unused
        }
        _ if x.dtype() == stored_as(dtype) => return x.clone(),
        _ => x.cast(stored_as(dtype)),
    })
}

/// The graph's cast, between the types that values are computed in.
pub fn cast(k: &Builder, x: &Val, to: DType) -> Val {
    let computed = to.computed_as();
    if x.dtype().is_float() && to.is_integer() {
        return saturate(k, x, to);
    }
    // A GPU converts bytes at a fraction of the rate at which it adds.
    let converted = k.keep(match (x.dtype(), computed) {
        (DType::U8, DType::F32) if k.is_gpu() => small_to_float(&x.cast(DType::I32)),
        _ => x.cast(computed),
    });
    if computed == to { converted } else { decode(k, to, &encode(k, to, &converted)) }
}

/// For integers in `0..1 << 22`.
pub fn small_to_float(x: &Val) -> Val {
    (x | i64::from((WHOLE as f32).to_bits())).bitcast(DType::F32) - WHOLE
}

/// To the nearest `i32`, for floats within ±2²².
pub fn round_small(x: &Val) -> Val {
    (x + WHOLE).bitcast(DType::I32) - i64::from((WHOLE as f32).to_bits())
}

/// `round(steps) + zero` cast to integers of up to 16 bits, and those as floats. `zero` is a small whole number.
pub fn quantize(k: &Builder, steps: &Val, zero: &Val, to: DType) -> [Val; 2] {
    let less_zero = |number: f64| {
        zero.as_const().map_or_else(|| zero.like(number) - zero, |known| zero.like(number - known.as_f64()))
    };
    let (least, most) = to.integer_range();
    let [low, high] = [least, most].map(|end| k.keep(less_zero(end as f64)));
    let raised =
        if least == 0 { steps.raised_to(&low) } else { steps.is_nan().select(&less_zero(0.0), steps.max(low)) };
    let shifted = k.keep(raised.min(high) + WHOLE);
    let bits = shifted.bitcast(DType::I32);
    let codes =
        if zero.as_const().is_some_and(|zero| zero.as_f64() == 0.0) { bits } else { bits + zero.cast(DType::I32) };
    [codes.cast(to.computed_as()), shifted - less_zero(WHOLE)]
}

/// The graph's bit cast, between the types that values are computed in.
pub fn bitcast(k: &Builder, x: &Val, from: DType, to: DType) -> Val {
    decode(k, to, &k.keep(encode(k, from, x).bitcast(stored_as(to))))
}

/// Truncates, giving the nearest end of the range for what lies outside it, and 0 for NaN.
fn saturate(k: &Builder, x: &Val, to: DType) -> Val {
    let (min, max) = to.integer_range();
    let number = k.keep(x.is_nan().select(&x.like(0.0), x.max(min as f64)));
    if to.bits() <= 16 {
        return k.keep(number.min(max as f64).cast(DType::I32).cast(to.computed_as()));
    }
    // The greatest integer is not a float, but the next one is.
    let fits = k.keep(number.lt((max + 1) as f64));
    let converted = fits.select(&number, 0.0).cast(to);
    k.keep(fits.select(&converted, converted.like(max)))
}

fn decode_minifloat(k: &Builder, format: Minifloat, code: &Val) -> Val {
    let (sign, mantissa_bits) = (i64::from(format.sign_bit()), i64::from(format.mantissa_bits));
    let magnitude = k.keep(code & (sign - 1));
    let normal = ((&magnitude << (23 - mantissa_bits)) + (i64::from(127 - format.bias) << 23)).bitcast(DType::F32);
    let subnormal = magnitude.cast(DType::F32) * format.decode(1);
    let mut size = magnitude.lt(1_i64 << mantissa_bits).select(&subnormal, normal);
    let (nan, largest) = (size.like(f64::NAN), i64::from(format.max_code()));
    size = match format.specials {
        Specials::None => size,
        Specials::NanAtNegativeZero => code.equals(sign).select(&nan, size),
        Specials::NanAtTop => magnitude.gt(largest).select(&nan, size),
        Specials::Ieee => magnitude.le(largest).select(&size, magnitude.gt(largest + 1).select(&nan, f64::INFINITY)),
    };
    let size = k.keep(size);
    code.lt(sign).select(&size, -&size)
}

fn encode_minifloat(k: &Builder, format: Minifloat, x: &Val) -> Val {
    let mantissa_bits = i64::from(format.mantissa_bits);
    let size = k.keep(abs(x).min(1e9));
    let exponent = k.keep(((bits(&size) >> 23_i64) - 127_i64).max(i64::from(1 - format.bias)).min(64_i64));
    let per_step = ((exponent.like(127 + mantissa_bits) - &exponent) << 23_i64).bitcast(DType::F32);
    let steps = rounding::round(k, &k.keep(x.is_nan().select(&x.like(0.0), size * per_step))).cast(DType::I32);
    let code = k.keep(
        (((exponent + i64::from(format.bias - 1)) << mantissa_bits) + steps).min(i64::from(format.overflow_code())),
    );
    let mut negative = bits(x).lt(0_i64);
    if format.specials == Specials::NanAtNegativeZero {
        negative = negative & code.ne(0_i64);
    }
    x.is_nan().select(&code.like(format.nan_code()), negative.select(&(&code | i64::from(format.sign_bit())), &code))
}
