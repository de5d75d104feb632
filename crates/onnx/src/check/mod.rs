//! What is supported: of all operators, and of one model.

mod partition;
mod survey;

pub(crate) use survey::survey;

use crate::{code, ops};
use tensor::{Error, ErrorKind};

/// All that stands in the way of compiling a model, and what was found out about its nodes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// Empty if the model is supported.
    pub problems: Vec<Problem>,
    /// The nodes of the main graph, each after those that it reads from.
    pub layers: Vec<Layer>,
    /// The layers in groups, each of which reads only from earlier ones.
    pub partitions: Vec<Partition>,
}

/// One reason why a model cannot be compiled.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// The kind of problem, such as `"unknown-operator"`. Codes do not change between releases.
    pub code: &'static str,
    /// The node's name, or its first output's. `None` for a problem of the file, an input or a weight.
    pub node: Option<String>,
    /// What is wrong.
    pub reason: String,
    /// What to do about it.
    pub remedy: String,
}

/// A node of the main graph.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Layer {
    /// The node's name, or its first output's.
    pub name: String,
    /// With its domain, unless that is the standard one.
    pub operator: String,
    /// Whether it can be compiled.
    pub support: Support,
    /// Types such as `f32[batch, 10]`, or `?` where a problem hides one.
    pub inputs: Vec<String>,
    /// As for `inputs`.
    pub outputs: Vec<String>,
}

/// The verdict on a [`Layer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Support {
    /// It can be compiled.
    Supported,
    /// Its operator is supported. Another problem hides the type of an input, so nothing more was checked.
    Unchecked,
    /// It has a problem.
    Unsupported,
}

/// Layers that can be cut out as a model of their own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Partition {
    /// Whether none of the layers has a problem. Otherwise all have one.
    pub supported: bool,
    /// Positions in [`Report::layers`].
    pub layers: Vec<usize>,
    /// The values, other than initializers, that the layers read from outside.
    pub inputs: Vec<String>,
    /// The values that later partitions read or the model gives.
    pub outputs: Vec<String>,
}

impl Problem {
    /// `invalid` is the code of a fault that has none of its own.
    fn new(error: &Error, node: Option<&str>, invalid: &'static str) -> Self {
        let (code, remedy) = match error.kind() {
            ErrorKind::Unsupported => (code::UNSUPPORTED_FEATURE, "export the model without this"),
            ErrorKind::Environment => (invalid, "check the path and its permissions"),
            _ => (invalid, "export the model again, and check it with `onnx.checker`"),
        };
        Self {
            code: error.code().unwrap_or(code),
            node: node.map(String::from),
            reason: error.places().chain([error.message()]).collect::<Vec<_>>().join(": "),
            remedy: error.remedy().unwrap_or(remedy).into(),
        }
    }
}

impl Report {
    /// The report on a file that could not be opened as a model.
    #[doc(hidden)]
    pub fn of_unreadable(error: &Error) -> Self {
        Self { problems: vec![Problem::new(error, None, code::INVALID_FILE)], ..Self::default() }
    }
}

/// A supported operator.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Operator {
    /// `"ai.onnx"` for the standard operators.
    pub domain: &'static str,
    /// The `op_type` of its nodes.
    pub name: &'static str,
    /// The versions of the domain at which it is read.
    pub opsets: std::ops::RangeInclusive<i64>,
    /// What is refused of it, or must be known when the engine is built.
    pub limits: Option<&'static str>,
}

/// Every supported operator, by domain and name.
pub fn operators() -> impl Iterator<Item = Operator> {
    ops::TABLE.values().map(|(domain, op)| Operator {
        domain: domain.name,
        name: op.name,
        opsets: op.since..=domain.newest,
        limits: op.limits,
    })
}

/// Whether the operator is supported at an opset of its domain. The standard domain is `""` or `"ai.onnx"`.
pub fn supports_operator(domain: &str, name: &str, opset: i64) -> bool {
    ops::find(ops::canonical(domain), name, Some(opset)).is_ok()
}
