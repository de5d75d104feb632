//! From ONNX files to engines. Only [`build`] is public; the rest serves Tilewright's own fronts.

pub use crate::goal::Goal;
pub use crate::precision::report as precision_report;
use crate::tuning::tune_if_asked;
use crate::{Error, Options, Progress, Result, sharding};
use compile::{Cache, Key, Locator, Original, Settings, Variant};
use graph::Graph;
use onnx::{Contents, Dim, ImportOptions, Model, Registry};
use plan::{Bindings, EngineFile, Plan};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

const DEFAULT_CACHE_LIMIT: u64 = 10 << 30;

/// Compiles an ONNX file into an engine file, which appears whole or not at all.
pub fn build(model: impl AsRef<Path>, engine: impl AsRef<Path>, options: &Options) -> Result<()> {
    build_model(&crate::Model::open_reporting(model.as_ref(), options)?.0, engine.as_ref(), options)
}

/// Like [`build`], for a model that has been read. With [`Options::shards`] it writes a file for each rank.
pub fn build_model(model: &Model, engine: &Path, options: &Options) -> Result<()> {
    sharding::refuse_other_options(options)?;
    sharding::build_each(engine, options.shards.unwrap_or(1), |rank, path| build_rank(model, rank, path, options))
}

fn build_rank(model: &Model, rank: usize, engine: &Path, options: &Options) -> Result<()> {
    refuse_overwriting(model, engine)?;
    tune_if_asked(model, options)?;
    let (goal, cache) = (Goal::of_rank(options, rank)?, open_cache(options)?);
    let contents = options.refittable.then(|| model.contents());
    let replaceable = contents.iter().flat_map(|contents| contents.weights.clone()).collect();
    let imported = import_with(model, options, ImportOptions { replaceable, ..import_options(options) })?;
    let imported = Imported { contents, ..imported };
    with_settings(imported, goal, &cache, options, |graph, settings| compile::build(graph, settings, engine)).map(drop)
}

pub(crate) fn refuse_overwriting(model: &Model, engine: &Path) -> Result<()> {
    let is_engine =
        |file: &PathBuf| file.canonicalize().is_ok_and(|file| engine.canonicalize().is_ok_and(|e| e == file));
    if model.files().iter().any(is_engine) {
        return Err(Error::invalid(format!("{} is a file of the model itself", engine.display()))
            .help("write the engine to another path"));
    }
    Ok(())
}

/// Which cached engines will do for [`Options::examples`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reuse {
    SameUsualSizes,
    /// For a single run, where compiling again would cost more than it gains.
    AnyUsualSizes,
}

/// Builds the engine into the cache unless it is there and intact.
pub fn cached_engine(model: &Model, options: &Options, reuse: Reuse) -> Result<EngineFile> {
    tune_if_asked(model, options)?;
    let (goal, cache) = (Goal::of_own_rank(options)?, open_cache(options)?);
    let mix = crate::precision::calibrate(model, options)?.map(|calibrated| calibrated.encoded);
    let code = (goal.target.arch(), options.precision, mix, goal.ptx, goal.choices.clone());
    let examples = example_traits(model, options, reuse);
    let key = |constants: &BTreeMap<String, crate::Tensor>, custom: &[String]| {
        // A tensor's own hash leaves out most of its bytes.
        let constants: Vec<_> = constants.iter().map(|(name, value)| (name, value, &value.bytes()[..])).collect();
        let sizes = (&options.shapes, &options.dims, options.without_variants, &examples);
        Key::of_engine(model.files(), (model.buffers(), &code, sizes, constants, custom))
    };
    let general = key(&options.constants, &[])?;
    if let Some(engine) = options.operators.is_empty().then(|| find_intact(&cache, general)).flatten() {
        return Ok(engine);
    }
    // Only importing shows which examples decide the graph's form, and what custom operators make of their nodes.
    let imported = import(model, options)?;
    let (constants, custom) = (&imported.options.constants, imported.custom_definitions());
    let key = if *constants == options.constants && custom.is_empty() { general } else { key(constants, &custom)? };
    match find_intact(&cache, key) {
        Some(engine) => Ok(engine),
        None => with_settings(imported, goal, &cache, options, |graph, settings| {
            runtime::map_engine(&compile::build(graph, settings, &cache.engine_path(key))?)
        }),
    }
}

/// The cache's engine, unless it is absent or any part of it is damaged.
pub(crate) fn find_intact(cache: &Cache, key: Key) -> Option<EngineFile> {
    cache.engine(key).and_then(|file| runtime::map_engine(&file).ok()).filter(|engine| engine.verify_weights().is_ok())
}

/// Builds a cached engine again, with what can check a run of it kernel by kernel.
pub fn traced_engine(model: &Model, plan: &Plan, options: &Options) -> Result<(EngineFile, Locator)> {
    // Its kernels were chosen for its own usual sizes, which need not be those of the examples.
    let (mut usual, mut import_options) = (Bindings::new(&plan.symbols), import_options(options));
    for port in &plan.inputs {
        let shape = port.shape.iter().map(|size| usual.size(size)).collect::<Result<_>>()?;
        import_options.examples.insert(port.name.clone(), shape);
    }
    let imported = import_with(model, options, import_options)?;
    let (goal, cache) = (Goal::new(options)?, open_cache(options)?);
    let path = cache.engine_path(Key::of_engine(model.files(), "traced")?);
    let (file, locator) = with_settings(imported, goal, &cache, options, |graph, settings| {
        compile::build_traced(graph, settings, &path)
    })?;
    Ok((runtime::map_engine(&file)?, locator))
}

/// The plan and the kernels' source that a build would make, for inputs of these usual shapes. It compiles nothing.
/// With them come the inputs that had to become constants.
pub fn lower(
    model: &Model,
    options: &Options,
    shapes: BTreeMap<String, Vec<usize>>,
) -> Result<(compile::Lowered, BTreeMap<String, crate::Tensor>)> {
    tune_if_asked(model, options)?;
    let (Goal { target, narrow, choices, .. }, mut import_options) =
        (Goal::of_own_rank(options)?, import_options(options));
    import_options.examples.extend(shapes);
    let imported = import_with(model, options, import_options)?;
    let narrow = imported.narrow.or(narrow);
    let graph = compile::optimize_choosing(imported.graph, &target, narrow, &choices)?;
    let variants = compile::optimize_variants(&imported.variants, &target, narrow, &choices)?;
    let mut lowered = compile::lower_variants(graph, &variants, &target, &choices)?;
    lowered.plan.signature = imported.signature;
    Ok((lowered, imported.options.constants))
}

/// What the examples' shapes decide of an engine: the ranks that the model does not declare, and the sizes of
/// dynamic dimensions. Those are more than hints where dimensions of one name disagree.
fn example_traits(model: &Model, options: &Options, reuse: Reuse) -> impl std::hash::Hash + use<> {
    let (mut ranks, mut sizes) = (Vec::new(), Vec::new());
    // An input that has no ports stops the import, so no engine is kept under this key.
    for (position, input) in import_options(options).ports(&model.inputs()).into_iter().flatten().enumerate() {
        let fixed = options.shapes.get(&input.name).map(Vec::as_slice);
        let Some(shape) = fixed.or(options.examples.get(&input.name).map(|example| example.shape())) else { continue };
        let dims = input.shape.unwrap_or_else(|| {
            ranks.push((position, shape.len()));
            (0..shape.len()).map(|axis| Dim::unnamed(&input.name, axis)).collect()
        });
        for (dim, &size) in dims.into_iter().zip(shape) {
            if let Dim::Named(name) = dim {
                sizes.push((name, position, size));
            }
        }
    }
    let distinct: BTreeSet<_> = sizes.iter().map(|(name, _, size)| (name, size)).collect();
    let names: BTreeSet<_> = distinct.iter().map(|(name, _)| name).collect();
    if reuse == Reuse::AnyUsualSizes && names.len() == distinct.len() {
        sizes.clear();
    }
    (ranks, sizes)
}

/// A model's graphs, with what a build needs beside them.
pub struct Imported {
    pub graph: Graph,
    pub variants: Vec<Variant>,
    /// The 16-bit type that calibration has chosen. It comes before the goal's.
    pub narrow: Option<crate::DType>,
    /// With every input that had to become a constant.
    pub options: ImportOptions,
    pub signature: tensor::Signature,
    /// For a refittable engine.
    pub(crate) contents: Option<Contents>,
}

impl Imported {
    /// What custom operators made of their nodes, as text.
    pub(crate) fn custom_definitions(&self) -> Vec<String> {
        self.options.registry.iter().flat_map(|registry| registry.instantiated()).collect()
    }
}

pub(crate) fn import_options(options: &Options) -> ImportOptions {
    ImportOptions {
        shapes: options.shapes.clone(),
        dims: options.dims.clone(),
        examples: options.examples.iter().map(|(name, example)| (name.clone(), example.shape().into())).collect(),
        constants: options.constants.clone(),
        symbolic_shapes: BTreeMap::new(),
        replaceable: BTreeSet::new(),
        registry: (!options.operators.is_empty()).then(|| registry(options)),
    }
}

fn registry(options: &Options) -> Arc<dyn Registry> {
    Arc::new(custom::Registered::new(&options.operators, Goal::likely_target(options)))
}

pub fn import(model: &Model, options: &Options) -> Result<Imported> {
    import_with(model, options, import_options(options))
}

fn import_with(model: &Model, options: &Options, mut import_options: ImportOptions) -> Result<Imported> {
    options.report(Progress::begin("importing"));
    let (graph, signature) = model.specialize(&mut import_options, &options.examples)?;
    let variants = crate::variants::import(model, &graph, &import_options, options)?;
    let mut imported = Imported { graph, variants, narrow: None, options: import_options, signature, contents: None };
    imported.narrow = crate::precision::lower(model, options, &mut imported)?;
    Ok(imported)
}

/// The folder that an environment variable names, unless it is unset or empty.
pub(crate) fn folder_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Where the user's programs keep their caches.
pub(crate) fn users_caches() -> Option<PathBuf> {
    folder_in("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")))
}

pub fn cache_dir(options: &Options) -> Result<PathBuf> {
    let chosen = options.cache_dir.clone().or_else(|| folder_in("TILEWRIGHT_CACHE"));
    chosen.or_else(|| Some(users_caches()?.join("tilewright"))).ok_or_else(|| {
        Error::environment("there is no home folder to keep the cache in")
            .help("name a folder with `--cache-dir` or TILEWRIGHT_CACHE")
    })
}

pub fn open_cache(options: &Options) -> Result<Cache> {
    Cache::open(&cache_dir(options)?, options.cache_limit.unwrap_or(DEFAULT_CACHE_LIMIT))
}

pub(crate) fn with_settings<T>(
    imported: Imported,
    goal: Goal,
    cache: &Cache,
    options: &Options,
    build: impl FnOnce(Graph, &Settings) -> Result<T>,
) -> Result<T> {
    let settings = Settings {
        choices: goal.choices,
        variants: &imported.variants,
        target: goal.target,
        narrow: imported.narrow.or(goal.narrow),
        ptx: goal.ptx,
        cache: Some(cache),
        constants: imported.options.constants,
        signature: imported.signature,
        original: imported.contents.as_ref().map(|contents| Original {
            tensors: &contents.tensors,
            replaceable: &imported.options.replaceable,
            structure: &contents.structure,
        }),
        jobs: options.thread_count(),
        report: &|progress| options.report(progress),
        stop: options.stop.as_deref(),
    };
    build(imported.graph, &settings)
}
