//! Finds the fastest mix whose error stays within a bound.
//!
//! Estimates only order the layers. Every mix that is kept has been run on all the samples.

use super::bench::worst;
use super::moves::{Move, Prospects, in_order};
use super::{Bench, Mix};
use crate::trial::Trial;
use compile::Purpose;
use hardware::Target;
use passes::quantized::{Layer, Level};
use std::time::Duration;
use tensor::{DType, Result};

/// Sensitivity is measured for this many runs of layers, on this many samples.
const GROUPS: usize = 8;
const FEW_SAMPLES: usize = 3;
/// The mixes that are tried in search of the longest one within the bound.
const ATTEMPTS: usize = 6;
/// How long two mixes take turns when they are timed.
const TIMING: Duration = Duration::from_secs(1);
/// A layer must gain this share of its time, which is beyond the noise of its timings.
const LEAST_GAIN: f64 = 0.04;
/// The bound should hold for all but one in so many inputs.
const RARITY: f64 = 1000.0;
/// Even where all samples agree, a rare input can have twice their error.
const LEAST_MARGIN: f64 = 2.0;
/// A few samples say too little about the tail for more.
const STEEPEST_TAIL: f64 = 2.0;
/// The squared relative error of weights in bytes, for the usual bell of values.
const WEIGHT_NOISE: f64 = 1e-4;

/// What the error on other inputs is unlikely to exceed. It takes their tail for a power law through the median and the
/// worst of the samples.
fn expected_worst(errors: &[f64]) -> f64 {
    let (mut sorted, count, worst) = (errors.to_vec(), errors.len() as f64, worst(errors));
    sorted.sort_by(f64::total_cmp);
    let spread = worst / sorted[errors.len() / 2].max(f64::MIN_POSITIVE);
    let power = ((RARITY / count).ln() / (count / 2.0).max(2.0).ln()).clamp(0.0, STEEPEST_TAIL);
    worst * spread.powf(power).max(LEAST_MARGIN)
}

fn mean_square(errors: &[f64]) -> f64 {
    errors.iter().map(|error| error * error).sum::<f64>() / errors.len() as f64
}

/// The type of the whole graph, and the levels that single layers may take, the most promising first.
fn ladders(target: &Target) -> Vec<(Option<DType>, Vec<Level>)> {
    match target {
        Target::Cpu(cpu) => {
            let bytes = Vec::from_iter(cpu.byte_dots.map(|_| Level::Bytes));
            let narrow = cpu.has_bf16_dots.then(|| (Some(DType::BF16), bytes.clone()));
            let attention = Vec::from_iter(cpu.has_bf16_dots.then_some(Level::Brain));
            narrow.into_iter().chain([(None, [vec![Level::Shorts], attention, bytes].concat())]).collect()
        }
        _ => vec![(Some(DType::F16), vec![Level::Bytes]), (None, vec![Level::Half, Level::Bytes])],
    }
}

pub fn search(bench: &Bench, bound: f64) -> Result<Mix> {
    let plain = vec![Level::Plain; bench.layers.list.len()];
    let mut own = bench.mixed(&plain, None, Purpose::Use)?;
    let mut best = (1.0, bench.reported(&plain, None, &mut own)?);
    for (narrow, levels) in ladders(&bench.settings.target) {
        let Some((mix, mut trial)) = Climb { bench, bound, narrow }.highest(&levels)? else { continue };
        let time = trial.whole_ratio(&mut own, bench.first(), TIMING)?;
        if time < best.0 {
            best = (time, mix);
        }
        // On a GPU no layer in `f32` is worth what it would leave of the bound.
        if bench.settings.target.gpu().is_some() {
            break;
        }
    }
    best.1.report.speed = Some(best.0.recip());
    Ok(best.1)
}

struct Climb<'a> {
    bench: &'a Bench<'a>,
    bound: f64,
    narrow: Option<DType>,
}

impl Climb<'_> {
    /// Each layer takes the level of its first kin.
    fn levels(&self, level_of: impl Fn(usize) -> Level) -> Vec<Level> {
        self.bench.layers.list.iter().map(|layer| level_of(layer.kin)).collect()
    }

    fn after(&self, moves: &[Move]) -> Vec<Level> {
        self.levels(|kin| moves.iter().rfind(|step| step.layer == kin).map_or(Level::Plain, |step| step.level))
    }

    fn highest(&self, ladder: &[Level]) -> Result<Option<(Mix, Trial)>> {
        let bench = self.bench;
        let mut start = bench.mixed(&self.after(&[]), self.narrow, Purpose::TimingKernels)?;
        let errors = bench.errors(&mut start, 0..bench.calibrating)?;
        if expected_worst(&errors) > self.bound {
            return Ok(None);
        }
        let floor = mean_square(&errors[..self.few()]);
        let prospects = ladder.iter().map(|&level| self.prospects(level, &mut start, floor));
        let moves = in_order(&prospects.collect::<Result<Vec<_>>>()?);
        let mut predicted = vec![floor];
        moves.iter().for_each(|step| predicted.push(predicted[predicted.len() - 1] + step.squared_error));

        // `kept` are the lengths known to hold, and `beyond` the least known not to.
        let (mut kept, mut beyond, mut allowed) = (vec![0], moves.len() + 1, (self.bound / 3.0).powi(2));
        for attempt in 0..ATTEMPTS {
            let longest = kept[kept.len() - 1];
            if longest + 1 == beyond {
                break;
            }
            let guess = predicted.partition_point(|&error| error <= allowed).saturating_sub(1);
            let length =
                if attempt < ATTEMPTS / 2 { guess.clamp(longest + 1, beyond - 1) } else { longest.midpoint(beyond) };
            let mut trial = bench.mixed(&self.after(&moves[..length]), self.narrow, Purpose::Use)?;
            let error = expected_worst(&bench.errors(&mut trial, 0..bench.calibrating)?);
            if error <= self.bound {
                kept.push(length)
            } else {
                beyond = length
            }
            allowed = predicted[length] * (0.97 * self.bound / error).powi(2);
        }
        // If the samples that were set aside reject a mix, they have had their say in the choice.
        for (rejected, &length) in kept.iter().rev().enumerate() {
            let levels = self.after(&moves[..length]);
            let mut trial = bench.mixed(&levels, self.narrow, Purpose::Use)?;
            let mut mix = bench.reported(&levels, self.narrow, &mut trial)?;
            let ((used, error), (aside, aside_error)) =
                (mix.report.calibration, mix.report.set_aside.unwrap_or_default());
            if aside_error <= self.bound {
                if rejected > 0 {
                    (mix.report.calibration, mix.report.set_aside) = ((used + aside, error.max(aside_error)), None);
                }
                return Ok(Some((mix, trial)));
            }
        }
        Ok(None)
    }

    fn few(&self) -> usize {
        self.bench.calibrating.min(FEW_SAMPLES)
    }

    /// The squared error of a layer's own result, up to a factor that all layers share.
    fn noise(&self, layer: &Layer, level: Level) -> f64 {
        let seen = self.bench.layers.statistics(layer);
        let rounding = ((seen.most - seen.least) / 255.0).powi(2) / 12.0 / seen.mean_square.max(f64::MIN_POSITIVE);
        if level == Level::Bytes { rounding + WEIGHT_NOISE } else { 1.0 }
    }

    /// `floor` is the mean squared error of `start`.
    fn prospects(&self, level: Level, start: &mut Trial, floor: f64) -> Result<Prospects> {
        let (bench, list) = (self.bench, &self.bench.layers.list);
        let mut all = bench.mixed(&self.levels(|_| level), self.narrow, Purpose::TimingKernels)?;
        let timed = all.ratios(start, bench.first(), TIMING)?.into_iter().zip(start.seconds(bench.first())?);
        let saved = |((ratio, seconds), layer): ((f64, f64), &Layer)| match layer.at(level) {
            Level::Plain => 0.0,
            _ => seconds * (1.0 - ratio - LEAST_GAIN),
        };
        let saved_seconds: Vec<_> = timed.zip(list).map(saved).collect();
        let added = |trial: &mut Trial| {
            bench.errors(trial, 0..self.few()).map(|errors| (mean_square(&errors) - floor).max(0.0))
        };
        let (whole, gaining) =
            (added(&mut all)?, Vec::from_iter((0..list.len()).filter(|&kin| saved_seconds[kin] > 0.0)));
        let is_harmless = whole + floor < (self.bound / 6.0).powi(2);
        let mut squared_errors = vec![0.0; list.len()];
        for group in gaining.chunks(gaining.len().div_ceil(if is_harmless { 1 } else { GROUPS }).max(1)) {
            let levels = self.levels(|kin| if group.contains(&kin) { level } else { Level::Plain });
            let error = if is_harmless {
                whole
            } else {
                added(&mut bench.mixed(&levels, self.narrow, Purpose::TimingKernels)?)?
            };
            let members = || list.iter().filter(|layer| group.contains(&layer.kin));
            let total: f64 = members().map(|layer| self.noise(layer, level)).sum();
            members().for_each(|layer| squared_errors[layer.kin] += error * self.noise(layer, level) / total);
        }
        Ok(Prospects { level, saved_seconds, squared_errors })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_margin_grows_with_the_spread_of_the_errors() {
        let with_worst = |worst: f64| expected_worst(&[vec![1.0; 19], vec![worst]].concat()) / worst;
        assert_eq!([with_worst(1.0), with_worst(1.2)], [LEAST_MARGIN; 2]);
        assert!((with_worst(10.0) - RARITY / 20.0).abs() < 1e-9);
        assert_eq!([expected_worst(&[0.0; 4]), expected_worst(&[3.0])], [0.0, 6.0]);
        assert_eq!(expected_worst(&[1.0, 1.0, f64::INFINITY]), f64::INFINITY);
    }
}
