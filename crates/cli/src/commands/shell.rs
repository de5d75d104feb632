//! `tilewright completions` and `tilewright manual`, which describe the command to a shell and to `man`.

use crate::{Cli, Outcome, text};
use clap::CommandFactory;
use std::path::PathBuf;
use tensor::Error;

#[derive(clap::Args)]
pub struct Completions {
    #[arg(value_enum)]
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub struct Manual {
    /// The folder for tilewright.1, and a page for each command
    folder: PathBuf,
}

pub fn completions(args: &Completions) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "tilewright", &mut script);
    text::print(String::from_utf8_lossy(&script))
}

pub fn manual(Manual { folder }: &Manual) -> Outcome {
    let written = std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(Cli::command(), folder));
    Ok(written.map_err(|error| Error::io("write to", folder, error))?)
}
