//! The profiler on real kernels.

use super::*;
use std::time::Duration;

/// One small problem of each operation but the primitives. `bench/problems/every.txt` has all types and options.
const SMALL: [&str; 10] = [
    "gemm m=33 n=40 k=24 transpose=nt alpha=2 beta=3",
    "grouped-gemm shapes=9x8x16+5x24x8",
    "syrk n=40 k=16",
    "syr2k n=40 k=16 fill=upper",
    "trmm m=24 n=16",
    "symm m=16 n=24 side=right",
    "conv2d size=6 channels=8 filters=8 stride=2 pass=dgrad packed=yes",
    "conv3d size=3 channels=8 filters=8 pass=wgrad",
    "attention heads=2 kv-heads=1 queries=20 keys=28 head-size=16 causal=yes",
    "reduce outer=3 length=100 inner=2",
];

fn assert_passed(reports: &[Report]) {
    for Report { problem, rows, .. } in reports {
        assert!(!rows.is_empty(), "{problem}");
        rows.iter().for_each(|row| assert_eq!(row.outcome.status(), "passed", "{problem}: {:?}", row.outcome.reason()));
    }
}

fn on_cpu(timer: Option<Timer>) -> Profiler<'static> {
    profiler(
        Target::Cpu(hardware::Cpu::detect().unwrap()),
        Action::Run { load: &|file| runtime::Engine::load(file, 2), timer },
    )
}

#[test]
fn every_operation_passes_on_the_cpu() {
    assert_passed(&reports(&on_cpu(None), &SMALL));
}

#[test]
fn every_operation_passes_in_the_simulator() {
    let lines = SMALL.map(|line| format!("{line} type=f16"));
    assert_passed(&reports(&profiler(HOPPER, Action::Simulate(simulate)), &lines.each_ref().map(String::as_str)));
}

#[test]
fn each_entry_builds_the_kernel_of_its_name() {
    let mut profiler = profiler(HOPPER, Action::List);
    profiler.selection = Selection { patterns: vec!["wgmma_64x32x*".into(), "fma_*".into()], most: 3 };
    let rows = reports(&profiler, &["gemm m=128 n=64 k=512 type=f16 transpose=nt"]).remove(0).rows;
    assert_eq!(
        rows.iter().map(|row| row.outcome.status()).collect::<Vec<_>>(),
        ["runnable", "runnable", "runnable", "skipped"]
    );
    for row in &rows[..3] {
        assert!(
            row.kernel.starts_with("wgmma_64x32x") && row.demands.as_ref().unwrap().launches[0].ends_with(&row.kernel)
        );
    }
    assert!(rows[..3].is_sorted_by_key(|row| row.cycles));
}

#[test]
fn the_workspace_holds_what_passes_between_launches() {
    let rows = reports(&profiler(HOPPER, Action::List), &["syr2k n=64 k=32 type=f16"]).remove(0).rows;
    let demands = rows[0].demands.as_ref().unwrap();
    assert_eq!((demands.launches.len(), demands.workspace_bytes), (2, 64 * 64 * size_of::<f32>()));
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_every_operation_in_every_type() {
    let lines = SMALL.map(|line| format!("{line} type={TYPES}"));
    let lines =
        lines.iter().map(|line| if line.starts_with("attention") { line.replace("int8,", "") } else { line.clone() });
    let problems: Vec<_> = lines.flat_map(|line| problems(&line)).collect();
    let compile = |problem: &Problem| {
        let instance = Instance::new(problem, &HOPPER, Distribution::default(), 1)?;
        build(&instance.graph, &Settings::new(instance.target)).map_err(|error| error.within(problem.to_string()))
    };
    codegen::in_parallel(&problems, hardware::available_threads(), compile).unwrap();
}

/// With rotation, a run that strayed from its own copy of the weights or the result would spoil the first.
#[test]
fn every_timed_run_gives_the_right_answer() {
    let target = Target::Cpu(hardware::Cpu::detect().unwrap());
    let instance =
        Instance::new(&problems("gemm m=9 n=20 k=12 packed=yes")[0], &target, Distribution::default(), 1).unwrap();
    let engine = runtime::Engine::load(build(&instance.graph, &Settings::new(target)).unwrap(), 1).unwrap();
    let mut repeater = runtime::Repeater::new(&engine, &instance.inputs(), Some(1 << 16)).unwrap();
    assert!(repeater.time(Duration::ZERO).unwrap()[0] > 0.0);
    let reference = Reference::new(&instance, Coverage::All, 1, 1).unwrap();
    assert_eq!(reference.check(&repeater.outputs().unwrap()).wrong, 0);
}
