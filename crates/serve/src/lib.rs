//! An inference server: the Open Inference Protocol over HTTP and gRPC, and OpenAI's routes for language models.
//!
//! Each model has one thread that runs it and a bounded queue before that. No route takes a model or names a file.
#![cfg(feature = "server")]
#![forbid(unsafe_code)]

mod body;
mod connections;
mod grpc;
mod http;
mod impatient;
mod inference;
mod metrics;
mod queue;
mod refusal;
mod text;

pub use connections::Listeners;
use hyper::HeaderMap;
use hyper::header::AUTHORIZATION;
use inference::TensorModel;
use metrics::Metrics;
use refusal::{Refusal, Reply};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use subtle::ConstantTimeEq;
use tensor::{Error, Result};
use text::TextModel;
use tilewright::{Generator, Tokenizer};
use tokio::sync::Semaphore;

/// The requests in the server hold at most this many of the largest bodies together.
const BODIES_IN_MEMORY: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The rows that requests are joined up to.
    pub batch: usize,
    /// How long a request waits for others to join it.
    pub batch_delay: Duration,
    /// The requests or sequences that wait for one model or run on it.
    pub queue: usize,
    pub body_bytes: usize,
    /// The working memory of one run.
    pub workspace_bytes: usize,
    pub connections: usize,
    /// How long a client may take to send a request's head, to send its body, or to take more of a reply.
    pub patience: Duration,
}

enum Model {
    Tensors(Arc<TensorModel>),
    Text(Arc<TextModel>),
}

pub struct Server {
    models: BTreeMap<String, Model>,
    limits: Limits,
    api_key: Option<String>,
    metrics: Metrics,
    /// A permit for each byte of a body.
    body_room: Arc<Semaphore>,
}

impl Server {
    pub fn new(limits: Limits, api_key: Option<String>) -> Self {
        let room = limits.body_bytes.saturating_mul(BODIES_IN_MEMORY).min(Semaphore::MAX_PERMITS);
        let body_room = Semaphore::new(room).into();
        Self { models: BTreeMap::new(), limits, api_key, metrics: Metrics::new(), body_room }
    }

    /// Names go into paths and into the labels of metrics as they are.
    pub fn is_name(name: &str) -> bool {
        name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.chars().all(|own| own.is_ascii_alphanumeric() || "_-.".contains(own))
    }

    /// Gives a sentence on whether its requests are joined into batches.
    pub fn add_engine(&mut self, name: &str, engine: runtime::Engine) -> Result<String> {
        let (model, batching) = TensorModel::start(name, engine, self.limits, self.metrics.of_runs(name))?;
        self.models.insert(name.into(), Model::Tensors(model.into()));
        Ok(batching)
    }

    /// The folder and the context are the generator's. With them, prompts are made and checked beside its thread.
    pub fn add_generator(
        &mut self,
        name: &str,
        generator: Generator,
        folder: &Path,
        context: Option<usize>,
    ) -> Result<()> {
        let (tokenizer, context) = (Tokenizer::open(folder)?, generate::Folder::open(folder)?.context(context)?);
        let model = TextModel::start(name, generator, tokenizer, context, self.limits, self.metrics.of_runs(name))?;
        self.models.insert(name.into(), Model::Text(model.into()));
        Ok(())
    }

    /// Serves until SIGINT or SIGTERM, then finishes what it has accepted. `on_ready` is called once those are handled.
    pub fn run(self, listeners: Listeners, on_ready: impl FnOnce()) -> Result<()> {
        let served = connections::serve(Arc::new(self), listeners, on_ready);
        served.map_err(|error| Error::environment(format!("the server stops: {error}")))
    }

    fn authorize(&self, headers: &HeaderMap) -> Reply<()> {
        let Some(key) = &self.api_key else { return Ok(()) };
        let given = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        match given {
            Some((scheme, token))
                if scheme.eq_ignore_ascii_case("bearer") && bool::from(token.as_bytes().ct_eq(key.as_bytes())) =>
            {
                Ok(())
            }
            _ => Err(Refusal::new(401, "the API key is missing or wrong; send it as `Authorization: Bearer KEY`")),
        }
    }

    /// An empty version is any.
    fn model(&self, name: &str, version: &str) -> Reply<&Model> {
        let model = self.models.get(name).filter(|_| ["", inference::VERSION].contains(&version));
        model.ok_or_else(|| {
            let (names, only) = (self.models.keys().collect::<Vec<_>>(), inference::VERSION);
            Refusal::new(404, format!("there is no such model; the server has {names:?}, each in version {only}"))
        })
    }

    fn tensor_model(&self, name: &str, version: &str) -> Reply<&Arc<TensorModel>> {
        match self.model(name, version)? {
            Model::Tensors(model) => Ok(model),
            Model::Text(_) => Err(Refusal::bad(format!("{name} is a language model; use /v1/chat/completions"))),
        }
    }
}
