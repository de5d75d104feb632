//! Writes the text form.

use super::Scope;
use crate::{Coordinate, Graph, Mask, Op, Value, WindowAxis};
use std::collections::{HashMap, HashSet};
use std::fmt::{self, Display, Formatter};
use tensor::expr::Name;
use tensor::{DType, Tensor, shape};

const SHOWN_ELEMENTS: usize = 8;

impl Display for Graph {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        Printer::new(self, Scope::default(), 0).graph(f)
    }
}

struct Printer<'a> {
    graph: &'a Graph,
    scope: Scope,
    depth: usize,
    /// The inputs whose names can stand for them.
    names: HashMap<Value, &'a str>,
}

pub(super) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl<'a> Printer<'a> {
    fn new(graph: &'a Graph, scope: Scope, depth: usize) -> Self {
        let is_identifier = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphabetic()) && name.chars().all(super::cursor::is_word_character)
        };
        let mut taken = HashSet::new();
        let named = graph.inputs().iter().filter(|port| is_identifier(&port.name) && taken.insert(&port.name));
        Self { graph, scope, depth, names: named.map(|port| (port.value, port.name.as_str())).collect() }
    }

    fn name(&self, value: Value) -> String {
        self.names.get(&value).map_or_else(|| format!("%{}", value.index()), |name| format!("%{name}"))
    }

    fn graph(mut self, f: &mut Formatter) -> fmt::Result {
        let (graph, indent) = (self.graph, "  ".repeat(self.depth));
        let symbols = self.declare_symbols();
        let inputs = graph.inputs().iter().map(|port| {
            let label = if self.names.contains_key(&port.value) { String::new() } else { format!(" {:?}", port.name) };
            format!("{}{label}: {}", self.name(port.value), graph.ty(port.value))
        });
        writeln!(f, "graph{symbols}({}) {{", list(inputs))?;
        for requirement in graph.requirements() {
            writeln!(f, "{indent}  require {} {:?}", requirement.nonnegative, requirement.message)?;
        }
        for value in graph.values().filter(|&value| !matches!(graph.op(value), Op::Input(_))) {
            let node = graph.node(value);
            write!(f, "{indent}  {}: {} = {}", self.name(value), node.ty, node.op.name())?;
            if !node.operands.is_empty() {
                write!(f, " {}", list(node.operands.iter().map(|&operand| self.name(operand))))?;
            }
            self.attributes(&node.op, f)?;
            if node.source.is_empty() { writeln!(f) } else { writeln!(f, " from {:?}", node.source) }?;
        }
        let outputs = graph.outputs().iter().map(|port| match port.name.as_str() {
            "" => self.name(port.value),
            name => format!("{} {name:?}", self.name(port.value)),
        });
        write!(f, "{indent}  return {}\n{indent}}}", list(outputs))
    }

    fn declare_symbols(&mut self) -> String {
        let graph = self.graph;
        let bound = graph
            .nodes
            .iter()
            .filter_map(|node| if let Op::Bind(symbol) = &node.op { Some(symbol) } else { node.op.round_index() });
        let exprs = graph.nodes.iter().flat_map(|node| node.exprs());
        let exprs = exprs.chain(graph.requirements().iter().map(|requirement| &requirement.nonnegative));
        let mut declarations = Vec::new();
        for var in exprs.flat_map(|expr| expr.vars()).chain(bound.cloned()) {
            if let Name::Symbol(name) = var.name()
                && self.scope.symbol(name) != var
            {
                declarations.push(format!("{var} = {}:{}:{}", var.range().0, var.usual(), var.range().1));
                self.scope.0.insert(name.to_string(), var.clone());
            }
        }
        if declarations.is_empty() { String::new() } else { format!("<{}>", list(declarations)) }
    }

    fn attributes(&self, op: &Op, f: &mut Formatter) -> fmt::Result {
        match op {
            Op::Constant(tensor) => write!(f, " [{}]", elements(tensor, f.alternate())),
            Op::Weight { name, tensor } => write!(f, " [{}] {name:?}", elements(tensor, f.alternate())),
            Op::Symbolic(exprs) | Op::View(exprs) | Op::Pad(exprs) => write!(f, " {}", shape::display(exprs)),
            Op::Iota(element) => write!(f, " [{element}]"),
            Op::Concat(axis) => write!(f, " axis {axis}"),
            Op::Result(position) => write!(f, " at {position}"),
            Op::AllReduce(tag) | Op::AllGather(tag) => write!(f, " tag {tag}"),
            Op::Gather(coordinates) => write!(f, " [{}]", list(coordinates)),
            Op::Scatter { coordinates, combine } => {
                write!(f, " {} [{}]", combine.map_or("replace", |reduction| reduction.name()), list(coordinates))
            }
            Op::Reduce { reduction, axes } => write!(f, " {} {axes:?}", reduction.name()),
            Op::Scan(reduction) => write!(f, " {}", reduction.name()),
            Op::ArgSort { descending } => f.write_str(if *descending { " descending" } else { " ascending" }),
            Op::Conv { window, groups } => write!(f, " groups {groups} [{}]", list(window)),
            Op::Pool { window, reduction } => write!(f, " {} [{}]", reduction.name(), list(window)),
            Op::Normalize { centered, epsilon } => {
                write!(f, "{} epsilon {epsilon}", if *centered { " centered" } else { "" })
            }
            Op::Attention(attention) => {
                write!(f, " scale {}", attention.scale)?;
                match attention.mask {
                    Mask::None => {}
                    Mask::Additive => write!(f, " additive")?,
                    Mask::Keep { otherwise } => write!(f, " otherwise {otherwise}")?,
                }
                f.write_str(if attention.nan_to_zero { " nan_to_zero" } else { "" })
            }
            Op::Nest(nest) => {
                super::nest::print(nest, f, &|body, f| Printer::new(body, self.scope.clone(), self.depth + 1).graph(f))
            }
            Op::Primitive(primitive) => {
                let function =
                    &|body: &Graph, f: &mut Formatter| Printer::new(body, Scope::default(), self.depth + 1).graph(f);
                super::primitive::Printer { f, function }.primitive(primitive)
            }
            Op::Bind(symbol) => write!(f, " to {symbol}"),
            Op::While { body, rounds: Some(rounds) } => {
                write!(f, " counting {} to {} ", rounds.index, rounds.count)?;
                Printer::new(body, self.scope.clone(), self.depth + 1).graph(f)
            }
            _ => op.subgraphs().into_iter().try_for_each(|subgraph| {
                f.write_str(" ")?;
                Printer::new(subgraph, self.scope.clone(), self.depth + 1).graph(f)
            }),
        }
    }
}

fn elements(tensor: &Tensor, whole: bool) -> String {
    if tensor.len() > SHOWN_ELEMENTS && !whole {
        "...".into()
    } else if tensor.dtype().computed_as() == DType::F32 {
        list(tensor.scalars().map(|element| format!("{:?}", element.as_f64() as f32)))
    } else {
        list(tensor.scalars())
    }
}

impl Display for Coordinate {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if let Self::Computed(at) = self { at.fmt(f) } else { f.write_str("?") }
    }
}

/// The number of outputs is left to the result's type.
impl Display for WindowAxis {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "size {}", self.size)?;
        for (name, value) in [("stride", self.stride), ("dilation", self.dilation)] {
            if value != 1 {
                write!(f, " {name} {value}")?;
            }
        }
        if self.before.is(0) { Ok(()) } else { write!(f, " before {}", self.before) }
    }
}
