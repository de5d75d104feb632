//! The GPUs that are reached through HIP, OpenCL or WebGPU.

use crate::Gpu;
use serde::{Deserialize, Serialize};
use tensor::{Error, Result};

/// An interface to GPUs, other than CUDA. Engine files store the position in this list, so it only grows at its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Api {
    Hip,
    OpenCl,
    WebGpu,
}

impl Api {
    pub const ALL: [Self; 3] = [Self::Hip, Self::OpenCl, Self::WebGpu];

    /// The value of `--target`, and the Cargo feature that has the driver.
    pub fn name(self) -> &'static str {
        match self {
            Self::Hip => "hip",
            Self::OpenCl => "opencl",
            Self::WebGpu => "webgpu",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Hip => "HIP",
            Self::OpenCl => "OpenCL",
            Self::WebGpu => "WebGPU",
        }
    }

    pub fn architectures(self) -> &'static [Gpu] {
        match self {
            Self::Hip => &[Gpu::GFX90A, Gpu::GFX942, Gpu::GFX1100],
            Self::OpenCl => &[Gpu::CL12, Gpu::CL12_FP64],
            Self::WebGpu => &[Gpu::WGSL],
        }
    }

    /// Reads a value of `--arch`.
    pub fn architecture(self, name: &str) -> Result<Gpu> {
        self.architectures().iter().copied().find(|gpu| gpu.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names: Vec<_> = self.architectures().iter().map(|gpu| gpu.name).collect();
            Error::invalid(format!("{name:?} is not an architecture of {}", self.title()))
                .help(format!("choose one of {}", names.join(", ")))
        })
    }
}

impl Gpu {
    /// One die of an Instinct MI250X.
    pub const GFX90A: Self = Self {
        name: "gfx90a",
        capability: 0,
        multiprocessors: 110,
        // A block can have all 64 KiB: nothing is reserved.
        shared_bytes: (64 << 10) + Self::SHARED_RESERVE,
        threads: 2048,
        l2_bytes: 8 << 20,
        tensor_rate: 512,
        scalar_rate: 64,
        memory_rate: 960,
        uses_tf32: false,
        subgroup: Some(64),
        block_threads: 1024,
        block_shared_bytes: 64 << 10,
        most_buffers: None,
        guarantees_progress: true,
        has_i64: true,
        has_f64: true,
        has_matrix_cores: true,
    };

    /// Instinct MI300X.
    pub const GFX942: Self = Self {
        name: "gfx942",
        multiprocessors: 304,
        l2_bytes: 32 << 20,
        tensor_rate: 1024,
        memory_rate: 2500,
        ..Self::GFX90A
    };

    /// Radeon RX 7900 XTX.
    pub const GFX1100: Self = Self {
        name: "gfx1100",
        multiprocessors: 96,
        threads: 1024,
        l2_bytes: 6 << 20,
        tensor_rate: 0,
        memory_rate: 380,
        subgroup: Some(32),
        has_matrix_cores: false,
        ..Self::GFX90A
    };

    /// What every WebGPU device has, with the figures of a large discrete card.
    pub const WGSL: Self = Self {
        name: "wgsl",
        capability: 0,
        tensor_rate: 0,
        subgroup: None,
        block_threads: 256,
        block_shared_bytes: 16 << 10,
        most_buffers: Some(8),
        guarantees_progress: false,
        has_i64: false,
        has_f64: false,
        ..Self::SM89
    };

    /// OpenCL 1.2's full profile, on a device whose work-groups can have 256 items. A buffer takes 16 of the
    /// 1,024 bytes of parameters.
    pub const CL12: Self =
        Self { name: "cl12", block_shared_bytes: 32 << 10, most_buffers: Some(48), has_i64: true, ..Self::WGSL };

    /// The same with `cl_khr_fp64`.
    pub const CL12_FP64: Self = Self { name: "cl12_fp64", has_f64: true, ..Self::CL12 };
}
