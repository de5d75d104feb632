//! A connection that fails where its client would otherwise hold it, and its reply, for ever.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};

pub struct Impatient {
    stream: TcpStream,
    patience: Duration,
    /// Runs while no byte can be written.
    stalled: Option<Pin<Box<Sleep>>>,
    /// The bytes that are still awaited, and their deadline.
    greeting: Option<(usize, Pin<Box<Sleep>>)>,
}

fn failing_at<T>(deadline: &mut Pin<Box<Sleep>>, context: &mut Context) -> Poll<io::Result<T>> {
    deadline.as_mut().poll(context).map(|()| Err(io::ErrorKind::TimedOut.into()))
}

impl Impatient {
    pub fn new(stream: TcpStream, patience: Duration) -> Self {
        Self { stream, patience, stalled: None, greeting: None }
    }

    /// The client must also send its first bytes in time.
    pub fn expecting(self, bytes: usize) -> Self {
        Self { greeting: Some((bytes, Box::pin(sleep(self.patience)))), ..self }
    }
}

impl AsyncRead for Impatient {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let read = Pin::new(&mut self.stream).poll_read(context, buffer);
        if let Some((awaited, deadline)) = self.greeting.as_mut().filter(|(awaited, _)| *awaited > 0) {
            *awaited = awaited.saturating_sub(buffer.filled().len() - before);
            if read.is_pending() {
                return failing_at(deadline, context);
            }
        }
        read
    }
}

impl AsyncWrite for Impatient {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(self: Pin<&mut Self>, context: &mut Context, pieces: &[IoSlice]) -> Poll<io::Result<usize>> {
        let Self { stream, patience, stalled, .. } = self.get_mut();
        let written = Pin::new(stream).poll_write_vectored(context, pieces);
        if written.is_pending() {
            return failing_at(stalled.get_or_insert_with(|| Box::pin(sleep(*patience))), context);
        }
        *stalled = None;
        written
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
