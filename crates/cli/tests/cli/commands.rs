use crate::sandbox::{Finished, SEVEN, Sandbox};
use std::fs;

#[test]
fn run_takes_and_gives_files_at_any_path() {
    let sandbox = Sandbox::new();
    let (input, output) = (sandbox.path("n=7 é.npy"), sandbox.path("résultats/jour 1"));
    fs::rename(sandbox.path("seven.npy"), &input).unwrap();
    for argument in [format!("image={}", input.display()), input.display().to_string()] {
        let mut command = sandbox.command("run --input");
        command.arg(argument).arg(sandbox.path("model.onnx")).arg("--output-dir").arg(&output);
        assert!(Finished(command.output().unwrap()).prints(&["digit: f32[1, 10]", SEVEN]).0.stderr.is_empty());
    }
    assert!(fs::read(output.join("output_0.npy")).unwrap().starts_with(b"\x93NUMPY"));

    sandbox.run("run add.onnx --input x=x.pb --input y=xy.safetensors --output-dir . --output-format pb").prints(&[]);
    let sum = onnx::read_tensor(&sandbox.path("output_0.pb")).unwrap();
    assert!(sum.elements::<f32>().unwrap().iter().copied().eq((100..124_u8).map(f32::from)));
}

#[test]
fn wrong_inputs_get_a_cause_and_a_remedy() {
    let sandbox = Sandbox::new();
    for (line, parts) in [
        ("run model.onnx", ["\"image\" is missing", "f32[batch, 1, 8, 8]"]),
        ("run model.onnx --input picture=seven.npy", ["no input named \"picture\"", "takes \"image\""]),
        ("run model.onnx --input x_f64.npy", ["element type differs", "from f64 to f32"]),
        ("run model.onnx --input x.npy", ["3 axes instead of 4", "reshape"]),
        ("run model.onnx --input absent.npy", ["cannot read", "absent.npy"]),
        ("run model.onnx --shape picture=1x1x8x8", ["no input \"picture\"", "\"image\""]),
        ("run add.onnx --input x.npy", ["which input", "NAME=x.npy"]),
        ("run absent.onnx", ["cannot", "absent.onnx"]),
    ] {
        assert!(sandbox.run(line).fails(&parts).0.stdout.is_empty());
    }
}

#[test]
fn wrong_calls_end_with_status_2() {
    let sandbox = Sandbox::new();
    for options in ["--threads 0", "--arch z80", "--dim batch=4:2:1", "--shape image=1x-1", "--dim n=1 --dim n=2"] {
        sandbox.run(&format!("run model.onnx {options}")).is_misuse(&[options.split(' ').next().unwrap()]);
    }
}

#[test]
fn verify_passes_right_outputs_and_locates_wrong_ones() {
    let sandbox = Sandbox::new();
    sandbox.run("verify . --l2 1e-5").prints(&["test_data_set_0 digit: ok", "test_data_set_1 digit: ok"]);
    let path = sandbox.path("test_data_set_1/output_0.pb");
    let mut values = onnx::read_tensor(&path).unwrap().elements::<f32>().unwrap().into_owned();
    values[23] += 0.01;
    onnx::write_tensor(&path, "digit", &tensor::Tensor::new(&[5, 10], values).unwrap()).unwrap();
    sandbox.run("verify .").fails_and_prints(&[
        "0 digit: ok",
        "1 digit: WRONG",
        "1 of 50 elements differ, first [2, 3]",
    ]);
    fs::write(sandbox.path("data.json"), r#"{"atol": 0.02}"#).unwrap();
    sandbox.run("verify .").prints(&["1 digit: ok"]);
    sandbox.run("verify tmp").fails(&["no test_data_set_K"]);
}

#[test]
fn bench_and_profile_agree_on_the_work() {
    let sandbox = Sandbox::new();
    let bench = sandbox.run("bench model.onnx --iterations 7 --json --threads 2").prints(&[]).json();
    let [min, median, p99] = ["min_ms", "median_ms", "p99_ms"].map(|key| bench[key].as_f64().unwrap());
    assert!(0.0 < min && min <= median && median <= p99 && bench["iterations"] == 7 && bench["load_s"].is_f64());

    let profile = sandbox.run("profile model.onnx --iterations 3 --json --threads 1 --trace t.json").prints(&[]).json();
    let trace: serde_json::Value = serde_json::from_slice(&fs::read(sandbox.path("t.json")).unwrap()).unwrap();
    for launches in [&profile["launches"], &trace["traceEvents"]] {
        assert_eq!(bench["kernels"], launches.as_array().unwrap().len());
        assert!(launches.to_string().contains("/Conv"));
    }
    assert_eq!(profile["total"]["flops"], bench["flops"]);
    sandbox.run("profile model.onnx --iterations 1 --threads 1").prints(&["GFLOP/s", "/Conv"]);
}

#[test]
fn inspect_shows_each_stage() {
    let sandbox = Sandbox::new();
    sandbox.run("inspect model.onnx").prints(&["image: f32[batch, 1, 8, 8]", "digit: f32[batch, 10]", "arena"]);
    for (stage, part) in [("import", "= conv"), ("layout", "= conv"), ("source", "return 0;"), ("plan", "launch")] {
        sandbox.run_without_compiler(&format!("inspect model.onnx --emit {stage}")).prints(&[part]);
    }
}

#[test]
fn devices_names_the_default_instruction_set() {
    let sandbox = Sandbox::new();
    sandbox.run("devices").prints(&[hardware::Cpu::detect().unwrap().name, "yes (default)"]);
    sandbox.run_without_compiler("devices").prints(&["no C compiler"]);
}

#[test]
fn describes_itself_to_shells_and_to_man() {
    let sandbox = Sandbox::new();
    sandbox.run("completions bash").prints(&["complete -F _tilewright", "--cache-dir"]);
    sandbox.run("manual pages").prints(&[]);
    assert!(std::fs::read_to_string(sandbox.path("pages/tilewright-build.1")).unwrap().contains("refittable"));
}
