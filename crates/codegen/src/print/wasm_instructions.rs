//! What WebAssembly has for the operations of [`cpu_instructions`](super::cpu_instructions), and stand-ins for the rest.

use kernel::Ty;
use tensor::DType;

/// Dekker's exact product, with halves that are rounded by their bits so that none overflows. The maths functions
/// reduce their arguments by it.
const EXACT_FMA: &str = "union { double f; unsigned long long u; } x = {A}, y = {B}; \
    x.u = (x.u + (1 << 26)) >> 27 << 27; y.u = (y.u + (1 << 26)) >> 27 << 27; \
    double p = A * B, e = x.f * y.f - p + x.f * (B - y.f) + (A - x.f) * y.f + (A - x.f) * (B - y.f); \
    R = e - e == 0 && e != 0 ? p + C + e : p + C;";

pub(super) fn instruction(operation: &str, ty: Ty) -> Option<String> {
    let pick = |condition: &str| {
        format!("__auto_type m = {condition}; typedef __typeof__(m) M; r = ({ty})((M)a & m | (M)b & ~m);")
    };
    Some(match operation {
        "fma" if ty.dtype == DType::F64 => {
            let lane = |name: char| format!("{}{}", name.to_ascii_lowercase(), if ty.lanes > 1 { "[i]" } else { "" });
            let body = "ABCR".chars().fold(EXACT_FMA.into(), |text: String, name| text.replace(name, &lane(name)));
            format!("for (int i = 0; i < {}; i++) {{ {body} }}", ty.lanes)
        }
        "fma" => "r = a * b + c;".into(),
        _ if ty.lanes == 1 => return None,
        "min_or_second" => pick("a < b"),
        "max_or_second" => pick("a > b"),
        "min" => pick("(a < b) | (a != a)"),
        "max" => pick("(a > b) | (a != a)"),
        "sqrt" if ty.bytes() == 16 => format!("r = __builtin_wasm_sqrt_{ty}(a);"),
        "dot_i16" if ty.bytes() == 16 => "r = c + __builtin_wasm_dot_s_i32x4_i16x8(a, b);".into(),
        _ => return None,
    })
}

/// Both scale by a power of two, so that the hardware rounds and denormals need no case of their own.
pub(super) fn half_conversion(to: DType) -> &'static str {
    match to {
        DType::F16 => {
            "union { float f; unsigned u; } x = {a}, unit; unsigned sign = x.u >> 16 & 0x8000; x.u &= 0x7fffffff; \
             if (x.u >= 0x47800000) return sign | (x.u > 0x7f800000 ? 0x7e00 : 0x7c00); \
             unsigned exponent = x.u < 0x38800000 ? 113 : x.u >> 23; unit.u = (exponent + 13) << 23; x.f += unit.f; \
             return sign | (((exponent - 113) << 10) + (x.u - unit.u));"
        }
        _ => {
            "union { unsigned u; float f; } x = {(a & 0x7fff) << 13}; \
             if (x.u >= 0x0f800000) x.u |= 0x7f800000; else x.f *= 0x1p112f; x.u |= (unsigned)(a & 0x8000) << 16; return x.f;"
        }
    }
}
