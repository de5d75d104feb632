//! Scalars. An integer narrower than a word is extended to one, a narrow float is its bits in a word, and a 64-bit
//! integer is a pair of words.

use super::call;
use crate::print::{Printer, comparison, operator};
use kernel::{Binary, Compare, Kind, Unary, Val};
use tensor::{DType, Scalar};

pub(super) const PAIR: &str = "vec2u";

pub(super) fn type_name(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "bool",
        DType::F32 => "f32",
        DType::I64 | DType::U64 => PAIR,
        DType::F64 => unreachable!("kernels are generated for their target"),
        _ if dtype.is_signed_integer() => "i32",
        _ => "u32",
    }
}

pub(super) fn pair(bits: u64) -> String {
    format!("{PAIR}({}u, {}u)", bits as u32, bits >> 32)
}

pub(super) fn constant(p: &mut Printer, dtype: DType, value: Scalar) -> String {
    match type_name(dtype) {
        "bool" => value.is_true().to_string(),
        "f32" if (value.as_f64() as f32).is_normal() || value.to_bits(dtype) == 0 => {
            format!("({:e}f)", value.as_f64())
        }
        "f32" => call(p, "from_bits", &[format!("{}u", value.to_bits(dtype))]),
        "i32" => format!("i32({})", value.as_i64()),
        "u32" => format!("{}u", value.to_bits(dtype)),
        _ => pair(value.to_bits(dtype)),
    }
}

/// An integer of a word's type, wrapped to the range of `dtype`.
pub(super) fn wrapped(dtype: DType, x: &str) -> String {
    match 32 - 8 * dtype.size().min(4) {
        0 => format!("({x})"),
        unused if dtype.is_signed_integer() => format!("((({x}) << {unused}u) >> {unused}u)"),
        unused => format!("(({x}) & {}u)", u32::MAX >> unused),
    }
}

pub(super) fn cast(p: &mut Printer, from: DType, to: DType, x: &str) -> String {
    let (is_narrow_float, source) = (|dtype| matches!(dtype, DType::F16 | DType::BF16), type_name(from));
    match (source, type_name(to)) {
        _ if from == to => x.into(),
        (_, "f32") if is_narrow_float(from) || source == PAIR => call(p, &format!("from_{from}"), &[x]),
        ("f32", _) if is_narrow_float(to) => call(p, &format!("to_{to}"), &[x]),
        _ if is_narrow_float(from) || is_narrow_float(to) => {
            let single = cast(p, from, DType::F32, x);
            cast(p, DType::F32, to, &single)
        }
        (PAIR, PAIR) => x.into(),
        ("f32", PAIR) => call(p, "to_64", &[x]),
        (_, PAIR) => call(p, &format!("extend_{source}"), &[x]),
        (PAIR, word) => wrapped(to, &format!("{word}({x}.x)")),
        (_, word) => wrapped(to, &format!("{word}({x})")),
    }
}

fn binary(p: &mut Printer, op: Binary, dtype: DType, x: &[String]) -> String {
    let (name, [a, b]) = (format!("{op:?}").to_lowercase(), [&x[0], &x[1]]);
    match (type_name(dtype), op, operator(op)) {
        ("bool", Binary::Xor, _) => format!("({a} != {b})"),
        (_, Binary::And | Binary::Or | Binary::Xor, Some(sign)) | ("f32", _, Some(sign)) => format!("({a} {sign} {b})"),
        (PAIR, Binary::Add | Binary::Sub | Binary::Mul | Binary::Shl, _) => call(p, &format!("{name}_64"), x),
        (PAIR | "f32", ..) => call(p, &format!("{name}_{dtype}"), x),
        (_, Binary::Shl | Binary::Shr, Some(sign)) => wrapped(dtype, &format!("{a} {sign} u32({b})")),
        (_, _, Some(sign)) => wrapped(dtype, &format!("{a} {sign} {b}")),
        (_, _, None) => format!("{name}({a}, {b})"),
    }
}

pub(super) fn compare(p: &mut Printer, op: Compare, dtype: DType, x: &[String]) -> String {
    match (type_name(dtype), op) {
        // For floats, `!=` may be false for NaN.
        (_, Compare::Ne) => format!("(!{})", compare(p, Compare::Eq, dtype, x)),
        (PAIR, Compare::Eq) => call(p, "eq_64", x),
        (PAIR, _) => call(p, &format!("{op:?}_{dtype}").to_lowercase(), x),
        _ => format!("(({}) {} ({}))", x[0], comparison(op), x[1]),
    }
}

pub(super) fn operate(p: &mut Printer, value: &Val, x: &[String]) -> String {
    let dtype = value.dtype();
    match value.kind() {
        Kind::Unary(Unary::Neg, _) if dtype.is_float() => format!("(-{})", x[0]),
        Kind::Unary(Unary::Neg, _) => binary(p, Binary::Sub, dtype, &[format!("{}()", type_name(dtype)), x[0].clone()]),
        Kind::Unary(Unary::Not, _) if dtype == DType::Bool => format!("(!{})", x[0]),
        Kind::Unary(Unary::Not, _) => wrapped(dtype, &format!("~{}", x[0])),
        Kind::Unary(Unary::Sqrt, _) => format!("sqrt({})", x[0]),
        Kind::Unary(Unary::Exp2, _) => format!("exp2({})", x[0]),
        Kind::Unary(Unary::Reciprocal, _) => format!("(1.0f / {})", x[0]),
        Kind::Unary(Unary::CountOnes, _) if dtype.size() == 8 => call(p, "count_ones_64", x),
        Kind::Unary(Unary::CountOnes, _) => format!("countOneBits({})", x[0]),
        Kind::Binary(op, ..) => binary(p, *op, dtype, x),
        Kind::Compare(op, a, _) => compare(p, *op, a.dtype(), x),
        Kind::Select(..) => format!("select({}, {}, {})", x[2], x[1], x[0]),
        Kind::Fma(..) => format!("fma({})", x.join(", ")),
        Kind::Cast(from) => cast(p, from.dtype(), dtype, &x[0]),
        _ => unreachable!("the caller handles what moves lanes"),
    }
}
