//! The names of one graph or function body, and the loop that imports its nodes.

use super::{Callee, Item, Node, Outputs, Session, order, registered};
use crate::file::proto::{AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetId};
use crate::{Declaration, ImportOptions, limits, ops};
use graph::Builder;
use std::collections::HashMap;
use tensor::{Error, Form, Parameter, Result};

pub struct Scope<'m> {
    pub session: &'m Session<'m>,
    opsets: &'m [OperatorSetId],
    /// Within a function, the attributes of the call and then their defaults.
    arguments: Vec<(&'m str, &'m AttributeProto)>,
    /// Tells the graph being built from the others, whose values are numbered alike.
    pub graph_id: usize,
    depth: usize,
    values: HashMap<String, Item>,
}

impl<'m> Scope<'m> {
    pub fn new(session: &'m Session<'m>, opsets: &'m [OperatorSetId]) -> Self {
        let graph_id = session.next_serial();
        Self { session, opsets, arguments: Vec::new(), graph_id, depth: 0, values: HashMap::new() }
    }

    /// An empty scope for a subgraph or the body of a function.
    pub fn nested(&self) -> Result<Self> {
        limits::enforce(self.depth + 1, limits::NESTING, "nested subgraphs and function calls")?;
        Ok(Self { arguments: self.arguments.clone(), depth: self.depth + 1, ..Self::new(self.session, self.opsets) })
    }

    pub fn get(&self, name: &str) -> Result<&Item> {
        self.values.get(name).ok_or_else(|| {
            Error::invalid(format!("no node, input or initializer defines {name:?}"))
                .help("export the model again")
                .coded(crate::code::INVALID_GRAPH)
        })
    }

    pub fn define(&mut self, g: &Builder, name: &str, item: Item) -> Result<()> {
        for &value in item.values() {
            limits::enforce(g.rank(value), limits::RANK, "axes")?;
            let least = g.shape(value).iter().map(|dim| dim.range().0.max(0) as usize);
            let bytes = least.fold(g.dtype(value).size(), usize::saturating_mul);
            limits::enforce(bytes, limits::TENSOR_BYTES, &format!("bytes in {name:?}"))?;
        }
        self.values.insert(name.into(), item);
        Ok(())
    }

    /// Makes the ports of the main graph's inputs.
    pub fn define_inputs(
        &mut self,
        g: &mut Builder,
        inputs: &[Declaration],
        options: &ImportOptions,
    ) -> Result<Vec<Parameter>> {
        let (mut types, mut parameters) = (options.port_types(inputs)?.into_iter(), Vec::new());
        for input in inputs {
            g.set_source(input.name.as_str());
            let (form, mut values) = (options.form_of(input)?, Vec::new());
            for (name, ty) in form.ports(&input.name).zip(&mut types) {
                let port = g.input(&name, ty);
                values.push(options.constants.get(&name).map_or(port, |value| g.constant(value.clone())));
            }
            let item = match form {
                Form::Tensor => Item::Tensor(values[0]),
                Form::Strings if g.rank(values[0]) == 0 => {
                    return Err(Error::invalid(format!("input {:?} must hold strings", input.name)));
                }
                Form::Strings => Item::Strings(values[0]),
                Form::Nothing => Item::Nothing,
                Form::Sequence(_) | Form::Stack => Item::Sequence(values),
            };
            self.define(g, &input.name, item)?;
            parameters.push(Parameter { name: input.name.clone(), form, wrapping: input.wrapping });
        }
        Ok(parameters)
    }

    pub fn define_initializers(&mut self, g: &mut Builder, graph: &GraphProto) -> Result<()> {
        graph.initializers().try_for_each(|(name, value)| self.define_initializer(g, name, value?))
    }

    pub fn define_initializer(&mut self, g: &mut Builder, name: &str, value: tensor::Value) -> Result<()> {
        g.set_source(name);
        let item = self.session.stored(g, name, value);
        self.define(g, name, item)
    }

    pub fn run(&mut self, g: &mut Builder, nodes: &'m [NodeProto]) -> Result<()> {
        let count = &self.session.imported_nodes;
        count.set(count.get() + nodes.len().max(1));
        limits::enforce(count.get(), limits::NODES, "nodes")?;
        for node in order::sorted(nodes)? {
            self.import(g, node).map_err(|error| error.within(self.describe(g, node)))?;
        }
        Ok(())
    }

    pub fn import(&mut self, g: &mut Builder, proto: &'m NodeProto) -> Result<()> {
        g.set_source(proto.label());
        let results = match self.session.resolve(proto, self.opsets)? {
            Callee::Function(function) => self.call(g, proto, function)?,
            Callee::Registered(registry) => {
                Outputs::from_iter(registered::call(&*registry, &Node::new(self, proto, 1)?, g)?).0
            }
            Callee::Operator(operator, opset) => {
                let mut node = Node::new(self, proto, opset)?;
                let results = ops::apply(operator, &mut node, g)?.0;
                node.refuse_unread()?;
                results
            }
        };
        for (position, name) in proto.output.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let result = results.get(position).cloned().flatten().ok_or_else(|| {
                Error::unsupported(format!("output {position}, {name:?}, is not supported"))
                    .help("export the model without that output")
            })?;
            self.define(g, name, result)?;
        }
        Ok(())
    }

    /// The item that a node's input names, unless the input is left out.
    pub fn operand(&self, name: &str) -> Result<Option<Item>> {
        Ok(if name.is_empty() { None } else { Some(self.get(name)?).filter(|item| **item != Item::Omitted).cloned() })
    }

    /// A node's attributes, with references to those of the enclosing function followed.
    pub fn attributes(&self, node: &'m NodeProto) -> Vec<(&'m str, &'m AttributeProto)> {
        let follow = |attribute: &'m AttributeProto| match attribute.ref_attr_name.as_str() {
            "" => Some(attribute),
            name => self.arguments.iter().find(|argument| argument.0 == name).map(|argument| argument.1),
        };
        node.attribute.iter().filter_map(|attribute| Some((attribute.name.as_str(), follow(attribute)?))).collect()
    }

    fn call(&self, g: &mut Builder, node: &'m NodeProto, function: &'m FunctionProto) -> Result<Vec<Option<Item>>> {
        if node.input.len() > function.input.len() {
            return Err(Error::invalid(format!("the function takes only {} inputs", function.input.len())));
        }
        let mut arguments = self.attributes(node);
        arguments.extend(function.attribute_proto.iter().map(|default| (default.name.as_str(), default)));
        let mut body = Self { opsets: &function.opset_import, arguments, graph_id: self.graph_id, ..self.nested()? };
        for (position, parameter) in function.input.iter().enumerate() {
            let given = self.operand(node.input.get(position).map_or("", String::as_str))?;
            body.define(g, parameter, given.unwrap_or(Item::Omitted))?;
        }
        body.run(g, &function.node)?;
        function.output.iter().map(|name| body.operand(name)).collect()
    }

    /// `node "fc" (MatMul, opset 17; inputs f32[1, 6], f32[8, 16])`.
    pub fn describe(&self, g: &Builder, node: &NodeProto) -> String {
        let opset = match self.session.resolve(node, self.opsets) {
            Ok(Callee::Operator(_, opset)) => format!(", opset {opset}"),
            _ => String::new(),
        };
        let input = |name: &String| self.values.get(name).map_or("none".into(), |item| item.describe(g));
        let inputs: Vec<_> = node.input.iter().take(16).map(input).collect();
        let inputs = if inputs.is_empty() { String::new() } else { format!("; inputs {}", inputs.join(", ")) };
        format!("node {:?} ({}{opset}{inputs})", node.label(), node.op_type.escape_debug())
    }
}
