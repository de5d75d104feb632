//! The `tilewright` command, as a library for its executable and for the Python package.
#![forbid(unsafe_code)]

mod commands;
mod files;
mod inputs;
mod job;
mod launcher;
mod libraries;
mod model;
mod options;
mod progress;
#[cfg(feature = "remote")]
mod remotes;
mod report;
mod samples;
mod scheduling;
mod stages;
mod text;

use clap::{Parser, Subcommand};
use commands::{
    bench, build, check, devices, export, generate, inspect, kernels, profile, refit, run, serve, shell, verify,
};
pub use launcher::Launcher;
use std::ffi::OsString;

/// Compiles ONNX models to native code, and runs them
#[derive(Parser)]
#[command(name = "tilewright", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a model once and summarise its outputs
    Run(run::Args),
    /// Compile a model into an engine file
    Build(build::Args),
    /// Put new weights into an engine, without compiling
    Refit(refit::Args),
    /// Time a model's runs
    Bench(bench::Args),
    /// Compare a model's outputs with those stored beside it
    Verify(verify::Args),
    /// List everything in a model that is not supported
    Check(check::Args),
    /// Show a model's inputs, outputs, kernels and memory, or any stage of its compilation
    Inspect(inspect::Args),
    /// Time each kernel against this machine's limits
    Profile(profile::Args),
    /// List, verify and time the catalogue's kernels
    Kernels(kernels::Args),
    /// Stream text from a language model
    Generate(generate::Args),
    /// Let other machines run and time engines on this one
    #[cfg(feature = "remote")]
    #[command(subcommand)]
    Remote(remote::Command),
    /// Answer requests for inference and for text over HTTP and gRPC
    Serve(serve::Args),
    /// Write a model as a static library, or as a JavaScript module with WebAssembly and WebGPU
    Export(export::Args),
    /// Show what this machine offers
    Devices(devices::Args),
    /// Print the script that completes this command in a shell
    Completions(shell::Completions),
    /// Write the manual pages
    #[command(hide = true)]
    Manual(shell::Manual),
}

enum Failure {
    /// Bad input, or a failed comparison.
    Error(tensor::Error),
    /// Arguments that do not go together.
    Usage(String),
    /// The reader of the results has gone, as `head` does.
    OutputClosed,
}

impl From<tensor::Error> for Failure {
    fn from(error: tensor::Error) -> Self {
        Self::Error(error)
    }
}

type Outcome<T = ()> = Result<T, Failure>;

/// Runs the command and returns its exit status. The first argument is the program's name.
pub fn main(arguments: impl IntoIterator<Item = OsString>, launcher: &Launcher) -> u8 {
    let outcome = match Cli::parse_from(arguments).command {
        Command::Run(args) => job::together(|| run::main(&args)),
        Command::Build(args) => build::main(&args),
        Command::Refit(args) => refit::main(&args),
        Command::Bench(args) => job::together(|| bench::main(&args)),
        Command::Verify(args) => job::together(|| verify::main(&args)),
        Command::Check(args) => check::main(&args),
        Command::Inspect(args) => inspect::main(&args),
        Command::Profile(args) => job::together(|| profile::main(&args)),
        Command::Kernels(args) => kernels::main(&args),
        Command::Generate(args) => generate::main(&args),
        #[cfg(feature = "remote")]
        Command::Remote(command) => remotes::main(&command, launcher),
        Command::Serve(args) => serve::main(&args),
        Command::Export(args) => export::main(&args),
        Command::Devices(args) => devices::main(&args, launcher),
        Command::Completions(args) => shell::completions(&args),
        Command::Manual(args) => shell::manual(&args),
    };
    let (status, message) = match outcome {
        Ok(()) | Err(Failure::OutputClosed) => return 0,
        Err(Failure::Error(error)) => (1, error.to_string()),
        Err(Failure::Usage(message)) => (2, message),
    };
    job::fail(status, &message);
    status
}
