//! Times kernels beside each other, and measures the device's peak.

use crate::instance::Instance;
use hardware::Target;
use runtime::{Engine, Gauge, Limits, Repeater};
use std::time::{Duration, Instant};
use tensor::{DType, Result};

/// Kernels take turns of this length, so that all meet the same drift of clocks and neighbours.
const TURN: Duration = Duration::from_millis(10);
const LEAST_TURNS: usize = 3;
/// Several times the largest caches.
const ROTATED_BYTES: usize = 256 << 20;

#[derive(Clone, Copy)]
pub struct Timer {
    /// About so long for each kernel.
    pub span: Duration,
    /// Whether successive runs take different copies of their buffers, which are then in no cache.
    pub rotates: bool,
}

/// Of one run.
#[derive(Clone, Copy)]
pub struct Time {
    /// The median of the turns' medians.
    pub seconds: f64,
    pub least_seconds: f64,
    /// The median over the turns of its time divided by that of the problem's first kernel.
    pub relative: f64,
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2]
}

impl Timer {
    pub(crate) fn rotated_bytes(self) -> Option<usize> {
        self.rotates.then_some(ROTATED_BYTES)
    }

    /// `pause` comes before each turn, for the threads of the last one to stop spinning.
    pub(crate) fn in_turns(self, repeaters: &mut [&mut Repeater], pause: Duration) -> Result<Vec<Time>> {
        let (start, mut turns) = (Instant::now(), vec![Vec::new(); repeaters.len()]);
        let mut least = vec![f64::INFINITY; repeaters.len()];
        while turns[0].len() < LEAST_TURNS
            || start.elapsed() / (repeaters.len() as u32) < self.span + pause * turns[0].len() as u32
        {
            for ((repeater, turns), least) in repeaters.iter_mut().zip(&mut turns).zip(&mut least) {
                std::thread::sleep(pause);
                let seconds = repeater.time(TURN.max(pause / 3).min(self.span / LEAST_TURNS as u32))?;
                *least = seconds.iter().copied().fold(*least, f64::min);
                turns.push(median(seconds));
            }
        }
        let time = |(own, least_seconds): (&Vec<f64>, f64)| Time {
            seconds: median(own.iter().copied()),
            least_seconds,
            relative: median(own.iter().zip(&turns[0]).map(|(own, first)| own / first)),
        };
        Ok(turns.iter().zip(least).map(time).collect())
    }
}

/// What the device can do with a problem's type.
#[derive(Clone, Copy)]
pub struct Peak {
    pub flops_per_second: f64,
    pub bytes_per_second: f64,
}

/// Keeps the best that a device has shown, since whatever disturbs a measurement lowers it.
#[derive(Default)]
pub(crate) struct Summit(Option<(Gauge, Limits)>);

impl Summit {
    /// The measured `f32` rate, times what the design gives the problem's type.
    pub fn measure(&mut self, engine: &Engine, instance: &Instance) -> Result<Peak> {
        let none = Limits { flops_per_second: 0.0, bytes_per_second: 0.0 };
        let known = self.0.take().map_or_else(|| Gauge::new(engine).map(|gauge| (gauge, none)), Ok)?;
        let (gauge, best) = self.0.insert(known);
        let limits = gauge.measure()?;
        best.flops_per_second = best.flops_per_second.max(limits.flops_per_second);
        best.bytes_per_second = best.bytes_per_second.max(limits.bytes_per_second);
        let (definition, types) = (&instance.definition, instance.definition.types());
        let is_sparse = definition.operands().iter().any(|operand| operand.sparse_along.is_some());
        let speed_up = match &instance.target {
            Target::Cuda(gpu) if definition.suits_tensor_cores() => {
                gpu.tensor_speed_up(types.operand) * if is_sparse { 2.0 } else { 1.0 }
            }
            _ if types.operand == DType::F64 => 0.5,
            _ => 1.0,
        };
        Ok(Peak { flops_per_second: best.flops_per_second * speed_up, bytes_per_second: best.bytes_per_second })
    }
}
