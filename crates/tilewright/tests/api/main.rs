#![cfg(feature = "compiler")]

mod blas;
mod custom;
#[cfg(feature = "generate")]
mod generation;
mod models;
mod on_card;
mod primitives;
mod sharding;
#[cfg(target_os = "linux")]
mod soak;
mod variants;

use std::path::Path;
use std::sync::{Arc, Mutex};
use tilewright::{DType, Dim, Engine, ErrorKind, Options, Tensor};

const DIGITS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits");

fn options(cache: &Path) -> Options {
    let mut options = Options::default();
    options.cache_dir = Some(cache.into());
    options.threads = Some(3);
    options
}

#[test]
fn threads_share_one_engine() {
    let folder = tempfile::tempdir().unwrap();
    let (options, path) = (options(folder.path()), folder.path().join("digits.engine"));
    tilewright::build(format!("{DIGITS}/model.onnx"), &path, &options).unwrap();
    let engine = &Engine::load(path, &options).unwrap();
    std::thread::scope(|scope| {
        for set in [0, 1, 0, 1] {
            let read = |name| onnx::read_tensor(format!("{DIGITS}/test_data_set_{set}/{name}_0.pb").as_ref()).unwrap();
            let (inputs, expected) = ([("image", read("input"))], read("output"));
            scope.spawn(move || {
                let first = engine.run(&inputs).unwrap();
                let (got, expected) = (first[0].elements::<f32>().unwrap(), expected.elements::<f32>().unwrap());
                assert!(got.len() == expected.len() && got.iter().zip(&*expected).all(|(a, b)| (a - b).abs() < 1e-5));
                for _ in 0..200 {
                    assert_eq!(engine.run(&[("picture", inputs[0].1.clone())]).unwrap_err().kind(), ErrorKind::Invalid);
                    assert_eq!(engine.run(&inputs).unwrap(), first);
                }
            });
        }
    });
}

#[test]
fn compiling_reports_progress_once_and_describes_the_ports() {
    let folder = tempfile::tempdir().unwrap();
    let (mut options, reports) = (options(folder.path()), Arc::new(Mutex::new(Vec::new())));
    let sink = reports.clone();
    options.progress = Some(Arc::new(move |progress| sink.lock().unwrap().push(progress)));
    let compile = || Engine::compile(format!("{DIGITS}/model.onnx"), &options).unwrap();
    compile();
    let last = std::mem::take(&mut *reports.lock().unwrap()).pop().unwrap();
    assert!(last.total > 0 && last.done == last.total);

    let engine = compile();
    assert_eq!(*reports.lock().unwrap(), []);
    let (input, output) = (&engine.inputs()[0], &engine.outputs()[0]);
    assert_eq!((input.name.as_str(), input.dtype), ("image", DType::F32));
    assert_eq!(output.shape, [Dim::Dynamic("batch".into()), Dim::Fixed(10)]);
    let no_images = Tensor::new::<f32>(&[0, 1, 8, 8], vec![]).unwrap();
    assert_eq!(engine.run(&[("image", no_images)]).unwrap()[0].shape(), [0, 10]);
}
