//! `tilewright bench`

use super::timing::{self, Span, Subject, quantile};
use crate::files::{self, Format};
use crate::options::Shared;
use crate::{Outcome, text};
use runtime::Gauge;
use serde_json::json;
use std::path::PathBuf;
use std::time::Duration;
use tensor::Error;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    timed: timing::Args,
    /// Answer requests on standard input, so that `bench/` can alternate with other engines
    #[arg(long, hide = true)]
    paced: bool,
    #[command(flatten)]
    shared: Shared,
}

pub fn main(args: &Args) -> Outcome {
    if args.paced {
        args.shared.refuse_shards("`--paced`")?;
    }
    let mut subject = args.timed.prepare(&args.shared)?;
    let launches = subject.time_launches()?;
    let flops: f64 = launches.iter().map(|launch| launch.flops as f64).sum();
    let (load_s, first_run_ms) = (subject.load.as_secs_f64(), subject.first_run_ms);
    if args.paced {
        text::print(json!({"load_s": load_s, "first_run_ms": first_run_ms, "flops": flops}))?;
        return serve(&mut subject);
    }
    let mut times = subject.time(args.timed.span())?;
    let [min, median, p99] = [0.0, 0.5, 0.99].map(|fraction| quantile(&mut times, fraction));
    let (iterations, kernels, threads) = (times.len(), launches.len(), subject.engine.threads());
    let device = subject.device();
    if args.timed.json {
        return text::print(json!({
            "median_ms": median, "min_ms": min, "p99_ms": p99, "iterations": iterations, "load_s": load_s,
            "first_run_ms": first_run_ms, "kernels": kernels, "threads": threads, "device": device, "flops": flops,
        }));
    }
    text::print(format!(
        "median {median:.3} ms, min {min:.3} ms, p99 {p99:.3} ms over {iterations} runs on {device}\n\
         {kernels} kernel launches, {:.1} GFLOP/s\n\
         loaded in {load_s:.3} s, first run {first_run_ms:.3} ms",
        flops / median / 1e6
    ))
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "lowercase")]
enum Request {
    /// One discarded run, then timed ones for so many milliseconds.
    Burst(u64),
    /// One run, with the title and the microseconds of each launch.
    Launches,
    /// Writes a run's outputs into a folder.
    Save(PathBuf),
    Limits,
}

fn serve(subject: &mut Subject) -> Outcome {
    let mut gauge = None;
    for request in serde_json::Deserializer::from_reader(std::io::stdin()).into_iter() {
        text::print(match request.map_err(|error| Error::invalid(format!("cannot read the request: {error}")))? {
            Request::Burst(milliseconds) => {
                subject.run()?;
                let span = Span { runs: 1, time: Duration::from_millis(milliseconds) };
                json!({"times_ms": subject.time(span)?})
            }
            Request::Launches => {
                let timings = subject.time_launches()?;
                let titles: Vec<_> = subject.engine.plan().launches().map(|launch| &launch.about.title).collect();
                let times = timings.iter().map(|timing| (titles[timing.launch], timing.duration.as_secs_f64() * 1e6));
                json!({"launches": times.collect::<Vec<_>>()})
            }
            Request::Save(folder) => {
                let outputs = subject.run()?;
                json!({"files": files::write_outputs(&folder, Format::Npy, subject.engine.plan(), &outputs)?})
            }
            Request::Limits => {
                // It is made on demand, so that its memory does not count towards the engine's.
                let ready = gauge.take().map_or_else(|| Gauge::new(&subject.engine), Ok)?;
                let limits = gauge.insert(ready).measure()?;
                json!({"gflops": limits.flops_per_second / 1e9, "gbytes_per_s": limits.bytes_per_second / 1e9})
            }
        })?;
    }
    Ok(())
}
