//! Calling a CPU kernel.

use super::memory::Block;
use super::pool::{MAX_TASKS, Tasks, Team, lock};
use crate::device::{Call, failed_check};
use plan::{CpuKernel, Grid, Launch, SCRATCH_HEADER};
use std::sync::Mutex;
use tensor::{Error, Result};

/// A stretch of memory for each thread.
pub(crate) struct Scratch {
    block: Block,
    threads: usize,
    /// Only grows, so that a thread finds its stretch in its own cache.
    stride: usize,
}

impl Scratch {
    pub fn new(threads: usize) -> Self {
        Self { block: Block::default(), threads, stride: 0 }
    }

    fn reserve(&mut self, bytes: usize) -> Result<()> {
        /// Prefetchers stop at the end of a page, so they do not take lines from a neighbouring thread.
        const PAGE: usize = 4096;
        if bytes > self.stride {
            let stride = bytes.next_multiple_of(PAGE);
            self.stride = 0;
            self.block.reserve(stride.saturating_mul(self.threads))?;
            self.stride = stride;
        }
        Ok(())
    }
}

/// # Safety
/// `kernel` must be the launch's, and `call` hold its sizes and its placed buffers.
/// `scratch` must be for at least as many threads as the team's pool has.
pub unsafe fn run(
    launch: &Launch,
    kernel: CpuKernel,
    call: &Call,
    scratch: &mut Scratch,
    team: &mut Team,
) -> Result<()> {
    let mut running = Running::new(launch, kernel, call)?;
    running.take_scratch(scratch, running.scratch_bytes)?;
    team.run(&running, running.tasks);
    running.verdict(launch)
}

#[derive(Clone, Copy)]
struct Failure {
    task: u32,
    status: i32,
    value: i64,
}

/// Holds all that a worker needs directly, since each step through a pointer would be a cache miss for it.
pub(super) struct Running {
    kernel: CpuKernel,
    pointers: *const *mut u8,
    dims: *const i64,
    scratch: *mut u8,
    stride: usize,
    /// That of the first task that failed, so that the message does not depend on timing.
    failure: Mutex<Option<Failure>>,
    pub tasks: u32,
    pub scratch_bytes: usize,
}

// SAFETY: a launch's tasks write disjoint parts of its buffers, and each thread has its own scratch memory.
unsafe impl Sync for Running {}

impl Running {
    /// It may run once it has scratch memory, under the conditions of [`run`].
    pub fn new(launch: &Launch, kernel: CpuKernel, call: &Call) -> Result<Self> {
        let (Grid::Cpu { .. }, &[tasks, scratch_bytes]) = (&launch.grid, &call.grid[..]) else {
            return Err(Error::invalid("the engine has CPU code for a GPU launch"));
        };
        let tasks = tasks.try_into().map_err(|_| {
            Error::unsupported(format!("a kernel would have more than {MAX_TASKS} tasks")).help("use smaller inputs")
        })?;
        let (pointers, dims, failure) = (call.pointers.as_ptr(), call.dims.as_ptr(), Mutex::new(None));
        Ok(Self { kernel, pointers, dims, scratch: std::ptr::null_mut(), stride: 0, failure, tasks, scratch_bytes })
    }

    /// The memory moves if a later call asks for more `bytes`.
    pub fn take_scratch(&mut self, scratch: &mut Scratch, bytes: usize) -> Result<()> {
        scratch.reserve(bytes.max(SCRATCH_HEADER))?;
        (self.scratch, self.stride) = (scratch.block.start(), scratch.stride);
        Ok(())
    }

    pub fn has_failed(&self) -> bool {
        lock(&self.failure).is_some()
    }

    pub fn verdict(&self, launch: &Launch) -> Result<()> {
        lock(&self.failure).map_or(Ok(()), |failure| Err(failed_check(launch, failure.status as usize, failure.value)))
    }

    fn scratch(&self, thread: usize) -> *mut u8 {
        self.scratch.wrapping_add(thread * self.stride)
    }
}

impl Tasks for Running {
    fn begin(&self, thread: usize) {
        // SAFETY: the thread's stretch is its own, and at least as long as the header.
        unsafe { self.scratch(thread).write_bytes(0, SCRATCH_HEADER) };
    }

    fn run(&self, thread: usize, task: u32) {
        // SAFETY: the caller of `run` vouches for the arguments. A kernel stays within the sizes that the plan
        // gives its buffers, and checks indices that come from data itself.
        let status = unsafe { (self.kernel)(self.pointers, self.dims, task.into(), self.scratch(thread)) };
        if status != 0 {
            // SAFETY: the header is initialised and aligned.
            let value = unsafe { self.scratch(thread).cast::<i64>().read() };
            let mut first = lock(&self.failure);
            if first.is_none_or(|first| task < first.task) {
                *first = Some(Failure { task, status, value });
            }
            // The next task must not trust what this one left half done.
            self.begin(thread);
        }
    }
}
