//! `tilewright run`

use crate::files::{self, Format};
use crate::inputs::InputArgs;
use crate::model::Model;
use crate::options::Shared;
use crate::{Outcome, job, text};
use std::path::PathBuf;
use tensor::{Scalar, Tensor, Value};
use tilewright::compiler::Reuse;

const LISTED_VALUES: usize = 10;
const LISTED_LARGEST: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// An ONNX file or an engine
    model: PathBuf,
    #[command(flatten)]
    inputs: InputArgs,
    /// Write the outputs here, as output_0, output_1 and so on
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// The format of those files
    #[arg(long, value_enum, default_value = "npy", requires = "output_dir")]
    output_format: Format,
    #[command(flatten)]
    shared: Shared,
}

pub fn main(args: &Args) -> Outcome {
    let (engine, feed) =
        Model::open(&args.model, &args.shared)?.load(&args.shared, &args.inputs, Reuse::AnyUsualSizes)?;
    let outputs = engine.context().run_named(&feed, None)?;
    if job::is_silent() {
        return Ok(());
    }
    let plan = engine.plan();
    if let Some(folder) = &args.output_dir {
        files::write_outputs(folder, args.output_format, plan, &outputs)?;
    }
    let mut results = plan.signature.outputs.iter().zip(plan.signature.results(&outputs)?);
    results.try_for_each(|(output, value)| text::print(describe(&output.name, &value)))
}

pub fn type_text(value: &Value) -> String {
    match value {
        Value::Tensor(tensor) => format!("{}{:?}", tensor.dtype(), tensor.shape()),
        Value::Strings(strings) => format!("string{:?}", strings.shape()),
        Value::Sequence(elements) => format!("sequence of {}", elements.len()),
        _ => "none".into(),
    }
}

fn describe(name: &str, value: &Value) -> String {
    let details = match value {
        Value::Tensor(tensor) => return summary(name, tensor),
        Value::Strings(strings) => vec![listing(strings.texts().iter().map(|text| format!("{text:?}")))],
        _ => value.ports(name).iter().take(LISTED_VALUES).map(|(name, element)| summary(name, element)).collect(),
    };
    [vec![format!("{}: {}", text::name(name), type_text(value))], details].concat().join("\n")
}

fn listing(values: impl ExactSizeIterator<Item = String>) -> String {
    let more = (values.len() > LISTED_VALUES).then(|| "...".into());
    format!("  values   {}", values.take(LISTED_VALUES).chain(more).collect::<Vec<_>>().join(" "))
}

fn number(value: Scalar) -> String {
    match value {
        Scalar::Float(value) if value == 0.0 || (1e-3..1e6).contains(&value.abs()) => format!("{value:.4}"),
        Scalar::Float(value) => format!("{value:.3e}"),
        Scalar::Int(value) => value.to_string(),
    }
}

fn summary(name: &str, tensor: &Tensor) -> String {
    let mut lines = vec![format!("{}: {}{:?}", text::name(name), tensor.dtype(), tensor.shape())];
    if !tensor.is_empty() {
        lines.push(listing(tensor.scalars().map(number)));
    }
    let (mut least, mut sum, mut count) = (None::<Scalar>, 0.0, 0);
    let mut largest: Vec<(usize, Scalar)> = Vec::new();
    for (position, value) in tensor.scalars().enumerate().filter(|(_, value)| !value.as_f64().is_nan()) {
        least = least.filter(|least| least.as_f64() <= value.as_f64()).or(Some(value));
        (sum, count) = (sum + value.as_f64(), count + 1);
        largest.insert(largest.partition_point(|(_, other)| other.as_f64() >= value.as_f64()), (position, value));
        largest.truncate(LISTED_LARGEST);
    }
    if let Some(least) = least.filter(|_| tensor.len() > 1) {
        let (most, mean) = (number(largest[0].1), number(Scalar::Float(sum / count as f64)));
        let nans = if count < tensor.len() { format!(", and {} NaN", tensor.len() - count) } else { String::new() };
        lines.push(format!("  range    {} to {most}, mean {mean}{nans}", number(least)));
        let largest = largest.iter().map(|&(at, value)| format!("{:?} = {}", index(at, tensor.shape()), number(value)));
        lines.push(format!("  largest  {}", largest.collect::<Vec<_>>().join(", ")));
    }
    lines.join("\n")
}

/// The index of the element at a row-major position.
pub fn index(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = shape.to_vec();
    for size in index.iter_mut().rev() {
        (position, *size) = (position / *size, position % *size);
    }
    index
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_names_the_largest_elements_and_counts_nans() {
        let tensor = Tensor::new(&[2, 3], vec![1.0, f32::NAN, -4.0, 2.5e-5, 8.0, 1.0]).unwrap();
        let expected = "y\\n: f32[2, 3]
  values   1.0000 NaN -4.0000 2.500e-5 8.0000 1.0000
  range    -4.0000 to 8.0000, mean 1.2000, and 1 NaN
  largest  [1, 1] = 8.0000, [0, 0] = 1.0000, [1, 2] = 1.0000";
        assert_eq!(summary("y\n", &tensor), expected);
        assert_eq!(summary("y", &Tensor::new::<i64>(&[0, 2], vec![]).unwrap()), "y: i64[0, 2]");
    }
}
