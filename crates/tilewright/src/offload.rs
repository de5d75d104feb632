//! Lets outside libraries compute a model's products, convolutions and attentions.
//!
//! Put a [`Library`] in [`Options::libraries`](crate::Options::libraries), both to build an engine and to load it.
//! Loading finds the vendors' libraries by itself. `examples/accelerator` implements a library.

use crate::Target;
pub use ::offload::{Activation, Call, Claim, Device, Library, Operand, Operation, Pattern, Routine, Window};
use std::sync::Arc;

/// `onednn` and `openblas` for the CPU, or `cublaslt` and `cudnn` for CUDA. [`Library::open`] says whether one is installed.
pub fn vendors(target: Target) -> Vec<Arc<dyn Library>> {
    match target {
        Target::Cpu => vendors::for_cpu(),
        Target::Cuda => vendors::for_cuda(),
        Target::Hip | Target::OpenCl | Target::WebGpu => Vec::new(),
    }
}
