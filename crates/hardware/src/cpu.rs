//! CPU instruction sets.

use tensor::DType;

/// An instruction set, with the figures of a typical core that has it.
///
/// The figures do not depend on the building machine, so that equal inputs give equal engines.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cpu {
    /// The value of `--arch`.
    pub name: &'static str,
    /// As in [`std::env::consts::ARCH`].
    pub family: &'static str,
    /// What the code needs beyond the family's baseline, spelled as Rust's feature detection and gcc spell it.
    pub features: &'static [&'static str],
    /// The features that only assembly uses, so that an older C compiler need not know them.
    pub extensions: &'static [&'static str],
    /// The bytes that one instruction multiplies by signed ones, four to a lane.
    pub byte_dots: Option<DType>,
    /// Whether one instruction multiplies `bf16`, two to a lane.
    pub has_bf16_dots: bool,
    /// Whether one instruction multiplies whole tiles of bytes or `bf16`.
    pub has_matrix_unit: bool,
    pub vector_bytes: usize,
    pub vector_registers: usize,
    pub l1_bytes: usize,
    pub l2_bytes: usize,
}

impl Cpu {
    pub const AVX512: Self = Self {
        name: "avx512",
        family: "x86_64",
        features: &["avx2", "fma", "f16c", "bmi2", "avx512f", "avx512bw", "avx512dq", "avx512vl"],
        extensions: &[],
        byte_dots: None,
        has_bf16_dots: false,
        has_matrix_unit: false,
        vector_bytes: 64,
        vector_registers: 32,
        l1_bytes: 32 << 10,
        l2_bytes: 1 << 20,
    };

    pub const AVX2: Self = Self {
        name: "avx2",
        family: "x86_64",
        features: &["avx2", "fma", "f16c", "bmi2"],
        extensions: &[],
        byte_dots: None,
        has_bf16_dots: false,
        has_matrix_unit: false,
        vector_bytes: 32,
        vector_registers: 16,
        l1_bytes: 32 << 10,
        l2_bytes: 512 << 10,
    };

    pub const NEON: Self = Self {
        name: "neon",
        family: "aarch64",
        features: &[],
        extensions: &[],
        byte_dots: None,
        has_bf16_dots: false,
        has_matrix_unit: false,
        vector_bytes: 16,
        vector_registers: 32,
        l1_bytes: 32 << 10,
        l2_bytes: 512 << 10,
    };

    pub const AVX512_VNNI: Self =
        Self { name: "avx512vnni", extensions: &["avx512vnni"], byte_dots: Some(DType::U8), ..Self::AVX512 };

    pub const AVX512_BF16: Self = Self {
        name: "avx512bf16",
        extensions: &["avx512vnni", "avx512bf16"],
        has_bf16_dots: true,
        ..Self::AVX512_VNNI
    };

    pub const AMX: Self = Self {
        name: "amx",
        extensions: &["avx512vnni", "avx512bf16", Self::MATRIX_FEATURE],
        has_matrix_unit: true,
        l1_bytes: 48 << 10,
        l2_bytes: 2 << 20,
        ..Self::AVX512_BF16
    };

    /// AMX for both bytes and `bf16`.
    pub const MATRIX_FEATURE: &str = "amx";

    pub const AVX_VNNI: Self =
        Self { name: "avxvnni", extensions: &["avxvnni"], byte_dots: Some(DType::U8), ..Self::AVX2 };

    pub const NEON_DOT: Self =
        Self { name: "neondot", features: &["dotprod"], byte_dots: Some(DType::I8), ..Self::NEON };

    /// WebAssembly with SIMD, which only `export` builds for. On x86, V8 spills with more than these of the 16 registers.
    pub const WASM: Self = Self { name: "wasm32", family: "wasm32", vector_registers: 12, ..Self::NEON };

    /// Those that engines are built for, best first within a family.
    pub const ALL: &[Self] = &[
        Self::AMX,
        Self::AVX512_BF16,
        Self::AVX512_VNNI,
        Self::AVX512,
        Self::AVX_VNNI,
        Self::AVX2,
        Self::NEON_DOT,
        Self::NEON,
    ];

    /// All that a machine must have to run its code.
    pub fn required(&self) -> Vec<&'static str> {
        [self.features, self.extensions].concat()
    }
}
