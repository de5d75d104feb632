//! HIP, OpenCL and WebGPU.

use crate::sandbox::{Finished, SEVEN, Sandbox};
use hardware::Api;
use runtime::portable::Adapter;

/// Builds twice, and gives the sandbox with `a.engine`.
fn build_equal_engines(options: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let [first, second] = ["a", "b"].map(|name| {
        sandbox.run(&format!("build model.onnx -o {name}.engine {options} --cache-dir {name}")).prints(&[]);
        std::fs::read(sandbox.path(&format!("{name}.engine"))).unwrap()
    });
    assert!(first == second);
    sandbox
}

#[test]
fn engines_of_source_are_built_without_a_driver() {
    for (api, arch, entry) in [(Api::OpenCl, "cl12", "__kernel"), (Api::WebGpu, "wgsl", "@compute")] {
        let options = format!("--target {} --arch {arch}", api.name());
        let sandbox = build_equal_engines(&options);
        sandbox.run("inspect a.engine").prints(&[&format!("for {arch}"), " fma_"]);
        sandbox.run(&format!("inspect model.onnx --emit source {options}")).prints(&[entry]);
        sandbox.run("bench a.engine --target cuda").fails(&[&format!("built for {}", api.title()), "--target cuda"]);
        let absent = Adapter::open(api, 99).map(drop).unwrap_err();
        sandbox.run("bench a.engine --device 99").fails(&[absent.message(), "help:"]);
    }
}

#[test]
fn options_of_another_target_are_refused() {
    let sandbox = Sandbox::new();
    let build = |options| sandbox.run(&format!("build add.onnx -o a.engine {options}"));
    build("--arch gfx942").fails(&["--target hip"]);
    build("--target cuda --arch wgsl").fails(&["--target webgpu"]);
    build("--target hip --arch sm_90").fails(&["gfx90a, gfx942, gfx1100"]);
    build("--target webgpu --arch wgsl --precision tf32").fails(&["--target cuda"]);
    build("--target opencl --arch cl12 --ptx").fails(&["--target cuda"]);
    let mut command = sandbox.command("build add.onnx -o a.engine --target hip --arch gfx90a");
    Finished(command.env("TILEWRIGHT_HIPRTC", "absent").output().unwrap()).fails(&["hiprtc at absent", "ROCm"]);
    assert!(!sandbox.path("a.engine").exists());
    sandbox.run("inspect model.onnx --emit source --target hip --arch gfx942").prints(&["mfma_f32_16x16x4f32"]);
}

#[test]
#[ignore = "needs hiprtc"]
fn hiprtc_builds_equal_engines_without_a_card() {
    build_equal_engines("--target hip --arch gfx942").run("inspect a.engine").prints(&["for gfx942", " mfma_"]);
}

fn use_device(api: Api) {
    let (sandbox, name) = (Sandbox::new(), &Adapter::open(api, 0).unwrap().name);
    let run = |line: &str| sandbox.run(&format!("{line} --target {}", api.name()));
    sandbox.run("devices").prints(&[name]);
    run("build model.onnx -o a.engine").prints(&[]);
    sandbox.run("run a.engine --input seven.npy").prints(&[SEVEN]);
    let timed = run("bench a.engine --iterations 3 --json").prints(&[]).json();
    assert!(timed["device"] == **name && timed["median_ms"].as_f64() > Some(0.0));
    run("profile a.engine --iterations 2").prints(&["softmax", name]);
    let swept =
        run("kernels gemm --m 24 --n 32 --k 16 --best 1 --time 0.01 --buffers rotated --json").prints(&[]).json();
    assert_eq!(swept["kernels"][0]["status"], "passed");
}

#[test]
#[ignore = "needs the feature `hip`, hiprtc and an AMD GPU"]
fn commands_through_hip() {
    use_device(Api::Hip);
}

#[test]
#[ignore = "needs the feature `opencl` and a device"]
fn commands_through_opencl() {
    use_device(Api::OpenCl);
}

#[test]
#[ignore = "needs the feature `webgpu` and a device"]
fn commands_through_webgpu() {
    use_device(Api::WebGpu);
}
