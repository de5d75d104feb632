//! `inspect --html`. `web/report.js` uses its pages in a browser.

use crate::sandbox::Sandbox;
use serde_json::Value;
use std::fs;

fn data_of(sandbox: &Sandbox, arguments: &str) -> Value {
    sandbox.run_without_compiler(&format!("inspect {arguments} --html a.html")).prints(&[]);
    let page = fs::read_to_string(sandbox.path("a.html")).unwrap();
    serde_json::from_str(page.split_once("application/json\">").unwrap().1.split_once("</script>").unwrap().0).unwrap()
}

fn kernels(data: &Value) -> Vec<&Value> {
    data["nodes"].as_array().unwrap().iter().map(|node| &node["kernel"]).filter(|kernel| !kernel.is_null()).collect()
}

#[test]
fn a_page_has_each_kernels_code_and_why_it_ends() {
    let data = data_of(&Sandbox::new(), "model.onnx");
    let kernels = kernels(&data);
    let cause = |kernel: &Value| kernel["cause"].as_str().unwrap().to_owned();
    let [.., before, last] = kernels[..] else { panic!("{kernels:?}") };
    assert!(cause(before).contains("template of its own") && before["declined"][0] == "softmax", "{before}");
    assert!(cause(last).contains("an output") && last["declined"].is_null());
    for symbol in kernels.iter().map(|kernel| kernel["symbol"].as_str().unwrap()) {
        assert!(data["code"][symbol].as_str().unwrap().contains(symbol));
    }
    assert_eq!(data["buffers"].as_array().unwrap().len(), kernels.len() - 1);
    assert!(data["nodes"].as_array().unwrap().iter().skip(1).zip(0..).all(|(node, before)| node["reads"][0] == before));
}

#[test]
fn a_page_takes_its_times_and_sizes_from_a_profile_of_the_same_kernels() {
    let sandbox = Sandbox::new();
    let profile = sandbox.run("profile model.onnx --data test_data_set_1 --iterations 1 --json");
    fs::write(sandbox.path("a.json"), &profile.prints(&[]).0.stdout).unwrap();
    let (data, profile) = (data_of(&sandbox, "model.onnx --profile a.json"), profile.json());
    assert_eq!(kernels(&data).len(), profile["launches"].as_array().unwrap().len());
    for (kernel, row) in kernels(&data).into_iter().zip(profile["launches"].as_array().unwrap()) {
        assert!(kernel["time"]["median_us"].as_f64() > Some(0.0) && kernel["bytes"] == row["bytes"], "{kernel}");
    }

    sandbox.run("inspect net.onnx --html b.html --profile a.json").fails(&["same model"]);
    sandbox.run("inspect model.onnx --html b.html --profile x.npy").fails(&["not a profile", "profile --json"]);
    sandbox.run("inspect model.onnx --html ./model.onnx").fails(&["another path"]);
    sandbox.run("inspect model.onnx --html absent/b.html").fails(&["absent"]);
    assert!(!sandbox.path("b.html").exists());
}
