//! C with the vector types of gcc and clang.
//!
//! A boolean scalar is an `int` of 0 or 1, and a boolean vector has 32-bit lanes of 0 or −1.

use super::{Dialect, Printer, comparison, cpu_instructions, cpu_matrix, element_type, literal, operator};
use hardware::Cpu;
use kernel::{Array, Binary, Compare, Kind, Scope, Stmt, Ty, Unary, Val};
use tensor::{DType, Expr, Scalar, Var};

/// The instruction set, and the variable that numbers the tasks.
pub(super) struct CpuDialect(pub Cpu, pub Var);

const OPERANDS: [&str; 3] = ["a", "b", "c"];

/// The type of a comparison of `ty` in C.
fn mask_type(ty: Ty) -> Ty {
    ty.with(match ty.dtype.size() {
        4 => DType::I32,
        _ if ty.dtype == DType::Bool => DType::I32,
        1 => DType::I8,
        2 => DType::I16,
        _ => DType::I64,
    })
}

impl CpuDialect {
    fn constant(&self, p: &mut Printer, ty: Ty, value: Scalar) -> String {
        let suffix = if ty.dtype == DType::F32 { "f" } else { "" };
        let element = literal(ty.dtype, value).unwrap_or_else(|| match value.as_f64() {
            nan if nan.is_nan() => format!("__builtin_nan{suffix}(\"\")"),
            infinity => format!("{}__builtin_inf{suffix}()", if infinity < 0.0 { "-" } else { "" }),
        });
        if ty.lanes == 1 { format!("({element})") } else { self.splat(p, ty, &element) }
    }

    fn splat(&self, p: &mut Printer, ty: Ty, element: &str) -> String {
        let (vector, lane) = (p.type_name(ty), if ty.dtype == DType::Bool { "-a" } else { "a" });
        let body = |_: &mut Printer| format!("return ({vector}){{{}}};", vec![lane; ty.lanes].join(", "));
        let name = p.helper(format!("splat_{ty}"), &vector, &format!("{} a", element_type(ty.dtype)), body);
        format!("{name}({element})")
    }

    /// Calls a helper that is one instruction where the CPU has it, and otherwise `lane`, of `a`, `b` and `c`.
    fn lanewise(&self, p: &mut Printer, operation: &str, ty: Ty, operands: &[&Val], lane: &str) -> String {
        let types: Vec<_> = operands.iter().map(|operand| operand.ty()).collect();
        let name = self.by_registers(p, operation, ty, &types, &|ty| {
            cpu_instructions::instruction(&self.0, operation, ty).unwrap_or_else(|| {
                let subscript = if ty.lanes == 1 { "" } else { "[i]" };
                let read = |text: String, name| text.replace(&format!("${name}"), &format!("{name}{subscript}"));
                let element = OPERANDS.into_iter().fold(lane.into(), read);
                format!("for (int i = 0; i < {}; i++) r{subscript} = {element};", ty.lanes)
            })
        });
        format!("{name}({})", p.list(operands.iter().copied()))
    }

    /// Defines a helper, in which `compute` sets `r` from `a`, `b` and `c`. One for vectors of several registers, as
    /// of `f64` beside `f32`, calls another on their halves: gcc would go lane by lane.
    fn by_registers(
        &self,
        p: &mut Printer,
        operation: &str,
        ty: Ty,
        operands: &[Ty],
        compute: &dyn Fn(Ty) -> String,
    ) -> String {
        let result = p.type_name(ty);
        let named = || operands.iter().zip(OPERANDS);
        let parameters: Vec<_> = named().map(|(&operand, name)| format!("{} {name}", p.type_name(operand))).collect();
        let half = |ty: Ty| Ty::new(ty.dtype, ty.lanes / 2);
        let is_wide = operands.iter().all(|operand| operand.lanes == ty.lanes && operand.bytes() > self.0.vector_bytes);
        p.helper(format!("{operation}_{ty}"), &result, &parameters.join(", "), |p| {
            if !is_wide {
                return format!("{result} r; {} return r;", compute(ty));
            }
            let halves: Vec<_> = operands.iter().copied().map(half).collect();
            let inner = self.by_registers(p, operation, half(ty), &halves, compute);
            let mut parted =
                |ty: Ty| format!("union {{ {} all; {} half[2]; }}", p.type_name(ty), p.type_name(half(ty)));
            let mut text: String =
                named().map(|(&own, name)| format!("{} {name}2 = {{{name}}}; ", parted(own))).collect();
            text += &format!("{} r; ", parted(ty));
            for at in 0..2 {
                let arguments: Vec<_> = named().map(|(_, name)| format!("{name}2.half[{at}]")).collect();
                text += &format!("r.half[{at}] = {inner}({}); ", arguments.join(", "));
            }
            text + "return r.all;"
        })
    }

    fn extremum(&self, p: &mut Printer, op: Binary, a: &Val, b: &Val) -> String {
        let (name, keeps_a) = if op == Binary::Min { ("min", "$a < $b") } else { ("max", "$a > $b") };
        let is_number = |value: &Val| value.as_const().is_some_and(|known| !known.as_f64().is_nan());
        let (a, b) = if is_number(b) { (b, a) } else { (a, b) };
        if is_number(a) || !a.dtype().is_float() {
            // One x86 instruction gives its second operand when they do not compare.
            self.lanewise(p, &format!("{name}_or_second"), a.ty(), &[a, b], &format!("{keeps_a} ? $a : $b"))
        } else {
            self.lanewise(p, name, a.ty(), &[a, b], &format!("{keeps_a} || $a != $a ? $a : $b"))
        }
    }

    fn dot_products(&self, p: &mut Printer, operands @ [a, _, c]: [&Val; 3]) -> String {
        let count = a.lanes() / c.lanes();
        let add = |sum: String, at: usize| {
            let [x, y] = ["a", "b"].map(|name| format!("{name}[{count} * i + {at}]"));
            let widened = |bits| format!("((union {{ unsigned from; float to; }}){{(unsigned){bits} << 16}}).to");
            match a.dtype() {
                DType::BF16 => format!("__builtin_fmaf({}, {}, {sum})", widened(x), widened(y)),
                _ => format!("{sum} + (unsigned)({x} * {y})"),
            }
        };
        self.lanewise(p, &format!("dot_{}", a.dtype()), c.ty(), &operands, &(0..count).rfold("$c".into(), add))
    }

    fn compare(&self, p: &mut Printer, op: Compare, a: &Val, b: &Val) -> String {
        let text = if a.ty().bytes() > self.0.vector_bytes && a.dtype() != DType::Bool {
            let (operation, compute) =
                (format!("{op:?}_{}", a.dtype()), |ty| format!("r = ({ty})(a {} b);", comparison(op)));
            let name = self.by_registers(p, &operation.to_lowercase(), mask_type(a.ty()), &[a.ty(), b.ty()], &compute);
            format!("{name}({})", p.list([a, b]))
        } else {
            format!("({} {} {})", p.value(a), comparison(op), p.value(b))
        };
        if a.lanes() == 1 { text } else { convert_vector(p, &text, a.ty().with(DType::Bool)) }
    }

    fn select(&self, p: &mut Printer, condition: &Val, a: &Val, b: &Val) -> String {
        let (ty, vector) = (a.ty(), p.type_name(a.ty()));
        let parameters = format!("{} c, {vector} a, {vector} b", p.type_name(condition.ty()));
        let name = p.helper(format!("select_{ty}"), &vector, &parameters, |p| {
            if ty.lanes == 1 {
                return "return c ? a : b;".into();
            }
            let (bits, mask) = (p.type_name(mask_type(ty)), convert_vector(p, "c", mask_type(ty)));
            format!("{bits} m = {mask}; return ({vector})((({bits})a & m) | (({bits})b & ~m));")
        });
        format!("{name}({})", p.list([condition, a, b]))
    }

    fn cast(&self, p: &mut Printer, ty: Ty, a: &Val) -> String {
        if [a.dtype(), ty.dtype].contains(&DType::F16) {
            let operation = if ty.dtype == DType::F16 { "narrow" } else { "widen" };
            let (result, argument) = (element_type(ty.dtype), format!("{} a", element_type(a.dtype())));
            let body = |_: &mut Printer| cpu_instructions::half_conversion(&self.0, ty.dtype);
            let one = p.helper(format!("{operation}_one"), result, &argument, body);
            return self.lanewise(p, operation, ty, &[a], &format!("{one}($a)"));
        }
        if (a.dtype(), ty.dtype) == (DType::F32, DType::BF16) {
            let (result, parameter) = (p.type_name(ty), format!("{} a", p.type_name(a.ty())));
            let body = |_: &mut Printer| format!("{result} r; {} return r;", cpu_instructions::ROUND_TO_BF16);
            return format!("{}({})", p.helper(format!("round_to_{ty}"), &result, &parameter, body), p.value(a));
        }
        // gcc converts lane by lane where sizes differ by more than a factor of two.
        let has_byte = [a.dtype(), ty.dtype].iter().any(|dtype| dtype.size() == 1);
        let middle = match (a.dtype().size().max(ty.dtype.size()), a.dtype().is_integer() && ty.dtype.is_integer()) {
            _ if !has_byte || ty.lanes == 1 => None,
            (8, _) | (4, false) => Some(DType::I32),
            (4, true) if cpu_instructions::resize(&self.0, a.ty(), ty.dtype).is_none() => Some(DType::I16),
            _ => None,
        };
        if let Some(middle) = middle {
            return self.cast(p, ty, &a.cast(middle));
        }
        if let Some(text) = cpu_instructions::resize(&self.0, a.ty(), ty.dtype) {
            let (result, parameter) = (p.type_name(ty), format!("{} a", p.type_name(a.ty())));
            let body = |_: &mut Printer| format!("{result} r; {text} return r;");
            return format!("{}({})", p.helper(format!("{}_to_{ty}", a.ty()), &result, &parameter, body), p.value(a));
        }
        let operand = p.value(a);
        if ty.lanes == 1 { format!("({}){operand}", element_type(ty.dtype)) } else { convert_vector(p, &operand, ty) }
    }

    fn load(&self, p: &mut Printer, ty: Ty, array: Array, offset: &Expr, active: &Option<Expr>) -> String {
        let (vector, address) = (p.type_name(ty), p.address(array, offset));
        let Some(active) = active else { return format!("(*(const {vector} *)({address}))") };
        let parameters = format!("const {} *p, long long n", element_type(ty.dtype));
        let name = p.helper(format!("load_first_{ty}"), &vector, &parameters, |p| {
            let some = cpu_instructions::masked_load(&self.0, p, ty)
                .unwrap_or_else(|| "for (int i = 0; i < n; i++) r[i] = p[i];".into());
            format!("if (n >= {}) return *(const {vector} *)p; {vector} r = {{0}}; {some} return r;", ty.lanes)
        });
        format!("{name}({address}, {})", p.index(active))
    }

    fn store(&self, p: &mut Printer, array: Array, offset: &Expr, value: &Val, active: &Option<Expr>) -> String {
        let (ty, vector, address) = (value.ty(), p.type_name(value.ty()), p.address(array, offset));
        let Some(active) = active else { return format!("*({vector} *)({address}) = {};", p.value(value)) };
        let parameters = format!("{} *p, long long n, {vector} a", element_type(ty.dtype));
        let name = p.helper(format!("store_first_{ty}"), "void", &parameters, |_| {
            let some = cpu_instructions::masked_store(&self.0, ty)
                .unwrap_or_else(|| "for (int i = 0; i < n; i++) p[i] = a[i];".into());
            format!("if (n >= {}) *({vector} *)p = a; else {some}", ty.lanes)
        });
        format!("{name}({address}, {}, {});", p.index(active), p.value(value))
    }
}

fn convert_vector(p: &mut Printer, operand: &str, to: Ty) -> String {
    format!("__builtin_convertvector({operand}, {})", p.type_name(to))
}

impl Dialect for CpuDialect {
    fn type_name(&self, p: &mut Printer, ty: Ty) -> String {
        let element = element_type(ty.dtype);
        if ty.lanes == 1 {
            return element.into();
        }
        let stored = if ty.dtype == DType::Bool { mask_type(ty) } else { ty };
        p.define(ty.to_string(), |_, name| {
            format!(
                "typedef {element} {name} __attribute__((vector_size({}), aligned({})));",
                stored.bytes(),
                stored.dtype.size()
            )
        })
    }

    fn index_type(&self) -> &'static str {
        "long long"
    }

    fn helper_qualifiers(&self) -> &'static str {
        "static inline __attribute__((always_inline))"
    }

    fn value(&self, p: &mut Printer, value: &Val) -> String {
        let ty = value.ty();
        let (name, is_bool) = (p.type_name(ty), ty.dtype == DType::Bool);
        let suffix = if ty.dtype == DType::F32 { "f" } else { "" };
        match value.kind() {
            Kind::Const(constant) => self.constant(p, ty, *constant),
            Kind::Index(_) | Kind::Local(_) => p.value(value),
            Kind::Load { array, offset, active } => self.load(p, ty, *array, offset, active),
            Kind::Unary(Unary::Sqrt, a) => self.lanewise(p, "sqrt", ty, &[a], &format!("__builtin_sqrt{suffix}($a)")),
            Kind::Unary(Unary::Exp2 | Unary::Reciprocal | Unary::CountOnes, _) => {
                unreachable!("only a GPU kernel verifies with these")
            }
            Kind::Unary(Unary::Neg, a) => format!("({name})-{}", p.value(a)),
            Kind::Unary(Unary::Not, a) if is_bool && ty.lanes == 1 => format!("!{}", p.value(a)),
            Kind::Unary(Unary::Not, a) => format!("({name})~{}", p.value(a)),
            Kind::Binary(op, a, b) => match operator(*op) {
                // The cast undoes C's promotion of narrow scalars.
                Some(sign) if ty.bytes() < 4 => format!("({name})({} {sign} {})", p.value(a), p.value(b)),
                Some(sign) => format!("({} {sign} {})", p.value(a), p.value(b)),
                None => self.extremum(p, *op, a, b),
            },
            Kind::Compare(op, a, b) => self.compare(p, *op, a, b),
            Kind::Select(condition, a, b) => match value.as_raised().filter(|_| self.0.family != "aarch64") {
                Some(operands) => self.lanewise(p, "max_or_second", ty, &operands, "$a > $b ? $a : $b"),
                None => self.select(p, condition, a, b),
            },
            Kind::Fma(a, b, c) if a.dtype() != ty.dtype => self.dot_products(p, [a, b, c]),
            Kind::Fma(a, b, c) => {
                self.lanewise(p, "fma", ty, &[a, b, c], &format!("__builtin_fma{suffix}($a, $b, $c)"))
            }
            Kind::Cast(a) => self.cast(p, ty, a),
            Kind::Bitcast(a) if a.lanes() > 1 && ty.lanes > 1 => format!("({name}){}", p.value(a)),
            Kind::Bitcast(a) => {
                format!("((union {{ {} from; {name} to; }}){{{}}}).to", p.type_name(a.ty()), p.value(a))
            }
            Kind::Splat(a) => {
                let element = p.value(a);
                self.splat(p, ty, &element)
            }
            Kind::Pack(lanes) => format!("({}({name}){{{}}})", if is_bool { "-" } else { "" }, p.list(lanes)),
            Kind::Shuffle(a, b, picks) => match picks[..] {
                [pick] => {
                    let vector = p.value(if pick < a.lanes() { a } else { b });
                    format!("({}({vector})[{}])", if is_bool { "-" } else { "" }, pick % a.lanes())
                }
                _ => {
                    let picks: Vec<_> = picks.iter().map(usize::to_string).collect();
                    format!("__builtin_shufflevector({}, {})", p.list([a, b]), picks.join(", "))
                }
            },
        }
    }

    fn statement(&self, p: &mut Printer, stmt: &Stmt) -> String {
        match stmt {
            Stmt::Store { array, offset, value, active } => self.store(p, *array, offset, value, active),
            Stmt::Prefetch { array, offset } => format!("__builtin_prefetch({}, 0, 2);", p.address(*array, offset)),
            Stmt::Matrix(matrix) => cpu_matrix::print(&self.0, p, matrix),
            Stmt::Fail { check, value } => {
                format!("{{ *(long long *)scratch = {}; return {}; }}", p.value(value), check + 1)
            }
            _ => unreachable!("the printer writes structured statements itself"),
        }
    }

    fn function(&self, p: &mut Printer, name: &str, body: &str) -> String {
        let task = &self.1;
        // Compilers honour `restrict` on parameters only, hence the inner function.
        let (mut parameters, mut arguments, mut locals) = (String::new(), String::new(), String::new());
        for position in 0..p.kernel.symbols.len() {
            locals += &format!("  const long long d{position} = dims[{position}];\n");
        }
        for (id, array) in p.kernel.arrays.iter().enumerate() {
            let element = element_type(array.dtype);
            match &array.scope {
                Scope::Argument { position, written } => {
                    parameters += &format!("{}{element} *restrict a{id}, ", if *written { "" } else { "const " });
                    arguments += &format!("buffers[{position}], ");
                }
                Scope::Scratch { offset } => {
                    locals += &format!("  {element} *a{id} = ({element} *)(scratch + ({}));\n", p.index(offset));
                }
                Scope::Private { length } => {
                    locals +=
                        &format!("  {element} a{id}[{length}] __attribute__((aligned({})));\n", self.0.vector_bytes);
                }
                Scope::Shared { .. } => unreachable!("only a GPU kernel can declare it"),
            }
        }
        format!(
            "{} int run({parameters}const long long *dims, long long {task}, char *restrict scratch) {{\n\
             {locals}{body}  return 0;\n}}\n\
             int {name}(void *const *buffers, const long long *dims, long long task, char *scratch) {{\n  \
             return run({arguments}dims, task, scratch);\n}}\n",
            self.helper_qualifiers()
        )
    }
}
