//! Times and checks one engine beside another.

use library::Decision;
use runtime::{Context, Engine};
use std::time::{Duration, Instant};
use tensor::{Result, Scalar, Tensor};

/// Two engines take turns for at least this long, within these numbers of turns, so that both meet the same drift.
const PAIRED_TIME: Duration = Duration::from_millis(150);
const TURNS: std::ops::RangeInclusive<usize> = 3..=25;
/// The runs in a turn when they are timed whole. The first only warms the caches.
const WHOLE_RUNS: usize = 3;
/// A card's runs are short, and must follow each other for a while to be timed as `bench` would.
const RACED_RUNS: usize = 8;

/// Of a larger output, about this many elements are compared.
const MOST_COMPARED: usize = 1 << 20;

pub(crate) type Feed = [(String, Tensor)];

pub(crate) struct Trial {
    pub engine: Engine,
    context: Context,
    /// The position of each launch's problem, if it has one.
    owners: Vec<Option<usize>>,
    problems: usize,
}

pub(crate) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The median of each of `measure`'s figures.
fn in_turns(span: Duration, mut measure: impl FnMut() -> Result<Vec<f64>>) -> Result<Vec<f64>> {
    let (start, mut turns) = (Instant::now(), Vec::new());
    while turns.len() < *TURNS.start() || turns.len() < *TURNS.end() && start.elapsed() < span.max(PAIRED_TIME) {
        turns.push(measure()?);
    }
    Ok((0..turns[0].len()).map(|figure| median(turns.iter().map(|turn| turn[figure]).collect())).collect())
}

/// The microseconds of a whole run of each engine.
pub(crate) fn race(trials: &mut [Trial], feed: &Feed) -> Result<Vec<f64>> {
    let time = |trial: &mut Trial| -> Result<f64> {
        let runs = if trial.engine.is_on_gpu() { RACED_RUNS } else { WHOLE_RUNS };
        let times = trial.context.time_runs(feed, runs)?;
        Ok(median(times[1..].iter().map(|time| 1e6 * time.as_secs_f64()).collect()))
    };
    in_turns(PAIRED_TIME, || trials.iter_mut().map(time).collect())
}

impl Trial {
    pub fn new(engine: Engine, decisions: &[Decision]) -> Self {
        let owner =
            |launch: &plan::Launch| decisions.iter().position(|decision| decision.is_behind(&launch.about.title));
        Self::owned(engine, decisions.len(), &owner)
    }

    /// `owner` gives a launch's position among the problems.
    pub fn owned(engine: Engine, problems: usize, owner: &dyn Fn(&plan::Launch) -> Option<usize>) -> Self {
        let owners = engine.plan().launches().map(owner).collect();
        Self { context: engine.context(), engine, owners, problems }
    }

    pub fn outputs(&mut self, feed: &Feed) -> Result<Vec<Tensor>> {
        self.context.run_named(feed, None)
    }

    /// Each problem's time in one run.
    pub fn seconds(&mut self, feed: &Feed) -> Result<Vec<f64>> {
        let (mut timings, mut seconds) = (Vec::new(), vec![0.0; self.problems]);
        self.context.run_named(feed, Some(&mut timings))?;
        for timing in timings {
            self.owners[timing.launch].inspect(|&problem| seconds[problem] += timing.duration.as_secs_f64());
        }
        Ok(seconds)
    }

    /// Each problem's time as a multiple of its time in `other`; 1 for a problem that no run reaches.
    pub fn ratios(&mut self, other: &mut Self, feed: &Feed, span: Duration) -> Result<Vec<f64>> {
        in_turns(span, || {
            let ratio = |(own, others): (f64, f64)| if own > 0.0 && others > 0.0 { own / others } else { 1.0 };
            Ok(self.seconds(feed)?.into_iter().zip(other.seconds(feed)?).map(ratio).collect())
        })
    }

    /// A whole run's time as a multiple of `other`'s.
    pub fn whole_ratio(&mut self, other: &mut Self, feed: &Feed, span: Duration) -> Result<f64> {
        let time = |trial: &mut Self| -> Result<f64> {
            Ok(trial.context.time_runs(feed, WHOLE_RUNS)?[1..].iter().sum::<Duration>().as_secs_f64())
        };
        Ok(in_turns(span, || Ok(vec![time(self)? / time(other)?]))?[0])
    }
}

/// Elements at an odd distance, which meets every position within a tile.
fn sample(tensor: &Tensor) -> impl Iterator<Item = f64> {
    let (dtype, elements) = (tensor.dtype(), tensor.bytes().chunks(tensor.dtype().size()));
    let distance = (elements.len() / MOST_COMPARED) | 1;
    elements.step_by(distance).map(move |bytes| {
        Scalar::from_bits(dtype, bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))).as_f64()
    })
}

/// Of pairs of a number and the expected one. Infinities and NaN that match add to neither sum.
pub(crate) fn squared_error_and_size(pairs: impl Iterator<Item = (f64, f64)>) -> (f64, f64) {
    let (mut error, mut size) = (0.0, 0.0);
    for (a, b) in pairs {
        error += if a == b || a.is_nan() && b.is_nan() { 0.0 } else { (a - b).powi(2) };
        size += if b.is_finite() { b * b } else { 0.0 };
    }
    (error, size)
}

/// Whether two sets of outputs differ by no more than another order of summing can explain. That can turn any
/// comparison, so only floats count.
pub(crate) fn agree(outputs: &[Tensor], expected: &[Tensor], is_narrow: bool) -> bool {
    outputs.iter().zip(expected).filter(|(_, expected)| expected.dtype().is_float()).all(|(output, expected)| {
        let (error, size) = squared_error_and_size(sample(output).zip(sample(expected)));
        let tolerance: f64 = if is_narrow { 5e-2 } else { 1e-3 };
        output.shape() == expected.shape() && error <= tolerance.powi(2) * size
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_answer_disagrees() {
        let tensor = |values: [f32; 3]| [Tensor::new(&[3], values.to_vec()).unwrap()];
        let expected = tensor([1.0, f32::NAN, f32::INFINITY]);
        assert!(agree(&tensor([1.0001, f32::NAN, f32::INFINITY]), &expected, false));
        assert!(!agree(&tensor([1.01, f32::NAN, f32::INFINITY]), &expected, false));
        assert!(!agree(&tensor([f32::NAN, f32::NAN, f32::INFINITY]), &expected, true));
    }
}
