//! From the kernels' sources to an engine's code.

use crate::{Lowered, LoweredKernel, Settings};
use codegen::ObjectStore;
use codegen::cc::CCompiler;
use codegen::hiprtc::Hiprtc;
use codegen::nvrtc::{Form, Nvrtc};
use hardware::{Api, Cpu, Gpu, Target};
use plan::{Code, CodeKind, Plan};
use tensor::{Error, Result};

pub(crate) enum Toolchain {
    Cpu(CCompiler, Cpu),
    Cuda {
        nvrtc: Nvrtc,
        gpu: Gpu,
        ptx: bool,
    },
    Hip(Hiprtc, Gpu),
    /// The device's driver compiles the source as it loads the engine.
    Source(Api, Gpu),
}

/// Some kernels that become one [`Code`].
struct Bundle<'a> {
    kernels: &'a [LoweredKernel],
    gpu: Gpu,
    form: Form,
    plan: Option<&'a Plan>,
}

fn sources(kernels: &[LoweredKernel]) -> Vec<&str> {
    kernels.iter().map(|kernel| kernel.source.as_str()).collect()
}

/// Hopper's own instructions exist on no later card, so its PTX must be of other kernels.
fn for_later_cards(gpu: &Gpu) -> Gpu {
    if gpu.is_hopper() { Gpu { uses_tf32: gpu.uses_tf32, ..Gpu::PORTABLE } } else { *gpu }
}

impl Toolchain {
    pub fn find(settings: &Settings) -> Result<Self> {
        match settings.target {
            Target::Cpu(_) | Target::Portable(..) if settings.ptx => {
                Err(Error::invalid("only a CUDA engine can carry PTX")
                    .help("add `--target cuda`, or leave out `--ptx`"))
            }
            Target::Cpu(cpu) if cpu == Cpu::WASM => {
                Err(Error::invalid("no engine holds WebAssembly").help("use `tilewright export`, or another `--arch`"))
            }
            Target::Cpu(cpu) => {
                let mut compiler = CCompiler::find(&cpu)?;
                compiler.jobs = settings.jobs;
                Ok(Self::Cpu(compiler, cpu))
            }
            Target::Cuda(gpu) => {
                let mut nvrtc = Nvrtc::find()?;
                nvrtc.jobs = settings.jobs;
                Ok(Self::Cuda { nvrtc, gpu, ptx: settings.ptx })
            }
            Target::Portable(Api::Hip, gpu) => {
                let mut hiprtc = Hiprtc::find()?;
                hiprtc.jobs = settings.jobs;
                Ok(Self::Hip(hiprtc, gpu))
            }
            Target::Portable(api, gpu) => Ok(Self::Source(api, gpu)),
        }
    }

    /// The target of [`Lowered::alternative`], if the engine needs one.
    pub fn alternative(&self) -> Option<Target> {
        let Self::Cuda { gpu, ptx: true, .. } = self else { return None };
        gpu.is_hopper().then(|| Target::Cuda(for_later_cards(gpu)))
    }

    /// How many times [`Self::compile`] calls `on_compiled`.
    pub fn steps(&self, lowered: &Lowered) -> usize {
        match self {
            Self::Cpu(..) | Self::Hip(..) => lowered.kernels.len(),
            Self::Source(..) => 0,
            Self::Cuda { gpu, ptx, .. } => bundles(lowered, gpu, *ptx).map(|bundle| bundle.kernels.len()).sum(),
        }
    }

    /// Best first.
    pub fn compile(
        &self,
        lowered: &Lowered,
        store: Option<&dyn ObjectStore>,
        on_compiled: &(dyn Fn() + Sync),
    ) -> Result<Vec<Code>> {
        match self {
            Self::Cpu(compiler, cpu) => {
                let bytes = compiler.shared_object(&sources(&lowered.kernels), store, on_compiled)?;
                // An engine that leaves the matrix unit alone needs no permission for it, and runs on more machines.
                let has_matrices = lowered.kernels.iter().any(|kernel| kernel.ir.uses_matrix_unit());
                let is_used = |feature: &&str| has_matrices || *feature != Cpu::MATRIX_FEATURE;
                let features = cpu.required().into_iter().filter(is_used).map(String::from).collect();
                let kind = CodeKind::Cpu { family: cpu.family.into(), features };
                Ok(vec![Code { kind, arch: cpu.name.into(), bytes }])
            }
            Self::Cuda { nvrtc, gpu, ptx } => {
                let code = |Bundle { kernels, gpu, form, plan }| {
                    let images = nvrtc.images(&sources(kernels), &gpu, form, store, on_compiled)?;
                    let kind = CodeKind::Cuda {
                        capability: gpu.capability,
                        is_ptx: form == Form::Ptx,
                        lengths: images.iter().map(|image| image.len() as u32).collect(),
                        plan: plan.cloned().map(Box::new),
                    };
                    Ok(Code { kind, arch: gpu.name.into(), bytes: images.concat() })
                };
                bundles(lowered, gpu, *ptx).map(code).collect()
            }
            Self::Hip(hiprtc, gpu) => {
                Ok(vec![joined(Api::Hip, gpu, &hiprtc.images(&sources(&lowered.kernels), gpu, store, on_compiled)?)])
            }
            Self::Source(api, gpu) => Ok(vec![joined(*api, gpu, &sources(&lowered.kernels))]),
        }
    }
}

fn joined(api: Api, gpu: &Gpu, images: &[impl AsRef<[u8]>]) -> Code {
    let images: Vec<_> = images.iter().map(AsRef::as_ref).collect();
    let lengths = images.iter().map(|image| image.len() as u32).collect();
    Code { kind: CodeKind::Portable { api, lengths }, arch: gpu.name.into(), bytes: images.concat() }
}

fn bundles<'a>(lowered: &'a Lowered, gpu: &Gpu, ptx: bool) -> impl Iterator<Item = Bundle<'a>> {
    let native = Bundle { kernels: &lowered.kernels, gpu: *gpu, form: Form::Cubin, plan: None };
    let alternative = lowered.alternative.as_ref();
    let kernels = alternative.map_or(&lowered.kernels, |(_, kernels)| kernels);
    let text = Bundle { kernels, gpu: for_later_cards(gpu), form: Form::Ptx, plan: alternative.map(|(plan, _)| plan) };
    [native].into_iter().chain(ptx.then_some(text))
}
