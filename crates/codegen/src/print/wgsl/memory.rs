//! Arrays, loads and stores.
//!
//! WGSL has no pointer casts, so an array in memory is declared in the widest *unit* of words that all of its accesses
//! are made of. Where a store is narrower than a word, the units are atomics, since neighbours belong to other threads.

use super::{Wgsl, scalars, vectors};
use crate::print::Printer;
use crate::print::lanewise::{piece_words, split_multiples, swizzle_of};
use kernel::{Array, Element, Instruction, Kernel, Kind, Scope, Stmt, Ty, Val};
use tensor::Expr;

#[derive(Clone, Copy)]
pub(super) struct Unit {
    words: usize,
    is_atomic: bool,
}

/// For each of the kernel's arrays.
pub(super) fn units(kernel: &Kernel) -> Vec<Unit> {
    let mut units = vec![Unit { words: 4, is_atomic: false }; kernel.arrays.len()];
    let mut note = |element: Element, ty: Ty, active: &Option<Expr>, is_store: bool| {
        let (unit, size) = (&mut units[element.array.id], ty.dtype.size());
        let piece = piece_words(kernel, ty, &element).filter(|_| active.is_none());
        unit.words = unit.words.min(piece.unwrap_or(size.div_ceil(4)));
        unit.is_atomic |= is_store && piece.is_none() && size < 4;
    };
    Stmt::walk(&kernel.body, &mut |stmt| {
        if let Stmt::Store { array, offset, value, active } = stmt {
            note(array.at(offset), value.ty(), active, true);
        }
        stmt.visit_values(&mut |ty, kind| {
            if let Kind::Load { array, offset, active } = kind {
                note(array.at(offset), ty, active, false);
            }
        });
    });
    Stmt::walk(&kernel.body, &mut |stmt| {
        if let Stmt::Gpu(Instruction::AtomicAdd { to, .. }) = stmt {
            units[to.array.id] = Unit { words: 1, is_atomic: true };
        }
    });
    units
}

impl Unit {
    fn type_name(self) -> String {
        match self.words {
            _ if self.is_atomic => "atomic<u32>".into(),
            1 => "u32".into(),
            words => format!("vec{words}u"),
        }
    }

    fn read(self, array: Array, at: &str) -> String {
        if self.is_atomic { format!("atomicLoad(&a{}[{at}])", array.id) } else { format!("a{}[{at}]", array.id) }
    }

    fn write(self, array: Array, at: &str, words: &[String]) -> String {
        match self.is_atomic {
            true => format!("atomicStore(&a{}[{at}], {}); ", array.id, words[0]),
            false => format!("a{}[{at}] = {}({}); ", array.id, self.type_name(), words.join(", ")),
        }
    }
}

fn is_private(p: &Printer, array: Array) -> bool {
    matches!(p.kernel.arrays[array.id].scope, Scope::Private { .. })
}

impl Wgsl<'_> {
    /// The declarations before the entry point, and those at its start.
    pub(super) fn arrays(&self, kernel: &Kernel) -> [String; 2] {
        let [mut outer, mut inner] = [String::new(), String::new()];
        for (id, (array, unit)) in kernel.arrays.iter().zip(&self.units).enumerate() {
            match array.scope {
                Scope::Argument { position, .. } => {
                    outer += &storage(position + 1, &format!("a{id}"), &unit.type_name())
                }
                Scope::Shared { length, .. } => {
                    let count = (length * array.dtype.size()).div_ceil(4 * unit.words).max(1);
                    outer += &format!("var<workgroup> a{id}: array<{}, {count}>;\n", unit.type_name());
                }
                Scope::Private { length } => {
                    inner += &format!("  var a{id}: array<{}, {}>;\n", scalars::type_name(array.dtype), length.max(1));
                }
                Scope::Scratch { .. } => unreachable!("kernels are generated for their target"),
            }
        }
        [outer, inner]
    }

    /// Where an element lies, counted in steps of `bytes`.
    pub(super) fn position(&self, p: &mut Printer, element: &Element, bytes: usize) -> String {
        let position = (&element.offset * element.array.dtype.size()).floor_div(bytes);
        let swizzle = swizzle_of(p, element);
        if swizzle == 0 {
            return self.word(p, &position);
        }
        let ((periods, rest), mask) =
            (split_multiples(&position, (8 * swizzle / bytes) as i64), (swizzle - 16) / bytes);
        let name = p.helper(format!("swizzle{mask}"), "i32", "a: i32", |_| format!("return a ^ ((a >> 3u) & {mask});"));
        format!("{name}({}) + {}", self.word(p, &rest), self.word(p, &periods))
    }

    /// A helper that reads whole units, from the one at its parameter on.
    fn reader(&self, p: &mut Printer, ty: Ty, array: Array) -> String {
        let unit = self.units[array.id];
        p.helper(format!("read_a{}_{ty}", array.id), &vectors::type_name(ty), "i: i32", |_| {
            let pieces = 0..ty.bytes() / 4 / unit.words;
            let reads: String =
                pieces.clone().map(|at| format!("let r{at} = {}; ", unit.read(array, &format!("i + {at}")))).collect();
            let piece = Ty::new(tensor::DType::U32, unit.words);
            let words =
                pieces.flat_map(|at| (0..unit.words).map(move |word| vectors::lane(piece, &format!("r{at}"), word)));
            format!("{reads}return {};", vectors::from_words(ty, &words.collect::<Vec<_>>()))
        })
    }

    fn writer(&self, p: &mut Printer, ty: Ty, array: Array) -> String {
        let (unit, parameters) = (self.units[array.id], format!("i: i32, x: {}", vectors::type_name(ty)));
        p.helper(format!("write_a{}_{ty}", array.id), "", &parameters, |_| {
            let words = vectors::words(ty, "x");
            words
                .chunks(unit.words)
                .enumerate()
                .map(|(at, piece)| unit.write(array, &format!("i + {at}"), piece))
                .collect()
        })
    }

    /// The element whose offset is the text `at`.
    fn load_one(&self, p: &mut Printer, array: Array, at: &str) -> String {
        let (ty, size, unit) = (Ty::new(array.dtype, 1), array.dtype.size(), self.units[array.id]);
        if is_private(p, array) {
            return format!("a{}[{at}]", array.id);
        }
        if size >= 4 {
            return format!("{}(({at}) * {})", self.reader(p, ty, array), size / 4 / unit.words);
        }
        let name = p.helper(format!("read_a{}_part", array.id), &vectors::type_name(ty), "i: i32", |_| {
            let (word, shift) = part_of_word(size);
            format!("return {};", vectors::from_words(ty, &[format!("({} >> {shift})", unit.read(array, &word))]))
        });
        format!("{name}({at})")
    }

    fn store_one(&self, p: &mut Printer, array: Array, at: &str, value: &str) -> String {
        let (ty, size, id) = (Ty::new(array.dtype, 1), array.dtype.size(), array.id);
        if is_private(p, array) {
            return format!("a{id}[{at}] = {value};");
        }
        if size >= 4 {
            return format!("{}(({at}) * {}, {value});", self.writer(p, ty, array), size / 4 / self.units[id].words);
        }
        let name = p.helper(format!("write_a{id}_part"), "", &format!("i: i32, x: {}", vectors::type_name(ty)), |_| {
            let ((word, shift), mask, bits) =
                (part_of_word(size), u32::MAX >> (32 - 8 * size), vectors::words(ty, "x"));
            format!(
                "atomicAnd(&a{id}[{word}], ~({mask}u << {shift})); atomicOr(&a{id}[{word}], {} << {shift});",
                bits[0]
            )
        });
        format!("{name}({at}, {value});")
    }

    pub(super) fn load_from(&self, p: &mut Printer, ty: Ty, from: &Element, active: &Option<Expr>) -> String {
        let array = from.array;
        if active.is_none() && piece_words(p.kernel, ty, from).is_some() {
            let position = self.position(p, from, 4 * self.units[array.id].words);
            return format!("{}({position})", self.reader(p, ty, array));
        }
        let (first, count) = (self.position(p, from, ty.dtype.size()), active.as_ref().map(|n| self.word(p, n)));
        let lanes = |p: &mut Printer, first: &str, count: Option<&str>| {
            let one = |lane: usize| match count.filter(|_| lane > 0) {
                // An inactive lane reads the last active element, so that it needs no branch.
                Some(count) => {
                    let loaded = self.load_one(p, array, &format!("{first} + min({lane}, ({count}) - 1)"));
                    format!("select({}(), {loaded}, ({lane} < ({count})))", scalars::type_name(ty.dtype))
                }
                None => self.load_one(p, array, &format!("{first} + {lane}")),
            };
            vectors::build(ty, &(0..ty.lanes).map(one).collect::<Vec<_>>())
        };
        if ty.lanes == 1 || is_private(p, array) {
            return lanes(p, &first, count.as_deref());
        }
        let (name, result) = (format!("gather_a{}_{ty}", array.id), vectors::type_name(ty));
        let name = p.helper(name, &result, "i: i32, n: i32", |p| format!("return {};", lanes(p, "i", Some("n"))));
        format!("{name}({first}, {})", count.unwrap_or(ty.lanes.to_string()))
    }

    pub(super) fn store_to(&self, p: &mut Printer, to: &Element, value: &Val, active: &Option<Expr>) -> String {
        let (array, ty, text) = (to.array, value.ty(), p.value(value));
        if active.is_none() && piece_words(p.kernel, ty, to).is_some() {
            let position = self.position(p, to, 4 * self.units[array.id].words);
            return format!("{}({position}, {text});", self.writer(p, ty, array));
        }
        let first = self.position(p, to, ty.dtype.size());
        if ty.lanes == 1 {
            return self.store_one(p, array, &first, &text);
        }
        let count = active.as_ref().map(|count| format!("let n: i32 = {}; ", self.word(p, count)));
        let one = |lane: usize| {
            let store = self.store_one(p, array, &format!("i + {lane}"), &format!("x[{lane}]"));
            if count.is_some() && lane > 0 { format!("if ({lane} < n) {{ {store} }} ") } else { store + " " }
        };
        let stores: String = (0..ty.lanes).map(one).collect();
        format!("{{ let i: i32 = {first}; let x = {text}; {}{stores}}}", count.unwrap_or_default())
    }
}

/// For the narrow element `i`: its word, and its first bit there.
fn part_of_word(size: usize) -> (String, String) {
    (format!("u32(i) / {}u", 4 / size), format!("(u32(i) % {}u * {}u)", 4 / size, 8 * size))
}

/// All are writable, because one buffer cannot be bound in both ways, and the arena holds operands and results.
pub(super) fn storage(binding: usize, name: &str, unit: &str) -> String {
    format!("@group(0) @binding({binding}) var<storage, read_write> {name}: array<{unit}>;\n")
}
