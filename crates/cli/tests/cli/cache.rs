use crate::sandbox::{Finished, SEVEN, Sandbox};
use std::fs;
use std::process::Stdio;

const RUN: &str = "run model.onnx --input seven.npy";

#[test]
fn another_shape_compiles_nothing() {
    let sandbox = Sandbox::new();
    sandbox.run(RUN).prints(&[SEVEN]);
    sandbox.run_without_compiler("run model.onnx --data test_data_set_1").prints(&["digit: f32[5, 10]"]);
    assert_eq!(sandbox.cached("engines").len(), 1);
}

#[test]
fn a_changed_model_or_deciding_value_is_compiled_again() {
    let sandbox = Sandbox::new();
    let sum = |axis| sandbox.run(&format!("run sum.onnx --input x=x.npy --input axes=axis_{axis}.npy"));
    sum(0).prints(&["f32[3, 4]"]);
    sum(2).prints(&["f32[2, 3]", "6.0000 22.0000"]);
    sandbox.run_without_compiler("run sum.onnx --input x=x.npy --const axes=axis_0.npy").prints(&["f32[3, 4]"]);
    sandbox.run("run add.onnx --input xy.npz").prints(&["sum: f32[2, 3, 4]"]);
    fs::copy(sandbox.path("model.onnx"), sandbox.path("add.onnx")).unwrap();
    sandbox.run("run add.onnx --input seven.npy").prints(&[SEVEN]);
}

#[test]
fn processes_share_an_empty_cache() {
    let sandbox = Sandbox::new();
    let children = [(); 3].map(|()| sandbox.command(RUN).stdout(Stdio::piped()).spawn().unwrap());
    for child in children {
        Finished(child.wait_with_output().unwrap()).prints(&[SEVEN]);
    }
    assert_eq!(sandbox.cached("engines").len(), 1);
    assert_eq!(sandbox.path("tmp").read_dir().unwrap().count(), 0);
}

#[test]
fn damaged_entries_are_built_again() {
    let sandbox = Sandbox::new();
    sandbox.run(RUN).prints(&[SEVEN]);
    for entry in [sandbox.cached("engines"), sandbox.cached("objects")].concat() {
        let bytes = fs::read(&entry).unwrap();
        fs::write(entry, &bytes[..bytes.len() - 9]).unwrap();
    }
    sandbox.run(RUN).prints(&[SEVEN]);
    sandbox.run_without_compiler(RUN).prints(&[SEVEN]);
}

#[test]
fn damaged_weights_never_reach_an_answer() {
    let sandbox = Sandbox::new();
    sandbox.run(RUN).prints(&[SEVEN]);
    let (entry, first_weight) = (sandbox.cached("engines").remove(0), 16 << 10);
    let mut bytes = fs::read(&entry).unwrap();
    bytes[first_weight..][..256].fill(0xff);
    fs::write(entry, bytes).unwrap();
    sandbox.run(RUN).prints(&[SEVEN]);
}

#[test]
fn the_cache_keeps_to_its_limit() {
    let sandbox = Sandbox::new();
    sandbox.run("run add.onnx --input xy.npz").prints(&[]);
    sandbox.run(&format!("{RUN} --cache-limit 1K")).prints(&[SEVEN]);
    assert_eq!([sandbox.cached("engines"), sandbox.cached("objects")].concat().len(), 1);
    sandbox.run(&format!("{RUN} --cache-dir model.onnx")).fails(&["cannot make the cache", "--cache-dir"]);
}
