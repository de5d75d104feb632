//! A sharded model on however many ranks there are: one, unless `mpiexec` starts this test alone.

use crate::options;
use tilewright::{Engine, Ranks, Target};

const CASE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../cli/tests/cases/models/small_transformer");

#[test]
fn each_rank_gets_the_stored_answer() {
    let (ranks, folder) = (Ranks::join().unwrap(), tempfile::tempdir().unwrap());
    let (mut options, path) = (options(folder.path()), folder.path().join("model.engine"));
    options.shards = Some(ranks.count());
    Engine::compile(format!("{CASE}/model.onnx"), &options).unwrap().save(&path).unwrap();
    let engine = Engine::load(&path, &options).unwrap();
    assert_eq!(engine.loaded().plan().exchanges().count(), 5);

    let read = |name| onnx::read_tensor(format!("{CASE}/test_data_set_1/{name}.pb").as_ref()).unwrap();
    let outputs = engine.run(&[("tokens", read("input_0")), ("past", read("input_1"))]).unwrap();
    for (got, expected) in outputs.iter().zip(["output_0", "output_1"].map(read)) {
        let (got, expected) = (got.elements::<f32>().unwrap(), expected.elements::<f32>().unwrap());
        assert!(got.len() == expected.len() && got.iter().zip(&*expected).all(|(a, b)| (a - b).abs() < 1e-3));
    }

    options.shards = Some(ranks.count() + 1);
    let error = Engine::compile(format!("{CASE}/model.onnx"), &options).unwrap_err();
    assert!(error.remedy().unwrap().contains("mpiexec -n"), "{error}");
    options.target = Some(Target::WebGpu);
    let error = tilewright::build(format!("{CASE}/model.onnx"), &path, &options).unwrap_err();
    assert_eq!(error.message(), "sharding does not go with this target");
    ranks.leave().unwrap();
}
