//! Header-free CUDA C with inline PTX. A boolean is an `int` of 0 or 1.

mod instructions;
mod memory;
mod vectors;

use super::{Dialect, Printer, comparison, element_type, literal, operator};
use kernel::{Binary, GpuGrid, Instruction, Kind, Scope, Stmt, Ty, Unary, Val};
use tensor::{DType, Expr, Scalar};

pub(super) struct CudaDialect<'a>(pub &'a GpuGrid);

fn constant(dtype: DType, value: Scalar) -> String {
    match literal(dtype, value) {
        Some(text) => format!("({text})"),
        None if dtype == DType::F32 => format!("__uint_as_float({}u)", value.to_bits(dtype)),
        None => format!("__longlong_as_double({}ull)", value.to_bits(dtype)),
    }
}

/// A function of scalars that is one PTX instruction. `constraints` has a letter for the result and each operand.
fn instruction(p: &mut Printer, opcode: &str, constraints: &str, operands: &[String]) -> String {
    let type_of = |constraint| match constraint {
        'f' => "float",
        'd' => "double",
        'h' => "unsigned short",
        'l' => "long long",
        _ => "unsigned",
    };
    let letters: Vec<_> = constraints.chars().collect();
    let each = |text: &dyn Fn(usize) -> String| (1..letters.len()).map(text).collect::<Vec<_>>().join(", ");
    let (result, parameters) = (type_of(letters[0]), each(&|at| format!("{} x{at}", type_of(letters[at]))));
    let name = p.helper(opcode.replace(['.', ':'], "_"), result, &parameters, |_| {
        let (places, inputs) = (each(&|at| format!("%{at}")), each(&|at| format!(r#""{}"(x{at})"#, letters[at])));
        format!(r#"{result} r; asm("{opcode} %0, {places};" : "={}"(r) : {inputs}); return r;"#, letters[0])
    });
    format!("{name}({})", operands.join(", "))
}

/// The low half of a 64-bit integer. The assembler of CUDA 13.0 builds a wrong minimum when it sees a 64-bit selection
/// on a comparison of the operands' low halves, and an opaque conversion keeps the compiler from writing one.
fn low_half(p: &mut Printer, wide: &str) -> String {
    instruction(p, "cvt.u32.u64", "rl", &[wide.into()])
}

fn cast(p: &mut Printer, from: DType, to: DType, x: &[String]) -> String {
    match (from, to) {
        (DType::F16, DType::F32) => instruction(p, "cvt.f32.f16", "fh", x),
        (DType::BF16, DType::F32) => format!("__uint_as_float((unsigned){} << 16)", x[0]),
        (DType::F16 | DType::BF16, _) => {
            let widened = cast(p, from, DType::F32, x);
            cast(p, DType::F32, to, &[widened])
        }
        (_, DType::F16 | DType::BF16) => instruction(p, &format!("cvt.rn.{to}.f32"), "hf", x),
        (DType::I64 | DType::U64, DType::I32 | DType::U32) => format!("({}){}", element_type(to), low_half(p, &x[0])),
        _ => format!("({}){}", element_type(to), x[0]),
    }
}

fn binary(p: &mut Printer, op: Binary, dtype: DType, x: &[String]) -> String {
    let (element, [a, b]) = (element_type(dtype), [&x[0], &x[1]]);
    // Signed overflow must wrap.
    let unsigned = if dtype.size() == 8 { "unsigned long long" } else { "unsigned" };
    match (operator(op), op) {
        (Some(sign), _) if dtype.is_float() => format!("({a} {sign} {b})"),
        (Some(sign), Binary::Div | Binary::Shr) => format!("({element})({a} {sign} {b})"),
        (Some(sign), _) => format!("({element})(({unsigned}){a} {sign} ({unsigned}){b})"),
        (None, _) => {
            let (name, sign) = if op == Binary::Min { ("min", "<") } else { ("max", ">") };
            if dtype == DType::F32 {
                return instruction(p, &format!("{name}.NaN.f32"), "fff", x);
            }
            let body = |_: &mut Printer| format!("return a {sign} b || a != a ? a : b;");
            let name = p.helper(format!("{name}_of_{dtype}"), element, &format!("{element} a, {element} b"), body);
            format!("{name}({a}, {b})")
        }
    }
}

/// One lane of an operator that treats each lane alike.
fn lane(p: &mut Printer, value: &Val, x: &[String]) -> String {
    let (dtype, element) = (value.dtype(), element_type(value.dtype()));
    let letter = if dtype == DType::F32 { "f" } else { "d" };
    match value.kind() {
        Kind::Unary(Unary::Neg, _) if dtype.is_float() => format!("(-{})", x[0]),
        Kind::Unary(Unary::Neg, _) => binary(p, Binary::Sub, dtype, &["0".into(), x[0].clone()]),
        Kind::Unary(Unary::Not, _) if dtype == DType::Bool => format!("(int)!{}", x[0]),
        Kind::Unary(Unary::Not, _) => format!("({element})~{}", x[0]),
        Kind::Unary(Unary::Sqrt, _) => format!("__{letter}sqrt_rn({})", x[0]),
        Kind::Unary(Unary::Exp2, _) => instruction(p, "ex2.approx.ftz.f32", "ff", x),
        Kind::Unary(Unary::Reciprocal, _) => instruction(p, "rcp.approx.ftz.f32", "ff", x),
        Kind::Unary(Unary::CountOnes, _) => {
            format!("({element})__popc{}({})", if dtype == DType::U64 { "ll" } else { "" }, x[0])
        }
        Kind::Binary(op, ..) => binary(p, *op, dtype, x),
        Kind::Compare(op, ..) => format!("(int)({} {} {})", x[0], comparison(*op), x[1]),
        Kind::Select(..) => format!("({} ? {} : {})", x[0], x[1], x[2]),
        Kind::Fma(..) => format!("__fma{}_rn({})", if dtype == DType::F32 { "f" } else { "" }, x.join(", ")),
        Kind::Cast(from) if dtype == DType::I32 && as_index(from).is_some() => format!("(int){}", x[0]),
        Kind::Cast(from) => cast(p, from.dtype(), dtype, x),
        _ => unreachable!("the caller handles what moves lanes"),
    }
}

/// An index or a constant, which need not be widened to be compared with another.
fn as_index(value: &Val) -> Option<Expr> {
    match value.kind() {
        Kind::Index(expr) => Some(expr.clone()),
        Kind::Const(known) if value.ty() == Ty::new(DType::I64, 1) => Some(known.as_i64().into()),
        _ => None,
    }
}

impl CudaDialect<'_> {
    fn parameters(&self, p: &mut Printer) -> Vec<String> {
        let mut parameters = Vec::new();
        for (id, array) in p.kernel.arrays.iter().enumerate() {
            let Scope::Argument { written, .. } = array.scope else { continue };
            // Loads through a restricted pointer may be moved anywhere, even above the wait for their producer.
            let restrict = if array.settled || !p.kernel.starts_early() { "__restrict__ " } else { "" };
            let constant = if written { "" } else { "const " };
            parameters.push(format!("{constant}{} *{restrict}a{id}", element_type(array.dtype)));
        }
        for map in 0..self.0.tensor_maps.len() {
            let text = |_: &mut Printer, name: &str| format!("struct __align__(64) {name} {{ char opaque[128]; }};");
            parameters.push(format!("const __grid_constant__ {} m{map}", p.define("tensor_map".into(), text)));
        }
        parameters.extend((0..p.kernel.symbols.len()).map(|position| format!("{} d{position}", self.index_type())));
        if !p.kernel.checks.is_empty() {
            parameters.push("unsigned long long *status, unsigned tag".into());
        }
        parameters
    }
}

impl Dialect for CudaDialect<'_> {
    fn type_name(&self, p: &mut Printer, ty: Ty) -> String {
        vectors::type_name(p, ty)
    }

    fn index_type(&self) -> &'static str {
        if self.0.wide { "long long" } else { "int" }
    }

    fn to_index(&self, p: &mut Printer, value: &Val) -> String {
        let text = p.value(value);
        if self.0.wide || value.dtype().size() < 8 { text } else { low_half(p, &text) }
    }

    fn helper_qualifiers(&self) -> &'static str {
        "static __device__ __forceinline__"
    }

    fn loop_prefix(&self, body: &[Stmt]) -> &'static str {
        // Templates unroll these themselves, as far as it pays.
        let is_pipelined =
            |stmt: &Stmt| matches!(stmt, Stmt::Gpu(each) if !matches!(each, Instruction::Shuffle { .. }));
        if Stmt::any(body, &is_pipelined) { "_Pragma(\"unroll 1\") " } else { "" }
    }

    fn value(&self, p: &mut Printer, value: &Val) -> String {
        let ty = value.ty();
        match value.kind() {
            Kind::Const(known) => vectors::build(p, ty, &vec![constant(ty.dtype, *known); ty.lanes]),
            Kind::Index(_) | Kind::Local(_) => p.value(value),
            Kind::Load { array, offset, active } => memory::load(p, ty, &array.at(offset), active),
            Kind::Bitcast(from) => vectors::apply(p, "bitcast", ty, &[from], |p, names| {
                vectors::from_words(p, ty, &vectors::words(from.ty(), &names[0]))
            }),
            Kind::Splat(from) => vectors::apply(p, "splat", ty, &[from], |p, names| {
                vectors::build(p, ty, &vec![names[0].clone(); ty.lanes])
            }),
            Kind::Pack(lanes) => {
                let lanes: Vec<_> = lanes.iter().map(|lane| p.value(lane)).collect();
                vectors::build(p, ty, &lanes)
            }
            Kind::Shuffle(a, b, picks) => vectors::shuffle(p, ty, [a, b], picks),
            Kind::Cast(from)
                if ty.lanes > 1 && from.dtype() == DType::F32 && matches!(ty.dtype, DType::F16 | DType::BF16) =>
            {
                vectors::apply(p, "narrow", ty, &[from], |p, names| {
                    let pair = |word: usize| [1, 0].map(|half| vectors::lane(from.ty(), &names[0], 2 * word + half));
                    let opcode = format!("cvt.rn.{}x2.f32", ty.dtype);
                    let words: Vec<_> = (0..ty.lanes / 2).map(|at| instruction(p, &opcode, "rff", &pair(at))).collect();
                    vectors::from_words(p, ty, &words)
                })
            }
            Kind::Compare(op, a, b) if as_index(a).is_some() && as_index(b).is_some() => {
                let sides: Vec<_> = [a, b].into_iter().filter_map(as_index).map(|side| p.index(&side)).collect();
                format!("(int)({} {} {})", sides[0], comparison(*op), sides[1])
            }
            kind if ty.lanes == 1 => {
                let operands: Vec<_> = kind.operands().into_iter().map(|operand| p.value(operand)).collect();
                lane(p, value, &operands)
            }
            kind => vectors::apply(p, &kind.name(), ty, &kind.operands(), |p, names| {
                let one = |at: usize| {
                    let operands = kind.operands().into_iter().zip(names);
                    lane(p, value, &operands.map(|(x, name)| vectors::lane(x.ty(), name, at)).collect::<Vec<_>>())
                };
                let lanes: Vec<_> = (0..ty.lanes).map(one).collect();
                vectors::build(p, ty, &lanes)
            }),
        }
    }

    fn statement(&self, p: &mut Printer, stmt: &Stmt) -> String {
        match stmt {
            Stmt::Store { array, offset, value, active } => memory::store(p, &array.at(offset), value, active),
            Stmt::Prefetch { array, offset } => {
                format!(r#"asm volatile("prefetch.global.L2 [%0];" :: "l"({}));"#, p.address(*array, offset))
            }
            Stmt::Fail { check, value } => format!(
                "if (atomicCAS(status, 0ull, (unsigned long long)tag << 32 | {}) == 0) status[1] = {};",
                check + 1,
                p.value(value)
            ),
            Stmt::Gpu(instruction) => instructions::print(p, self.0, instruction),
            _ => unreachable!("the printer writes structured statements itself"),
        }
    }

    fn function(&self, p: &mut Printer, name: &str, body: &str) -> String {
        let (GpuGrid { block, thread, shape, .. }, integer) = (self.0, self.index_type());
        let mut locals = format!("  const {integer} {block} = blockIdx.x, {thread} = threadIdx.x;\n");
        if self.0.shared_bytes > 0 {
            locals += "  extern __shared__ __align__(1024) char shared[];\n";
            locals += "  const unsigned shared_start = __cvta_generic_to_shared(shared);\n";
        }
        for (id, array) in p.kernel.arrays.iter().enumerate() {
            if let Scope::Private { length } = array.scope {
                locals += &format!("  {} a{id}[{length}];\n", element_type(array.dtype));
            }
        }
        let resident = shape.resident.map(|blocks| format!(", {blocks}")).unwrap_or_default();
        let cluster = if shape.cluster > 1 { format!("__cluster_dims__({}, 1, 1) ", shape.cluster) } else { "".into() };
        format!(
            "extern \"C\" __global__ void {cluster}__launch_bounds__({}{resident}) {name}({}) {{\n{locals}{body}}}\n",
            shape.threads,
            self.parameters(p).join(", ")
        )
    }
}

/// Splits an offset into its terms that are multiples of `step`, and the rest.
fn split_multiples(offset: &Expr, step: i64) -> (Expr, Expr) {
    let terms = offset.terms().iter().filter(|term| term.coefficient % step == 0).cloned().collect();
    let multiples = Expr::from_terms(terms, offset.constant().div_euclid(step) * step);
    (multiples.clone(), offset - multiples)
}
