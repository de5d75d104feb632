//! What a GPU can do, and NVIDIA's architectures.

use tensor::{DType, Error, Result};

/// An architecture, with the figures of its commonest data-centre card. Code is right on any card that has it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gpu {
    /// The value of `--arch`.
    pub name: &'static str,
    /// CUDA's compute capability, as major × 10 + minor. It is 0 for every other interface.
    pub capability: u32,
    pub multiprocessors: usize,
    /// On one multiprocessor. Each resident block takes [`Self::SHARED_RESERVE`] more than it asks for.
    pub shared_bytes: usize,
    /// Resident on one multiprocessor.
    pub threads: usize,
    pub l2_bytes: usize,
    /// Dense `f16` multiply-adds with `f32` sums, for each multiprocessor and cycle.
    pub tensor_rate: usize,
    /// The same for `f32` without tensor cores.
    pub scalar_rate: usize,
    /// Device memory bytes for each cycle.
    pub memory_rate: usize,
    /// Whether `f32` products may round their operands to `tf32`. Only the user turns this on.
    pub uses_tf32: bool,
    /// The threads that can read each other's registers, if any can.
    pub subgroup: Option<usize>,
    /// The most threads in a block.
    pub block_threads: usize,
    /// A limit on a block's shared memory, beside the multiprocessor's. See [`Self::shared_for_each`].
    pub block_shared_bytes: usize,
    /// How many buffers a kernel can be given, if there is a limit.
    pub most_buffers: Option<usize>,
    /// Whether a block that has started keeps running while another waits for it.
    pub guarantees_progress: bool,
    /// Without it, a 64-bit integer is a pair of words: it works, but slowly and never atomically.
    pub has_i64: bool,
    /// Without it, no kernel may hold an `f64`.
    pub has_f64: bool,
    /// Whether it has AMD's matrix instructions for waves of 64 lanes.
    pub has_matrix_cores: bool,
}

impl Gpu {
    pub const WARP: usize = 32;
    pub const SHARED_RESERVE: usize = 1 << 10;
    /// The 32-bit registers of one multiprocessor.
    pub const REGISTERS: usize = 1 << 16;

    /// A100.
    pub const SM80: Self = Self {
        name: "sm_80",
        capability: 80,
        multiprocessors: 108,
        shared_bytes: 164 << 10,
        threads: 2048,
        l2_bytes: 40 << 20,
        tensor_rate: 1024,
        scalar_rate: 64,
        memory_rate: 1100,
        uses_tf32: false,
        subgroup: Some(Self::WARP),
        block_threads: 1024,
        block_shared_bytes: usize::MAX,
        most_buffers: None,
        guarantees_progress: true,
        has_i64: true,
        has_f64: true,
        has_matrix_cores: false,
    };

    /// A10.
    pub const SM86: Self = Self {
        name: "sm_86",
        capability: 86,
        multiprocessors: 72,
        shared_bytes: 100 << 10,
        threads: 1536,
        l2_bytes: 6 << 20,
        tensor_rate: 512,
        scalar_rate: 128,
        memory_rate: 350,
        ..Self::SM80
    };

    /// L40S.
    pub const SM89: Self =
        Self { name: "sm_89", capability: 89, multiprocessors: 142, l2_bytes: 96 << 20, ..Self::SM86 };

    /// H100 SXM.
    pub const SM90: Self = Self {
        name: "sm_90",
        capability: 90,
        multiprocessors: 132,
        shared_bytes: 228 << 10,
        threads: 2048,
        l2_bytes: 50 << 20,
        tensor_rate: 2048,
        scalar_rate: 128,
        memory_rate: 1600,
        ..Self::SM80
    };

    /// For PTX that any later card can run: the instructions of `sm_80`, within the least shared memory of any.
    pub const PORTABLE: Self = Self { shared_bytes: Self::SM86.shared_bytes, ..Self::SM80 };

    pub const ALL: &[Self] = &[Self::SM80, Self::SM86, Self::SM89, Self::SM90];

    /// Reads a value of `--arch`.
    pub fn from_name(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|gpu| gpu.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|gpu| gpu.name).collect();
            Error::invalid(format!("{name:?} is not a CUDA architecture"))
                .help(format!("choose one of {}", names.join(", ")))
        })
    }

    /// The best architecture for a card. For a card newer than all of them, the one whose PTX it can run.
    pub fn for_capability(capability: u32) -> Result<Self> {
        let native = Self::ALL.iter().copied().rfind(|gpu| gpu.runs_on(capability));
        native.or((capability > Self::SM89.capability).then_some(Self::SM89)).ok_or_else(|| {
            Error::unsupported(format!("Tilewright has no kernels for sm_{capability}"))
                .help("use a card of sm_80 (Ampere) or later, or `--target cpu`")
        })
    }

    /// Whether a card of this capability runs the architecture's machine code.
    pub fn runs_on(&self, capability: u32) -> bool {
        let is_later_minor = capability / 10 == self.capability / 10 && capability > self.capability;
        capability == self.capability || is_later_minor && !self.is_hopper()
    }

    /// Whether it has `cp.async`, `ldmatrix` and `mma.sync`.
    pub fn is_cuda(&self) -> bool {
        self.capability > 0
    }

    /// The width of a subgroup, which is 1 where there are none.
    pub fn lanes(&self) -> usize {
        self.subgroup.unwrap_or(1)
    }

    /// Whether it has the tensor copy engine, warpgroup products, clusters and dependent launch.
    pub fn is_hopper(&self) -> bool {
        self.capability == 90
    }

    /// [`Self::tensor_rate`] for factors of any type.
    pub fn tensor_rate_of(&self, factors: DType) -> usize {
        match factors {
            DType::F64 => self.tensor_rate / 16,
            // AMD's cores round no operand, and take longer.
            DType::F32 if self.has_matrix_cores => 2 * self.scalar_rate,
            _ => self.tensor_rate * 2 / factors.size(),
        }
    }

    /// How many times the rate of `f32` without tensor cores they reach on dense operands of this type.
    pub fn tensor_speed_up(&self, operands: DType) -> f64 {
        self.tensor_rate_of(operands) as f64 / self.scalar_rate as f64
    }

    /// The most shared memory that a block can have while `resident` blocks share a multiprocessor.
    pub fn shared_for_each(&self, resident: usize) -> usize {
        (self.shared_bytes / resident - Self::SHARED_RESERVE).min(self.block_shared_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_card_gets_an_architecture_that_it_runs() {
        let chosen = |capability| Gpu::for_capability(capability).ok().map(|gpu| (gpu.name, gpu.runs_on(capability)));
        let expected =
            [None, Some(("sm_80", true)), Some(("sm_86", true)), Some(("sm_90", true)), Some(("sm_89", false))];
        assert_eq!([75, 80, 87, 90, 120].map(chosen), expected);
    }
}
