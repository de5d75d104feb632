//! The graph passes that a build runs.

use crate::Variant;
use graph::Graph;
use hardware::Target;
use passes::{PIPELINE, Pass, align_channels, lower_precision, merge_siblings};
use tensor::{DType, Result};

/// Runs the whole [`pipeline`].
pub fn optimize(graph: Graph, target: &Target, narrow: Option<DType>) -> Result<Graph> {
    pipeline(target, narrow).iter().try_fold(graph, |graph, pass| pass.apply(&graph))
}

pub fn optimize_variants(variants: &[Variant], target: &Target, narrow: Option<DType>) -> Result<Vec<Variant>> {
    let optimized = |Variant { graph, suits }| Ok(Variant { graph: optimize(graph, target, narrow)?, suits });
    variants.iter().cloned().map(optimized).collect()
}

/// In order. `narrow` is the 16-bit type that `f32` is lowered to, if any.
pub fn pipeline(target: &Target, narrow: Option<DType>) -> Vec<Pass> {
    let is_gpu = target.gpu().is_some();
    let optional = [
        (is_gpu, Pass { name: "merge", run: merge_siblings }),
        (narrow == Some(DType::F16), Pass { name: "precision", run: |graph| lower_precision(graph, DType::F16) }),
        (narrow == Some(DType::BF16), Pass { name: "precision", run: |graph| lower_precision(graph, DType::BF16) }),
        (is_gpu, Pass { name: "align", run: align_channels }),
    ];
    PIPELINE.iter().copied().chain(optional.into_iter().filter_map(|(runs, pass)| runs.then_some(pass))).collect()
}
