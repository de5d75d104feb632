//! The instructions that vector C cannot express.
//!
//! They are inline assembly because gcc and clang name their builtins differently, and the intrinsic headers take
//! longer to parse than a kernel takes to compile. Each snippet sets `r` from `a`, `b` and `c`.

use super::{Printer, wasm_instructions};
use hardware::Cpu;
use kernel::Ty;
use tensor::DType;

/// For a whole register, on a CPU with `avx512bf16`.
pub(super) const ROUND_TO_BF16: &str = r#"__asm__("vcvtneps2bf16 %1, %0" : "=v"(r) : "v"(a));"#;

fn is_x86(cpu: &Cpu) -> bool {
    cpu.family == "x86_64"
}

fn fills_register(cpu: &Cpu, ty: Ty) -> bool {
    let widest = [("avx512f", 64), ("avx2", 32)].into_iter().find(|(feature, _)| cpu.features.contains(feature));
    (16..=widest.map_or(16, |(_, bytes)| bytes)).contains(&ty.bytes())
}

/// `operation` on a whole vector with the result type `ty`, where the CPU has it.
pub(super) fn instruction(cpu: &Cpu, operation: &str, ty: Ty) -> Option<String> {
    if *cpu == Cpu::WASM {
        return wasm_instructions::instruction(operation, ty);
    }
    if matches!(operation, "widen" | "narrow") {
        let fits = ty.lanes >= 8 && fills_register(cpu, ty.with(DType::F32));
        let text = if operation == "widen" { "vcvtph2ps %1, %0" } else { "vcvtps2ph $0, %1, %0" };
        return (is_x86(cpu) && fits).then(|| format!(r#"__asm__("{text}" : "=v"(r) : "v"(a));"#));
    }
    if let Some(factors) = operation.strip_prefix("dot_") {
        return dot_products(cpu, factors, ty).filter(|_| fills_register(cpu, ty));
    }
    if ty.dtype.is_integer() && operation.ends_with("_or_second") && ty.dtype.size() <= 4 {
        let (sign, size) = (if ty.dtype.is_signed_integer() { "s" } else { "u" }, size_suffix(ty.dtype));
        let text = format!(r#"__asm__("vp{}{sign}{size} %2, %1, %0" : "=x"(r) : "x"(a), "x"(b));"#, &operation[..3]);
        return (is_x86(cpu) && ty.lanes > 1 && (ty.bytes() == 8 || fills_register(cpu, ty))).then_some(text);
    }
    if ty.dtype.is_integer() && operation.ends_with("_or_second") && ty.lanes > 1 {
        let order = if operation.starts_with("min") { "<" } else { ">" };
        return Some(format!("{ty} m = ({ty})(a {order} b); r = (a & m) | (b & ~m);"));
    }
    if !matches!(ty.dtype, DType::F32 | DType::F64) || !fills_register(cpu, ty) {
        return None;
    }
    if is_x86(cpu) { x86(operation, ty) } else { neon(operation, ty) }
}

/// `factors` names the type of the left ones.
fn dot_products(cpu: &Cpu, factors: &str, ty: Ty) -> Option<String> {
    let has = |feature| cpu.required().contains(&feature);
    let in_place =
        |text: &str, class: char| format!(r#"r = c; __asm__("{text}" : "+{class}"(r) : "{class}"(a), "{class}"(b));"#);
    let vnni = if factors == "u8" { "vpdpbusd %2, %1, %0" } else { "vpdpwssd %2, %1, %0" };
    Some(match factors {
        "bf16" if has("avx512bf16") => in_place("vdpbf16ps %2, %1, %0", 'v'),
        "u8" | "i16" if has("avx512vnni") => in_place(vnni, 'v'),
        "u8" | "i16" if has("avxvnni") => in_place(&format!("%{{vex%}} {vnni}"), 'x'),
        "u8" if is_x86(cpu) && cpu.byte_dots.is_none() => {
            let text = r"vpmaddubsw %3, %2, %1\n vpmaddwd %4, %1, %1\n vpaddd %1, %0, %0";
            let operands = r#""+v"(r), "=&v"(pairs) : "v"(a), "v"(b), "m"(ones)"#;
            let ones = vec!["0x10001"; ty.lanes].join(", ");
            format!(r#"static const {ty} ones = {{{ones}}}; {ty} pairs; r = c; __asm__("{text}" : {operands});"#)
        }
        "i8" if has("dotprod") => in_place("sdot %0.4s, %1.16b, %2.16b", 'w'),
        "i16" if is_x86(cpu) => {
            let text = r"vpmaddwd %3, %2, %1\n vpaddd %1, %0, %0";
            format!(r#"{ty} pairs; r = c; __asm__("{text}" : "+v"(r), "=&v"(pairs) : "v"(a), "v"(b));"#)
        }
        "i16" => {
            let text = r"smull %0.4s, %2.4h, %3.4h\n smull2 %1.4s, %2.8h, %3.8h\n addp %0.4s, %0.4s, %1.4s";
            format!(r#"{ty} high; __asm__("{text}" : "=&w"(r), "=w"(high) : "w"(a), "w"(b)); r += c;"#)
        }
        _ => return None,
    })
}

fn size_suffix(integer: DType) -> &'static str {
    ["b", "w", "d", "q"][integer.size().ilog2() as usize]
}

/// Widens or wraps integers, where x86 has an instruction that gcc does not find.
pub(super) fn resize(cpu: &Cpu, from: Ty, to: DType) -> Option<String> {
    let (sizes, result) = ([from.dtype.size(), to.size()], from.with(to));
    let widest = if sizes[0] < sizes[1] { result } else { from };
    let is_integer = from.dtype.is_integer() && to.is_integer();
    if !is_x86(cpu) || !is_integer || widest.bytes() < 32 || !fills_register(cpu, widest) {
        return None;
    }
    let [own, other] = [from.dtype, to].map(size_suffix);
    match sizes {
        [1, 2 | 4] | [2, 4] => {
            let sign = if from.dtype.is_signed_integer() { "s" } else { "z" };
            Some(format!(r#"__asm__("vpmov{sign}x{own}{other} %1, %0" : "=v"(r) : "v"(a));"#))
        }
        [4, 1 | 2] if has_mask_registers(cpu, from) => {
            Some(format!(r#"__asm__("vpmovd{other} %1, %0" : "=v"(r) : "v"(a));"#))
        }
        [4, 1] => {
            let lows = format!("({from}){{0x0c080400, 0, 0, 0, 0x0c080400}}");
            let text = r"vpshufb %3, %2, %1\n vextracti128 $1, %1, %0\n vpunpckldq %0, %x1, %0";
            Some(format!(r#"{from} t; __asm__("{text}" : "=x"(r), "=x"(t) : "x"(a), "x"({lows}));"#))
        }
        _ => None,
    }
}

fn x86(operation: &str, ty: Ty) -> Option<String> {
    let (s, bits) = if ty.dtype == DType::F32 { ("ps", "int") } else { ("pd", "long long") };
    let extremum = format!(r#"__asm__("v{}{s} %2, %1, %0" : "=v"(r) : "v"(a), "v"(b));"#, &operation[..3]);
    Some(match operation {
        "fma" => format!(r#"r = c; __asm__("vfmadd231{s} %2, %1, %0" : "+v"(r) : "v"(a), "v"(b));"#),
        "sqrt" => format!(r#"__asm__("vsqrt{s} %1, %0" : "=v"(r) : "v"(a));"#),
        "min_or_second" | "max_or_second" => extremum,
        // A lane of all ones is a NaN.
        "min" | "max" => format!(
            "{extremum} typedef {bits} bits __attribute__((vector_size({}))); r = ({ty})((bits)r | (bits)(a != a));",
            ty.bytes()
        ),
        _ => return None,
    })
}

fn neon(operation: &str, ty: Ty) -> Option<String> {
    let s = if ty.dtype == DType::F32 { "4s" } else { "2d" };
    Some(match operation {
        "fma" => format!(r#"r = c; __asm__("fmla %0.{s}, %1.{s}, %2.{s}" : "+w"(r) : "w"(a), "w"(b));"#),
        "sqrt" => format!(r#"__asm__("fsqrt %0.{s}, %1.{s}" : "=w"(r) : "w"(a));"#),
        "min" | "max" | "min_or_second" | "max_or_second" => {
            format!(r#"__asm__("f{} %0.{s}, %1.{s}, %2.{s}" : "=w"(r) : "w"(a), "w"(b));"#, &operation[..3])
        }
        _ => return None,
    })
}

/// The body of a function that converts the scalar `a` between `f32` and the bits of an `f16`.
pub(super) fn half_conversion(cpu: &Cpu, to: DType) -> String {
    let text = match (is_x86(cpu), to == DType::F16) {
        _ if *cpu == Cpu::WASM => wasm_instructions::half_conversion(to),
        (true, true) => {
            r#"union { float f; unsigned u; } r; __asm__("vcvtps2ph $0, %1, %0" : "=x"(r.f) : "x"(a)); return r.u;"#
        }
        (true, false) => {
            r#"union { unsigned u; float f; } h = {a}; float r; __asm__("vcvtph2ps %1, %0" : "=x"(r) : "x"(h.f)); return r;"#
        }
        (false, true) => "union { __fp16 h; unsigned short u; } r = {(__fp16)a}; return r.u;",
        (false, false) => "union { unsigned short u; __fp16 h; } r = {a}; return r.h;",
    };
    text.into()
}

fn has_mask_registers(cpu: &Cpu, ty: Ty) -> bool {
    cpu.features.contains(&"avx512vl") && fills_register(cpu, ty) && ty.dtype.size() >= 4
}

/// The suffix of the instructions that move lanes of this type.
fn lane_suffix(ty: Ty) -> &'static str {
    if ty.dtype.size() == 4 { "ps" } else { "pd" }
}

/// Loads the first `n` lanes from `p` into `r`.
pub(super) fn masked_load(cpu: &Cpu, p: &mut Printer, ty: Ty) -> Option<String> {
    let (memory, s) = (format!(r#""m"(*(const {ty} *)p)"#), lane_suffix(ty));
    if has_mask_registers(cpu, ty) {
        let mask = r#""Yk"((unsigned short)((1 << n) - 1))"#;
        return Some(format!(r#"__asm__ volatile("vmovu{s} %1, %0%{{%2%}}%{{z%}}" : "=v"(r) : {memory}, {mask});"#));
    }
    (is_x86(cpu) && fills_register(cpu, ty) && ty.dtype.size() >= 4).then(|| {
        let numbers: Vec<_> = (0..ty.lanes).map(|lane| lane.to_string()).collect();
        let (lane, count) = if ty.dtype.size() == 4 { (DType::I32, "(int)n") } else { (DType::I64, "n") };
        let mask = format!("({}){{{}}} < {count}", p.type_name(ty.with(lane)), numbers.join(", "));
        format!(r#"__asm__ volatile("vmaskmov{s} %1, %2, %0" : "=x"(r) : {memory}, "x"({mask}));"#)
    })
}

/// Stores the first `n` lanes of `a` at `p`. AVX2 has an instruction for it, but AMD's cores take longer over that
/// than over a loop.
pub(super) fn masked_store(cpu: &Cpu, ty: Ty) -> Option<String> {
    has_mask_registers(cpu, ty).then(|| {
        let operands = format!(r#""+m"(*({ty} *)p) : "v"(a), "Yk"((unsigned short)((1 << n) - 1))"#);
        format!(r#"__asm__ volatile("vmovu{} %1, %0%{{%2%}}" : {operands});"#, lane_suffix(ty))
    })
}
