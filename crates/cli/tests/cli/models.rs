//! Models that have tripped other engines, files that must be refused, and the commands that explain a model.

use crate::sandbox::Sandbox;
use serde_json::json;
use std::fs;
use std::path::{Path, PathBuf};

fn case(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases").join(name)
}

fn cases(kind: &str) -> Vec<PathBuf> {
    let folders: Vec<_> = case(kind).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!folders.is_empty());
    folders
}

#[test]
fn every_case_gives_its_stored_outputs() {
    Sandbox::new().run_on("verify", &[cases("models"), cases("values")].concat()).prints(&["pad_then_pool: pass"]);
}

#[test]
fn operators_that_sort_or_select_run_the_primitives_on_a_gpu() {
    let uses = [
        ("sorts_and_selections", &[("sort", "top"), ("scan", "sums"), ("compact", "nonzero")][..]),
        ("sorts_and_selections", &[("sort", "unique"), ("compact", "unique"), ("compact", "compressed")]),
        ("nms_variable_count", &[("sort", "chosen"), ("compact", "chosen"), ("suppress", "chosen")]),
    ];
    for (name, kernels) in uses {
        let model = [case(&format!("models/{name}/model.onnx"))];
        let printed = Sandbox::new().run_on("inspect --target webgpu --arch wgsl", &model).0.stdout;
        let printed = String::from_utf8_lossy(&printed);
        for (primitive, node) in kernels {
            let serves = |line: &str| line.contains(&format!("  {primitive} ")) && line.contains(node);
            assert!(printed.lines().any(serves), "no {primitive} for {node} in {printed}");
        }
    }
}

#[test]
fn every_bad_file_is_refused_with_its_cause() {
    let sandbox = Sandbox::new();
    for folder in cases("refused") {
        let pattern = fs::read_to_string(folder.join("expect.txt")).unwrap();
        let pattern = regex_lite::RegexBuilder::new(pattern.trim()).case_insensitive(true).build().unwrap();
        let model = [folder.join("model.onnx")];
        let (run, check) = (sandbox.run_on("run", &model), sandbox.run_on("check --json", &model));
        // The folder's name must not be what matches.
        let message = String::from_utf8_lossy(&run.fails(&[]).0.stderr).replace(folder.to_str().unwrap(), "");
        assert!(pattern.is_match(&message), "{}: {message}", folder.display());
        assert_eq!(check.fails(&["problem"]).json()["supported"], false);
    }
}

#[test]
fn a_computed_constant_past_the_limit_is_refused() {
    Sandbox::new().run_on("run", &[case("huge_constant.onnx")]).fails(&["limit", "\"table\""]);
}

#[test]
fn verify_gives_a_verdict_for_each_folder() {
    let sandbox = Sandbox::new();
    let folders = [case("models/rank0_values"), sandbox.path("absent"), sandbox.path("overflow")];
    let finished = sandbox.run_on("verify --json", &folders);
    let lines = serde_json::Deserializer::from_slice(&finished.fails(&["2 of 3"]).0.stdout).into_iter();
    let verdicts: Vec<_> = lines.map(|line: Result<serde_json::Value, _>| line.unwrap()["verdict"].take()).collect();
    assert_eq!(verdicts, ["pass", "failed", "wrong"]);
}

#[test]
fn an_engine_file_takes_and_gives_sequences_and_strings() {
    let sandbox = Sandbox::new();
    let model = |name: &str| [case(&format!("values/{name}/model.onnx"))];
    let data = |name: &str| [case(&format!("values/{name}/test_data_set_0"))];
    sandbox.run_on("build -o a.engine", &model("sequence_ports")).fails(&["--dim parts.length=SIZE"]);
    sandbox.run_on("build -o a.engine --dim parts.length=2", &model("sequence_ports")).prints(&[]);
    sandbox.run("inspect a.engine").prints(&["host     parts: a sequence, held in [parts[0], parts[1]]"]);
    sandbox
        .run_on("run a.engine --data", &data("sequence_ports"))
        .prints(&["longer: sequence of 3", "longer[2]: f32[2]"]);
    sandbox.run_on("run a.engine --output-dir out --data", &data("sequence_ports")).fails(&["--output-format pb"]);

    sandbox.run_on("build -o b.engine", &model("string_pipeline")).prints(&[]);
    let run = "run b.engine --output-dir out --output-format pb --data";
    sandbox.run_on(run, &data("string_pipeline")).prints(&["words: string[2, 3]", "\"ÉTÉ\""]);
    let read = |path: PathBuf| onnx::decode_value(fs::read(path).unwrap(), Default::default()).unwrap().1;
    assert_eq!(read(sandbox.path("out/output_0.pb")), read(data("string_pipeline")[0].join("output_0.pb")));
}

#[test]
fn check_reports_problems_and_partitions() {
    let sandbox = Sandbox::new();
    sandbox.run_without_compiler("check model.onnx").prints(&["supported"]);
    sandbox.run("check unknown.onnx").fails_and_prints(&["unknown-operator", "Frobnicate", "Twiddle", "help:"]);
    let report = sandbox.run("check unknown.onnx --json").json();
    assert_eq!(
        (&report["problems"][1]["code"], &report["problems"][1]["node"]),
        (&json!("unknown-operator"), &json!("z"))
    );
    assert_eq!(
        report["partitions"],
        json!([{"supported": false, "nodes": ["y", "z"], "inputs": ["x"], "outputs": ["z"]}])
    );
    sandbox.run("check sum.onnx").fails_and_prints(&["needs-constant", "--const axes=FILE"]);
    sandbox.run("check sum.onnx --const axes=axis_0.npy").prints(&["supported"]);
    assert_eq!(sandbox.run("check x.npy --json").json()["problems"][0]["code"], "invalid-file");
}

#[test]
fn the_page_of_operators_is_current() {
    let (sandbox, page) = (Sandbox::new(), include_str!("../../../../docs/operators.md"));
    let printed = sandbox.run("check --operators").0.stdout;
    assert!(printed == page.as_bytes(), "run `tilewright check --operators > docs/operators.md`");
    assert_eq!(sandbox.run("check --operators --json").json()[0]["name"], "Abs");
}

#[test]
fn inspect_prints_a_model_and_its_layers() {
    let sandbox = Sandbox::new();
    sandbox
        .run_without_compiler("inspect sum.onnx --emit onnx")
        .prints(&["input x: f32[2, 3, 4]", "y = ReduceSum(x, axes) keepdims=0"]);
    sandbox.run_without_compiler("inspect add.onnx --layers").prints(&["f32[a, b, c], f32[c] -> f32[a, b, c]"]);
    sandbox.run("inspect unknown.onnx --layers").fails_and_prints(&["f32[2] -> ?", "unknown-operator"]);
}
