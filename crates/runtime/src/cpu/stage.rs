//! A stage's launches, which wait for its last so that each group can have a thread of its own.

use super::launch::{Running, Scratch};
use super::pool::{Tasks, Team, lock};
use crate::Timing;
use crate::device::Call;
use crate::program::Member;
use plan::{CpuKernel, Launch, Stage};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use tensor::Result;

struct Entry {
    running: Running,
    launch: *const Launch,
    /// Its start and its end, in a timed run.
    times: Mutex<[Duration; 2]>,
}

/// Its room is kept between runs, so that a run allocates nothing.
#[derive(Default)]
pub(super) struct Pending {
    entries: Vec<Entry>,
    /// The first entry of each group.
    starts: Vec<usize>,
    most_tasks: u64,
    began: Option<Instant>,
}

// SAFETY: other threads use only an entry's `running` and `times`, which are `Sync`.
unsafe impl Sync for Pending {}

impl Pending {
    pub fn clear(&mut self) {
        self.entries.clear();
        self.starts.clear();
    }

    pub fn push(&mut self, launch: &Launch, kernel: CpuKernel, call: &Call, member: Member) -> Result<()> {
        self.starts.extend(member.starts_group.then_some(self.entries.len()));
        self.entries.push(Entry { running: Running::new(launch, kernel, call)?, launch, times: Mutex::default() });
        self.most_tasks = member.most_tasks;
        Ok(())
    }

    /// Runs what was pushed. In a timed run, that fills in the last of the timings.
    ///
    /// # Safety
    /// Each launch and call must still be valid, and meet the conditions of [`super::launch::run`].
    pub unsafe fn run(
        &mut self,
        scratch: &mut Scratch,
        team: &mut Team,
        timings: Option<(&mut [Timing], Instant)>,
    ) -> Result<()> {
        let bytes = self.entries.iter().map(|entry| entry.running.scratch_bytes).max().unwrap_or(0);
        self.entries.iter_mut().try_for_each(|entry| entry.running.take_scratch(scratch, bytes))?;
        self.began = timings.as_ref().map(|&(_, began)| began);
        let tasks = self.entries.iter().map(|entry| u64::from(entry.running.tasks)).max().unwrap_or(0);
        if tasks <= self.most_tasks && Stage::suits(self.starts.len(), tasks, team.most_threads()) {
            team.run(self, self.starts.len() as u32);
        } else {
            self.in_turn(&self.entries, |running| team.run(running, running.tasks));
        }
        let slots = timings.into_iter().flat_map(|(timings, _)| timings.iter_mut().rev());
        for (timing, entry) in slots.zip(self.entries.iter().rev()) {
            let [start, end] = *lock(&entry.times);
            (timing.start, timing.duration) = (start, end - start);
        }
        // SAFETY: the caller vouches for the launches.
        let verdict = self.entries.iter().try_for_each(|entry| entry.running.verdict(unsafe { &*entry.launch }));
        self.clear();
        verdict
    }

    /// Stops at a launch that fails, since the next may trust its results.
    fn in_turn(&self, entries: &[Entry], mut run: impl FnMut(&Running)) {
        for entry in entries {
            let start = self.began.map(|began| (began, began.elapsed()));
            run(&entry.running);
            start.inspect(|&(began, start)| *lock(&entry.times) = [start, began.elapsed()]);
            if entry.running.has_failed() {
                break;
            }
        }
    }
}

/// A task is a group.
impl Tasks for Pending {
    fn begin(&self, _: usize) {}

    fn run(&self, thread: usize, group: u32) {
        let end = self.starts.get(group as usize + 1).copied().unwrap_or(self.entries.len());
        self.in_turn(&self.entries[self.starts[group as usize]..end], |running| {
            running.begin(thread);
            (0..running.tasks).for_each(|task| running.run(thread, task));
        });
    }
}
