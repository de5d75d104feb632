//! `--remote`, and `tilewright remote`.

use crate::{Launcher, Outcome};
use hardware::Api;
use remote::{Client, Token};
use runtime::remote::{Architecture, Kind, Machine};
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use tensor::{Error, Result};
use tilewright::{Options, Target};

#[derive(clap::Args)]
pub struct Remotes {
    /// Run and time on the machine whose `remote serve` listens there. Several share the work of --tune
    #[arg(long, value_name = "HOST:PORT", conflicts_with_all = ["libraries", "offload"])]
    remote: Vec<String>,
    /// Use TLS, and trust the certificates in this PEM file
    #[arg(long, value_name = "FILE", requires = "remote")]
    remote_ca: Option<PathBuf>,
    #[arg(skip)]
    connected: OnceLock<Result<Connected>>,
}

struct Connected {
    machines: Vec<Arc<dyn Machine>>,
    /// Theirs, unless the options name one.
    architecture: Option<Architecture>,
}

pub fn main(command: &remote::Command, launcher: &Launcher) -> Outcome {
    let again = || {
        let mut command = launcher.command()?;
        command.arg("remote");
        Ok(command)
    };
    Ok(command.run(again)?)
}

impl Remotes {
    pub fn add_to(&self, options: &mut Options) -> Result<()> {
        if self.remote.is_empty() {
            return Ok(());
        }
        let connected = self.connected.get_or_init(|| self.connect(options)).as_ref().map_err(Error::clone)?;
        if let Some(Architecture { name, needs_ptx }) = &connected.architecture {
            (options.arch, options.ptx) = (Some(name.clone()), options.ptx || *needs_ptx);
        }
        options.remotes = connected.machines.clone();
        options.warn = Some(|text| _ = writeln!(std::io::stderr(), "warning: {text}"));
        Ok(())
    }

    fn connect(&self, options: &Options) -> Result<Connected> {
        let token = Token::from_environment()?;
        let connect = |address: &String| {
            Ok(Arc::new(Client::connect(address, token.clone(), self.remote_ca.as_deref())?) as Arc<dyn Machine>)
        };
        let machines = self.remote.iter().map(connect).collect::<Result<Vec<_>>>()?;
        let architecture = options.arch.is_none().then(|| common_architecture(&machines, options)).transpose()?;
        Ok(Connected { machines, architecture })
    }
}

fn common_architecture(machines: &[Arc<dyn Machine>], options: &Options) -> Result<Architecture> {
    let kind = match options.target {
        Some(Target::Cuda) => Kind::Cuda,
        Some(Target::Hip) => Kind::Portable(Api::Hip),
        Some(Target::OpenCl) => Kind::Portable(Api::OpenCl),
        Some(Target::WebGpu) => Kind::Portable(Api::WebGpu),
        _ => Kind::Cpu,
    };
    let of = |machine: &Arc<dyn Machine>| machine.architecture(kind, options.device.unwrap_or(0));
    let first = of(&machines[0])?;
    for other in &machines[1..] {
        if let Some(Architecture { name, .. }) = Some(of(other)?).filter(|own| *own != first) {
            let cause = format!("{} is {}, but {} is {name}", machines[0].address(), first.name, other.address());
            return Err(
                Error::invalid(cause).help("tune on machines of one kind, or give an `--arch` that all can run")
            );
        }
    }
    Ok(first)
}
