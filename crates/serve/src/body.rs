//! The bodies of requests, within their limits, and of replies.

use crate::Server;
use crate::refusal::{Refusal, Reply, aside};
use bytes::Bytes;
use flate2::read::{GzDecoder, ZlibDecoder};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame, Incoming, SizeHint};
use hyper::header::{CONTENT_TYPE, EXPECT, HeaderValue};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Response};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::Read;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;

/// How long the rest of a refused body is discarded.
const LINGER: Duration = Duration::from_secs(5);

/// A request. What it has read counts against the server's memory for as long as any of it is held.
pub struct Request {
    pub head: Parts,
    body: Option<Incoming>,
}

/// Bytes, with their share of the server's room.
struct Counted {
    bytes: Vec<u8>,
    room: Arc<Semaphore>,
    limit: usize,
    share: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

fn too_large(limit: usize) -> Refusal {
    Refusal::new(413, format!("the request has more than {limit} bytes; send less at a time"))
}

impl Counted {
    fn new(server: &Server, limit: usize) -> Self {
        Self {
            bytes: Vec::new(),
            room: server.body_room.clone(),
            limit: limit.min(server.limits.body_bytes),
            share: None,
        }
    }

    fn append(&mut self, more: &[u8]) -> Reply<()> {
        let count = u32::try_from(more.len()).ok().filter(|_| self.bytes.len() + more.len() <= self.limit);
        let permit = self.room.clone().try_acquire_many_owned(count.ok_or_else(|| too_large(self.limit))?);
        let permit =
            permit.map_err(|_| Refusal::new(503, "the server holds all the requests it can; try again later"))?;
        match &mut self.share {
            Some(share) => share.merge(permit),
            none => *none = Some(permit),
        }
        self.bytes.extend_from_slice(more);
        Ok(())
    }
}

impl Request {
    pub fn new(request: hyper::Request<Incoming>) -> Self {
        let (head, body) = request.into_parts();
        Self { head, body: Some(body) }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name).map(|value| value.to_str().unwrap_or("?"))
    }

    /// At most `limit` bytes, and the server's own limit.
    pub async fn read(&mut self, server: &Server, limit: usize) -> Reply<Bytes> {
        let (mut counted, body) = (Counted::new(server, limit), self.body.as_mut().expect("only dropping takes it"));
        if body.size_hint().lower() > counted.limit as u64 {
            return Err(too_large(counted.limit));
        }
        self.head.headers.remove(EXPECT);
        let read = async {
            while let Some(frame) = body.frame().await {
                let frame = frame.map_err(|error| Refusal::bad(format!("the body is broken: {error}")))?;
                frame.data_ref().map_or(Ok(()), |data| counted.append(data))?;
            }
            Ok(())
        };
        let late = |_| Err(Refusal::new(408, "the body did not arrive in time"));
        timeout(server.limits.patience, read).await.unwrap_or_else(late)?;
        self.body = None;
        Ok(Bytes::from_owner(counted))
    }
}

impl Drop for Request {
    /// Many clients read no reply until they have sent all, and would see only a broken connection.
    fn drop(&mut self) {
        if let Some(mut body) = self.body.take().filter(|body| !body.is_end_stream())
            && !self.head.headers.contains_key(EXPECT)
        {
            tokio::spawn(timeout(LINGER, async move { while let Some(Ok(_)) = body.frame().await {} }));
        }
    }
}

/// The limits hold for the result too.
pub async fn decompress(server: &Server, bytes: Bytes, encoding: Option<&str>, limit: usize) -> Reply<Bytes> {
    let mut decoder: Box<dyn Read + Send> = match encoding {
        None | Some("identity") => return Ok(bytes),
        Some("gzip") => Box::new(GzDecoder::new(std::io::Cursor::new(bytes))),
        Some("deflate") => Box::new(ZlibDecoder::new(std::io::Cursor::new(bytes))),
        Some(other) => {
            return Err(Refusal::new(415, format!("the encoding {other:?} is unknown; use gzip or deflate")));
        }
    };
    let (mut counted, mut piece) = (Counted::new(server, limit), vec![0; 64 << 10]);
    let inflate = move || loop {
        match decoder.read(&mut piece) {
            Ok(0) => return Ok(Bytes::from_owner(counted)),
            Ok(length) => counted.append(&piece[..length])?,
            Err(error) => return Err(Refusal::bad(format!("the body cannot be decompressed: {error}"))),
        }
    };
    aside(usize::MAX, inflate).await
}

pub enum Body {
    /// Pieces that are sent without being joined, and then any trailers.
    Whole(VecDeque<Bytes>, Option<HeaderMap>),
    Stream(mpsc::Receiver<Bytes>),
}

impl Body {
    pub fn of(pieces: impl IntoIterator<Item = Bytes>) -> Self {
        Self::Whole(pieces.into_iter().filter(|piece| !piece.is_empty()).collect(), None)
    }

    pub fn reply(self, content_type: &'static str) -> Response<Self> {
        let mut response = Response::new(self);
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        response
    }
}

pub fn json(value: &serde_json::Value) -> Response<Body> {
    Body::of([value.to_string().into()]).reply("application/json")
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        match self.get_mut() {
            Self::Whole(pieces, trailers) => Poll::Ready(
                pieces.pop_front().map(Frame::data).or_else(|| trailers.take().map(Frame::trailers)).map(Ok),
            ),
            Self::Stream(pieces) => pieces.poll_recv(context).map(|piece| piece.map(Frame::data).map(Ok)),
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole(pieces, None) if pieces.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(pieces, None) => SizeHint::with_exact(pieces.iter().map(|piece| piece.len() as u64).sum()),
            _ => SizeHint::new(),
        }
    }
}
