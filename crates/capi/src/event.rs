//! Events, which happen once.

use crate::arguments::{create, destroy, give, object, text};
use crate::bindings::Outputs;
use crate::status::{answer, tw_status};
use crate::tensor::tw_tensor;
use std::ffi::c_char;
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use tilewright::{Error, Result};

/// A timeout that never ends.
pub const TW_FOREVER: i64 = -1;

/// Something that happens once: the caller's signal, or the end of an asynchronous run.
pub struct tw_event {
    pub(crate) event: Arc<Event>,
    is_callers: bool,
}

/// Only the end of a run has outputs.
pub type Outcome = Result<Option<Outputs>>;

#[derive(Default)]
pub struct Event {
    outcome: OnceLock<Outcome>,
    lock: Mutex<()>,
    changed: Condvar,
}

impl Event {
    /// Whether it had not happened before.
    pub fn happen(&self, outcome: Outcome) -> bool {
        let is_first = self.outcome.set(outcome).is_ok();
        self.wake();
        is_first
    }

    /// Lets those who wait look at their reason to give up.
    pub fn wake(&self) {
        let _held = self.lock.lock();
        self.changed.notify_all();
    }

    /// Nothing if the deadline passes first, or `gives_up` says so.
    pub fn wait(&self, deadline: Option<Instant>, gives_up: impl Fn() -> bool) -> Option<Result<()>> {
        let held = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        let is_pending = |(): &mut ()| self.outcome.get().is_none() && !gives_up();
        match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
            Some(timeout) => drop(self.changed.wait_timeout_while(held, timeout, is_pending)),
            None => drop(self.changed.wait_while(held, is_pending)),
        }
        self.outcome.get().map(|outcome| outcome.as_ref().map(drop).map_err(Error::clone))
    }
}

impl tw_event {
    pub fn of_run(event: Arc<Event>) -> Self {
        Self { event, is_callers: false }
    }
}

impl Drop for tw_event {
    fn drop(&mut self) {
        if self.is_callers {
            self.event.happen(Err(Error::invalid("an event was destroyed before it was signalled")));
        }
    }
}

/// Makes an event that happens when tw_event_signal is called.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_event_create(event: *mut *mut tw_event) -> tw_status {
    // SAFETY: the caller's pointer.
    unsafe { create(event, "event", || Ok(tw_event { event: Arc::default(), is_callers: true })) }
}

/// Only an event from tw_event_create can be signalled, and only once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_event_signal(event: *const tw_event) -> tw_status {
    // SAFETY: the caller's pointer.
    answer(|| match unsafe { object(event, "event") }? {
        tw_event { is_callers: false, .. } => Err(Error::invalid("the event is that of a run, which signals it")),
        tw_event { event, .. } if event.happen(Ok(None)) => Ok(()),
        _ => Err(Error::invalid("the event has been signalled already").help("make a new one for each use")),
    })
}

/// Waits for at most so many microseconds, which may be 0 or TW_FOREVER. Returns TW_PENDING if the event has not
/// happened by then, and otherwise the status of its run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_event_wait(event: *const tw_event, microseconds: i64) -> tw_status {
    let mut is_pending = false;
    let status = answer(|| {
        let timeout = (microseconds > TW_FOREVER).then(|| Duration::from_micros(microseconds as u64));
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        // SAFETY: the caller's pointer.
        let outcome = unsafe { object(event, "event") }?.event.wait(deadline, || false);
        is_pending = outcome.is_none();
        outcome.unwrap_or_else(|| Err(Error::invalid("the event has not happened yet")))
    });
    if is_pending { tw_status::TW_PENDING } else { status }
}

/// An output of the run that the event has ended. Its shape, and its data unless that is in bound memory, live as long
/// as the event.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_event_output(
    event: *const tw_event,
    name: *const c_char,
    tensor: *mut tw_tensor,
) -> tw_status {
    // SAFETY: the caller's pointers.
    unsafe {
        give(tensor, "tensor", || match object(event, "event")?.event.outcome.get() {
            Some(Ok(Some(outputs))) => outputs.get(text(name, "name")?),
            Some(Ok(None)) => Err(Error::invalid("the event is not that of a run")),
            Some(Err(error)) => Err(error.clone()),
            None => Err(Error::invalid("the event has not happened yet").help("call tw_event_wait first")),
        })
    }
}

/// A run goes on without its event. Runs that wait for an event that was never signalled fail.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_event_destroy(event: *mut tw_event) {
    // SAFETY: the caller's pointer.
    unsafe { destroy(event) }
}
