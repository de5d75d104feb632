//! Prints records as a table, CSV, JSON or JUnit's XML.

use super::records::Record;
use crate::text;
use quick_xml::Writer;
use serde_json::json;
use std::io;
use tensor::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
    Junit,
}

pub fn csv(records: &[Record], has_heading: bool) -> Result<String> {
    let mut bytes = Vec::new();
    let mut writer = csv::WriterBuilder::new().has_headers(has_heading).from_writer(&mut bytes);
    records
        .iter()
        .try_for_each(|record| writer.serialize(record))
        .map_err(|error| Error::internal(error.to_string()))?;
    drop(writer);
    Ok(String::from_utf8_lossy(&bytes).into())
}

pub fn json(records: &[Record], mut settings: serde_json::Value) -> String {
    let object = |record: &Record| {
        let mut object = json!(record);
        record.details.as_object().into_iter().flatten().for_each(|(name, value)| object[name] = value.clone());
        object
    };
    settings["kernels"] = records.iter().map(object).collect();
    settings.to_string()
}

pub fn table(records: &[Record]) -> String {
    let number = |value: Option<f64>, digits| value.map_or(String::new(), |value| format!("{value:.digits$}"));
    let share = |value: Option<f64>| value.map_or(String::new(), |value| format!("{:.0}%", 100.0 * value));
    let bytes = |count: Option<usize>| count.map_or(String::new(), text::bytes);
    let words = |record: &Record| {
        let reason = record.reason.as_ref().map_or(String::new(), |reason| format!(": {}", text::name(reason)));
        [record.status.into(), text::name(record.name()), record.problem.clone() + &reason]
    };
    if records.iter().all(|record| record.median_us.is_none()) {
        let lines = records.iter().map(|record| {
            let [status, kernel, problem] = words(record);
            let (cycles, launches) =
                (number(record.estimated_cycles, 0), number(record.launches.map(|count| count as f64), 0));
            [cycles, launches, bytes(record.workspace_bytes), bytes(record.weight_bytes), status, kernel, problem]
        });
        return text::table(
            ["est. cycles", "launches", "workspace", "weights", "status", "kernel", "problem"],
            4,
            lines,
        );
    }
    let lines = records.iter().map(|record| {
        let [status, kernel, problem] = words(record);
        let [time, relative] = [record.median_us, record.relative_time].map(|value| number(value, 2));
        let [flops, traffic] = [record.gflops, record.gbytes_per_s].map(|rate| number(rate, 1));
        let [peak, bandwidth] = [record.share_of_peak, record.share_of_bandwidth].map(share);
        [time, relative, flops, peak, traffic, bandwidth, bytes(record.workspace_bytes), status, kernel, problem]
    });
    let titles = ["µs", "× first", "GFLOP/s", "of peak", "GB/s", "of peak", "workspace", "status", "kernel", "problem"];
    let device = records.iter().find_map(|record| record.device.as_deref()).unwrap_or_default();
    format!("{}On {device}.", text::table(titles, 7, lines))
}

/// Each problem is a suite, and each of its kernels a case.
pub fn junit(records: &[Record]) -> Result<String> {
    let mut writer = Writer::new_with_indent(Vec::new(), ' ', 2);
    let suites = |writer: &mut Writer<Vec<u8>>| {
        records.chunk_by(|a, b| a.problem == b.problem).try_for_each(|cases| {
            group(writer, "testsuite", &cases[0].problem, cases, |writer| {
                cases.iter().try_for_each(|one| case(writer, one))
            })
        })
    };
    group(&mut writer, "testsuites", "tilewright kernels", records, suites)
        .map_err(|error| Error::internal(error.to_string()))?;
    Ok(format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{}", String::from_utf8_lossy(&writer.into_inner())))
}

/// A status, the attribute that counts it, and the element that marks it.
const MARKS: [[&str; 3]; 3] =
    [["wrong", "failures", "failure"], ["error", "errors", "error"], ["skipped", "skipped", "skipped"]];

fn group(
    writer: &mut Writer<Vec<u8>>,
    tag: &str,
    name: &str,
    records: &[Record],
    content: impl FnOnce(&mut Writer<Vec<u8>>) -> io::Result<()>,
) -> io::Result<()> {
    let mut element =
        writer.create_element(tag).with_attributes([("name", name), ("tests", &records.len().to_string())]);
    for [status, attribute, _] in MARKS {
        let count = records.iter().filter(|record| record.status == status).count();
        element = element.with_attribute((attribute, &*count.to_string()));
    }
    element.write_inner_content(content).map(drop)
}

fn case(writer: &mut Writer<Vec<u8>>, record: &Record) -> io::Result<()> {
    // XML cannot hold most control characters, even escaped.
    let (name, seconds) = (text::name(record.name()), format!("{:.9}", record.median_us.unwrap_or(0.0) / 1e6));
    let element = writer.create_element("testcase").with_attributes([
        ("classname", &*record.problem),
        ("name", &name),
        ("time", &seconds),
    ]);
    let Some([.., mark]) = MARKS.iter().find(|[status, ..]| *status == record.status) else {
        return element.write_empty().map(drop);
    };
    let reason = text::name(record.reason.as_deref().unwrap_or_default());
    element
        .write_inner_content(|writer| {
            writer.create_element(*mark).with_attribute(("message", &*reason)).write_empty().map(drop)
        })
        .map(drop)
}
