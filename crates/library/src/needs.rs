//! What each kind of configuration needs of a problem and a device, for telling a user why one is not offered.

use hardware::Target;

/// A word of a configuration's name, with its needs.
const GPU: &[(&str, &str)] = &[
    (
        "wgmma",
        "sm_90, a type for tensor cores other than f64, and operands with rows at multiples of 16 bytes or work enough to pack them",
    ),
    ("sparse", "what `wgmma` needs, and packed weights with two zeros in each four along the depth"),
    ("mma", "a type for tensor cores: f16, bf16, tf32, int8, fp8 from sm_89 on, or f64 on sm_90"),
    ("mfma", "gfx90a or gfx942, and f32, f16 or bf16"),
    ("fma", "a product in a type that this device's tensor cores do not take"),
    ("pack", "an operand that is slow to read where it lies, and work enough to pay for packing it"),
    ("stream", "`wgmma`, and tiles that would leave some multiprocessors idle in the last round"),
    ("tma", "`wgmma`, and a result with rows at multiples of 16 bytes"),
];

const CPU: &[(&str, &str)] = &[
    ("dots", "a matrix product with few columns, or with few rows and no packed weights"),
    ("transposed", "a matrix product whose left operand is transposed"),
];

/// What a configuration with this word in its name needs, if the word stands for a kind of its own.
pub fn needs(word: &str, target: &Target) -> Option<&'static str> {
    let kinds = if matches!(target, Target::Cpu(_)) { CPU } else { GPU };
    kinds.iter().find(|(kind, _)| *kind == word).map(|(_, needs)| *needs)
}
