//! `tilewright verify --simulate`, which checks a GPU's kernels without a card.

use crate::inputs::InputArgs;
use crate::model::declared_inputs;
use crate::options::Shared;
use crate::{Failure, Outcome};
use plan::{Plan, Port};
use std::path::Path;
use tensor::{Error, Tensor};
use tilewright::compiler::{self, Goal};

/// Gives the model's plan and its outputs.
pub fn run(model: &Path, inputs: &InputArgs, shared: &Shared) -> Outcome<(Plan, Vec<Tensor>)> {
    shared.refuse_shards("`--simulate`")?;
    let model = onnx::Model::open(model)?;
    let mut options = shared.options_for(&model)?;
    let target = Goal::new(&options)?.target;
    let Some(gpu) = target.gpu() else {
        return Err(Failure::Usage("`--simulate` needs a GPU's `--target`, such as `cuda`".into()));
    };
    let feed = inputs.feed(&declared_inputs(&model), &mut options)?;
    let (lowered, _) = compiler::lower(&model, &options, Default::default())?;

    let input = |port: &Port| {
        let given = feed.iter().find(|(name, _)| *name == port.name).map(|(_, tensor)| tensor.clone());
        given.ok_or_else(|| Error::invalid(format!("input {:?} is missing", port.name)))
    };
    let inputs = lowered.plan.inputs.iter().map(input).collect::<Result<Vec<_>, _>>()?;
    let outputs = run_lowered(&lowered, &inputs, gpu)?;
    Ok((lowered.plan, outputs))
}

pub fn run_lowered(lowered: &compile::Lowered, inputs: &[Tensor], gpu: &hardware::Gpu) -> tensor::Result<Vec<Tensor>> {
    let kernels: Vec<_> = lowered.kernels.iter().map(|kernel| &kernel.ir).collect();
    simulator::run(&lowered.plan, &kernels, &lowered.packed_weights()?, inputs, gpu.into())
}
