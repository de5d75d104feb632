//! Runs a model's mixes on the samples.

use super::Mix;
use crate::building::build;
use crate::trial::{Trial, squared_error_and_size};
use compile::{Progress, Purpose, Settings};
use graph::Graph;
use passes::quantized::{Layers, Level};
use plan::EngineFile;
use runtime::Engine;
use std::cell::Cell;
use std::ops::Range;
use tensor::{DType, Error, Result, Tensor};

/// A tensor for each input, by name.
pub type Sample = Vec<(String, Tensor)>;

/// One sample in so many is set aside.
const SET_ASIDE_EVERY: usize = 4;

pub struct Bench<'a> {
    pub(super) settings: &'a Settings<'a>,
    load: &'a dyn Fn(EngineFile) -> Result<Engine>,
    pub(super) layers: Layers,
    /// Each with its position as given. Those that are set aside come last.
    samples: Vec<(usize, &'a Sample)>,
    pub(super) calibrating: usize,
    /// The model's own outputs.
    expected: Vec<Vec<Tensor>>,
    engines: Cell<usize>,
}

/// The relative L2 error of the worst output. Infinities and NaN must be the same.
fn error(outputs: &[Tensor], expected: &[Tensor]) -> f64 {
    let one = |(output, expected): (&Tensor, &Tensor)| {
        let pairs = output.scalars().zip(expected.scalars()).map(|(a, b)| (a.as_f64(), b.as_f64()));
        let (error, size) = squared_error_and_size(pairs);
        match () {
            () if output.shape() != expected.shape() || error.is_nan() => f64::INFINITY,
            () if error == 0.0 => 0.0,
            () => (error / size).sqrt(),
        }
    };
    outputs.iter().zip(expected).map(one).fold(0.0, f64::max)
}

pub(super) fn worst(errors: &[f64]) -> f64 {
    errors.iter().copied().fold(0.0, f64::max)
}

impl<'a> Bench<'a> {
    /// Finds the model's own outputs and the ranges of its activations.
    pub fn new(
        graph: Graph,
        settings: &'a Settings<'a>,
        load: &'a dyn Fn(EngineFile) -> Result<Engine>,
        samples: &'a [Sample],
    ) -> Result<Self> {
        let (mut samples, aside): (Vec<_>, Vec<_>) =
            samples.iter().enumerate().partition(|(at, _)| (at + 1) % SET_ASIDE_EVERY != 0);
        let (calibrating, layers) = (samples.len(), Layers::new(passes::optimize(graph)?));
        if !layers.list.iter().any(|layer| layer.has_weights) {
            return Err(Error::unsupported(
                "the model has no matrix product or convolution with float weights outside control flow",
            )
            .help("leave out `--precision`: a model that is quantised already runs as it is"));
        }
        samples.extend(aside);
        let mut bench =
            Self { settings, load, layers, samples, calibrating, expected: Vec::new(), engines: Cell::new(0) };
        let mut own = bench.trial(&bench.layers.graph, None, Purpose::Use)?;
        bench.expected = bench.all().map(|at| bench.outputs(&mut own, at)).collect::<Result<_>>()?;
        let mut probe = bench.trial(&bench.layers.probe()?, None, Purpose::Use)?;
        for at in 0..calibrating {
            let figures = bench.outputs(&mut probe, at)?;
            if let Some(node) = bench.layers.observe(&figures[0]) {
                return Err(Error::invalid(format!("node {node:?} gives values that are not finite"))
                    .help("calibrate on inputs like those that the model was trained on")
                    .within(format!("sample {}", bench.samples[at].0)));
            }
        }
        Ok(bench)
    }

    pub(super) fn all(&self) -> Range<usize> {
        0..self.samples.len()
    }

    pub(super) fn first(&self) -> &Sample {
        self.samples[0].1
    }

    fn outputs(&self, trial: &mut Trial, at: usize) -> Result<Vec<Tensor>> {
        let (position, sample) = self.samples[at];
        trial.outputs(sample).map_err(|error| error.within(format!("sample {position}")))
    }

    /// Each launch belongs to the first kin of the first layer that it serves.
    fn trial(&self, graph: &Graph, narrow: Option<DType>, purpose: Purpose) -> Result<Trial> {
        (self.settings.report)(Progress::partway("calibrating", self.engines.replace(self.engines.get() + 1), 0));
        let choices = compile::Choices { purpose, ..self.settings.choices.clone() };
        let (file, _) = build(graph, &Settings { narrow, variants: &[], ..self.settings.clone() }, choices)?;
        let layer = |source: &String| self.layers.list.iter().find(|layer| *layer.name == **source);
        let owner = |launch: &plan::Launch| launch.about.sources.iter().find_map(layer).map(|layer| layer.kin);
        Ok(Trial::owned((self.load)(file)?, self.layers.list.len(), &owner))
    }

    pub(super) fn mixed(&self, levels: &[Level], narrow: Option<DType>, purpose: Purpose) -> Result<Trial> {
        let codings: Vec<_> =
            self.layers.list.iter().zip(levels).map(|(layer, &level)| self.layers.coding(layer, level)).collect();
        self.trial(&self.layers.lowered(&codings)?, narrow, purpose)
    }

    pub(super) fn errors(&self, trial: &mut Trial, samples: Range<usize>) -> Result<Vec<f64>> {
        samples.map(|at| Ok(error(&self.outputs(trial, at)?, &self.expected[at]))).collect()
    }

    /// A mix with the errors of its engine.
    pub(super) fn reported(&self, levels: &[Level], narrow: Option<DType>, trial: &mut Trial) -> Result<Mix> {
        let (mut mix, errors) = (Mix::new(&self.layers, levels, narrow), self.errors(trial, self.all())?);
        let (used, aside) = errors.split_at(self.calibrating);
        mix.report.calibration = (used.len(), worst(used));
        mix.report.set_aside = (!aside.is_empty()).then(|| (aside.len(), worst(aside)));
        Ok(mix)
    }

    /// Every layer in 8 bits.
    pub fn quantize(&self, narrow: Option<DType>) -> Result<Mix> {
        let levels = vec![Level::Bytes; self.layers.list.len()];
        self.reported(&levels, narrow, &mut self.mixed(&levels, narrow, Purpose::Use)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_is_the_worst_outputs() {
        let outputs = |values: [[f32; 2]; 2]| values.map(|row| Tensor::new(&[2], row.to_vec()).unwrap());
        let expected = outputs([[30.0, 40.0], [f32::NAN, 2.0]]);
        assert_eq!(error(&outputs([[30.0, 45.0], [f32::NAN, 2.5]]), &expected), 0.25);
        assert_eq!(error(&outputs([[30.0, f32::NAN], [f32::NAN, 2.0]]), &expected), f64::INFINITY);
    }
}
