//! Compiles ONNX models to native code, and runs them.
//!
//! ```no_run
//! use tilewright::{Engine, Options, Tensor};
//!
//! # #[cfg(feature = "compiler")]
//! # fn main() -> tilewright::Result<()> {
//! let engine = Engine::compile("examples/digits/model.onnx", &Options::default())?;
//! let image = Tensor::new(&[1, 1, 8, 8], vec![0.5_f32; 64])?;
//! let outputs = engine.run(&[("image", image)])?;
//! println!("{:?}", outputs[0].elements::<f32>()?);
//! # Ok(())
//! # }
//! # #[cfg(not(feature = "compiler"))]
//! # fn main() {}
//! ```
//!
//! Compiling needs the default feature `compiler`, and a C compiler or, for a GPU, NVRTC. Without them,
//! [`Engine::load`] still runs the engine files that `build` wrote.
#![deny(unsafe_code)]
#![warn(missing_docs)]

#[cfg(feature = "compiler")]
mod blas;
#[cfg(feature = "compiler")]
#[doc(hidden)]
pub mod compiler;
#[cfg(feature = "compiler")]
pub mod custom;
#[cfg(feature = "generate")]
#[doc(hidden)]
pub mod decoder;
mod device;
mod engine;
#[cfg(feature = "generate")]
mod generator;
#[cfg(feature = "compiler")]
#[allow(missing_docs, reason = "it is public only for the command line")]
mod goal;
#[cfg(feature = "compiler")]
#[doc(hidden)]
pub mod hub;
#[cfg(feature = "compiler")]
mod model;
pub mod offload;
mod options;
mod panics;
#[cfg(feature = "compiler")]
mod precision;
#[cfg(feature = "compiler")]
pub mod primitives;
mod ranks;
#[cfg(feature = "compiler")]
mod refit;
#[doc(hidden)]
pub mod settings;
#[cfg(feature = "compiler")]
mod sharding;
#[cfg(feature = "compiler")]
mod tuning;
#[cfg(feature = "compiler")]
mod variants;

#[cfg(feature = "compiler")]
pub use blas::{Blas, Gemm};
pub use bytes::Bytes;
pub use device::DeviceContext;
pub use engine::{Dim, Engine, Port};
pub use half::{bf16, f16};
#[cfg(feature = "compiler")]
pub use onnx::{DimRange, Layer, Operator, Partition, Problem, Report, Support, Weights, operators, supports_operator};
pub use options::{Options, Target};
#[doc(hidden)]
pub use panics::catch_panic;
pub use ranks::Ranks;
#[cfg(feature = "compiler")]
pub use refit::{refit, refit_from_onnx};
pub use runtime::cuda::{DeviceMemory, DeviceTensor};
pub use tensor::{DType, Element, Error, ErrorKind, Result, Strings, Tensor, Value};
#[cfg(feature = "compiler")]
pub use {
    compile::{Progress, Schedule, Search},
    compiler::build,
    model::Model,
    options::Precision,
    tune::{LayerPrecision, PrecisionReport, Tuning},
};
#[cfg(feature = "generate")]
pub use {
    generate::{Finish, Sampling, SequenceId, Speed, Token, Tokenizer},
    generator::{Generator, GeneratorOptions},
};
