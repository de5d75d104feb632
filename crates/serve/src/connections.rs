//! Accepting connections, and ending them when the server stops.

use crate::body::Request;
use crate::impatient::Impatient;
use crate::{Server, grpc, http};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use tensor::{Error, Result};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::sleep;

/// Models have threads of their own, so these only move bytes.
const MOST_THREADS: usize = 4;
const MOST_HEAD_BYTES: usize = 64 << 10;
/// HTTP/2's greeting. Until it has come, no ping can find out a silent client.
const PREFACE_BYTES: usize = 24;
const STREAMS_PER_CONNECTION: u32 = 256;
/// After a failure to accept, which is most often a lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
enum Protocol {
    Http,
    Grpc,
}

/// They are made before the models are loaded, so that a taken port is found out at once.
pub struct Listeners([Option<std::net::TcpListener>; 2]);

impl Listeners {
    pub fn bind(http: Option<&str>, grpc: Option<&str>) -> Result<Self> {
        let bind = |address: &str| {
            std::net::TcpListener::bind(address).map_err(|error| {
                Error::environment(format!("cannot listen on {address}: {error}"))
                    .help("give HOST:PORT with an address of this machine and a free port, or port 0 for any")
            })
        };
        Ok(Self([http.map(bind).transpose()?, grpc.map(bind).transpose()?]))
    }

    /// Each with its scheme.
    pub fn addresses(&self) -> impl Iterator<Item = (&'static str, SocketAddr)> {
        ["http", "grpc"]
            .into_iter()
            .zip(&self.0)
            .filter_map(|(name, own)| Some((name, own.as_ref()?.local_addr().ok()?)))
    }
}

struct Signals {
    #[cfg(unix)]
    both: [tokio::signal::unix::Signal; 2],
}

impl Signals {
    #[cfg(unix)]
    fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self { both: [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?] })
    }

    #[cfg(unix)]
    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.both;
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    }

    #[cfg(not(unix))]
    fn new() -> io::Result<Self> {
        Ok(Self {})
    }

    #[cfg(not(unix))]
    async fn next(&mut self) {
        tokio::signal::ctrl_c().await.ok();
    }
}

pub fn serve(server: Arc<Server>, Listeners([http, grpc]): Listeners, on_ready: impl FnOnce()) -> io::Result<()> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(cores.div_ceil(4).min(MOST_THREADS)).max_blocking_threads(cores.max(2)).enable_all();
    builder.build()?.block_on(async {
        let (mut signals, connections) = (Signals::new()?, GracefulShutdown::new());
        on_ready();
        tokio::select! {
            failed = accept(&server, http, Protocol::Http, &connections) => failed?,
            failed = accept(&server, grpc, Protocol::Grpc, &connections) => failed?,
            () = signals.next() => {}
        }
        tokio::select! {
            () = connections.shutdown() => Ok(()),
            () = signals.next() => Err(io::Error::other("a second signal came before all requests were answered")),
        }
    })
}

async fn accept(
    server: &Arc<Server>,
    listener: Option<std::net::TcpListener>,
    protocol: Protocol,
    connections: &GracefulShutdown,
) -> io::Result<()> {
    let Some(listener) = listener else { return std::future::pending().await };
    listener.set_nonblocking(true)?;
    let (listener, places) = (TcpListener::from_std(listener)?, Arc::new(Semaphore::new(server.limits.connections)));
    loop {
        let place = places.clone().acquire_owned().await;
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let connection = converse(server.clone(), stream, protocol, connections.watcher());
        tokio::spawn(async move { (connection.await, place) });
    }
}

/// A connection that breaks concerns only its client, so its error is dropped.
async fn converse(server: Arc<Server>, stream: TcpStream, protocol: Protocol, watcher: Watcher) {
    let patience = server.limits.patience;
    stream.set_nodelay(true).ok();
    let service = service_fn(move |request| {
        let (server, request) = (server.clone(), Request::new(request));
        async move {
            Ok::<_, Infallible>(match protocol {
                Protocol::Http => http::answer(&server, request).await,
                Protocol::Grpc => grpc::answer(&server, request).await,
            })
        }
    });
    let stream = Impatient::new(stream, patience);
    match protocol {
        Protocol::Http => {
            let mut builder = http1::Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(patience).max_buf_size(MOST_HEAD_BYTES);
            watcher.watch(builder.serve_connection(TokioIo::new(stream), service)).await.ok();
        }
        Protocol::Grpc => {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder.timer(TokioTimer::new()).keep_alive_interval(patience).keep_alive_timeout(patience);
            builder.max_concurrent_streams(STREAMS_PER_CONNECTION);
            let stream = stream.expecting(PREFACE_BYTES);
            watcher.watch(builder.serve_connection(TokioIo::new(stream), service)).await.ok();
        }
    }
}
