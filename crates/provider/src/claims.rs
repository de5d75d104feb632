//! Chooses the nodes that the provider takes.
#![forbid(unsafe_code)]

use crate::fragment::Fragment;
use onnx::proto::{NodeProto, TensorType};
use std::collections::{BTreeMap, BTreeSet, HashSet};
use tilewright::{Options, Partition, Report, Result, Support};

/// A domain that has no operator.
const REFUSED: &str = "refused";

pub struct Claims {
    /// The positions of each partition's nodes. A partition reads only from earlier ones and from refused nodes.
    pub groups: Vec<Vec<usize>>,
    /// Why each other node is left to ONNX Runtime.
    pub refused: BTreeMap<usize, String>,
}

/// Every partition that is claimed has passed `check` as a model of its own. There it knows less of its inputs than
/// within the whole graph, so more nodes may have to go, which cuts the partitions anew.
pub fn choose(fragment: &Fragment, options: &Options) -> Result<Claims> {
    let mut chooser = Chooser { fragment, options, refused: fragment.refused.clone() };
    chooser.refuse_other_values();
    let (all, inputs) = (Vec::from_iter(0..fragment.nodes.len()), chooser.inputs());
    loop {
        let known = chooser.refused.len();
        let report = chooser.check(&all, &inputs, &fragment.outputs)?;
        if chooser.refused.len() > known {
            continue;
        }
        let mut groups = Vec::new();
        for partition in report.partitions.iter().filter(|part| part.supported && !part.outputs.is_empty()) {
            let group: Vec<_> = partition.layers.iter().map(|&layer| position(&report.layers[layer].name)).collect();
            if group.len() < all.len() {
                chooser.check(&group, &partition.inputs, &partition.outputs)?;
            }
            chooser.refuse_unknown_ranks(&group, partition);
            groups.push(group);
        }
        if chooser.refused.len() == known {
            return Ok(Claims { groups, refused: chooser.refused });
        }
    }
}

struct Chooser<'a> {
    fragment: &'a Fragment,
    options: &'a Options,
    refused: BTreeMap<usize, String>,
}

impl Chooser<'_> {
    fn refuse(&mut self, node: usize, reason: &str) {
        self.refused.entry(node).or_insert_with(|| reason.into());
    }

    fn tensor_type(&self, value: &str) -> Option<&TensorType> {
        self.fragment.values.get(value)?.ty.as_ref()?.tensor.as_ref()
    }

    /// Only tensors of numbers cross a partition's border.
    fn refuse_other_values(&mut self) {
        let fragment = self.fragment;
        for (position, node) in fragment.nodes.iter().enumerate() {
            let mut values = fragment.reads(position).chain(&node.output).filter(|name| !name.is_empty());
            let is_numeric = |ty: &TensorType| onnx::element_type(ty.elem_type).is_ok();
            if let Some(name) = values.find(|name| !self.tensor_type(name).is_some_and(is_numeric)) {
                self.refuse(position, &format!("{name:?} is not a tensor of real numbers"));
            }
        }
    }

    fn refuse_unknown_ranks(&mut self, group: &[usize], partition: &Partition) {
        let is_ranked = |name: &str| {
            self.options.shapes.contains_key(name) || self.tensor_type(name).is_some_and(|ty| ty.shape.is_some())
        };
        let unknown: HashSet<_> = partition.inputs.iter().filter(|name| !is_ranked(name)).collect();
        for &node in group {
            if let Some(name) = self.fragment.reads(node).find(|name| unknown.contains(name)) {
                self.refuse(node, &format!("the rank of {name:?} is not known"));
            }
        }
    }

    /// What the nodes read and none of them gives.
    fn inputs(&self) -> Vec<String> {
        let nodes = &self.fragment.nodes;
        let given: HashSet<_> = nodes.iter().flat_map(|node| &node.output).collect();
        let reads = (0..nodes.len()).flat_map(|node| self.fragment.reads(node));
        reads.filter(|name| !given.contains(name)).cloned().collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Refuses those of the nodes that would stop a model of them from being built.
    fn check(&mut self, nodes: &[usize], inputs: &[String], outputs: &[String]) -> Result<Report> {
        let protos = nodes.iter().map(|&node| self.stand_in(node)).collect();
        let (model, options) = self.fragment.model(protos, inputs, outputs, self.options)?;
        let report = model.check(&options);
        for problem in &report.problems {
            // A problem within a subgraph may carry the name of a node there.
            let node = problem.node.as_ref().and_then(|name| name.strip_prefix(MARK)?.parse().ok());
            node.into_iter().for_each(|node| self.refuse(node, &problem.reason));
        }
        let general = report.problems.iter().find(|problem| problem.node.is_none());
        for layer in report.layers.iter().filter(|layer| layer.support != Support::Supported) {
            let reason = match layer.support {
                Support::Unchecked => "the type or the rank of an input is not known",
                _ => "its subgraph is not supported",
            };
            self.refuse(position(&layer.name), reason);
        }
        if let Some(problem) = general.filter(|_| report.layers.is_empty()) {
            nodes.iter().for_each(|&node| self.refuse(node, &problem.reason));
        }
        Ok(report)
    }

    /// The node under a name that gives its position. One that is refused keeps only what it reads and gives.
    fn stand_in(&self, position: usize) -> NodeProto {
        let (node, name) = (&self.fragment.nodes[position], format!("{MARK}{position}"));
        if !self.refused.contains_key(&position) {
            return NodeProto { name, ..node.clone() };
        }
        let (input, output) = (self.fragment.reads(position).cloned().collect(), node.output.clone());
        NodeProto { name, input, output, op_type: node.op_type.clone(), domain: REFUSED.into(), ..NodeProto::default() }
    }
}

/// It starts the name of each stand-in. No name of ONNX Runtime's holds it, since those are C strings.
const MARK: char = '\0';

fn position(stand_in: &str) -> usize {
    stand_in.trim_start_matches(MARK).parse().expect("a layer has the name of its stand-in")
}
