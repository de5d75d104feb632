//! The thread that does a context's asynchronous runs, in order.

use crate::bindings::Bindings;
use crate::event::Event;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak, mpsc};
use std::thread::JoinHandle;
use tilewright::{Error, Result};

struct Job {
    bindings: Bindings,
    after: Option<Arc<Event>>,
    done: Arc<Event>,
}

pub struct Queue {
    worker: Option<(mpsc::Sender<Job>, JoinHandle<()>)>,
    is_closing: Arc<AtomicBool>,
    /// The events that the worker may be waiting for.
    awaited: Vec<Weak<Event>>,
    /// The end of the last run. It is weak so that the outputs go with the caller's event.
    last: Weak<Event>,
}

impl Queue {
    pub fn start() -> Result<Self> {
        let ((sender, jobs), is_closing) = (mpsc::channel::<Job>(), Arc::<AtomicBool>::default());
        let closing = is_closing.clone();
        let work = move || jobs.into_iter().for_each(|job| job.run(&closing));
        let thread = std::thread::Builder::new().name("tilewright-queue".into()).spawn(work);
        let thread = thread.map_err(|error| Error::environment(format!("cannot start a thread: {error}")))?;
        Ok(Self { worker: Some((sender, thread)), is_closing, awaited: Vec::new(), last: Weak::new() })
    }

    /// # Safety
    /// What [`Bindings::run`] needs must hold from when `after` happens until the event that is returned does.
    pub unsafe fn push(&mut self, bindings: Bindings, after: Option<Arc<Event>>) -> Result<Arc<Event>> {
        let done = Arc::<Event>::default();
        // Thinning only a full list keeps a long queue linear in time.
        if self.awaited.len() == self.awaited.capacity() {
            self.awaited.retain(|event| event.strong_count() > 0);
        }
        self.awaited.extend(after.iter().map(Arc::downgrade));
        let job = Job { bindings, after, done: done.clone() };
        let sent = self.worker.as_ref().and_then(|(sender, _)| sender.send(job).ok());
        sent.ok_or_else(|| Error::internal("the context's thread has ended"))?;
        self.last = Arc::downgrade(&done);
        Ok(done)
    }

    /// Waits for the runs so far, however they end.
    pub fn finish(&self) {
        if let Some(last) = self.last.upgrade() {
            last.wait(None, || false);
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.is_closing.store(true, Ordering::SeqCst);
        self.awaited.iter().filter_map(Weak::upgrade).for_each(|event| event.wake());
        if let Some((sender, thread)) = self.worker.take() {
            drop(sender);
            thread.join().ok();
        }
    }
}

impl Job {
    fn run(self, is_closing: &AtomicBool) {
        self.done.happen(tilewright::catch_panic(|| {
            match self.after.as_ref().map(|after| after.wait(None, || is_closing.load(Ordering::SeqCst))) {
                Some(None) => Err(Error::invalid("the context was destroyed while the run waited for an event")),
                Some(Some(Err(error))) => Err(failed_before(error)),
                // SAFETY: the caller of `Queue::push` promised it.
                _ => unsafe { self.bindings.run() }.map(Some),
            }
        }));
    }
}

/// A chain of runs says it only once.
fn failed_before(error: Error) -> Error {
    const PLACE: &str = "the event that the run waited for has failed";
    if error.places().next() == Some(PLACE) { error } else { error.within(PLACE) }
}
