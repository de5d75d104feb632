//! The seeded cases through the vendors' own libraries.

use super::{build, cpu, offering, patterns};
use crate::cases::Family;
use hardware::{Gpu, Target};
use runtime::cuda::Card;
use tensor::{DType, Error, Result};

const WORK: i64 = 8_000_000;
/// On a card, the first runs prepare the library and launch step by step, and the last replays a graph.
const RUNS: usize = 4;

/// Gives the number of calls, and the faults.
fn run_case(name: &str, target: Target, family: Family, float: DType, case: u64) -> Result<(usize, Vec<String>)> {
    let mut batch = family.batch(float, WORK, case..case + 1);
    if matches!(target, Target::Cuda(gpu) if gpu.uses_tf32) {
        batch.allow_tf32();
    }
    let file = build(&batch.graph, target, offering(&vendors::named(name).unwrap(), true))?;
    let (calls, text) = (patterns(file.plan()).count(), file.plan().to_string());
    if calls == 0 {
        return Ok((0, Vec::new()));
    }
    let mut context = runtime::Engine::load(file, 2)?.context();
    let faults = batch.faults(|inputs| {
        let mut runs = (0..RUNS).map(|_| context.run(inputs)).collect::<Result<Vec<_>>>()?;
        runs.dedup();
        runs.pop().filter(|_| runs.is_empty()).ok_or_else(|| Error::internal("two runs gave different bits"))
    });
    let launches: Vec<_> = text.lines().filter(|line| line.contains("external")).collect();
    Ok((calls, faults.into_iter().take(1).map(|fault| format!("{fault}\n{}", launches.join("\n"))).collect()))
}

/// Each case takes the next of its family's types. `None` stands for `tf32`.
fn check(name: &str, gpu: Option<Gpu>, suites: &[(Family, &[Option<DType>], u64)]) {
    vendors::named(name).unwrap().open().unwrap_or_else(|error| panic!("{error}"));
    let mut faults = Vec::new();
    for &(family, types, count) in suites {
        let mut calls = 0;
        for case in crate::gpu::cases(count) {
            let float = types[case as usize % types.len()];
            let target = gpu.map_or_else(cpu, |gpu| Target::Cuda(Gpu { uses_tf32: float.is_none(), ..gpu }));
            let outcome = run_case(name, target, family, float.unwrap_or(DType::F32), case);
            let (made, found) = outcome.unwrap_or_else(|error| (0, vec![format!("{} {case}: {error}", family.name)]));
            found.iter().for_each(|fault| println!("FAULT {fault}"));
            calls += made;
            faults.extend(found);
        }
        println!("{name} is called {calls} times in {}", family.name);
        faults.extend((calls == 0).then(|| format!("nothing of {} is claimed", family.name)));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn card() -> Option<Gpu> {
    Some(Card::open(0).and_then(Card::architecture).unwrap_or_else(|error| panic!("{error}")))
}

const F64: Option<DType> = Some(DType::F64);
const F32: Option<DType> = Some(DType::F32);
const TF32: Option<DType> = None;
const F16: Option<DType> = Some(DType::F16);
const BF16: Option<DType> = Some(DType::BF16);

#[test]
#[ignore = "needs oneDNN"]
fn onednn_on_cpu() {
    let types = &[F32, F32, F32, BF16, F16][..];
    let families = [
        Family::MATMUL,
        Family::SCALED_PRODUCT,
        Family::DENSE_LAYER,
        Family::CONV,
        Family::CONV_LAYER,
        Family::DEPTHWISE,
    ];
    check("onednn", None, &families.map(|family| (family, types, 15)));
}

#[test]
#[ignore = "needs oneDNN, and a CPU with VNNI"]
fn onednn_with_vnni() {
    check("onednn", None, &[(Family::BYTE_PRODUCT, &[F32], 10)]);
}

#[test]
#[ignore = "needs OpenBLAS"]
fn openblas_on_cpu() {
    check("openblas", None, &[Family::MATMUL, Family::SCALED_PRODUCT].map(|family| (family, &[F32, F64][..], 16)));
}

#[test]
#[ignore = "needs an NVIDIA card, NVRTC and cuBLASLt"]
fn cublaslt_on_card() {
    let types = &[F16, F32, BF16, TF32, F16, F64][..];
    let suites = [(Family::MATMUL, types, 36), (Family::SCALED_PRODUCT, types, 12), (Family::DENSE_LAYER, types, 18)];
    check("cublaslt", card(), &[&suites[..], &[(Family::BYTE_PRODUCT, &[F32, F16, BF16], 15)]].concat());
}

#[test]
#[ignore = "needs an NVIDIA card, NVRTC and cuDNN"]
fn cudnn_convolves_on_card() {
    let types = &[F16, F32, BF16, TF32, F16, F64][..];
    check(
        "cudnn",
        card(),
        &[(Family::CONV_LAYER, types, 12), (Family::CONV, types, 12), (Family::DEPTHWISE, types, 6)],
    );
}

#[test]
#[ignore = "needs an NVIDIA card, NVRTC and cuDNN"]
fn cudnn_attends_on_card() {
    check("cudnn", card(), &[Family::GROUPED_ATTENTION, Family::HEADS].map(|family| (family, &[F16, BF16][..], 10)));
}
