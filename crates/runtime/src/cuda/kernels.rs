//! An engine's code and weights on a card.

use super::driver::{Card, Owned, Status, fetch};
use super::memory::Block;
use crate::device::grid_of;
use crate::loaders::load_in_shares;
use cudarc::driver::sys::{self, CUfunction_attribute as Attribute};
use plan::{Code, CodeKind, EngineFile, GpuGrid, Launch};
use std::ffi::CString;
use tensor::{Error, Result};

/// A kernel in a module of its own.
pub(super) struct Function {
    pub handle: sys::CUfunction,
    _module: Owned<sys::CUmodule>,
}

// SAFETY: any thread may use the driver's handles, and a loaded function does not change.
unsafe impl Send for Function {}
// SAFETY: as above.
unsafe impl Sync for Function {}

impl Function {
    /// `image` is a cubin, or PTX. The card must have been entered.
    pub fn load(card: &'static Card, image: &[u8], name: &str, shared_bytes: u32) -> Result<Self> {
        const ACTION: &str = "load the engine's code";
        /// In per cent. With one division of L1 and shared memory, a kernel can start beside the one before it.
        const LARGEST_CARVE_OUT: i32 = 100;
        // The copy is aligned, and ends as a C string does.
        let image = [image, &[0]].concat();
        let name =
            CString::new(name).map_err(|_| Error::invalid("the name of one of the engine's kernels is damaged"))?;
        // SAFETY: an engine is trusted as a program is, each call writes its result, and the module is unloaded last.
        unsafe {
            let load = |made| sys::cuModuleLoadData(made, image.as_ptr().cast());
            let module = card.own(ACTION, load, sys::cuModuleUnload)?;
            let handle = fetch(ACTION, |found| sys::cuModuleGetFunction(found, module.handle, name.as_ptr()))?;
            let set = |attribute, value| sys::cuFuncSetAttribute(handle, attribute, value).or_cannot(ACTION);
            set(Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes as i32)?;
            set(Attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, LARGEST_CARVE_OUT)?;
            Ok(Self { handle, _module: module })
        }
    }
}

/// What a launch takes of a multiprocessor.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Footprint {
    /// For each thread.
    pub registers: u32,
    /// For each thread: spills, and arrays that are not in registers.
    pub local_bytes: u32,
    pub threads: u32,
    pub shared_bytes: u32,
    /// How many blocks fit on a multiprocessor at once.
    pub resident_blocks: u32,
    /// The part of a multiprocessor's threads that those blocks have.
    pub occupancy: f64,
}

pub(crate) struct Kernels {
    pub card: &'static Card,
    /// In the order of [`plan::Plan::kernels`].
    pub(super) functions: Vec<Function>,
    pub(super) weights: Block,
    /// Whether any launch can report a failed check.
    pub(super) has_checks: bool,
}

/// Refuses code that the card cannot run.
pub(crate) fn require_card(card: &Card, file: &EngineFile, code: &Code) -> Result<()> {
    let CodeKind::Cuda { capability, is_ptx, plan, .. } = &code.kind else { return Ok(()) };
    let refuse = |cause: String| {
        let remedy = match card.architecture() {
            Ok(gpu) if gpu.runs_on(card.capability) => format!("build it again with `--arch {}`", gpu.name),
            Ok(gpu) => format!("build it again with `--arch {} --ptx`", gpu.name),
            Err(error) => return Err(error),
        };
        Err(Error::environment(format!("the engine is built for {}, {cause}", code.arch)).help(remedy))
    };
    let runs = if *is_ptx {
        *capability <= card.capability
    } else {
        hardware::Gpu::from_name(&code.arch)?.runs_on(card.capability)
    };
    if !runs {
        return refuse(format!("which {card} cannot run"));
    }
    for launch in plan.as_deref().unwrap_or(file.plan()).launches().filter(|launch| launch.external().is_none()) {
        let (wanted, room) = (grid_of(launch)?.shared_bytes, card.shared_bytes);
        if wanted > room {
            return refuse(format!("and needs {wanted} bytes of shared memory where {card} has {room}"));
        }
    }
    Ok(())
}

impl Kernels {
    /// There is an image for each of the plan's kernels.
    pub fn load(card: &'static Card, file: &EngineFile, images: &[&[u8]], jobs: usize) -> Result<Self> {
        let plan = file.plan();
        let mut shared_bytes = vec![0; plan.kernels.len()];
        for launch in plan.launches().filter(|launch| launch.external().is_none()) {
            let most = &mut shared_bytes[launch.kernel as usize];
            *most = grid_of(launch)?.shared_bytes.max(*most);
        }
        let _current = card.enter()?;
        let kernels: Vec<((&[u8], &String), u32)> =
            images.iter().copied().zip(&plan.kernels).zip(shared_bytes).collect();
        let (functions, weights) = load_in_shares(
            &kernels,
            kernels.len().div_ceil(jobs.max(1)),
            |share| -> Result<Vec<Function>> {
                let _current = card.enter()?;
                share.iter().map(|&((image, name), shared)| Function::load(card, image, name, shared)).collect()
            },
            || Block::holding(card, file.weights()),
        )?;
        let has_checks = plan.launches().any(|launch| !launch.checks.is_empty());
        Ok(Self { card, functions, weights: weights?, has_checks })
    }

    pub fn footprint(&self, launch: &Launch) -> Result<Footprint> {
        const ACTION: &str = "query a kernel";
        let &GpuGrid { threads, shared_bytes, .. } = grid_of(launch)?;
        let (function, _current) = (self.functions[launch.kernel as usize].handle, self.card.enter()?);
        // SAFETY: the function is loaded, and each call writes its result.
        unsafe {
            let get = |what| fetch(ACTION, |value| sys::cuFuncGetAttribute(value, what, function)).map(|n| n as u32);
            let resident_blocks = fetch(ACTION, |blocks| {
                sys::cuOccupancyMaxActiveBlocksPerMultiprocessor(
                    blocks,
                    function,
                    threads as i32,
                    shared_bytes as usize,
                )
            })? as u32;
            Ok(Footprint {
                registers: get(Attribute::CU_FUNC_ATTRIBUTE_NUM_REGS)?,
                local_bytes: get(Attribute::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?,
                threads,
                shared_bytes,
                resident_blocks,
                occupancy: f64::from(resident_blocks * threads) / f64::from(self.card.threads),
            })
        }
    }
}
