//! The settings of building and loading.

use crate::offload::Library;
use crate::{Error, Result};
use hardware::Api;
use plan::{CodeKind, EngineFile};
use std::sync::Arc;
#[cfg(feature = "compiler")]
use {
    crate::{DimRange, Progress, Schedule, Tensor},
    std::{collections::BTreeMap, path::PathBuf},
};

/// A kind of device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// The machine's own processor.
    Cpu,
    /// An NVIDIA GPU.
    Cuda,
    /// An AMD GPU. Running needs the feature `hip`.
    Hip,
    /// A device of OpenCL 1.2 or later. Running needs the feature `opencl`.
    OpenCl,
    /// A GPU behind Vulkan, Metal or Direct3D 12. Running needs the feature `webgpu`.
    WebGpu,
}

impl Target {
    const PORTABLE: [(Self, Api); 3] =
        [(Self::Hip, Api::Hip), (Self::OpenCl, Api::OpenCl), (Self::WebGpu, Api::WebGpu)];

    pub(crate) fn api(self) -> Option<Api> {
        Self::PORTABLE.iter().find(|(target, _)| *target == self).map(|(_, api)| *api)
    }

    pub(crate) fn of_api(api: Api) -> Self {
        Self::PORTABLE[api as usize].0
    }

    fn of(code: &CodeKind) -> Self {
        match code {
            CodeKind::Cpu { .. } => Self::Cpu,
            CodeKind::Cuda { .. } => Self::Cuda,
            CodeKind::Portable { api, .. } => Self::of_api(*api),
        }
    }

    /// Its title, and the value of `--target`.
    pub(crate) fn names(self) -> [&'static str; 2] {
        let own = if self == Self::Cpu { ["the CPU", "cpu"] } else { ["CUDA", "cuda"] };
        self.api().map_or(own, |api| [api.title(), api.name()])
    }
}

/// What the model's `f32` arithmetic is done in. Inputs, outputs and all other types stay as the model has them.
#[cfg(feature = "compiler")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// Nothing is lowered.
    #[default]
    F32,
    /// An NVIDIA GPU's products round their operands to 10 bits of mantissa.
    Tf32,
    /// Products and the activations between them are `f16`. Sums, statistics and softmax stay `f32`.
    F16,
    /// The same with `bf16`, which has the range of `f32` and fewer digits.
    Bf16,
    /// Products with weights multiply 8-bit integers, with ranges from [`Options::samples`]. On a GPU the rest is `f16`.
    Int8,
    /// The weights of matrix products have 4 bits, and a scale for each 32. On a GPU the rest is `f16`.
    Int4,
    /// The fastest mix of precisions that keeps [`Options::max_error`] on [`Options::samples`].
    Auto,
}

/// How an engine is built and loaded. Start from [`Options::default`] and set fields.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// By default a build is for the CPU, and an engine runs on what it was built for.
    pub target: Option<Target>,
    /// The number of the GPU, among those of its target. By default 0, or a shard's rank among those on its machine.
    pub device: Option<usize>,
    /// The threads that a run or a build uses. By default, as many as the process may run at once, which the
    /// shards on one machine divide among them.
    pub threads: Option<usize>,
    /// The most bytes that one run may take for its intermediate values. A run that needs more is refused. Outputs,
    /// and values whose size depends on data, do not count.
    pub max_workspace: Option<u64>,
    /// Outside libraries that an engine may call. In a build, each is a candidate for the tuner and its records.
    pub libraries: Vec<Arc<dyn Library>>,
    /// The machines that engines are loaded on in place of this one. Only tuning uses more than the first.
    #[doc(hidden)]
    pub remotes: Vec<Arc<dyn runtime::remote::Machine>>,
    /// Is told of each setback that tuning survives.
    #[doc(hidden)]
    pub warn: Option<fn(&str)>,
    /// Whether a build gives each pattern to the first of the libraries that claims it, whatever the records say.
    #[cfg(feature = "compiler")]
    pub force_libraries: bool,
    /// The instruction set to build for: `avx512`, `avx2` or `neon`, or with dot products `amx`, `avx512bf16`,
    /// `avx512vnni`, `avxvnni` or `neondot`; for CUDA `sm_80`, `sm_86`, `sm_89` or `sm_90`;
    /// for HIP `gfx90a`, `gfx942` or `gfx1100`; for OpenCL `cl12` or `cl12_fp64`; for WebGPU `wgsl`.
    /// By default, the device's best.
    #[cfg(feature = "compiler")]
    pub arch: Option<String>,
    /// Precision is lowered only if this says so.
    #[cfg(feature = "compiler")]
    pub precision: Precision,
    /// Typical sets of inputs, each tensor with its input's name, for [`Precision::Int8`] and [`Precision::Auto`].
    #[cfg(feature = "compiler")]
    pub samples: Vec<Vec<(String, Tensor)>>,
    /// For [`Precision::Auto`]: the greatest relative L2 error of any output, such as 0.02.
    #[cfg(feature = "compiler")]
    pub max_error: Option<f64>,
    /// Whether a CUDA engine also carries PTX, which the driver compiles for a card that is newer than `arch`.
    #[cfg(feature = "compiler")]
    pub ptx: bool,
    /// Which kernels run at the same time, and which layers become one.
    #[cfg(feature = "compiler")]
    pub schedule: Schedule,
    /// The stages that [`Schedule::Search`] considers.
    #[cfg(feature = "compiler")]
    pub search: crate::Search,
    /// How long a build first spends timing other schedules and kernels on this machine's device. It adds the winners
    /// to the records.
    #[cfg(feature = "compiler")]
    pub tune: Option<std::time::Duration>,
    /// Spends all of [`Options::tune`] on one part.
    #[cfg(feature = "compiler")]
    pub tune_only: Option<crate::Tuning>,
    /// The file of tuning records that a build follows. By default `records.txt` in the cache's folder.
    #[cfg(feature = "compiler")]
    pub records: Option<PathBuf>,
    /// Fixes the shapes of inputs, by the input's name.
    #[cfg(feature = "compiler")]
    pub shapes: BTreeMap<String, Vec<usize>>,
    /// Bounds dynamic dimensions, by the dimension's name. The code is fastest at the usual size, and a wide range
    /// also gets variants of it for its two ends.
    #[cfg(feature = "compiler")]
    pub dims: BTreeMap<String, DimRange>,
    /// Whether the code for the usual sizes serves the whole ranges, which keeps the build short and the engine small.
    #[cfg(feature = "compiler")]
    pub without_variants: bool,
    /// Inputs whose values are built into the code, by name. Every run must give the same values.
    #[cfg(feature = "compiler")]
    pub constants: BTreeMap<String, Tensor>,
    /// Typical inputs, by name. Their shapes give the usual sizes of dimensions that stay dynamic. One whose value
    /// decides a rank or axes is taken as a constant.
    #[cfg(feature = "compiler")]
    pub examples: BTreeMap<String, Tensor>,
    /// Custom operators. Each takes the place of any built-in operator or function of its domain and name.
    #[cfg(feature = "compiler")]
    pub operators: Vec<crate::custom::Operator>,
    /// Whether [`build`](crate::build) writes an engine that [`refit`](crate::refit()) can give new weights.
    #[cfg(feature = "compiler")]
    pub refittable: bool,
    /// Divides the weights among so many [`Ranks`](crate::Ranks). [`build`](crate::build) writes a file for each, and
    /// [`Engine::compile`](crate::Engine::compile) makes this process's part.
    #[cfg(feature = "compiler")]
    pub shards: Option<usize>,
    /// The cache's folder. By default `TILEWRIGHT_CACHE`, or else `tilewright` in the user's cache folder.
    #[cfg(feature = "compiler")]
    pub cache_dir: Option<PathBuf>,
    /// The most bytes that the cache keeps. By default 10 GiB.
    #[cfg(feature = "compiler")]
    pub cache_limit: Option<u64>,
    /// Called, from any thread, as a build advances.
    #[cfg(feature = "compiler")]
    pub progress: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
    /// Setting it, from any thread, makes a build fail at its next step. The cache keeps the kernels made so far.
    #[cfg(feature = "compiler")]
    pub stop: Option<Arc<std::sync::atomic::AtomicBool>>,
}

impl Options {
    /// Adds a typical input to [`Options::examples`]. A sequence also fixes its length, and an optional that holds
    /// nothing its absence.
    #[cfg(feature = "compiler")]
    pub fn add_example(&mut self, input: &str, value: &crate::Value) {
        let count = match value {
            crate::Value::Sequence(elements) => Some((onnx::length_dimension(input), elements.len() as i64)),
            crate::Value::Nothing => Some((onnx::presence_dimension(input), 0)),
            _ => None,
        };
        self.dims.extend(count.map(|(name, size)| (name, DimRange { min: size, usual: size, max: size })));
        self.examples.extend(value.ports(input));
    }

    #[cfg(feature = "compiler")]
    pub(crate) fn report(&self, progress: Progress) {
        self.progress.iter().for_each(|report| report(progress));
    }

    #[doc(hidden)]
    pub fn load(&self, file: EngineFile) -> Result<runtime::Engine> {
        self.load_on(0, file)
    }

    /// `machine` is a position in [`Options::remotes`], if there are any.
    pub(crate) fn load_on(&self, machine: usize, file: EngineFile) -> Result<runtime::Engine> {
        let built = file.code().first().map_or(Target::Cpu, |code| Target::of(&code.kind));
        let implied = (built == Target::Cpu && self.device.is_some()).then_some(Target::Cuda);
        if let Some(wanted) = self.target.filter(|&wanted| wanted != built).or(implied) {
            let ([built, _], [wanted, option]) = (built.names(), wanted.names());
            return Err(Error::invalid(format!("the engine is built for {built}, not for {wanted}"))
                .help(format!("build it again with `--target {option}`")));
        }
        let job = file.plan().shard().and_then(|_| vendors::ranks::launched());
        let device = self.device.or(job.map(|job| job.local_rank)).unwrap_or(0);
        let threads = self.threads.unwrap_or((self.thread_count() / job.map_or(1, |job| job.local_count)).max(1));
        match self.remotes.get(machine) {
            Some(_) if self.max_workspace.is_some() => {
                Err(Error::unsupported("a remote machine's memory cannot be limited")
                    .help("leave out `--max-workspace`"))
            }
            Some(remote) => remote.load(file, self.threads, device),
            None => {
                runtime::Engine::load_with(file, threads, device, &self.libraries).map(|engine| self.limited(engine))
            }
        }
    }

    pub(crate) fn limited(&self, engine: runtime::Engine) -> runtime::Engine {
        engine.limit_workspace(self.max_workspace.unwrap_or(u64::MAX));
        engine
    }

    #[doc(hidden)]
    pub fn thread_count(&self) -> usize {
        self.threads.unwrap_or_else(|| hardware::available_threads().min(runtime::MAX_THREADS))
    }
}

impl std::fmt::Debug for Options {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let mut fields = f.debug_struct("Options");
        fields.field("target", &self.target).field("device", &self.device).field("threads", &self.threads);
        #[cfg(feature = "compiler")]
        fields.field("arch", &self.arch).field("precision", &self.precision).field("shapes", &self.shapes);
        fields.finish_non_exhaustive()
    }
}
