//! What the options say of the device that a build is for.

use crate::{DType, Error, Options, Precision, Result, Target};
use compile::{Choices, Libraries, Settings};
use hardware::{Api, Cpu, Gpu};
use runtime::cuda::Card;
use runtime::portable::Adapter;

/// What decides an engine's code, beside its graph.
pub struct Goal {
    pub target: hardware::Target,
    /// The 16-bit type that `f32` is lowered to.
    pub narrow: Option<DType>,
    pub ptx: bool,
    pub choices: Choices,
}

impl Goal {
    pub fn new(options: &Options) -> Result<Self> {
        let (target, ptx) = Self::device(options)?;
        let narrow = match options.precision {
            Precision::F32 | Precision::Tf32 | Precision::Auto => None,
            Precision::Int8 | Precision::Int4 => matches!(target, hardware::Target::Cuda(_)).then_some(DType::F16),
            Precision::F16 => Some(DType::F16),
            Precision::Bf16 => Some(DType::BF16),
        };
        let libraries = Libraries { list: options.libraries.clone(), are_forced: options.force_libraries };
        let configurations = crate::tuning::records(options, target.arch())?.read(&libraries)?;
        Ok(Self {
            target,
            narrow,
            ptx,
            choices: Choices {
                configurations,
                schedule: options.schedule,
                search: options.search,
                libraries,
                ..Choices::default()
            },
        })
    }

    /// The target, and whether the engine carries PTX.
    fn device(options: &Options) -> Result<(hardware::Target, bool)> {
        let (arch, uses_tf32, mut ptx) = (options.arch.as_deref(), options.precision == Precision::Tf32, options.ptx);
        if let Some(api) = options.target.and_then(Target::api) {
            if uses_tf32 {
                return Err(Error::invalid(format!("`--precision tf32` does not go with {}", api.title()))
                    .help("use `--target cuda`, or another precision"));
            }
            let own = || Adapter::open(api, options.device.unwrap_or(0))?.architecture();
            return Ok((hardware::Target::Portable(api, arch.map_or_else(own, |arch| api.architecture(arch))?), ptx));
        }
        if let Some((arch, api)) =
            arch.and_then(|arch| Some((arch, Api::ALL.into_iter().find(|api| api.architecture(arch).is_ok())?)))
        {
            return Err(Error::invalid(format!("{arch} is an architecture of {}", api.title()))
                .help(format!("use `--target {}`", api.name())));
        }
        let target = match options.target {
            None | Some(Target::Cpu) => {
                let for_gpus = [
                    ("a CUDA architecture", arch.is_some_and(|arch| Gpu::from_name(arch).is_ok())),
                    ("`--precision tf32`", uses_tf32),
                    ("`--device`", options.device.is_some()),
                ];
                if let Some((option, _)) = for_gpus.iter().find(|option| option.1) {
                    return Err(
                        Error::invalid(format!("{option} does not go with the CPU")).help("add `--target cuda`")
                    );
                }
                hardware::Target::Cpu(arch.map_or_else(Cpu::detect, Cpu::from_name)?)
            }
            Some(_) => {
                let gpu = arch.map(Gpu::from_name).unwrap_or_else(|| {
                    let card = Card::open(options.device.unwrap_or(0))?;
                    card.architecture().inspect(|gpu| ptx |= !gpu.runs_on(card.capability))
                })?;
                hardware::Target::Cuda(Gpu { uses_tf32, ..gpu })
            }
        };
        Ok((target, ptx))
    }

    /// The target of a build. Checking a model needs no device, so there a typical one stands in where a build fails.
    pub fn likely_target(options: &Options) -> hardware::Target {
        let typical = match options.target {
            Some(Target::Cuda) => {
                hardware::Target::Cuda(Gpu { uses_tf32: options.precision == Precision::Tf32, ..Gpu::PORTABLE })
            }
            other => match other.and_then(Target::api) {
                Some(api) => hardware::Target::Portable(api, api.architectures()[0]),
                None => hardware::Target::Cpu(Cpu::AVX2),
            },
        };
        Self::device(options).map_or(typical, |(target, _)| target)
    }

    /// Builds a graph that is no model, and loads it. The cache keeps only its kernels.
    pub fn load(&self, graph: &graph::Graph, options: &Options) -> Result<runtime::Engine> {
        options.load(self.build(graph, options)?)
    }

    pub(crate) fn build(&self, graph: &graph::Graph, options: &Options) -> Result<plan::EngineFile> {
        let cache = crate::compiler::open_cache(options)?;
        let settings = Settings {
            narrow: self.narrow,
            ptx: self.ptx,
            choices: self.choices.clone(),
            cache: Some(&cache),
            jobs: options.thread_count(),
            ..Settings::new(self.target)
        };
        catalogue::build(graph, &settings)
    }

    /// Finds out, before any time goes into a build, that this machine lacks the device.
    pub fn require_device(&self, options: &Options) -> Result<()> {
        match &self.target {
            _ if !options.remotes.is_empty() => Ok(()),
            hardware::Target::Cpu(cpu) => hardware::require_cpu(cpu.family, &cpu.required()),
            hardware::Target::Cuda(_) => Card::open(options.device.unwrap_or(0)).map(drop),
            hardware::Target::Portable(api, _) => Adapter::open(*api, options.device.unwrap_or(0)).map(drop),
        }
    }
}
