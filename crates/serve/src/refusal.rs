//! Why a request gets no answer.

use hyper::StatusCode;
use tensor::{Error, ErrorKind};

/// Messages quote parts of requests, and gRPC carries them in a header.
const MOST_MESSAGE_BYTES: usize = 1500;

pub type Reply<T> = Result<T, Refusal>;

#[derive(Clone, Debug)]
pub struct Refusal {
    pub status: StatusCode,
    pub message: String,
}

impl Refusal {
    pub fn new(status: u16, message: impl Into<String>) -> Self {
        let mut message: String = message.into();
        message.truncate(message.floor_char_boundary(MOST_MESSAGE_BYTES));
        Self { status: StatusCode::from_u16(status).expect("the status has three digits"), message }
    }

    pub fn bad(message: impl Into<String>) -> Self {
        Self::new(400, message)
    }

    pub fn lost() -> Self {
        Error::internal("the thread that had the request has ended").into()
    }

    pub fn grpc_code(&self) -> u16 {
        match self.status.as_u16() {
            400 | 405 | 415 => 3,
            408 => 4,
            404 => 5,
            403 => 7,
            413 | 429 => 8,
            501 => 12,
            503 => 14,
            401 => 16,
            _ => 13,
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Invalid | ErrorKind::Unsupported => 400,
            ErrorKind::Environment => 503,
            _ => 500,
        };
        Self::new(status, error.to_string().replace("\n  ", "; "))
    }
}

/// Does what may take long for so many bytes on a thread that serves no connection.
pub async fn aside<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> Reply<T> + Send + 'static) -> Reply<T> {
    const QUICK_BYTES: usize = 16 << 10;
    if bytes <= QUICK_BYTES { work() } else { tokio::task::spawn_blocking(work).await.map_err(|_| Refusal::lost())? }
}
