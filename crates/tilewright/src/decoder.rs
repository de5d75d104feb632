//! Compiles a decoder with its keys and values in a paged cache.

use crate::compiler::{self, Goal, Imported};
use crate::{Error, Options, Precision, Progress, Result};
use compile::{Key, Variant};
use generate::{Decoder, Limits, Run};
use graph::Graph;
use onnx::{Declaration, Dim, ImportOptions, Model};
use passes::paging::{Role, Sizes, page};
use plan::{Bindings, EngineFile, Plan};
use tensor::expr::MAX_SIZE;
use tensor::{DType, Expr, Var};

const USUAL_BATCH: usize = 8;
const USUAL_CHUNK: usize = 256;
const USUAL_PAST: usize = 1024;
/// A GPU replays one graph for so many tokens in a row.
const GPU_STRIDE: usize = 128;
/// A CPU keeps the sizes and places of its launches for so many.
const CPU_STRIDE: usize = 16;

/// Builds the engine into the cache unless it is there and intact.
pub fn cached_engine(model: &Model, options: &Options, limits: Limits) -> Result<EngineFile> {
    refuse_other_options(options)?;
    let (goal, cache) = (Goal::new(options)?, compiler::open_cache(options)?);
    let code = (goal.target.arch(), options.precision, goal.ptx, goal.choices.clone());
    let key = Key::of_engine(model.files(), ("paged", code, limits, &options.dims, options.without_variants))?;
    if let Some(engine) = compiler::find_intact(&cache, key) {
        return Ok(engine);
    }
    let imported = import(model, options, limits, goal.narrow)?;
    compiler::with_settings(imported, goal, &cache, options, |graph, settings| {
        runtime::map_engine(&compile::build(graph, settings, &cache.engine_path(key))?)
    })
}

/// The paged graph for a chunk of a prompt, and its variants for one token of one sequence and of several.
pub fn import(model: &Model, options: &Options, limits: Limits, narrow: Option<DType>) -> Result<Imported> {
    refuse_other_options(options)?;
    options.report(Progress::begin("importing"));
    let size =
        |name, min, usual: usize, max: usize| Expr::from(Var::symbol(name, min, usual.min(max) as i64, max as i64));
    let sizes = Sizes {
        rows: size("sequences", 1, 1, limits.batch),
        steps: size("new tokens", 1, USUAL_CHUNK, limits.chunk),
        past: size("past tokens", 0, USUAL_PAST, limits.context - 1),
        slots: size("slots", 1, USUAL_PAST, MAX_SIZE as usize),
    };
    let paged = |sizes: &Sizes| paged(model, options, sizes, narrow);
    let (step, mut variants) = (Sizes { steps: Expr::ONE, ..sizes.clone() }, Vec::new());
    if limits.chunk > 1 && !options.without_variants {
        let graph = paged(&Sizes { rows: Expr::ONE, ..step.clone() })?;
        variants.push(Variant { graph, suits: Expr::ONE - &sizes.rows * &sizes.steps });
    }
    if limits.batch > 1 && !options.without_variants {
        let graph = paged(&Sizes { rows: size("sequences", 2, USUAL_BATCH, limits.batch), ..step })?;
        variants.push(Variant { graph, suits: (Expr::ONE - &sizes.steps).at_most(&sizes.rows - 2) });
    }
    let (graph, signature) = (paged(&sizes)?, Default::default());
    let mut imported =
        Imported { graph, variants, narrow: None, options: ImportOptions::default(), signature, contents: None };
    crate::precision::lower(model, options, &mut imported)?;
    Ok(imported)
}

fn refuse_other_options(options: &Options) -> Result<()> {
    let given = [
        (matches!(options.precision, Precision::Int8 | Precision::Auto), "a precision that needs samples"),
        (options.tune.is_some(), "`--tune`"),
        (options.shards.is_some(), "`--shards`"),
        (!options.shapes.is_empty(), "`--shape`"),
        (!options.constants.is_empty(), "`--const`"),
        (!options.operators.is_empty(), "custom operators"),
    ];
    given.iter().find(|(is_given, _)| *is_given).map_or(Ok(()), |(_, option)| {
        Err(Error::unsupported(format!("generation does not take {option}")).help("leave it out"))
    })
}

fn paged(model: &Model, options: &Options, sizes: &Sizes, narrow: Option<DType>) -> Result<Graph> {
    let (mut import_options, mut roles) = (compiler::import_options(options), Vec::new());
    for input in model.inputs() {
        let (role, shape) = role_of(&input, options, sizes)?;
        import_options.symbolic_shapes.insert(input.name, shape);
        roles.push(role);
    }
    if !roles.contains(&Role::Tokens) {
        return Err(Error::unsupported("the model has no input \"input_ids\"").help("give a language model's decoder"));
    }
    page(&model.import(&import_options)?, &roles, sizes, narrow)
}

fn role_of(input: &Declaration, options: &Options, sizes: &Sizes) -> Result<(Role, Vec<Expr>)> {
    let fixed = |dim: &Dim| match dim {
        Dim::Fixed(size) => Ok(Expr::from(*size)),
        Dim::Named(name) => options.dims.get(name).map(|range| range.usual.into()).ok_or_else(|| {
            Error::invalid(format!("the model does not declare the heads of input {:?}", input.name))
                .help(format!("give the size with `--dim {name}=SIZE`"))
        }),
    };
    let rows = sizes.rows.clone();
    Ok(match (input.name.as_str(), input.shape.as_deref().unwrap_or_default()) {
        (_, [Dim::Fixed(_), ..]) if !rows.is(1) => {
            return Err(Error::unsupported(format!("input {:?} has a fixed batch size", input.name))
                .help("give `--batch 1`, or export the model with a dynamic one"));
        }
        ("input_ids", [_, Dim::Named(_)]) => (Role::Tokens, vec![rows, sizes.steps.clone()]),
        ("position_ids", [_, Dim::Named(_)]) => (Role::Positions, vec![rows, sizes.steps.clone()]),
        ("attention_mask", [_, Dim::Named(_)]) => (Role::Mask, vec![rows, sizes.total()]),
        (_, [_, heads, Dim::Named(_), width]) => {
            (Role::Past, vec![rows, fixed(heads)?, sizes.past.clone(), fixed(width)?])
        }
        (name, _) => {
            return Err(Error::unsupported(format!("generation cannot feed input {name:?}")).help(
                "give a decoder that takes only input_ids, attention_mask, position_ids and its past keys and values, \
                 all of dynamic length",
            ));
        }
    })
}

/// `run` runs the plan in one context.
pub fn decoder(plan: &Plan, limits: Limits, slots: usize, is_on_gpu: bool, run: Run) -> Result<Decoder> {
    let vocabulary = Bindings::new(&[]).size(&plan.outputs[0].shape[1])?;
    let pads = plan.inputs.iter().any(|input| input.name == "lengths");
    Ok(Decoder { run, limits, slots, vocabulary, pads, stride: if is_on_gpu { GPU_STRIDE } else { CPU_STRIDE } })
}
