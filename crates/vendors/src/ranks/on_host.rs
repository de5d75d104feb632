//! Exchanges of the host's memory, through MPI.

use super::{Message, world};
use offload::{Call, Claim, Collective, Library, Pattern, Routine};
use tensor::Result;

pub(super) struct OnHost;

impl Library for OnHost {
    fn name(&self) -> &str {
        "mpi"
    }

    fn claim(&self, _: &Pattern) -> Option<Claim> {
        None
    }

    unsafe fn prepare(&self, pattern: &Pattern, _: &Call) -> Result<Box<dyn Routine>> {
        Ok(Box::new(Prepared(Message::of(pattern)?)))
    }
}

struct Prepared(Message);

impl Routine for Prepared {
    unsafe fn run(&mut self, call: &Call) -> Result<()> {
        let (message, from, to) = (self.0, call.inputs[0], call.output);
        // SAFETY: the caller vouches for the pattern's memory, whose sizes are the message's.
        world::with_mpi(|mpi| unsafe {
            match (mpi, message.collective) {
                (Some(mpi), Collective::AllReduce) => mpi.all_reduce(from, to, message.elements, message.dtype),
                (Some(mpi), Collective::AllGather) => mpi.all_gather(from, to, message.bytes()),
                // A lone process gets what it sent.
                (None, _) => {
                    to.copy_from_nonoverlapping(from, message.bytes());
                    Ok(())
                }
            }
        })
    }
}
