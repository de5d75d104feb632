//! Addresses, loads and stores. A vector moves in the widest pieces that its offset proves aligned.

use super::vectors;
use crate::print::lanewise::{piece_words, split_multiples, swizzle_of};
use crate::print::{Printer, element_type};
use kernel::{Element, Scope, Ty, Val};
use tensor::Expr;

/// The byte of shared memory where an element would lie without a swizzle.
pub(in crate::print) fn unswizzled(p: &Printer, element: &Element) -> Expr {
    let Scope::Shared { offset, .. } = p.kernel.arrays[element.array.id].scope else {
        unreachable!("the verifier checks scopes")
    };
    &element.offset * element.array.dtype.size() + offset
}

pub(in crate::print) fn shared_byte(p: &mut Printer, element: &Element) -> String {
    let (byte, swizzle) = (unswizzled(p, element), swizzle_of(p, element) as i64);
    if swizzle == 0 {
        return format!("(int)({})", p.index(&byte));
    }
    // What is left within a period seldom changes in a loop, so the compiler computes its swizzle once.
    let (periods, rest) = split_multiples(&byte, 8 * swizzle);
    let body = |_: &mut Printer| format!("return a ^ (a >> 3 & {});", swizzle - 16);
    let name = p.helper(format!("swizzle{swizzle}"), "int", "int a", body);
    format!("(int)({name}({}) + {})", p.index(&rest), p.index(&periods))
}

pub(in crate::print) fn pointer(p: &mut Printer, element: &Element) -> String {
    let Element { array, offset } = element;
    match p.kernel.arrays[array.id].scope {
        Scope::Shared { .. } => {
            format!("({}{} *)(shared + {})", space_of(p, element).0, element_type(array.dtype), shared_byte(p, element))
        }
        // Kept apart from the sum, a constant becomes the instruction's immediate offset.
        _ => format!("{} + ({})", p.address(*array, &(offset - offset.constant())), offset.constant()),
    }
}

/// The qualifier of a pointer to an element, and what it adds to the name of a helper that takes one.
fn space_of(p: &Printer, element: &Element) -> (&'static str, &'static str) {
    let space = p.dialect.space(&p.kernel.arrays[element.array.id].scope);
    (space, space.trim_end())
}

const FIELDS: [&str; 4] = ["x", "y", "z", "w"];

pub(in crate::print) fn load(p: &mut Printer, ty: Ty, from: &Element, active: &Option<Expr>) -> String {
    let (address, vector, piece) = (pointer(p, from), p.type_name(ty), piece_words(p.kernel, ty, from));
    if ty.lanes == 1 {
        return format!("(*({address}))");
    }
    let (space, suffix) = space_of(p, from);
    let parameter = format!("{space}const {} *p", element_type(ty.dtype));
    let whole = p.helper(format!("load_{ty}_by_{}{suffix}", piece.unwrap_or(0)), &vector, &parameter, |p| {
        let Some(words) = piece else {
            let lanes: Vec<_> = (0..ty.lanes).map(|lane| format!("p[{lane}]")).collect();
            return format!("return {};", vectors::build(p, ty, &lanes));
        };
        let pieces = 0..ty.bytes() / 4 / words;
        let reads = pieces.clone().map(|at| format!("uint{words} r{at} = (({space}const uint{words} *)p)[{at}]; "));
        let fields = pieces.flat_map(|at| FIELDS[..words].iter().map(move |field| format!("r{at}.{field}")));
        format!("{}return {};", reads.collect::<String>(), vectors::from_words(p, ty, &fields.collect::<Vec<_>>()))
    });
    let Some(active) = active else { return format!("{whole}({address})") };
    let name = p.helper(format!("{whole}_first"), &vector, &format!("{parameter}, int n"), |p| {
        let zero = format!("({})0", element_type(ty.dtype));
        let lanes: Vec<_> = (0..ty.lanes).map(|lane| format!("({lane} < n ? p[{lane}] : {zero})")).collect();
        format!("if (n >= {}) return {whole}(p); return {};", ty.lanes, vectors::build(p, ty, &lanes))
    });
    format!("{name}({address}, {})", p.index(active))
}

pub(in crate::print) fn store(p: &mut Printer, to: &Element, value: &Val, active: &Option<Expr>) -> String {
    let ty = value.ty();
    let (address, piece, operand) = (pointer(p, to), piece_words(p.kernel, ty, to), p.value(value));
    if ty.lanes == 1 {
        return format!("*({address}) = {operand};");
    }
    let (space, suffix) = space_of(p, to);
    let parameters = format!("{space}{} *p, {} a", element_type(ty.dtype), p.type_name(ty));
    let one = |lane: usize| format!("p[{lane}] = {}; ", vectors::lane(ty, "a", lane));
    let whole = p.helper(format!("store_{ty}_by_{}{suffix}", piece.unwrap_or(0)), "void", &parameters, |p| {
        let Some(words) = piece else { return (0..ty.lanes).map(one).collect() };
        let write = |(at, piece): (usize, &[String])| {
            format!(
                "(({space}uint{words} *)p)[{at}] = {}; ",
                p.dialect.aggregate(&format!("uint{words}"), &piece.join(", "))
            )
        };
        vectors::words(ty, "a").chunks(words).enumerate().map(write).collect()
    });
    let Some(active) = active else { return format!("{whole}({address}, {operand});") };
    let name = p.helper(format!("{whole}_first"), "void", &format!("{parameters}, int n"), |_| {
        let some: String = (0..ty.lanes - 1).map(|lane| format!("if ({lane} < n) {}", one(lane))).collect();
        format!("if (n >= {}) {whole}(p, a); else {{ {some}}}", ty.lanes)
    });
    format!("{name}({address}, {operand}, {});", p.index(active))
}
