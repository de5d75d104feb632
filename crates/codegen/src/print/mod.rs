//! The printer of C-family source and of WGSL. What differs between targets is in a [`Dialect`].

mod cpu;
mod cpu_instructions;
mod cpu_matrix;
mod cuda;
mod hip;
mod hoist;
mod index;
mod lanewise;
mod opencl;
mod simt;
mod wasm_instructions;
mod wgsl;

use hardware::{Api, Target};
use kernel::{Array, Binary, Compare, Grid, Kernel, Kind, Scope, Stmt, Val, Verified};
use simt::Simt;
use std::fmt::Write;
use tensor::{DType, Expr, Scalar, Var};

/// The source of a kernel whose entry point is `name`.
pub fn print(kernel: &Verified, name: &str, target: &Target) -> String {
    let dialect: &dyn Dialect = match (target, &kernel.grid) {
        (Target::Cpu(cpu), Grid::Cpu { task, .. }) => &cpu::CpuDialect(*cpu, task.clone()),
        (Target::Cuda(_), Grid::Gpu(grid)) => &Simt(grid, &cuda::Cuda),
        (Target::Portable(Api::Hip, _), Grid::Gpu(grid)) => &Simt(grid, &hip::Hip),
        (Target::Portable(Api::OpenCl, _), Grid::Gpu(grid)) => &Simt(grid, &opencl::OpenCl),
        (Target::Portable(Api::WebGpu, _), Grid::Gpu(grid)) => &wgsl::Wgsl::new(kernel, grid),
        _ => unreachable!("kernels are generated for their target"),
    };
    let integer = dialect.index_type();
    let (definitions, loops) = (Vec::new(), matches!(target, Target::Cpu(_)).then(hoist::Loops::default));
    let mut printer = Printer { kernel, dialect, integer, definitions, loops, body: String::new(), depth: 1 };
    printer.block(&kernel.body);
    let body = std::mem::take(&mut printer.body);
    let function = dialect.function(&mut printer, name, &body);
    dialect.finish(&printer.definitions, &function)
}

/// The defaults are those of C.
trait Dialect {
    fn type_name(&self, p: &mut Printer, ty: kernel::Ty) -> String;
    /// The type of an index variable.
    fn index_type(&self) -> &'static str;
    fn index(&self, p: &mut Printer, expr: &Expr) -> String {
        p.c_index(expr)
    }
    /// An index as an `i64`. It may be data, which 32 bits need not hold even where they hold every address.
    fn index_value(&self, p: &mut Printer, expr: &Expr) -> String {
        p.c_index_value(expr)
    }
    fn parameter(&self, ty: &str, name: &str) -> String {
        format!("{ty} {name}")
    }
    /// Starts the declaration of a local or an index variable.
    fn declare(&self, ty: &str, name: &str) -> String {
        self.parameter(ty, name)
    }
    /// A structure or a vector of words, from its parts.
    fn aggregate(&self, name: &str, parts: &str) -> String {
        format!("{name}{{{parts}}}")
    }
    /// What qualifies a pointer into an array.
    fn space(&self, _scope: &Scope) -> &'static str {
        ""
    }
    /// An integer that an index variable can hold.
    fn to_index(&self, p: &mut Printer, value: &Val) -> String {
        p.value(value)
    }
    /// What stands before a counted loop with this body.
    fn loop_prefix(&self, _body: &[Stmt]) -> &'static str {
        ""
    }
    fn loop_head(&self, p: &mut Printer, var: &Var, [start, end]: [&Expr; 2], body: &[Stmt]) -> String {
        let (prefix, integer, start, end) = (self.loop_prefix(body), p.integer, p.index(start), p.index(end));
        format!("{prefix}for ({integer} {var} = {start}; {var} < {end}; {var}++)")
    }
    /// Any expression but a local or an index.
    fn value(&self, p: &mut Printer, value: &Val) -> String;
    /// Stores, and the statements that C has no syntax for.
    fn statement(&self, p: &mut Printer, stmt: &Stmt) -> String;
    /// What starts a helper function.
    fn helper_qualifiers(&self) -> &'static str;
    /// What follows that, up to its body.
    fn signature(&self, name: &str, result: &str, parameters: &str) -> String {
        format!("{result} {name}({parameters})")
    }
    /// The entry point around the printed statements.
    fn function(&self, p: &mut Printer, name: &str, body: &str) -> String;
    /// The whole source, from the definitions by their names and the entry point.
    fn finish(&self, definitions: &[(String, String)], function: &str) -> String {
        joined(definitions, function)
    }
}

fn joined(definitions: &[(String, String)], function: &str) -> String {
    definitions.iter().flat_map(|(_, text)| [text, "\n"]).chain([function]).collect()
}

struct Printer<'a> {
    kernel: &'a Kernel,
    dialect: &'a dyn Dialect,
    /// The type that the index being printed is computed in.
    integer: &'static str,
    /// Types and helper functions by name, each after those that it uses.
    definitions: Vec<(String, String)>,
    /// `None` where the compiler can be left to move index arithmetic out of loops.
    loops: Option<hoist::Loops>,
    body: String,
    depth: usize,
}

impl Printer<'_> {
    /// Adds a definition the first time that it is named.
    fn define(&mut self, name: String, text: impl FnOnce(&mut Self, &str) -> String) -> String {
        if !self.definitions.iter().any(|(known, _)| *known == name) {
            let text = text(self, &name);
            self.definitions.push((name.clone(), text));
        }
        name
    }

    /// Adds a helper function the first time that it is named.
    fn helper(
        &mut self,
        name: String,
        result: &str,
        parameters: &str,
        body: impl FnOnce(&mut Self) -> String,
    ) -> String {
        self.define(name, |p, name| {
            let signature = p.dialect.signature(name, result, parameters);
            format!("{} {signature} {{ {} }}", p.dialect.helper_qualifiers(), body(p))
        })
    }

    fn type_name(&mut self, ty: kernel::Ty) -> String {
        self.dialect.type_name(self, ty)
    }

    fn value(&mut self, value: &Val) -> String {
        match value.kind() {
            Kind::Local(local) => format!("v{local}"),
            Kind::Index(expr) => self.dialect.index_value(self, expr),
            _ => self.dialect.value(self, value),
        }
    }

    fn index(&mut self, expr: &Expr) -> String {
        self.dialect.index(self, expr)
    }

    fn list<'v>(&mut self, values: impl IntoIterator<Item = &'v Val>) -> String {
        values.into_iter().map(|value| self.value(value)).collect::<Vec<_>>().join(", ")
    }

    /// A pointer to an element.
    fn address(&mut self, array: Array, offset: &Expr) -> String {
        format!("a{} + ({})", array.id, self.index(offset))
    }

    fn line(&mut self, text: &str) {
        let _ = writeln!(self.body, "{:indent$}{text}", "", indent = 2 * self.depth);
    }

    fn nested(&mut self, head: &str, block: &[Stmt]) {
        self.line(&format!("{head} {{"));
        self.depth += 1;
        self.block(block);
        self.depth -= 1;
        self.line("}");
    }

    fn block(&mut self, block: &[Stmt]) {
        let integer = self.integer;
        for stmt in block {
            self.enter(stmt);
            let text = match stmt {
                Stmt::Let { local, value } => {
                    let ty = self.type_name(value.ty());
                    format!("{} = {};", self.dialect.declare(&ty, &format!("v{local}")), self.value(value))
                }
                Stmt::Set { local, value } => format!("v{local} = {};", self.value(value)),
                Stmt::Define { var, value } => {
                    let value = match value.kind() {
                        Kind::Index(expr) => self.index(expr),
                        _ => self.dialect.to_index(self, value),
                    };
                    format!("{} = {value};", self.dialect.declare(integer, &var.to_string()))
                }
                Stmt::For { var, start, end, body } => self.dialect.loop_head(self, var, [start, end], body),
                Stmt::While { condition, .. } => format!("while ({})", self.value(condition)),
                Stmt::If { condition, .. } => format!("if ({})", self.value(condition)),
                _ => self.dialect.statement(self, stmt),
            };
            match stmt.blocks()[..] {
                [] => self.line(&text),
                [body] | [body, []] => self.nested(&text, body),
                [then, otherwise, ..] => {
                    self.nested(&text, then);
                    self.nested("else", otherwise);
                }
            }
            self.leave(stmt);
        }
    }
}

/// The C type of one element. Narrow floats are their bits.
fn element_type(dtype: DType) -> &'static str {
    match (dtype, dtype.is_signed_integer(), dtype.size()) {
        (DType::Bool, ..) | (_, true, 4) => "int",
        (DType::F32, ..) => "float",
        (DType::F64, ..) => "double",
        (_, true, 1) => "signed char",
        (_, true, 2) => "short",
        (_, true, _) => "long long",
        (_, false, 1) => "unsigned char",
        (_, false, 2) => "unsigned short",
        (_, false, 4) => "unsigned",
        (_, false, _) => "unsigned long long",
    }
}

/// A literal of [`element_type`]. `None` for infinities and NaN, which C cannot spell without headers.
fn literal(dtype: DType, value: Scalar) -> Option<String> {
    match dtype {
        DType::F32 | DType::F64 if !value.as_f64().is_finite() => None,
        DType::F32 => Some(format!("{:e}f", value.as_f64() as f32)),
        DType::F64 => Some(format!("{:e}", value.as_f64())),
        _ if dtype.is_signed_integer() && value.as_i64().unsigned_abs() < 1 << 31 => {
            Some(format!("({}){}", element_type(dtype), value.as_i64()))
        }
        _ => Some(format!("({}){}ull", element_type(dtype), value.to_bits(dtype))),
    }
}

/// `None` for the operations that C has no operator for.
fn operator(op: Binary) -> Option<&'static str> {
    Some(match op {
        Binary::Add => "+",
        Binary::Sub => "-",
        Binary::Mul => "*",
        Binary::Div => "/",
        Binary::And => "&",
        Binary::Or => "|",
        Binary::Xor => "^",
        Binary::Shl => "<<",
        Binary::Shr => ">>",
        Binary::Min | Binary::Max => return None,
    })
}

fn comparison(op: Compare) -> &'static str {
    match op {
        Compare::Eq => "==",
        Compare::Ne => "!=",
        Compare::Lt => "<",
        Compare::Le => "<=",
    }
}
