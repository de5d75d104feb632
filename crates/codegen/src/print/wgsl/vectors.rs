//! Vectors as arrays of scalars, and their bytes as words.

use super::scalars::{self, PAIR, wrapped};
use kernel::Ty;
use tensor::DType;

pub(super) fn type_name(ty: Ty) -> String {
    let element = scalars::type_name(ty.dtype);
    if ty.lanes == 1 { element.into() } else { format!("array<{element}, {}>", ty.lanes) }
}

pub(super) fn build(ty: Ty, lanes: &[String]) -> String {
    if ty.lanes == 1 { lanes[0].clone() } else { format!("{}({})", type_name(ty), lanes.join(", ")) }
}

pub(super) fn lane(ty: Ty, vector: &str, lane: usize) -> String {
    if ty.lanes == 1 { vector.into() } else { format!("{vector}[{lane}]") }
}

pub(super) fn words(ty: Ty, name: &str) -> Vec<String> {
    let (size, lanes) = (ty.dtype.size(), (0..ty.lanes).map(|at| lane(ty, name, at)).collect::<Vec<_>>());
    match (ty.dtype, size) {
        (DType::F32, _) => lanes.iter().map(|lane| format!("bitcast<u32>({lane})")).collect(),
        (_, 8) => lanes.iter().flat_map(|lane| [format!("{lane}.x"), format!("{lane}.y")]).collect(),
        (_, 4) => lanes.iter().map(|lane| format!("u32({lane})")).collect(),
        _ => {
            let mask = u32::MAX >> (32 - 8 * size);
            let part = |(at, lane): (usize, &String)| format!("((u32({lane}) & {mask}u) << {}u)", 8 * size * at);
            let word = |lanes: &[String]| lanes.iter().enumerate().map(part).collect::<Vec<_>>().join(" | ");
            lanes.chunks(4 / size).map(|lanes| format!("({})", word(lanes))).collect()
        }
    }
}

pub(super) fn from_words(ty: Ty, words: &[String]) -> String {
    let (size, element) = (ty.dtype.size(), scalars::type_name(ty.dtype));
    let one = |at: usize| match (element, &words[at * size / 4..]) {
        ("f32", [word, ..]) => format!("bitcast<f32>({word})"),
        (PAIR, [low, high, ..]) => format!("{PAIR}({low}, {high})"),
        (_, rest) => wrapped(ty.dtype, &format!("{element}({} >> {}u)", rest[0], at * size % 4 * 8)),
    };
    build(ty, &(0..ty.lanes).map(one).collect::<Vec<_>>())
}
