//! Finds the layers that could be merged with others.

use crate::pattern::{either_order, varies_only_in_last};
use crate::rebuild::reader_counts;
use graph::{Binary, Graph, Op, Value, WindowAxis};
use std::collections::{BTreeSet, HashMap};
use tensor::{DType, Expr};

/// Activations such as the tanh form of GELU take about ten operators.
const LONGEST_ACTIVATION: usize = 12;

/// A product with constant weights, its bias, and the elementwise operators that need nothing else but constants.
pub(super) struct Layer {
    pub product: Value,
    pub bias: Option<Value>,
    /// The biased product, then each step of the activation. Only the last is read from outside.
    pub steps: Vec<Value>,
}

/// An activation, with each operand as the position of an earlier step, or `None` for a constant.
type Recipe = Vec<(Op, DType, Vec<Option<usize>>)>;

/// The sets of two or more layers that have one input and the same activation, and whose windows move together.
pub(super) fn siblings(graph: &Graph, constants: &[bool]) -> Vec<Vec<Layer>> {
    let finder = Finder { g: graph, users: graph.users(), readers: reader_counts(graph), constants };
    let (mut sets, mut positions) = (Vec::<Vec<Layer>>::new(), HashMap::new());
    for layer in graph.values().filter_map(|value| finder.layer(value)) {
        let motion: Vec<_> = layer.window(graph).iter().map(without_extent).collect();
        let kinship = (motion, graph.operands(layer.product)[0], layer.recipe(graph));
        let position = *positions.entry(kinship).or_insert(sets.len());
        sets.resize_with(sets.len().max(position + 1), Vec::new);
        sets[position].push(layer);
    }
    sets.retain(|layers| layers.len() > 1);
    sets
}

/// Leaves out what taps of zero can make up for.
fn without_extent(axis: &WindowAxis) -> WindowAxis {
    let can_grow = axis.dilation == 1 && axis.before.as_const().is_some();
    if can_grow { WindowAxis { size: 0, before: Expr::ZERO, ..axis.clone() } } else { axis.clone() }
}

/// The smallest window that holds those of all these siblings.
pub(super) fn common_window(g: &Graph, layers: &[&Layer]) -> Vec<WindowAxis> {
    let mut common = layers[0].window(g).to_vec();
    for layer in layers {
        for (all, own) in common.iter_mut().zip(layer.window(g)) {
            let earlier = (&own.before - &all.before).usual();
            all.size = (all.size + earlier.max(0)).max(own.size - earlier.min(0));
            all.before = &all.before + earlier.max(0);
        }
    }
    common
}

struct Finder<'a> {
    g: &'a Graph,
    users: Vec<Vec<Value>>,
    readers: Vec<usize>,
    constants: &'a [bool],
}

impl Finder<'_> {
    /// Whether the value is a constant of its last `axes` axes, repeated along the others.
    fn is_parameter(&self, value: Value, axes: usize) -> bool {
        let g = self.g;
        let is_fixed = |expr: &Expr| !expr.any_var(&mut |var| var.is_symbol());
        let is_repeated_constant = || {
            matches!(g.op(value), Op::View(index) if index.iter().all(is_fixed))
                && self.constants[g.operands(value)[0].index()]
                && g.shape(value).iter().rev().take(axes).all(is_fixed)
        };
        varies_only_in_last(g, value, axes) && (self.constants[value.index()] || is_repeated_constant())
    }

    fn layer(&self, product: Value) -> Option<Layer> {
        let g = self.g;
        let axes = match g.op(product) {
            Op::MatMul => 2,
            Op::Conv { window, groups: 1 } => window.len() + 2,
            _ => return None,
        };
        if self.constants[product.index()] || !self.is_parameter(g.operands(product)[1], axes) {
            return None;
        }
        let only_user = self.users[product.index()].first().filter(|_| self.readers[product.index()] == 1);
        let biased = only_user.and_then(|&sum| {
            let [_, bias] = either_order(g, Binary::Add, sum).find(|&[_, bias]| self.is_parameter(bias, 1))?;
            Some((sum, bias))
        });
        let steps = self.activation(biased.map_or(product, |(sum, _)| sum));
        Some(Layer { product, bias: biased.map(|(_, bias)| bias), steps })
    }

    fn activation(&self, first: Value) -> Vec<Value> {
        let (mut steps, mut closed) = (vec![first], 1);
        let mut waiting = BTreeSet::from_iter(self.users[first.index()].iter().copied());
        while let Some(next) = waiting.pop_first().filter(|_| steps.len() <= LONGEST_ACTIVATION) {
            let is_at_hand = |&x: &Value| steps.contains(&x) || self.is_parameter(x, 1);
            let last = steps[steps.len() - 1].index();
            let is_output = self.readers[last] > self.users[last].len();
            if is_output || !self.g.op(next).is_elementwise() || !self.g.operands(next).iter().all(is_at_hand) {
                break;
            }
            steps.push(next);
            if waiting.is_empty() {
                closed = steps.len();
            }
            waiting.extend(&self.users[next.index()]);
        }
        steps.truncate(closed);
        steps
    }
}

impl Layer {
    /// That of a matrix product has no axes.
    pub fn window<'a>(&self, g: &'a Graph) -> &'a [WindowAxis] {
        if let Op::Conv { window, .. } = g.op(self.product) { window } else { &[] }
    }

    pub fn width(&self, g: &Graph) -> Expr {
        g.shape(self.product)[g.rank(self.product) - 1].clone()
    }

    pub fn result(&self) -> Value {
        self.steps[self.steps.len() - 1]
    }

    fn position(&self, value: Value) -> Option<usize> {
        self.steps.iter().position(|&step| step == value)
    }

    pub fn recipe(&self, g: &Graph) -> Recipe {
        let operands = |step: Value| g.operands(step).iter().map(|&operand| self.position(operand)).collect();
        self.steps[1..].iter().map(|&step| (g.op(step).clone(), g.dtype(step), operands(step))).collect()
    }
}
