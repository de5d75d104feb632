//! What a killed process and a full disk leave behind.

use crate::sandbox::{SEVEN, Sandbox};
use std::fs;
use std::process::Stdio;
use std::time::Instant;

const BUILD: &str = "build model.onnx -o a.engine";
const RUN: &str = "run a.engine --input seven.npy";

#[test]
fn killing_a_build_or_a_tuning_run_loses_nothing() {
    let sandbox = Sandbox::new();
    let began = Instant::now();
    sandbox.run(BUILD).prints(&[]);
    let whole = began.elapsed();
    for (number, share) in [0.1, 0.4, 0.7, 0.9, 1.0, 1.5, 3.0].into_iter().enumerate() {
        let line = format!("{BUILD} --cache-dir cache{number}{}", if share > 1.0 { " --tune 60" } else { "" });
        let mut child = sandbox.command(&line).stderr(Stdio::null()).stdout(Stdio::null()).spawn().unwrap();
        std::thread::sleep(whole.mul_f64(share));
        child.kill().unwrap();
        child.wait().unwrap();
        sandbox.run(RUN).prints(&[SEVEN]);
        sandbox.run(&format!("run model.onnx --input seven.npy --cache-dir cache{number}")).prints(&[SEVEN]);
    }
}

#[test]
fn a_full_disk_keeps_the_old_engine() {
    let sandbox = Sandbox::new();
    sandbox.run(BUILD).prints(&[]);
    let (engine, files) = (fs::read(sandbox.path("a.engine")).unwrap(), sandbox.path("").read_dir().unwrap().count());
    for blocks in [1, 40, engine.len() / 512 - 1] {
        sandbox.run_with_room(blocks, BUILD).fails(&["help:"]);
        assert!(fs::read(sandbox.path("a.engine")).unwrap() == engine);
        assert_eq!(sandbox.path("").read_dir().unwrap().count(), files);
    }
}

#[test]
fn a_full_disk_cuts_no_record() {
    let (sandbox, blocks) = (Sandbox::new(), 2048);
    let records = format!("#{}\n", "-".repeat(blocks * 512 - 12));
    fs::write(sandbox.path("records.txt"), &records).unwrap();
    let line = "build forks.onnx -o a.engine --tune 1 --tune-only schedule --records records.txt";
    sandbox.run_with_room(blocks, line).fails(&["records.txt", "make room"]);
    assert!(fs::read_to_string(sandbox.path("records.txt")).unwrap() == records);
}
