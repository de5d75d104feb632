//! The seeded cases in the simulator.

use super::{Trial, cases, with_titles};
use crate::cases::Family;
use hardware::Gpu;
use tensor::{DType, Result, Tensor};
use tilewright_compile::Lowered;

/// Enough for several tiles, and for more steps than stages.
const WORK: i64 = 50_000_000;

pub fn simulate(lowered: &Lowered, gpu: &Gpu, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let kernels: Vec<_> = lowered.kernels.iter().map(|kernel| &kernel.ir).collect();
    simulator::run(&lowered.plan, &kernels, &lowered.packed_weights()?, inputs, gpu.into())
}

/// Each of the `words` must be in some kernel's title, which shows that the cases reach what they are for.
fn check(family: Family, count: u64, attempts: u64, words: &[&str]) {
    let (mut failures, mut titles) = (0, String::new());
    for trials in cases(count).map(|case| Trial::all(family, case, attempts)) {
        let batch = trials[0].batch(WORK);
        let mut faults = |trial: &Trial| {
            let lowered = trial.lower(&batch.graph)?;
            titles.extend(lowered.plan.launches().flat_map(|launch| [&launch.about.title, "\n"]));
            Ok(with_titles(batch.faults(|inputs| simulate(&lowered, &trial.gpu, inputs)), &lowered.plan))
        };
        failures += trials.iter().filter(|trial| !trial.passes(|| faults(trial))).count();
    }
    assert_eq!(failures, 0);
    let missing: Vec<_> = words.iter().filter(|word| cases(count) == (0..count) && !titles.contains(**word)).collect();
    assert!(missing.is_empty(), "no kernel has {missing:?}:\n{titles}");
}

macro_rules! suites {
    ($($name:ident $family:ident $count:literal x $attempts:literal $($word:literal)*,)*) => {
        $(#[test]
        fn $name() {
            check(Family::$family, $count, $attempts, &[$($word),*]);
        })*
    };
}

suites! {
    matmul MATMUL 45 x 2,
    conv CONV 45 x 2,
    dense_layer DENSE_LAYER 10 x 6,
    gemm GEMM 25 x 4 "_pack" "_stream" "_tma" "_k16" "a8rt" "b8rt" "i8" "f8e" "f64",
    quantised QUANTISED 12 x 2 "u8" "i8" "wgmma_",
    quantised_network QUANTISED_NETWORK 6 x 2 "u8",
    block_weights BLOCK_WEIGHTS 10 x 1,
    decoding DECODING 3 x 1,
    sparse_layer SPARSE_LAYER 8 x 4 "sparse_",
    banded_attention BANDED_ATTENTION 10 x 3 "banded" "wgmma_" "fma_",
    conv_layer CONV_LAYER 15 x 6,
    depthwise DEPTHWISE 15 x 2,
    pool POOL 15 x 2,
    attention ATTENTION 30 x 2,
    heads HEADS 10 x 4 "fma_",
    wide_heads WIDE_HEADS 10 x 1 "softmax" "attention",
    softmax SOFTMAX 15 x 1,
    normalize NORMALIZE 15 x 1,
    image_norm IMAGE_NORM 4 x 1 "sum",
    narrow_conv NARROW_CONV 6 x 1 "grouped",
    reduce REDUCE 30 x 1,
    scan SCAN 15 x 1,
    sort SORT 15 x 1,
    suppress SUPPRESS 8 x 1,
    long LONG 21 x 1,
    gather GATHER 15 x 1,
    scatter SCATTER 15 x 1,
    pad PAD 15 x 1,
    concat CONCAT 15 x 1,
    map MAP 60 x 1,
    cast CAST 45 x 1,
    control_flow CONTROL 15 x 1,
    network NETWORK 5 x 2,
}

#[test]
fn a_scatter_of_no_updates_copies_its_data() -> Result<()> {
    let mut g = graph::Builder::new();
    let inputs = [Tensor::new(&[2], vec![3_i64, 4])?, Tensor::new(&[0], Vec::<i64>::new())?];
    let [data, empty] =
        [2_i64, 0].map(|size| g.input(&format!("x{size}"), graph::Type::new(DType::I64, &[size.into()][..])));
    let result = g.scatter(data, empty, &[empty], None, |_| vec![graph::Coordinate::Loaded])?;
    g.output("y", result);
    let lowered = tilewright_compile::lower(g.finish(), &hardware::Target::Cuda(Gpu::SM90))?;
    assert_eq!(simulate(&lowered, &Gpu::SM90, &inputs)?, inputs[..1]);
    Ok(())
}
