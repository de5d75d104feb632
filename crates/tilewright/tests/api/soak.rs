//! Memory over a long life.

use crate::{DIGITS, options};
use tilewright::{Engine, Tensor};

const THREADS: u64 = 4;
const RUNS: u64 = 100_000;
const MOST_GROWTH_KIB: usize = 512;

fn resident_kib() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
#[ignore = "needs the process to itself"]
fn runs_at_changing_shapes_leave_memory_flat() {
    let cache = tempfile::tempdir().unwrap();
    let engine = &Engine::compile(format!("{DIGITS}/model.onnx"), &options(cache.path())).unwrap();
    let run = |batch: usize| {
        let image = Tensor::new(&[batch, 1, 8, 8], vec![0.5_f32; batch * 64]).unwrap();
        engine.run(&[("image", image)]).unwrap()[0].elements::<f32>().unwrap().to_vec()
    };
    let expected = &run(1);
    let resident_after = |runs: u64| {
        std::thread::scope(|scope| {
            for seed in 0..THREADS {
                scope.spawn(move || {
                    let mut random = fastrand::Rng::with_seed(runs + seed);
                    for _ in 0..runs / THREADS {
                        let scores = run(random.usize(1..=24));
                        assert!(scores.iter().zip(expected.iter().cycle()).all(|(a, b)| (a - b).abs() < 1e-5));
                    }
                });
            }
        });
        resident_kib()
    };
    // The first reading pages in code of its own, which only the second one counts.
    resident_after(RUNS / 20);
    let (warm, late) = (resident_after(RUNS / 20), resident_after(RUNS));
    println!("{warm} KiB when warm, and {late} KiB after {RUNS} more runs");
    assert!(late <= warm + MOST_GROWTH_KIB);
}
