//! Runs GPU kernels and plans on the host, and reports their faults. It is a tool for tests, and no engine uses it.
//!
//! A kernel is translated to a flat [`program`] over scalar registers. A warp's lanes run it together under a mask,
//! the warps of a cluster take turns, and clusters run one after another. Every access takes effect at once, even an
//! asynchronous one: whether another order was possible is decided by vector clocks ([`order`]), never by the order
//! that happened to run. Undefined values may be moved and computed with, but may not reach an output, an address or
//! a branch.
#![forbid(unsafe_code)]

mod arithmetic;
mod machine;
mod memory;
mod order;
mod program;
mod registers;
mod steps;
mod tensor_map;
mod translate;

pub use machine::launch;
pub use memory::Memory;
pub use steps::{Context, run};

/// What the simulator needs to know of a GPU.
#[derive(Clone, Copy, Debug)]
pub struct Device {
    /// The lanes of a warp: at most 64. Matrix instructions need 32.
    pub warp: usize,
    /// The most that one block can have.
    pub shared_bytes: usize,
}

impl From<&hardware::Gpu> for Device {
    fn from(gpu: &hardware::Gpu) -> Self {
        Self { warp: gpu.subgroup.unwrap_or(hardware::Gpu::WARP), shared_bytes: gpu.shared_for_each(1) }
    }
}
