//! `tilewright refit`

use super::build::engine_path;
use crate::model::{require_engine, require_onnx};
use crate::{Outcome, files};
use std::path::PathBuf;
use tensor::Error;

#[derive(clap::Args)]
pub struct Args {
    /// An engine that was built with --refittable
    engine: PathBuf,
    /// The same model with other weights, or some weights by name in a .safetensors or .npz file
    weights: PathBuf,
    /// The engine file to write, which may be ENGINE itself
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub fn main(args: &Args) -> Outcome {
    let (engine, output) = (require_engine(&args.engine)?, engine_path(&args.output)?);
    if !files::is_named_as_tensors(&args.weights) {
        return Ok(tilewright::refit_from_onnx(engine, require_onnx(&args.weights)?, output)?);
    }
    let (weights, path) = (files::read(&args.weights)?, args.weights.display());
    if weights.is_empty() || weights.iter().any(|(name, _)| name.is_empty()) {
        let remedy = "save each weight under its initializer's name, as .safetensors or .npz";
        return Err(Error::invalid(format!("{path} holds no named tensor")).help(remedy).into());
    }
    if files::is_same(output, &args.weights) {
        return Err(Error::invalid(format!("{path} holds the weights"))
            .help("write the engine to another path")
            .into());
    }
    Ok(tilewright::refit(engine, &weights.into_iter().collect(), output)?)
}
