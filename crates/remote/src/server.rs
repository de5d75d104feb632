//! Listens, and admits the clients that know the token.

use crate::Token;
use crate::relay::Workers;
use crate::wire::{self, AUTHORIZATION, LONGEST_SILENCE, METHOD, PING_EVERY, Piece};
use std::convert::Infallible;
use std::future::{Ready, ready};
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use tensor::{Error, Result};
use tokio_stream::wrappers::ReceiverStream;
use tonic::body::Body;
use tonic::codegen::{BoxFuture, Service, http};
use tonic::server::{Grpc, StreamingService};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};
use tonic::{Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;

pub struct Settings {
    pub address: SocketAddr,
    pub token: Token,
    pub identity: Option<Identity>,
    pub workers: Arc<Workers>,
}

/// Serves until the process ends. The workers end with it, when their sockets close.
pub fn serve(settings: Settings, announce: impl FnOnce(SocketAddr)) -> Result<()> {
    let Settings { address, token, identity, workers } = settings;
    require_privacy(address, identity.is_some())?;
    let mut server = Server::builder().http2_keepalive_interval(Some(PING_EVERY));
    server = server.http2_keepalive_timeout(Some(LONGEST_SILENCE));
    if let Some(identity) = identity {
        server =
            server.tls_config(ServerTlsConfig::new().identity(identity).timeout(LONGEST_SILENCE)).map_err(|error| {
                Error::invalid(format!("cannot use the certificate and its key: {}", wire::causes(&error)))
                    .help("give both as PEM files")
            })?;
    }
    wire::start_runtime()?.block_on(async {
        let failed = |error| {
            Error::environment(format!("cannot listen on {address}: {error}")).help("choose another with `--listen`")
        };
        let incoming = TcpIncoming::bind(address).map_err(failed)?.with_nodelay(Some(true));
        announce(incoming.local_addr().map_err(failed)?);
        let served = server.serve_with_incoming(Gate { token, workers }, incoming).await;
        served.map_err(|error| Error::environment(format!("the server has failed: {}", wire::causes(&error))))
    })
}

pub fn require_privacy(address: SocketAddr, has_tls: bool) -> Result<()> {
    if has_tls || address.ip().is_loopback() {
        return Ok(());
    }
    Err(Error::invalid(format!("without TLS, whoever sees the traffic to {address} could run code on this machine"))
        .help("give `--tls-cert` and `--tls-key`, or listen on 127.0.0.1 and forward the port with SSH"))
}

/// Decides from a call's headers alone. The body of one that is refused is never read.
#[derive(Clone)]
struct Gate {
    token: Token,
    workers: Arc<Workers>,
}

impl Service<http::Request<Body>> for Gate {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let refusal = if !request.headers().get(AUTHORIZATION).is_some_and(|given| self.token.is_in(given.as_bytes())) {
            Status::unauthenticated("the token is wrong")
        } else if request.uri().path() != METHOD {
            Status::unimplemented(format!("this is Tilewright {}", env!("CARGO_PKG_VERSION")))
        } else {
            let session = Session(self.workers.clone());
            return Box::pin(async { Ok(Grpc::new(ProstCodec::default()).streaming(session, request).await) });
        };
        Box::pin(ready(Ok(refusal.into_http())))
    }
}

struct Session(Arc<Workers>);

impl StreamingService<Piece> for Session {
    type Response = Piece;
    type ResponseStream = ReceiverStream<Result<Piece, Status>>;
    type Future = Ready<Result<Response<Self::ResponseStream>, Status>>;

    fn call(&mut self, request: Request<Streaming<Piece>>) -> Self::Future {
        ready(self.0.clone().start_session(request.into_inner()).map(Response::new))
    }
}
