//! What `bench` and `profile` share: a loaded model with inputs, and repeated runs of it.

use crate::inputs::{Feed, InputArgs};
use crate::model::Model;
use crate::options::Shared;
use crate::{Outcome, job};
use runtime::{Context, Engine, Timing};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use tensor::{Result, Tensor};
use tilewright::compiler::Reuse;

const WARM_UP: Span = Span { runs: 2, time: Duration::from_millis(200) };
const DEFAULT: Span = Span { runs: 10, time: Duration::from_secs(2) };
/// How many runs a GPU is given at once.
const GPU_BURST: u32 = 50;
/// The same for another machine's CPU, whose threads fall asleep between requests.
const REMOTE_BURST: u32 = 10;

#[derive(clap::Args)]
#[group(id = "timed")]
pub struct Args {
    /// An ONNX file or an engine. Inputs that are not given are made up
    model: PathBuf,
    #[command(flatten)]
    inputs: InputArgs,
    /// The number of timed runs [default: those of two seconds, and at least 10]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    iterations: Option<u32>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// At least so many runs, for at least so long.
#[derive(Clone, Copy)]
pub struct Span {
    pub runs: u32,
    pub time: Duration,
}

impl Span {
    pub fn repeat<T>(self, mut run: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
        let (start, mut results) = (Instant::now(), Vec::new());
        while results.len() < self.runs as usize || job::agree(start.elapsed() < self.time)? {
            results.push(run()?);
        }
        Ok(results)
    }
}

pub struct Subject {
    pub engine: Engine,
    /// From opening the file until the engine could run, with any compiling.
    pub load: Duration,
    /// The weights are read from the file as this run needs them.
    pub first_run_ms: f64,
    context: Context,
    feed: Feed,
}

impl Args {
    pub fn span(&self) -> Span {
        self.iterations.map_or(DEFAULT, |runs| Span { runs, time: Duration::ZERO })
    }

    /// Loads the model and warms it up.
    pub fn prepare(&self, shared: &Shared) -> Outcome<Subject> {
        let start = Instant::now();
        let (engine, mut feed) = Model::open(&self.model, shared)?.load(shared, &self.inputs, Reuse::SameUsualSizes)?;
        let (context, load) = (engine.context(), start.elapsed());
        tune::make_up_missing(engine.file(), &mut feed)?;
        // A tensor may lie at any address within its file, and each run would then have to copy it.
        for (_, tensor) in &mut feed {
            *tensor = runtime::copy_of(tensor.dtype(), tensor.shape(), tensor.bytes())?;
        }
        let mut subject = Subject { engine, load, first_run_ms: 0.0, context, feed };
        let start = Instant::now();
        subject.run()?;
        subject.first_run_ms = start.elapsed().as_secs_f64() * 1e3;
        subject.time(WARM_UP)?;
        Ok(subject)
    }
}

impl Subject {
    pub fn run(&mut self) -> Result<Vec<Tensor>> {
        self.context.run_named(&self.feed, None)
    }

    /// The milliseconds of each run.
    pub fn time(&mut self, span: Span) -> Result<Vec<f64>> {
        let on_cpu = if self.engine.is_remote() { REMOTE_BURST } else { 1 };
        let burst = if self.engine.is_on_gpu() { GPU_BURST } else { on_cpu };
        let bursts = Span { runs: span.runs.div_ceil(burst), ..span };
        let times = bursts.repeat(|| self.context.time_runs(&self.feed, burst as usize))?;
        let most = if span.time.is_zero() { span.runs as usize } else { usize::MAX };
        Ok(times.iter().flatten().take(most).map(|time| time.as_secs_f64() * 1e3).collect())
    }

    /// Such as "8 threads", or a card's name.
    pub fn device(&self) -> String {
        let ranks = job::several().map_or(String::new(), |count| format!(" in each of {count} ranks"));
        self.engine.device_name() + &ranks
    }

    pub fn input_shapes(&self) -> BTreeMap<&str, &[usize]> {
        self.feed.iter().map(|(name, tensor)| (&**name, tensor.shape())).collect()
    }

    pub fn time_launches(&mut self) -> Result<Vec<Timing>> {
        let mut timings = Vec::with_capacity(self.engine.plan().steps.len());
        self.context.run_named(&self.feed, Some(&mut timings))?;
        Ok(timings)
    }
}

/// The value that `fraction` of the others do not exceed, interpolated. There must be a value.
pub fn quantile(values: &mut [f64], fraction: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    let position = fraction * (values.len() - 1) as f64;
    let (below, above) = (values[position.floor() as usize], values[position.ceil() as usize]);
    below + (above - below) * position.fract()
}
