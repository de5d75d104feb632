//! A command that the ranks of a sharded model carry out together. Only the first prints and writes files.

use crate::{Failure, Outcome};
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use tensor::Result;
use vendors::ranks;

/// An error is usually that of all ranks. The others leave the first so long to report it and end the job.
const GRACE: Duration = Duration::from_secs(3);

/// Other commands take no notice of `mpiexec`.
static IS_SHARED: AtomicBool = AtomicBool::new(false);

pub fn together(command: impl FnOnce() -> Outcome) -> Outcome {
    IS_SHARED.store(true, Ordering::Relaxed);
    // MPI can end the job only once it has started. A lone rank starts it if its model turns out to be sharded.
    if several().is_some() {
        ranks::join()?;
    }
    match command() {
        Ok(()) | Err(Failure::OutputClosed) => Ok(ranks::leave()?),
        failure => failure,
    }
}

/// The number of ranks, if there are several.
pub fn several() -> Option<usize> {
    IS_SHARED.load(Ordering::Relaxed).then(|| ranks::place().count).filter(|&count| count > 1)
}

pub fn is_silent() -> bool {
    several().is_some() && ranks::place().rank > 0
}

/// The first rank's answer, so that all take the same way where clocks decide.
pub fn agree(answer: bool) -> Result<bool> {
    if several().is_some() { Ok(ranks::gather([answer.into()])?[0] == [1]) } else { Ok(answer) }
}

/// Prints an error, and ends the other ranks, which may be waiting for this one.
pub fn fail(status: u8, message: &str) {
    let mut place = String::new();
    if is_silent() {
        std::thread::sleep(GRACE);
        place = format!("rank {}: ", ranks::place().rank);
    }
    std::io::stderr().write_all(format!("error: {place}{message}\n").as_bytes()).ok();
    if several().is_some() {
        ranks::abort(status);
    }
}
