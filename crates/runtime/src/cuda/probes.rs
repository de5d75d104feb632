//! Measuring a card: the times of runs and of the launches within one, and its limits.

use super::batch::{Batch, Kind};
use super::driver::{Card, Owned, Status, fetch};
use super::graph::GraphBuilder;
use super::kernels::Function;
use super::memory::{Block, Pinned, address};
use super::work::{Kernel, Work};
use crate::device::Memory;
use crate::{Limits, Timing};
use cudarc::driver::sys;
use std::time::Duration;
use tensor::Result;

const SOURCE: &str = include_str!("probes.ptx");
/// What each thread of the kernel `multiply` does.
const MULTIPLY_FLOPS: f64 = 8192.0 * 8.0 * 2.0;
/// Far more than any L2 cache.
const COPY_BYTES: usize = 256 << 20;
const CALIBRATION_STAMPS: usize = 256;

fn has_dependent_launch(card: &Card) -> bool {
    card.capability >= 90
}

fn load(card: &'static Card, name: &str) -> Result<Function> {
    let plain = SOURCE.lines().filter(|line| !line.contains("griddepcontrol")).collect::<Vec<_>>().join("\n");
    let source = if has_dependent_launch(card) { SOURCE.into() } else { plain.replace("sm_90", "sm_80") };
    Function::load(card, source.as_bytes(), name, 0)
}

fn launch<'a>(function: &Function, blocks: u32, threads: u32, starts_early: bool, pointers: &'a [u64]) -> Work<'a> {
    let (function, maps) = (function.handle, Vec::new());
    Work::Kernel(Kernel { function, blocks, threads, shared_bytes: 0, starts_early, pointers, maps, scalars: &[] })
}

/// Times the launches of a graph where they stand, with the caches as a real run leaves them.
///
/// An event would keep a kernel from starting before the last has ended, and is too coarse for a few microseconds. So
/// each node is followed by a stamp, a one-thread kernel that reads the clock, and the stamp's own cost is taken off.
/// The card must have been entered.
pub(super) struct Stopwatch {
    card: &'static Card,
    function: Function,
    /// A time for each of a batch's nodes, of which the stamps write theirs.
    slots: Block,
    copy: Pinned,
    /// The nanoseconds that a stamp adds to a chain of kernels.
    cost: u64,
    /// The position in the timings, and the node, of each of the batch's launches.
    launches: Vec<(usize, usize)>,
    /// The nanoseconds of the run's earlier batches.
    elapsed: u64,
}

impl Stopwatch {
    /// For batches of up to `nodes` nodes.
    pub fn new(card: &'static Card, nodes: usize) -> Result<Self> {
        let (function, slots) = (load(card, "stamp")?, Block::new(card, nodes.max(CALIBRATION_STAMPS) * 8)?);
        let mut watch = Self { card, function, slots, copy: Pinned::default(), cost: 0, launches: vec![], elapsed: 0 };
        let (mut chain, stream) = (GraphBuilder::new(card)?, card.stream()?);
        // SAFETY: each stamp has a slot, and `times` waits for them.
        let times = unsafe {
            for node in 0..CALIBRATION_STAMPS {
                chain.add(&watch.stamp(&[watch.slot(node)]), node.checked_sub(1).as_slice())?;
            }
            let chain = chain.finish()?;
            (0..3).try_for_each(|_| chain.launch(stream.handle))?;
            watch.times(CALIBRATION_STAMPS, stream.handle)?
        };
        watch.cost = times[CALIBRATION_STAMPS - 1].saturating_sub(times[0]) / (CALIBRATION_STAMPS as u64 - 1);
        Ok(watch)
    }

    /// Starts a run.
    pub fn reset(&mut self) {
        self.launches.clear();
        self.elapsed = 0;
    }

    fn slot(&self, node: usize) -> u64 {
        address(self.slots.span()) + 8 * node as u64
    }

    pub fn stamp<'a>(&self, slot: &'a [u64]) -> Work<'a> {
        launch(&self.function, 1, 1, has_dependent_launch(self.card), slot)
    }

    /// Adds a node with its stamp. The batch's first node is the stamp that all others follow.
    pub fn push(
        &mut self,
        batch: &mut Batch,
        step: usize,
        kind: Kind,
        words: impl IntoIterator<Item = u64>,
        after: &[usize],
        timing: Option<usize>,
    ) {
        if batch.len() == 0 {
            batch.push(step, Kind::Stamp, [self.slot(0)], &[]);
        }
        let node = batch.len();
        batch.push(step, kind, words, if after.is_empty() { &[0] } else { after });
        batch.push(step, Kind::Stamp, [self.slot(node + 1)], &[node]);
        self.launches.extend(timing.map(|timing| (timing, node)));
    }

    /// Waits for a batch that was submitted, and fills in the times of its launches.
    ///
    /// # Safety
    /// The stream must be valid.
    pub unsafe fn collect(&mut self, batch: &Batch, stream: sys::CUstream, timings: &mut [Timing]) -> Result<()> {
        // SAFETY: the caller promised it.
        let times = unsafe { self.times(batch.len(), stream) }?;
        // When each stamp would have been written, were the stamps free; and the same for each node's start.
        let mut ideal = vec![self.elapsed; batch.len()];
        for node in (1..batch.len()).step_by(2) {
            let latest = |times: &[u64]| batch.node(node).after.iter().map(|&at| times[at]).max().unwrap_or_default();
            ideal[node] = latest(&ideal);
            ideal[node + 1] = ideal[node] + times[node + 1].saturating_sub(latest(&times) + self.cost);
        }
        for (timing, node) in self.launches.drain(..) {
            timings[timing].start = Duration::from_nanos(ideal[node]);
            timings[timing].duration = Duration::from_nanos(ideal[node + 1] - ideal[node]);
        }
        self.elapsed = ideal.into_iter().fold(self.elapsed, u64::max);
        Ok(())
    }

    /// # Safety
    /// The stream must be valid.
    unsafe fn times(&mut self, nodes: usize, stream: sys::CUstream) -> Result<Vec<u64>> {
        // SAFETY: the slots are ours, and each download is waited for here.
        unsafe {
            self.copy.download(self.card, self.slots.span().part(0, nodes * 8)?, stream)?;
            sys::cuStreamSynchronize(stream).or_cannot("run the engine's kernels")?;
            Ok(self.copy.downloaded(nodes * 8).as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
        }
    }
}

/// Times `runs` calls of `submit` by the card's clock. The host does not wait between them.
///
/// # Safety
/// The stream must be valid.
pub(super) unsafe fn time_on(
    card: &'static Card,
    stream: sys::CUstream,
    runs: usize,
    mut submit: impl FnMut() -> Result<()>,
) -> Result<Vec<Duration>> {
    const TIMING: &str = "time the device";
    let events = (0..=runs).map(|_| card.event(sys::CUevent_flags::CU_EVENT_DEFAULT)).collect::<Result<Vec<_>>>()?;
    // SAFETY: the events are ours, and the caller vouches for the stream.
    unsafe {
        // The run before the first event keeps the card busy while the host submits the next.
        for event in &events {
            submit()?;
            sys::cuEventRecord(event.handle, stream).or_cannot(TIMING)?;
        }
        sys::cuStreamSynchronize(stream).or_cannot("run the engine's kernels")?;
        let between = |pair: &[Owned<_>]| {
            let ms = fetch(TIMING, |ms| sys::cuEventElapsedTime(ms, pair[0].handle, pair[1].handle))?;
            Ok(Duration::from_secs_f64(f64::from(ms.max(0.0)) / 1e3))
        };
        events.windows(2).map(between).collect()
    }
}

/// The `f32` arithmetic without tensor cores, and the bytes that a copy reads and writes.
pub(crate) fn measure_limits(card: &'static Card) -> Result<Limits> {
    const THREADS: u32 = 256;
    let _current = card.enter()?;
    let (multiply, stream, memory) = (load(card, "multiply")?, card.stream()?, Block::new(card, 2 * COPY_BYTES)?);
    let (start, blocks) = ([address(memory.span())], card.multiprocessors * card.threads / THREADS * 4);
    let median_seconds = |work: Work| -> Result<f64> {
        // SAFETY: the work stays within `memory`, and `time_on` waits for it.
        let mut times = unsafe { time_on(card, stream.handle, 5, || work.submit(stream.handle)) }?;
        times.sort();
        Ok(times[times.len() / 2].as_secs_f64())
    };
    let copy = Work::Copy { from: start[0], to: start[0] + COPY_BYTES as u64, bytes: COPY_BYTES };
    Ok(Limits {
        flops_per_second: f64::from(blocks * THREADS) * MULTIPLY_FLOPS
            / median_seconds(launch(&multiply, blocks, THREADS, false, &start))?,
        bytes_per_second: 2.0 * COPY_BYTES as f64 / median_seconds(copy)?,
    })
}
