//! Joins layers that read the same input into one wider layer, whose readers take slices.

mod join;
mod layer;

use crate::rebuild::Rebuild;
use graph::{Graph, Op, Value};
use layer::{Layer, siblings};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use tensor::{DType, Expr, Result};

/// A wide layer is named after so many of its parts.
const NAMED_PARTS: usize = 8;

/// Which of a family's layers become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Merge {
    Apart,
    /// Those with equal windows.
    Alike,
    /// All, with the smaller windows padded. A tap of zero turns an infinite input into a NaN.
    Padded,
}

/// Matrix products, or convolutions, that have constant weights, one input and the same activation.
#[derive(Clone, Debug)]
pub struct Family {
    /// The same for families that one choice suits equally.
    pub problem: String,
    pub dtype: DType,
    /// Of each layer's result, at the usual sizes.
    pub rows: i64,
    /// The elements of all the layers' weights.
    pub weights: i64,
    sources: Vec<Arc<str>>,
    /// For each layer, the first that has the same window.
    likes: Vec<usize>,
}

impl Family {
    fn of(g: &Graph, layers: &[Layer]) -> Self {
        let sizes = |sizes: Vec<i64>| sizes.iter().map(i64::to_string).collect::<Vec<_>>().join("x");
        let input = g.operands(layers[0].product)[0];
        let mut problem = format!("{} {}", sizes(g.shape(input).iter().map(Expr::usual).collect()), g.dtype(input));
        let (mut firsts, mut likes) = (HashMap::new(), Vec::new());
        for (position, layer) in layers.iter().enumerate() {
            let window = layer.window(g);
            let extent = window.iter().map(|axis| axis.size).chain([layer.width(g).usual()]);
            problem += &format!(" {}", sizes(extent.collect()));
            likes.push(*firsts.entry(window).or_insert(position));
        }
        let count = |value: Value| g.ty(value).element_count().usual();
        Self {
            problem,
            dtype: g.dtype(input),
            rows: count(layers[0].product) / layers[0].width(g).usual().max(1),
            weights: layers.iter().map(|layer| count(g.operands(layer.product)[1])).fold(0, i64::saturating_add),
            sources: layers.iter().map(|layer| g.node(layer.product).source.clone()).collect(),
            likes,
        }
    }

    /// The layers that become one, as positions in the family.
    pub fn sets(&self, merge: Merge) -> Vec<Vec<usize>> {
        let mut sets = vec![Vec::new(); self.likes.len()];
        for (position, &like) in self.likes.iter().enumerate() {
            sets[match merge {
                Merge::Apart => position,
                Merge::Alike => like,
                Merge::Padded => 0,
            }]
            .push(position);
        }
        sets.retain(|set| set.len() > 1);
        sets
    }

    /// The source of the product that computes these layers.
    pub fn source(&self, set: &[usize]) -> String {
        let named = set.iter().take(NAMED_PARTS).map(|&position| &*self.sources[position]);
        named.chain((set.len() > NAMED_PARTS).then_some("…")).collect::<Vec<_>>().join(" + ")
    }
}

/// Those outside branches and loops.
pub fn families(graph: &Graph) -> Vec<Family> {
    siblings(graph, &graph::constant_values(graph)).iter().map(|layers| Family::of(graph, layers)).collect()
}

pub fn merge_siblings(graph: &Graph, choose: &dyn Fn(&Family) -> Merge) -> Result<Graph> {
    let constants = graph::constant_values(graph);
    let (all, places) = (siblings(graph, &constants), places_in_concatenations(graph));
    // By the first product of each.
    let mut merges = HashMap::new();
    for layers in &all {
        let family = Family::of(graph, layers);
        for set in family.sets(choose(&family)) {
            let mut members: Vec<_> = set.iter().map(|&position| &layers[position]).collect();
            let first = members[0].product;
            // The parts of a concatenation come last and in its order, so that it can hold them where they are made.
            members.sort_by_key(|layer| places.get(&layer.result()));
            merges.insert(first, (members, family.source(&set)));
        }
    }

    // Constants come first, because a later sibling's weights are needed in the place of the eldest.
    let (mut rebuild, mut slices) = (Rebuild::new(graph), join::Slices::new());
    let (early, late): (Vec<_>, Vec<_>) = graph.values().partition(|value| constants[value.index()]);
    let stored_whole = stored_whole(graph);
    for value in early.into_iter().chain(late) {
        if let Some((layers, name)) = merges.get(&value) {
            slices.extend(join::layers(graph, &mut rebuild, layers, name)?);
        }
        if joins_rows(graph, value) && graph.operands(value).iter().any(|part| slices.contains_key(part)) {
            join::concatenation(graph, &mut rebuild, value, &slices, !stored_whole.contains(&value))?;
        }
        if !rebuild.is_set(value) {
            rebuild.copy(value, &|subgraph| merge_siblings(subgraph, choose))?;
        }
    }
    Ok(rebuild.finish())
}

fn joins_rows(graph: &Graph, value: Value) -> bool {
    matches!(*graph.op(value), Op::Concat(axis) if axis + 1 == graph.rank(value))
}

/// For each part of a concatenation along the last axis, the last such concatenation and its position there.
fn places_in_concatenations(graph: &Graph) -> HashMap<Value, (Value, usize)> {
    let concats = graph.values().filter(|&value| joins_rows(graph, value));
    concats
        .flat_map(|concat| graph.operands(concat).iter().zip(0..).map(move |(&part, at)| (part, (concat, at))))
        .collect()
}

/// The values that would need a copy if they were slices.
fn stored_whole(graph: &Graph) -> HashSet<Value> {
    let stores = |value: &Value| matches!(graph.op(*value), Op::Concat(_) | Op::If { .. } | Op::While { .. });
    let operands = graph.values().filter(stores).flat_map(|value| graph.operands(value)).copied();
    operands.chain(graph.outputs().iter().map(|port| port.value)).collect()
}
