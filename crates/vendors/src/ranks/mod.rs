//! Exchanges between the ranks of a sharded model: through MPI on the CPU, and through NCCL on NVIDIA's GPUs.

mod launcher;
mod mpi;
mod nccl;
mod on_host;
mod world;

pub use launcher::{Launched, launched};
use offload::{Collective, Library, Operation, Pattern};
use std::sync::Arc;
use tensor::{DType, Error, Result};
pub use world::{abort, gather, join, leave, place};

pub(crate) fn libraries() -> [Arc<dyn Library>; 2] {
    [Arc::new(on_host::OnHost), Arc::new(nccl::Nccl)]
}

/// An exchange whose output has room for what this job's ranks send.
#[derive(Clone, Copy)]
struct Message {
    collective: Collective,
    dtype: DType,
    /// From each rank.
    elements: usize,
}

impl Message {
    fn of(pattern: &Pattern) -> Result<Self> {
        if let (Operation::Exchange(exchange), [input], output) =
            (&pattern.operation, &pattern.inputs[..], &pattern.output)
        {
            let (collective, dtype, elements) = (exchange.collective, input.dtype, input.sizes[0]);
            let copies = if collective == Collective::AllGather { place().count } else { 1 };
            if output.dtype == dtype && elements.checked_mul(copies) == Some(output.sizes[0]) {
                return Ok(Self { collective, dtype, elements });
            }
        }
        Err(Error::invalid("the call is no exchange between this job's ranks").help("build the engine again"))
    }

    fn bytes(self) -> usize {
        self.elements * self.dtype.size()
    }
}
