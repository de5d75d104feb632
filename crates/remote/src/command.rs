//! The command line of the machine that serves.

use crate::relay::Workers;
use crate::server::{self, Settings};
use crate::{Token, worker};
use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tensor::{Error, Result};
use tonic::transport::Identity;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run the engines of clients that know the token in TILEWRIGHT_REMOTE_TOKEN
    Serve(Serve),
    /// Answer one session on standard input
    #[command(hide = true)]
    Worker,
}

#[derive(clap::Args)]
pub struct Serve {
    /// Where to listen. Any address but a loopback one needs TLS
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:7510")]
    listen: SocketAddr,
    /// The server's certificate chain, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The longest that loading an engine or one run may take, after which its process is ended
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    time_limit: u32,
    /// A command that starts each engine's process, such as "taskset -c 4-7". Spaces separate its words
    #[arg(long, value_name = "COMMAND")]
    wrapper: Option<String>,
}

impl Command {
    /// `again` starts this program, up to the name of one of these commands.
    pub fn run(&self, again: impl FnOnce() -> std::io::Result<std::process::Command>) -> Result<()> {
        let Self::Serve(args) = self else { return worker::answer_standard_input() };
        let token = Token::from_environment()?;
        let identity = args.tls_cert.as_deref().zip(args.tls_key.as_deref());
        let identity = identity.map(|(cert, key)| Ok(Identity::from_pem(read(cert)?, read(key)?))).transpose()?;
        let own = again().map_err(|error| Error::environment(format!("cannot find this program: {error}")))?;
        let wrapper = args.wrapper.iter().flat_map(|wrapper| wrapper.split_whitespace()).map(OsString::from);
        let words = [own.get_program()].into_iter().chain(own.get_args()).chain(["worker".as_ref()]);
        let workers = Workers::new(
            wrapper.chain(words.map(OsString::from)).collect(),
            Duration::from_secs(args.time_limit.into()),
        );
        server::serve(Settings { address: args.listen, token, identity, workers }, |address| {
            eprintln!("listening on {address}");
        })
    }
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| Error::io("read", path, error))
}
