//! The bounded queue before a model's thread.

use crate::refusal::{Refusal, Reply};
use prometheus_client::metrics::gauge::Gauge;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use tensor::{Error, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Kernels keep their tiles on the stack.
const STACK_BYTES: usize = 8 << 20;

pub struct Queue<Job> {
    /// It comes first, so that the thread finds the queue closed before it is waited for.
    jobs: Sender<Job>,
    _thread: Joined,
    places: Arc<Semaphore>,
    pending: Gauge,
}

struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        self.0.take().map(JoinHandle::join);
    }
}

/// A job holds its place until it is done.
pub struct Place {
    _permit: OwnedSemaphorePermit,
    pending: Gauge,
}

impl Drop for Place {
    fn drop(&mut self) {
        self.pending.dec();
    }
}

impl<Job: Send + 'static> Queue<Job> {
    pub fn start(length: usize, pending: Gauge, work: impl FnOnce(Receiver<Job>) + Send + 'static) -> Result<Self> {
        let (jobs, receiver) = mpsc::channel();
        let thread = thread::Builder::new().name("model".into()).stack_size(STACK_BYTES).spawn(|| work(receiver));
        let thread = thread.map_err(|error| Error::environment(format!("cannot start a thread: {error}")))?;
        Ok(Self { jobs, _thread: Joined(Some(thread)), places: Semaphore::new(length).into(), pending })
    }

    pub fn place(&self) -> Reply<Place> {
        let permit = self.places.clone().try_acquire_owned();
        let permit = permit.map_err(|_| Refusal::new(429, "the model's queue is full; try again later"))?;
        self.pending.inc();
        Ok(Place { _permit: permit, pending: self.pending.clone() })
    }

    pub fn send(&self, job: Job) -> Reply<()> {
        self.jobs.send(job).map_err(|_| Refusal::lost())
    }
}
