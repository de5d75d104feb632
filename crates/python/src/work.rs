//! Doing work without the interpreter's lock.

use crate::errors::raise;
use pyo3::prelude::*;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;
use tilewright::{Error, Progress, Result, catch_panic};

const SIGNAL_INTERVAL: Duration = Duration::from_millis(20);
/// The importer and the passes recurse as deeply as on a main thread.
const STACK_BYTES: usize = 32 << 20;

/// Take it only without the interpreter's lock, or for a moment, since its holder may call Python.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For short work. Signals wait for its end.
pub fn detached<T: Send>(py: Python, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    py.detach(|| catch_panic(work).map_err(raise))
}

/// What ends a build early.
#[derive(Clone, Default)]
pub struct Interrupt {
    pub stop: Arc<AtomicBool>,
    exception: Arc<Mutex<Option<PyErr>>>,
}

impl Interrupt {
    /// The first exception is the one that is raised.
    fn stop_with(&self, exception: PyErr) {
        let mut first = lock(&self.exception);
        if first.is_none() {
            *first = Some(exception);
        }
        self.stop.store(true, Ordering::Relaxed);
    }

    /// Passes progress on to the user's function, if there is one.
    pub fn reporter(&self, report: Option<Py<PyAny>>) -> Arc<dyn Fn(Progress) + Send + Sync> {
        let this = self.clone();
        Arc::new(move |Progress { stage, done, total, .. }| {
            if let Some(report) = &report {
                Python::attach(|py| report.call1(py, (stage, done, total)).map_or_else(|e| this.stop_with(e), drop));
            }
            // The hub's client offers no other way out of a download. The next one goes on where this ends.
            if stage == "downloading" && this.stop.load(Ordering::Relaxed) {
                std::panic::resume_unwind(Box::new("the download was stopped"));
            }
        })
    }

    /// Builds on another thread, so that this one can run Python's signal handlers. One that raises stops the build.
    pub fn watch<T: Send>(&self, py: Python, build: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
        let (caller, outcome) = (thread::current(), Mutex::new(None));
        let work = || {
            let result = catch_panic(build).map_err(raise);
            *lock(&outcome) = Some(result);
            caller.unpark();
        };
        let result = py.detach(|| {
            thread::scope(|scope| {
                let spawned = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
                spawned.map_err(|error| raise(Error::environment(format!("cannot start a thread: {error}"))))?;
                loop {
                    thread::park_timeout(SIGNAL_INTERVAL);
                    let result = lock(&outcome).take();
                    // This comes last, because a terminal's Ctrl-C also ends the C compiler and so fails the build.
                    if let Err(exception) = Python::attach(|py| py.check_signals()) {
                        self.stop_with(exception);
                    }
                    if let Some(result) = result {
                        return result;
                    }
                }
            })
        });
        let exception = lock(&self.exception).take();
        exception.map_or(result, Err)
    }
}
