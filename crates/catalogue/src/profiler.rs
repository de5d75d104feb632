//! Takes problems through building, checking and timing.
//!
//! Preparing and building use all threads, and never overlap a timing.

use crate::data::Distribution;
use crate::entries::{Demands, Entry, OWN, Selection, build};
use crate::instance::Instance;
use crate::problem::Problem;
use crate::reference::{Coverage, Reference};
use crate::report::{Outcome, Report, Row};
use crate::timing::{Summit, Timer};
use codegen::in_parallel;
use compile::{Choices, Lowered, Settings};
use hardware::Gpu;
use plan::EngineFile;
use runtime::{Engine, Repeater};
use std::time::Duration;
use tensor::{Error, ErrorKind, Result, Tensor};

/// Problems are prepared together, and kernels loaded together, up to about so much memory.
const BYTES_AT_ONCE: f64 = (2_u64 << 30) as f64;
const KERNELS_AT_ONCE: usize = 16;
/// How long a library's threads may stay busy after its last call. OpenBLAS's spin for 2²⁸ cycles.
const SPINNING: Duration = Duration::from_millis(150);

pub type Simulator = fn(&Lowered, &[Tensor], &Gpu) -> Result<Vec<Tensor>>;

#[derive(Clone, Copy)]
pub enum Action<'a> {
    /// It needs neither the device nor its compiler.
    List,
    Simulate(Simulator),
    Run {
        load: &'a (dyn Fn(EngineFile) -> Result<Engine> + Sync),
        timer: Option<Timer>,
    },
}

pub struct Profiler<'a> {
    /// Its jobs are also the threads that run. Each library of its choices gets a row of its own.
    pub settings: Settings<'a>,
    pub selection: Selection,
    pub distribution: Distribution,
    pub seed: u64,
    pub coverage: Option<Coverage>,
    pub action: Action<'a>,
}

struct Prepared {
    instance: Instance,
    reference: Option<Reference>,
    entries: Vec<Entry>,
    /// That of the first entry, which is built beside other problems' first ones.
    engine: Option<EngineFile>,
}

/// One entry on its way to a row.
struct Attempt {
    row: Row,
    repeater: Option<(Engine, Repeater)>,
    /// Only wrong ones are kept.
    results: Vec<Tensor>,
}

impl Profiler<'_> {
    /// Gives `deliver` each problem's report, in order. What the machine lacks is an error; a kernel's failure is a row.
    pub fn run<E: From<Error>>(
        &self,
        mut problems: &[Problem],
        mut deliver: impl FnMut(Report) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut summit = Summit::default();
        while !problems.is_empty() {
            let mut bytes = 0.0;
            let fit = |problem: &&Problem| {
                bytes += problem.operand_bytes();
                bytes <= BYTES_AT_ONCE
            };
            let together;
            (together, problems) =
                problems.split_at(problems.iter().take(2 * self.settings.jobs).take_while(fit).count().max(1));
            let prepared = in_parallel(together, self.settings.jobs, |problem| unless_lacking(self.prepare(problem)))?;
            for (problem, prepared) in together.iter().zip(prepared) {
                let (problem, rows, evidence) = (problem.clone(), Vec::new(), Vec::new());
                let mut report = Report { problem, flops: 0.0, bytes: 0.0, device: None, peak: None, rows, evidence };
                match prepared {
                    Ok(prepared) => self
                        .profile(prepared, &mut report, &mut summit)
                        .map_err(|error| error.within(report.problem.to_string()))?,
                    Err(error) => report.rows.push(unprepared(&error)),
                }
                deliver(report)?;
            }
        }
        Ok(())
    }

    fn prepare(&self, problem: &Problem) -> Result<Prepared> {
        let instance = Instance::new(problem, &self.settings.target, self.distribution, self.seed)?;
        let own = Choices { libraries: Default::default(), ..self.settings.choices.clone() };
        let mut entries = instance.entries(&self.selection, &own)?;
        entries.extend(instance.library_entries(&self.settings.choices, matches!(self.action, Action::Run { .. }))?);
        let first = entries.first().and_then(|entry| entry.choices.as_ref().ok());
        let coverage = self.coverage.filter(|_| !matches!(self.action, Action::List));
        let reference = coverage.map(|coverage| Reference::new(&instance, coverage, self.seed, self.settings.jobs));
        // A failure comes up again, and is reported, with the entry's row.
        let engine = first
            .filter(|_| matches!(self.action, Action::Run { .. }))
            .and_then(|first| self.build(&instance, first).ok());
        Ok(Prepared { reference: reference.transpose()?, instance, entries, engine })
    }

    fn build(&self, instance: &Instance, choices: &Choices) -> Result<EngineFile> {
        build(&instance.graph, &Settings { target: instance.target, choices: choices.clone(), ..self.settings.clone() })
    }

    /// The first entry that runs stays loaded, and takes turns with each group of the others.
    fn profile(&self, mut prepared: Prepared, report: &mut Report, summit: &mut Summit) -> Result<()> {
        (report.flops, report.bytes) = (prepared.instance.flops(), prepared.instance.bytes());
        let timer = if let Action::Run { timer, .. } = self.action { timer } else { None };
        let each = report.bytes + timer.and_then(Timer::rotated_bytes).unwrap_or(0) as f64;
        let (mut first_engine, mut attempts) = (prepared.engine.take(), Vec::<Attempt>::new());
        for entries in prepared.entries.chunks(((BYTES_AT_ONCE / each) as usize).clamp(2, KERNELS_AT_ONCE)) {
            for mut attempt in self.attempt_all(&prepared, entries, first_engine.take())? {
                let results = std::mem::take(&mut attempt.results);
                if let Some(reference) =
                    prepared.reference.as_ref().filter(|_| report.evidence.is_empty() && !results.is_empty())
                {
                    let results = results.into_iter().enumerate().map(|(at, result)| (format!("result_{at}"), result));
                    report.evidence =
                        [prepared.instance.operands.clone(), reference.tensors()?, results.collect()].concat();
                }
                attempts.push(attempt);
            }
            let loaded = attempts.iter_mut().filter_map(|attempt| Some((&mut attempt.row, attempt.repeater.as_mut()?)));
            let (rows, (engines, mut repeaters)): (Vec<_>, (Vec<_>, Vec<_>)) =
                loaded.map(|(row, (engine, repeater))| (row, (&*engine, repeater))).unzip();
            let Some(&engine) = engines.first() else { continue };
            report.device = Some(engine.device_name());
            if let Some(timer) = timer {
                if report.peak.is_none() {
                    report.peak = Some(summit.measure(engine, &prepared.instance)?);
                }
                let has_rival_threads = engine.threads() > 1 && rows.iter().any(|row| !row.is_own());
                let pause = if has_rival_threads { SPINNING } else { Duration::ZERO };
                for (row, time) in rows.into_iter().zip(timer.in_turns(&mut repeaters, pause)?) {
                    row.time.get_or_insert(time);
                }
            }
            attempts
                .iter_mut()
                .filter(|attempt| attempt.repeater.is_some())
                .skip(1)
                .for_each(|attempt| attempt.repeater = None);
        }
        report.rows = attempts.into_iter().map(|attempt| attempt.row).collect();
        Ok(())
    }

    fn attempt_all(
        &self,
        prepared: &Prepared,
        entries: &[Entry],
        first_engine: Option<EngineFile>,
    ) -> Result<Vec<Attempt>> {
        let (instance, jobs) = (&prepared.instance, self.settings.jobs);
        let Action::Run { load, timer } = self.action else {
            return in_parallel(entries, jobs, |entry| {
                Attempt::of(entry, |choices| self.lower(prepared, entry, choices))
            });
        };
        let build = |entry: &Entry| Ok(entry.choices.as_ref().ok().map(|choices| self.build(instance, choices)));
        let others = in_parallel(&entries[usize::from(first_engine.is_some())..], jobs, build)?;
        let run = |entry: &Entry, file: Result<EngineFile>| {
            let engine = load(file?)?;
            let demands = Demands::of(engine.plan(), engine.file().weights().len(), engine.threads())?;
            let mut repeater = Repeater::new(&engine, &instance.inputs(), timer.and_then(Timer::rotated_bytes))?;
            let attempt = Attempt::checked(entry, demands, prepared.reference.as_ref(), || repeater.outputs())?;
            Ok(Attempt { repeater: Some((engine, repeater)), ..attempt })
        };
        let files = first_engine.map(|file| Some(Ok(file))).into_iter().chain(others);
        let attempt = |(entry, file): (&Entry, Option<_>)| {
            Attempt::of(entry, |_| run(entry, file.expect("an entry with choices was built")))
        };
        entries.iter().zip(files).map(attempt).collect()
    }

    fn lower(
        &self,
        Prepared { instance, reference, .. }: &Prepared,
        entry: &Entry,
        choices: &Choices,
    ) -> Result<Attempt> {
        let lowered = instance.lower(choices)?;
        let demands = Demands::of(&lowered.plan, lowered.weight_bytes as usize, self.settings.jobs)?;
        if let (Action::Simulate(simulate), Some(gpu)) = (self.action, instance.target.gpu()) {
            let results = simulate(&lowered, &instance.inputs(), gpu)?;
            return Attempt::checked(entry, demands, reference.as_ref(), || Ok(results));
        }
        Ok(Row { demands: Some(demands), ..Row::new(entry, Outcome::Listed) }.into())
    }
}

impl From<Row> for Attempt {
    fn from(row: Row) -> Self {
        Self { row, repeater: None, results: Vec::new() }
    }
}

impl Attempt {
    fn of(entry: &Entry, attempt: impl FnOnce(&Choices) -> Result<Self>) -> Result<Self> {
        Ok(match &entry.choices {
            Ok(choices) => unless_lacking(attempt(choices))
                .map_err(|error| error.within(format!("kernel {}", entry.name)))?
                .unwrap_or_else(|error| Row::new(entry, outcome_of(&error)).into()),
            Err(reason) => Row::new(entry, Outcome::Refused(reason.clone())).into(),
        })
    }

    fn checked(
        entry: &Entry,
        demands: Demands,
        reference: Option<&Reference>,
        results: impl FnOnce() -> Result<Vec<Tensor>>,
    ) -> Result<Self> {
        let results = if reference.is_some() { results()? } else { Vec::new() };
        let outcome = reference.map_or(Outcome::Ran, |reference| Outcome::Checked(reference.check(&results)));
        let results = if outcome.is_failure() { results } else { Vec::new() };
        Ok(Self { row: Row { demands: Some(demands), ..Row::new(entry, outcome) }, repeater: None, results })
    }
}

/// The outer error is what the machine lacks, which other kernels would meet too.
fn unless_lacking<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Environment => Err(error),
        other => Ok(other),
    }
}

fn outcome_of(error: &Error) -> Outcome {
    match error.kind() {
        ErrorKind::Unsupported => Outcome::Refused(error.message().into()),
        _ => Outcome::Broke(error.places().chain([error.message()]).collect::<Vec<_>>().join(": ")),
    }
}

/// The row of a problem that has no kernel.
fn unprepared(error: &Error) -> Row {
    let outcome =
        if error.kind() == ErrorKind::Invalid { Outcome::Refused(error.message().into()) } else { outcome_of(error) };
    Row { provider: OWN.into(), kernel: String::new(), cycles: None, demands: None, outcome, time: None }
}
