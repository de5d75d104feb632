//! How fast a device can go.

use super::driver::{Dispatch, Driver, Image, Part, Queue, time_on};
use super::memory::AddressSpace;
use crate::Limits;
use tensor::Result;

/// More than most caches hold, and what every device can allocate and bind.
const COPY_BYTES: usize = 128 << 20;
const COPIES_AT_ONCE: usize = 16;
const THREADS: u32 = 256;
/// What a thread of a probe does: 512 rounds of 16 multiply-adds.
const PROBE_FLOPS: f64 = 512.0 * 16.0 * 2.0;
/// A probe grows until it takes this long, so that it suits a CPU and the largest card.
const PROBE_SECONDS: f64 = 2e-3;

fn median_seconds<D: Driver>(queue: &mut D::Queue, submit: impl FnMut(&mut D::Queue) -> Result<()>) -> Result<f64> {
    let mut times = time_on::<D, _>(queue, |queue| queue, 3, submit)?;
    times.sort();
    Ok(times[times.len() / 2].as_secs_f64().max(1e-9))
}

/// The bytes that `copy` reads and writes in a second.
pub(super) fn bandwidth<D: Driver>(
    device: &'static D,
    mut copy: impl FnMut(&mut D::Queue, [Part<D::Buffer>; 2]) -> Result<()>,
) -> Result<f64> {
    let mut memory = AddressSpace::new(device);
    let (from, to) = (memory.allocate(COPY_BYTES)?, memory.allocate(COPY_BYTES)?);
    let mut queue = device.queue()?;
    let mut time = |copies: usize| {
        let submit = |queue: &mut D::Queue| {
            (0..copies).try_for_each(|_| copy(queue, [memory.part(from.0)?, memory.part(to.0)?]))
        };
        median_seconds::<D>(&mut queue, submit).map(|seconds| seconds / copies as f64)
    };
    // A card makes one copy sooner than the host submits the next.
    let once = time(1)?;
    let seconds = if once < PROBE_SECONDS { time(COPIES_AT_ONCE)? } else { once };
    Ok(2.0 * COPY_BYTES as f64 / seconds)
}

/// Times the kernels of `source`: `multiply`, whose buffer has a word for each thread of a block, and `copy`, in
/// which each thread takes 16 bytes from one buffer to another. A queue's own copies may be several times slower.
pub(super) fn probe<D: Driver>(device: &'static D, source: &str) -> Result<Limits> {
    let load = |name, buffers| {
        device.load(&[Image { bytes: source.as_bytes(), name, title: name, buffers, has_checks: false }])
    };
    let launch = |queue: &mut D::Queue, kernel: &D::Kernel, blocks, buffers: &[Part<D::Buffer>]| {
        // SAFETY: these are the probe's arguments, and timing waits for it.
        unsafe { queue.launch(Dispatch { kernel, blocks, threads: THREADS, buffers, dims: &[], status: None, tag: 0 }) }
    };
    let (multiply, copy) = (load("multiply", 1)?, load("copy", 2)?);
    let bytes_per_second =
        bandwidth(device, |queue, parts| launch(queue, &copy[0], COPY_BYTES as u32 / 16 / THREADS, &parts))?;
    let mut memory = AddressSpace::new(device);
    let results = memory.allocate(4 * THREADS as usize)?;
    let (buffers, mut queue, mut blocks) = (&[memory.part(results.0)?], device.queue()?, 8);
    loop {
        let seconds = median_seconds::<D>(&mut queue, |queue| launch(queue, &multiply[0], blocks, buffers))?;
        if seconds >= PROBE_SECONDS || blocks >= 1 << 15 {
            return Ok(Limits {
                flops_per_second: f64::from(blocks * THREADS) * PROBE_FLOPS / seconds,
                bytes_per_second,
            });
        }
        blocks *= 4;
    }
}
