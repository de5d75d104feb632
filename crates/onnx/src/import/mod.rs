//! Walks a model's nodes and hands each to its operator's function.

mod attributes;
mod item;
mod known;
mod node;
pub mod order;
mod registered;
mod scope;
mod structure;

pub use item::{Item, Outputs};
pub use known::Sign;
pub use node::Node;
pub use registered::{Attribute, Call, Registry};
pub use scope::Scope;

use crate::file::proto::{FunctionProto, NodeProto, OperatorSetId};
use crate::{ImportOptions, Model, ops};
use graph::{Builder, Graph, Value};
use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use tensor::{Error, Parameter, Result, Signature, Wrapping};

/// The state of one import.
pub struct Session<'m> {
    model: &'m Model,
    registry: Option<Arc<dyn Registry>>,
    functions: HashMap<(&'m str, &'m str, &'m str), &'m FunctionProto>,
    imported_nodes: Cell<usize>,
    serial: Cell<usize>,
    /// The inputs on which something depended that must be known at build time.
    deciding: RefCell<BTreeSet<String>>,
    replaceable: RefCell<BTreeSet<String>>,
    /// The replaceable tensors that turned out to decide a shape or the like.
    shaping: RefCell<BTreeSet<String>>,
}

/// What a node's operator turns out to be.
pub enum Callee<'m> {
    Operator(&'static ops::OpDef, i64),
    Function(&'m FunctionProto),
    Registered(Arc<dyn Registry>),
}

impl<'m> Session<'m> {
    pub fn new(model: &'m Model, options: &ImportOptions) -> Self {
        let functions = model.proto.functions.iter().map(|f| ((&*f.domain, &*f.name, &*f.overload), f)).collect();
        Self {
            model,
            registry: options.registry.clone(),
            functions,
            imported_nodes: Cell::new(0),
            serial: Cell::new(0),
            deciding: RefCell::default(),
            replaceable: RefCell::default(),
            shaping: RefCell::default(),
        }
    }

    pub fn import(&'m self, options: &ImportOptions) -> Result<(Graph, Signature)> {
        self.refuse_unknown_operators()?;
        self.check_structure()?;
        self.replaceable.replace(options.replaceable.clone());
        let (mut g, mut scope) = (Builder::new(), Scope::new(self, &self.model.proto.opset_import));
        let (inputs, mut outputs) = (scope.define_inputs(&mut g, &self.model.inputs(), options)?, Vec::new());
        scope.define_initializers(&mut g, &self.model.graph)?;
        scope.run(&mut g, &self.model.graph.node)?;
        for output in self.model.outputs() {
            let item = scope.get(&output.name)?;
            item.form().ports(&output.name).zip(item.values()).for_each(|(name, &value)| g.output(&name, value));
            let sequence = output.wrapping.sequence || matches!(item, Item::Sequence(_) | Item::Stack(_));
            let wrapping = Wrapping { optional: output.wrapping.optional || *item == Item::Nothing, sequence };
            outputs.push(Parameter { name: output.name, form: item.form(), wrapping });
        }
        match self.shaping.borrow().first() {
            Some(name) => Err(Error::unsupported(format!("{name:?} shapes the code, so it cannot be replaceable"))),
            None => Ok((g.finish(), Signature { inputs, outputs })),
        }
    }

    /// The item for a tensor that the model holds.
    pub fn stored(&self, g: &mut Builder, name: &str, value: tensor::Value) -> Item {
        match value {
            tensor::Value::Tensor(tensor) if self.replaceable.borrow().contains(name) => g.weight(name, tensor).into(),
            tensor::Value::Tensor(tensor) => g.constant(tensor).into(),
            tensor::Value::Strings(strings) => Item::Strings(g.constant(strings.codes().clone())),
            _ => Item::Nothing,
        }
    }

    /// Notes the replaceable tensors that keep `x` from being known at build time.
    fn note_shaping(&self, g: &Builder, x: Value) {
        if !self.replaceable.borrow().is_empty() && known::inputs_behind(g, x).is_empty() {
            self.shaping.borrow_mut().extend(g.weights_behind(x).iter().map(|name| name.to_string()));
        }
    }

    pub fn shaping_tensors(&self) -> BTreeSet<String> {
        self.shaping.take()
    }

    pub fn deciding_inputs(&self) -> BTreeSet<String> {
        self.deciding.take()
    }

    /// A number that no earlier call gave.
    pub fn next_serial(&self) -> usize {
        self.serial.replace(self.serial.get() + 1)
    }

    pub fn resolve(&self, node: &NodeProto, opsets: &[OperatorSetId]) -> Result<Callee<'m>> {
        let domain = ops::canonical(&node.domain);
        if let Some(registry) = self.registry.as_ref().filter(|registry| registry.defines(domain, &node.op_type)) {
            return Ok(Callee::Registered(registry.clone()));
        }
        if let Some(function) = self.functions.get(&(&*node.domain, &*node.op_type, &*node.overload)) {
            return Ok(Callee::Function(function));
        }
        let declared = opsets.iter().chain(&self.model.proto.opset_import);
        let opset = declared.into_iter().find(|opset| ops::canonical(&opset.domain) == domain);
        let opset = opset.map(|opset| opset.version);
        Ok(Callee::Operator(ops::find(domain, &node.op_type, opset)?, opset.unwrap_or(1)))
    }

    /// Each node, in the model's subgraphs and in the functions that it calls too, whose operator is not supported.
    pub fn unknown_operators(&self, nodes: &'m [NodeProto]) -> Vec<(&'m NodeProto, Error)> {
        let (mut found, mut called) = (Vec::new(), BTreeSet::new());
        let mut pending = vec![(nodes, &self.model.proto.opset_import)];
        while let Some((nodes, opsets)) = pending.pop() {
            for node in nodes {
                pending.extend(node.subgraphs().map(|graph| (&graph.node[..], opsets)));
                match self.resolve(node, opsets) {
                    Ok(Callee::Function(function)) if called.insert(std::ptr::from_ref(function)) => {
                        pending.push((&function.node, &function.opset_import));
                    }
                    Ok(_) => {}
                    Err(error) => found.push((node, error)),
                }
            }
        }
        found
    }

    /// Names all of them at once, so that the user does not find them one run at a time.
    fn refuse_unknown_operators(&self) -> Result<()> {
        let mut found = self.unknown_operators(&self.model.graph.node);
        let mut seen = BTreeSet::new();
        found.retain(|(_, error)| seen.insert(error.message().to_string()));
        let Some((_, first)) = found.first() else { return Ok(()) };
        let lines: Vec<_> =
            found.iter().map(|(node, error)| format!("{} (node {:?})", error.message(), node.label())).collect();
        Err(Error::unsupported(lines.join("\n  ")).help(first.remedy().unwrap_or_default()))
    }
}
