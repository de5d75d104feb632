//! `tilewright serve`

use crate::model::Model;
use crate::options::{Shared, seconds};
use crate::{Failure, Outcome, text};
use clap::builder::{NonEmptyStringValueParser, RangedU64ValueParser};
use serve::{Limits, Listeners, Server};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tilewright::compiler::{Goal, Reuse};
use tilewright::settings::byte_count;
use tilewright::{Generator, GeneratorOptions};

const DEFAULT_ADDRESSES: (&str, &str) = ("127.0.0.1:8000", "127.0.0.1:8001");
const MOST_COUNT: u64 = 1 << 20;
const DEFAULT_WORKSPACE: u64 = 4 << 30;
/// Protobuf's limit. The server also counts a body's bytes in 32 bits.
const LARGEST_BODY: u64 = 2 << 30;
const LONGEST_WAIT: Duration = Duration::from_secs(86_400);

type Named = (String, PathBuf);

#[derive(clap::Args)]
pub struct Args {
    /// An ONNX file, an engine or a language model's folder, and the name that clients call it
    #[arg(value_name = "NAME=MODEL", value_parser = named, required_unless_present = "generate")]
    models: Vec<Named>,
    /// A language model, as a folder or as hf:OWNER/REPO[/FILE]
    #[arg(long, value_name = "NAME=DIR", value_parser = named)]
    generate: Vec<Named>,
    /// Where to serve HTTP [default: 127.0.0.1:8000, unless only --grpc is given]
    #[arg(long, value_name = "ADDRESS")]
    http: Option<String>,
    /// Where to serve gRPC [default: 127.0.0.1:8001, unless only --http is given]
    #[arg(long, value_name = "ADDRESS")]
    grpc: Option<String>,
    /// Require this bearer token of all but health checks. Other users can see an argument, but not the variable
    #[arg(long, value_name = "KEY", env = "TILEWRIGHT_API_KEY", hide_env_values = true, value_parser = NonEmptyStringValueParser::new())]
    api_key: Option<String>,
    #[command(flatten)]
    limits: LimitArgs,
    #[command(flatten)]
    shared: Shared,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
struct LimitArgs {
    /// The rows that requests are joined up to; 1 joins none [default: 32, or 8 sequences of a language model]
    #[arg(long, value_name = "ROWS", value_parser = count())]
    max_batch: Option<usize>,
    /// How long a request waits for others to join it
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = wait)]
    batch_delay: Duration,
    /// The requests or sequences that may wait for each model or run on it
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = count())]
    max_queue: usize,
    /// The largest request
    #[arg(long, value_name = "BYTES", default_value = "64M", value_parser = body_size)]
    max_body: u64,
    /// The open connections on each address; any more wait
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = count())]
    max_connections: usize,
    /// How long a client may stay idle, take to send a request's head or body, or leave a reply unread
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = wait)]
    client_timeout: Duration,
    /// The most tokens of a language model's sequence [default: from config.json]
    #[arg(long, value_name = "TOKENS")]
    context: Option<usize>,
    /// The tokens that a language model's cache holds [default: the context, but at most 8192]
    #[arg(long, value_name = "TOKENS")]
    cache_tokens: Option<usize>,
}

fn count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=MOST_COUNT)
}

fn body_size(text: &str) -> Result<u64, String> {
    Some(byte_count(text)?).filter(|bytes| *bytes <= LARGEST_BODY).ok_or("expected at most 2G".into())
}

fn wait(text: &str) -> Result<Duration, String> {
    Some(seconds(text)?).filter(|time| *time <= LONGEST_WAIT).ok_or("expected at most a day".into())
}

fn named(text: &str) -> Result<Named, &'static str> {
    let parts = text.split_once('=').filter(|(name, path)| Server::is_name(name) && !path.is_empty());
    parts
        .map(|(name, path)| (name.into(), path.into()))
        .ok_or("expected NAME=MODEL, with a name of letters, digits and _-.")
}

impl LimitArgs {
    fn limits(&self, shared: &Shared) -> Limits {
        let bytes = |count| usize::try_from(count).unwrap_or(usize::MAX);
        Limits {
            batch: self.max_batch.unwrap_or(32),
            batch_delay: self.batch_delay,
            queue: self.max_queue,
            body_bytes: bytes(self.max_body),
            workspace_bytes: bytes(shared.max_workspace.unwrap_or(DEFAULT_WORKSPACE)),
            connections: self.max_connections,
            patience: self.client_timeout,
        }
    }
}

pub fn main(args: &Args) -> Outcome {
    args.shared.refuse_shards("`serve`")?;
    let mut names = BTreeSet::new();
    if let Some((name, _)) = args.models.iter().chain(&args.generate).find(|(name, _)| !names.insert(name)) {
        return Err(Failure::Usage(format!("two models are named {name}")));
    }
    let listeners = match (args.http.as_deref(), args.grpc.as_deref()) {
        (None, None) => Listeners::bind(Some(DEFAULT_ADDRESSES.0), Some(DEFAULT_ADDRESSES.1)),
        (http, grpc) => Listeners::bind(http, grpc),
    }?;
    let mut server = Server::new(args.limits.limits(&args.shared), args.api_key.clone());
    let plain = args.models.iter().map(|model| (model, model.1.is_dir()));
    for ((name, path), is_language_model) in plain.chain(args.generate.iter().map(|model| (model, true))) {
        let added = if is_language_model { add_generator } else { add_engine }(args, &mut server, name, path);
        let remark = added.map_err(|failure| match failure {
            Failure::Error(error) => error.within(format!("model {name}")).into(),
            other => other,
        })?;
        if !args.shared.is_quiet() {
            text::note(format!("{name}: {remark}"));
        }
    }
    let addresses: Vec<_> = listeners.addresses().collect();
    if args.api_key.is_none() && addresses.iter().any(|(_, address)| !address.ip().is_loopback()) {
        text::note(
            "warning: whoever can reach this machine can use the models; set TILEWRIGHT_API_KEY to require a key",
        );
    }
    // A server goes on whether or not anyone reads this.
    let announce = || addresses.iter().for_each(|(scheme, address)| drop(text::print(format!("{scheme}://{address}"))));
    Ok(server.run(listeners, announce)?)
}

fn add_engine(args: &Args, server: &mut Server, name: &str, path: &Path) -> Outcome<String> {
    let model = Model::open(path, &args.shared)?;
    let options = model.options(&args.shared)?;
    let file = model.into_engine_file(&args.shared, &options, Reuse::SameUsualSizes)?;
    Ok(server.add_engine(name, options.load(file)?)?)
}

fn add_generator(args: &Args, server: &mut Server, name: &str, folder: &Path) -> Outcome<String> {
    args.shared.refuse_calibration("generation")?;
    let (options, mut sizes) = (args.shared.options()?, GeneratorOptions::default());
    Goal::new(&options)?.require_device(&options)?;
    (sizes.context, sizes.cache_tokens) = (args.limits.context, args.limits.cache_tokens);
    sizes.batch = args.limits.max_batch.unwrap_or(sizes.batch);
    let folder = args
        .shared
        .with_progress(&options, |options| tilewright::hub::decoder_folder(folder, &mut sizes.model, options))?;
    let generator = args.shared.with_progress(&options, |options| Generator::open(&folder, &sizes, options))?;
    let room = generator.free_tokens();
    server.add_generator(name, generator, &folder, sizes.context)?;
    Ok(format!("up to {} sequences run together, in a cache of {room} tokens", sizes.batch))
}
