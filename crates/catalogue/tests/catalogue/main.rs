mod kernels;
mod planted;

use compile::{Lowered, Settings};
use hardware::{Gpu, Target};
use tensor::{Error, Result, Tensor};
use tilewright_catalogue::*;

const TYPES: &str = "f64,f32,tf32,bf16,f16,int8,e4m3,e5m2";
const HOPPER: Target = Target::Cuda(Gpu::SM90);

/// Reads `gemm m=1,2 type=f16`.
fn problems(line: &str) -> Vec<Problem> {
    let (name, arguments) = line.split_once(' ').unwrap();
    let operation = OPERATIONS.iter().find(|operation| operation.name == name).unwrap();
    let given: Vec<_> = arguments.split(' ').map(|argument| argument.split_once('=').unwrap()).collect();
    let domain = |name: &str| operation.parameters.iter().find(|parameter| parameter.name == name).unwrap().domain;
    let given: std::collections::BTreeMap<_, _> =
        given.into_iter().map(|(name, text)| (name, domain(name).sweep(text).unwrap())).collect();
    operation.sweep(|name| given.get(name).cloned()).unwrap()
}

fn profiler(target: Target, action: Action) -> Profiler {
    let selection = Selection { patterns: vec!["*".into()], most: 1 };
    let (distribution, coverage) = (Distribution::default(), Some(Coverage::Sample));
    Profiler { settings: Settings::new(target), selection, distribution, seed: 1, coverage, action }
}

fn reports(profiler: &Profiler, lines: &[&str]) -> Vec<Report> {
    let (problems, mut reports) = (lines.iter().flat_map(|line| problems(line)).collect::<Vec<_>>(), Vec::new());
    let keep = |report| {
        reports.push(report);
        Ok::<_, Error>(())
    };
    profiler.run(&problems, keep).unwrap();
    reports
}

fn simulate(lowered: &Lowered, inputs: &[Tensor], gpu: &Gpu) -> Result<Vec<Tensor>> {
    let kernels: Vec<_> = lowered.kernels.iter().map(|kernel| &kernel.ir).collect();
    simulator::run(&lowered.plan, &kernels, &lowered.packed_weights()?, inputs, gpu.into())
}

/// The graph and the reference are two accounts of an operation that share no arithmetic.
#[test]
fn every_graph_agrees_with_its_reference() {
    let factors = "batch=2 alpha=-2 type=f32";
    let window = "batch=2 channels=4 filters=6 groups=1,2 pass=fprop,dgrad,wgrad";
    for line in [
        format!("gemm m=3 n=5 k=9 type={TYPES} beta=0,3 sparse=no,yes"),
        format!("gemm m=3 n=5 k=4 {factors} transpose=nn,nt,tn,tt"),
        "gemm m=3 n=5 k=4 batch=2 complex=yes transpose=nn,nt,tn,tt,nc,cn,tc,ct,cc alpha=1-2i beta=0,3i".into(),
        "grouped-gemm shapes=3x5x4+1x2x7 transpose=nt beta=0,1".into(),
        format!("syrk n=5 k=3 {factors} fill=lower,upper transpose=n,t beta=0,2"),
        format!("syr2k n=5 k=3 {factors} fill=lower,upper transpose=n,t beta=0,2"),
        format!("trmm m=4 n=5 {factors} side=left,right fill=lower,upper transpose=n,t unit-diagonal=no,yes"),
        format!("symm m=4 n=5 {factors} side=left,right fill=lower,upper beta=0,2"),
        format!("conv2d size=7x6 {window} window=1,3x2 stride=1,2x3 dilation=1,2 pad=0,1x4"),
        format!("conv3d size=3x5x4 {window} window=2x3x1 stride=1x2x1"),
        "attention batch=2 heads=4 kv-heads=1,2,4 queries=3 keys=3,5 head-size=4 causal=no,yes".into(),
        "reduce outer=2 length=7 inner=1,3 reduction=sum,min,max type=f32,int8".into(),
        "scan rows=2 length=7 type=f32,int8".into(),
        "reduce-segments rows=3 length=2".into(),
        "select length=9".into(),
        "sort rows=2 length=40 pairs=no,yes offsets=no,yes type=f16,int8".into(),
        "top-k rows=2 length=40 k=3 type=f32,int8".into(),
        "histogram rows=2 length=40 bins=5 type=f32,int8".into(),
    ] {
        for problem in problems(&line) {
            let instance = Instance::new(&problem, &HOPPER, Distribution::default(), 1).unwrap();
            let results = graph::interpret(&instance.graph, &instance.inputs()).unwrap();
            let verdict = Reference::new(&instance, Coverage::Sample, 1, 1).unwrap().check(&results);
            assert_eq!(
                (verdict.wrong, verdict.checked),
                (0, results.iter().map(Tensor::len).sum()),
                "{problem}: {verdict:?}"
            );
        }
    }
}

#[test]
fn a_problem_that_cannot_run_says_why() {
    let cpu = profiler(Target::Cpu(hardware::Cpu::AVX2), Action::List);
    for (line, reason) in [
        ("gemm type=tf32", "needs an NVIDIA GPU"),
        ("gemm type=int8 alpha=0.5", "whole numbers"),
        ("gemm alpha=2i", "real factors"),
        ("gemm complex=yes type=e4m3", "at least 16 bits"),
        ("gemm result=f16", "not f16"),
        ("gemm m=2147483647 n=2147483647 k=2147483647 batch=2147483647", "16 GiB"),
        ("gemm m=1 n=1 k=2147483647 batch=9", "16 GiB"),
        ("conv2d groups=7", "do not divide"),
        ("conv2d window=9 size=4 pad=0", "does not fit"),
        ("conv2d window=3x3x3", "neither one size nor 2"),
        ("conv3d window=2147483647 dilation=2147483647", "padded size"),
        ("conv2d pass=wgrad packed=yes", "no weights"),
        ("attention kv-heads=5", "do not divide"),
        ("attention causal=yes keys=3", "fewer keys"),
        ("attention type=int8", "floats"),
    ] {
        let outcome = &reports(&cpu, &[line])[0].rows[0].outcome;
        assert!(matches!(outcome, Outcome::Refused(text) if text.contains(reason)), "{line}: {:?}", outcome.reason());
    }
}

#[test]
fn flops_leave_out_what_a_mask_hides() {
    let flops = |line| Instance::new(&problems(line)[0], &HOPPER, Distribution::default(), 1).unwrap().flops();
    let lines = [
        "gemm m=2 n=3 k=5 batch=7 complex=yes",
        "syrk n=3 k=5",
        "trmm m=3 n=5",
        "conv2d size=4 channels=6 filters=2 groups=2 stride=2 pass=wgrad",
        "attention heads=1 queries=2 keys=3 head-size=8 causal=yes",
    ];
    assert_eq!(lines.map(flops), [8 * 210, 2 * 6 * 5, 2 * 6 * 5, 2 * 4 * 2 * 27, 4 * (2 + 3) * 8].map(f64::from));
}
