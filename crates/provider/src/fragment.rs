//! A graph that ONNX Runtime has shown, from which models of any of its nodes are made.
#![forbid(unsafe_code)]

use bytes::Bytes;
use onnx::proto::{GraphProto, ModelProto, NodeProto, OperatorSetId, TensorProto, ValueInfo};
use onnx::{Declaration, Dim};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use tilewright::{Error, Model, Options, Result, Weights};

#[derive(Default)]
pub struct Fragment {
    pub ir_version: i64,
    pub opsets: Vec<OperatorSetId>,
    /// Each after those that it reads from.
    pub nodes: Vec<NodeProto>,
    /// For each node, what its subgraphs read from outside.
    pub captured: Vec<Vec<String>>,
    pub inputs: Vec<ValueInfo>,
    pub outputs: Vec<String>,
    /// What the nodes read and give, with the types that ONNX Runtime has inferred.
    pub values: HashMap<String, ValueInfo>,
    pub constants: HashMap<String, TensorProto>,
    /// Why a node is not to be claimed, by its position.
    pub refused: BTreeMap<usize, String>,
    weights: BTreeMap<String, Bytes>,
}

impl Fragment {
    /// Gives the location under which a model finds these bytes.
    pub fn keep_weight(&mut self, name: &str, bytes: Bytes) -> String {
        // Sibling subgraphs may use one name for different weights.
        let mut location = name.to_string();
        while self.weights.contains_key(&location) {
            location.push('+');
        }
        self.weights.insert(location.clone(), bytes);
        location
    }

    pub fn reads(&self, node: usize) -> impl Iterator<Item = &String> {
        self.nodes[node].input.iter().chain(&self.captured[node]).filter(|name| !name.is_empty())
    }

    /// A model of these nodes, and those of the options that concern it. Constants among `inputs` become weights.
    pub fn model(
        &self,
        node: Vec<NodeProto>,
        inputs: &[String],
        outputs: &[String],
        options: &Options,
    ) -> Result<(Model, Options)> {
        let info = |name: &String| self.values.get(name).cloned().unwrap_or(ValueInfo { name: name.clone(), ty: None });
        let reads: BTreeSet<_> = node.iter().flat_map(onnx::reads).collect();
        let graph = GraphProto {
            initializer: reads.into_iter().filter_map(|name| self.constants.get(name).cloned()).collect(),
            input: inputs.iter().filter(|name| !self.constants.contains_key(*name)).map(info).collect(),
            output: outputs.iter().map(info).collect(),
            value_info: node.iter().flat_map(|node| &node.output).filter(|name| !name.is_empty()).map(info).collect(),
            node,
            sparse_initializer: Vec::new(),
        };
        let (mut options, dims) = (options.clone(), dimensions(&graph.input));
        options.dims.retain(|name, _| dims.contains(name));
        options.shapes.retain(|name, _| graph.input.iter().any(|input| input.name == *name));
        let weights = self.weights.iter();
        let weights = weights.fold(Weights::default(), |all, (location, bytes)| all.with_file(location, bytes.clone()));
        let (ir_version, opset_import) = (self.ir_version, self.opsets.clone());
        let model = ModelProto { ir_version, graph: Some(graph), opset_import, functions: Vec::new() };
        Ok((Model::from_bytes(model.encoded(), &weights)?, options))
    }

    /// A partition takes only the options that concern it, so a wrong one would otherwise go unnoticed.
    pub fn require_fit(&self, options: &Options) -> Result<()> {
        let dims = dimensions(&self.inputs);
        if let Some(name) = options.dims.keys().find(|name| !dims.contains(*name)) {
            return Err(Error::invalid(format!("the model has no dynamic dimension {name:?}"))
                .help(format!("its dynamic dimensions are {dims:?}")));
        }
        let shaped: Vec<_> = options.shapes.keys().cloned().collect();
        if let Some(name) = shaped.iter().find(|name| self.inputs.iter().all(|input| input.name != **name)) {
            return Err(
                Error::invalid(format!("the model has no input {name:?}")).help("name an input in the option `shape`")
            );
        }
        let (model, options) = self.model(Vec::new(), &shaped, &[], options)?;
        let problem = model.check(&options).problems.into_iter().next();
        problem.map_or(Ok(()), |problem| Err(Error::invalid(problem.reason).help(problem.remedy)))
    }
}

fn dimensions(inputs: &[ValueInfo]) -> BTreeSet<String> {
    let dims = inputs.iter().filter_map(|input| Declaration::new(input).shape).flatten();
    dims.filter_map(|dim| if let Dim::Named(name) = dim { Some(name) } else { None }).collect()
}
