//! The MODEL argument: an ONNX file or an engine.

use crate::inputs::{Feed, InputArgs};
use crate::options::Shared;
use crate::{Outcome, job};
use plan::EngineFile;
use runtime::Engine;
use runtime::shards::{own_path, require_ranks};
use std::fs::File;
use std::io::Read;
use std::path::Path;
use tensor::{Error, Result, Wrapping};
use tilewright::Options;
use tilewright::compiler::{self, Goal, Reuse};

pub enum Model {
    Onnx(Box<onnx::Model>),
    Engine(Box<EngineFile>),
}

pub fn is_named_onnx(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
}

fn is_engine(path: &Path) -> bool {
    let mut magic = [0; plan::MAGIC.len()];
    path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic == plan::MAGIC
}

/// For commands that cannot work from an engine.
pub fn require_onnx(path: &Path) -> Result<&Path> {
    if is_engine(path) {
        return Err(Error::invalid(format!("{} is an engine, not an ONNX model", path.display()))
            .help("give the ONNX file that it was built from"));
    }
    Ok(path)
}

/// For commands that cannot work from an ONNX file. See [`Model::open`] for why the name matters.
pub fn require_engine(path: &Path) -> Result<&Path> {
    if is_named_onnx(path) {
        return Err(Error::invalid(format!("{} is named as an ONNX model, not as an engine", path.display()))
            .help("give an engine that `tilewright build` wrote"));
    }
    Ok(path)
}

pub fn declared_inputs(model: &onnx::Model) -> Vec<(String, Wrapping)> {
    model.inputs().into_iter().map(|input| (input.name, input.wrapping)).collect()
}

impl Model {
    pub fn open(path: &Path, shared: &Shared) -> Outcome<Self> {
        let path = &if job::several().is_some() && !is_named_onnx(path) { own_path(path)? } else { path.into() };
        if !is_engine(path) {
            return Ok(Self::Onnx(shared.open_onnx(path)?.into()));
        }
        // People take an ONNX file to be data, so one must never get to run code of its own.
        if is_named_onnx(path) {
            let cause = format!("{} is named as an ONNX model, but is an engine with native code", path.display());
            return Err(Error::invalid(cause).help("if you trust it, rename it to end in .engine").into());
        }
        shared.refuse_build_options()?;
        Ok(Self::Engine(runtime::open_engine(path)?.into()))
    }

    pub fn inputs(&self) -> Vec<(String, Wrapping)> {
        match self {
            Self::Onnx(model) => declared_inputs(model),
            Self::Engine(file) => {
                file.plan().signature.inputs.iter().map(|input| (input.name.clone(), input.wrapping)).collect()
            }
        }
    }

    pub fn options(&self, shared: &Shared) -> Outcome<Options> {
        if let Self::Onnx(model) = self { shared.options_for(model) } else { shared.options() }
    }

    /// Compiles an ONNX file through the cache.
    pub fn into_engine_file(self, shared: &Shared, options: &Options, reuse: Reuse) -> Result<EngineFile> {
        match self {
            Self::Onnx(model) => {
                shared.with_progress(options, |options| compiler::cached_engine(&model, options, reuse))
            }
            Self::Engine(file) => Ok(*file),
        }
    }

    /// Reads the inputs that were given, and loads an engine that suits them.
    pub fn load(self, shared: &Shared, inputs: &InputArgs, reuse: Reuse) -> Outcome<(Engine, Feed)> {
        match (&self, shared.options()?, job::several()) {
            (Self::Onnx(_), options, _) => {
                options.shards.map_or(Ok(()), require_ranks)?;
                Goal::new(&options)?.require_device(&options)?;
            }
            (Self::Engine(file), _, Some(count)) if file.plan().shard().is_none() => {
                return Err(Error::invalid(format!("the engine is not sharded, but the job has {count} ranks"))
                    .help(format!("build it with `--shards {count}`, or run it without `mpiexec`"))
                    .into());
            }
            _ => {}
        }
        let mut options = self.options(shared)?;
        let feed = inputs.feed(&self.inputs(), &mut options)?;
        let file = self.into_engine_file(shared, &options, reuse)?;
        Ok((options.load(file)?, feed))
    }
}
