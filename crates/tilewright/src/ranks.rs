//! The processes that run a sharded model together.

use crate::Result;
use vendors::ranks;

/// This process's membership of the job that `mpiexec` started. Without `mpiexec` it is the only rank.
///
/// Each rank loads the same engine, and runs it on the same inputs in the same order, one run at a time. Each gets all
/// of the outputs.
///
/// ```no_run
/// use tilewright::{Engine, Options, Ranks, Tensor};
///
/// # fn main() -> tilewright::Result<()> {
/// let ranks = Ranks::join()?;
/// let engine = Engine::load("model.engine", &Options::default())?;
/// let outputs = engine.run(&[("tokens", Tensor::new(&[1, 3], vec![5_i64, 8, 2])?)])?;
/// if ranks.rank() == 0 {
///     println!("{:?}", outputs[0].shape());
/// }
/// ranks.leave()
/// # }
/// ```
#[derive(Debug)]
#[non_exhaustive]
#[must_use = "`mpiexec` takes a process that does not call `leave` to have failed"]
pub struct Ranks;

impl Ranks {
    /// Loads and starts MPI, and waits for the other ranks.
    pub fn join() -> Result<Self> {
        ranks::join().map(|()| Self)
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        ranks::place().rank
    }

    /// How many ranks the job has.
    pub fn count(&self) -> usize {
        ranks::place().count
    }

    /// Waits until all ranks have finished, and ends MPI for good. After an error, exit without it: the others may be
    /// waiting in a run, and `mpiexec` then ends them.
    pub fn leave(self) -> Result<()> {
        ranks::leave()
    }
}
