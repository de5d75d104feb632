//! A model as files that need no Tilewright: a static library with a header, or a JavaScript module.
//!
//! All of them run the plan as [C](program). For WebGPU that C is WebAssembly too, and leaves the launches to JavaScript.
#![forbid(unsafe_code)]

mod header;
mod program;
mod web;

use codegen::ObjectStore;
use codegen::cc::CCompiler;
use compile::Lowered;
use program::Device;
use std::collections::BTreeMap;
use tensor::{Error, Form, Result, Tensor};
pub use web::{refuse_webgpu, web_module};

/// What the linker's usual code model can reach, with room for the rest of a program.
const MOST_WEIGHT_BYTES: u64 = 15 << 27;

/// Files by name.
pub type Files = Vec<(String, Vec<u8>)>;

/// A model that is lowered for one target.
pub struct Model {
    pub lowered: Lowered,
    /// The inputs whose values the plan has taken in.
    pub constants: BTreeMap<String, Tensor>,
}

pub struct Tools<'a> {
    pub name: &'a Name,
    pub arch: &'a str,
    pub compiler: &'a CCompiler,
    pub store: Option<&'a dyn ObjectStore>,
    /// Called for each kernel that is done.
    pub on_compiled: &'a (dyn Fn() + Sync),
}

/// What the files and the C symbols start with.
#[derive(Clone)]
pub struct Name(String);

impl std::str::FromStr for Name {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_word = text.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        match text.starts_with(|first: char| first.is_ascii_alphabetic()) && is_word {
            true => Ok(Self(text.into())),
            false => Err("give a letter followed by letters, digits and `_`"),
        }
    }
}

impl Model {
    fn check(&self) -> Result<()> {
        let plan = &self.lowered.plan;
        if let Some(library) = plan.libraries().first() {
            return Err(Error::unsupported(format!("an exported model cannot call {library}"))
                .help("leave out `--libraries` and `--offload`"));
        }
        let mut parameters = plan.signature.inputs.iter().chain(&plan.signature.outputs);
        if let Some(parameter) = parameters.find(|parameter| parameter.form != Form::Tensor) {
            return Err(Error::unsupported(format!("{:?} is not a tensor of numbers", parameter.name))
                .help("cut the strings, sequences and optionals from the model's ends, or use `tilewright build`"));
        }
        if self.lowered.weight_bytes > MOST_WEIGHT_BYTES {
            let bytes = self.lowered.weight_bytes;
            return Err(Error::unsupported(format!(
                "the weights take {bytes} bytes, past the {MOST_WEIGHT_BYTES} of an export"
            ))
            .help("lower `--precision`, or use `tilewright build`"));
        }
        Ok(())
    }

    /// The kernels, and last the plan. Names start with the model's, since two libraries may hold one kernel for two CPUs.
    fn sources(&self, name: &Name, device: Device) -> Result<Vec<String>> {
        let kernels = self.lowered.kernels.iter().filter(|_| device != Device::WebGpu);
        let renamed = kernels.map(|kernel| kernel.source.replace(&kernel.name, &program::symbol(name, &kernel.name)));
        Ok(renamed.chain([program::source(self, name, device)?]).collect())
    }
}

/// `libNAME.a` and `NAME.h`.
pub fn static_library(model: &Model, tools: &Tools) -> Result<Files> {
    model.check()?;
    let (Name(name), sources) = (tools.name, model.sources(tools.name, Device::Native)?);
    let sources: Vec<_> = sources.iter().map(String::as_str).collect();
    let weights = (&*program::symbol(tools.name, "weights"), &model.lowered.packed_weights()?[..]);
    let library = tools.compiler.archive(&sources, weights, plan::ALIGNMENT, tools.store, tools.on_compiled)?;
    let header = header::header(&model.lowered.plan, tools.name, tools.arch)?;
    Ok(vec![(format!("lib{name}.a"), library), (format!("{name}.h"), header.into())])
}
