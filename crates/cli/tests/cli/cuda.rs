//! The CUDA target and the precisions, as far as they go without a card.

use crate::sandbox::{Finished, SEVEN, Sandbox};
use runtime::cuda::Card;

#[test]
fn the_cpu_refuses_what_is_for_a_gpu() {
    let sandbox = Sandbox::new();
    for option in ["--arch sm_90", "--precision tf32", "--device 0", "--ptx"] {
        sandbox.run(&format!("build add.onnx -o a.engine {option}")).fails(&["--target cuda"]);
    }
    sandbox.run("build add.onnx -o a.engine --target cuda --arch avx2").fails(&["sm_80, sm_86, sm_89, sm_90"]);
    sandbox.run("build add.onnx -o a.engine").prints(&[]);
    sandbox.run("run a.engine --input xy.npz --target cuda").fails(&["built for the CPU", "--target cuda"]);
    sandbox.run("run a.engine --input xy.npz --precision f16").is_misuse(&["--precision"]);
}

#[test]
fn a_missing_card_or_nvrtc_is_named() {
    let sandbox = Sandbox::new();
    let cause = Card::open(99).unwrap_err();
    sandbox.run("run add.onnx --input xy.npz --target cuda --device 99").fails(&[cause.message(), "help:"]);
    let mut build = sandbox.command("build add.onnx -o a.engine --target cuda --arch sm_90");
    Finished(build.env("TILEWRIGHT_NVRTC", "absent").output().unwrap())
        .fails(&["NVRTC 12 or later at absent", "pip install"]);
    assert!(!sandbox.path("a.engine").exists());
}

#[test]
fn stages_follow_the_target_and_the_precision() {
    let sandbox = Sandbox::new();
    let emit =
        |stage| sandbox.run(&format!("inspect model.onnx --target cuda --arch sm_80 --precision f16 --emit {stage}"));
    emit("precision").prints(&["f16["]);
    emit("source").prints(&["__global__", "mma.sync"]);
    sandbox.run("inspect model.onnx --emit precision").fails(&["no stage", "--precision"]);
}

#[test]
fn each_precision_has_its_own_cached_engine() {
    let sandbox = Sandbox::new();
    for precision in ["f32", "f16", "bf16", "f16"] {
        sandbox.run(&format!("run model.onnx --input image=seven.npy --precision {precision}")).prints(&[SEVEN]);
    }
    assert_eq!(sandbox.cached("engines").len(), 3);
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_builds_equal_engines_without_a_card() {
    let sandbox = Sandbox::new();
    let [first, second] = ["a", "b"].map(|name| {
        let options = format!("--target cuda --arch sm_90 --ptx --cache-dir {name}");
        sandbox.run(&format!("build lookup.onnx -o {name}.engine {options}")).prints(&[]);
        std::fs::read(sandbox.path(&format!("{name}.engine"))).unwrap()
    });
    assert!(first == second);
    sandbox.run("inspect a.engine").prints(&["for sm_90", "for sm_80 and later, as PTX"]);
    sandbox.run("bench a.engine --target cpu").fails(&["built for CUDA"]);
    sandbox.run("bench a.engine --device 99").fails(&[Card::open(99).unwrap_err().message()]);
}
