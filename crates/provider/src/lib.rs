//! The execution provider that ONNX Runtime loads as a plugin.
//!
//! A shared library that links this crate exports the two functions that ONNX Runtime looks for. The C library and
//! Python's extension module both do.

mod abi;
mod claims;
mod factory;
mod fragment;
mod kernel;
mod ort;
mod provider;
mod reader;

pub use factory::{CreateEpFactories, ReleaseEpFactory};
