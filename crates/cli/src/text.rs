//! Formatting and printing results.

use crate::{Failure, Outcome};
use std::fmt::Display;
use std::io::{self, Write};
use tensor::Error;

/// Writes a result and a line break to standard output.
pub fn print(text: impl Display) -> Outcome {
    print_piece(&format!("{}\n", text.to_string().trim_end_matches('\n')))
}

/// Writes part of a result at once.
pub fn print_piece(text: &str) -> Outcome {
    if crate::job::is_silent() {
        return Ok(());
    }
    io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::OutputClosed,
        _ => Error::environment(format!("cannot write the results: {error}"))
            .help("send them elsewhere, or make room")
            .into(),
    })
}

/// Writes a remark and a line break to standard error. Unlike `eprintln!`, it does not panic if nobody reads them.
pub fn note(text: impl Display) {
    writeln!(io::stderr(), "{}", text.to_string().trim_end_matches('\n')).ok();
}

/// Prints a report whose verdict sets the exit status, even if nobody reads the report.
pub fn print_with_verdict(report: impl Display, verdict: tensor::Result<()>) -> Outcome {
    let printed = print(report);
    verdict?;
    printed
}

/// A name from a model, with anything escaped that a terminal would act on.
pub fn name(name: &str) -> String {
    name.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).collect()
}

/// The first few of some names.
pub fn some_names(names: &[String]) -> String {
    const SHOWN: usize = 3;
    let more = (names.len() > SHOWN).then(|| format!("{} more", names.len() - SHOWN));
    names.iter().take(SHOWN).map(|text| name(text)).chain(more).collect::<Vec<_>>().join(", ")
}

/// `1 node`, `2 nodes`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn bytes(count: impl TryInto<u64>) -> String {
    count.try_into().map_or("?".into(), |count| indicatif::HumanBytes(count).to_string())
}

/// Aligns the first `numeric` columns to the right and the others to the left.
pub fn table<const N: usize>(titles: [&str; N], numeric: usize, rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = std::iter::once(titles.map(String::from)).chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|k| rows.iter().map(|row| row[k].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
            let padding = " ".repeat(width - cell.chars().count());
            if column < numeric { padding + cell } else { cell.clone() + &padding }
        });
        format!("{}\n", cells.collect::<Vec<_>>().join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}
