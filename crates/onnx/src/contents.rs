//! A model as named tensors and a structure, which is how refitting sees it.

use crate::Model;
use crate::file::proto::{GraphProto, NodeProto, TensorProto};
use prost::Message;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use tensor::{DType, Result, Tensor};

/// Integer tensors of up to this many elements are shapes, axes and bounds.
const LONGEST_SHAPE: usize = 256;

/// Between them, the fields hold all that decides a model's results.
pub struct Contents {
    /// The initializers and the values of Constant nodes, in subgraphs too. One whose name another shares is left in
    /// the structure.
    pub tensors: BTreeMap<String, Tensor>,
    /// The other parts: how a message would name each, and its encoding.
    pub structure: Vec<(String, Vec<u8>)>,
    /// The tensors that the code can do without knowing. The rest are sizes, and the numbers within formulas.
    pub weights: BTreeSet<String>,
}

impl Model {
    pub fn contents(&self) -> Contents {
        let (mut own, mut of_functions) = (Survey::default(), Survey::default());
        own.graph(&self.graph);
        self.proto.functions.iter().for_each(|function| of_functions.nodes(&function.node));
        let is_unique = |name: &str, found: &[_]| found.len() == 1 && !of_functions.tensors.contains_key(name);
        let unique = own.tensors.into_iter().filter(|(name, found)| is_unique(name, found));
        let tensors: BTreeMap<_, _> =
            unique.filter_map(|(name, mut found)| Some((name.to_string(), found.pop()?.ok()?))).collect();
        let quantising = |name: &str| own.quantising.contains(name) || of_functions.quantising.contains(name);
        let weights = tensors.iter().filter(|(name, tensor)| quantising(name) || looks_learned(tensor));
        let weights = weights.map(|(name, _)| name.clone()).collect();
        Contents { structure: self.structure(&tensors), tensors, weights }
    }

    fn structure(&self, tensors: &BTreeMap<String, Tensor>) -> Vec<(String, Vec<u8>)> {
        let mut parts = Vec::new();
        let mut add = |kind: &str, name: &str, encoding| parts.push((format!("{kind} {name:?}"), encoding));
        let mut graph = self.graph.clone();
        remove_tensors(&mut graph, tensors);
        for node in &graph.node {
            add("node", node.label(), NodeProto { name: String::new(), ..node.clone() }.encode_to_vec());
        }
        graph.initializer.iter().for_each(|tensor| add("initializer", &tensor.name, tensor.encode_to_vec()));
        graph.sparse_initializer.iter().for_each(|sparse| add("initializer", "sparse", sparse.encode_to_vec()));
        self.proto.functions.iter().for_each(|function| add("function", &function.name, function.encode_to_vec()));
        self.proto
            .opset_import
            .iter()
            .for_each(|opset| add("the opset of domain", &opset.domain, opset.encode_to_vec()));
        for (kind, ports) in [("input", self.inputs()), ("output", self.outputs())] {
            for (position, port) in ports.iter().enumerate() {
                add(kind, &port.name, format!("{kind} {position} {}", port.name).into_bytes());
            }
        }
        parts
    }
}

fn looks_learned(tensor: &Tensor) -> bool {
    let may_be_shape = matches!(tensor.dtype(), DType::I32 | DType::I64 | DType::Bool) && tensor.len() <= LONGEST_SHAPE;
    !tensor.shape().is_empty() && !may_be_shape
}

/// The name and value of a Constant node that holds a tensor.
fn constant(node: &NodeProto) -> Option<(&str, &TensorProto)> {
    let ([name], [attribute]) = (&node.output[..], &node.attribute[..]) else { return None };
    let is_constant = node.op_type == "Constant" && crate::ops::canonical(&node.domain) == crate::ops::STANDARD;
    Some((name.as_str(), attribute.t.as_deref()?)).filter(|_| is_constant)
}

fn remove_tensors(graph: &mut GraphProto, tensors: &BTreeMap<String, Tensor>) {
    graph.value_info.clear();
    graph.initializer.retain(|tensor| !tensors.contains_key(&tensor.name));
    graph.sparse_initializer.retain(|sparse| sparse.values.iter().all(|values| !tensors.contains_key(&values.name)));
    graph.node.retain(|node| constant(node).is_none_or(|(name, _)| !tensors.contains_key(name)));
    let attributes = graph.node.iter_mut().flat_map(|node| &mut node.attribute);
    attributes.filter_map(|attribute| attribute.g.as_mut()).for_each(|subgraph| remove_tensors(subgraph, tensors));
}

#[derive(Default)]
struct Survey<'m> {
    tensors: HashMap<&'m str, Vec<Result<Tensor>>>,
    /// What quantised operators read. Their scalars and small integers are learned, like any weight.
    quantising: HashSet<&'m str>,
}

impl<'m> Survey<'m> {
    fn graph(&mut self, graph: &'m GraphProto) {
        for tensor in &graph.initializer {
            self.tensors.entry(&tensor.name).or_default().push(tensor.to_tensor());
        }
        for sparse in &graph.sparse_initializer {
            sparse
                .values
                .iter()
                .for_each(|values| self.tensors.entry(&values.name).or_default().push(sparse.to_tensor()));
        }
        self.nodes(&graph.node);
    }

    fn nodes(&mut self, nodes: &'m [NodeProto]) {
        for node in nodes {
            if let Some((name, tensor)) = constant(node) {
                self.tensors.entry(name).or_default().push(tensor.to_tensor());
            }
            if ["QuantizeLinear", "DequantizeLinear", "QLinear", "Integer"]
                .iter()
                .any(|part| node.op_type.contains(part))
            {
                self.quantising.extend(node.input.iter().map(String::as_str));
            }
            node.subgraphs().for_each(|subgraph| self.graph(subgraph));
        }
    }
}
