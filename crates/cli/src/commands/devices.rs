//! `tilewright devices`

use crate::{Launcher, Outcome, text};
use codegen::cc::CCompiler;
use codegen::hiprtc::Hiprtc;
use codegen::nvrtc::Nvrtc;
use hardware::{Api, Cpu};
use runtime::cuda::Card;
use runtime::portable::Adapter;
use std::env::consts::{ARCH, OS};
use std::process::Command;
use tilewright::Options;

#[derive(clap::Args)]
pub struct Args {
    /// Print only the part on this target, one of hip, opencl and webgpu
    #[arg(long, hide = true)]
    only: Option<String>,
}

pub fn main(args: &Args, launcher: &Launcher) -> Outcome {
    if let Some(api) = Api::ALL.into_iter().find(|api| args.only.as_deref() == Some(api.name())) {
        return text::print(portable(api));
    }
    let options = Options::default();
    text::print(format!("cpu: {ARCH} {OS}, {} threads\n", options.thread_count()))?;
    let default = Cpu::detect().ok();
    let rows = Cpu::ALL.iter().map(|cpu| {
        let runs = match cpu.runs_here() {
            true if default == Some(*cpu) => "yes (default)",
            true => "yes",
            false => "no",
        };
        let compiler = CCompiler::find(cpu).map_or("no C compiler".into(), |compiler| compiler.version().into());
        [cpu.name.into(), format!("{} bits", cpu.vector_bytes * 8), runs.into(), compiler]
    });
    text::print(text::table(["--arch", "vectors", "runs here", "builds with"], 0, rows))?;
    text::print(cuda())?;
    Api::ALL.into_iter().try_for_each(|api| text::print(in_own_process(api, launcher)))?;
    text::print(format!("cache: {}", tilewright::compiler::cache_dir(&options)?.display()))
}

/// Drivers that share one copy of LLVM, as ROCm and PoCL may, abort a process that loads both.
fn in_own_process(api: Api, launcher: &Launcher) -> String {
    let run = |mut command: Command| command.args(["devices", "--only", api.name()]).output();
    match launcher.command().and_then(run) {
        Ok(output) if output.status.success() => String::from_utf8_lossy(&output.stdout).into(),
        Ok(output) => format!("{}: its driver ended the process that asked it ({})\n\n", api.name(), output.status),
        Err(error) => format!("{}: cannot start a process to ask its driver: {error}\n\n", api.name()),
    }
}

fn portable(api: Api) -> String {
    let compiler = match api {
        Api::Hip => {
            Hiprtc::find().map_or("no hiprtc to build with".into(), |found| format!("builds with {}", found.version()))
        }
        _ => "needs no compiler".into(),
    };
    let head = format!("{}: {compiler}", api.name());
    match Adapter::all(api) {
        Ok(adapters) if adapters.is_empty() => format!("{head}; no device\n\n"),
        Ok(adapters) => {
            let row = |(number, adapter): (usize, &&Adapter)| {
                let arch = adapter.architecture().map_or(format!("none for {}", adapter.arch), |gpu| gpu.name.into());
                [number.to_string(), text::name(&adapter.name), arch]
            };
            format!(
                "{head}\n\n{}",
                text::table(["--device", "name", "--arch"], 0, adapters.iter().enumerate().map(row))
            )
        }
        Err(error) => format!("{head}; {}\n\n", error.message()),
    }
}

fn cuda() -> String {
    let compiler =
        Nvrtc::find().map_or("no NVRTC to build with".into(), |nvrtc| format!("builds with {}", nvrtc.version()));
    let cards = match Card::all() {
        Ok([]) => return format!("cuda: {compiler}; no device\n\n"),
        Ok(cards) => cards,
        Err(error) => return format!("cuda: {compiler}; {}\n\n", error.message()),
    };
    let rows = cards.iter().map(|card| {
        let arch = match card.architecture() {
            Ok(gpu) if gpu.runs_on(card.capability) => gpu.name.into(),
            Ok(gpu) => format!("{} --ptx", gpu.name),
            Err(_) => "too old".into(),
        };
        [
            card.number.to_string(),
            card.name.clone(),
            arch,
            card.multiprocessors.to_string(),
            text::bytes(card.memory_bytes),
        ]
    });
    let table = text::table(["--device", "name", "--arch", "multiprocessors", "memory"], 0, rows);
    format!("cuda: {compiler}; driver for CUDA {}\n\n{table}", cards[0].driver_text())
}
