//! The problems of a call: an operation's arguments as options, and files of such lines.

use crate::{Failure, Outcome};
use catalogue::{Argument, Domain, OPERATIONS, Operation, Parameter, Problem};
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use std::path::Path;
use tensor::Error;

const COUNT: &str = "count";

/// The operation that was named, with its options.
#[derive(Clone)]
pub struct Named {
    operation: &'static Operation,
    matches: ArgMatches,
}

fn option(&Parameter { name, domain, default, help }: &'static Parameter) -> Arg {
    let words =
        if let Domain::Word(words) = domain { format!(" [values: {}]", words.join(", ")) } else { String::new() };
    let default = default.filter(|_| domain != Domain::Flag).map(|default| format!(" [default: {default}]"));
    let option = Arg::new(name).long(name).help(format!("{help}{words}{}", default.unwrap_or_default()));
    let option = option.value_parser(move |text: &str| domain.sweep(text)).action(ArgAction::Set);
    match domain {
        Domain::Flag => option.value_name("yes,no").num_args(0..=1).default_missing_value("yes"),
        Domain::Factor => option.value_name("NUMBERS").allow_hyphen_values(true),
        Domain::Word(_) => option.value_name("WORDS"),
        _ => option.value_name("SIZES"),
    }
}

fn command(operation: &'static Operation) -> Command {
    let count = Arg::new(COUNT).long(COUNT).value_name("N").value_parser(value_parser!(u32));
    Command::new(operation.name)
        .about(operation.about)
        .next_help_heading("The problem (each takes a list, such as 1,64:512:64,1024:8192:x2)")
        .args(operation.parameters.iter().map(option))
        .arg(count.help("How often a model has the problem; reports repeat it [default: 1]"))
}

impl clap::FromArgMatches for Named {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let named = OPERATIONS.iter().find_map(|operation| {
            Some(Self { operation, matches: matches.subcommand_matches(operation.name)?.clone() })
        });
        named.ok_or_else(|| clap::Error::new(clap::error::ErrorKind::MissingSubcommand))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|named| *self = named)
    }
}

impl clap::Subcommand for Named {
    fn augment_subcommands(parent: Command) -> Command {
        parent.subcommands(OPERATIONS.iter().map(command))
    }

    fn augment_subcommands_for_update(parent: Command) -> Command {
        Self::augment_subcommands(parent)
    }

    fn has_subcommand(name: &str) -> bool {
        OPERATIONS.iter().any(|operation| operation.name == name)
    }
}

impl Named {
    /// Each with its count. `fallback` gives the options that this one leaves out.
    fn sweep(&self, fallback: Option<&Self>) -> tensor::Result<Vec<(Problem, u32)>> {
        let sources = || [Some(self), fallback].into_iter().flatten().map(|named| &named.matches);
        let problems =
            self.operation.sweep(|name| sources().find_map(|given| given.get_one::<Vec<Argument>>(name)).cloned())?;
        let count = sources().find_map(|given| given.get_one(COUNT)).copied().unwrap_or(1);
        Ok(problems.into_iter().map(|problem| (problem, count)).collect())
    }
}

/// With both, the file's lines for that operation, whose options fill in what a line leaves out.
pub fn gather(named: Option<&Named>, file: Option<&Path>) -> Outcome<Vec<(Problem, u32)>> {
    match (named, file) {
        (_, Some(path)) => Ok(read(path, named)?),
        (Some(named), None) => named.sweep(None).map_err(|error| Failure::Usage(error.to_string())),
        (None, None) => {
            Err(Failure::Usage("name an operation, or give `--problems FILE`; see `tilewright kernels --help`".into()))
        }
    }
}

fn read(path: &Path, named: Option<&Named>) -> tensor::Result<Vec<(Problem, u32)>> {
    let text = std::fs::read_to_string(path).map_err(|error| Error::io("read", path, error))?;
    let parser = Command::new("line").no_binary_name(true).subcommand_required(true).disable_help_subcommand(true);
    let mut parser = <Named as clap::Subcommand>::augment_subcommands(parser.disable_help_flag(true));
    let mut problems = Vec::new();
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let words: Vec<_> = line.split('#').next().unwrap_or_default().split_whitespace().collect();
        if words.is_empty() {
            continue;
        }
        let place = |error: Error| error.within(format!("line {number} of {}", path.display()));
        let own =
            parser.try_get_matches_from_mut(words).and_then(|matches| clap::FromArgMatches::from_arg_matches(&matches));
        let own: Named = own.map_err(|error| place(unreadable(&error)))?;
        if named.is_none_or(|named| named.operation.name == own.operation.name) {
            problems.extend(own.sweep(named).map_err(place)?);
            Problem::limit(problems.len()).map_err(place)?;
        }
    }
    if problems.is_empty() {
        let kind = named.map_or(String::new(), |named| format!(" {}", named.operation.name));
        return Err(Error::invalid(format!("{} holds no{kind} problem", path.display())).help(LINE_HELP));
    }
    Ok(problems)
}

const LINE_HELP: &str = "write each line as an operation and its arguments, such as `gemm --m 128 --type f16`";

fn unreadable(error: &clap::Error) -> Error {
    let text = error.to_string();
    Error::invalid(crate::text::name(text.lines().next().unwrap_or_default().trim_start_matches("error: ")))
        .help(LINE_HELP)
}
