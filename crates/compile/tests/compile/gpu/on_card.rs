//! The seeded cases on a card: its own architecture's kernels, and the portable ones through PTX.
//!
//! A kernel that traps or hangs spoils its whole process. So copies of this program share the cases out, and each one
//! that stops is replaced by another that goes on after the case that stopped it.

use super::{Trial, cases, run_twice, with_titles};
use crate::cases::{Batch, Family};
use hardware::{Gpu, Target};
use runtime::cuda::Card;
use std::process::{Command, exit};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;
use tensor::Result;
use tilewright_compile::Settings;

/// `FIRST/STEP` in a copy: the positions of its trials.
const SHARE: &str = "TILEWRIGHT_CARD_SHARE";
const STARTED: &str = "started trial ";
const PATIENCE: Duration = Duration::from_secs(40);
const WORK: i64 = 400_000_000;

/// Each family, with how many cases it has and how many attempts each of them gets.
const SUITES: &[(Family, u64, u64)] = &[
    (Family::DENSE_LAYER, 10, 3),
    (Family::GEMM, 45, 4),
    (Family::QUANTISED, 15, 2),
    (Family::QUANTISED_NETWORK, 10, 2),
    (Family::BLOCK_WEIGHTS, 15, 1),
    (Family::DECODING, 5, 1),
    (Family::SPARSE_LAYER, 15, 2),
    (Family::BANDED_ATTENTION, 15, 3),
    (Family::CONV_LAYER, 15, 3),
    (Family::HEADS, 10, 2),
    (Family::NETWORK, 2, 1),
    (Family::MATMUL, 15, 1),
    (Family::CONV, 15, 1),
    (Family::ATTENTION, 10, 1),
    (Family::WIDE_HEADS, 6, 1),
    (Family::DEPTHWISE, 5, 1),
    (Family::POOL, 5, 1),
    (Family::SOFTMAX, 5, 1),
    (Family::NORMALIZE, 5, 1),
    (Family::IMAGE_NORM, 5, 1),
    (Family::NARROW_CONV, 8, 1),
    (Family::REDUCE, 10, 1),
    (Family::SCAN, 5, 1),
    (Family::SORT, 5, 1),
    (Family::SUPPRESS, 5, 1),
    (Family::LONG, 7, 1),
    (Family::GATHER, 5, 1),
    (Family::SCATTER, 5, 1),
    (Family::PAD, 4, 1),
    (Family::CONCAT, 4, 1),
    (Family::MAP, 25, 1),
    (Family::CAST, 20, 1),
    (Family::CONTROL, 5, 1),
];

/// Those of one case stand together, each with the case's number among all.
fn trials(card: &Gpu) -> Vec<(usize, Trial)> {
    let of_suite = |&(family, count, attempts)| cases(count).map(move |case| Trial::all(family, case, attempts));
    let numbered = SUITES.iter().flat_map(of_suite).enumerate();
    let all = numbered.flat_map(|(number, trials)| trials.into_iter().map(move |trial| (number, trial)));
    all.filter(|(_, trial)| card.is_hopper() || !trial.gpu.is_hopper()).collect()
}

fn faults(trial: &Trial, batch: &Batch, card: &Gpu) -> Result<Vec<String>> {
    let mut settings = Settings::new(Target::Cuda(trial.gpu));
    (settings.ptx, settings.choices, settings.jobs) = (trial.gpu.name != card.name, trial.choices(&batch.graph)?, 1);
    let folder = tempfile::tempdir().unwrap();
    let file = tilewright_compile::build(batch.graph.clone(), &settings, &folder.path().join("engine"))?;
    let engine = runtime::Engine::load(runtime::map_engine(&file)?, 1)?;
    let mut context = engine.context();
    let faults = batch.faults(|inputs| run_twice(&mut context, inputs));
    Ok(with_titles(faults, engine.plan()))
}

/// Runs the trials from `first` on whose case is a multiple of `step` after its own, until one fails.
fn run_share(card: &Gpu, first: usize, step: usize) {
    let (heartbeat, beats) = channel();
    std::thread::spawn(move || {
        if std::iter::repeat_with(|| beats.recv_timeout(PATIENCE)).find_map(Result::err)
            == Some(RecvTimeoutError::Timeout)
        {
            println!("no result after {PATIENCE:?}");
            exit(1);
        }
    });
    let (trials, mut known) = (trials(card), None);
    for (position, (number, trial)) in trials.iter().enumerate().skip(first) {
        if number % step == trials[first].0 % step {
            heartbeat.send(()).unwrap();
            println!("\n{STARTED}{position}");
            known.take_if(|(earlier, _)| earlier != number);
            let (_, batch) = known.get_or_insert_with(|| (*number, trial.batch(WORK)));
            if !trial.passes(|| faults(trial, batch, card)) {
                exit(1);
            }
        }
    }
}

/// Has copies of this program run one share. Gives a report of each trial that failed.
fn supervise(trials: &[(usize, Trial)], share: usize, step: usize) -> Vec<String> {
    let (mut reports, mut next) = (Vec::new(), 0);
    while let Some(first) = (next..trials.len()).find(|&position| trials[position].0 % step == share) {
        let mut copy = Command::new(std::env::current_exe().unwrap());
        copy.args(["--ignored", "--exact", "--nocapture", "gpu::on_card::seeded_cases"]);
        let output = copy.env(SHARE, format!("{first}/{step}")).output().unwrap();
        let [printed, log] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        let last = printed.rsplit_once(STARTED).and_then(|(_, last)| last.split_once('\n'));
        let (position, report) = last.unwrap_or_else(|| panic!("a copy ran nothing: {printed}{log}"));
        if output.status.success() {
            break;
        }
        next = position.parse::<usize>().unwrap() + 1;
        reports.push(format!("{}, {}\n{report}{log}", trials[next - 1].1, output.status));
    }
    reports
}

#[test]
#[ignore = "needs an NVIDIA card and NVRTC"]
fn seeded_cases() {
    let card = Card::open(0).and_then(Card::architecture).unwrap_or_else(|error| panic!("{error}"));
    if let Some((first, step)) = std::env::var(SHARE).unwrap_or_default().split_once('/') {
        return run_share(&card, first.parse().unwrap(), step.parse().unwrap());
    }
    let (trials, step) = (&trials(&card), hardware::available_threads());
    let reports: Vec<_> = std::thread::scope(|scope| {
        let shares: Vec<_> = (0..step).map(|share| scope.spawn(move || supervise(trials, share, step))).collect();
        shares.into_iter().flat_map(|share| share.join().unwrap()).collect()
    });
    println!("{}{} of {} trials failed", reports.concat(), reports.len(), trials.len());
    assert!(reports.is_empty());
}
