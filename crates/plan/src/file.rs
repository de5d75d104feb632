//! The engine file's layout, and reading it.
//!
//! A file is a [`Header`], zeros up to [`WEIGHTS_START`], the weights, a description that holds the plan and the
//! code, and an appendix that only refitting reads. The weights come first so that they can be written while the code
//! is still being compiled.

use crate::Plan;
use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};
use tensor::{Error, Result};
use xxhash_rust::xxh3::xxh3_64;

/// The first bytes of every engine file.
pub const MAGIC: [u8; 8] = *b"\x89TWENG\r\n";
pub const FORMAT_VERSION: u64 = 1;
/// A multiple of the page size of x86-64 and of Apple's Arm CPUs.
pub(crate) const WEIGHTS_START: usize = 16 << 10;

/// Machine code, and the device that it needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Code {
    pub kind: CodeKind,
    /// The value of `--arch` that it was built with.
    pub arch: String,
    pub bytes: Vec<u8>,
}

/// Engine files store the position in this list, so it only grows at its end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CodeKind {
    /// A shared object with no undefined symbol, which exports a [`crate::CpuKernel`] for each of the plan's kernels.
    Cpu { family: String, features: Vec<String> },
    /// An image for each of the plan's kernels, one after another: cubins, or PTX for the driver to compile.
    Cuda {
        /// The compute capability, as major × 10 + minor.
        capability: u32,
        is_ptx: bool,
        lengths: Vec<u32>,
        /// Takes the place of the engine's plan, where these kernels need other launches. It has the same ports.
        plan: Option<Box<Plan>>,
    },
    /// An image for each of the plan's kernels: HIP's code objects, or OpenCL C or WGSL for the driver to compile.
    Portable { api: hardware::Api, lengths: Vec<u32> },
}

impl Code {
    pub(crate) fn own_plan(&self) -> Option<&Plan> {
        if let CodeKind::Cuda { plan, .. } = &self.kind { plan.as_deref() } else { None }
    }
}

/// An input whose value shaped the code, so that every run must give it again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConstantInput {
    /// A position in [`Plan::inputs`].
    pub input: u32,
    pub bytes: Vec<u8>,
}

/// Little-endian 64-bit words after [`MAGIC`] and [`FORMAT_VERSION`], followed by their own checksum.
#[derive(Clone)]
pub(crate) struct Header {
    pub weight_bytes: u64,
    pub weights_checksum: u64,
    pub description_bytes: u64,
    pub description_checksum: u64,
    pub appendix_bytes: u64,
    pub appendix_checksum: u64,
}

impl Header {
    pub fn to_bytes(&self) -> Vec<u8> {
        let words = [
            FORMAT_VERSION,
            self.weight_bytes,
            self.weights_checksum,
            self.description_bytes,
            self.description_checksum,
            self.appendix_bytes,
            self.appendix_checksum,
        ];
        let mut bytes = [MAGIC.as_slice(), words.map(u64::to_le_bytes).as_flattened()].concat();
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        bytes
    }

    fn parse(file: &[u8]) -> Result<Self> {
        let Some(mut words) = file.strip_prefix(&MAGIC) else {
            return Err(Error::invalid("the file is not a Tilewright engine").help("make one with `tilewright build`"));
        };
        let mut next = || words.try_get_u64_le().map_err(|_| damaged("it is truncated within its header"));
        let version = next()?;
        if version != FORMAT_VERSION {
            return Err(Error::unsupported(format!(
                "the engine has format version {version}, but this Tilewright reads version {FORMAT_VERSION}"
            ))
            .help("update Tilewright, or build the engine again from the ONNX file"));
        }
        let header = Self {
            weight_bytes: next()?,
            weights_checksum: next()?,
            description_bytes: next()?,
            description_checksum: next()?,
            appendix_bytes: next()?,
            appendix_checksum: next()?,
        };
        next()?;
        if file.starts_with(&header.to_bytes()) { Ok(header) } else { Err(damaged("its header fails its checksum")) }
    }
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the engine file is damaged: {cause}"))
        .help("copy the file again, or build it again from the ONNX file")
}

/// An engine file whose plan is valid and whose header, plan and code match their checksums.
#[derive(Clone)]
pub struct EngineFile {
    plan: Plan,
    constants: Vec<ConstantInput>,
    code: Vec<Code>,
    weights: Bytes,
    appendix: Bytes,
    header: Header,
    whole: Bytes,
}

impl EngineFile {
    /// Does not read the weights, which stay within `file`.
    pub fn parse(file: Bytes) -> Result<Self> {
        let header = Header::parse(&file)?;
        let length = file.len() as u128;
        let parts = [WEIGHTS_START as u64, header.weight_bytes, header.description_bytes, header.appendix_bytes];
        let expected: u128 = parts.into_iter().map(u128::from).sum();
        if length != expected {
            let fault = if length < expected { "truncated" } else { "too long" };
            return Err(damaged(format!("it is {fault}, with {length} bytes instead of {expected}")));
        }
        let weights = WEIGHTS_START..WEIGHTS_START + header.weight_bytes as usize;
        let (description, appendix) = file[weights.end..].split_at(header.description_bytes as usize);
        if xxh3_64(description) != header.description_checksum {
            return Err(damaged("its plan and code fail their checksum"));
        }
        let (plan, constants, code): (Plan, Vec<ConstantInput>, Vec<Code>) =
            postcard::from_bytes(description).map_err(damaged)?;
        plan.validate_with(&constants, &code).map_err(damaged)?;
        let (weights, appendix) = (file.slice(weights), file.slice_ref(appendix));
        Ok(Self { plan, constants, code, weights, appendix, header, whole: file })
    }

    /// The file as it was read.
    pub fn bytes(&self) -> &Bytes {
        &self.whole
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Makes [`Self::plan`] the one that goes with the code at this position.
    pub fn adopt_plan_of(&mut self, code: usize) {
        if let Some(plan) = self.code[code].own_plan() {
            self.plan = plan.clone();
        }
    }

    pub fn constants(&self) -> &[ConstantInput] {
        &self.constants
    }

    /// Alternatives that each hold all the kernels, best first.
    pub fn code(&self) -> &[Code] {
        &self.code
    }

    pub fn weights(&self) -> &Bytes {
        &self.weights
    }

    /// Reads all of the appendix, to compare it with its checksum. It is empty unless the engine is refittable.
    pub fn appendix(&self) -> Result<&Bytes> {
        let intact = xxh3_64(&self.appendix) == self.header.appendix_checksum;
        if intact { Ok(&self.appendix) } else { Err(damaged("its recipes for refitting fail their checksum")) }
    }

    /// Reads all the weights and the appendix, and compares them with their checksums.
    pub fn verify_weights(&self) -> Result<()> {
        let intact = xxh3_64(&self.weights) == self.header.weights_checksum;
        if intact { self.appendix().map(drop) } else { Err(damaged("its weights fail their checksum")) }
    }
}
