//! From a graph to an engine file.

use crate::toolchain::Toolchain;
use crate::{Cache, Choices, Locator, Lowered, Original, Variant, lower, optimize_choosing, optimize_variants, refit};
use codegen::ObjectStore;
use graph::Graph;
use hardware::Target;
use plan::{ConstantInput, EngineWriter, Home, Plan};
use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use tensor::{DType, Error, Result, Signature, Tensor};

/// How far a build has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// What is being done, such as `"compiling"`.
    pub stage: &'static str,
    /// How many of the stage's steps are finished.
    pub done: usize,
    /// The number of steps in the stage, or 0 where they are not counted.
    pub total: usize,
}

impl Progress {
    #[doc(hidden)]
    pub fn begin(stage: &'static str) -> Self {
        Self { stage, done: 0, total: 0 }
    }

    #[doc(hidden)]
    pub fn partway(stage: &'static str, done: usize, total: usize) -> Self {
        Self { stage, done, total }
    }
}

/// What a build needs beside its graph.
#[derive(Clone)]
pub struct Settings<'a> {
    pub target: Target,
    /// The 16-bit type that `f32` is lowered to.
    pub narrow: Option<DType>,
    /// Whether a CUDA engine also carries PTX, for later cards.
    pub ptx: bool,
    pub choices: Choices,
    /// The graph again, for sizes far from its usual ones.
    pub variants: &'a [Variant],
    /// Keeps compiled kernels.
    pub cache: Option<&'a Cache>,
    /// The inputs whose values the graph has taken in, by name. The engine checks them at each run.
    pub constants: BTreeMap<String, Tensor>,
    /// How the model's inputs and outputs lie in the graph's ports.
    pub signature: Signature,
    /// Makes the engine refittable.
    pub original: Option<Original<'a>>,
    /// How many kernels are compiled at once.
    pub jobs: usize,
    /// It may be called from any thread.
    pub report: &'a (dyn Fn(Progress) + Sync),
    /// Once it is set, the build fails at its next step.
    pub stop: Option<&'a AtomicBool>,
}

impl Settings<'_> {
    pub fn new(target: Target) -> Self {
        Self {
            target,
            narrow: None,
            ptx: false,
            choices: Choices::default(),
            variants: &[],
            cache: None,
            signature: Signature::default(),
            original: None,
            constants: BTreeMap::new(),
            jobs: hardware::available_threads(),
            report: &|_| (),
            stop: None,
        }
    }

    fn check_stop(&self) -> Result<()> {
        match self.stop {
            Some(stop) if stop.load(Ordering::Relaxed) => Err(Error::environment("the build was stopped")),
            _ => Ok(()),
        }
    }
}

/// The compilers' drivers store each kernel that they have made, which is where they learn of a stop.
struct Objects<'a>(&'a Settings<'a>);

impl ObjectStore for Objects<'_> {
    fn get(&self, key: &[&str]) -> Option<Vec<u8>> {
        self.0.cache?.get(key)
    }

    fn put(&self, key: &[&str], object: &[u8]) -> Result<()> {
        self.0.cache.map_or(Ok(()), |cache| cache.put(key, object)).and_then(|()| self.0.check_stop())
    }
}

/// Optimises, lowers and compiles an imported graph, and writes its engine to `path`. Returns the open file.
pub fn build(graph: Graph, settings: &Settings, path: &Path) -> Result<File> {
    assemble(graph, settings, path, false).map(|(file, _)| file)
}

/// Like [`build`], and gives the problems for which there were configurations to choose from.
pub fn build_deciding(graph: Graph, settings: &Settings, path: &Path) -> Result<(File, Vec<library::Decision>)> {
    assemble(graph, settings, path, false).map(|(file, lowered)| (file, lowered.decisions))
}

/// Like [`build`], and gives what the stage search works on.
pub fn build_surveying(graph: Graph, settings: &Settings, path: &Path) -> Result<(File, crate::stages::Survey)> {
    assemble(graph, settings, path, false).map(|(file, lowered)| (file, lowered.survey))
}

/// Like [`build`], with the same kernels, and gives what can check a run of them.
pub fn build_traced(graph: Graph, settings: &Settings, path: &Path) -> Result<(File, Locator)> {
    assemble(graph, settings, path, true).map(|(file, lowered)| (file, Locator::new(&lowered.plan, lowered.traces)))
}

fn assemble(graph: Graph, settings: &Settings, path: &Path, traced: bool) -> Result<(File, Lowered)> {
    let &Settings { ref target, cache, report, .. } = settings;
    // What the machine lacks is found before any time is spent.
    let toolchain = Toolchain::find(settings)?;
    let mut writer = EngineWriter::create(path)?;

    let begin = |stage| settings.check_stop().map(|()| report(Progress::begin(stage)));
    begin("optimising")?;
    let graph = optimize_choosing(graph, target, settings.narrow, &settings.choices)?;
    let variants = optimize_variants(settings.variants, target, settings.narrow, &settings.choices)?;
    begin("generating kernels")?;
    let mut lowered =
        lower::lower_with(graph, &variants, target, &settings.choices, toolchain.alternative().as_ref(), traced)?;
    lowered.plan.signature = settings.signature.clone();
    if let Some((plan, _)) = &mut lowered.alternative {
        plan.signature = settings.signature.clone();
    }

    let progress = Progress { stage: "compiling", done: 0, total: toolchain.steps(&lowered) + lowered.weights.len() };
    report(progress);
    let progress = Mutex::new(progress);
    let advance = || {
        let mut progress = progress.lock().expect("reporting does not panic");
        progress.done += 1;
        report(*progress);
    };
    settings.check_stop()?;
    let code = std::thread::scope(|scope| {
        let code = scope.spawn(|| toolchain.compile(&lowered, Some(&Objects(settings)), &advance));
        write_weights(&lowered, &mut writer, &|| settings.check_stop().map(|()| advance()))?;
        code.join().expect("compiling does not panic")
    })?;

    let constants = (0..).zip(&lowered.plan.inputs).filter_map(|(input, port)| {
        Some(ConstantInput { input, bytes: settings.constants.get(&port.name)?.bytes().to_vec() })
    });
    if let Some(original) = &settings.original {
        refit::record(&lowered, original)?.into_iter().for_each(|part| writer.append(part));
    }
    let file = writer.finish(&lowered.plan, &constants.collect::<Vec<_>>(), &code)?;
    cache.inspect(|cache| cache.trim());
    Ok((file, lowered))
}

/// Only one packed weight is in memory at a time.
fn write_weights(lowered: &Lowered, writer: &mut EngineWriter, advance: &dyn Fn() -> Result<()>) -> Result<()> {
    let tables = table_offsets(&lowered.plan);
    for weight in &lowered.weights {
        let write =
            if tables.contains(&weight.offset) { EngineWriter::write_table } else { EngineWriter::write_weight };
        write(writer, weight.offset, lowered.evaluate(weight)?.bytes())?;
        advance()?;
    }
    writer.write_weight(lowered.weight_bytes, &[])
}

/// The weights of kernels that take indices from data, and so have checks.
fn table_offsets(plan: &Plan) -> HashSet<u64> {
    let arguments = plan.launches().filter(|launch| !launch.checks.is_empty()).flat_map(|launch| &launch.buffers);
    let homes = arguments.map(|argument| &plan.buffers[argument.buffer as usize].home);
    homes.filter_map(|home| if let Home::Weights { offset } = home { Some(*offset) } else { None }).collect()
}
