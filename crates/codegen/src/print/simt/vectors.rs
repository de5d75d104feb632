//! Vectors as structures. Elements narrower than 32 bits are packed into words, as they lie in memory.

use crate::print::{Printer, element_type};
use kernel::Ty;
use tensor::DType;

fn is_packed(ty: Ty) -> bool {
    ty.lanes > 1 && ty.dtype.size() < 4 && ty.dtype != DType::Bool
}

pub(in crate::print) fn type_name(p: &mut Printer, ty: Ty) -> String {
    if ty.lanes == 1 {
        return element_type(ty.dtype).into();
    }
    let (part, count) =
        if is_packed(ty) { ("unsigned", ty.bytes().div_ceil(4)) } else { (element_type(ty.dtype), ty.lanes) };
    p.define(ty.to_string(), |_, name| format!("typedef struct {{ {part} e[{count}]; }} {name};"))
}

pub(in crate::print) fn lane(ty: Ty, vector: &str, lane: usize) -> String {
    let byte = lane * ty.dtype.size();
    match ty.lanes {
        1 => vector.into(),
        _ if is_packed(ty) => format!("({})({vector}.e[{}] >> {})", element_type(ty.dtype), byte / 4, byte % 4 * 8),
        _ => format!("{vector}.e[{lane}]"),
    }
}

fn structure(p: &mut Printer, ty: Ty, parts: &[String]) -> String {
    if ty.lanes == 1 {
        parts[0].clone()
    } else {
        p.dialect.aggregate(&type_name(p, ty), &format!("{{{}}}", parts.join(", ")))
    }
}

/// A narrow element's bits, in the low end of a word.
fn widened(dtype: DType, element: &str) -> String {
    format!("(unsigned)(unsigned {})({element})", if dtype.size() == 1 { "char" } else { "short" })
}

pub(in crate::print) fn build(p: &mut Printer, ty: Ty, lanes: &[String]) -> String {
    if !is_packed(ty) {
        return structure(p, ty, lanes);
    }
    let size = ty.dtype.size();
    let word = |lanes: &[String]| {
        let shifted = (0..).zip(lanes).map(|(at, lane)| format!("{} << {}", widened(ty.dtype, lane), 8 * size * at));
        shifted.collect::<Vec<_>>().join(" | ")
    };
    structure(p, ty, &lanes.chunks(4 / size).map(word).collect::<Vec<_>>())
}

/// The bytes of a named value as 32-bit words.
pub(in crate::print) fn words(ty: Ty, name: &str) -> Vec<String> {
    if is_packed(ty) {
        return (0..ty.bytes().div_ceil(4)).map(|word| format!("{name}.e[{word}]")).collect();
    }
    let halves = |bits: String| vec![format!("(unsigned){bits}"), format!("(unsigned)({bits} >> 32)")];
    let of_lane = |element: String| match (ty.dtype, ty.dtype.size()) {
        (DType::F32, _) => vec![format!("__float_as_uint({element})")],
        (DType::F64, _) => halves(format!("__double_as_longlong({element})")),
        (_, 8) => halves(element),
        (_, 4) | (DType::Bool, _) => vec![format!("(unsigned){element}")],
        _ => vec![widened(ty.dtype, &element)],
    };
    (0..ty.lanes).flat_map(|at| of_lane(lane(ty, name, at))).collect()
}

pub(in crate::print) fn from_words(p: &mut Printer, ty: Ty, words: &[String]) -> String {
    if is_packed(ty) {
        return structure(p, ty, words);
    }
    let element = |words: &[String]| {
        let bits = if let [low, high] = words {
            format!("(unsigned long long){high} << 32 | {low}")
        } else {
            words[0].clone()
        };
        match ty.dtype {
            DType::F32 => format!("__uint_as_float({bits})"),
            DType::F64 => format!("__longlong_as_double({bits})"),
            _ => format!("({})({bits})", element_type(ty.dtype)),
        }
    };
    structure(p, ty, &words.chunks(ty.dtype.size().div_ceil(4)).map(element).collect::<Vec<_>>())
}
