//! `tilewright check`

use crate::model::require_onnx;
use crate::options::Shared;
use crate::{Outcome, text};
use serde_json::json;
use std::path::PathBuf;
use tensor::Error;
use tilewright::{Model, Operator, Partition, Problem, Report, Support};

#[derive(clap::Args)]
pub struct Args {
    /// An ONNX file
    #[arg(required_unless_present = "operators")]
    model: Option<PathBuf>,
    /// List the supported operators instead
    #[arg(long, conflicts_with = "model")]
    operators: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    shared: Shared,
}

pub fn main(args: &Args) -> Outcome {
    let Some(path) = &args.model else {
        return text::print(if args.json { operators_json() } else { operator_tables() });
    };
    let report = match require_onnx(path).and_then(|path| Model::open(args.shared.locate(path)?)) {
        Ok(model) => model.check(&args.shared.options()?),
        Err(error) if args.json => Report::of_unreadable(&error),
        Err(error) => return Err(error.into()),
    };
    text::print_with_verdict(if args.json { report_json(&report) } else { report_text(&report) }, verdict(&report))
}

pub fn verdict(report: &Report) -> tensor::Result<()> {
    match report.problems.len() {
        0 => Ok(()),
        count => Err(Error::unsupported(format!("the model has {}", text::counted(count, "problem")))),
    }
}

fn layer_names(report: &Report, partition: &Partition) -> Vec<String> {
    partition.layers.iter().map(|&position| report.layers[position].name.clone()).collect()
}

fn unchecked(report: &Report) -> impl Iterator<Item = &String> {
    report.layers.iter().filter(|layer| layer.support == Support::Unchecked).map(|layer| &layer.name)
}

fn report_json(report: &Report) -> String {
    let problem = |p: &Problem| json!({"code": p.code, "node": p.node, "reason": p.reason, "remedy": p.remedy});
    let partition = |p: &Partition| json!({"supported": p.supported, "nodes": layer_names(report, p), "inputs": p.inputs, "outputs": p.outputs});
    json!({
        "supported": report.problems.is_empty(),
        "nodes": report.layers.len(),
        "problems": report.problems.iter().map(problem).collect::<Vec<_>>(),
        "unchecked": unchecked(report).collect::<Vec<_>>(),
        "partitions": report.partitions.iter().map(partition).collect::<Vec<_>>(),
    })
    .to_string()
}

fn report_text(report: &Report) -> String {
    if report.problems.is_empty() {
        return format!("The model is supported: {}.", text::counted(report.layers.len(), "node"));
    }
    let mut sections = vec![problems_text(report)];
    if let count @ 1.. = unchecked(report).count() {
        let nodes = text::counted(count, "node");
        sections
            .push(format!("These problems hide the inputs' types of {nodes}, where only the operator was checked.\n"));
    }
    let rows = report.partitions.iter().enumerate().map(|(position, partition)| {
        let supported = if partition.supported { "yes" } else { "no" };
        let [inputs, outputs] = [&partition.inputs, &partition.outputs].map(|names| text::some_names(names));
        [position.to_string(), partition.layers.len().to_string(), supported.into(), inputs, outputs]
    });
    if !report.partitions.is_empty() {
        sections.push(text::table(["partition", "nodes", "supported", "reads", "gives"], 2, rows));
    }
    sections.join("\n")
}

/// Nodes with the same problem share an entry.
pub fn problems_text(report: &Report) -> String {
    let (mut groups, mut positions) = (Vec::<(&Problem, Vec<String>)>::new(), std::collections::HashMap::new());
    for problem in &report.problems {
        let position = *positions.entry((&problem.reason, &problem.remedy)).or_insert_with(|| {
            groups.push((problem, Vec::new()));
            groups.len() - 1
        });
        groups[position].1.extend(problem.node.iter().map(|node| format!("{node:?}")));
    }
    let entry = |(problem, nodes): (&Problem, Vec<String>)| {
        let place = if nodes.is_empty() { String::new() } else { format!("  at {}\n", text::some_names(&nodes)) };
        format!("{}: {}\n{place}  help: {}\n", problem.code, text::name(&problem.reason), text::name(&problem.remedy))
    };
    groups.into_iter().map(entry).collect()
}

fn operators_json() -> String {
    let entry = |op: Operator| json!({"domain": op.domain, "name": op.name, "since": op.opsets.start(), "until": op.opsets.end(), "limits": op.limits});
    serde_json::Value::from_iter(tilewright::operators().map(entry)).to_string()
}

/// In Markdown, since this is also docs/operators.md.
fn operator_tables() -> String {
    let mut page = "# Operators\n\nThis page is the output of `tilewright check --operators`.\n".to_string();
    for domain in tilewright::operators().collect::<Vec<_>>().chunk_by(|a, b| a.domain == b.domain) {
        let (name, count, newest) = (domain[0].domain, text::counted(domain.len(), "operator"), domain[0].opsets.end());
        page += &format!(
            "\n## {name}\n\n{count}, up to opset {newest}.\n\n| Operator | From opset | Limits |\n| --- | --: | --- |\n"
        );
        for op in domain {
            let limits = op.limits.map_or(String::new(), |limits| format!(" {limits}"));
            page += &format!("| {} | {} |{limits} |\n", op.name, op.opsets.start());
        }
    }
    page
}
