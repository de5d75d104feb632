//! WGSL without extensions.
//!
//! Binding 0 is the uniform `launch`: the number of blocks, the tag, two zeros, and two words for each dimension. The
//! buffers follow, and then the status. Blocks lie in rows along x, since one axis holds too few.

mod index;
mod memory;
mod scalars;
mod vectors;

use super::lanewise::{self, Lanewise, as_index};
use super::{Dialect, Printer};
use kernel::{Binary, Compare, Element, GpuGrid, Instruction, Kernel, Kind, Scope, Stmt, Ty, Val, fits_32_bits};
use std::borrow::Borrow;
use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;
use tensor::{DType, Expr, Scalar, Var};

/// Adding a constant of this size rounds an `f32` to an integer.
const LEAST_ROUNDER: f64 = (1 << 23) as f64;

/// The text of each function, by its name.
static LIBRARY: LazyLock<HashMap<&str, String>> = LazyLock::new(|| {
    let function = |text: &'static str| {
        let lines: Vec<_> = text.lines().filter(|line| !line.is_empty() && !line.starts_with("//")).collect();
        Some((text.split_once('(')?.0, format!("fn {}", lines.join("\n"))))
    };
    include_str!("library.wgsl").split("\nfn ").skip(1).filter_map(function).collect()
});

fn include(p: &mut Printer, name: &str) {
    p.define(name.into(), |p, _| {
        let words = LIBRARY[name].split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        words.filter(|word| *word != name && LIBRARY.contains_key(word)).for_each(|callee| include(p, callee));
        LIBRARY[name].clone()
    });
}

/// Calls a function of `library.wgsl`.
fn call(p: &mut Printer, name: &str, operands: &[impl Borrow<str>]) -> String {
    include(p, name);
    format!("{name}({})", operands.join(", "))
}

/// Whether WGSL would evaluate the value's text as it compiles it.
fn is_constant(value: &Val) -> bool {
    match value.kind() {
        Kind::Const(_) => true,
        Kind::Pack(lanes) => lanes.iter().all(is_constant),
        Kind::Shuffle(a, b, picks) => picks.len() == 1 && is_constant(if picks[0] < a.lanes() { a } else { b }),
        _ => false,
    }
}

/// Whether it is a sum whose rounding a maths function may rely on.
fn must_round(value: &Val) -> bool {
    value.dtype() == DType::F32
        && match value.kind() {
            Kind::Binary(Binary::Add | Binary::Sub, _, addend) => addend.as_const().is_some(),
            Kind::Fma(.., addend) => addend.as_const().is_some_and(|known| known.as_f64().abs() >= LEAST_ROUNDER),
            _ => false,
        }
}

pub(super) struct Wgsl<'a> {
    grid: &'a GpuGrid,
    units: Vec<memory::Unit>,
    /// The names of the locals that change.
    assigned: HashSet<String>,
}

impl<'a> Wgsl<'a> {
    pub fn new(kernel: &Kernel, grid: &'a GpuGrid) -> Self {
        let mut assigned = HashSet::new();
        Stmt::walk(&kernel.body, &mut |stmt| match stmt {
            Stmt::Set { local, .. } => drop(assigned.insert(format!("v{local}"))),
            Stmt::Gpu(instruction) => assigned.extend(instruction.assigns().map(|local| format!("v{local}"))),
            _ => {}
        });
        Self { grid, units: memory::units(kernel), assigned }
    }

    fn index_dtype(&self) -> DType {
        if self.grid.wide { DType::I64 } else { DType::I32 }
    }

    /// An index as an `i32`, which holds any position within a binding.
    fn word(&self, p: &mut Printer, expr: &Expr) -> String {
        if self.grid.wide { format!("i32({}.x)", p.index(expr)) } else { p.index(expr) }
    }
}

impl Lanewise for Wgsl<'_> {
    fn constant(&self, p: &mut Printer, dtype: DType, value: Scalar) -> String {
        scalars::constant(p, dtype, value)
    }

    fn build(&self, _: &mut Printer, ty: Ty, lanes: &[String]) -> String {
        vectors::build(ty, lanes)
    }

    fn lane(&self, ty: Ty, vector: &str, lane: usize) -> String {
        vectors::lane(ty, vector, lane)
    }

    fn bitcast(&self, _: &mut Printer, from: Ty, to: Ty, name: &str) -> String {
        vectors::from_words(to, &vectors::words(from, name))
    }

    fn load(&self, p: &mut Printer, ty: Ty, from: &Element, active: &Option<Expr>) -> String {
        self.load_from(p, ty, from, active)
    }

    fn operate(&self, p: &mut Printer, value: &Val, operands: &[String]) -> String {
        let (mut operands, given) = (operands.to_vec(), value.kind().operands());
        // An overflow or a NaN in a constant expression is an error, and a call makes it an ordinary one.
        if value.lanes() == 1 && given.iter().all(|operand| is_constant(operand)) {
            let ty = scalars::type_name(given[0].dtype());
            let name = p.helper(format!("later_{ty}"), ty, &format!("x: {ty}"), |_| "return x;".into());
            operands[0] = format!("{name}({})", operands[0]);
        }
        scalars::operate(p, value, &operands)
    }
}

impl Dialect for Wgsl<'_> {
    fn type_name(&self, _: &mut Printer, ty: Ty) -> String {
        vectors::type_name(ty)
    }

    fn index_type(&self) -> &'static str {
        scalars::type_name(self.index_dtype())
    }

    fn index(&self, p: &mut Printer, expr: &Expr) -> String {
        if self.grid.wide { index::wide(p, expr, true) } else { index::narrow(p, expr) }
    }

    fn index_value(&self, p: &mut Printer, expr: &Expr) -> String {
        if self.grid.wide || !fits_32_bits(expr) {
            return index::wide(p, expr, self.grid.wide);
        }
        let word = p.index(expr);
        call(p, "extend_i32", &[word])
    }

    fn to_index(&self, p: &mut Printer, value: &Val) -> String {
        let text = p.value(value);
        scalars::cast(p, value.dtype(), self.index_dtype(), &text)
    }

    fn parameter(&self, ty: &str, name: &str) -> String {
        format!("{name}: {ty}")
    }

    fn declare(&self, ty: &str, name: &str) -> String {
        format!("{} {name}: {ty}", if self.assigned.contains(name) { "var" } else { "let" })
    }

    fn loop_head(&self, p: &mut Printer, var: &Var, [start, end]: [&Expr; 2], _: &[Stmt]) -> String {
        let (start, next, sides) = (p.index(start), p.index(&(Expr::from(var) + 1)), [var.to_string(), p.index(end)]);
        let goes_on = scalars::compare(p, Compare::Lt, self.index_dtype(), &sides);
        format!("for (var {var}: {} = {start}; {goes_on}; {var} = {next})", p.integer)
    }

    fn value(&self, p: &mut Printer, value: &Val) -> String {
        let ty = value.ty();
        match value.kind() {
            Kind::Compare(op, a, b) if a.dtype() == DType::I64 => {
                let index = |side| as_index(side).filter(|side| side.as_const().is_none() || fits_32_bits(side));
                if let (Some(a), Some(b)) = (index(a), index(b)) {
                    let sides = [p.index(&a), p.index(&b)];
                    return scalars::compare(p, *op, self.index_dtype(), &sides);
                }
            }
            Kind::Compare(Compare::Ne, a, b) if a.dtype() == DType::F32 && a == b => {
                let operand = lanewise::printed(p, &[a]);
                return lanewise::map(self, p, "is_nan", ty, &operand, |p, x| call(p, "is_nan", x));
            }
            _ => {}
        }
        let text = lanewise::value(self, p, value);
        if must_round(value) {
            lanewise::map(self, p, "opaque", ty, &[(ty, text)], |p, x| call(p, "opaque", x))
        } else {
            text
        }
    }

    fn statement(&self, p: &mut Printer, stmt: &Stmt) -> String {
        match stmt {
            Stmt::Store { array, offset, value, active } => self.store_to(p, &array.at(offset), value, active),
            // A subgroup is one thread.
            Stmt::Prefetch { .. } | Stmt::Gpu(Instruction::SyncWarp) => String::new(),
            Stmt::Fail { check, value } => {
                let operands = [format!("{}u", check + 1), p.value(value)];
                call(p, "fail", &operands) + ";"
            }
            Stmt::Gpu(Instruction::AtomicAdd { into, to, value }) => {
                let (target, at) =
                    (into.map(|into| format!("v{into} = ")).unwrap_or_default(), self.position(p, to, 4));
                format!("{target}atomicAdd(&a{}[{at}], {});", to.array.id, p.value(value))
            }
            Stmt::Gpu(Instruction::SyncBlock) if p.kernel.reads_own_results() => {
                "storageBarrier(); workgroupBarrier();".into()
            }
            Stmt::Gpu(Instruction::SyncBlock) => "workgroupBarrier();".into(),
            _ => unreachable!("kernels are generated for their target"),
        }
    }

    fn helper_qualifiers(&self) -> &'static str {
        "fn"
    }

    fn signature(&self, name: &str, result: &str, parameters: &str) -> String {
        format!("{name}({parameters}){}{result}", if result.is_empty() { "" } else { " -> " })
    }

    fn function(&self, p: &mut Printer, name: &str, body: &str) -> String {
        let (GpuGrid { block, thread, shape, .. }, kernel) = (self.grid, p.kernel);
        let ([mut outer, mut inner], rows) = (self.arrays(kernel), 1 + kernel.symbols.len().div_ceil(2));
        outer += &format!("@group(0) @binding(0) var<uniform> launch: array<vec4u, {rows}>;\n");
        if !kernel.checks.is_empty() {
            let buffers = kernel.arrays.iter().filter(|array| matches!(array.scope, Scope::Argument { .. }));
            outer += &memory::storage(buffers.count() + 1, "status", "atomic<u32>");
        }
        let mut define = |name: String, dtype: DType, text: &str| {
            inner += &format!("  let {name} = {};\n", scalars::cast(p, dtype, self.index_dtype(), text));
        };
        define(block.to_string(), DType::U32, "block");
        define(thread.to_string(), DType::U32, "thread");
        for at in 0..kernel.symbols.len() {
            define(format!("d{at}"), DType::I64, &format!("launch[{}].{}", 1 + at / 2, ["xy", "zw"][at % 2]));
        }
        format!(
            "{outer}@compute @workgroup_size({})\nfn {name}(@builtin(workgroup_id) group: vec3u, \
             @builtin(num_workgroups) groups: vec3u, @builtin(local_invocation_index) thread: u32) {{\n  \
             let block = group.y * groups.x + group.x;\n  if (block >= launch[0].x) {{ return; }}\n{inner}{body}}}\n",
            shape.threads
        )
    }
}
