//! Imports a model as far as that goes, and carries on past each problem.

use super::{Layer, Problem, Report, Support, partition};
use crate::file::proto::{NodeProto, ValueInfo};
use crate::import::{Scope, Session, order};
use crate::{Declaration, Dim, ImportOptions, Model, code};
use graph::{Builder, Type};
use std::collections::{HashMap, HashSet};
use tensor::{Error, Expr, Var, Wrapping};

struct Survey<'m> {
    model: &'m Model,
    scope: Scope<'m>,
    g: Builder,
    problems: Vec<Problem>,
    /// The names whose values a problem hides.
    hidden: HashSet<&'m str>,
    declared: HashMap<&'m str, &'m ValueInfo>,
}

pub fn survey(model: &Model, options: &ImportOptions) -> Report {
    let (session, graph) = (Session::new(model, options), &model.graph);
    let declared = graph.value_info.iter().chain(&graph.output).map(|info| (info.name.as_str(), info)).collect();
    let scope = Scope::new(&session, &model.proto.opset_import);
    let mut survey = Survey { model, scope, g: Builder::new(), problems: Vec::new(), hidden: HashSet::new(), declared };
    survey.inputs(options);
    survey.weights();
    let nodes = match session.check_structure().and_then(|()| order::sorted(&graph.node)) {
        Ok(nodes) => nodes,
        Err(error) => {
            survey.note(&error, None, code::INVALID_GRAPH);
            survey.has_unknown_operators(&graph.node);
            return Report { problems: survey.problems, ..Report::default() };
        }
    };
    let layers: Vec<_> = nodes.iter().map(|node| survey.layer(node)).collect();
    for output in &graph.output {
        if let (false, Err(error)) = (survey.hidden.contains(output.name.as_str()), survey.scope.get(&output.name)) {
            survey.note(&error, None, code::INVALID_GRAPH);
        }
    }
    Report { problems: survey.problems, partitions: partition::partition(graph, &nodes, &layers), layers }
}

impl<'m> Survey<'m> {
    fn note(&mut self, error: &Error, node: Option<&NodeProto>, invalid: &'static str) {
        self.problems.push(Problem::new(error, node.map(NodeProto::label), invalid));
    }

    fn inputs(&mut self, options: &ImportOptions) {
        let mut sound = self.model.inputs();
        sound.retain(|input| {
            options.form_of(input).map_err(|error| self.note(&error, None, code::INVALID_INPUT)).is_ok()
        });
        // An option that names an input with a problem is no further problem.
        if let (Err(error), true) = (self.scope.define_inputs(&mut self.g, &sound, options), self.problems.is_empty()) {
            self.note(&error, None, code::INVALID_INPUT);
        }
        let names = self.model.input_infos().into_iter().map(|input| input.name.as_str());
        self.hidden.extend(names.filter(|name| self.scope.get(name).is_err()));
    }

    fn weights(&mut self) {
        for (name, value) in self.model.graph.initializers() {
            if let Err(error) = value.and_then(|value| self.scope.define_initializer(&mut self.g, name, value)) {
                self.note(&error, None, code::INVALID_WEIGHT);
                self.hidden.insert(name);
            }
        }
    }

    fn has_unknown_operators(&mut self, nodes: &'m [NodeProto]) -> bool {
        let unknown = self.scope.session.unknown_operators(nodes);
        unknown.iter().for_each(|(node, error)| self.note(error, Some(node), code::INVALID_NODE));
        !unknown.is_empty()
    }

    fn layer(&mut self, node: &'m NodeProto) -> Layer {
        let support = if self.has_unknown_operators(std::slice::from_ref(node)) {
            Support::Unsupported
        } else if order::reads(node).any(|name| self.hidden.contains(name)) {
            Support::Unchecked
        } else if let Err(error) = self.scope.import(&mut self.g, node) {
            self.note(&error, Some(node), code::INVALID_NODE);
            Support::Unsupported
        } else {
            Support::Supported
        };
        if support != Support::Supported {
            for name in &node.output {
                if self.assume_declared(name).is_none() {
                    self.hidden.insert(name);
                }
            }
        }
        let describe = |name: &String| match self.scope.get(name) {
            Ok(item) => item.describe(&self.g),
            Err(_) => if name.is_empty() { "none" } else { "?" }.into(),
        };
        let [inputs, outputs] = [&node.input, &node.output].map(|names| names.iter().map(describe).collect());
        Layer { name: node.label().into(), operator: node.operator(), support, inputs, outputs }
    }

    /// Takes the model's word for the type of a tensor that could not be computed.
    fn assume_declared(&mut self, name: &str) -> Option<()> {
        let declaration = Declaration::new(self.declared.get(name)?);
        if declaration.wrapping != Wrapping::default() || declaration.holds_strings() {
            return None;
        }
        let size = |dim: &Dim| match dim {
            Dim::Fixed(size) => Expr::from(*size),
            Dim::Named(name) => Var::size(name, 1).into(),
        };
        let shape: Vec<_> = declaration.shape.as_ref()?.iter().map(size).collect();
        let value = self.g.input(name, Type::new(declaration.dtype().ok()?, shape));
        self.scope.define(&self.g, name, value.into()).ok()
    }
}
