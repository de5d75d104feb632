//! The machines that share the timing of one job. It goes on without one that is lost, as long as another is left.

use plan::EngineFile;
use runtime::Engine;
use runtime::remote::{CRASHED, LOST};
use std::sync::atomic::{AtomicBool, Ordering};
use tensor::{Error, Result};

pub struct Machines<'a> {
    /// Loads an engine on the machine of that number.
    load: &'a (dyn Fn(usize, EngineFile) -> Result<Engine> + Sync),
    /// Is told of each setback that the job survives.
    warn: &'a (dyn Fn(&str) + Sync),
    are_lost: Vec<AtomicBool>,
}

/// Why some work on a machine was not done.
pub(crate) enum Setback {
    /// The work is to be done on another.
    Lost,
    /// An engine crashed or hung, which would happen anywhere.
    Crashed(Error),
}

impl<'a> Machines<'a> {
    pub fn new(
        count: usize,
        load: &'a (dyn Fn(usize, EngineFile) -> Result<Engine> + Sync),
        warn: &'a (dyn Fn(&str) + Sync),
    ) -> Self {
        Self { load, warn, are_lost: (0..count).map(|_| AtomicBool::new(false)).collect() }
    }

    pub(crate) fn count(&self) -> usize {
        self.are_lost.len()
    }

    pub(crate) fn is_left(&self, machine: usize) -> bool {
        !self.are_lost[machine].load(Ordering::SeqCst)
    }

    pub(crate) fn left(&self) -> impl Iterator<Item = usize> {
        (0..self.count()).filter(|&machine| self.is_left(machine))
    }

    pub(crate) fn load(&self, machine: usize, file: EngineFile) -> Result<Engine> {
        (self.load)(machine, file)
    }

    /// Sorts out what came of some work on a machine. Losing the last one is an error.
    pub(crate) fn judge<T>(&self, machine: usize, outcome: Result<T>) -> Result<Result<T, Setback>> {
        match outcome {
            Err(error) if error.code() == Some(CRASHED) => Ok(Err(Setback::Crashed(error))),
            Err(error) if error.code() == Some(LOST) => {
                self.are_lost[machine].store(true, Ordering::SeqCst);
                self.left().next().ok_or_else(|| error.clone())?;
                self.warn("tuning goes on without a machine", &error);
                Ok(Err(Setback::Lost))
            }
            outcome => outcome.map(Ok),
        }
    }

    /// Does work whose timings must all come from one machine. The inner error is that of a crash.
    pub(crate) fn on_one<T>(&self, mut work: impl FnMut(usize) -> Result<T>) -> Result<Result<T>> {
        for machine in self.left() {
            match self.judge(machine, work(machine))? {
                Ok(result) => return Ok(Ok(result)),
                Err(Setback::Crashed(error)) => return Ok(Err(error)),
                Err(Setback::Lost) => {}
            }
        }
        Err(Error::internal("no machine is left to tune on"))
    }

    pub(crate) fn warn(&self, consequence: &str, cause: &Error) {
        let cause: Vec<_> = cause.places().chain([cause.message()]).collect();
        (self.warn)(&format!("{consequence}: {}", cause.join(": ")));
    }
}
