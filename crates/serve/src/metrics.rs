//! What Prometheus reads.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use std::time::Instant;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type By<M> = Family<Vec<(&'static str, String)>, M>;

pub struct Metrics {
    registry: Registry,
    requests: By<Counter>,
    request_seconds: By<Histogram>,
    pending: By<Gauge>,
    batch_rows: By<Histogram>,
    run_seconds: By<Histogram>,
    tokens: By<Counter>,
}

/// Those of one model.
#[derive(Clone)]
pub struct Runs {
    pub pending: Gauge,
    batch_rows: Histogram,
    run_seconds: Histogram,
    pub prompt_tokens: Counter,
    pub new_tokens: Counter,
}

impl Runs {
    pub fn record(&self, rows: usize, began: Instant) {
        self.batch_rows.observe(rows as f64);
        self.run_seconds.observe(began.elapsed().as_secs_f64());
    }
}

fn registered<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn new() -> Self {
        let seconds = || By::new_with_constructor(|| Histogram::new(exponential_buckets(1.0 / 4096.0, 2.0, 19)));
        let rows = By::new_with_constructor(|| Histogram::new(exponential_buckets(1.0, 2.0, 10)));
        let mut registry = Registry::with_prefix("tilewright");
        let all = &mut registry;
        Self {
            requests: registered(all, "requests", "Requests for inference or text, by HTTP status", By::default()),
            request_seconds: registered(all, "request_seconds", "From a request's head to its reply's", seconds()),
            pending: registered(all, "pending", "Requests or sequences that wait or run", By::default()),
            batch_rows: registered(all, "batch_rows", "The rows of each run, or the tokens of each step", rows),
            run_seconds: registered(all, "run_seconds", "The time of each run or step", seconds()),
            tokens: registered(all, "tokens", "Tokens of prompts, and new ones", By::default()),
            registry,
        }
    }

    pub fn of_runs(&self, model: &str) -> Runs {
        let labels = vec![("model", model.to_string())];
        let tokens = |kind: &str| self.tokens.get_or_create(&vec![labels[0].clone(), ("kind", kind.into())]).clone();
        Runs {
            pending: self.pending.get_or_create(&labels).clone(),
            batch_rows: self.batch_rows.get_or_create(&labels).clone(),
            run_seconds: self.run_seconds.get_or_create(&labels).clone(),
            prompt_tokens: tokens("prompt"),
            new_tokens: tokens("new"),
        }
    }

    /// `model` is one that the server has, or empty, so that clients cannot make labels.
    pub fn count(&self, model: &str, protocol: &str, status: hyper::StatusCode, began: Instant) {
        let mut labels = vec![("model", model.to_string())];
        if status.is_success() {
            self.request_seconds.get_or_create(&labels).observe(began.elapsed().as_secs_f64());
        }
        labels.extend([("protocol", protocol.into()), ("status", status.as_str().into())]);
        self.requests.get_or_create(&labels).inc();
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).expect("a string takes any text");
        text
    }
}
