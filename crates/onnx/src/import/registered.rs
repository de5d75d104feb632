//! Operators that the caller defines.

use super::Node;
use crate::file::proto::NodeProto;
use graph::{Builder, Graph, Type, Value};
use tensor::{Error, Result};

/// The caller's operators. They come before the built-in ones and the model's functions.
pub trait Registry: Send + Sync {
    /// The standard domain is `"ai.onnx"`.
    fn defines(&self, domain: &str, name: &str) -> bool;

    /// A graph from the call's inputs, less those that are left out, to its outputs.
    fn instantiate(&self, domain: &str, name: &str, call: &Call) -> Result<Graph>;

    /// The whole text of each graph so far. A definition is code, so only this can stand for it in a cache's key.
    fn instantiated(&self) -> Vec<String>;
}

/// One use of a registered operator.
pub struct Call {
    /// The node's name.
    pub label: String,
    pub inputs: Vec<Option<Type>>,
    pub attributes: Vec<(String, Attribute)>,
}

/// The value of an attribute of a custom operator's node.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Attribute {
    /// ONNX's `INT`.
    Int(i64),
    /// ONNX's `FLOAT`.
    Float(f64),
    /// ONNX's `STRING`.
    Text(String),
    /// ONNX's `INTS`.
    Ints(Vec<i64>),
    /// ONNX's `FLOATS`.
    Floats(Vec<f64>),
}

pub(super) fn call(registry: &dyn Registry, node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let NodeProto { domain, op_type, input, .. } = node.proto;
    let inputs: Vec<_> = (0..input.len()).map(|position| node.optional_input(position)).collect::<Result<_>>()?;
    let attributes = node.scope.attributes(node.proto).into_iter().map(|(name, _)| {
        let value = (node.attr(name).map(Attribute::Int))
            .or_else(|_| node.attr(name).map(Attribute::Float))
            .or_else(|_| node.attr::<&str>(name).map(|text| Attribute::Text(text.into())))
            .or_else(|_| node.attr(name).map(Attribute::Ints))
            .or_else(|_| node.attr(name).map(Attribute::Floats));
        value.map(|value| (name.into(), value)).map_err(|_| {
            Error::unsupported(format!("the attribute {name:?} is not a number, a list of numbers or text"))
                .help("give a custom operator its tensors as inputs")
        })
    });
    let call = Call {
        label: node.proto.label().into(),
        inputs: inputs.iter().map(|input| input.map(|value| g.ty(value).clone())).collect(),
        attributes: attributes.collect::<Result<_>>()?,
    };
    let graph = registry.instantiate(crate::ops::canonical(domain), op_type, &call)?;
    g.inline(&graph, &inputs.into_iter().flatten().collect::<Vec<_>>())
}
