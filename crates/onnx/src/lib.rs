//! ONNX import: the only crate that knows ONNX's files and operators.
//!
//! [`Model::open`] maps a file and its external data, and [`Model::import`] turns it into a [`graph::Graph`]. Each
//! operator is a function over [`graph::Builder`], in the file of its family under `ops/`.
#![deny(unsafe_code)]

mod check;
mod code;
mod contents;
mod declaration;
mod file;
mod import;
mod limits;
mod metadata;
mod model;
mod ops;
mod signature;
#[cfg(test)]
mod tests;

pub use check::{Layer, Operator, Partition, Problem, Report, Support, operators, supports_operator};
pub use contents::Contents;
pub use declaration::{Declaration, Dim};
pub use file::proto;
pub use file::tensors::{decode_tensor, dtype as element_type, read_tensor, write_tensor};
pub use file::values::{decode_value, encode_value};
pub use import::order::reads;
pub use import::{Attribute, Call, Registry};
pub use metadata::Metadata;
pub use model::{Model, Weights};
pub use ops::canonical as canonical_domain;
pub use signature::{DimRange, ImportOptions, length_dimension, presence_dimension};
