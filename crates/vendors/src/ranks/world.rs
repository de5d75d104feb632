//! The job that this process is a rank of. A process that `mpiexec` did not start is a job of one, and needs no MPI.

use super::launcher::launched;
use super::mpi::Mpi;
use offload::Shard;
use std::sync::{Mutex, MutexGuard, PoisonError};
use tensor::{Error, Result};

enum State {
    Unjoined,
    Joined(Mpi),
    /// MPI cannot start twice.
    Ended(Error),
}

static STATE: Mutex<State> = Mutex::new(State::Unjoined);

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// This process's rank, and the number of ranks.
pub fn place() -> Shard {
    launched().map_or(Shard { rank: 0, count: 1 }, |job| Shard { rank: job.rank, count: job.count })
}

/// Starts MPI if that is still to do. `work` gets none where there was no `mpiexec`.
pub(super) fn with_mpi<T>(work: impl FnOnce(Option<&mut Mpi>) -> Result<T>) -> Result<T> {
    let mut state = state();
    if let State::Unjoined = *state
        && let Some(launched) = launched()
    {
        *state = Mpi::start(launched).map_or_else(State::Ended, State::Joined);
    }
    match &mut *state {
        State::Unjoined => work(None),
        State::Joined(mpi) => work(Some(mpi)),
        State::Ended(error) => Err(error.clone()),
    }
}

/// Waits for the other ranks, the first time.
pub fn join() -> Result<()> {
    with_mpi(|_| Ok(()))
}

/// What each rank gives, in order of rank. All must call it.
pub fn gather<const N: usize>(own: [u8; N]) -> Result<Vec<[u8; N]>> {
    let mut all = vec![own; place().count];
    // SAFETY: there are `N` bytes to send, and room for as many from each rank, whose number MPI has confirmed.
    with_mpi(|mpi| mpi.map_or(Ok(()), |mpi| unsafe { mpi.all_gather(own.as_ptr(), all.as_mut_ptr().cast(), N) }))?;
    Ok(all)
}

/// Waits until all ranks have finished.
pub fn leave() -> Result<()> {
    let mut state = state();
    let left = Error::invalid("this process has left its job").help("leave only after the last run");
    match std::mem::replace(&mut *state, State::Ended(left)) {
        State::Joined(mpi) => mpi.finish(),
        other => {
            *state = other;
            Ok(())
        }
    }
}

/// Ends all ranks with an exit status. It returns only if MPI is not running.
pub fn abort(status: u8) {
    if let State::Joined(mpi) = &mut *state() {
        mpi.abort(status);
    }
}
