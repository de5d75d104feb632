//! New weights for an engine that is built.

use crate::compiler::refuse_overwriting;
use crate::{Result, Tensor};
use std::collections::BTreeMap;
use std::path::Path;

/// Writes a copy of an engine in which `weights` replace the model's initializers of the same names. The others keep
/// their values. It needs no C compiler, and `output` may be `engine` itself.
///
/// The engine must have been built with [`Options::refittable`](crate::Options::refittable). A new value for a tensor
/// that shaped the code, such as a shape, is an error.
pub fn refit(engine: impl AsRef<Path>, weights: &BTreeMap<String, Tensor>, output: impl AsRef<Path>) -> Result<()> {
    compile::refit(&runtime::open_engine(engine.as_ref())?, weights, None, output.as_ref())
}

/// Like [`refit`], with the weights of an ONNX file that differs in nothing else from the engine's model.
pub fn refit_from_onnx(engine: impl AsRef<Path>, model: impl AsRef<Path>, output: impl AsRef<Path>) -> Result<()> {
    let (engine, model) = (runtime::open_engine(engine.as_ref())?, crate::Model::open(model)?.0);
    refuse_overwriting(&model, output.as_ref())?;
    let contents = model.contents();
    compile::refit(&engine, &contents.tensors, Some(&contents.structure), output.as_ref())
}
