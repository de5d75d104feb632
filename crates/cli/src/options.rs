//! The options that commands share.

use crate::progress::Reporter;
use crate::scheduling::Scheduling;
use crate::{Failure, Outcome, files, job, text};
use clap::builder::{PossibleValuesParser, RangedU64ValueParser};
use hardware::{Api, Cpu, Gpu};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
pub use tilewright::settings::seconds;
use tilewright::settings::{byte_count, dim, shape};
use tilewright::{DimRange, Options};

const MOST_SHARDS: u64 = 1024;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Target {
    Cpu,
    Cuda,
    Hip,
    Opencl,
    Webgpu,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Precision {
    F32,
    Tf32,
    F16,
    Bf16,
    Int8,
    Int4,
    Auto,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Tuning {
    Kernels,
    Schedule,
}

fn architectures() -> impl Iterator<Item = &'static str> {
    let gpus = Gpu::ALL.iter().chain(Api::ALL.into_iter().flat_map(Api::architectures));
    Cpu::ALL.iter().chain([&Cpu::WASM]).map(|cpu| cpu.name).chain(gpus.map(|gpu| gpu.name))
}

#[derive(clap::Args)]
#[command(next_help_heading = "Shared options")]
pub struct Shared {
    /// The kind of device [default: cpu, or an engine's own]
    #[arg(long, value_enum)]
    target: Option<Target>,
    /// The number of the GPU, as `devices` lists it [default: 0]
    #[arg(long, value_name = "N")]
    device: Option<usize>,
    /// The instruction set to build for [default: the device's best]
    #[arg(long, ignore_case = true, value_parser = PossibleValuesParser::new(architectures()))]
    arch: Option<String>,
    /// What the model's f32 arithmetic is done in; tf32 needs CUDA [default: f32]
    #[arg(long, value_enum)]
    precision: Option<Precision>,
    /// Samples of the inputs, for --precision int8 and auto: a tensor file or a folder of input_K.pb for each
    #[arg(long, value_name = "DIR")]
    calibrate: Option<PathBuf>,
    /// For --precision auto: the greatest relative L2 error of any output, such as 0.02
    #[arg(long, value_name = "E")]
    max_error: Option<f64>,
    /// Let a CUDA engine also carry PTX, for cards newer than --arch
    #[arg(long)]
    ptx: bool,
    #[command(flatten)]
    scheduling: Scheduling,
    /// First time other schedules and kernels on this machine for so long, and add the winners to the tuning records
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    tune: Option<Duration>,
    /// Spend all of --tune on one part
    #[arg(long, value_enum, value_name = "PART", requires = "tune")]
    tune_only: Option<Tuning>,
    /// The tuning records to follow and add to [default: records.txt in the cache's folder]
    #[arg(long, value_name = "FILE")]
    records: Option<PathBuf>,
    /// Let the vendors' libraries compete: in tuning and its records, or as rows of `kernels`
    #[arg(long)]
    libraries: bool,
    /// Give these libraries all that they claim, without tuning; in `kernels`, a row each
    #[arg(long, value_name = "LIBRARY,...", value_delimiter = ',', conflicts_with = "libraries", value_parser = PossibleValuesParser::new(crate::libraries::names()))]
    offload: Vec<String>,
    #[cfg(feature = "remote")]
    #[command(flatten)]
    remotes: crate::remotes::Remotes,
    /// The threads that run or build [default: all that the process may use]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=runtime::MAX_THREADS as u64))]
    threads: Option<usize>,
    /// Divide the weights among so many ranks, which `mpiexec` starts [default: its ranks, or else no sharding]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=MOST_SHARDS))]
    shards: Option<usize>,
    /// Fix an input's shape
    #[arg(long, value_name = "NAME=1x3x224x224", value_parser = shape)]
    shape: Vec<(String, Vec<usize>)>,
    /// Fix a dynamic dimension, or bound it with NAME=MIN:USUAL:MAX
    #[arg(long, value_name = "NAME=SIZE", value_parser = dim)]
    dim: Vec<(String, DimRange)>,
    /// Let the kernels for the usual sizes serve the whole ranges of --dim
    #[arg(long)]
    no_variants: bool,
    /// Build an input's value into the code, where it decides a rank or axes
    #[arg(long = "const", value_name = "NAME=FILE", value_parser = constant)]
    constants: Vec<(String, PathBuf)>,
    /// The most memory for one run's intermediate values, such as 500M [default: no limit, or 4G in `serve`]
    #[arg(long, value_name = "BYTES", value_parser = byte_count)]
    pub max_workspace: Option<u64>,
    /// The cache's folder [default: TILEWRIGHT_CACHE, or else ~/.cache/tilewright]
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// The most that the cache keeps, such as 500M or 20G [default: 10G]
    #[arg(long, value_name = "BYTES", env = "TILEWRIGHT_CACHE_LIMIT", value_parser = byte_count)]
    cache_limit: Option<u64>,
    /// Say how long each stage of a build takes
    #[arg(short, long)]
    verbose: bool,
    /// Show no progress
    #[arg(short, long, conflicts_with = "verbose")]
    quiet: bool,
}

impl Shared {
    pub fn options(&self) -> Outcome<Options> {
        let mut options = Options::default();
        options.target = self.target.map(|target| match target {
            Target::Cpu => tilewright::Target::Cpu,
            Target::Cuda => tilewright::Target::Cuda,
            Target::Hip => tilewright::Target::Hip,
            Target::Opencl => tilewright::Target::OpenCl,
            Target::Webgpu => tilewright::Target::WebGpu,
        });
        options.precision = match self.precision {
            None | Some(Precision::F32) => tilewright::Precision::F32,
            Some(Precision::Tf32) => tilewright::Precision::Tf32,
            Some(Precision::F16) => tilewright::Precision::F16,
            Some(Precision::Bf16) => tilewright::Precision::Bf16,
            Some(Precision::Int8) => tilewright::Precision::Int8,
            Some(Precision::Int4) => tilewright::Precision::Int4,
            Some(Precision::Auto) => tilewright::Precision::Auto,
        };
        options.max_error = self.max_error;
        (options.schedule, options.search) = self.scheduling.options()?;
        options.tune_only = self.tune_only.map(|part| match part {
            Tuning::Kernels => tilewright::Tuning::Kernels,
            Tuning::Schedule => tilewright::Tuning::Schedule,
        });
        if options.tune_only == Some(tilewright::Tuning::Schedule) && options.schedule != tilewright::Schedule::Search {
            return Err(Failure::Usage("`--tune-only schedule` needs `--schedule search`".into()));
        }
        (options.device, options.arch, options.ptx) = (self.device, self.arch.clone(), self.ptx);
        (options.tune, options.records) = (self.tune, self.records.clone());
        (options.threads, options.shards) = (self.threads, self.shards.or(job::several()));
        options.force_libraries = !self.offload.is_empty();
        options.libraries = match self.libraries {
            true => crate::libraries::competing(&options)?,
            false => crate::libraries::named(&options, &self.offload)?,
        };
        options.shapes = by_name("--shape", &self.shape)?;
        options.dims = by_name("--dim", &self.dim)?;
        options.without_variants = self.no_variants;
        for (name, path) in by_name("--const", &self.constants)? {
            let value = files::read_one(&path, &name)?;
            options.constants.insert(name, value);
        }
        options.cache_dir = self.cache_dir.clone();
        (options.cache_limit, options.max_workspace) = (self.cache_limit, self.max_workspace);
        #[cfg(feature = "remote")]
        self.remotes.add_to(&mut options)?;
        Ok(options)
    }

    /// Reads an ONNX file, after downloading it if `path` names one on the hub.
    pub fn open_onnx(&self, path: &std::path::Path) -> tensor::Result<onnx::Model> {
        onnx::Model::open(self.locate(path)?)
    }

    pub fn locate(&self, path: &std::path::Path) -> tensor::Result<PathBuf> {
        self.with_progress(&Options::default(), |options| tilewright::hub::model_file(path, options))
    }

    pub fn is_quiet(&self) -> bool {
        self.quiet || job::is_silent()
    }

    pub fn refuse_calibration(&self, what: &str) -> Outcome {
        match self.calibrate {
            Some(_) => Err(Failure::Usage(format!("{what} does not take `--calibrate`"))),
            None => Ok(()),
        }
    }

    /// With the samples, if there are any. It calibrates on them, and says what came of it.
    pub fn options_for(&self, model: &onnx::Model) -> Outcome<Options> {
        let mut options = self.options()?;
        if let Some(folder) = &self.calibrate {
            options.samples = crate::samples::read(folder, &crate::model::declared_inputs(model), &options)?;
            options.examples.extend(options.samples[0].clone());
        }
        let report = self.with_progress(&options, |options| tilewright::compiler::precision_report(model, options))?;
        if let Some(report) = report.filter(|_| !self.is_quiet()) {
            let layers = report.layers.iter().filter(|_| self.verbose);
            layers.for_each(|layer| text::note(format!("{:9}  {}", layer.dtype.name(), text::name(&layer.name))));
            text::note(&report);
        }
        Ok(options)
    }

    /// Shows the progress of whatever `work` builds with the options that it is given.
    pub fn with_progress<T>(&self, options: &Options, work: impl FnOnce(&Options) -> T) -> T {
        let (reporter, mut options) = (Arc::new(Reporter::new(self.verbose)), options.clone());
        if !self.is_quiet() {
            let reporter = reporter.clone();
            options.progress = Some(Arc::new(move |progress| reporter.report(progress)));
        }
        let result = work(&options);
        reporter.finish();
        result
    }

    /// For what works only on whole models.
    pub fn refuse_shards(&self, what: &str) -> Outcome {
        match self.shards.or(job::several()) {
            Some(_) => Err(Failure::Usage(format!("{what} takes no shards; use one process, without `--shards`"))),
            None => Ok(()),
        }
    }

    pub fn refuse_build_options(&self) -> Outcome {
        let given = [
            ("--arch", self.arch.is_some()),
            ("--precision", self.precision.is_some()),
            ("--calibrate", self.calibrate.is_some()),
            ("--max-error", self.max_error.is_some()),
            ("--ptx", self.ptx),
            ("--tune", self.tune.is_some()),
            ("--records", self.records.is_some()),
            ("--libraries", self.libraries),
            ("--offload", !self.offload.is_empty()),
            ("--shards", self.shards.is_some()),
            ("--shape", !self.shape.is_empty()),
            ("--dim", !self.dim.is_empty()),
            ("--no-variants", self.no_variants),
            ("--const", !self.constants.is_empty()),
        ];
        given.into_iter().chain(self.scheduling.given()).find(|option| option.1).map_or(Ok(()), |(option, _)| {
            Err(Failure::Usage(format!(
                "{option} cannot change an engine that is built; give it to `tilewright build`"
            )))
        })
    }
}

fn by_name<T: Clone>(option: &str, pairs: &[(String, T)]) -> Outcome<BTreeMap<String, T>> {
    let mut map = BTreeMap::new();
    for (name, value) in pairs {
        if map.insert(name.clone(), value.clone()).is_some() {
            return Err(Failure::Usage(format!("{option} is given twice for {name:?}")));
        }
    }
    Ok(map)
}

fn constant(text: &str) -> Result<(String, PathBuf), &'static str> {
    text.split_once('=').map(|(name, path)| (name.into(), path.into())).ok_or("expected NAME=FILE")
}
