//! `tilewright verify --locate`

use crate::inputs::InputArgs;
use crate::model::declared_inputs;
use crate::options::Shared;
use crate::{Outcome, text};
use plan::Plan;
use std::path::Path;
use tensor::Error;
use tilewright::compiler;

const LISTED_FINDINGS: usize = 5;

/// Adds a report on the kernels of `plan` to `lines`. Returns whether it tells of a fault.
pub fn report(
    model: &Path,
    plan: &Plan,
    inputs: &InputArgs,
    shared: &Shared,
    lines: &mut Vec<String>,
) -> Outcome<bool> {
    let model = onnx::Model::open(model)?;
    let mut options = shared.options_for(&model)?;
    let feed = inputs.feed(&declared_inputs(&model), &mut options)?;
    let (file, mut locator) =
        shared.with_progress(&options, |options| compiler::traced_engine(&model, plan, options))?;
    let (traced, engine) = (file.plan().kernels.clone(), options.load(file)?);
    if engine.plan().kernels != traced {
        let cause = "this card would run the engine's fallback kernels, which `--locate` cannot follow";
        return Err(Error::unsupported(cause).help("leave out `--arch`, to build for this card").into());
    }
    let outputs = engine.context().run_watched(&feed, &mut locator)?;
    let (findings, launches) = (locator.findings(&outputs), engine.plan().launches().collect::<Vec<_>>());
    let has_fault = findings.iter().any(|finding| finding.is_fault);
    for finding in findings.iter().take(LISTED_FINDINGS).filter(|finding| finding.is_fault == has_fault) {
        let (position, about) = (finding.launch, &launches[finding.launch].about);
        let verdict = if finding.is_fault { "FAULT" } else { "suspect" };
        lines.push(format!("  {verdict} in kernel {position} ({}): {}", about.title, text::name(&finding.message)));
        lines.push(format!("    the kernel computes {}", text::name(&about.sources.join(", "))));
    }
    if findings.is_empty() {
        lines.push("  every kernel agrees with the interpreter, and no node makes an infinity or a NaN".into());
    }
    Ok(has_fault)
}
