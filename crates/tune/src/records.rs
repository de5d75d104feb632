//! The file of tuning records: lines of `arch | problem | configuration | microseconds | device`.
//!
//! It is only ever added to, and the last line for an architecture and a problem counts. So files merge by being joined.

use library::Libraries;
use std::collections::{BTreeMap, HashMap};
use std::fs::OpenOptions;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use tensor::{Error, Result};

const HEADING: &str = "# Tilewright tuning records, format 1: arch | problem | configuration | microseconds | device";
/// Starts the problem of a record that chooses nothing, and only keeps a stage's latency for later searches.
pub(crate) const LATENCY_PREFIX: &str = "stage ";

pub struct Records {
    pub path: PathBuf,
    /// The architecture whose records are read and written.
    pub arch: &'static str,
}

pub(crate) struct Record {
    pub problem: String,
    pub configuration: String,
    pub microseconds: f64,
}

impl Records {
    /// A configuration for each problem. A missing file has none.
    /// A line that calls a library which is not among these is passed over, so that the one before it counts.
    pub fn read(&self, libraries: &Libraries) -> Result<BTreeMap<String, String>> {
        let choices = self.all()?.into_iter().filter(|record| !record.problem.starts_with(LATENCY_PREFIX));
        let choices = choices.filter(|record| libraries.allow(&record.configuration));
        Ok(choices.map(|record| (record.problem, record.configuration)).collect())
    }

    /// The microseconds of the stages that have been measured.
    pub(crate) fn latencies(&self) -> Result<HashMap<String, f64>> {
        let stages = self.all()?.into_iter().filter(|record| record.problem.starts_with(LATENCY_PREFIX));
        let plausible = stages.filter(|record| record.microseconds.is_finite() && record.microseconds > 0.0);
        Ok(plausible.map(|record| (record.problem, record.microseconds)).collect())
    }

    fn all(&self) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        for (number, line) in (1..).zip(self.text()?.lines()) {
            // A byte order mark ends up within the text when files are joined.
            let line = line.trim_start_matches('\u{feff}').trim();
            match line.split('|').map(str::trim).collect::<Vec<_>>()[..] {
                _ if line.is_empty() || line.starts_with('#') => {}
                [arch, problem, configuration, time, _] if time.parse::<f64>().is_ok() => {
                    if arch == self.arch {
                        let microseconds = time.parse().unwrap_or_default();
                        records.push(Record {
                            problem: problem.into(),
                            configuration: configuration.into(),
                            microseconds,
                        });
                    }
                }
                _ => {
                    return Err(Error::invalid(format!(
                        "line {number} of {} is not a tuning record",
                        self.path.display()
                    ))
                    .help("write it as `arch | problem | configuration | microseconds | device`, or delete it"));
                }
            }
        }
        Ok(records)
    }

    fn text(&self) -> Result<String> {
        match std::fs::read_to_string(&self.path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(String::new()),
            read => read.map_err(|error| Error::io("read", &self.path, error)),
        }
    }

    pub(crate) fn append(&self, records: &[Record], device: &str) -> Result<()> {
        self.append_with_note("", records, device)
    }

    /// In one write, so that neither an interruption nor another process can cut a line. A full disk can, so a write
    /// that fails is taken back.
    pub(crate) fn append_with_note(&self, note: &str, records: &[Record], device: &str) -> Result<()> {
        let mut text = match self.text()? {
            earlier if earlier.is_empty() => format!("{HEADING}\n"),
            earlier if earlier.ends_with('\n') => String::new(),
            _ => "\n".into(),
        };
        text.extend(note.lines().map(|line| format!("# {line}\n")));
        let device = device.replace(['|', '\n', '\r'], " ");
        for Record { problem, configuration, microseconds } in records {
            text += &format!("{} | {problem} | {configuration} | {microseconds:.2} | {device}\n", self.arch);
        }
        let append = || {
            let mut file = OpenOptions::new().create(true).append(true).open(&self.path)?;
            file.lock()?;
            let length = file.metadata()?.len();
            file.write_all(text.as_bytes()).inspect_err(|_| drop(file.set_len(length)))
        };
        append().map_err(|error| Error::io("write", &self.path, error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_text(text: &str) -> (tempfile::TempDir, Records) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("records.txt");
        std::fs::write(&path, text).unwrap();
        (folder, Records { path, arch: "sm_90" })
    }

    #[test]
    fn the_last_record_of_this_architecture_counts_however_the_file_was_saved() {
        let text = "\u{feff}# one\r\nsm_90 | a 1x2 | old | 2 | x\r\n\r\n\u{feff}sm_90|a 1x2|new|1.5|\r\navx2 | b | c | 1 | y\n\
 sm_90 | a 1x2 | call:absent | 1 | z";
        let (_folder, records) = with_text(text);
        records
            .append(&[Record { problem: "d".into(), configuration: "e".into(), microseconds: 3.0 }], "a|\nb")
            .unwrap();
        let read = records.read(&Libraries::default()).unwrap();
        assert_eq!(read.into_iter().collect::<Vec<_>>(), [("a 1x2".into(), "new".into()), ("d".into(), "e".into())]);
    }

    #[test]
    fn a_bad_line_is_named() {
        let (_folder, records) = with_text("# fine\nsm_90 | a | b\n");
        assert!(records.read(&Libraries::default()).unwrap_err().message().starts_with("line 2 of"));
    }
}
