//! The CPU's kernels. Ignored tests are the suites that need more than a C compiler, or more time.

mod dots;
mod guarded;
mod large;
mod maths;

use crate::cases::{Batch, Family};
use graph::Graph;
use hardware::{Cpu, Target};
use plan::EngineFile;
use std::ops::Range;
use std::path::Path;
use tensor::DType;
use tilewright_compile::{Cache, Choices, Settings};

/// Enough for several blocks of every loop of a product.
const WORK: i64 = 40_000_000;

/// `rank` picks among the configurations of each product, from the default at 0.
fn build(graph: &Graph, cpu: Cpu, rank: u64) -> EngineFile {
    let cache = Cache::open(&Path::new(env!("CARGO_TARGET_TMPDIR")).join("kernels"), 1 << 30).unwrap();
    let choices = Choices { rank: rank as usize, ..Choices::default() };
    let settings = Settings { cache: Some(&cache), choices, ..Settings::new(Target::Cpu(cpu)) };
    let folder = tempfile::tempdir().unwrap();
    let file = tilewright_compile::build(graph.clone(), &settings, &folder.path().join("engine"));
    runtime::map_engine(&file.unwrap_or_else(|error| panic!("{}: {error}", cpu.name))).unwrap()
}

fn load(graph: &Graph, cpu: Cpu, rank: u64) -> runtime::Context {
    runtime::Engine::load(build(graph, cpu, rank), 3).unwrap().context()
}

/// Those with dot products have [tests of their own](dots).
fn plain_cpus() -> impl Iterator<Item = Cpu> {
    Cpu::ALL.iter().copied().filter(|cpu| cpu.byte_dots.is_none())
}

fn native_cpus() -> impl Iterator<Item = Cpu> {
    plain_cpus().filter(Cpu::runs_here)
}

/// Cuts the cases into batches of one float type and one rank of configuration. Most have `f32` and the default.
fn batches(family: Family, cases: Range<u64>) -> impl Iterator<Item = (Batch, u64)> {
    let (Range { start, end }, few) = (cases.clone(), (cases.end - cases.start).div_ceil(8));
    let (middle, late) = (end - 2 * few, end - few);
    let parts = [
        (DType::F32, start..middle, 0),
        (DType::F32, middle..late, 4),
        (DType::F32, late..end, 17),
        (DType::F16, end..end + few, 0),
        (DType::BF16, end + few..end + 2 * few, 1),
    ];
    parts.into_iter().map(move |(float, cases, rank)| (family.batch(float, WORK, cases), rank))
}

fn check_natively(family: Family, cases: Range<u64>) {
    for (batch, rank) in batches(family, cases) {
        for cpu in native_cpus() {
            let mut context = load(&batch.graph, cpu, rank);
            batch.check(|inputs| context.run(inputs));
        }
    }
}

macro_rules! suites {
    ($($name:ident $family:ident $count:literal,)*) => {
        $(mod $name {
            use super::*;

            #[test]
            fn native() {
                check_natively(Family::$family, 0..$count);
            }

            #[test]
            #[ignore = "needs aarch64-linux-gnu-gcc and qemu-aarch64"]
            fn neon() {
                guarded::check(Family::$family, Cpu::NEON, 0..$count);
            }

            /// AVX-512's tiles and vectors, which the C compiler splits for a CPU with narrower registers.
            #[test]
            #[ignore = "takes minutes"]
            fn wide() {
                let Cpu { vector_bytes, vector_registers, l2_bytes, .. } = Cpu::AVX512;
                let cpu = Cpu { vector_bytes, vector_registers, l2_bytes, ..Cpu::detect().unwrap() };
                guarded::check(Family::$family, cpu, 0..$count);
            }

            #[test]
            #[ignore = "takes minutes"]
            fn long() {
                native_cpus().for_each(|cpu| guarded::check(Family::$family, cpu, $count..6 * $count));
            }
        })*
    };
}

suites! {
    matmul MATMUL 20,
    conv CONV 20,
    wide_conv WIDE_CONV 12,
    quantised QUANTISED 8,
    quantised_network QUANTISED_NETWORK 4,
    block_weights BLOCK_WEIGHTS 8,
    narrow_conv NARROW_CONV 8,
    depthwise DEPTHWISE 10,
    separable SEPARABLE 8,
    thin THIN 16,
    few_rows FEW_ROWS 3,
    triangular TRIANGULAR 8,
    banded_attention BANDED_ATTENTION 4,
    heat_map HEAT_MAP 6,
    pool POOL 8,
    attention ATTENTION 8,
    softmax SOFTMAX 6,
    normalize NORMALIZE 6,
    image_norm IMAGE_NORM 6,
    long_rows LONG 8,
    reduce REDUCE 16,
    scan SCAN 6,
    sort SORT 10,
    suppress SUPPRESS 8,
    periodic PERIODIC 10,
    gather GATHER 8,
    scatter SCATTER 8,
    pad PAD 8,
    concat CONCAT 8,
    map MAP 60,
    cast CAST 40,
    network NETWORK 6,
}

/// Estimates choose the methods, so the seeded cases could stop reaching one unnoticed.
#[test]
fn the_seeded_cases_reach_every_method() {
    let cpu = native_cpus().next().unwrap();
    let families =
        [(Family::SEPARABLE, 0..8), (Family::THIN, 0..16), (Family::FEW_ROWS, 0..3), (Family::HEAT_MAP, 0..6)];
    let mut names = Vec::new();
    for (batch, rank) in families.into_iter().flat_map(|(family, cases)| batches(family, cases)) {
        let engine = build(&batch.graph, cpu, rank);
        names.extend(
            engine.plan().launches().filter_map(|launch| Some(launch.about.title.rsplit_once(' ')?.1.to_owned())),
        );
    }
    for (start, part) in [
        ("before", "_after"),
        ("before", "_l"),
        ("after", ""),
        ("dots", ""),
        ("planes", ""),
        ("transposed", ""),
        ("r", "_inplace"),
        ("", "_k"),
    ] {
        assert!(
            names.iter().any(|name| name.starts_with(start) && name.contains(part)),
            "no {start}…{part} in {names:?}"
        );
    }
}

#[test]
fn control_flow() {
    check_natively(Family::CONTROL, 0..12);
}

/// Covers the instruction sets that this machine can compile for but not run.
#[test]
fn every_instruction_set_compiles() {
    for cpu in plain_cpus().filter(|cpu| cpu.family == std::env::consts::ARCH && !cpu.runs_here()) {
        for family in Family::ALL {
            let engine = build(&family.batch(DType::F32, WORK, 0..1).graph, cpu, 0);
            assert_eq!(engine.code()[0].arch, cpu.name);
        }
    }
}
