//! A kernel's run on a problem, as the flat record that every format prints.

use catalogue::{Outcome, Report, Row};
use serde::Serialize;

#[derive(Serialize)]
pub struct Record {
    pub operation: &'static str,
    /// As the command line spells it.
    pub problem: String,
    pub count: u32,
    pub provider: String,
    pub kernel: String,
    pub status: &'static str,
    pub reason: Option<String>,
    pub median_us: Option<f64>,
    pub min_us: Option<f64>,
    pub relative_time: Option<f64>,
    pub flops: f64,
    pub bytes: f64,
    pub gflops: Option<f64>,
    pub gbytes_per_s: Option<f64>,
    pub share_of_peak: Option<f64>,
    pub share_of_bandwidth: Option<f64>,
    pub checked_elements: Option<usize>,
    /// Absent if it is not finite.
    pub error_of_bound: Option<f64>,
    pub launches: Option<usize>,
    pub workspace_bytes: Option<usize>,
    pub weight_bytes: Option<usize>,
    pub estimated_cycles: Option<f64>,
    pub device: Option<String>,
    /// What does not fit a cell.
    #[serde(skip)]
    pub details: serde_json::Value,
}

impl Record {
    pub fn new(report: &Report, row: &Row, count: u32) -> Self {
        let (demands, problem) = (row.demands.as_ref(), &report.problem);
        let verdict = if let Outcome::Checked(verdict) = &row.outcome { Some(verdict) } else { None };
        let [flops, bytes] = [report.flops, report.bytes].map(|amount| row.time.map(|time| amount / time.seconds));
        let arguments = problem.arguments().map(|(parameter, argument)| {
            let value = match *argument {
                catalogue::Argument::Size(size) => size.into(),
                catalogue::Argument::Flag(is_set) => is_set.into(),
                _ => argument.to_string().into(),
            };
            (parameter.name.into(), value)
        });
        let arguments: serde_json::Map<_, _> = arguments.collect();
        Self {
            operation: problem.operation.name,
            problem: problem.to_string(),
            count,
            provider: row.provider.clone(),
            kernel: row.kernel.clone(),
            status: row.outcome.status(),
            reason: row.outcome.reason(),
            median_us: row.time.map(|time| 1e6 * time.seconds),
            min_us: row.time.map(|time| 1e6 * time.least_seconds),
            relative_time: row.time.map(|time| time.relative),
            flops: report.flops,
            bytes: report.bytes,
            gflops: flops.map(|rate| rate / 1e9),
            gbytes_per_s: bytes.map(|rate| rate / 1e9),
            share_of_peak: flops.zip(report.peak).map(|(rate, peak)| rate / peak.flops_per_second),
            share_of_bandwidth: bytes.zip(report.peak).map(|(rate, peak)| rate / peak.bytes_per_second),
            checked_elements: verdict.map(|verdict| verdict.checked),
            error_of_bound: verdict.map(|verdict| verdict.error).filter(|error| error.is_finite()),
            launches: demands.map(|demands| demands.launches.len()),
            workspace_bytes: demands.map(|demands| demands.workspace_bytes),
            weight_bytes: demands.map(|demands| demands.weight_bytes),
            estimated_cycles: row.cycles,
            device: report.device.clone(),
            details: serde_json::json!({"arguments": arguments, "titles": demands.map(|demands| &demands.launches)}),
        }
    }

    /// A vendor's kernel goes by its provider.
    pub fn name(&self) -> &str {
        if self.kernel.is_empty() { &self.provider } else { &self.kernel }
    }
}
