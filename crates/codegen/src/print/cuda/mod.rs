//! CUDA C with inline PTX.

mod instructions;

use super::Printer;
use super::lanewise::apply;
use super::simt::{self, Vendor, vectors};
use kernel::{GpuGrid, Kind, Stmt, Unary, Val};
use tensor::DType;

pub(super) struct Cuda;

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

impl Vendor for Cuda {
    fn helper_qualifiers(&self) -> &'static str {
        "static __device__ __forceinline__"
    }

    fn value(&self, p: &mut Printer, value: &Val) -> Option<String> {
        let (Kind::Cast(from), ty) = (value.kind(), value.ty()) else { return None };
        (ty.lanes > 1 && from.dtype() == DType::F32 && matches!(ty.dtype, DType::F16 | DType::BF16)).then(|| {
            apply(p, "narrow", ty, &[from], |p, names| {
                let pair = |word: usize| [1, 0].map(|half| vectors::lane(from.ty(), &names[0], 2 * word + half));
                let opcode = format!("cvt.rn.{}x2.f32", ty.dtype);
                let words: Vec<_> = (0..ty.lanes / 2).map(|at| instruction(p, &opcode, "rff", &pair(at))).collect();
                vectors::from_words(p, ty, &words)
            })
        })
    }

    fn approximate(&self, p: &mut Printer, op: Unary, x: &str) -> String {
        instruction(p, if op == Unary::Exp2 { "ex2.approx.ftz.f32" } else { "rcp.approx.ftz.f32" }, "ff", &[x.into()])
    }

    fn extreme(&self, p: &mut Printer, name: &str, x: &[String]) -> Option<String> {
        Some(instruction(p, &format!("{name}.NaN.f32"), "fff", x))
    }

    fn raise(&self, p: &mut Printer, x: &[String]) -> Option<String> {
        Some(instruction(p, "max.f32", "fff", x))
    }

    fn widen_half(&self, p: &mut Printer, bits: &str) -> String {
        instruction(p, "cvt.f32.f16", "fh", &[bits.into()])
    }

    fn narrow(&self, p: &mut Printer, to: DType, x: &str) -> String {
        instruction(p, &format!("cvt.rn.{to}.f32"), "hf", &[x.into()])
    }

    /// The assembler of CUDA 13.0 builds a wrong minimum when it sees a 64-bit selection on a comparison of the
    /// operands' low halves, and an opaque conversion keeps the compiler from writing one.
    fn low_half(&self, p: &mut Printer, wide: &str) -> String {
        instruction(p, "cvt.u32.u64", "rl", &[wide.into()])
    }

    fn statement(&self, p: &mut Printer, grid: &GpuGrid, stmt: &Stmt) -> String {
        match stmt {
            Stmt::Prefetch { array, offset } => {
                format!(r#"asm volatile("prefetch.global.L2 [%0];" :: "l"({}));"#, p.address(*array, offset))
            }
            Stmt::Fail { check, value } => simt::fail(p, *check, value),
            Stmt::Gpu(instruction) => instructions::print(p, grid, instruction),
            _ => unreachable!("the printer writes structured statements itself"),
        }
    }

    fn function(&self, p: &mut Printer, grid: &GpuGrid, name: &str, body: &str) -> String {
        let (GpuGrid { block, thread, shape, .. }, integer) = (grid, p.dialect.index_type());
        let mut locals = format!("  const {integer} {block} = blockIdx.x, {thread} = threadIdx.x;\n");
        if grid.shared_bytes > 0 {
            locals += "  extern __shared__ __align__(1024) char shared[];\n";
            locals += "  const unsigned shared_start = __cvta_generic_to_shared(shared);\n";
        }
        let mut parameters = simt::pointers(p);
        for map in 0..grid.tensor_maps.len() {
            let text = |_: &mut Printer, name: &str| format!("struct __align__(64) {name} {{ char opaque[128]; }};");
            parameters.push(format!("const __grid_constant__ {} m{map}", p.define("tensor_map".into(), text)));
        }
        parameters.extend(simt::scalars(p));
        let resident = shape.resident.map(|blocks| format!(", {blocks}")).unwrap_or_default();
        let cluster = if shape.cluster > 1 { format!("__cluster_dims__({}, 1, 1) ", shape.cluster) } else { "".into() };
        format!(
            "extern \"C\" __global__ void {cluster}__launch_bounds__({}{resident}) {name}({}) {{\n{locals}{body}}}\n",
            shape.threads,
            parameters.join(", ")
        )
    }
}
