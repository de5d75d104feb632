//! What a device can do and roughly how fast, as data.
#![forbid(unsafe_code)]

mod cpu;
mod detect;
mod gpu;
mod installed;

pub use cpu::Cpu;
pub use detect::{available_threads, require_cpu};
pub use gpu::Gpu;
pub use installed::{SharedLibrary, entries_starting};

/// The device that an engine is built for.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Cpu(Cpu),
    Cuda(Gpu),
}

impl Target {
    /// The value of `--arch`.
    pub fn arch(&self) -> &'static str {
        match self {
            Self::Cpu(cpu) => cpu.name,
            Self::Cuda(gpu) => gpu.name,
        }
    }
}
