//! The driver of NVRTC, NVIDIA's compiler library. It needs no GPU.

use crate::ObjectStore;
use crate::jobs::compile_stored;
use crate::rtc::{self, Api};
use hardware::{Gpu, SharedLibrary};
use std::path::{Path, PathBuf};
use tensor::{Error, Result};

const LIBRARY: SharedLibrary = SharedLibrary {
    variable: "TILEWRIGHT_NVRTC",
    names: if cfg!(windows) {
        &["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"]
    } else {
        &["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"]
    },
    packages: &["nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"],
};
/// Denormals are flushed and contraction is off, as on the CPU.
const OPTIONS: [&str; 4] = ["--std=c++17", "--ftz=true", "--fmad=false", "--ptxas-options=-v"];
/// The first version that knows `sm_90a`.
const OLDEST: (i32, i32) = (12, 0);
/// From this version on NVRTC has a cache of its own, which starts the driver and swallows the assembler's log.
const CACHES_FROM: (i32, i32) = (12, 9);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Machine code for one architecture.
    Cubin,
    /// Text that the driver compiles for its card. It ends in a zero byte.
    Ptx,
}

pub struct Compiled {
    pub image: Vec<u8>,
    /// Warnings, and for a cubin what the assembler says of the kernel.
    pub log: String,
}

impl Compiled {
    /// For each thread. Only a cubin's log has the figure.
    pub fn registers(&self) -> Option<u32> {
        self.figure(" registers")
    }

    /// The bytes that a thread stores to memory for want of registers. Only a cubin's log has the figure.
    pub fn spilled_bytes(&self) -> Option<u32> {
        self.figure(" bytes spill stores")
    }

    /// A thread's local memory: its spills, and arrays that could not be kept in registers.
    pub fn stack_bytes(&self) -> Option<u32> {
        self.figure(" bytes stack frame")
    }

    fn figure(&self, unit: &str) -> Option<u32> {
        self.log.match_indices(unit).filter_map(|(at, _)| self.log[..at].rsplit(' ').next()?.parse().ok()).max()
    }
}

pub struct Nvrtc {
    api: Api,
    /// How many sources are compiled at once.
    pub jobs: usize,
}

impl Nvrtc {
    /// Takes the library that `TILEWRIGHT_NVRTC` names, or else the first in the usual places that is new enough.
    pub fn find() -> Result<Self> {
        let remedy = format!(
            "run `pip install nvidia-cuda-nvrtc` or install the CUDA toolkit, or set {} to the library or its folder; \
             an engine that is already built needs only the driver",
            LIBRARY.variable
        );
        let found = LIBRARY.find(&format!("NVRTC {} or later", OLDEST.0), Self::load);
        found.map_err(|cause| Error::environment(cause).help(remedy))
    }

    fn load(file: &Path) -> Result<Self, String> {
        // These come first: once the library is loaded, another thread can find it by its bare name and use it.
        builtins(file).iter().try_for_each(|builtins| rtc::open(builtins).map(drop))?;
        let compiler = Self { api: Api::load(file, "nvrtc", ["CUBIN", "PTX"])?, jobs: hardware::available_threads() };
        if compiler.api.version < OLDEST {
            return Err(format!("it is {}, but must be {} or later", compiler.version(), OLDEST.0));
        }
        Ok(compiler)
    }

    pub fn version(&self) -> String {
        format!("NVRTC {}.{}", self.api.version.0, self.api.version.1)
    }

    /// Compiles one kernel, without the cache.
    pub fn compile(&self, source: &str, gpu: &Gpu, form: Form) -> Result<Compiled> {
        match self.api.compile(source, &self.options(gpu, form), form == Form::Ptx) {
            (Some(image), log) => Ok(Compiled { image, log }),
            (None, log) => Err(rtc::failure("NVRTC", &self.version(), &log)),
        }
    }

    /// Compiles the sources in parallel, each to an image of its own. `on_compiled` is called as each is done.
    pub fn images(
        &self,
        sources: &[&str],
        gpu: &Gpu,
        form: Form,
        store: Option<&dyn ObjectStore>,
        on_compiled: &(dyn Fn() + Sync),
    ) -> Result<Vec<Vec<u8>>> {
        let (version, options) = (self.version(), self.options(gpu, form).join(" "));
        let compile = |source: &str| Ok(self.compile(source, gpu, form)?.image);
        compile_stored(sources, self.jobs, [&version, &options], store, on_compiled, compile)
    }

    fn options(&self, gpu: &Gpu, form: Form) -> Vec<String> {
        let kind = if form == Form::Ptx { "compute" } else { "sm" };
        let specific = if gpu.is_hopper() { "a" } else { "" };
        let architecture = format!("--gpu-architecture={kind}_{}{specific}", gpu.capability);
        let uncached = (self.api.version >= CACHES_FROM).then_some("--no-cache");
        OPTIONS.into_iter().chain(uncached).map(String::from).chain([architecture]).collect()
    }
}

/// NVRTC opens these by their bare names, which finds them outside the loader's path only if they are loaded already.
fn builtins(library: &Path) -> Vec<PathBuf> {
    let start = if cfg!(windows) { "nvrtc-builtins64" } else { "libnvrtc-builtins.so." };
    library.parent().map(|folder| hardware::entries_starting(folder, start)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_assemblers_figures() {
        let log = "ptxas info    : Function properties for k\n\
                   ptxas         .     24 bytes stack frame, 8 bytes spill stores, 12 bytes spill loads\n\
                   ptxas info    : Used 168 registers, used 1 barriers\n";
        let compiled = Compiled { image: Vec::new(), log: log.into() };
        let figures = [compiled.registers(), compiled.spilled_bytes(), compiled.stack_bytes()];
        assert_eq!(figures, [Some(168), Some(8), Some(24)]);
    }
}
