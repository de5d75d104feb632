//! Loading an engine.

use crate::cuda::{Card, Footprint};
use crate::external::{Libraries, open_libraries};
use crate::portable::{self, Adapter, AnyKernels};
use crate::program::Program;
use crate::remote::Remote;
use crate::{Context, cpu, cuda};
use bytes::Bytes;
use offload::Library;
use plan::{CodeKind, EngineFile, Grid, Launch, Plan};
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use tensor::{DType, Error, Result};

/// Maps an engine into memory and checks it, without loading its code.
pub fn map_engine(file: &File) -> Result<EngineFile> {
    // SAFETY: Tilewright replaces engine files by renaming and never changes one in place. Others must not
    // either, as with any program that is running.
    let mapping = unsafe { memmap2::Mmap::map(file) };
    let mapping = mapping.map_err(|error| Error::environment(format!("cannot map the engine into memory: {error}")))?;
    EngineFile::parse(Bytes::from_owner(mapping))
}

pub fn open_engine(path: &Path) -> Result<EngineFile> {
    let file = File::open(path).map_err(|error| Error::io("read", path, error))?;
    map_engine(&file).map_err(|error| error.within(path.display().to_string()))
}

/// A loaded engine. Clones share the code and the weights.
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Loaded>);

pub(crate) struct Loaded {
    pub file: EngineFile,
    pub program: Program,
    pub kernels: Kernels,
    pub libraries: Libraries,
    pub workspace_limit: AtomicU64,
}

pub(crate) enum Kernels {
    Cpu(Arc<cpu::Kernels>),
    Cuda(Arc<cuda::Kernels>),
    Portable(Arc<dyn AnyKernels>),
    Remote(Arc<Remote>),
}

impl Engine {
    /// Loads the engine's code, which runs with all the rights of this process, on `threads` threads or the first GPU.
    pub fn load(file: EngineFile, threads: usize) -> Result<Self> {
        Self::load_on(file, threads, 0)
    }

    /// A GPU's engine is loaded on the one numbered `device`.
    pub fn load_on(file: EngineFile, threads: usize, device: usize) -> Result<Self> {
        Self::load_with(file, threads, device, &[])
    }

    /// The engine may call these libraries, beside the vendors'.
    pub fn load_with(
        mut file: EngineFile,
        threads: usize,
        device: usize,
        libraries: &[Arc<dyn Library>],
    ) -> Result<Self> {
        crate::shards::meet_other_ranks(file.plan())?;
        let chosen = runnable_code(&file, device)?;
        file.adopt_plan_of(chosen);
        let (code, libraries) = (&file.code()[chosen], open_libraries(file.plan(), libraries)?);
        let images = |lengths| images(&code.bytes, lengths, file.plan());
        let kernels = match &code.kind {
            CodeKind::Cpu { features, .. } => {
                if features.iter().any(|feature| feature == hardware::Cpu::MATRIX_FEATURE) {
                    cpu::enable_matrix_unit()?;
                }
                Kernels::Cpu(cpu::Kernels::load(&file, &code.bytes, threads)?.into())
            }
            CodeKind::Cuda { lengths, .. } => {
                Kernels::Cuda(cuda::Kernels::load(Card::open(device)?, &file, &images(lengths)?, threads)?.into())
            }
            CodeKind::Portable { api, lengths } => {
                Kernels::Portable(portable::open(*api, device)?.load(&file, &images(lengths)?, threads)?)
            }
        };
        Ok(Self::new(file, kernels, libraries))
    }

    pub(crate) fn new(file: EngineFile, kernels: Kernels, libraries: Libraries) -> Self {
        let (program, workspace_limit) = (Program::new(file.plan()), u64::MAX.into());
        Self(Arc::new(Loaded { file, program, kernels, libraries, workspace_limit }))
    }

    /// Refuses the runs whose arena would have more bytes.
    pub fn limit_workspace(&self, bytes: u64) {
        self.0.workspace_limit.store(bytes, Ordering::Relaxed);
    }

    /// Loads an engine of HIP, OpenCL or WebGPU on a queue's device. All its runs go to that queue.
    pub fn load_for(file: EngineFile, threads: usize, queue: &portable::Queue) -> Result<Self> {
        let adapter = queue.adapter();
        let fitting = |(position, code): (usize, &plan::Code)| match &code.kind {
            CodeKind::Portable { api, lengths } if *api == adapter.api && adapter.require(&code.arch).is_ok() => {
                Some((position, lengths.clone()))
            }
            _ => None,
        };
        let (chosen, lengths) = file.code().iter().enumerate().find_map(fitting).ok_or_else(|| {
            Error::invalid(format!("the engine holds no code for {}", adapter.name)).help("build it for that device")
        })?;
        let kernels = queue.0.load(&file, &images(&file.code()[chosen].bytes, &lengths, file.plan())?, threads)?;
        let libraries = open_libraries(file.plan(), &[])?;
        Ok(Self::new(file, Kernels::Portable(kernels), libraries))
    }

    pub fn file(&self) -> &EngineFile {
        &self.0.file
    }

    pub fn plan(&self) -> &Plan {
        self.0.file.plan()
    }

    /// The host's threads that a run uses.
    pub fn threads(&self) -> usize {
        match &self.0.kernels {
            Kernels::Cpu(kernels) => kernels.threads(),
            Kernels::Remote(remote) => remote.facts.threads,
            _ => 1,
        }
    }

    pub fn card(&self) -> Option<&'static Card> {
        if let Kernels::Cuda(kernels) = &self.0.kernels { Some(kernels.card) } else { None }
    }

    pub fn is_on_gpu(&self) -> bool {
        match &self.0.kernels {
            Kernels::Cpu(_) => false,
            Kernels::Remote(remote) => remote.facts.is_on_gpu,
            _ => true,
        }
    }

    /// Such as "8 threads", or a card's name.
    pub fn device_name(&self) -> String {
        match &self.0.kernels {
            Kernels::Cpu(kernels) => format!("{} threads", kernels.threads()),
            Kernels::Cuda(kernels) => kernels.card.name.clone(),
            Kernels::Portable(kernels) => kernels.adapter().name.clone(),
            Kernels::Remote(remote) => remote.facts.device_name.clone(),
        }
    }

    /// What one of the plan's launches takes of a GPU.
    pub fn footprint(&self, launch: &Launch) -> Result<Option<Footprint>> {
        match &self.0.kernels {
            Kernels::Cuda(kernels) if launch.external().is_none() => kernels.footprint(launch).map(Some),
            Kernels::Remote(remote) => Ok(remote.facts_of(&self.0, launch).0),
            _ => Ok(None),
        }
    }

    /// How many times [`crate::Limits::flops_per_second`] the units that a launch uses can do, by their design.
    pub fn speed_up(&self, launch: &Launch) -> f64 {
        if let Kernels::Remote(remote) = &self.0.kernels {
            return remote.facts_of(&self.0, launch).1;
        }
        let tensor_operands = match &launch.grid {
            Grid::Gpu(grid) => grid.tensor_operands,
            Grid::External(call) => Some(call.pattern.inputs[0].dtype)
                .filter(|&dtype| dtype.size() < 4 || dtype == DType::F32 && call.pattern.allows_tf32),
            Grid::Cpu { speed_up, .. } => return f64::from(*speed_up),
        };
        let Some(Ok(gpu)) = self.card().map(Card::architecture) else { return 1.0 };
        tensor_operands.map_or(1.0, |dtype| gpu.tensor_speed_up(dtype))
    }

    /// The arena's size for inputs of these types and shapes, one for each of the plan's.
    pub fn workspace_bytes(&self, inputs: &[(DType, &[usize])]) -> Result<usize> {
        let mut symbols = crate::symbols::Symbols::new(&self.plan().symbols);
        crate::inputs::check_count(self.plan(), inputs.len())?;
        crate::inputs::bind(&self.0, &|input| inputs[input], &mut symbols)?;
        symbols.values.size(&self.plan().arena_bytes)
    }

    pub fn context(&self) -> Context {
        Context::new(self.clone())
    }
}

/// Cuts a GPU's code into an image for each of the plan's kernels.
fn images<'a>(mut code: &'a [u8], lengths: &[u32], plan: &Plan) -> Result<Vec<&'a [u8]>> {
    let images: Vec<_> = lengths.iter().map_while(|&length| code.split_off(..length as usize)).collect();
    if images.len() != plan.kernels.len() {
        return Err(Error::invalid("the engine's code lacks some of its kernels"));
    }
    Ok(images)
}

/// The position of the best code that runs here.
pub(crate) fn runnable_code(file: &EngineFile, device: usize) -> Result<usize> {
    let mut refusal = Error::invalid("the engine holds no code");
    for (position, code) in file.code().iter().enumerate() {
        let verdict = match &code.kind {
            CodeKind::Cpu { family, features } => hardware::require_cpu(family, features),
            CodeKind::Cuda { .. } => cuda::require_card(Card::open(device)?, file, code),
            CodeKind::Portable { api, .. } => Adapter::open(*api, device)?.require(&code.arch),
        };
        match verdict {
            Ok(()) => return Ok(position),
            Err(error) => refusal = error,
        }
    }
    Err(refusal)
}
