//! What a device can do and roughly how fast, as data.
#![forbid(unsafe_code)]

mod cpu;
mod detect;
mod gpu;
mod installed;
mod portable;

pub use cpu::Cpu;
pub use detect::{available_threads, require_cpu};
pub use gpu::Gpu;
pub use installed::{SharedLibrary, entries_starting, set_site_packages};
pub use portable::Api;

/// The device that an engine is built for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Cpu(Cpu),
    Cuda(Gpu),
    Portable(Api, Gpu),
}

impl Target {
    /// The value of `--arch`.
    pub fn arch(&self) -> &'static str {
        match self {
            Self::Cpu(cpu) => cpu.name,
            Self::Cuda(gpu) | Self::Portable(_, gpu) => gpu.name,
        }
    }

    pub fn gpu(&self) -> Option<&Gpu> {
        if let Self::Cuda(gpu) | Self::Portable(_, gpu) = self { Some(gpu) } else { None }
    }
}
