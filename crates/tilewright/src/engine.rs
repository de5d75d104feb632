//! A model that is ready to run.

use crate::{DType, DeviceContext, Options, Result, Tensor, Value};
use plan::{Bindings, EngineFile, Plan};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// An input or an output of an engine.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// Its name in the model.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// Its dimensions, outermost first.
    pub shape: Vec<Dim>,
}

/// One dimension of a [`Port`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dim {
    /// The same size in every run.
    Fixed(usize),
    /// A size that varies, by its name or as a formula over such names.
    Dynamic(String),
}

/// A compiled model. Any number of threads may run it at once, and share its weights.
pub struct Engine {
    engine: runtime::Engine,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    /// The working memory of earlier runs, for the next ones.
    idle: Mutex<Vec<runtime::Context>>,
}

impl Engine {
    /// Loads an engine file. It holds native code, so trust it as you would trust a program.
    ///
    /// Of a sharded engine each of the [`Ranks`](crate::Ranks) loads its own part, and waits for the others.
    pub fn load(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        Self::new(runtime::open_engine(&runtime::shards::own_path(path.as_ref())?)?, options)
    }

    /// Like [`Engine::load`], for the contents of an engine file. They are copied.
    pub fn from_bytes(bytes: &[u8], options: &Options) -> Result<Self> {
        let mut copy = Vec::<u8>::with_capacity(bytes.len() + plan::ALIGNMENT);
        let padding = copy.as_ptr().addr().wrapping_neg() % plan::ALIGNMENT;
        copy.resize(padding, 0);
        copy.extend_from_slice(bytes);
        Self::new(EngineFile::parse(bytes::Bytes::from(copy).slice(padding..))?, options)
    }

    /// Compiles an ONNX file, or takes its engine from the cache.
    #[cfg(feature = "compiler")]
    pub fn compile(model: impl AsRef<Path>, options: &Options) -> Result<Self> {
        Self::from_model(&crate::Model::open_reporting(model.as_ref(), options)?, options)
    }

    /// Like [`Engine::compile`], for a model that has been read.
    #[cfg(feature = "compiler")]
    pub fn from_model(model: &crate::Model, options: &Options) -> Result<Self> {
        use crate::compiler::{Reuse, cached_engine};
        options.shards.filter(|&count| count > 0).map_or(Ok(()), runtime::shards::require_ranks)?;
        Self::new(cached_engine(&model.0, options, Reuse::SameUsualSizes)?, options)
    }

    fn new(file: EngineFile, options: &Options) -> Result<Self> {
        let plan = file.plan();
        let (inputs, outputs) = (ports(plan, &plan.inputs), ports(plan, &plan.outputs));
        Ok(Self { engine: options.load(file)?, inputs, outputs, idle: Mutex::default() })
    }

    /// Writes the engine to a file for [`Engine::load`], which appears whole or not at all. A rank writes its part.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let rank = self.engine.plan().shard().map_or(0, |shard| shard.rank);
        plan::PendingFile::write_whole(&runtime::shards::path_of_rank(path.as_ref(), rank), self.engine.file().bytes())
    }

    #[doc(hidden)]
    pub fn loaded(&self) -> &runtime::Engine {
        &self.engine
    }

    /// What [`Engine::run`] takes.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// What [`Engine::run`] returns.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// Runs the model on named inputs, in any order, and returns the outputs in the model's order.
    ///
    /// The engine stays usable after an error.
    pub fn run(&self, inputs: &[(impl AsRef<str>, Tensor)]) -> Result<Vec<Tensor>> {
        let context = self.idle().pop();
        let mut context = context.unwrap_or_else(|| self.engine.context());
        let outputs = context.run_named(inputs, None);
        self.idle().push(context);
        outputs
    }

    /// Like [`Engine::run`], for a model that takes or gives strings, sequences or optionals. An engine is built for one
    /// length of each sequence that it takes, and for each optional input being present or not.
    pub fn run_values(&self, inputs: &[(impl AsRef<str>, Value)]) -> Result<Vec<Value>> {
        let tensors: Vec<_> = inputs.iter().flat_map(|(name, value)| value.ports(name.as_ref())).collect();
        self.engine.plan().signature.results(&self.run(&tensors)?)
    }

    /// For running a CUDA engine on device pointers and the caller's stream.
    pub fn device_context(&self) -> DeviceContext {
        DeviceContext(self.engine.context())
    }

    fn idle(&self) -> MutexGuard<'_, Vec<runtime::Context>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Engine").field("inputs", &self.inputs).field("outputs", &self.outputs).finish_non_exhaustive()
    }
}

fn ports(plan: &Plan, ports: &[plan::Port]) -> Vec<Port> {
    // With no symbol bound, only a fixed size can be evaluated.
    let dim = |dim| Bindings::new(&[]).size(dim).map_or_else(|_| Dim::Dynamic(dim.text(&plan.symbols)), Dim::Fixed);
    let ports = ports.iter();
    ports
        .map(|port| Port { name: port.name.clone(), dtype: port.dtype, shape: port.shape.iter().map(dim).collect() })
        .collect()
}
