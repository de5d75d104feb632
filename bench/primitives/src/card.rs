//! The primitives beside CUB on one card, with everything in its memory.

use crate::{Result, median, scrambled};
use cudarc::driver::sys::CUevent_flags;
use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr};
use rayon::prelude::*;
use std::collections::HashMap;
use std::sync::Arc;
use tilewright::primitives::{Combine, Order, Primitive, Runner};
use tilewright::{DType, DeviceMemory, DeviceTensor, Options, Target};

const ITEMS: usize = 1 << 28;
const WARM_UPS: usize = 3;
const RUNS: usize = 11;

struct Bench {
    stream: Arc<CudaStream>,
    outputs: [CudaSlice<u32>; 2],
    /// CUB's milliseconds, by name.
    peer: HashMap<String, f64>,
}

impl Bench {
    fn tensor(&self, memory: &CudaSlice<u32>, dtype: DType) -> DeviceTensor {
        DeviceTensor::new(memory.device_ptr(&self.stream).0, dtype, &[memory.len()])
    }

    /// Prints a row. `is_right` judges the last of so many `outputs`.
    fn time(
        &self,
        name: &str,
        primitive: Primitive,
        inputs: &[DeviceTensor],
        outputs: usize,
        is_right: impl Fn(&[u32]) -> bool,
    ) -> Result<()> {
        let Some(peer) = self.peer.get(name) else { return Ok(()) };
        let (stream, mut options) = (&self.stream, Options::default());
        options.target = Some(Target::Cuda);
        let mut runner = Runner::new(primitive, &options)?;
        let room = |memory: &CudaSlice<u32>| DeviceMemory::new(memory.device_ptr(stream).0, 4 * ITEMS);
        let rooms: Vec<_> = self.outputs[..outputs].iter().map(room).collect();
        let mut marks = Vec::new();
        for _ in 0..WARM_UPS + RUNS {
            // SAFETY: the memory and the stream are the primary context's, and outlive the runner.
            unsafe { runner.enqueue(inputs, &rooms, None, stream.cu_stream().cast()) }?;
            marks.push(stream.record_event(Some(CUevent_flags::CU_EVENT_DEFAULT))?);
        }
        runner.synchronize()?;
        let times = marks[WARM_UPS - 1..].windows(2).map(|pair| Ok(f64::from(pair[0].elapsed_ms(&pair[1])?)));
        let own = median(times.collect::<Result<_>>()?);
        if !is_right(&stream.clone_dtoh(&self.outputs[outputs - 1])?) {
            return Err(format!("{name} is wrong").into());
        }
        println!("| {name} | {own:.3} | {peer:.3} | {:.2} |", peer / own);
        Ok(())
    }
}

fn sum(words: &[u32]) -> u32 {
    words.iter().fold(0, |sum, &word| sum.wrapping_add(word))
}

/// Takes the problems whose names hold `word`.
pub fn compare(peer: &str, word: &str) -> Result<()> {
    let finished = std::process::Command::new(peer).arg(word).stderr(std::process::Stdio::inherit()).output()?;
    if !finished.status.success() {
        return Err(format!("{peer} ended with {}", finished.status).into());
    }
    let printed = finished.stdout;
    let line = |line: &str| line.split_once('\t').and_then(|(name, ms)| Some((name.into(), ms.parse().ok()?)));
    let card = CudaContext::new(0)?;
    let stream = card.new_stream()?;
    let outputs = [stream.alloc_zeros(ITEMS)?, stream.alloc_zeros(ITEMS)?];
    let bench =
        Bench { stream: stream.clone(), outputs, peer: String::from_utf8(printed)?.lines().filter_map(line).collect() };
    println!(
        "2^28 items on {}\n\n| Primitive | ms | CUB's ms | Speed ratio |\n| --- | --- | --- | --- |",
        card.name()?
    );

    let words: Vec<_> = (0..ITEMS).into_par_iter().map(scrambled).collect();
    let fractions: Vec<_> = words.par_iter().map(|word| word >> 9 | 0x3f80_0000).collect();
    let memory = [stream.clone_htod(&words)?, stream.clone_htod(&words)?, stream.clone_htod(&fractions)?];
    let [x, values, floats] =
        [(0, DType::U32), (1, DType::U32), (2, DType::F32)].map(|(at, dtype)| [bench.tensor(&memory[at], dtype)]);
    bench.time("reduce", Primitive::reduce(Combine::sum()), &x, 1, |y| y[0] == sum(&words))?;
    bench.time("scan", Primitive::exclusive_scan(Combine::sum()), &x, 1, |y| {
        y[0] == 0 && y.par_windows(2).zip(&words).all(|(pair, &word)| pair[1] == pair[0].wrapping_add(word))
    })?;
    bench.time("scan of floats", Primitive::inclusive_scan(Combine::sum()), &floats, 1, |y| {
        let sums = fractions
            .iter()
            .scan(0.0, |sum, &bits| Some(*sum + f64::from(f32::from_bits(bits))).inspect(|next| *sum = *next));
        sums.zip(y).all(|(sum, &bits)| (f64::from(f32::from_bits(bits)) - sum).abs() <= 1e-3 * sum)
    })?;
    let odd: Vec<_> = words.par_iter().copied().filter(|word| word % 2 == 1).collect();
    bench.time("select", Primitive::select(|[x]| (x & 1).equals(1)), &x, 2, |y| y.starts_with(&odd))?;
    let (mut sorted, sort) = (words.clone(), Primitive::sort(Order::ascending()));
    sorted.par_sort_unstable();
    bench.time("sort keys", sort.clone(), &x, 1, |y| y == sorted)?;
    bench.time("sort pairs", sort, &[x[0].clone(), values[0].clone()], 2, |y| y == sorted)?;

    for mean in [4, 32, 1 << 10, 1 << 20] {
        let mut ends = vec![0];
        while let Some(&end) = ends.last().filter(|&&end| end < ITEMS as u32) {
            ends.push((end + scrambled(ends.len()) % (2 * mean + 1)).min(ITEMS as u32));
        }
        let (offsets, segments) =
            (stream.clone_htod(&ends)?, || ends.par_windows(2).map(|pair| pair[0] as usize..pair[1] as usize));
        let inputs = [bench.tensor(&offsets, DType::I32), x[0].clone()];
        bench.time(
            &format!("reduce segments of {mean}"),
            Primitive::reduce_segments(Combine::sum()),
            &inputs,
            1,
            |y| segments().zip(y).all(|(segment, &total)| sum(&words[segment]) == total),
        )?;
        bench.time(
            &format!("sort segments of {mean}"),
            Primitive::sort_segments(Order::ascending()),
            &inputs,
            1,
            |y| {
                segments()
                    .all(|segment| y[segment.clone()].is_sorted() && sum(&y[segment.clone()]) == sum(&words[segment]))
            },
        )?;
    }
    Ok(())
}
