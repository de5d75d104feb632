//! Passes one session's bytes between its client and its worker, and ends a worker that takes too long.

use crate::Token;
use crate::messages::{self, PREFIX_BYTES};
use crate::wire::{PIECE_BYTES, Piece};
use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::sync::{Mutex, mpsc};
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

type Replies = mpsc::Sender<Result<Piece, Status>>;

pub struct Workers {
    /// The program and its arguments.
    command: Vec<OsString>,
    time_limit: Duration,
    /// Held while a worker works, so that none disturbs another's timing.
    turn: Mutex<()>,
}

enum End {
    ClientLeft,
    WorkerLeft,
    TimeIsUp,
}

impl Workers {
    pub fn new(command: Vec<OsString>, time_limit: Duration) -> Arc<Self> {
        Arc::new(Self { command, time_limit, turn: Mutex::default() })
    }

    pub fn start_session(
        self: Arc<Self>,
        requests: Streaming<Piece>,
    ) -> Result<ReceiverStream<Result<Piece, Status>>, Status> {
        let (mut child, mut socket) = self.spawn().map_err(|error| {
            Status::failed_precondition(format!("the server cannot start {}: {error}", self.command[0].display()))
        })?;
        let (replies, stream) = mpsc::channel(2);
        tokio::spawn(async move {
            let end = tokio::select! {
                Err(end) = self.relay(requests, &mut socket, &replies) => end,
                () = replies.closed() => End::ClientLeft,
            };
            let status = match end {
                End::ClientLeft => None,
                End::WorkerLeft => Some(Status::aborted(match timeout(self.time_limit, child.wait()).await {
                    Ok(Ok(status)) => format!("the engine's process has ended ({status})"),
                    _ => "the engine's process has stopped answering".into(),
                })),
                End::TimeIsUp => Some(Status::deadline_exceeded(format!(
                    "the engine's process was ended, since it took more than {} s",
                    self.time_limit.as_secs()
                ))),
            };
            // Closing the socket also ends a worker that a wrapper has started as a child of its own.
            drop(socket);
            child.kill().await.ok();
            if let Some(status) = status {
                replies.send(Err(status)).await.ok();
            }
        });
        Ok(ReceiverStream::new(stream))
    }

    fn spawn(&self) -> io::Result<(Child, UnixStream)> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).env_remove(Token::VARIABLE).stdin(OwnedFd::from(theirs)).kill_on_drop(true);
        Ok((command.spawn()?, UnixStream::from_std(ours)?))
    }

    async fn relay(
        &self,
        mut requests: Streaming<Piece>,
        worker: &mut UnixStream,
        replies: &Replies,
    ) -> Result<(), End> {
        loop {
            let Ok(Some(piece)) = requests.message().await else { return Err(End::ClientLeft) };
            if piece.runs == 0 {
                self.in_time(1, worker.write_all(&piece.data)).await?;
                continue;
            }
            // The worker starts when it has the request's last byte.
            let (turn, mut prefix) = (self.turn.lock().await, [0; PREFIX_BYTES]);
            self.in_time(1, worker.write_all(&piece.data)).await?;
            self.in_time(piece.runs, worker.read_exact(&mut prefix)).await?;
            drop(turn);
            let [head, tail] = messages::lengths(&prefix);
            let (mut left, mut data) = (head.saturating_add(tail), prefix.to_vec());
            while left > 0 {
                let (start, length) = (data.len(), left.min(PIECE_BYTES as u64));
                data.resize(start + length as usize, 0);
                self.in_time(1, worker.read_exact(&mut data[start..])).await?;
                let piece = Piece { data: std::mem::take(&mut data).into(), runs: 0 };
                replies.send(Ok(piece)).await.map_err(|_| End::ClientLeft)?;
                left -= length;
            }
        }
    }

    async fn in_time<T>(&self, runs: u32, step: impl Future<Output = io::Result<T>>) -> Result<T, End> {
        let done = timeout(self.time_limit.saturating_mul(runs), step).await;
        done.map_err(|_| End::TimeIsUp)?.map_err(|_| End::WorkerLeft)
    }
}
