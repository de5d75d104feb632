//! One model lowered for several usual sizes, of which a run takes one by its inputs' shapes.

use super::bound::Bound;
use super::scope::Scope;
use super::symbols::input_symbols;
use super::{Lowering, in_sequence};
use graph::Graph;
use plan::{Action, BufferId};
use tensor::{Expr, Result};

/// The model again, with other usual sizes or narrower ranges for its dynamic dimensions.
#[derive(Clone)]
pub struct Variant {
    /// Its ports are the model's, and the inputs' shapes alone decide the outputs'.
    pub graph: Graph,
    /// It runs where this is not negative, unless an earlier variant does. It mentions the model's own dimensions.
    pub suits: Expr,
}

impl Lowering<'_> {
    /// The actions of the first variant that suits a run, or else those of `graph`.
    pub(super) fn lower_variants(
        &self,
        graph: &Graph,
        variants: &[Variant],
        ports: [&[BufferId]; 2],
    ) -> Result<Vec<Action>> {
        let lower =
            |graph| Scope::new(self, graph, Bound::new(input_symbols(graph).collect())).lower(ports[0], ports[1]);
        let Some((first, rest)) = variants.split_first() else { return lower(graph) };
        Ok(vec![Action::If {
            nonzero: self.formula(&(&first.suits + 1).at_least(0)),
            then: in_sequence(lower(&first.graph)?),
            otherwise: in_sequence(self.lower_variants(graph, rest, ports)?),
        }])
    }
}
