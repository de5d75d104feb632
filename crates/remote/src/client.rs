//! The connection to a server, and the sessions on it.

use crate::Token;
use crate::messages::{self, Reply, Request};
use crate::wire::{self, AUTHORIZATION, LONGEST_SILENCE, METHOD, PIECE_BYTES, PING_EVERY, Piece};
use bytes::{Buf, Bytes};
use runtime::remote::{CRASHED, LOST};
use std::io::{self, Read};
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use tensor::{Error, Result};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::codegen::http::uri::{Authority, PathAndQuery};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Status, Streaming};
use tonic_prost::ProstCodec;

/// A machine that runs `remote serve`.
#[derive(Clone)]
pub struct Client {
    pub(crate) address: String,
    token: Token,
    channel: Channel,
    runtime: Arc<Runtime>,
}

impl Client {
    /// `authority` is a PEM file with the server's certificate or its issuer's. Without one there is no TLS.
    pub fn connect(address: &str, token: Token, authority: Option<&Path>) -> Result<Self> {
        let client =
            Self::open(address, token, authority).map_err(|error| error.within(format!("remote {address}")))?;
        // A wrong token shows now, and not after a build.
        client.start_session()?.ask(&Request::Hello, Vec::new(), 1)?;
        Ok(client)
    }

    pub(crate) fn open(address: &str, token: Token, authority: Option<&Path>) -> Result<Self> {
        let (endpoint, runtime) = (endpoint(address, authority)?, wire::start_runtime()?);
        let connected = runtime.block_on(async { tokio::time::timeout(LONGEST_SILENCE, endpoint.connect()).await });
        let connected = connected.map_err(|_| "it does not answer".into());
        let channel = connected.and_then(|done| done.map_err(|error| wire::causes(&error))).map_err(|cause| {
            Error::environment(format!("cannot connect: {cause}"))
                .help("check that `remote serve` runs there, and that both sides use TLS or neither does")
        })?;
        Ok(Self { address: address.into(), token, channel, runtime: runtime.into() })
    }

    /// Nothing is sent until the server has accepted the token.
    pub(crate) fn start_session(&self) -> Result<Session> {
        let (requests, stream) = mpsc::channel(2);
        let replies = self.runtime.block_on(self.call(ReceiverStream::new(stream)));
        let replies = replies.map_err(|status| self.explain(&status))?;
        Ok(Session { requests, replies, unread: Bytes::new(), end: None, client: self.clone() })
    }

    pub(crate) async fn call(
        &self,
        pieces: impl tokio_stream::Stream<Item = Piece> + Send + 'static,
    ) -> Result<Streaming<Piece>, Status> {
        let (mut grpc, mut request) = (tonic::client::Grpc::new(self.channel.clone()), tonic::Request::new(pieces));
        request.metadata_mut().insert(AUTHORIZATION, self.token.header());
        grpc.ready().await.map_err(|error| Status::unavailable(wire::causes(&error)))?;
        Ok(grpc.streaming(request, PathAndQuery::from_static(METHOD), ProstCodec::default()).await?.into_inner())
    }

    fn explain(&self, status: &Status) -> Error {
        let message = status.message();
        let error = match status.code() {
            Code::Unauthenticated => Error::invalid(message).help(format!("set {} to the server's", Token::VARIABLE)),
            Code::Unimplemented => Error::unsupported(format!("the server speaks another protocol: {message}"))
                .help("install the same version of Tilewright on both machines"),
            Code::FailedPrecondition => Error::environment(message).help("check its `--wrapper`").coded(LOST),
            Code::Aborted => Error::environment(message).help("see the server's log").coded(CRASHED),
            Code::DeadlineExceeded => {
                Error::environment(message).help("start the server with a longer `--time-limit`").coded(CRASHED)
            }
            _ => Error::environment(format!("the connection is lost: {message}"))
                .help("check that the server still runs, and that both sides use TLS or neither does")
                .coded(LOST),
        };
        self.place(error)
    }

    pub(crate) fn place(&self, error: Error) -> Error {
        error.within(format!("remote {}", self.address))
    }
}

pub fn endpoint(address: &str, authority: Option<&Path>) -> Result<Endpoint> {
    let malformed = || Error::invalid("that is not an address").help("give HOST:PORT, such as 127.0.0.1:7510");
    let parsed = address.parse::<Authority>().ok().filter(|parsed| parsed.port().is_some() && !address.contains('@'));
    let parsed = parsed.ok_or_else(malformed)?;
    let host = parsed.host().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    if authority.is_none() && !is_loopback {
        return Err(Error::invalid("without TLS, the token would cross the network in the clear")
            .help("give the server's certificate with `--remote-ca`, or forward its port with SSH"));
    }
    let scheme = if authority.is_some() { "https" } else { "http" };
    let endpoint = Endpoint::from_shared(format!("{scheme}://{address}")).map_err(|_| malformed())?;
    let endpoint = endpoint.http2_keep_alive_interval(PING_EVERY).keep_alive_timeout(LONGEST_SILENCE);
    let endpoint = endpoint.connect_timeout(LONGEST_SILENCE);
    let Some(path) = authority else { return Ok(endpoint) };
    let trusted = Certificate::from_pem(crate::command::read(path)?);
    endpoint.tls_config(ClientTlsConfig::new().ca_certificate(trusted).domain_name(host)).map_err(|error| {
        Error::invalid(format!("cannot trust {}: {}", path.display(), wire::causes(&error))).help("give a PEM file")
    })
}

/// One worker on the server, which ends when this is dropped.
pub struct Session {
    requests: mpsc::Sender<Piece>,
    replies: Streaming<Piece>,
    unread: Bytes,
    /// Why no more can be asked.
    end: Option<Error>,
    /// Last, so that its runtime outlives the streams.
    pub client: Client,
}

impl Session {
    /// The request may take `runs` times the server's time limit.
    pub fn ask(&mut self, request: &Request, tail: Vec<Bytes>, runs: usize) -> Result<(Reply, Bytes)> {
        self.end.clone().map_or(Ok(()), Err)?;
        let answered = messages::encode(request, tail).and_then(|parts| {
            self.send(parts, runs.clamp(1, u32::MAX as usize) as u32);
            messages::read(self)
        });
        match answered {
            Ok((Reply::Failed(failure), _)) => Err(self.client.place(failure.into_error())),
            Ok(answer) => Ok(answer),
            Err(error) => {
                let damaged = || self.client.explain(&Status::aborted(format!("cannot read the reply: {error}")));
                Err(self.end.get_or_insert_with(damaged).clone())
            }
        }
    }

    /// Stops early if the call has ended, of which the replies then give the cause.
    fn send(&mut self, mut parts: Vec<Bytes>, runs: u32) {
        parts.retain(|part| !part.is_empty());
        let pieces = parts.iter().flat_map(|part| part.chunks(PIECE_BYTES).map(|data| part.slice_ref(data)));
        let mut pieces = pieces.peekable();
        self.client.runtime.block_on(async {
            while let Some(data) = pieces.next() {
                let piece = Piece { data, runs: if pieces.peek().is_none() { runs } else { 0 } };
                // The server says nothing during a request, unless the session has ended.
                tokio::select! {
                    biased;
                    sent = self.requests.send(piece) => if sent.is_err() { return },
                    early = self.replies.message() => {
                        let status = early.err().unwrap_or_else(|| Status::unavailable("the server ended the session"));
                        self.end = Some(self.client.explain(&status));
                        return;
                    }
                }
            }
        });
    }
}

impl Read for Session {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() && self.end.is_none() {
            let ended = || Status::unavailable("the server ended the session");
            match self.client.runtime.block_on(self.replies.message()).and_then(|piece| piece.ok_or_else(ended)) {
                Ok(piece) => self.unread = piece.data,
                Err(status) => self.end = Some(self.client.explain(&status)),
            }
        }
        (&mut self.unread).reader().read(to)
    }
}
