//! One model lowered for several usual sizes, of which a run takes one by its inputs' shapes.

use super::bound::Bound;
use super::scope::Scope;
use super::symbols::input_symbols;
use super::{Lowering, in_sequence};
use graph::Graph;
use plan::{Action, BufferId, Step};
use std::ops::Range;
use tensor::{Expr, Result, Var};

/// The model again, with other usual sizes or narrower ranges for its dynamic dimensions.
#[derive(Clone)]
pub struct Variant {
    /// Its ports are the model's, and the inputs' shapes alone decide the outputs'.
    pub graph: Graph,
    /// It runs where this is not negative, unless an earlier variant does. It mentions the model's own dimensions.
    pub suits: Expr,
}

/// The actions of a variant, or of the model itself.
pub(super) struct Body {
    pub actions: Vec<Action>,
    /// Its inputs' dimensions, with the usual sizes that it is made for.
    pub dimensions: Vec<Var>,
    pub units: Range<usize>,
}

impl Lowering<'_> {
    /// Those of the variants, and last that of `graph`.
    pub(super) fn lower_bodies(
        &self,
        graph: &Graph,
        variants: &[Variant],
        ports: [&[BufferId]; 2],
    ) -> Result<Vec<Body>> {
        let lower = |graph| {
            let first = self.units.borrow().len();
            let actions =
                Scope::new(self, graph, Bound::new(input_symbols(graph).collect())).lower(ports[0], ports[1])?;
            Ok(Body { actions, dimensions: input_symbols(graph).collect(), units: first..self.units.borrow().len() })
        };
        variants.iter().map(|variant| &variant.graph).chain([graph]).map(lower).collect()
    }

    /// Runs the body of the first variant that suits a run, or else the last.
    pub(super) fn choose_among(&self, mut bodies: Vec<Vec<Step>>, variants: &[Variant]) -> Vec<Step> {
        let usual = bodies.pop().expect("the model itself has a body");
        variants.iter().zip(bodies).rfold(usual, |otherwise, (variant, then)| {
            in_sequence(vec![Action::If { nonzero: self.formula(&(&variant.suits + 1).at_least(0)), then, otherwise }])
        })
    }
}
