//! An NVIDIA GPU as a device, through the driver alone.

mod allocation;
mod batch;
mod driver;
mod external;
mod graph;
mod kernels;
mod memory;
mod probes;
mod queue;
mod runner;
mod tensor_map;
mod trains;
mod work;

pub use allocation::Allocation;
pub use driver::Card;
pub use kernels::Footprint;
pub(crate) use kernels::{Kernels, require_card};
pub(crate) use probes::measure_limits;
pub(crate) use runner::Runner;
pub(crate) use trains::Trains;

use tensor::DType;

/// A dense row-major tensor in a GPU's memory, which its maker owns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceTensor {
    address: u64,
    dtype: DType,
    shape: Vec<usize>,
}

impl DeviceTensor {
    /// `address` is a device pointer, at a multiple of 16.
    pub fn new(address: u64, dtype: DType, shape: &[usize]) -> Self {
        Self { address, dtype, shape: shape.into() }
    }

    /// The device pointer to the first element.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }
}

/// Room for an output in a GPU's memory, which its maker owns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceMemory {
    address: u64,
    bytes: usize,
}

impl DeviceMemory {
    /// `address` is a device pointer, at a multiple of 16. There may be more `bytes` than the output needs.
    pub fn new(address: u64, bytes: usize) -> Self {
        Self { address, bytes }
    }

    /// The device pointer to the first byte.
    pub fn address(&self) -> u64 {
        self.address
    }
}

/// Gives room for the output at this position, of this type and shape.
pub type Allocate<'a> = &'a mut dyn FnMut(usize, DType, &[usize]) -> tensor::Result<DeviceMemory>;
