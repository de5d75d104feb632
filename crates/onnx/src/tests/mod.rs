//! Reading, checking and refusing models. What operators compute is tested by the suites in `conformance/`.

mod check;
mod files;
mod limits;
mod operators;

use crate::file::proto::*;
use crate::{ImportOptions, Model, Report, Weights};
use prost::Message;
use std::collections::BTreeMap;

const FLOAT: i32 = 1;
const INT64: i32 = 7;
const BOOL: i32 = 9;

fn names(list: &str) -> Vec<String> {
    list.split_whitespace().map(String::from).collect()
}

/// From text such as `y z = domain:Operator a b`.
fn node(text: &str) -> NodeProto {
    let (outputs, call) = text.split_once(" = ").unwrap();
    let mut input = names(call);
    let operator = input.remove(0);
    let (domain, op_type) = operator.split_once(':').unwrap_or(("", &operator));
    NodeProto { input, output: names(outputs), op_type: op_type.into(), domain: domain.into(), ..NodeProto::default() }
}

fn info(name: &str, elem_type: i32, sizes: &[i64]) -> ValueInfo {
    let dim = sizes.iter().map(|&size| Dimension { value: Some(size), ..Dimension::default() }).collect();
    let tensor = Some(TensorType { elem_type, shape: Some(TensorShape { dim }) });
    ValueInfo { name: name.into(), ty: Some(TypeProto { tensor, ..TypeProto::default() }) }
}

/// A graph from `x: f32[2]` to `y`.
fn graph(nodes: &[&str]) -> GraphProto {
    GraphProto {
        node: nodes.iter().copied().map(node).collect(),
        input: vec![info("x", FLOAT, &[2])],
        output: vec![ValueInfo { name: "y".into(), ty: None }],
        ..GraphProto::default()
    }
}

fn encode(graph: GraphProto, functions: Vec<FunctionProto>) -> Vec<u8> {
    let opset_import = vec![OperatorSetId { domain: String::new(), version: 17 }];
    ModelProto { ir_version: 8, graph: Some(graph), opset_import, functions }.encode_to_vec()
}

fn load(graph: GraphProto, functions: Vec<FunctionProto>) -> Model {
    Model::from_bytes(encode(graph, functions), &Weights::default()).unwrap()
}

fn check(model: &Model) -> Report {
    model.check(&ImportOptions::default(), &BTreeMap::new())
}
