//! `tilewright serve`, in a build without the server.

use crate::Outcome;
use tensor::Error;

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Args {
    #[arg(hide = true, trailing_var_arg = true, allow_hyphen_values = true)]
    _ignored: Vec<std::ffi::OsString>,
}

pub fn main(_: &Args) -> Outcome {
    let error = Error::unsupported("this Tilewright was built without its server");
    Err(error.help("build it with `--features serve`, or install the Python package, whose command has it").into())
}
