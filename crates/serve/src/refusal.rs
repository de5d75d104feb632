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

enum GrpcCode {
    InvalidArgument = 3,
    DeadlineExceeded = 4,
    NotFound = 5,
    PermissionDenied = 7,
    ResourceExhausted = 8,
    Unimplemented = 12,
    Internal = 13,
    Unavailable = 14,
    Unauthenticated = 16,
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
        let code = match self.status.as_u16() {
            400 | 405 | 415 => GrpcCode::InvalidArgument,
            408 => GrpcCode::DeadlineExceeded,
            404 => GrpcCode::NotFound,
            403 => GrpcCode::PermissionDenied,
            413 | 429 => GrpcCode::ResourceExhausted,
            501 => GrpcCode::Unimplemented,
            503 => GrpcCode::Unavailable,
            401 => GrpcCode::Unauthenticated,
            _ => GrpcCode::Internal,
        };
        code as u16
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
