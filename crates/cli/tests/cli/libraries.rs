use crate::sandbox::{Finished, SEVEN, Sandbox};
use std::fs;

fn without_onednn(sandbox: &Sandbox, line: &str) -> Finished {
    let mut command = sandbox.command(line);
    Finished(command.env("TILEWRIGHT_ONEDNN", "absent").env("TILEWRIGHT_OPENBLAS", "absent").output().unwrap())
}

#[test]
fn building_needs_no_library_but_running_and_tuning_do() {
    let sandbox = Sandbox::new();
    without_onednn(&sandbox, "build model.onnx -o a.engine --offload onednn").prints(&[]);
    without_onednn(&sandbox, "inspect a.engine").prints(&["calls    onednn", "call:onednn"]);
    let missing = ["oneDNN 3 at absent", "TILEWRIGHT_ONEDNN", "onednn-cpu-gomp"];
    without_onednn(&sandbox, "run a.engine --input seven.npy").fails(&missing);
    without_onednn(&sandbox, "build model.onnx -o b.engine --libraries --tune 1").fails(&missing);
    sandbox.run("run model.onnx --offload cudnn").is_misuse(&["cudnn", "--target"]);
    sandbox.run("run a.engine --libraries").is_misuse(&["--libraries", "tilewright build"]);
}

#[test]
fn a_record_that_names_a_library_counts_only_with_the_option() {
    let sandbox = Sandbox::new();
    let show = "inspect model.onnx --emit plan --target cuda --arch sm_90";
    let plan = |options: &str| {
        String::from_utf8(sandbox.run(&format!("{show}{options}")).prints(&[]).0.stdout.clone()).unwrap()
    };
    let untuned = plan("");
    let title = untuned.lines().find_map(|line| line.split_once("# conv")).unwrap().1;
    let record = format!("sm_90 | conv{} | call:cudnn | 1 | any\n", title.rsplit_once(' ').unwrap().0);
    fs::write(sandbox.path("records.txt"), record).unwrap();
    assert_eq!(plan(" --records records.txt"), untuned);
    assert_eq!(plan(" --records records.txt --libraries").matches("launch cudnn(").count(), 1);
}

#[test]
fn a_library_that_cannot_run_has_a_row_that_says_why() {
    let sandbox = Sandbox::new();
    let rows = ["passed", "skipped", "oneDNN 3 at absent", "OpenBLAS at absent"];
    without_onednn(&sandbox, "kernels gemm --m 8 --n 8 --k 8 --time 0 --libraries").prints(&rows);
    sandbox.run("kernels attention --list --offload onednn").prints(&["onednn claims no part"]);
    sandbox
        .run("kernels gemm --list --best 1 --type int8 --target cuda --arch sm_90 --libraries")
        .prints(&["cublaslt+own"]);
}

#[test]
#[ignore = "needs oneDNN and OpenBLAS"]
fn vendors_on_cpu_are_rows_of_the_profiler() {
    let sweep = "kernels gemm --m 1,37 --n 24 --k 19 --transpose nn,tt --beta 0,2 --time 0.003 --threads 1 --libraries";
    let printed = Sandbox::new().run(&format!("{sweep} --format csv")).prints(&[]).0.stdout.clone();
    let passed = |row: &str| String::from_utf8_lossy(&printed).matches(&format!(",{row},,passed,")).count();
    assert_eq!(["onednn", "openblas"].map(passed), [8, 8]);
}

#[test]
#[ignore = "needs oneDNN and OpenBLAS"]
fn vendors_on_cpu_are_verified_profiled_and_tuned() {
    let sandbox = Sandbox::new();
    sandbox.run("verify . --offload openblas,onednn").prints(&["ok"]);
    sandbox
        .run("profile model.onnx --offload openblas,onednn --iterations 2")
        .prints(&["call:openblas", "call:onednn"]);
    sandbox.run("build model.onnx -o tuned.engine --libraries --tune 3 --records found.txt").prints(&[]);
    sandbox.run("run tuned.engine --input seven.npy").prints(&[SEVEN]);
    without_onednn(&sandbox, "build model.onnx -o replayed.engine --libraries --records found.txt --cache-dir other")
        .prints(&[]);
    assert!(fs::read(sandbox.path("tuned.engine")).unwrap() == fs::read(sandbox.path("replayed.engine")).unwrap());
}
