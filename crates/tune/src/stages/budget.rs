//! The time that a search may take.

use compile::{Cache, Progress};
use std::fs::File;
use std::time::{Duration, Instant};
use tensor::Result;

/// The transitions that a piece may have, for each second of the budget and divided among the model's units.
const TRANSITIONS_RATE: f64 = 2e6;
const TRANSITIONS: std::ops::RangeInclusive<f64> = 2500.0..=100_000.0;
/// More time would find nothing more, and could overflow the clock.
const LONGEST: Duration = Duration::from_secs(1 << 20);

/// The end of the first of `parts` equal parts of the time until `deadline`.
pub(super) fn share(deadline: Instant, parts: usize) -> Instant {
    let now = Instant::now();
    now + deadline.saturating_duration_since(now) / parts.try_into().unwrap_or(u32::MAX)
}

pub(super) struct Budget {
    began: Instant,
    length: Duration,
    /// What a build takes when most of its kernels are in the cache.
    pub build: Duration,
}

impl Budget {
    pub fn new(length: Duration) -> Self {
        Self { began: Instant::now(), length: length.min(LONGEST), build: Duration::ZERO }
    }

    pub fn spent(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn progress(&self) -> Progress {
        let [done, total] = [self.spent().min(self.length), self.length].map(|time| time.as_millis() as usize);
        Progress::partway("scheduling", done, total)
    }

    /// When there is just the time left for so many builds.
    pub fn before_builds(&self, builds: u32) -> Instant {
        self.began + self.length.saturating_sub(self.build * builds)
    }

    pub fn allows_builds(&self, builds: u32) -> bool {
        Instant::now() < self.before_builds(builds)
    }

    pub fn most_transitions(&self, units: usize) -> u64 {
        (self.length.as_secs_f64() * TRANSITIONS_RATE / units.max(1) as f64)
            .clamp(*TRANSITIONS.start(), *TRANSITIONS.end()) as u64
    }

    /// Waits until no other search of this cache is measuring, which costs none of the budget.
    pub fn take_turn(&mut self, cache: &Cache) -> Result<File> {
        let asked = Instant::now();
        let turn = cache.lock_for_timing()?;
        self.began += asked.elapsed();
        Ok(turn)
    }
}
