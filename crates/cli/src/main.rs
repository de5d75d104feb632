//! The `tilewright` command.
#![forbid(unsafe_code)]

use std::process::ExitCode;

fn main() -> ExitCode {
    ExitCode::from(tilewright_cli::main(std::env::args_os(), &tilewright_cli::Launcher::Executable))
}
