//! The threads that share a launch's tasks.
//!
//! A run leases workers from a [`Pool`] as a [`Team`], and its own thread works too. Concurrent runs divide the
//! workers between them, so the threads at work number no more than the pool's size or the callers.

mod job;
mod share;
mod worker;

pub(crate) use job::Tasks;
pub(crate) use share::MAX_TASKS;

use job::Job;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use tensor::{Error, Result};
use worker::Worker;

/// The most threads that an engine runs on.
pub const MAX_THREADS: usize = 1024;

/// Has a pair of cache lines to itself, since CPUs fetch lines in pairs.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

/// For data that is valid at every moment, so that a panic elsewhere cannot have spoilt it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) struct Pool {
    threads: usize,
    /// A stack, so that successive runs get the same workers in the same order and find their caches warm.
    idle: Mutex<Vec<Arc<Worker>>>,
    runs: Padded<AtomicUsize>,
}

impl Pool {
    /// The process's pool of this size. Engines share it, so that one's spinning workers do not slow the next.
    pub fn shared(threads: usize) -> Result<Arc<Self>> {
        static POOLS: Mutex<Vec<Weak<Pool>>> = Mutex::new(Vec::new());
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(Error::invalid(format!("cannot run on {threads} threads"))
                .help(format!("choose from 1 to {MAX_THREADS}")));
        }
        let mut pools = lock(&POOLS);
        pools.retain(|pool| pool.strong_count() > 0);
        if let Some(pool) = pools.iter().filter_map(Weak::upgrade).find(|pool| pool.threads == threads) {
            return Ok(pool);
        }
        let pool = Arc::new(Self::new(threads)?);
        pools.push(Arc::downgrade(&pool));
        Ok(pool)
    }

    fn new(threads: usize) -> Result<Self> {
        let pool = Self { threads, idle: Mutex::default(), runs: Padded::default() };
        for _ in 1..threads {
            let worker = Worker::spawn().map_err(|error| {
                Error::environment(format!("cannot start {threads} threads: {error}")).help("ask for fewer threads")
            })?;
            lock(&pool.idle).push(worker);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.threads
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        lock(&self.idle).iter().for_each(|worker| worker.stop());
    }
}

/// Room for a [`Team`]'s workers, kept between runs so that a run allocates nothing.
#[derive(Default)]
pub(crate) struct Roster(Vec<Arc<Worker>>);

/// The threads of one run.
pub(crate) struct Team<'a> {
    pool: &'a Pool,
    workers: &'a mut Vec<Arc<Worker>>,
}

impl<'a> Team<'a> {
    pub fn new(pool: &'a Pool, roster: &'a mut Roster) -> Self {
        roster.0.reserve(pool.threads - 1);
        pool.runs.0.fetch_add(1, Ordering::Relaxed);
        Self { pool, workers: &mut roster.0 }
    }

    pub fn most_threads(&self) -> usize {
        self.pool.threads
    }

    /// Runs tasks `0..count` and returns when all have finished.
    pub fn run(&mut self, tasks: &dyn Tasks, count: u32) {
        if count > 1 {
            self.resize((self.pool.threads / self.pool.runs.0.load(Ordering::Relaxed)).saturating_sub(1));
        }
        let helpers = &self.workers[..self.workers.len().min(count.saturating_sub(1) as usize)];
        if helpers.is_empty() {
            tasks.begin(0);
            (0..count).for_each(|task| tasks.run(0, task));
        } else {
            Job::run(tasks, count, helpers);
        }
    }

    fn resize(&mut self, wanted: usize) {
        if self.workers.len() != wanted {
            let mut idle = lock(&self.pool.idle);
            idle.extend(self.workers.drain(wanted.min(self.workers.len())..).rev());
            let missing = wanted - self.workers.len();
            self.workers.extend(std::iter::from_fn(|| idle.pop()).take(missing));
        }
    }
}

impl Drop for Team<'_> {
    fn drop(&mut self) {
        self.resize(0);
        self.pool.runs.0.fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests;
