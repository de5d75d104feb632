//! Times runs that are too short to be timed one by one.
//!
//! Runs follow each other in *trains*, and only whole trains meet the clock. With CUDA a train is one graph.

use crate::device::{Span, bytes_of};
use crate::engine::{Kernels, Loaded};
use crate::symbols::Symbols;
use crate::{Engine, cpu, cuda, inputs};
use plan::{ALIGNMENT, Action};
use std::ops::Range;
use std::time::Duration;
use tensor::{Error, Result, Tensor};

/// Against this, the cost of starting a train and of reading the clock is under 1%.
const TRAIN_SECONDS: f64 = 1e-3;
const MOST_RUNS: usize = 4096;
/// Fills the outputs at first, so that an element which no kernel writes shows. It is NaN in most float types.
const UNWRITTEN: u8 = 0xff;

/// An engine with inputs on its device. Its plan must be a plain list of steps.
pub struct Repeater {
    /// It comes first so that it is dropped before the engine's code.
    track: Box<dyn Track>,
    engine: Engine,
    layout: Layout,
    runs: usize,
    /// What a run took when it was last timed.
    seconds: f64,
}

// SAFETY: a track holds a runner, which a `Context` sends too, and spans of its own memory.
unsafe impl Send for Repeater {}

/// A device's part. Its memory holds the sets of a [`Layout`].
pub(crate) trait Track {
    fn memory(&self) -> Span;

    /// Copies from the host to a part of [`Track::memory`].
    fn write(&mut self, to: Range<usize>, bytes: &[u8]) -> Result<()>;

    fn fill(&mut self, part: Range<usize>, byte: u8) -> Result<()>;

    /// Copies a part to a later one.
    fn repeat(&mut self, from: Range<usize>, to: usize) -> Result<()>;

    fn read(&mut self, from: Range<usize>) -> Result<Vec<u8>>;

    /// Makes a train of one run on each of these sets, which lie within [`Track::memory`].
    fn couple(&mut self, engine: &Loaded, sets: Vec<Set>) -> Result<()>;

    /// The times of so many trains.
    fn time(&mut self, engine: &Loaded, trains: usize) -> Result<Vec<Duration>>;
}

/// The memory of one run.
pub(crate) struct Set {
    weights: Span,
    inputs: Vec<Span>,
    outputs: Vec<Span>,
}

impl Set {
    /// Gives the weights.
    pub fn lend_to<B>(&self, buffers: &mut crate::buffers::Buffers<B>) -> Span {
        buffers.inputs.copy_from_slice(&self.inputs);
        buffers.outputs.iter_mut().zip(&self.outputs).for_each(|(output, &span)| output.lent = Some(span));
        self.weights
    }
}

/// Where things lie within each of several equal sets.
struct Layout {
    weights: Range<usize>,
    inputs: Vec<Range<usize>>,
    outputs: Vec<(Vec<usize>, Range<usize>)>,
    bytes: usize,
    sets: usize,
}

impl Layout {
    fn new(engine: &Loaded, inputs: &[Tensor], rotated_bytes: Option<usize>) -> Result<Self> {
        let plan = engine.file.plan();
        let mut symbols = Symbols::new(&plan.symbols);
        inputs::bind_tensors(engine, &|input| &inputs[input], &mut symbols)?;
        let mut end = 0_usize;
        let mut place = |bytes: usize| {
            let start = end;
            end = start.saturating_add(bytes).min(isize::MAX as usize).next_multiple_of(ALIGNMENT);
            start..start.saturating_add(bytes)
        };
        let weights = place(engine.file.weights().len());
        let inputs = inputs.iter().map(|input| place(input.bytes().len())).collect();
        let outputs = plan.outputs.iter().map(|port| {
            let shape = symbols.values.shape(port)?;
            let part = place(bytes_of(port.dtype, &shape));
            Ok((shape, part))
        });
        let outputs = outputs.collect::<Result<_>>()?;
        let sets = rotated_bytes.map_or(1, |bytes| bytes.div_ceil(end.max(1)).clamp(2, MOST_RUNS));
        Ok(Self { weights, inputs, outputs, bytes: end, sets })
    }

    fn set(&self, memory: Span, run: usize) -> Result<Set> {
        let part = |part: &Range<usize>| memory.part(run % self.sets * self.bytes + part.start, part.len());
        Ok(Set {
            weights: part(&self.weights)?,
            inputs: self.inputs.iter().map(part).collect::<Result<_>>()?,
            outputs: self.outputs.iter().map(|(_, output)| part(output)).collect::<Result<_>>()?,
        })
    }
}

impl Repeater {
    /// Runs the engine on inputs in the plan's order. With `rotated_bytes`, successive runs take different copies of
    /// the inputs, the weights and the outputs, which fill about so much memory.
    pub fn new(engine: &Engine, inputs: &[Tensor], rotated_bytes: Option<usize>) -> Result<Self> {
        let loaded = &*engine.0;
        inputs::check_count(engine.plan(), inputs.len())?;
        let decides =
            |action: &Action| matches!(action, Action::ReadBack { .. } | Action::If { .. } | Action::While { .. });
        if engine.plan().actions().any(decides) {
            return Err(Error::unsupported(
                "the runs of a plan with read-backs or branches cannot be timed as a train",
            ));
        }
        let layout = Layout::new(loaded, inputs, rotated_bytes)?;
        let (given, bytes) = (&|input| &inputs[input], layout.bytes.saturating_mul(layout.sets));
        let mut track: Box<dyn Track> = match &loaded.kernels {
            Kernels::Cpu(kernels) => Box::new(cpu::Trains::new(loaded, kernels, given, bytes)?),
            Kernels::Cuda(kernels) => Box::new(cuda::Trains::new(loaded, kernels, given, bytes)?),
            Kernels::Portable(kernels) => kernels.clone().trains(loaded, given, bytes)?,
            Kernels::Remote(_) => return Err(crate::remote::needs_this_machine("timing a single kernel")),
        };
        track.fill(0..layout.bytes, UNWRITTEN)?;
        track.write(layout.weights.clone(), loaded.file.weights())?;
        for (part, input) in layout.inputs.iter().zip(inputs) {
            track.write(part.clone(), input.bytes())?;
        }
        (1..layout.sets).try_for_each(|set| track.repeat(0..layout.bytes, set * layout.bytes))?;
        let mut repeater = Self { track, engine: engine.clone(), layout, runs: 0, seconds: 0.0 };
        repeater.couple(1)?;
        repeater.time_trains(1)?;
        Ok(repeater)
    }

    fn couple(&mut self, runs: usize) -> Result<()> {
        let sets = (0..runs).map(|run| self.layout.set(self.track.memory(), run)).collect::<Result<_>>()?;
        self.runs = runs;
        self.track.couple(&self.engine.0, sets)
    }

    fn time_trains(&mut self, trains: usize) -> Result<Vec<f64>> {
        let times = self.track.time(&self.engine.0, trains)?;
        let seconds: Vec<_> = times.iter().map(|time| time.as_secs_f64() / self.runs as f64).collect();
        self.seconds = seconds.iter().copied().fold(f64::INFINITY, f64::min).max(1e-9);
        Ok(seconds)
    }

    /// Runs trains for about so long, and at least one. Gives the seconds of one run within each.
    pub fn time(&mut self, span: Duration) -> Result<Vec<f64>> {
        loop {
            let runs = ((TRAIN_SECONDS / self.seconds) as usize).clamp(1, MOST_RUNS).next_multiple_of(self.layout.sets);
            if runs < 2 * self.runs {
                break;
            }
            self.couple(runs)?;
            self.time_trains(1)?;
        }
        self.time_trains(((span.as_secs_f64() / self.seconds) as usize / self.runs).max(1))
    }

    /// What the last run on the first set left.
    pub fn outputs(&mut self) -> Result<Vec<Tensor>> {
        let outputs = self.engine.plan().outputs.iter().zip(&self.layout.outputs);
        outputs
            .map(|(port, (shape, part))| Tensor::from_bytes(port.dtype, shape, self.track.read(part.clone())?))
            .collect()
    }
}
