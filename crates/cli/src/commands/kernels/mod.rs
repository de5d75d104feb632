//! `tilewright kernels`

mod formats;
mod problems;
mod records;

use crate::options::{self, Shared};
use crate::{Failure, Outcome, files, text};
use catalogue::{Action, Coverage, Distribution, Problem, Profiler, Report, Selection, Timer};
use compile::{Choices, Progress, Settings};
use formats::Format;
use records::Record;
use serde_json::json;
use std::path::PathBuf;
use std::time::Duration;
use tensor::Error;
use tilewright::Options;
use tilewright::compiler::{Goal, open_cache};

/// The shared options that mean something without a model.
const SHARED: [&str; 10] =
    ["libraries", "offload", "target", "device", "arch", "threads", "cache_dir", "cache_limit", "verbose", "quiet"];

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Verify {
    /// All of a small result, and a seeded sample of a large one
    Sample,
    All,
    No,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Buffers {
    /// Every run takes the same memory
    Warm,
    /// Runs go round copies that fill 256 MiB, so that no cache holds them
    Rotated,
}

#[derive(clap::Args)]
#[command(subcommand_value_name = "OPERATION", subcommand_help_heading = "Operations", disable_help_subcommand = true)]
pub struct Args {
    #[command(subcommand)]
    operation: Option<problems::Named>,
    #[command(flatten)]
    profiling: Profiling,
    #[command(flatten)]
    shared: WithoutModel,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The profiler")]
struct Profiling {
    /// Take problems from a file, with an operation and its arguments on each line
    #[arg(long, global = true, value_name = "FILE")]
    problems: Option<PathBuf>,
    /// List the kernels, without compiling or running them
    #[arg(long, global = true)]
    list: bool,
    /// Take the kernels with these names, in which * and ? are wildcards [default: the best estimate]
    #[arg(long, global = true, value_name = "NAMES", value_delimiter = ',')]
    kernels: Vec<String>,
    /// Take every kernel
    #[arg(long, global = true)]
    all: bool,
    /// Take the N kernels with the best estimates
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    best: Option<u32>,
    /// uniform[:MIN:MAX], normal[:MEAN:DEVIATION] or integers[:MIN:MAX]
    #[arg(long, global = true, default_value_t)]
    distribution: Distribution,
    /// Decides the operands and the sample
    #[arg(long, global = true, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Which elements are compared with the reference
    #[arg(long, global = true, value_enum, default_value = "sample")]
    verify: Verify,
    /// Write the tensors of each problem that a kernel gets wrong into a folder within this one
    #[arg(long, global = true, value_name = "DIR")]
    save_failures: Option<PathBuf>,
    /// How long each kernel is timed; 0 only verifies
    #[arg(long, global = true, value_name = "SECONDS", value_parser = options::seconds, default_value = "0.1")]
    time: Duration,
    /// Where the timed runs find their operands
    #[arg(long, global = true, value_enum, default_value = "warm")]
    buffers: Buffers,
    /// How the results are printed; CSV comes line by line
    #[arg(long, global = true, value_enum, default_value = "table")]
    format: Format,
    /// The same as `--format json`
    #[arg(long, global = true)]
    json: bool,
    /// Run CUDA kernels in the simulator
    #[cfg(feature = "simulator")]
    #[arg(long, global = true)]
    simulate: bool,
}

/// [`Shared`] with only [`SHARED`] on show, and taken after the operation too.
struct WithoutModel {
    shared: Shared,
    /// An option that was given, and is for models.
    misplaced: Option<String>,
}

fn shared_options() -> Vec<clap::Arg> {
    <Shared as clap::Args>::augment_args(clap::Command::new("")).get_arguments().cloned().collect()
}

fn is_for_models(option: &clap::Arg) -> bool {
    !SHARED.contains(&option.get_id().as_str())
}

impl clap::Args for WithoutModel {
    fn augment_args(command: clap::Command) -> clap::Command {
        command
            .args(shared_options().into_iter().map(|option| option.clone().hide(is_for_models(&option)).global(true)))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for WithoutModel {
    fn from_arg_matches(matches: &clap::ArgMatches) -> Result<Self, clap::Error> {
        let is_given = |option: &clap::Arg| {
            matches.value_source(option.get_id().as_str()) == Some(clap::parser::ValueSource::CommandLine)
        };
        let misplaced = shared_options().into_iter().filter(is_for_models).find(is_given);
        let misplaced = misplaced.and_then(|option| option.get_long().map(String::from));
        Ok(Self { shared: Shared::from_arg_matches(matches)?, misplaced })
    }

    fn update_from_arg_matches(&mut self, matches: &clap::ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

impl Profiling {
    fn format(&self) -> Format {
        if self.json { Format::Json } else { self.format }
    }

    fn selection(&self) -> Selection {
        let takes_all = self.all || self.list || !self.kernels.is_empty();
        Selection {
            patterns: if self.kernels.is_empty() { vec!["*".into()] } else { self.kernels.clone() },
            most: self.best.map_or(if takes_all { usize::MAX } else { 1 }, |best| best as usize),
        }
    }

    /// The action that needs no device, if one is asked for.
    fn dry_action(&self) -> Option<Action<'static>> {
        #[cfg(feature = "simulator")]
        if self.simulate {
            return Some(Action::Simulate(super::simulate::run_lowered));
        }
        self.list.then_some(Action::List)
    }

    fn profile(&self, problems: &[Problem], options: &Options, deliver: impl FnMut(Report) -> Outcome) -> Outcome {
        let (goal, cache) = (Goal::new(options)?, open_cache(options)?);
        match (self.dry_action(), &goal.target) {
            (None, _) => goal.require_device(options)?,
            (Some(Action::Simulate(_)), hardware::Target::Cpu(_)) => {
                return Err(Failure::Usage("`--simulate` needs a GPU's `--target`, such as `cuda`".into()));
            }
            _ => {}
        }
        let timer =
            (!self.time.is_zero()).then_some(Timer { span: self.time, rotates: self.buffers == Buffers::Rotated });
        let load = &|file| options.load(file);
        let profiler = Profiler {
            settings: Settings {
                ptx: goal.ptx,
                choices: Choices { libraries: goal.choices.libraries, ..Choices::default() },
                cache: Some(&cache),
                jobs: options.thread_count(),
                ..Settings::new(goal.target)
            },
            selection: self.selection(),
            distribution: self.distribution,
            seed: self.seed,
            coverage: match self.verify {
                Verify::Sample => Some(Coverage::Sample),
                Verify::All => Some(Coverage::All),
                Verify::No => None,
            },
            action: self.dry_action().unwrap_or(Action::Run { load, timer }),
        };
        profiler.run(problems, deliver)
    }

    /// The folder is named by the problem, whose text is only letters, digits and `+-.`.
    fn save(&self, report: &Report) -> tensor::Result<()> {
        /// Within what file systems take.
        const LONGEST_NAME: usize = 200;
        let Some(folder) = self.save_failures.as_ref().filter(|_| !report.evidence.is_empty()) else { return Ok(()) };
        let name: String =
            report.problem.to_string().replace(" --", "_").replace(' ', "-").chars().take(LONGEST_NAME).collect();
        files::write_arrays(&folder.join(name), &report.evidence)
    }

    fn verdict(&self, records: &[Record]) -> tensor::Result<()> {
        let failures = records.iter().filter(|record| ["wrong", "error"].contains(&record.status)).count();
        match records.first().and_then(|record| record.reason.as_ref()) {
            _ if failures > 0 => {
                Err(Error::invalid(format!("{failures} of {} failed", text::counted(records.len(), "kernel"))).help(
                    self.save_failures
                        .as_ref()
                        .map_or("`--save-failures DIR` keeps the tensors of a wrong result".into(), |folder| {
                            format!("the tensors of each wrong result are in {}", folder.display())
                        }),
                ))
            }
            Some(reason) if records.iter().all(|record| record.status == "skipped") => {
                Err(Error::invalid(format!("no kernel can run: {}", text::name(reason))).help("change the arguments"))
            }
            _ => Ok(()),
        }
    }
}

pub fn main(Args { operation, profiling, shared: WithoutModel { shared, misplaced } }: &Args) -> Outcome {
    if let Some(option) = misplaced {
        return Err(Failure::Usage(format!("--{option} is for models; see `tilewright kernels OPERATION --help`")));
    }
    shared.refuse_shards("`kernels`")?;
    let (problems, counts): (Vec<_>, Vec<_>) =
        problems::gather(operation.as_ref(), profiling.problems.as_deref())?.into_iter().unzip();
    let (options, mut records) = (shared.options()?, Vec::new());
    shared.with_progress(&options, |options| {
        let show =
            |done| options.progress.iter().for_each(|show| show(Progress::partway("profiling", done, problems.len())));
        let mut done = 0;
        show(done);
        profiling.profile(&problems, options, |report| {
            profiling.save(&report)?;
            let first = records.len();
            records.extend(report.rows.iter().map(|row| Record::new(&report, row, counts[done])));
            done += 1;
            show(done);
            if profiling.format() == Format::Csv {
                text::print(formats::csv(&records[first..], first == 0)?)
            } else {
                Ok(())
            }
        })
    })?;
    let report = match profiling.format() {
        Format::Csv => return Ok(profiling.verdict(&records)?),
        Format::Table => formats::table(&records),
        Format::Junit => formats::junit(&records)?,
        Format::Json => {
            let buffers = if profiling.buffers == Buffers::Rotated { "rotated" } else { "warm" };
            let distribution = profiling.distribution.to_string();
            formats::json(&records, json!({"distribution": distribution, "seed": profiling.seed, "buffers": buffers}))
        }
    };
    text::print_with_verdict(report, profiling.verdict(&records))
}
