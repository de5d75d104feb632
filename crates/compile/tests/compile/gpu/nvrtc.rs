//! The generated source in NVIDIA's compiler, which needs no card.

use super::{Trial, cases};
use crate::cases::Family;
use codegen::nvrtc::{Form, Nvrtc};
use graph::{Binary, Builder, Type, Unary};
use hardware::{Gpu, Target};
use tensor::{DType, Result, Scalar, Tensor};

/// Nothing is run, so problems can be large enough for every tile.
const WORK: i64 = 400_000_000;

pub fn compiler() -> Nvrtc {
    Nvrtc::find().unwrap_or_else(|error| panic!("{error}"))
}

/// What keeps a kernel that compiles from running at full speed.
fn complaint(nvrtc: &Nvrtc, source: &str, gpu: &Gpu) -> Result<Option<String>> {
    let compiled = nvrtc.compile(source, gpu, Form::Cubin)?;
    let is_slow = |line: &&str| line.contains("Potential Performance Loss") || line.contains("serialized");
    Ok(match (compiled.spilled_bytes(), compiled.stack_bytes()) {
        (Some(0), Some(0)) => compiled.log.lines().find(is_slow).map(String::from),
        (Some(spilled), Some(stack)) => Some(format!("{spilled} bytes are spilled, and the stack has {stack}")),
        _ => Some(format!("the assembler gave no figures: {}", compiled.log)),
    })
}

fn check(family: Family, count: u64, attempts: u64) {
    let (nvrtc, mut failures) = (compiler(), 0);
    for trials in cases(count).map(|case| Trial::all(family, case, attempts)) {
        let batch = trials[0].batch(WORK);
        let faults = |trial: &Trial| {
            let (lowered, mut faults) = (trial.lower(&batch.graph)?, Vec::new());
            for (position, kernel) in (0..).zip(&lowered.kernels) {
                let launch = lowered.plan.launches().find(|launch| launch.kernel == position).unwrap();
                let complaint = complaint(&nvrtc, &kernel.source, &trial.gpu);
                let complaint = complaint.map_err(|error| error.within(&launch.about.title))?;
                faults.extend(complaint.map(|complaint| format!("{}: {complaint}", launch.about.title)));
            }
            Ok(faults)
        };
        failures += trials.iter().filter(|trial| !trial.passes(|| faults(trial))).count();
    }
    assert_eq!(failures, 0);
}

/// Seeded sizes seldom fill whole tiles, whose stores have no guards, or take tiles that use every register.
#[test]
#[ignore = "needs NVRTC"]
fn a_long_epilogue_fits_the_registers() -> Result<()> {
    [4096, 6304].into_iter().try_for_each(check_long_epilogue)
}

fn check_long_epilogue(rows: i64) -> Result<()> {
    let mut g = Builder::new();
    let x = g.input("x", Type::new(DType::F16, vec![rows.into(), 768_i64.into()]));
    let [weights, bias] = [768, 1].map(|count| {
        let elements = (0..count * 3072).map(|at| Scalar::Int(at as i128 % 7));
        Tensor::from_scalars(DType::F16, &[count, 3072], elements).map(|tensor| g.constant(tensor))
    });
    let product = g.matmul(x, weights?)?;
    let sum = g.binary(Binary::Add, product, bias?)?;
    let y = g.unary(Unary::Gelu, sum)?;
    g.output("y", y);
    let target = Target::Cuda(Gpu::SM90);
    let lowered = tilewright_compile::lower(tilewright_compile::optimize(g.finish(), &target, None)?, &target)?;
    assert_eq!(lowered.kernels.len(), 1);
    assert_eq!(complaint(&compiler(), &lowered.kernels[0].source, &Gpu::SM90)?, None);
    Ok(())
}

macro_rules! suites {
    ($($name:ident $family:ident $count:literal x $attempts:literal,)*) => {
        $(#[test]
        #[ignore = "needs NVRTC"]
        fn $name() {
            check(Family::$family, $count, $attempts);
        })*
    };
}

suites! {
    matmul MATMUL 10 x 1,
    conv CONV 10 x 1,
    dense_layer DENSE_LAYER 10 x 3,
    gemm GEMM 15 x 2,
    sparse_layer SPARSE_LAYER 5 x 1,
    banded_attention BANDED_ATTENTION 5 x 2,
    conv_layer CONV_LAYER 10 x 3,
    depthwise DEPTHWISE 5 x 1,
    narrow_conv NARROW_CONV 3 x 1,
    pool POOL 5 x 1,
    attention ATTENTION 10 x 1,
    heads HEADS 5 x 2,
    softmax SOFTMAX 5 x 1,
    normalize NORMALIZE 5 x 1,
    reduce REDUCE 10 x 1,
    scan SCAN 5 x 1,
    sort SORT 5 x 1,
    long LONG 7 x 1,
    gather GATHER 5 x 1,
    scatter SCATTER 5 x 1,
    pad PAD 3 x 1,
    concat CONCAT 3 x 1,
    map MAP 20 x 1,
    cast CAST 15 x 1,
    control_flow CONTROL 3 x 1,
}
