//! Imports a node's subgraphs, with the names that they take from outside.

use crate::file::proto::GraphProto;
use crate::import::order;
use crate::ops::*;
use std::collections::BTreeSet;

/// What a node's subgraphs take from the scope around them.
pub struct Closure<'m>(Vec<(&'m str, Item)>);

impl<'m> Closure<'m> {
    pub fn of(node: &Node<'_, 'm>, graphs: &[&'m GraphProto]) -> Result<Self> {
        let names: BTreeSet<_> = graphs.iter().flat_map(|graph| order::free_names(graph)).collect();
        names.into_iter().map(|name| Ok((name, node.scope.get(name)?.clone()))).collect::<Result<_>>().map(Self)
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.0.iter().map(|(_, item)| item)
    }

    pub fn values(&self) -> Vec<Value> {
        self.items().flat_map(Item::values).copied().collect()
    }

    /// Imports `graph` into `g`, in which `values` stand for [`Self::values`].
    pub fn call(
        &self,
        node: &Node<'_, 'm>,
        g: &mut Builder,
        graph: &'m GraphProto,
        values: &[Value],
        arguments: Vec<Item>,
    ) -> Result<Vec<Item>> {
        let (takes, given) = (graph.input.len(), arguments.len());
        ensure(takes == given, || format!("the subgraph takes {takes} inputs, but is given {given}"))?;
        let (mut scope, mut values) = (node.scope.nested()?, values.iter().copied());
        for (name, item) in &self.0 {
            scope.define(g, name, item.with_values(&mut values))?;
        }
        scope.define_initializers(g, graph)?;
        for (input, item) in graph.input.iter().zip(arguments) {
            scope.define(g, &input.name, item)?;
        }
        scope.run(g, &graph.node)?;
        g.set_source(node.proto.label());
        graph.output.iter().map(|output| scope.get(&output.name).cloned()).collect()
    }
}
