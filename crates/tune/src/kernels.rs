//! Times other configurations of a model's kernels, round by round.

use crate::building::{build, build_side_by_side};
use crate::machines::Setback;
use crate::records::Record;
use crate::search::{Picks, Problem, Search};
use crate::session::Session;
use crate::trial::Trial;
use compile::{Choices, Progress, Purpose};
use library::Decision;
use plan::EngineFile;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use tensor::{Result, Tensor};

/// The compiler jobs that one trial's build keeps busy.
const JOBS_FOR_EACH_TRIAL: usize = 3;
/// A trial is timed for this share of what it took to build, since a noisy timing wastes the build.
const TIMING_SHARE: f64 = 0.3;
/// The rounds that are kept for confirming the last finds, and for the check of the whole.
const CLOSING_ROUNDS: u32 = 2;
/// The rest of the budget goes to timing the best candidates again.
const EXPLORING_SHARE: f64 = 0.7;

/// Adds what it finds to the records as it goes, so an interrupted session loses only its last round.
pub(crate) fn tune_kernels(session: &Session) -> Result<()> {
    let (start, settings) = (Instant::now(), session.settings);
    let report = || {
        let [done, total] = [start.elapsed().min(session.budget), session.budget].map(|time| time.as_millis() as usize);
        (settings.report)(Progress::partway("tuning", done, total));
    };
    report();
    // Where kernels overlap, a kernel's time would include its company's.
    let alone = Choices { purpose: Purpose::TimingKernels, ..settings.choices.clone() };
    let (file, decisions) = build(session.graph, settings, alone)?;
    let mut tuner = Tuner::new(session, file, decisions)?;
    let mut round = Duration::ZERO;
    while start.elapsed() + round < session.budget {
        report();
        let closing = (round * (1 + CLOSING_ROUNDS)).max(session.budget.mul_f64(1.0 - EXPLORING_SHARE));
        let (began, explores) = (Instant::now(), start.elapsed() + closing < session.budget);
        let machines = session.machines.left().count();
        let proposals = tuner.search.propose((settings.jobs / JOBS_FOR_EACH_TRIAL).max(machines), explores);
        if proposals.is_empty() {
            break;
        }
        let files = tuner.build_all(&proposals, &Purpose::TimingKernels)?;
        let span = began.elapsed().mul_f64(TIMING_SHARE / files.len().div_ceil(machines) as f64);
        for (trial, ratios) in tuner.time_all(files, span, &|| start.elapsed() > session.budget)? {
            tuner.search.learn(&proposals[trial], &ratios);
        }
        tuner.record(tuner.search.winners())?;
        round = began.elapsed();
    }
    tuner.keep_only_if_faster(round.min(session.budget.saturating_sub(start.elapsed())))
}

struct Tuner<'a> {
    session: &'a Session<'a>,
    decisions: Vec<Decision>,
    search: Search,
    /// The engine that each trial is timed beside, and its copy on each machine that has needed one.
    baseline: EngineFile,
    baselines: Vec<Mutex<Option<Trial>>>,
    /// Its name in the records.
    device: String,
    feed: Vec<(String, Tensor)>,
    expected: Vec<Tensor>,
    /// What the records say now.
    recorded: Picks,
}

impl<'a> Tuner<'a> {
    fn new(session: &'a Session<'a>, file: EngineFile, decisions: Vec<Decision>) -> Result<Self> {
        let mut feed: Vec<_> = session.examples.clone().into_iter().collect();
        crate::make_up_missing(&file, &mut feed)?;
        let mut baselines = Vec::from_iter((0..session.machines.count()).map(|_| Mutex::default()));
        let (expected, seconds, device) = session.machines.on_one(|machine| {
            let mut trial = Trial::new(session.machines.load(machine, file.clone())?, &decisions);
            let expected = trial.outputs(&feed).map_err(|error| error.within("tuning"))?;
            let found = (expected, trial.seconds(&feed)?, trial.engine.device_name());
            baselines[machine] = Some(trial).into();
            Ok(found)
        })??;
        let recorded: Picks = decisions.iter().map(|decision| session.settings.choices.pick(decision)).collect();
        let problems = decisions.iter().cloned().zip(&recorded).zip(seconds);
        let search =
            Search::new(problems.map(|((decision, &start), time)| Problem::new(decision, start, time)).collect());
        Ok(Self { session, decisions, search, baseline: file, baselines, device, feed, expected, recorded })
    }

    fn build_all(&self, proposals: &[Picks], purpose: &Purpose) -> Result<Vec<EngineFile>> {
        let Session { graph, settings, .. } = *self.session;
        let choices_of = |picks: &Picks| {
            let named = self.decisions.iter().zip(picks);
            let named =
                named.map(|(decision, &pick)| (decision.problem.clone(), decision.candidates[pick].name.clone()));
            let mut choices = Choices { purpose: purpose.clone(), ..settings.choices.clone() };
            choices.configurations.extend(named);
            choices
        };
        let built = build_side_by_side(graph, settings, proposals.iter().map(choices_of), compile::build_deciding)?;
        Ok(built.into_iter().map(|(file, _)| file).collect())
    }

    fn load(&self, machine: usize, file: &EngineFile) -> Result<Trial> {
        Ok(Trial::new(self.session.machines.load(machine, file.clone())?, &self.decisions))
    }

    /// Loads a trial, and refuses one that gives another answer.
    fn checked(&self, machine: usize, file: &EngineFile) -> Result<Trial> {
        let mut trial = self.load(machine, file)?;
        self.session.check(&mut trial, &self.feed, &self.expected).map(|()| trial)
    }

    /// Each machine takes the next trial when it is free. Gives the ratios of those that were timed, by their positions.
    fn time_all(
        &self,
        files: Vec<EngineFile>,
        span: Duration,
        is_late: &(dyn Fn() -> bool + Sync),
    ) -> Result<Vec<(usize, Vec<f64>)>> {
        let (machines, waiting) = (self.session.machines, Mutex::new(Vec::from_iter((0..files.len()).rev())));
        let waiting = || waiting.lock().expect("timing does not panic");
        let next = || waiting().pop().filter(|_| !is_late());
        let work = |machine: usize| -> Result<Vec<_>> {
            let mut timed = Vec::new();
            while let Some(trial) = next() {
                match machines.judge(machine, self.time(machine, &files[trial], span))? {
                    Ok(ratios) => timed.push((trial, ratios)),
                    Err(Setback::Crashed(crash)) => machines.warn("tuning passes over a candidate", &crash),
                    Err(Setback::Lost) => {
                        waiting().push(trial);
                        break;
                    }
                }
            }
            Ok(timed)
        };
        let mut timed = Vec::new();
        // The others may have stopped by the time that a machine is lost.
        while !waiting().is_empty() {
            let parts = std::thread::scope(|scope| {
                let threads: Vec<_> = machines.left().map(|machine| scope.spawn(move || work(machine))).collect();
                threads
                    .into_iter()
                    .map(|thread| thread.join().expect("timing does not panic"))
                    .collect::<Result<Vec<_>>>()
            })?;
            timed.extend(parts.into_iter().flatten());
        }
        Ok(timed)
    }

    /// After a failure the machine has no baseline, since that may be what has crashed.
    fn time(&self, machine: usize, file: &EngineFile, span: Duration) -> Result<Vec<f64>> {
        let mut kept = self.baselines[machine].lock().expect("timing does not panic");
        let mut baseline = kept.take().map_or_else(|| self.load(machine, &self.baseline), Ok)?;
        let ratios = self.checked(machine, file)?.ratios(&mut baseline, &self.feed, span)?;
        *kept = Some(baseline);
        Ok(ratios)
    }

    fn record(&mut self, picks: Picks) -> Result<()> {
        let changed = self.search.problems.iter().zip(&picks).zip(&self.recorded).filter(|((_, new), old)| new != old);
        let record = |((problem, &pick), _): ((&Problem, &usize), _)| Record {
            problem: problem.decision.problem.clone(),
            configuration: problem.decision.candidates[pick].name.clone(),
            microseconds: 1e6 * problem.seconds * if pick == problem.start { 1.0 } else { problem.winner().1 },
        };
        let records: Vec<_> = changed.map(record).collect();
        self.session.records.append(&records, &self.device)?;
        self.recorded = picks;
        Ok(())
    }

    /// Kernels that are each faster may still be slower together.
    fn keep_only_if_faster(&mut self, span: Duration) -> Result<()> {
        let starts: Picks = self.search.problems.iter().map(|problem| problem.start).collect();
        if self.recorded == starts {
            return Ok(());
        }
        let (files, machines) =
            (self.build_all(&[self.recorded.clone(), starts.clone()], &Purpose::Use)?, self.session.machines);
        let ratio = machines.on_one(|machine| {
            let (mut tuned, mut untuned) = (self.checked(machine, &files[0])?, self.checked(machine, &files[1])?);
            tuned.whole_ratio(&mut untuned, &self.feed, span)
        })?;
        let ratio = ratio.inspect_err(|crash| machines.warn("tuning leaves the kernels as they were", crash));
        let is_faster = ratio.is_ok_and(|ratio| ratio < 1.0);
        if is_faster { Ok(()) } else { self.record(starts) }
    }
}
