//! Rewrites from graph to graph.
#![forbid(unsafe_code)]

mod absorb;
mod align;
pub mod fusion;
mod layout;
mod merge;
mod movement;
mod norms;
pub mod paging;
pub mod pattern;
mod precision;
pub mod quantized;
mod raise;
mod rebuild;
mod residual;
mod rewrite;
mod shard;
mod simplify;
mod sort;
#[cfg(test)]
mod tests;
mod wide_heads;

pub use align::align_channels;
pub use merge::{Family, Merge, families, merge_siblings};
pub use precision::{lower_precision, lower_precision_around_residuals};
pub use shard::shard;
pub use sort::expand_sorts;
pub use wide_heads::{WIDEST_HEADS, spell_out_wide_heads};

use graph::Graph;
use rewrite::rewrite;
use tensor::Result;

#[derive(Clone, Copy)]
pub struct Pass<F = fn(&Graph) -> Result<Graph>> {
    pub name: &'static str,
    pub run: F,
}

/// Composites are raised while they still have their exported spelling. Scales and pads meet their convolutions only
/// once the layout pass has taken the transpositions from between them.
pub const PIPELINE: &[Pass] = &[
    Pass { name: "simplify", run: |graph| rewrite(graph, &[simplify::RULES, movement::RULES].concat()) },
    Pass { name: "raise", run: |graph| rewrite(graph, raise::RULES) },
    Pass { name: "attention", run: |graph| rewrite(graph, raise::ATTENTION) },
    Pass { name: "layout", run: |graph| rewrite(graph, layout::RULES) },
    Pass { name: "lift", run: |graph| rewrite(graph, layout::LIFT_RULES) },
    Pass { name: "sink", run: |graph| rewrite(graph, layout::SINK_RULES) },
    Pass { name: "absorb", run: |graph| rewrite(graph, absorb::RULES) },
    Pass { name: "residuals", run: residual::widen_residuals },
    Pass { name: "views", run: |graph| rewrite(graph, movement::RULES) },
    Pass { name: "nest", run: |graph| rewrite(graph, movement::NESTING_RULES) },
];

impl<F: Fn(&Graph) -> Result<Graph>> Pass<F> {
    /// Runs the pass, names it in any error, and under debug assertions verifies its result.
    pub fn apply(&self, graph: &Graph) -> Result<Graph> {
        let verified = |graph| if cfg!(debug_assertions) { graph::verify(&graph).map(|()| graph) } else { Ok(graph) };
        (self.run)(graph).and_then(verified).map_err(|error| error.within(format!("pass {:?}", self.name)))
    }
}

/// Runs the whole [`PIPELINE`].
pub fn optimize(graph: Graph) -> Result<Graph> {
    PIPELINE.iter().try_fold(graph, |graph, pass| pass.apply(&graph))
}
