//! Custom operators in ONNX models.

#[allow(dead_code, reason = "only the program times its steps")]
#[path = "../../examples/custom_product.rs"]
mod tutorial;

use crate::options;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use tilewright::custom::Operator;
use tilewright::{DType, Engine, Model, Options, Precision, Target, Tensor};

const WINDOW: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/custom/window.onnx");
const WEIGHTED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/custom/weighted.onnx");

#[test]
fn every_step_of_the_tutorial_is_right_and_one_kernel() {
    let (folder, layer) = (tempfile::tempdir().unwrap(), tutorial::Layer::new(20).unwrap());
    for (name, operator) in tutorial::steps() {
        let (mut options, path) = (options(folder.path()), folder.path().join("engine"));
        layer.compile(operator.clone(), options.clone()).unwrap();
        options.operators.extend(operator);
        options.shapes.insert("x".into(), layer.inputs[0].1.shape().into());
        layer.model.build(&path, &options).unwrap();
        let file = runtime::map_engine(&std::fs::File::open(path).unwrap()).unwrap();
        assert_eq!(options.load(file).unwrap().plan().launches().count(), 1, "{name}");
    }
}

/// `count` weighted sums of neighbours, times `scale`, and the greatest of each window.
fn window(scale: f64) -> Operator {
    Operator::new("com.example", "Window", move |d| {
        let (x, taps) = (d.input("x")?, d.floats("taps")?.unwrap_or_default());
        let (i, t) = (d.axis("i", d.int("count")?.unwrap_or(1)), d.axis("t", taps.len() as i64));
        let terms = (0..).zip(taps).map(|(offset, tap): (i64, _)| x.at(&[i + offset]) * tap);
        d.output(d.compute("sums", &[i], terms.fold(d.number(DType::F32, 0.0), |sum, term| sum + term) * scale)?)?;
        d.output(d.max("peaks", &[i], &[t], x.at(&[i + t]))?)
    })
}

fn with(operator: Operator, options: &Options) -> Options {
    let mut options = options.clone();
    options.operators.push(operator);
    options
}

#[test]
fn check_knows_a_registered_operator_and_its_schedule_for_the_target() {
    let (model, plain) = (Model::open(WINDOW).unwrap(), Options::default());
    assert_eq!(model.check(&plain).problems[0].code, "unknown-operator");
    let mut options = with(window(1.0).on_gpu("peaks", |s| _ = s.vectorize("t", 2)), &plain);
    let report = model.check(&options);
    assert_eq!((report.problems, &report.layers[0].outputs), (vec![], &vec!["f32[3]".to_string(); 2]));

    (options.target, options.precision) = (Some(Target::Cuda), Precision::F16);
    let problem = &model.check(&options).problems[0];
    let reason = r#"stage "peaks": step `vectorize "t" by 2`: the loop's rounds add to the same elements"#;
    assert_eq!((problem.node.as_deref(), &*problem.reason), (Some("window"), reason));

    let careless = Operator::new("com.example", "Window", |d| d.output(d.input("x")?));
    assert!(model.check(&with(careless, &plain)).problems[0].reason.contains("does not read the attribute"));
    assert!(model.check(&with(window(1.0), &with(window(2.0), &plain))).problems[0].reason.contains("more than once"));
}

#[test]
fn the_cache_tells_definitions_and_schedules_apart() {
    let (folder, compiled) = (tempfile::tempdir().unwrap(), Arc::new(AtomicBool::new(false)));
    let (mut options, flag) = (options(folder.path()), compiled.clone());
    options.progress = Some(Arc::new(move |progress| _ = flag.fetch_or(progress.total > 0, Ordering::Relaxed)));
    let x = [("x", Tensor::new(&[5], vec![1.0_f32, 0.0, 3.0, 2.0, 5.0]).unwrap())];
    let unrolled = || window(2.0).on_cpu("peaks", |s| _ = s.unroll("t"));
    for (operator, scale, is_new) in
        [(window(1.0), 1.0, true), (window(2.0), 2.0, true), (unrolled(), 2.0, true), (unrolled(), 2.0, false)]
    {
        let engine = Engine::compile(WINDOW, &with(operator, &options)).unwrap();
        assert_eq!(compiled.swap(false, Ordering::Relaxed), is_new);
        let outputs = engine.run(&x).unwrap();
        assert_eq!(*outputs[0].elements::<f32>().unwrap(), [13.0, 14.0, 27.0].map(|sum| sum * scale));
        assert_eq!(*outputs[1].elements::<f32>().unwrap(), [3.0, 3.0, 5.0]);

        let error = engine.run(&[("x", Tensor::new(&[4], vec![1.0_f32; 4]).unwrap())]).unwrap_err();
        assert!(error.to_string().contains(r#""x" is read from 2 to 4 along axis 0"#), "{error}");
    }
}

#[test]
fn a_new_definition_is_calibrated_anew() {
    let (folder, calibrated) = (tempfile::tempdir().unwrap(), Arc::new(AtomicBool::new(false)));
    let (mut options, flag) = (options(folder.path()), calibrated.clone());
    options.progress =
        Some(Arc::new(move |progress| _ = flag.fetch_or(progress.stage == "calibrating", Ordering::Relaxed)));
    options.samples = vec![vec![("x".into(), Tensor::new(&[5], vec![1.0_f32, 0.0, 3.0, 2.0, 5.0]).unwrap())]];
    options.precision = Precision::Int8;
    for (scale, is_new) in [(1.0, true), (2.0, true), (2.0, false)] {
        Engine::compile(WEIGHTED, &with(window(scale), &options)).unwrap();
        assert_eq!(calibrated.swap(false, Ordering::Relaxed), is_new);
    }
}
