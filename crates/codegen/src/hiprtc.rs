//! The driver of hiprtc, AMD's compiler library. It needs no GPU.

use crate::ObjectStore;
use crate::jobs::compile_stored;
use crate::rtc::{self, Api};
use hardware::{Gpu, SharedLibrary};
use tensor::{Error, Result};

const LIBRARY: SharedLibrary = SharedLibrary {
    variable: "TILEWRIGHT_HIPRTC",
    names: &["libhiprtc.so.7", "libhiprtc.so.6", "libhiprtc.so"],
    packages: &[],
};
/// Denormals are flushed and contraction is off, as on the CPU. Vectors are read and written as words. A unit's id
/// would come from a temporary file's name, and make each build differ.
const OPTIONS: [&str; 7] = [
    "--hiprtc-no-builtin-header",
    "-O3",
    "-fuse-cuid=none",
    "-ffp-contract=off",
    "-fgpu-flush-denormals-to-zero",
    "-fno-strict-aliasing",
    "-Wno-everything",
];

pub struct Hiprtc {
    api: Api,
    /// The library's own version number stays the same from one ROCm to the next, but its file's name has theirs.
    version: String,
    /// How many sources are compiled at once.
    pub jobs: usize,
}

impl Hiprtc {
    /// Takes the library that `TILEWRIGHT_HIPRTC` names, or else the first in the usual places.
    pub fn find() -> Result<Self> {
        let remedy = format!(
            "install ROCm 6.3 or later, or set {} to the library or its folder; an engine that is already built does not need it",
            LIBRARY.variable
        );
        let load = |file: &std::path::Path| {
            let (api, real) = (Api::load(file, "hiprtc", ["Code"; 2])?, file.canonicalize().unwrap_or(file.into()));
            let version = real.file_name().unwrap_or_default().to_string_lossy().into();
            Ok(Self { api, version, jobs: hardware::available_threads() })
        };
        LIBRARY.find("hiprtc", load).map_err(|cause| Error::environment(cause).help(remedy))
    }

    pub fn version(&self) -> &str {
        &self.version
    }

    /// Compiles the sources in parallel, each to a code object of its own. `on_compiled` is called as each is done.
    pub fn images(
        &self,
        sources: &[&str],
        gpu: &Gpu,
        store: Option<&dyn ObjectStore>,
        on_compiled: &(dyn Fn() + Sync),
    ) -> Result<Vec<Vec<u8>>> {
        let options: Vec<_> =
            OPTIONS.map(String::from).into_iter().chain([format!("--offload-arch={}", gpu.name)]).collect();
        compile_stored(sources, self.jobs, [&self.version, &options.join(" ")], store, on_compiled, |source| {
            let (image, log) = self.api.compile(source, &options, false);
            image.ok_or_else(|| rtc::failure("hiprtc", &self.version, &log))
        })
    }
}
