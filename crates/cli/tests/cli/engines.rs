use crate::sandbox::{Finished, SEVEN, Sandbox};
use hardware::Cpu;
use std::fs;

#[test]
fn only_building_needs_a_compiler() {
    let sandbox = Sandbox::new();
    sandbox.run_without_compiler("build model.onnx -o a.engine").fails(&["needs a C compiler", "install gcc or clang"]);
    assert!(!sandbox.path("a.engine").exists());
    let wrong = sandbox.command("build model.onnx -o a.engine").env("CC", "no-such-cc -O1").output().unwrap();
    Finished(wrong).fails(&["no-such-cc", "not found", "set CC"]);
    sandbox.run("build model.onnx -o a.engine").prints(&[]);
    fs::remove_dir_all(sandbox.path("cache")).unwrap();
    sandbox.run_without_compiler("run a.engine --input image=seven.npy").prints(&[SEVEN]);
}

#[test]
fn equal_inputs_give_equal_engines() {
    let sandbox = Sandbox::new();
    let engines = ["--cache-dir one", "--cache-dir one", "--cache-dir two --threads 1"].map(|options| {
        sandbox.run(&format!("build model.onnx -o a.engine {options}")).prints(&[]);
        fs::read(sandbox.path("a.engine")).unwrap()
    });
    assert!(engines[0] == engines[1] && engines[0] == engines[2]);
}

#[test]
fn a_damaged_engine_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.run("build model.onnx -o a.engine").prints(&[]);
    sandbox.run("inspect a.engine --checksums").prints(&["All checksums match"]);
    let mut bytes = fs::read(sandbox.path("a.engine")).unwrap();
    fs::write(sandbox.path("cut.engine"), &bytes[..bytes.len() / 2]).unwrap();
    sandbox.run("run cut.engine --input seven.npy").fails(&["cut.engine", "truncated", "build it again"]);
    let first_weight = 16 << 10;
    bytes[first_weight] ^= 1;
    fs::write(sandbox.path("a.engine"), bytes).unwrap();
    sandbox.run("inspect a.engine --checksums").fails(&["weights fail their checksum"]);
}

#[test]
fn engines_and_models_are_not_confused() {
    let sandbox = Sandbox::new();
    sandbox.run("build add.onnx -o model.onnx").is_misuse(&[".engine"]);
    fs::rename(sandbox.path("add.onnx"), sandbox.path("add")).unwrap();
    sandbox.run("build add -o ./add").fails(&["the model itself"]);
    sandbox.run("build add -o a.engine").prints(&[]);
    sandbox.run("run a.engine --dim a=1").is_misuse(&["--dim", "tilewright build"]);
    sandbox.run("inspect a.engine --emit source").fails(&["not an ONNX model"]);
    fs::rename(sandbox.path("a.engine"), sandbox.path("disguised.onnx")).unwrap();
    sandbox.run("run disguised.onnx --input xy.npz").fails(&["native code"]);
}

#[test]
fn an_engine_checks_the_shapes_and_values_that_it_was_built_for() {
    let sandbox = Sandbox::new();
    sandbox.run("build model.onnx -o a.engine --dim batch=1:2:4").prints(&[]);
    sandbox.run("run a.engine --data test_data_set_0").prints(&[SEVEN]);
    sandbox.run("run a.engine --data test_data_set_1").fails(&["batch must be from 1 to 4", "--dim"]);
    sandbox.run("build model.onnx -o a.engine --shape image=5x1x8x8").prints(&[]);
    sandbox.run("run a.engine --data test_data_set_0").fails(&["axis 0 must have size 5", "--shape"]);

    sandbox.run("build sum.onnx -o a.engine").fails(&["--const"]);
    sandbox.run("build sum.onnx -o a.engine --const axes=axis_0.npy").prints(&[]);
    sandbox.run("run a.engine --input x=x.npy --input axes=axis_0.npy").prints(&["f32[3, 4]", "12.0000 14.0000"]);
    sandbox.run("run a.engine --input x=x.npy --input axes=axis_2.npy").fails(&["\"axes\" differs", "--const"]);
}

fn check_foreign_engine(cpu: &Cpu, cause: &str) {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("build add.onnx -o a.engine --arch {}", cpu.name)).prints(&[]);
    sandbox.run("inspect a.engine").prints(&[cpu.name]);
    let run = sandbox.run("run a.engine --input xy.npz");
    if cpu.runs_here() {
        run.prints(&["100.0000 101.0000"])
    } else {
        run.fails(&[cause, "--arch"])
    };
}

#[test]
#[cfg(target_arch = "x86_64")]
fn an_engine_runs_only_where_its_cpu_features_are() {
    check_foreign_engine(&Cpu::AVX512, "lacks: avx512f");
}

#[test]
#[ignore = "needs aarch64-linux-gnu-gcc"]
fn a_neon_engine_builds_anywhere_and_runs_only_on_arm() {
    check_foreign_engine(&Cpu::NEON, "aarch64");
}

#[test]
fn a_run_keeps_to_its_workspace() {
    let sandbox = Sandbox::new();
    sandbox.run("run model.onnx --input seven.npy --max-workspace 1M").prints(&[SEVEN]);
    sandbox
        .run("run model.onnx --input seven.npy --max-workspace 16")
        .fails(&["working memory, but the limit is 16", "--max-workspace"]);
}
