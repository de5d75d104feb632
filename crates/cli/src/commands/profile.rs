//! `tilewright profile`

use super::timing::{self, Span, quantile};
use crate::options::Shared;
use crate::{Outcome, job, text};
use plan::{Launch, PendingFile, Plan};
use runtime::cuda::Footprint;
use runtime::{Engine, Gauge, Limits, Timing};
use serde::Serialize;
use serde_json::json;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;
use tensor::Result;

/// How many runs are timed as a whole, at most.
const WHOLE_RUNS: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    timed: timing::Args,
    /// Write the last run's timeline, for Perfetto or chrome://tracing
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    shared: Shared,
}

/// What a launch, or a group of them, costs in one run.
#[derive(Clone, Copy, Default, Serialize)]
struct Cost {
    median_us: f64,
    flops: f64,
    bytes: f64,
    /// The time that arithmetic or memory alone would take at this machine's limit, whichever is longer.
    limit_us: f64,
}

#[derive(Serialize)]
struct Row<'a> {
    launch: usize,
    kernel: &'a str,
    title: &'a str,
    sources: &'a [String],
    /// More than 1 within a loop.
    calls: u32,
    /// On a GPU, blocks.
    tasks: usize,
    #[serde(flatten)]
    footprint: Option<Footprint>,
    #[serde(flatten)]
    cost: Cost,
}

pub fn main(args: &Args) -> Outcome {
    let mut subject = args.timed.prepare(&args.shared)?;
    let gauge = Gauge::new(&subject.engine)?;
    let before = gauge.measure()?;
    let runs = args.timed.span().repeat(|| subject.time_launches())?;
    let after = gauge.measure()?;
    let run_us =
        1e3 * quantile(&mut subject.time(Span { runs: runs.len().min(WHOLE_RUNS) as u32, time: Duration::ZERO })?, 0.5);
    if job::is_silent() {
        return Ok(());
    }
    let limits = Limits {
        flops_per_second: before.flops_per_second.max(after.flops_per_second),
        bytes_per_second: before.bytes_per_second.max(after.bytes_per_second),
    };
    let plan = subject.engine.plan();
    if let Some((path, last)) = args.trace.as_ref().zip(runs.last()) {
        PendingFile::write_whole(path, trace(plan, last).as_bytes())?;
    }
    let rows = rows(&subject.engine, &runs, limits)?;
    let device = subject.device();
    let (gflops, bandwidth) = (limits.flops_per_second / 1e9, limits.bytes_per_second / 1e9);
    let (threads, total) = (subject.engine.threads(), Cost::sum(&rows.iter().collect::<Vec<_>>()));
    if args.timed.json {
        return text::print(json!({
            "threads": threads, "iterations": runs.len(), "peak_gflops": gflops, "peak_gbytes_per_s": bandwidth,
            "device": device, "run_us": run_us, "total": total, "launches": rows,
            "input_shapes": subject.input_shapes(),
        }));
    }
    text::print(format!(
        "{}\n{}\n{:.3} ms in all, from medians of {} runs; a whole run takes {:.3} ms.\n\
         Limits on {device}: {gflops:.1} GFLOP/s in f32, {bandwidth:.1} GB/s from memory.",
        launch_table(&rows, total),
        template_table(&rows, total),
        total.median_us / 1e3,
        runs.len(),
        run_us / 1e3,
    ))
}

/// Launches in a branch that was not taken have no row.
fn rows<'a>(engine: &'a Engine, runs: &[Vec<Timing>], limits: Limits) -> Result<Vec<Row<'a>>> {
    let plan = engine.plan();
    let launches: Vec<&Launch> = plan.launches().collect();
    let mut times = vec![vec![0.0; runs.len()]; launches.len()];
    for (number, run) in runs.iter().enumerate() {
        run.iter().for_each(|timing| times[timing.launch][number] += timing.duration.as_secs_f64() * 1e6);
    }
    let mut rows = BTreeMap::new();
    for &Timing { launch, tasks, flops, bytes, .. } in runs.last().into_iter().flatten() {
        let about = &launches[launch].about;
        let (footprint, peak) =
            (engine.footprint(launches[launch])?, limits.flops_per_second * engine.speed_up(launches[launch]));
        let row = rows.entry(launch).or_insert_with(|| Row {
            launch,
            kernel: plan.callee(launches[launch]),
            title: &about.title,
            sources: &about.sources,
            calls: 0,
            tasks,
            footprint,
            cost: Cost { median_us: quantile(&mut times[launch], 0.5), ..Cost::default() },
        });
        row.calls += 1;
        row.cost.flops += flops as f64;
        row.cost.bytes += bytes as f64;
        row.cost.limit_us += 1e6 * f64::max(flops as f64 / peak, bytes as f64 / limits.bytes_per_second);
    }
    Ok(rows.into_values().collect())
}

impl Cost {
    fn sum(rows: &[&Row]) -> Self {
        let sum = |part: fn(&Self) -> f64| rows.iter().fold(0.0, |sum, row| sum + part(&row.cost));
        Self {
            median_us: sum(|c| c.median_us),
            flops: sum(|c| c.flops),
            bytes: sum(|c| c.bytes),
            limit_us: sum(|c| c.limit_us),
        }
    }

    fn cells(self, total: Self) -> [String; 5] {
        // A launch with no tasks takes no time.
        let ratio = |part: f64, whole: f64| if whole > 0.0 { part / whole } else { 0.0 };
        [
            format!("{:.1}", self.median_us),
            format!("{:.1}%", 100.0 * ratio(self.median_us, total.median_us)),
            format!("{:.1}", ratio(self.flops, self.median_us) / 1e3),
            format!("{:.1}", ratio(self.bytes, self.median_us) / 1e3),
            format!("{:.0}%", 100.0 * ratio(self.limit_us, self.median_us)),
        ]
    }
}

fn launch_table(rows: &[Row], total: Cost) -> String {
    let lines = rows.iter().map(|row| {
        let [time, share, flops, bytes, limit] = row.cost.cells(total);
        let (title, sources) = (text::name(row.title), text::some_names(row.sources));
        let tasks = match row.footprint {
            Some(Footprint { threads, registers, occupancy, .. }) => {
                format!("{} × {threads:>4} {registers:>4} {:>3.0}%", row.tasks, 100.0 * occupancy)
            }
            None => row.tasks.to_string(),
        };
        [row.launch.to_string(), time, share, flops, bytes, limit, tasks, title, sources]
    });
    let tasks = if rows.iter().any(|row| row.footprint.is_some()) { "grid regs occ." } else { "tasks" };
    text::table(["#", "µs", "share", "GFLOP/s", "GB/s", "of limit", tasks, "kernel", "nodes"], 7, lines)
}

/// A title's first word is its template.
fn template_table(rows: &[Row], total: Cost) -> String {
    let mut groups: BTreeMap<&str, Vec<&Row>> = BTreeMap::new();
    rows.iter().for_each(|row| groups.entry(row.title.split(' ').next().unwrap_or_default()).or_default().push(row));
    let mut groups: Vec<_> = groups.into_iter().map(|(name, rows)| (name, rows.len(), Cost::sum(&rows))).collect();
    groups.sort_by(|a, b| b.2.median_us.total_cmp(&a.2.median_us));
    let lines = groups.into_iter().map(|(name, count, cost)| {
        let [time, share, flops, bytes, limit] = cost.cells(total);
        [count.to_string(), time, share, flops, bytes, limit, text::name(name)]
    });
    text::table(["launches", "µs", "share", "GFLOP/s", "GB/s", "of limit", "template"], 6, lines)
}

/// The Trace Event Format, with times in microseconds.
fn trace(plan: &Plan, run: &[Timing]) -> String {
    let launches: Vec<_> = plan.launches().collect();
    // Launches that overlap go on different tracks. Each track holds the time from which it is free.
    let (mut run, mut tracks) = (run.to_vec(), Vec::new());
    run.sort_by_key(|timing| timing.start);
    let events = run.iter().map(|timing| {
        let track = tracks.iter().position(|&free| free <= timing.start).unwrap_or(tracks.len());
        tracks.resize(tracks.len().max(track + 1), Duration::ZERO);
        tracks[track] = timing.start + timing.duration;
        let about = &launches[timing.launch].about;
        json!({
            "name": about.title, "ph": "X", "pid": 0, "tid": track,
            "ts": timing.start.as_secs_f64() * 1e6, "dur": timing.duration.as_secs_f64() * 1e6,
            "args": {"nodes": about.sources, "tasks": timing.tasks, "flops": timing.flops, "bytes": timing.bytes},
        })
    });
    json!({"traceEvents": events.collect::<Vec<_>>()}).to_string()
}
