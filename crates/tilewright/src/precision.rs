//! The precisions that change a model's graph, and the calibration that two of them need.

use crate::compiler::{self, Goal, Imported};
use crate::{DType, Error, Options, Precision, PrecisionReport, Result};
use compile::{Key, ObjectStore};
use graph::Graph;
use onnx::Model;
use tune::{Bench, Mix};

/// The mix that the options ask for, as the cache keeps it.
pub(crate) struct Calibrated {
    mix: Mix,
    pub encoded: Vec<u8>,
}

fn check(options: &Options) -> Result<()> {
    let (is_auto, calibrates) =
        (options.precision == Precision::Auto, matches!(options.precision, Precision::Auto | Precision::Int8));
    let (cause, remedy) = match options.max_error {
        _ if calibrates && options.samples.is_empty() => {
            ("this precision needs samples of the model's inputs", "give a folder of them with `--calibrate DIR`")
        }
        _ if !calibrates && !options.samples.is_empty() => {
            ("this precision takes no samples", "add `--precision int8` or `--precision auto`")
        }
        None if is_auto => ("`--precision auto` needs a bound on the error", "add one, such as `--max-error 0.02`"),
        Some(_) if !is_auto => {
            ("only `--precision auto` keeps a bound on the error", "add it, or leave out `--max-error`")
        }
        Some(bound) if !(bound > 0.0 && bound.is_finite()) => {
            ("the bound on the error must be above 0", "for 2%, give `--max-error 0.02`")
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(cause).help(remedy))
}

/// Runs the model on the samples, unless the cache knows the outcome.
pub(crate) fn calibrate(model: &Model, options: &Options) -> Result<Option<Calibrated>> {
    check(options)?;
    if options.samples.is_empty() {
        return Ok(None);
    }
    let (goal, cache) = (Goal::new(options)?, compiler::open_cache(options)?);
    let tensors = options.samples.iter().flatten().map(|(name, tensor)| (name, tensor));
    let tensors: Vec<_> =
        tensors.chain(&options.constants).map(|(name, tensor)| (name, tensor, &tensor.bytes()[..])).collect();
    let asked = (
        goal.target.arch(),
        options.max_error.map(f64::to_bits),
        options.thread_count(),
        &options.shapes,
        &options.dims,
    );
    let custom = match options.operators.is_empty() {
        true => Vec::new(),
        false => compiler::import(model, &in_full_precision(options))?.custom_definitions(),
    };
    let key = format!("{:?}", Key::of_engine(model.files(), (model.buffers(), asked, tensors, custom))?);
    let known = cache
        .get(&["mix", &key])
        .and_then(|encoded| Some(Calibrated { mix: postcard::from_bytes(&encoded).ok()?, encoded }));
    if known.is_some() {
        return Ok(known);
    }
    let mix = measure(model, options, &goal).map_err(|error| error.within("calibration"))?;
    let encoded = postcard::to_allocvec(&mix).map_err(|error| Error::internal(error.to_string()))?;
    cache.put(&["mix", &key], &encoded)?;
    Ok(Some(Calibrated { mix, encoded }))
}

fn in_full_precision(given: &Options) -> Options {
    let examples = given.samples[0].iter().cloned().collect();
    Options {
        precision: Precision::F32,
        samples: Vec::new(),
        max_error: None,
        examples,
        without_variants: true,
        ..given.clone()
    }
}

fn measure(model: &Model, given: &Options, goal: &Goal) -> Result<Mix> {
    let mut options = in_full_precision(given);
    // Ranges are the same on any device, but times are not.
    if let Err(error) = goal.require_device(given) {
        given.max_error.map_or(Ok(()), |_| Err(error))?;
        (options.target, options.arch, options.device, options.libraries) = (None, None, None, Vec::new());
    }
    let (imported, cache) = (compiler::import(model, &options)?, compiler::open_cache(&options)?);
    compiler::with_settings(imported, Goal::new(&options)?, &cache, &options, |graph, settings| {
        let load = |file| options.load(file);
        let bench = Bench::new(graph, settings, &load, &given.samples)?;
        given.max_error.map_or_else(|| bench.quantize(goal.narrow), |bound| tune::search(&bench, bound))
    })
}

/// What [`Precision::Int8`] or [`Precision::Auto`] chooses; nothing for another precision.
pub fn report(model: &Model, options: &Options) -> Result<Option<PrecisionReport>> {
    Ok(calibrate(model, options)?.map(|calibrated| calibrated.mix.report))
}

/// Quantises the graphs. Gives the 16-bit type that calibration has chosen for the rest, if any.
pub(crate) fn lower(model: &Model, options: &Options, imported: &mut Imported) -> Result<Option<DType>> {
    let mix = calibrate(model, options)?.map(|calibrated| calibrated.mix);
    let graphs =
        [&mut imported.graph].into_iter().chain(imported.variants.iter_mut().map(|variant| &mut variant.graph));
    for graph in graphs {
        match &mix {
            Some(mix) => *graph = mix.apply(graph.clone())?,
            None if options.precision == Precision::Int4 => *graph = to_nibbles(graph.clone())?,
            None => {}
        }
    }
    Ok(mix.and_then(|mix| mix.narrow))
}

fn to_nibbles(graph: Graph) -> Result<Graph> {
    passes::quantized::weights_to_nibbles(&passes::optimize(graph)?)
}
