//! HIP, written with Clang's builtins alone: reading HIP's header would take longer than compiling most kernels.

use super::simt::memory::pointer;
use super::simt::{self, Vendor};
use super::{Printer, joined};
use kernel::{Element, GpuGrid, Instruction, Stmt, Unary};
use tensor::DType;

const PRELUDE: &str = "\
typedef unsigned uint1 __attribute__((ext_vector_type(1)));
typedef unsigned uint2 __attribute__((ext_vector_type(2)));
typedef unsigned uint4 __attribute__((ext_vector_type(4)));
#define __uint_as_float(x) __builtin_bit_cast(float, (unsigned)(x))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float)(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, (double)(x))
#define __fsqrt_rn __builtin_sqrtf
#define __dsqrt_rn __builtin_sqrt
#define __fmaf_rn __builtin_fmaf
#define __fma_rn __builtin_fma
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
#define atomicAdd(p, x) __hip_atomic_fetch_add(p, x, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT)
#define atomicCAS __sync_val_compare_and_swap
";

const ACROSS_BLOCKS: &str = "__ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT";
/// LLVM's number for the comparison, which gives a bit for each lane at either width of wave.
const NOT_EQUAL: u32 = 33;

pub(super) struct Hip;

/// A barrier of Clang's orders no memory by itself.
fn fenced(barrier: &str, scope: &str) -> String {
    let fence = |order| format!("__builtin_amdgcn_fence(__ATOMIC_{order}, \"{scope}\");");
    format!("{} __builtin_amdgcn_{barrier}(); {}", fence("RELEASE"), fence("ACQUIRE"))
}

fn wave_mma(p: &mut Printer, dtype: DType, operands: [&Element; 3]) -> String {
    let word = if dtype == DType::F32 { "float" } else { "unsigned" };
    let name = p.helper(format!("mfma_{dtype}"), "void", &format!("float *d, {word} *a, {word} *b"), |_| {
        let (kind, half) = match dtype {
            DType::F32 => ("4f32", None),
            DType::F16 => ("16f16", Some("_Float16")),
            _ => ("16bf16_1k", Some("short")),
        };
        let four = |element: &str| format!("{element} __attribute__((ext_vector_type(4)))");
        let [a, b] = ["a", "b"].map(|x| match half {
            Some(half) => format!("__builtin_bit_cast({}, (uint2{{{x}[0], {x}[1]}}))", four(half)),
            None => format!("{x}[0]"),
        });
        format!(
            "typedef {} sums; sums r = __builtin_amdgcn_mfma_f32_16x16x{kind}({a}, {b}, sums{{d[0], d[1], d[2], d[3]}}, 0, 0, 0); \
             d[0] = r.x; d[1] = r.y; d[2] = r.z; d[3] = r.w;",
            four("float")
        )
    });
    format!("{name}({});", operands.map(|first| p.address(first.array, &first.offset)).join(", "))
}

impl Vendor for Hip {
    fn helper_qualifiers(&self) -> &'static str {
        "static inline __attribute__((device, always_inline))"
    }

    fn approximate(&self, _: &mut Printer, op: Unary, x: &str) -> String {
        format!("__builtin_amdgcn_{}({x})", if op == Unary::Exp2 { "exp2f" } else { "rcpf" })
    }

    fn widen_half(&self, _: &mut Printer, bits: &str) -> String {
        format!("(float)__builtin_bit_cast(_Float16, (unsigned short)({bits}))")
    }

    fn narrow(&self, p: &mut Printer, to: DType, x: &str) -> String {
        match to {
            DType::F16 => format!("__builtin_bit_cast(unsigned short, (_Float16)({x}))"),
            _ => simt::round_to_bf16(p, x),
        }
    }

    fn statement(&self, p: &mut Printer, _: &GpuGrid, stmt: &Stmt) -> String {
        match stmt {
            Stmt::Prefetch { .. } => String::new(),
            Stmt::Fail { check, value } => simt::fail(p, *check, value),
            Stmt::Gpu(Instruction::SyncBlock) => fenced("s_barrier", "workgroup"),
            Stmt::Gpu(Instruction::SyncWarp) => fenced("wave_barrier", "wavefront"),
            Stmt::Gpu(Instruction::Shuffle { into, value, lane }) => {
                let fetch = |word: &str, lane: &str| {
                    let byte = format!("({lane} & (__builtin_amdgcn_wavefrontsize() - 1)) * 4");
                    format!("(unsigned)__builtin_amdgcn_ds_bpermute({byte}, {word})")
                };
                format!("v{into} = {};", simt::from_lane(p, value, lane, fetch))
            }
            Stmt::Gpu(Instruction::Ballot { into, condition }) => {
                format!("v{into} = __builtin_amdgcn_uicmp({}, 0, {NOT_EQUAL});", p.value(condition))
            }
            Stmt::Gpu(Instruction::AtomicAdd { into, to, value }) => simt::atomic_add(p, *into, to, value),
            Stmt::Gpu(Instruction::Post { to, value }) => {
                format!("__hip_atomic_store({}, {}, {ACROSS_BLOCKS});", pointer(p, to), p.value(value))
            }
            Stmt::Gpu(Instruction::Poll { into, from }) => {
                format!("v{into} = __hip_atomic_load({}, {ACROSS_BLOCKS});", pointer(p, from))
            }
            Stmt::Gpu(Instruction::WaveMma { dtype, sums, left, right }) => wave_mma(p, *dtype, [sums, left, right]),
            _ => unreachable!("kernels are generated for their target"),
        }
    }

    fn function(&self, p: &mut Printer, grid: &GpuGrid, name: &str, body: &str) -> String {
        let (GpuGrid { block, thread, shape, shared_bytes, .. }, integer) = (grid, p.dialect.index_type());
        let mut locals = format!(
            "  const {integer} {block} = __builtin_amdgcn_workgroup_id_x(), {thread} = __builtin_amdgcn_workitem_id_x();\n"
        );
        if *shared_bytes > 0 {
            locals += &format!("  __attribute__((shared, aligned(16))) char shared[{shared_bytes}];\n");
        }
        let parameters: Vec<_> = simt::pointers(p).into_iter().chain(simt::scalars(p)).collect();
        let attributes = format!("__attribute__((global, amdgpu_flat_work_group_size({0}, {0})))", shape.threads);
        format!("extern \"C\" {attributes} void {name}({}) {{\n{locals}{body}}}\n", parameters.join(", "))
    }

    fn finish(&self, definitions: &[(String, String)], function: &str) -> String {
        PRELUDE.to_owned() + &joined(definitions, function)
    }
}
