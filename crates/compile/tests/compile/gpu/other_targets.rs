//! The seeded cases for HIP, OpenCL and WebGPU: in the simulator, through hiprtc, and on the first device of each.

use super::{Trial, cases, run_twice, simulate, with_titles};
use crate::cases::{Batch, Family};
use hardware::{Api, Gpu, Target};
use runtime::portable::Adapter;
use tensor::{DType, ErrorKind, Result, Tensor};
use tilewright_compile::Settings;

const WORK: i64 = 5_000_000;

/// Each family, with how many cases it has.
const SUITES: &[(Family, u64)] = &[
    (Family::MATMUL, 6),
    (Family::CONV, 6),
    (Family::DENSE_LAYER, 3),
    (Family::CONV_LAYER, 3),
    (Family::GEMM, 4),
    (Family::QUANTISED, 2),
    (Family::BLOCK_WEIGHTS, 2),
    (Family::DECODING, 1),
    (Family::DEPTHWISE, 2),
    (Family::POOL, 2),
    (Family::ATTENTION, 4),
    (Family::HEADS, 2),
    (Family::SOFTMAX, 3),
    (Family::NORMALIZE, 3),
    (Family::REDUCE, 6),
    (Family::SCAN, 3),
    (Family::SORT, 3),
    (Family::SUPPRESS, 3),
    (Family::LONG, 2),
    (Family::GATHER, 3),
    (Family::SCATTER, 4),
    (Family::PAD, 2),
    (Family::CONCAT, 2),
    (Family::MAP, 15),
    (Family::CAST, 15),
    (Family::CONTROL, 3),
];

/// Checks each case on one of the architectures, in turn. Gives the titles of the kernels.
fn check(gpus: &[(Api, Gpu)], faults: impl Fn(&Trial, &Batch) -> Result<Vec<String>>) -> String {
    let all = SUITES.iter().flat_map(|&(family, count)| cases(count).map(move |case| (family, case)));
    let (mut failures, mut titles) = (0, String::new());
    for ((family, case), &(api, gpu)) in all.zip(gpus.iter().cycle()) {
        let mut trial = Trial { api: Some(api), ..Trial::new(family, case, 0, gpu) };
        trial.gpu.uses_tf32 = false;
        let batch = trial.batch(WORK);
        let has_doubles = batch.graph.values().any(|value| batch.graph.dtype(value) == DType::F64);
        failures += usize::from(!trial.passes(|| match trial.lower(&batch.graph) {
            Err(error) if error.kind() == ErrorKind::Unsupported && has_doubles && !gpu.has_f64 => Ok(Vec::new()),
            lowered => {
                let plan = lowered?.plan;
                assert!(most_bound(&plan) <= gpu.most_buffers.unwrap_or(usize::MAX));
                titles.extend(plan.launches().flat_map(|launch| [&launch.about.title, "\n"]));
                Ok(with_titles(faults(&trial, &batch)?, &plan))
            }
        }));
    }
    assert_eq!(failures, 0);
    titles
}

/// The most buffers of a launch, with the status.
fn most_bound(plan: &plan::Plan) -> usize {
    plan.launches().map(|launch| launch.buffers.len() + usize::from(!launch.checks.is_empty())).max().unwrap_or(0)
}

fn architectures(apis: &[Api]) -> Vec<(Api, Gpu)> {
    apis.iter().flat_map(|&api| api.architectures().iter().map(move |&gpu| (api, gpu))).collect()
}

fn simulated(trial: &Trial, batch: &Batch) -> Result<Vec<String>> {
    let lowered = trial.lower(&batch.graph)?;
    Ok(batch.faults(|inputs| simulate(&lowered, &trial.gpu, inputs)))
}

fn build(trial: &Trial, batch: &Batch) -> Result<plan::EngineFile> {
    engine(batch.graph.clone(), &Settings { choices: trial.choices(&batch.graph)?, ..Settings::new(trial.target()) })
}

fn engine(graph: graph::Graph, settings: &Settings) -> Result<plan::EngineFile> {
    let folder = tempfile::tempdir().unwrap();
    runtime::map_engine(&tilewright_compile::build(graph, settings, &folder.path().join("engine"))?)
}

fn on_device(api: Api) {
    let gpu = Adapter::open(api, 0).and_then(Adapter::architecture).unwrap_or_else(|error| panic!("{error}"));
    check(&[(api, gpu)], |trial, batch| {
        let mut context = runtime::Engine::load(build(trial, batch)?, 1)?.context();
        Ok(batch.faults(|inputs| run_twice(&mut context, inputs)))
    });
    a_bad_index_is_reported_once(Target::Portable(api, gpu)).unwrap();
}

fn a_bad_index_is_reported_once(target: Target) -> Result<()> {
    let mut g = graph::Builder::new();
    let [data, at] =
        [("data", 3), ("at", 2)].map(|(name, size)| g.input(name, graph::Type::new(DType::I64, &[size.into()][..])));
    let picked = g.gather(data, &[at], &[2.into()], |_| vec![graph::Coordinate::Loaded])?;
    g.output("picked", picked);
    let mut context = runtime::Engine::load(engine(g.finish(), &Settings::new(target))?, 1)?.context();
    let mut run = |at: Vec<i64>| context.run(&[Tensor::new(&[3], vec![5_i64, 6, 7])?, Tensor::new(&[2], at)?]);
    let error = run(vec![0, 1 << 32]).unwrap_err();
    assert!(error.message().contains("index 4294967296 is out of range"), "{error}");
    assert_eq!(run(vec![-1, 0])?, [Tensor::new(&[2], vec![7_i64, 5])?]);
    Ok(())
}

#[test]
fn simulated_on_amd() {
    // With four in turn, every precision meets the matrix cores.
    let titles = check(&[Gpu::GFX1100, Gpu::GFX90A, Gpu::GFX942, Gpu::GFX90A].map(|gpu| (Api::Hip, gpu)), simulated);
    for words in [["f32", "mfma_"], [" f16", "mfma_"], ["bf16", "mfma_"], ["conv", "mfma_"], ["", " fma_"]] {
        let is_reached = titles.lines().any(|title| words.iter().all(|word| title.contains(word)));
        assert!(is_reached || cases(1) != (0..1), "no kernel has {words:?}:\n{titles}");
    }
}

#[test]
fn simulated_without_subgroups() {
    check(&architectures(&[Api::WebGpu, Api::OpenCl]), simulated);
}

#[test]
fn no_kernel_binds_more_buffers_than_webgpu_promises() -> Result<()> {
    let mut g = graph::Builder::new();
    let inputs: Vec<_> =
        (0..20).map(|at| Tensor::new(&[8, 8], (at..at + 64).collect::<Vec<i32>>())).collect::<Result<_>>()?;
    let ty = graph::Type::new(DType::I32, &[8.into(), 8.into()][..]);
    let x: Vec<_> = (0..inputs.len()).map(|at| g.input(&format!("x{at}"), ty.clone())).collect();
    let product = g.matmul(x[0], x[1])?;
    let long_epilogue = x[2..].iter().try_fold(product, |sum, &x| g.add(sum, x))?;
    let joined = g.concat(&x, 0)?;
    let doubled = g.add(joined, joined)?;
    g.output("sum", long_epilogue);
    g.output("doubled", doubled);
    let graph = g.finish();
    let [unbounded, bounded] = [Target::Cuda(Gpu::SM80), Target::Portable(Api::WebGpu, Gpu::WGSL)]
        .map(|target| tilewright_compile::lower(graph.clone(), &target).unwrap());
    assert!(most_bound(&unbounded.plan) > 20 && most_bound(&bounded.plan) <= 8);
    assert_eq!(simulate(&bounded, &Gpu::WGSL, &inputs)?, graph::interpret(&graph, &inputs)?);
    Ok(())
}

#[test]
#[ignore = "needs hiprtc"]
fn hiprtc_makes_code_objects() {
    check(&architectures(&[Api::Hip]), |trial, batch| {
        let file = build(trial, batch)?;
        let is_elf = file.plan().kernels.is_empty() || file.code()[0].bytes.starts_with(b"\x7fELF");
        Ok(if is_elf { Vec::new() } else { vec!["the code is no ELF file".into()] })
    });
}

#[test]
#[ignore = "needs the feature `hip`, hiprtc and an AMD GPU"]
fn through_hip() {
    on_device(Api::Hip);
}

#[test]
#[ignore = "needs the feature `opencl` and a device"]
fn through_opencl() {
    on_device(Api::OpenCl);
}

#[test]
#[ignore = "needs the feature `webgpu` and a device"]
fn through_webgpu() {
    on_device(Api::WebGpu);
}
