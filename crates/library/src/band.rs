//! The keys that a query can see, where its mask says so by their positions.

use graph::{Graph, Mask, Op, Value};
use kernel::Val;
use tensor::{Expr, Var, shape};

/// Query `i` gives no weight to the keys before `i - behind`, nor to those after `i + ahead`.
#[derive(Default)]
pub(crate) struct Band {
    pub behind: Option<Expr>,
    pub ahead: Option<Expr>,
    /// Whether the mask hides nothing else.
    pub is_whole_mask: bool,
}

impl Band {
    pub fn of(graph: &Graph, attention: Value) -> Self {
        let (Op::Attention(graph::Attention { mask: Mask::Keep { otherwise }, .. }), &[.., mask]) =
            (graph.op(attention), graph.operands(attention))
        else {
            return Self::default();
        };
        let index = shape::axes(graph.shape(mask));
        let (margins, [.., query, key]) = (graph.margins(mask, &index), &index[..]) else { return Self::default() };
        // Any other score gives a hidden key some weight.
        if otherwise.as_f64() != f64::NEG_INFINITY {
            return Self::default();
        }
        let mut band = Self { is_whole_mask: margins.are_exact, ..Self::default() };
        for margin in margins.exprs {
            let limits = [(&mut band.ahead, &margin + key - query), (&mut band.behind, &margin + query - key)];
            match limits.into_iter().find(|(_, limit)| !limit.any_var(&mut |var: &Var| !var.is_symbol())) {
                Some((known, limit)) => *known = Some(known.take().map_or(limit.clone(), |known| known.at_most(limit))),
                None => band.is_whole_mask = false,
            }
        }
        band
    }

    pub fn is_bounded(&self) -> bool {
        self.behind.is_some() || self.ahead.is_some()
    }

    /// The first and the last of the `length` keys that some of `count` queries may see. They include at least one.
    pub fn keys(&self, first_query: &Expr, count: usize, length: &Expr) -> [Expr; 2] {
        let last = match &self.ahead {
            Some(ahead) => (first_query + count - 1 + ahead).at_least(0).at_most(length - 1),
            None => length - 1,
        };
        let first = self.behind.as_ref().map(|behind| (first_query - behind).at_most(&last).at_least(0));
        [first.unwrap_or(Expr::ZERO), last]
    }

    pub fn shows(&self, query: &Expr, key: &Expr) -> Val {
        let bounds = [(&self.ahead, key - query), (&self.behind, query - key)];
        let within = |(limit, distance): (&Option<Expr>, Expr)| Some(Val::index_below(distance, limit.as_ref()? + 1));
        bounds.into_iter().filter_map(within).fold(Val::boolean(true), |all, one| all & one)
    }
}
