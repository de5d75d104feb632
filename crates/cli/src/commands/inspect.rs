//! `tilewright inspect`

use super::check;
use crate::model::{Model, require_onnx};
use crate::options::Shared;
use crate::report::{self, Profile, Subject};
use crate::{Outcome, files, stages, text};
use clap::builder::PossibleValuesParser;
use hardware::{Gpu, Target};
use plan::{Bindings, CodeKind, Collective, EngineFile, PendingFile, Shard, Symbol};
use std::path::{Path, PathBuf};
use tensor::{DType, Error, Form, Result};
use tilewright::Options;
use tilewright::compiler::{self, Goal, Reuse};

#[derive(clap::Args)]
pub struct Args {
    /// An ONNX file or an engine
    model: PathBuf,
    /// Print the ONNX model, the graph after a stage, the kernels' IR or source, or the plan. An engine holds only its plan
    #[arg(long, value_name = "STAGE", value_parser = PossibleValuesParser::new(emitted()))]
    emit: Option<String>,
    /// List the model's nodes with the types of their inputs and outputs
    #[arg(long, conflicts_with_all = ["emit", "checksums"])]
    layers: bool,
    /// Read all the weights and compare them with their checksum
    #[arg(long, conflicts_with = "emit")]
    checksums: bool,
    /// Draw the schedule, in Graphviz's DOT language
    #[arg(long, conflicts_with_all = ["emit", "layers", "checksums"])]
    dot: bool,
    /// Write a page with the fused graph, each kernel's nodes and code, a roofline plot, and memory over time
    #[arg(long, value_name = "FILE", conflicts_with_all = ["emit", "layers", "checksums", "dot"])]
    html: Option<PathBuf>,
    /// Show the times that `profile --json` printed into this file
    #[arg(long, value_name = "FILE", requires = "html")]
    profile: Option<PathBuf>,
    #[command(flatten)]
    shared: Shared,
}

const LOWERED_STAGES: [&str; 5] = ["lower", "choices", "kernels", "source", "plan"];

fn emitted() -> impl Iterator<Item = &'static str> {
    let choices = compile::Choices { shard: Some(Shard { rank: 0, count: 1 }), ..Default::default() };
    let target = Target::Cuda(Gpu::SM90);
    let passes: Vec<_> = compile::pipeline(&target, Some(DType::F16), &choices).iter().map(|pass| pass.name).collect();
    ["onnx", "import"].into_iter().chain(passes).chain(LOWERED_STAGES)
}

pub fn main(args: &Args) -> Outcome {
    if args.layers {
        let report = tilewright::Model::open(require_onnx(&args.model)?)?.check(&args.shared.options()?);
        return text::print_with_verdict(layers(&report) + &check::problems_text(&report), check::verdict(&report));
    }
    let model = Model::open(&args.model, &args.shared)?;
    let options = model.options(&args.shared)?;
    if let Some(page) = &args.html {
        return Ok(write_page(args, &model, &options, page)?);
    }
    match (args.emit.as_deref(), model) {
        (Some("onnx"), Model::Onnx(model)) => text::print(model),
        (Some(stage), Model::Onnx(model)) => text::print(emit(&model, &options, stage)?),
        (Some("plan"), Model::Engine(file)) => text::print(file.plan()),
        (Some(_), Model::Engine(_)) => Ok(require_onnx(&args.model).map(drop)?),
        (None, model) => {
            let file = model.into_engine_file(&args.shared, &options, Reuse::SameUsualSizes)?;
            if args.dot {
                return text::print(stages::drawing(file.plan()));
            }
            if args.checksums {
                file.verify_weights().map_err(|error| error.within(args.model.display().to_string()))?;
            }
            text::print(overview(&file)? + if args.checksums { "\nAll checksums match." } else { "" })
        }
    }
}

fn write_page(args: &Args, model: &Model, options: &Options, path: &Path) -> Result<()> {
    let parts = if let Model::Onnx(model) = model { model.files() } else { &[] };
    if parts.iter().chain([&args.model]).chain(&args.profile).any(|file| files::is_same(file, path)) {
        return Err(Error::invalid(format!("{} is one of the files that the page is made from", path.display()))
            .help("write the page to another path"));
    }
    let (mut file, profile) = (PendingFile::create(path)?, args.profile.as_deref().map(Profile::read).transpose()?);
    let (name, profile) = (&args.model.to_string_lossy(), profile.as_ref());
    let page = match model {
        Model::Onnx(model) => {
            let shapes = profile.map(|profile| profile.input_shapes.clone()).unwrap_or_default();
            let (arch, lowered) = (Goal::new(options)?.target.arch(), &compiler::lower(model, options, shapes)?.0);
            let (plan, weight_bytes) = (&lowered.plan, lowered.weight_bytes);
            report::page(&Subject { name, arch, plan, weight_bytes, lowered: Some(lowered), profile })
        }
        Model::Engine(engine) => {
            let (arch, weight_bytes) =
                (engine.code().first().map_or("", |code| &code.arch), engine.weights().len() as u64);
            report::page(&Subject { name, arch, plan: engine.plan(), weight_bytes, lowered: None, profile })
        }
    };
    file.write(page?.as_bytes())?;
    file.commit().map(drop)
}

fn layers(report: &tilewright::Report) -> String {
    let rows = report.layers.iter().enumerate().map(|(position, layer)| {
        let types = format!("{} -> {}", layer.inputs.join(", "), layer.outputs.join(", "));
        [position.to_string(), text::name(&layer.operator), text::name(&layer.name), text::name(&types)]
    });
    text::table(["#", "operator", "node", "types"], 1, rows)
}

/// The graph as imported, or after the pass of this name.
fn graph_after(model: &onnx::Model, options: &Options, stage: &str) -> Result<String> {
    let goal = Goal::of_own_rank(options)?;
    let imported = compiler::import(model, options)?;
    let (narrow, mut graph, mut reached) = (imported.narrow.or(goal.narrow), imported.graph, "import");
    for pass in compile::pipeline(&goal.target, narrow, &goal.choices) {
        if reached != stage {
            (graph, reached) = (pass.apply(&graph)?, pass.name);
        }
    }
    if reached != stage {
        return Err(Error::invalid(format!("a build with these options has no stage {stage:?}")).help(
            "some passes run only with `--target cuda`, with `--precision` or `--shards`, or where the schedule merges",
        ));
    }
    Ok(graph.to_string())
}

fn emit(model: &onnx::Model, options: &Options, stage: &str) -> Result<String> {
    if !LOWERED_STAGES.contains(&stage) {
        return graph_after(model, options, stage);
    }
    let (lowered, _) = compiler::lower(model, options, Default::default())?;
    let kernels = lowered.kernels.iter();
    Ok(match stage {
        "lower" => lowered.graph.to_string(),
        "choices" => {
            let lines = lowered.decisions.iter().flat_map(|decision| {
                let (problem, candidates) = (&decision.problem, decision.candidates.iter());
                candidates.map(move |each| format!("{problem} | {} | {:.0}\n", each.name, each.cycles))
            });
            lines.collect()
        }
        "kernels" => kernels.map(|kernel| format!("// {}\n{}\n", kernel.name, kernel.ir)).collect(),
        "source" => kernels.map(|kernel| format!("// {}\n{}\n", kernel.name, kernel.source)).collect(),
        _ => lowered.plan.to_string(),
    })
}

fn overview(file: &EngineFile) -> Result<String> {
    let plan = file.plan();
    let mut lines = Vec::new();
    for (role, ports) in [("input ", &plan.inputs), ("output", &plan.outputs)] {
        lines.extend(ports.iter().map(|port| format!("{role}   {}: {}", port.name, plan.type_text(port))));
    }
    for parameter in plan.signature.inputs.iter().chain(&plan.signature.outputs) {
        let ports = parameter.form.ports(&parameter.name).collect::<Vec<_>>();
        let conversion = match parameter.form {
            Form::Tensor => continue,
            Form::Strings => "strings, held as code points".into(),
            Form::Nothing => "an optional that holds nothing".into(),
            Form::Sequence(_) | Form::Stack => format!("a sequence, held in [{}]", text::some_names(&ports)),
        };
        lines.push(format!("host     {}: {conversion}", parameter.name));
    }
    for constant in file.constants() {
        lines.push(format!(
            "const    {} must have the value it was built with",
            plan.inputs[constant.input as usize].name
        ));
    }
    for Symbol { name, min, usual, max } in
        plan.input_symbols().into_iter().map(|symbol| &plan.symbols[symbol as usize])
    {
        lines.push(format!("dim      {name}: {min} to {max}, usually {usual}"));
    }
    for code in file.code() {
        let (kernels, form) = match &code.kind {
            CodeKind::Cpu { .. } | CodeKind::Portable { .. } => (plan.kernels.len(), ""),
            CodeKind::Cuda { lengths, is_ptx, .. } => (lengths.len(), if *is_ptx { " and later, as PTX" } else { "" }),
        };
        lines.push(format!("code     {} in {kernels} kernels for {}{form}", text::bytes(code.bytes.len()), code.arch));
    }
    lines.extend(plan.libraries().into_iter().map(|library| format!("calls    {library}")));
    if let Some(Shard { rank, count }) = plan.shard() {
        let calls = |collective| plan.exchanges().filter(|(exchange, _)| exchange.collective == collective).count();
        let sums = text::counted(calls(Collective::AllReduce), "all-reduce");
        let gathers = text::counted(calls(Collective::AllGather), "all-gather");
        lines.push(format!("shard    rank {rank} of {count}, with {sums} and {gathers}"));
    }
    let mut usual = Bindings::new(&plan.symbols);
    usual.derive(plan)?;
    lines.push(format!("weights  {}", text::bytes(file.weights().len())));
    lines.push(format!("arena    {} at the usual sizes", text::bytes(usual.evaluate(&plan.arena_bytes)?)));
    lines.extend(stages::summary(plan));
    let launches = plan.launches().enumerate().zip(stages::places(plan)).map(|((position, launch), stage)| {
        let kernel = text::name(plan.callee(launch));
        [position.to_string(), stage, kernel, text::name(&launch.about.title), text::some_names(&launch.about.sources)]
    });
    let facts: String = lines.iter().map(|line| text::name(line) + "\n").collect();
    Ok(format!("{facts}\n{}", text::table(["#", "stage", "symbol", "kernel", "nodes"], 1, launches)))
}
