//! OpenCL C 1.2.
//!
//! A buffer is two parameters, its memory object and the `ulong` byte where it starts, because a sub-buffer may need
//! more alignment than a plan gives. Each dimension is a `long`.

use super::Printer;
use super::simt::{self, Vendor};
use kernel::{GpuGrid, Instruction, Kernel, Kind, Scope, Stmt, Unary};
use std::collections::HashSet;
use tensor::DType;

const PRELUDE: &str = "\
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
typedef struct __attribute__((may_alias)) { uint x; } uint1;
#define __restrict__ restrict
#define __uint_as_float(x) as_float((uint)(x))
#define __float_as_uint(x) as_uint((float)(x))
#define __longlong_as_double(x) as_double((long)(x))
#define __double_as_longlong(x) as_long((double)(x))
#define __fsqrt_rn sqrt
#define __dsqrt_rn sqrt
#define __fmaf_rn fma
#define __fma_rn fma
#define __popc popcount
#define __popcll popcount
#define atomicAdd atomic_add
";

pub(super) struct OpenCl;

/// Whether a kernel stores to a `u32` of shared memory that it has loaded, as ranking does with its counters.
fn updates_shared_words(kernel: &Kernel) -> bool {
    let (mut loaded, mut updates) = (HashSet::new(), false);
    Stmt::walk(&kernel.body, &mut |stmt| {
        stmt.visit_values(&mut |ty, kind| match kind {
            Kind::Load { array, offset, .. }
                if ty.dtype == DType::U32 && matches!(kernel.arrays[array.id].scope, Scope::Shared { .. }) =>
            {
                loaded.insert((*array, offset.clone()));
            }
            _ => {}
        });
        updates |= matches!(stmt, Stmt::Store { array, offset, .. } if loaded.contains(&(*array, offset.clone())));
    });
    updates
}

impl Vendor for OpenCl {
    fn helper_qualifiers(&self) -> &'static str {
        "static inline"
    }

    fn aggregate(&self, name: &str, parts: &str) -> String {
        format!("({name}){{{parts}}}")
    }

    fn space(&self, scope: &Scope) -> &'static str {
        match scope {
            Scope::Argument { .. } => "__global ",
            Scope::Shared { .. } => "__local ",
            _ => "",
        }
    }

    fn approximate(&self, _: &mut Printer, op: Unary, x: &str) -> String {
        if op == Unary::Exp2 { format!("exp2({x})") } else { format!("(1.0f / {x})") }
    }

    fn widen_half(&self, p: &mut Printer, bits: &str) -> String {
        let body = |_: &mut Printer| "return vload_half(0, (half *)&bits);".into();
        format!("{}({bits})", p.helper("widen_half".into(), "float", "unsigned short bits", body))
    }

    fn narrow(&self, p: &mut Printer, to: DType, x: &str) -> String {
        if to == DType::BF16 {
            return simt::round_to_bf16(p, x);
        }
        let body = |_: &mut Printer| "ushort bits; vstore_half_rte(x, 0, (half *)&bits); return bits;".into();
        format!("{}({x})", p.helper("round_to_f16".into(), "unsigned short", "float x", body))
    }

    fn statement(&self, p: &mut Printer, _: &GpuGrid, stmt: &Stmt) -> String {
        match stmt {
            // A subgroup is one thread.
            Stmt::Prefetch { .. } | Stmt::Gpu(Instruction::SyncWarp) => String::new(),
            Stmt::Fail { check, value } => format!(
                "if (atomic_cmpxchg(status, 0, {}) == 0) {{ status[1] = tag; ((__global long *)status)[1] = {}; }}",
                check + 1,
                p.value(value)
            ),
            Stmt::Gpu(Instruction::AtomicAdd { into, to, value }) => simt::atomic_add(p, *into, to, value),
            Stmt::Gpu(Instruction::SyncBlock) => {
                let global = if p.kernel.reads_own_results() { " | CLK_GLOBAL_MEM_FENCE" } else { "" };
                format!("barrier(CLK_LOCAL_MEM_FENCE{global});")
            }
            _ => unreachable!("kernels are generated for their target"),
        }
    }

    fn function(&self, p: &mut Printer, grid: &GpuGrid, name: &str, body: &str) -> String {
        let (GpuGrid { block, thread, shape, shared_bytes, .. }, integer) = (grid, p.dialect.index_type());
        let mut locals = format!("  const {integer} {block} = get_group_id(0), {thread} = get_local_id(0);\n");
        if *shared_bytes > 0 {
            locals += &format!("  __local uint4 chunks[{}];\n", shared_bytes.div_ceil(16));
            locals += "  __local char *shared = (__local char *)chunks;\n";
        }
        let mut parameters = Vec::new();
        for (position, pointer) in simt::pointers(p).iter().enumerate() {
            parameters.push(format!("__global char *m{position}, ulong o{position}"));
            locals += &format!("  {pointer} = (__global void *)(m{position} + o{position});\n");
        }
        for position in 0..p.kernel.symbols.len() {
            parameters.push(format!("long s{position}"));
            locals += &format!("  const {integer} d{position} = s{position};\n");
        }
        parameters.extend((!p.kernel.checks.is_empty()).then(|| "__global uint *status, uint tag".into()));
        let attribute = format!("__attribute__((reqd_work_group_size({}, 1, 1)))", shape.threads);
        // PoCL 7.1 otherwise loses a thread's updates where two of them meet in one word.
        let qualifier = if updates_shared_words(p.kernel) { "volatile " } else { "" };
        let body = body.replace("(__local unsigned *)", &format!("({qualifier}__local unsigned *)"));
        format!("__kernel {attribute} void {name}({}) {{\n{locals}{body}}}\n", parameters.join(", "))
    }

    /// The driver joins the sources of many kernels into one program, so each definition is guarded.
    fn finish(&self, definitions: &[(String, String)], function: &str) -> String {
        let all = definitions.iter().map(|(name, text)| (name.as_str(), text.as_str()));
        let guard = |(name, text): (&str, &str)| {
            format!("#ifndef has_{name}\n#define has_{name}\n{}\n#endif\n", text.trim_end())
        };
        let source: String =
            [("prelude", PRELUDE)].into_iter().chain(all).map(guard).chain([function.into()]).collect();
        // A `long` has 64 bits, and `long long` is reserved for 128.
        source.replace("long long", "long").replace("ull)", "ul)")
    }
}
