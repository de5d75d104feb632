//! `tilewright build`

use crate::model::{is_named_onnx, require_onnx};
use crate::options::Shared;
use crate::{Failure, Outcome};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// An ONNX file
    model: PathBuf,
    /// The engine file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Let `tilewright refit` replace the weights later
    #[arg(long)]
    refittable: bool,
    #[command(flatten)]
    shared: Shared,
}

pub fn main(args: &Args) -> Outcome {
    let (output, model) = (engine_path(&args.output)?, args.shared.open_onnx(require_onnx(&args.model)?)?);
    let mut options = args.shared.options_for(&model)?;
    options.refittable = args.refittable;
    let build = |options: &_| tilewright::compiler::build_model(&model, output, options);
    Ok(args.shared.with_progress(&options, build)?)
}

pub fn engine_path(path: &Path) -> Outcome<&Path> {
    if is_named_onnx(path) {
        return Err(Failure::Usage("an engine's name must not end in .onnx; end it in .engine".into()));
    }
    Ok(path)
}
