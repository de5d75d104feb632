//! `tilewright verify`

use super::locate;
use super::run::{index, type_text};
use super::timing::quantile;
use crate::inputs::InputArgs;
use crate::model::Model;
use crate::options::Shared;
use crate::{Failure, Outcome, files, job, text};
use plan::Plan;
use std::path::{Path, PathBuf};
use tensor::{DType, Error, ErrorKind, Result, Tensor, Value};
use tilewright::compiler::Reuse;

const DEFAULT_RTOL: f64 = 1e-3;
/// Two units in the last place, since the type cannot meet a finer limit.
const BF16_RTOL: f64 = 1.0 / 64.0;

#[derive(clap::Args)]
pub struct Args {
    /// Folders, each with model.onnx and test_data_set_K/{input,output}_N.pb
    #[arg(value_name = "DIR", required = true)]
    folders: Vec<PathBuf>,
    /// Print a line of JSON for each folder
    #[arg(long)]
    json: bool,
    /// Repeat each fused kernel in the interpreter, and name the first that is wrong or makes an infinity or a NaN
    #[arg(long)]
    locate: bool,
    /// Run a GPU's kernels in the simulator instead of on a card
    #[cfg(feature = "simulator")]
    #[arg(long, requires = "arch", conflicts_with = "locate")]
    simulate: bool,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    shared: Shared,
}

/// Also the contents of a case's `data.json`.
#[derive(Clone, Copy, Default, clap::Args, serde::Deserialize)]
struct Limits {
    /// An element may be off by ATOL + RTOL × |expected| [default: from DIR/data.json, or else 1e-3]
    #[arg(long, value_parser = limit)]
    rtol: Option<f64>,
    /// [default: from DIR/data.json, or else RTOL × the median of the output's non-zero magnitudes]
    #[arg(long, value_parser = limit)]
    atol: Option<f64>,
    /// Instead, limit each output's |got - expected| / |expected| as a whole
    #[arg(long, value_name = "LIMIT", value_parser = limit, conflicts_with_all = ["rtol", "atol"])]
    #[serde(skip)]
    l2: Option<f64>,
}

fn limit(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|limit| (0.0..f64::INFINITY).contains(limit)).ok_or("expected a number of at least 0")
}

pub fn main(args: &Args) -> Outcome {
    if args.locate {
        args.shared.refuse_shards("`--locate`")?;
    }
    if let ([folder], false) = (&args.folders[..], args.json) {
        let Comparison { lines, wrong, compared, faults } = verify(args, folder)?;
        let verdict = match (wrong.len(), faults.len()) {
            (0, 0) => Ok(()),
            (0, _) => Err(Error::invalid("the outputs match the stored ones, but the run has a fault")),
            (failed, _) => Err(Error::invalid(format!("{failed} of {compared} outputs differ from the stored ones"))),
        };
        return text::print_with_verdict(lines.join("\n"), verdict);
    }
    let (mut failed, mut printed) = (0, Ok(()));
    for folder in &args.folders {
        let (verdict, detail) = match verify(args, folder) {
            Ok(Comparison { wrong, faults, .. }) if wrong.is_empty() && faults.is_empty() => ("pass", String::new()),
            Ok(Comparison { wrong, faults, .. }) => ("wrong", [wrong, faults].concat().join("\n  ")),
            // The other ranks may not have failed, and would then be in another folder.
            Err(Failure::Error(error)) if job::several().is_some() => {
                return Err(error.within(folder.display().to_string()).into());
            }
            Err(Failure::Error(error)) if error.kind() == ErrorKind::Unsupported => ("refused", error.to_string()),
            Err(Failure::Error(error)) => ("failed", error.to_string()),
            Err(other) => return Err(other),
        };
        failed += usize::from(verdict != "pass");
        let line = match args.json {
            true => serde_json::json!({"folder": folder.to_string_lossy(), "verdict": verdict, "detail": detail})
                .to_string(),
            false => format!("{}: {verdict}\n  {detail}", folder.display()),
        };
        printed = printed.and_then(|()| text::print(line.trim_end()));
    }
    if failed > 0 {
        return Err(Error::invalid(format!("{failed} of {} folders do not pass", args.folders.len())).into());
    }
    printed
}

#[derive(Default)]
struct Comparison {
    lines: Vec<String>,
    compared: usize,
    /// The lines about outputs that differ.
    wrong: Vec<String>,
    /// The lines about what `--locate` found.
    faults: Vec<String>,
}

fn verify(args: &Args, folder: &Path) -> Outcome<Comparison> {
    let stored = stored_limits(&folder.join("data.json"))?;
    let limits =
        Limits { rtol: args.limits.rtol.or(stored.rtol), atol: args.limits.atol.or(stored.atol), ..args.limits };
    let mut comparison = Comparison::default();
    for name in data_sets(folder)? {
        let (data, path) = (folder.join(&name), folder.join("model.onnx"));
        let inputs = InputArgs::from_folder(&data);
        let (plan, outputs) = run(args, &path, &inputs, &name)?;
        if job::is_silent() {
            continue;
        }
        let signature = &plan.signature;
        for (position, (output, got)) in signature.outputs.iter().zip(signature.results(&outputs)?).enumerate() {
            let expected =
                files::read_value(&data.join(format!("output_{position}.pb")), &output.name, output.wrapping)?;
            let verdict = compare_values(&got, &expected, limits);
            let detail =
                verdict.as_ref().map_or_else(|fault| format!("WRONG, {fault}"), |detail| format!("ok, {detail}"));
            let line = format!("{name} {}: {detail}", text::name(&output.name));
            comparison.wrong.extend(verdict.is_err().then(|| line.clone()));
            comparison.lines.push(line);
            comparison.compared += 1;
        }
        let before = comparison.lines.len();
        if args.locate && locate::report(&path, &plan, &inputs, &args.shared, &mut comparison.lines)? {
            comparison.faults.extend_from_slice(&comparison.lines[before..]);
        }
    }
    Ok(comparison)
}

/// The model's plan, and its outputs on the data set called `name`.
fn run(args: &Args, model: &Path, inputs: &InputArgs, name: &str) -> Outcome<(Plan, Vec<Tensor>)> {
    #[cfg(feature = "simulator")]
    if args.simulate {
        return super::simulate::run(model, inputs, &args.shared);
    }
    let (engine, feed) = Model::open(model, &args.shared)?.load(&args.shared, inputs, Reuse::AnyUsualSizes)?;
    let outputs = engine.context().run_named(&feed, None).map_err(|error| error.within(name))?;
    Ok((engine.plan().clone(), outputs))
}

fn stored_limits(path: &Path) -> Result<Limits> {
    if !path.exists() {
        return Ok(Limits::default());
    }
    let text = std::fs::read_to_string(path).map_err(|error| Error::io("read", path, error))?;
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
        Error::invalid(format!("cannot read {}: {error}", path.display())).help(r#"write {"rtol": 1e-3, "atol": 1e-7}"#)
    })
}

fn data_sets(folder: &Path) -> Result<Vec<String>> {
    let remedy = "give a folder that holds model.onnx and test_data_set_0";
    let entries = folder.read_dir().map_err(|error| Error::io("list", folder, error).help(remedy))?;
    let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let mut sets: Vec<(u64, _)> =
        names.filter_map(|name| Some((name.strip_prefix("test_data_set_")?.parse().ok()?, name))).collect();
    if sets.is_empty() {
        return Err(Error::invalid(format!("{} holds no test_data_set_K folder", folder.display())).help(remedy));
    }
    sets.sort();
    Ok(sets.into_iter().map(|(_, name)| name).collect())
}

/// Says how well the values agree, or how they differ.
fn compare_values(got: &Value, expected: &Value, limits: Limits) -> Result<String, String> {
    match (got, expected) {
        (Value::Tensor(got), Value::Tensor(expected)) => compare(got, expected, limits),
        (Value::Strings(got), Value::Strings(expected)) if got.shape() == expected.shape() => {
            match got.texts().into_iter().zip(expected.texts()).enumerate().find(|(_, (got, wanted))| got != wanted) {
                Some((at, (own, wanted))) => {
                    Err(format!("{:?}: {own:?} instead of {wanted:?}", index(at, got.shape())))
                }
                None => Ok("compared exactly".into()),
            }
        }
        (Value::Sequence(got), Value::Sequence(expected)) if got.len() == expected.len() => {
            for (position, (got, expected)) in got.iter().zip(expected).enumerate() {
                compare(got, expected, limits).map_err(|fault| format!("element {position}: {fault}"))?;
            }
            Ok(text::counted(got.len(), "element"))
        }
        (Value::Nothing, Value::Nothing) => Ok("holds nothing".into()),
        _ => Err(format!("{} instead of {}", type_text(got), type_text(expected))),
    }
}

fn compare(got: &Tensor, expected: &Tensor, limits: Limits) -> Result<String, String> {
    let (dtype, shape) = (expected.dtype(), expected.shape());
    if (got.dtype(), got.shape()) != (dtype, shape) {
        return Err(format!("{}{:?} instead of {dtype}{shape:?}", got.dtype(), got.shape()));
    }
    let mut magnitudes: Vec<_> =
        expected.scalars().map(|value| value.as_f64().abs()).filter(|m| m.is_normal()).collect();
    // NaN matches NaN and an infinity itself. Any other difference from one of them is NaN or infinite.
    let difference = |at| match (got.get(at).as_f64(), expected.get(at).as_f64()) {
        (a, b) if a == b || a.is_nan() && b.is_nan() => 0.0,
        (a, b) => (a - b).abs(),
    };
    let error =
        (0..got.len()).map(difference).fold(0.0, f64::hypot) / magnitudes.iter().copied().fold(1e-30, f64::hypot);
    let detail = if dtype.is_float() { format!("relative error {error:.1e}") } else { "compared exactly".into() };
    if let Some(limit) = limits.l2.filter(|_| dtype.is_float()) {
        return if error <= limit { Ok(detail) } else { Err(detail) };
    }
    let rtol = limits.rtol.unwrap_or(DEFAULT_RTOL).max(if dtype == DType::BF16 { BF16_RTOL } else { 0.0 });
    let atol =
        limits.atol.unwrap_or_else(|| if magnitudes.is_empty() { 0.0 } else { rtol * quantile(&mut magnitudes, 0.5) });
    let agrees = |at| match dtype.is_float() {
        true if difference(at).is_finite() => {
            difference(at) <= (atol + rtol * expected.get(at).as_f64().abs()).max(0.0)
        }
        _ => got.get(at) == expected.get(at),
    };
    let mut wrong = (0..got.len()).filter(|&at| !agrees(at));
    wrong.next().map_or(Ok(detail.clone()), |first| {
        let (count, at, got, wanted) = (wrong.count() + 1, index(first, shape), got.get(first), expected.get(first));
        Err(format!("{detail}; {count} of {} elements differ, first {at:?}: {got} instead of {wanted}", expected.len()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_agree_within_the_limits_and_integers_exactly() {
        let (nan, infinity) = (f32::NAN, f32::INFINITY);
        let floats = |values: [f32; 2]| Tensor::new(&[2], values.into()).unwrap();
        for (got, expected, agree) in [
            ([1.0001, 1e-6], [1.0, 0.0], true),
            ([1.01, 0.0], [1.0, 0.0], false),
            ([-nan, infinity], [nan, infinity], true),
            ([1.0, nan], [1.0, 1.0], false),
            ([1.0, 1.0], [1.0, nan], false),
            ([1.0, 1.0], [1.0, infinity], false),
        ] {
            for l2 in [None, Some(1e-3)] {
                let verdict = compare(&floats(got), &floats(expected), Limits { l2, ..Limits::default() });
                assert_eq!(verdict.is_ok(), agree, "{got:?} {expected:?} {verdict:?}");
            }
        }
        let [a, b] = [i64::MAX, i64::MAX - 1].map(|value| Tensor::new(&[], vec![value]).unwrap());
        assert!(compare(&a, &b, Limits::default()).unwrap_err().contains("1 of 1 elements differ"));
    }
}
