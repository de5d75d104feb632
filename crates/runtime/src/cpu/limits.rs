//! Measures how fast this machine can multiply and read memory.

use super::memory::Block;
use super::pool::{Pool, Roster, Tasks, Team};
use crate::Limits;
use hardware::Cpu;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;
use tensor::Result;

/// Independent sums, enough to hide the latency of two or four FMA units.
const CHAINS: usize = if cfg!(target_arch = "x86_64") { 12 } else { 24 };
const FMA_STEPS: usize = 50_000;
const FMA_TASKS_PER_THREAD: usize = 32;
const READ_TASK_BYTES: usize = 1 << 20;
/// Far more than a thread's part of any cache.
const READ_TASKS_PER_THREAD: usize = 128;
const MAX_READ_TASKS: usize = 2048;

/// Keeps its threads and memory, so that a measurement takes only some tens of milliseconds.
pub(crate) struct Gauge {
    cpu: Cpu,
    pool: Arc<Pool>,
    memory: Block,
}

impl Gauge {
    /// It multiplies with the vectors of `arch`, if this machine has them, and otherwise with its widest.
    pub fn new(arch: &str, threads: usize) -> Result<Self> {
        let cpu = Cpu::from_name(arch).ok().filter(Cpu::runs_here).map_or_else(Cpu::detect, Ok)?;
        let (pool, mut memory) = (Pool::shared(threads)?, Block::default());
        memory.reserve((threads * READ_TASKS_PER_THREAD).min(MAX_READ_TASKS) * READ_TASK_BYTES)?;
        // SAFETY: the block is ours. Pages that were never written would all be one cached page of zeros.
        unsafe { memory.start().write_bytes(1, memory.capacity()) };
        Ok(Self { cpu, pool, memory })
    }

    pub fn measure(&self) -> Limits {
        let tasks = self.pool.threads() * FMA_TASKS_PER_THREAD;
        let flops = tasks * FMA_STEPS * CHAINS * 2 * (self.cpu.vector_bytes / size_of::<f32>());
        // SAFETY: `new` wrote the whole block, which is aligned.
        let words =
            unsafe { std::slice::from_raw_parts(self.memory.start().cast::<u64>(), self.memory.capacity() / 8) };
        let parts: Vec<_> = words.chunks(READ_TASK_BYTES / 8).collect();
        let cpu = self.cpu;
        // SAFETY: the instruction set was detected on this machine.
        let multiply = |_| unsafe { vectors::multiply(cpu) };
        Limits {
            flops_per_second: flops as f64 / self.least_seconds(tasks, multiply),
            bytes_per_second: size_of_val(words) as f64 / self.least_seconds(parts.len(), |task| read(parts[task])),
        }
    }

    fn least_seconds(&self, tasks: usize, task: impl Fn(usize) + Sync) -> f64 {
        struct Each<F>(F);
        impl<F: Fn(usize) + Sync> Tasks for Each<F> {
            fn begin(&self, _: usize) {}

            fn run(&self, _: usize, task: u32) {
                self.0(task as usize);
            }
        }
        let (each, mut roster) = (Each(task), Roster::default());
        let mut team = Team::new(&self.pool, &mut roster);
        let seconds = (0..3).map(|_| {
            let start = Instant::now();
            team.run(&each, tasks as u32);
            start.elapsed().as_secs_f64()
        });
        seconds.fold(f64::INFINITY, f64::min)
    }
}

/// Defines a function that runs [`CHAINS`] chains of FMAs, spelled out so that they stay in registers in any build.
macro_rules! fma_chains {
    ($name:ident, $features:literal, $splat:ident, $fma:ident, $($sum:ident)*) => {
        #[target_feature(enable = $features)]
        fn $name() {
            let factor = black_box($splat(0.5));
            let [$(mut $sum),*] = black_box([$splat(0.0); CHAINS]);
            // A development build would call a function for each step of a range.
            let mut steps = FMA_STEPS;
            while steps > 0 {
                steps -= 1;
                $($sum = $fma($sum, factor, factor);)*
            }
            black_box([$($sum),*]);
        }
    };
}

#[cfg(target_arch = "x86_64")]
mod vectors {
    use super::*;
    use std::arch::x86_64::*;

    fma_chains!(avx2, "avx2,fma", _mm256_set1_ps, _mm256_fmadd_ps, a b c d e f g h i j k l);
    fma_chains!(avx512, "avx512f", _mm512_set1_ps, _mm512_fmadd_ps, a b c d e f g h i j k l);

    /// # Safety
    /// The machine must run `cpu`.
    pub unsafe fn multiply(cpu: Cpu) {
        // SAFETY: the caller promised it.
        unsafe { if cpu.vector_bytes == Cpu::AVX512.vector_bytes { avx512() } else { avx2() } }
    }
}

#[cfg(target_arch = "aarch64")]
mod vectors {
    use super::*;
    use std::arch::aarch64::*;

    fma_chains!(neon, "neon", vdupq_n_f32, vfmaq_f32, a b c d e f g h i j k l m n o p q r s t u v w x);

    /// # Safety
    /// The machine must have NEON.
    pub unsafe fn multiply(_: Cpu) {
        // SAFETY: the caller promised it.
        unsafe { neon() }
    }
}

/// Touches every cache line, in eight streams, since one alone does not keep the prefetchers busy.
fn read(words: &[u64]) {
    let (part, mut sum, mut at) = (words.len() / 8, 0, 0);
    while at < part {
        sum ^= words[at] ^ words[at + part] ^ words[at + 2 * part] ^ words[at + 3 * part];
        sum ^= words[at + 4 * part] ^ words[at + 5 * part] ^ words[at + 6 * part] ^ words[at + 7 * part];
        at += 8;
    }
    black_box(sum);
}
