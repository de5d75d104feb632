//! What a client and its worker say to each other.
//!
//! A message is the lengths of its head and its tail as little-endian 64-bit words, the head in the postcard encoding,
//! and the tail, which holds an engine or tensors.

use bytes::Bytes;
use plan::ALIGNMENT;
use runtime::remote::{Architecture, Facts, Kind};
use runtime::{Excerpt, Limits, Timing};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::{self, Read};
use std::time::Duration;
use tensor::{DType, Error, ErrorKind, Result, Tensor};

pub const PREFIX_BYTES: usize = 16;

#[derive(Serialize, Deserialize)]
pub enum Request {
    Hello,
    Architecture {
        kind: Kind,
        device: usize,
    },
    /// The tail is the engine.
    Load {
        threads: Option<usize>,
        device: usize,
    },
    /// The tail is the inputs of all later runs.
    Feed(Vec<Layout>),
    Run {
        is_timed: bool,
    },
    TimeRuns(usize),
    TimeExcerpt(Excerpt, usize),
    Limits,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Architecture(Architecture),
    Loaded(Facts),
    Done,
    /// The tail is the outputs.
    Ran(Vec<Layout>, Vec<Timing>),
    Times(Vec<Duration>),
    Limits(Limits),
    Failed(Failure),
}

/// A tensor in a tail. Each starts at a multiple of [`ALIGNMENT`].
#[derive(Serialize, Deserialize)]
pub struct Layout {
    dtype: DType,
    shape: Vec<usize>,
    bytes: usize,
}

pub fn pack<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> (Vec<Layout>, Vec<Bytes>) {
    let (mut layouts, mut tail) = (Vec::new(), Vec::new());
    for tensor in tensors {
        let bytes = tensor.bytes().len();
        layouts.push(Layout { dtype: tensor.dtype(), shape: tensor.shape().into(), bytes });
        tail.extend([tensor.bytes().clone(), vec![0; bytes.next_multiple_of(ALIGNMENT) - bytes].into()]);
    }
    (layouts, tail)
}

pub fn unpack(layouts: &[Layout], mut tail: Bytes) -> Result<Vec<Tensor>> {
    let tensor = |layout: &Layout| {
        let room = layout.bytes.checked_next_multiple_of(ALIGNMENT).filter(|&room| room <= tail.len());
        let room = room.ok_or_else(|| Error::invalid("a message is shorter than its tensors"))?;
        Tensor::from_bytes(layout.dtype, &layout.shape, tail.split_to(room).slice(..layout.bytes))
    };
    layouts.iter().map(tensor).collect()
}

/// The parts of a message, which are not copied.
pub fn encode(head: &impl Serialize, tail: Vec<Bytes>) -> io::Result<Vec<Bytes>> {
    let head = postcard::to_allocvec(head).map_err(io::Error::other)?;
    let lengths = [head.len(), tail.iter().map(Bytes::len).sum()].map(|length| (length as u64).to_le_bytes());
    Ok([[lengths.as_flattened(), &head].concat().into()].into_iter().chain(tail).collect())
}

/// Those of the head and of the tail.
pub fn lengths(prefix: &[u8; PREFIX_BYTES]) -> [u64; 2] {
    let words = prefix.as_chunks().0;
    [words[0], words[1]].map(u64::from_le_bytes)
}

pub fn read<T: DeserializeOwned>(from: &mut impl Read) -> io::Result<(T, Bytes)> {
    let mut prefix = [0; PREFIX_BYTES];
    from.read_exact(&mut prefix)?;
    let ([head_bytes, tail_bytes], mut head) = (lengths(&prefix), Vec::new());
    from.take(head_bytes).read_to_end(&mut head)?;
    let head =
        postcard::from_bytes(&head).map_err(|error| io::Error::other(format!("a message is damaged: {error}")))?;
    if tail_bytes == 0 {
        return Ok((head, Bytes::new()));
    }
    // A mapping is aligned as an engine must be, and too large a one is an error, not an abort.
    let mut tail = memmap2::MmapMut::map_anon(tail_bytes.try_into().map_err(io::Error::other)?)?;
    from.read_exact(&mut tail)?;
    Ok((head, Bytes::from_owner(tail)))
}

/// An [`Error`] on its way.
#[derive(Serialize, Deserialize)]
pub struct Failure {
    /// A position in [`KINDS`].
    kind: usize,
    message: String,
    places: Vec<String>,
    remedy: Option<String>,
}

const KINDS: [ErrorKind; 3] = [ErrorKind::Invalid, ErrorKind::Unsupported, ErrorKind::Environment];

impl Failure {
    pub fn new(error: &Error) -> Self {
        Self {
            kind: KINDS.iter().position(|&kind| kind == error.kind()).unwrap_or(KINDS.len()),
            message: error.message().into(),
            places: error.places().map(String::from).collect(),
            remedy: error.remedy().map(String::from),
        }
    }

    pub fn into_error(self) -> Error {
        let Self { kind, message, places, remedy } = self;
        let error = match KINDS.get(kind) {
            Some(ErrorKind::Invalid) => Error::invalid(message),
            Some(ErrorKind::Unsupported) => Error::unsupported(message),
            Some(ErrorKind::Environment) => Error::environment(message),
            _ => Error::internal(message),
        };
        places.into_iter().rev().fold(remedy.into_iter().fold(error, Error::help), Error::within)
    }
}
