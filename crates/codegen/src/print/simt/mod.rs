//! The C of CUDA, HIP and OpenCL, without headers. A boolean is an `int` of 0 or 1.
//!
//! It uses CUDA's names for bit casts, rounded operations and vectors of words, which the others define for themselves.

pub(super) mod memory;
pub(super) mod vectors;

use super::lanewise::{self, Lanewise, apply, as_index};
use super::{Dialect, Printer, comparison, element_type, joined, literal, operator};
use kernel::{Binary, Element, GpuGrid, Instruction, Kind, Scope, Stmt, Ty, Unary, Val};
use tensor::{DType, Expr, Scalar};

/// What differs between the three.
pub(super) trait Vendor {
    fn helper_qualifiers(&self) -> &'static str;
    /// See [`Dialect::aggregate`].
    fn aggregate(&self, name: &str, parts: &str) -> String {
        format!("{name}{{{parts}}}")
    }
    /// See [`Dialect::space`].
    fn space(&self, _scope: &Scope) -> &'static str {
        ""
    }
    /// A whole value that it has a better form for.
    fn value(&self, _p: &mut Printer, _value: &Val) -> Option<String> {
        None
    }
    /// `op` is `Exp2` or `Reciprocal`.
    fn approximate(&self, p: &mut Printer, op: Unary, x: &str) -> String;
    /// A minimum or a maximum of `f32` that keeps NaN, if it has an instruction for it.
    fn extreme(&self, _p: &mut Printer, _name: &str, _x: &[String]) -> Option<String> {
        None
    }
    /// A maximum of `f32` that drops NaN, if it has an instruction for it.
    fn raise(&self, _p: &mut Printer, _x: &[String]) -> Option<String> {
        None
    }
    fn widen_half(&self, p: &mut Printer, bits: &str) -> String;
    /// From `f32` to the bits of an `f16` or a `bf16`.
    fn narrow(&self, p: &mut Printer, to: DType, x: &str) -> String;
    fn low_half(&self, _p: &mut Printer, wide: &str) -> String {
        format!("(unsigned)({wide})")
    }
    /// Prefetches, failures and the GPU's own instructions.
    fn statement(&self, p: &mut Printer, grid: &GpuGrid, stmt: &Stmt) -> String;
    /// The entry point around the declarations of private arrays and the printed statements.
    fn function(&self, p: &mut Printer, grid: &GpuGrid, name: &str, body: &str) -> String;
    /// See [`Dialect::finish`].
    fn finish(&self, definitions: &[(String, String)], function: &str) -> String {
        joined(definitions, function)
    }
}

pub(super) struct Simt<'a>(pub &'a GpuGrid, pub &'a dyn Vendor);

/// The parameter for each argument that is a pointer.
pub(super) fn pointers(p: &Printer) -> Vec<String> {
    let arrays = p.kernel.arrays.iter().enumerate();
    let pointer = |(id, array): (usize, &kernel::ArrayInfo)| {
        let Scope::Argument { written, .. } = array.scope else { return None };
        // Loads through a restricted pointer may be moved anywhere, even above the wait for their producer.
        let restrict = if array.settled || !p.kernel.starts_early() { "__restrict__ " } else { "" };
        let (space, constant) = (p.dialect.space(&array.scope), if written { "" } else { "const " });
        Some(format!("{space}{constant}{} *{restrict}a{id}", element_type(array.dtype)))
    };
    arrays.filter_map(pointer).collect()
}

/// The parameters after the pointers and the tensor maps, in the order that the plan gives them.
pub(super) fn scalars(p: &Printer) -> impl Iterator<Item = String> {
    let dims = (0..p.kernel.symbols.len()).map(|position| format!("{} d{position}", p.dialect.index_type()));
    dims.chain((!p.kernel.checks.is_empty()).then(|| "unsigned long long *status, unsigned tag".into()))
}

pub(super) fn fail(p: &mut Printer, check: usize, value: &Val) -> String {
    let (number, value) = (check + 1, p.value(value));
    format!("if (atomicCAS(status, 0ull, (unsigned long long)tag << 32 | {number}) == 0) status[1] = {value};")
}

pub(super) fn atomic_add(p: &mut Printer, into: Option<u32>, to: &Element, value: &Val) -> String {
    let target = into.map(|into| format!("v{into} = ")).unwrap_or_default();
    format!("{target}atomicAdd({}, {});", memory::pointer(p, to), p.value(value))
}

/// Another lane's value. `fetch` takes a word and the lane's number.
pub(super) fn from_lane(p: &mut Printer, value: &Val, lane: &Val, fetch: fn(&str, &str) -> String) -> String {
    apply(p, "from_lane", value.ty(), &[value, lane], |p, names| {
        let words: Vec<_> = vectors::words(value.ty(), &names[0]).iter().map(|word| fetch(word, &names[1])).collect();
        vectors::from_words(p, value.ty(), &words)
    })
}

/// From `f32` to the bits of the nearest `bf16`, for a device without an instruction for it.
pub(super) fn round_to_bf16(p: &mut Printer, x: &str) -> String {
    let body = "unsigned w = __float_as_uint(x); return x != x ? 0x7fc0 : (w + 0x7fff + (w >> 16 & 1)) >> 16;";
    format!("{}({x})", p.helper("round_to_bf16".into(), "unsigned short", "float x", |_| body.into()))
}

impl Simt<'_> {
    fn cast(&self, p: &mut Printer, from: DType, to: DType, x: &str) -> String {
        match (from, to) {
            (DType::F16, DType::F32) => self.1.widen_half(p, x),
            (DType::BF16, DType::F32) => format!("__uint_as_float((unsigned){x} << 16)"),
            (DType::F16 | DType::BF16, _) => {
                let widened = self.cast(p, from, DType::F32, x);
                self.cast(p, DType::F32, to, &widened)
            }
            (_, DType::F16 | DType::BF16) => self.1.narrow(p, to, x),
            (DType::I64 | DType::U64, DType::I32 | DType::U32) => {
                format!("({}){}", element_type(to), self.1.low_half(p, x))
            }
            _ => format!("({}){x}", element_type(to)),
        }
    }

    fn binary(&self, p: &mut Printer, op: Binary, dtype: DType, x: &[String]) -> String {
        let (element, [a, b]) = (element_type(dtype), [&x[0], &x[1]]);
        // Signed overflow must wrap.
        let unsigned = if dtype.size() == 8 { "unsigned long long" } else { "unsigned" };
        match (operator(op), op) {
            (Some(sign), _) if dtype.is_float() => format!("({a} {sign} {b})"),
            (Some(sign), Binary::Div | Binary::Shr) => format!("({element})({a} {sign} {b})"),
            (Some(sign), _) => format!("({element})(({unsigned}){a} {sign} ({unsigned}){b})"),
            (None, _) => {
                let (name, sign) = if op == Binary::Min { ("min", "<") } else { ("max", ">") };
                (dtype == DType::F32).then(|| self.1.extreme(p, name, x)).flatten().unwrap_or_else(|| {
                    let body = |_: &mut Printer| format!("return a {sign} b || a != a ? a : b;");
                    let name =
                        p.helper(format!("{name}_of_{dtype}"), element, &format!("{element} a, {element} b"), body);
                    format!("{name}({a}, {b})")
                })
            }
        }
    }
}

impl Lanewise for Simt<'_> {
    fn constant(&self, _: &mut Printer, dtype: DType, value: Scalar) -> String {
        match literal(dtype, value) {
            Some(text) => format!("({text})"),
            None if dtype == DType::F32 => format!("__uint_as_float({}u)", value.to_bits(dtype)),
            None => format!("__longlong_as_double({}ull)", value.to_bits(dtype)),
        }
    }

    fn build(&self, p: &mut Printer, ty: Ty, lanes: &[String]) -> String {
        vectors::build(p, ty, lanes)
    }

    fn lane(&self, ty: Ty, vector: &str, lane: usize) -> String {
        vectors::lane(ty, vector, lane)
    }

    fn bitcast(&self, p: &mut Printer, from: Ty, to: Ty, name: &str) -> String {
        vectors::from_words(p, to, &vectors::words(from, name))
    }

    fn load(&self, p: &mut Printer, ty: Ty, from: &Element, active: &Option<Expr>) -> String {
        memory::load(p, ty, from, active)
    }

    fn operate(&self, p: &mut Printer, value: &Val, x: &[String]) -> String {
        let (dtype, element) = (value.dtype(), element_type(value.dtype()));
        let letter = if dtype == DType::F32 { "f" } else { "d" };
        match value.kind() {
            Kind::Unary(Unary::Neg, _) if dtype.is_float() => format!("(-{})", x[0]),
            Kind::Unary(Unary::Neg, _) => self.binary(p, Binary::Sub, dtype, &["0".into(), x[0].clone()]),
            Kind::Unary(Unary::Not, _) if dtype == DType::Bool => format!("(int)!{}", x[0]),
            Kind::Unary(Unary::Not, _) => format!("({element})~{}", x[0]),
            Kind::Unary(Unary::Sqrt, _) => format!("__{letter}sqrt_rn({})", x[0]),
            Kind::Unary(Unary::CountOnes, _) => {
                format!("({element})__popc{}({})", if dtype == DType::U64 { "ll" } else { "" }, x[0])
            }
            Kind::Unary(op, _) => self.1.approximate(p, *op, &x[0]),
            Kind::Binary(op, ..) => self.binary(p, *op, dtype, x),
            Kind::Compare(op, ..) => format!("(int)({} {} {})", x[0], comparison(*op), x[1]),
            Kind::Select(..) => {
                let raised = value.is_raised_to_number().then(|| self.1.raise(p, &x[1..])).flatten();
                raised.unwrap_or_else(|| format!("({} ? {} : {})", x[0], x[1], x[2]))
            }
            Kind::Fma(..) => format!("__fma{}_rn({})", if dtype == DType::F32 { "f" } else { "" }, x.join(", ")),
            Kind::Cast(from) if dtype == DType::I32 && as_index(from).is_some() => format!("(int){}", x[0]),
            Kind::Cast(from) => self.cast(p, from.dtype(), dtype, &x[0]),
            _ => unreachable!("the caller handles what moves lanes"),
        }
    }
}

impl Dialect for Simt<'_> {
    fn type_name(&self, p: &mut Printer, ty: Ty) -> String {
        vectors::type_name(p, ty)
    }

    fn index_type(&self) -> &'static str {
        if self.0.wide { "long long" } else { "int" }
    }

    fn to_index(&self, p: &mut Printer, value: &Val) -> String {
        let text = p.value(value);
        if self.0.wide || value.dtype().size() < 8 { text } else { self.1.low_half(p, &text) }
    }

    fn helper_qualifiers(&self) -> &'static str {
        self.1.helper_qualifiers()
    }

    fn aggregate(&self, name: &str, parts: &str) -> String {
        self.1.aggregate(name, parts)
    }

    fn space(&self, scope: &Scope) -> &'static str {
        self.1.space(scope)
    }

    fn loop_prefix(&self, body: &[Stmt]) -> &'static str {
        // Templates unroll these themselves, as far as it pays.
        let is_pipelined =
            |stmt: &Stmt| matches!(stmt, Stmt::Gpu(each) if !matches!(each, Instruction::Shuffle { .. }));
        if Stmt::any(body, &is_pipelined) { "_Pragma(\"unroll 1\") " } else { "" }
    }

    fn value(&self, p: &mut Printer, value: &Val) -> String {
        if let Kind::Compare(op, a, b) = value.kind()
            && let (Some(a), Some(b)) = (as_index(a), as_index(b))
        {
            return format!("(int)({} {} {})", p.index(&a), comparison(*op), p.index(&b));
        }
        self.1.value(p, value).unwrap_or_else(|| lanewise::value(self, p, value))
    }

    fn statement(&self, p: &mut Printer, stmt: &Stmt) -> String {
        match stmt {
            Stmt::Store { array, offset, value, active } => memory::store(p, &array.at(offset), value, active),
            _ => self.1.statement(p, self.0, stmt),
        }
    }

    fn function(&self, p: &mut Printer, name: &str, body: &str) -> String {
        let mut locals = String::new();
        for (id, array) in p.kernel.arrays.iter().enumerate() {
            if let Scope::Private { length } = array.scope {
                locals += &format!("  {} a{id}[{length}];\n", element_type(array.dtype));
            }
        }
        self.1.function(p, self.0, name, &(locals + body))
    }

    fn finish(&self, definitions: &[(String, String)], function: &str) -> String {
        self.1.finish(definitions, function)
    }
}
