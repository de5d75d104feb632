//! `tilewright remote`, without the compiler.
#![forbid(unsafe_code)]

use clap::Parser;
use std::process::{Command, ExitCode};

/// Lets other machines run and time Tilewright's engines on this one
#[derive(Parser)]
#[command(name = "tilewright-remote", version)]
struct Cli {
    #[command(subcommand)]
    command: tilewright_remote::Command,
}

fn main() -> ExitCode {
    match Cli::parse().command.run(|| std::env::current_exe().map(Command::new)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
