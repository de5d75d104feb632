//! How fast a device can go.

use super::driver::{Dispatch, Driver, Form, Queue, time_on};
use super::memory::AddressSpace;
use crate::Limits;
use tensor::Result;

/// More than a GPU's caches hold.
const COPY_BYTES: usize = 128 << 20;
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

/// The bytes are those that a copy reads and writes.
pub(super) fn measure<D: Driver>(device: &'static D) -> Result<Limits> {
    let mut memory = AddressSpace::new(device);
    let bytes = COPY_BYTES.min(memory.largest_buffer());
    let (from, to) = (memory.allocate(bytes)?, memory.allocate(bytes)?);
    let seconds =
        median_seconds::<D>(&mut device.queue()?, |queue| queue.copy(memory.part(from.0)?, memory.part(to.0)?))?;
    Ok(Limits { flops_per_second: device.flops_per_second()?, bytes_per_second: 2.0 * bytes as f64 / seconds })
}

/// Times the kernel `multiply` of `source`, which takes a buffer with a word for each thread of a block.
pub(super) fn probe_flops<D: Driver>(device: &'static D, source: &str) -> Result<f64> {
    let kernel = device.load(source.as_bytes(), "multiply", Form { buffers: 1, has_checks: false })?;
    let mut memory = AddressSpace::new(device);
    let results = memory.allocate(4 * THREADS as usize)?;
    let (buffers, mut queue, mut blocks) = (&[memory.part(results.0)?], device.queue()?, 8);
    loop {
        let dispatch =
            || Dispatch { kernel: &kernel, blocks, threads: THREADS, buffers, dims: &[], status: None, tag: 0 };
        // SAFETY: these are the probe's arguments, and timing waits for it.
        let seconds = median_seconds::<D>(&mut queue, |queue| unsafe { queue.launch(dispatch()) })?;
        if seconds >= PROBE_SECONDS || blocks >= 1 << 15 {
            return Ok(f64::from(blocks * THREADS) * PROBE_FLOPS / seconds);
        }
        blocks *= 4;
    }
}
