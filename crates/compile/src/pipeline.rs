//! The graph passes that a build runs.

use crate::{Choices, Merging, Variant};
use graph::Graph;
use hardware::Target;
use passes::quantized::{Bytes, keep_blocks, keep_integers};
use passes::{PIPELINE, Pass, align_channels, expand_sorts, lower_precision, merge_siblings};
use tensor::{DType, Result};

type Run<'a> = Box<dyn Fn(&Graph) -> Result<Graph> + 'a>;

/// Runs the whole [`pipeline`].
pub fn optimize(graph: Graph, target: &Target, narrow: Option<DType>) -> Result<Graph> {
    optimize_choosing(graph, target, narrow, &Choices::default())
}

pub fn optimize_choosing(graph: Graph, target: &Target, narrow: Option<DType>, choices: &Choices) -> Result<Graph> {
    pipeline(target, narrow, choices).iter().try_fold(graph, |graph, pass| pass.apply(&graph))
}

pub fn optimize_variants(
    variants: &[Variant],
    target: &Target,
    narrow: Option<DType>,
    choices: &Choices,
) -> Result<Vec<Variant>> {
    let optimized =
        |Variant { graph, suits }| Ok(Variant { graph: optimize_choosing(graph, target, narrow, choices)?, suits });
    variants.iter().cloned().map(optimized).collect()
}

/// In order. `narrow` is the 16-bit type that `f32` is lowered to, if any.
pub fn pipeline<'a>(target: &'a Target, narrow: Option<DType>, choices: &'a Choices) -> Vec<Pass<Run<'a>>> {
    let (mut passes, merging) = (Vec::new(), Merging { target, narrow, choices });
    let mut add = |name, run: Run<'a>| passes.push(Pass { name, run });
    PIPELINE.iter().for_each(|pass| add(pass.name, Box::new(pass.run)));
    if let Some(shard) = choices.shard {
        add("shard", Box::new(move |graph| passes::shard(graph, shard.rank, shard.count)));
    }
    if merging.is_possible() {
        add("merge", Box::new(move |graph| merge_siblings(graph, &|family| merging.choose(family))));
    }
    add("integers", Box::new(move |graph| keep_integers(graph, bytes_of(target))));
    if let Some(narrow) = narrow {
        let lower = if target.gpu().is_some() { lower_precision } else { passes::lower_precision_around_residuals };
        add("precision", Box::new(move |graph| lower(graph, narrow)));
    }
    add("blocks", Box::new(keep_blocks));
    if let Some(gpu) = target.gpu() {
        add("heads", Box::new(move |graph| passes::spell_out_wide_heads(graph, gpu.is_cuda())));
        add("align", Box::new(align_channels));
    }
    add("sorts", Box::new(move |graph| expand_sorts(graph, target.gpu().is_some())));
    passes
}

fn bytes_of(target: &Target) -> Bytes {
    match target {
        Target::Cpu(cpu) => match cpu.byte_dots {
            Some(DType::I8) => Bytes::Signed,
            Some(_) => Bytes::Unsigned,
            None => Bytes::Widened,
        },
        _ => Bytes::Either,
    }
}
