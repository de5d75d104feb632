//! An ONNX model that has been read, but not compiled.

use crate::compiler;
use crate::{Options, PrecisionReport, Report, Result, Weights};
use std::fmt;
use std::path::Path;

/// An ONNX model. It prints as text, with weights shown by their types.
pub struct Model(pub(crate) onnx::Model);

impl Model {
    /// Maps an ONNX file and its external data, which must not be changed while the model is in use.
    ///
    /// Here and wherever else an ONNX file is named, `hf:OWNER/REPO[/FILE]` downloads one from the Hugging Face Hub.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_reporting(path.as_ref(), &Options::default())
    }

    pub(crate) fn open_reporting(path: &Path, options: &Options) -> Result<Self> {
        onnx::Model::open(crate::hub::model_file(path, options)?).map(Self)
    }

    /// Reads a model from memory. It opens no file: `weights` supplies any external data, and may replace initializers.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + 'static, weights: &Weights) -> Result<Self> {
        onnx::Model::from_bytes(bytes, weights).map(Self)
    }

    #[doc(hidden)]
    pub fn as_onnx(&self) -> &onnx::Model {
        &self.0
    }

    /// Finds every problem that would stop a build with these options. It needs no C compiler.
    pub fn check(&self, options: &Options) -> Report {
        self.0.check(&compiler::import_options(options), &options.examples)
    }

    /// What [`Precision::Int8`](crate::Precision::Int8) or [`Precision::Auto`](crate::Precision::Auto) chooses, and its
    /// error; nothing for another precision. The cache keeps the choice, so a build that follows does not repeat it.
    pub fn calibrate(&self, options: &Options) -> Result<Option<PrecisionReport>> {
        compiler::precision_report(&self.0, options)
    }

    /// Compiles the model into an engine file, which appears whole or not at all.
    pub fn build(&self, engine: impl AsRef<Path>, options: &Options) -> Result<()> {
        compiler::build_model(&self.0, engine.as_ref(), options)
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Model").field("files", &self.0.files()).finish_non_exhaustive()
    }
}
