use crate::sandbox::{SEVEN, Sandbox};
use std::fs;

/// A folder of samples in both forms, among other files.
fn with_samples() -> Sandbox {
    let sandbox = Sandbox::new();
    for (from, to) in [("test_data_set_0", "a"), ("test_data_set_1", "b"), ("test_data_set_1", "c")] {
        fs::create_dir_all(sandbox.path(&format!("samples/{to}"))).unwrap();
        fs::copy(sandbox.path(&format!("{from}/input_0.pb")), sandbox.path(&format!("samples/{to}/input_0.pb")))
            .unwrap();
    }
    fs::copy(sandbox.path("seven.npy"), sandbox.path("samples/seven.npy")).unwrap();
    fs::write(sandbox.path("samples/._seven.npy"), "a resource fork").unwrap();
    fs::write(sandbox.path("samples/notes.txt"), "digits").unwrap();
    sandbox
}

/// The errors in a report.
fn errors(sandbox: &Sandbox, line: &str) -> Vec<f64> {
    let log = String::from_utf8(sandbox.run(line).0.stderr).unwrap();
    assert!(log.contains("3 samples calibrated on") && log.contains("1 sample set aside"), "{log}");
    log.lines().filter_map(|line| line.strip_prefix("error ")?.split_whitespace().next()?.parse().ok()).collect()
}

#[test]
fn a_float_model_is_quantised_from_samples() {
    let sandbox = with_samples();
    let errors = errors(&sandbox, "build model.onnx -o bytes.engine --precision int8 --calibrate samples");
    assert!(errors.len() == 2 && errors.iter().all(|error| (1e-7..0.05).contains(error)), "{errors:?}");
    sandbox.run("run bytes.engine --input seven.npy").prints(&[SEVEN]);
    sandbox
        .run("inspect model.onnx --emit integers --precision int8 --calibrate samples -q")
        .prints(&["u8[", "i32[batch, 4, 4, 32] = conv"]);
}

#[test]
fn a_report_that_nobody_reads_stops_no_build() {
    let (sandbox, (reader, writer)) = (with_samples(), std::io::pipe().unwrap());
    drop(reader);
    let mut build = sandbox.command("build model.onnx -o bytes.engine --precision int8 --calibrate samples");
    assert!(build.stderr(writer).status().unwrap().success());
}

#[test]
fn the_search_keeps_its_bound() {
    let sandbox = with_samples();
    let errors =
        errors(&sandbox, "build model.onnx -o mixed.engine --precision auto --max-error 1e-5 --calibrate samples");
    assert!(errors.len() == 2 && errors.iter().all(|&error| error <= 1e-5), "{errors:?}");
    sandbox.run("run mixed.engine --input seven.npy").prints(&[SEVEN]);
}

#[test]
fn what_calibration_lacks_is_named() {
    let sandbox = with_samples();
    let build = |options: &str| sandbox.run(&format!("build model.onnx -o a.engine {options}"));
    build("--precision int8").fails(&["needs samples", "--calibrate"]);
    build("--calibrate samples").fails(&["takes no samples", "--precision int8"]);
    build("--precision auto --calibrate samples").fails(&["--max-error"]);
    build("--precision auto --calibrate samples --max-error 0").fails(&["above 0"]);
    build("--precision int8 --calibrate tmp").fails(&["holds 0 samples", ".npy"]);
    fs::write(sandbox.path("samples/broken.npy"), "no tensor").unwrap();
    build("--precision int8 --calibrate samples").fails(&["broken.npy"]);
    assert!(!sandbox.path("a.engine").exists());
}
