//! What client and server agree on: the gRPC method, its message, and the token.
//!
//! ```text
//! package tilewright.remote.v1;
//! service Remote { rpc Session(stream Piece) returns (stream Piece); }
//! message Piece { bytes data = 1; uint32 runs = 2; }
//! ```

use bytes::Bytes;
use std::time::Duration;
use subtle::ConstantTimeEq;
use tensor::{Error, Result};
use tonic::metadata::AsciiMetadataValue;

/// Its version changes with any of the [messages](crate::messages).
pub const METHOD: &str = "/tilewright.remote.v1.Remote/Session";
pub const AUTHORIZATION: &str = "authorization";
/// Well within what gRPC takes by default.
pub const PIECE_BYTES: usize = 1 << 20;
/// Each side pings the other so often, and gives it up after so long without an answer.
pub const PING_EVERY: Duration = Duration::from_secs(10);
pub const LONGEST_SILENCE: Duration = Duration::from_secs(30);

/// A part of a request or of a reply.
#[derive(Clone, prost::Message)]
pub struct Piece {
    #[prost(bytes = "bytes", tag = "1")]
    pub data: Bytes,
    /// In the last piece of a request, how many times the server's time limit it may take. Otherwise 0.
    #[prost(uint32, tag = "2")]
    pub runs: u32,
}

/// The secret that lets a client run code on a server.
#[derive(Clone)]
pub struct Token(AsciiMetadataValue);

impl Token {
    pub(crate) const VARIABLE: &str = "TILEWRIGHT_REMOTE_TOKEN";
    const SHORTEST: usize = 16;

    /// Other users of a machine can read a command line, but not a variable.
    pub fn from_environment() -> Result<Self> {
        Self::new(&std::env::var(Self::VARIABLE).unwrap_or_default())
    }

    pub(crate) fn new(text: &str) -> Result<Self> {
        let is_fit = text.len() >= Self::SHORTEST && text.bytes().all(|byte| byte.is_ascii_graphic());
        let header = format!("Bearer {text}").parse::<AsciiMetadataValue>().ok().filter(|_| is_fit);
        let mut header = header.ok_or_else(|| {
            Error::invalid(format!(
                "{} must hold a token of {} or more ASCII characters, without spaces",
                Self::VARIABLE,
                Self::SHORTEST
            ))
            .help("set it to the same secret on both machines, such as the output of `openssl rand -hex 32`")
        })?;
        header.set_sensitive(true);
        Ok(Self(header))
    }

    pub(crate) fn header(&self) -> AsciiMetadataValue {
        self.0.clone()
    }

    /// It takes as long wherever the first difference is.
    pub(crate) fn is_in(&self, header: &[u8]) -> bool {
        self.0.as_encoded_bytes().ct_eq(header).into()
    }
}

/// An error with its causes, of which the last says most.
pub fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut texts: Vec<_> = std::iter::successors(Some(error), |error| error.source()).map(|e| e.to_string()).collect();
    texts.dedup();
    texts.join(": ")
}

pub fn start_runtime() -> Result<tokio::runtime::Runtime> {
    let started = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    started.map_err(|error| Error::environment(format!("cannot start a thread for the network: {error}")))
}
