//! The process that holds one session's engine.

use crate::messages::{self, Failure, Reply, Request};
use bytes::Bytes;
use plan::EngineFile;
use runtime::remote::{Architecture, Facts};
use runtime::{Context, Engine, Gauge, Rig};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use tensor::{Error, Result, Tensor};

/// Standard input is a socket, which carries the replies too, so that a driver may print what it likes.
pub fn answer_standard_input() -> Result<()> {
    let failed = |error: io::Error| Error::environment(format!("the worker has lost its server: {error}"));
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned().map_err(failed)?);
    let (mut incoming, (sender, requests)) = (socket.try_clone().map_err(failed)?, mpsc::channel());
    // It ends the process when the server has gone, even if the engine's code never returns.
    std::thread::spawn(move || {
        let error = loop {
            match messages::read::<Request>(&mut incoming) {
                Ok(request) => drop(sender.send(request)),
                Err(error) => break error,
            }
        };
        let has_ended = error.kind() == io::ErrorKind::UnexpectedEof;
        if !has_ended {
            writeln!(io::stderr(), "error: the worker cannot read a request: {error}").ok();
        }
        std::process::exit((!has_ended).into());
    });
    let mut worker = Worker::default();
    for (request, tail) in requests {
        let (reply, tail) =
            worker.answer(request, tail).unwrap_or_else(|error| (Reply::Failed(Failure::new(&error)), Vec::new()));
        let parts = messages::encode(&reply, tail).map_err(failed)?;
        parts.iter().try_for_each(|part| socket.write_all(part)).map_err(failed)?;
    }
    Ok(())
}

#[derive(Default)]
struct Worker {
    loaded: Option<(Engine, Context)>,
    feed: Vec<(String, Tensor)>,
    /// On the feed.
    rig: Option<Rig>,
    gauge: Option<Gauge>,
}

fn not_loaded() -> Error {
    Error::invalid("the session has no engine")
}

impl Worker {
    fn answer(&mut self, request: Request, tail: Bytes) -> Result<(Reply, Vec<Bytes>)> {
        let loaded = self.loaded.as_mut().ok_or_else(not_loaded);
        let reply = match request {
            Request::Hello => Reply::Done,
            Request::Architecture { kind, device } => Reply::Architecture(Architecture::of_this_machine(kind, device)?),
            Request::Load { threads, device } => {
                let threads = threads.unwrap_or_else(|| hardware::available_threads().min(runtime::MAX_THREADS));
                let engine = Engine::load_on(EngineFile::parse(tail)?, threads, device)?;
                let facts = Facts::of(&engine, device)?;
                *self = Self { loaded: Some((engine.clone(), engine.context())), ..Self::default() };
                Reply::Loaded(facts)
            }
            Request::Feed(layouts) => {
                let names = loaded?.0.plan().inputs.iter().map(|port| port.name.clone());
                (self.feed, self.rig) = (names.zip(messages::unpack(&layouts, tail)?).collect(), None);
                Reply::Done
            }
            Request::Run { is_timed } => {
                let mut timings = Vec::new();
                let outputs = loaded?.1.run_named(&self.feed, is_timed.then_some(&mut timings))?;
                let (layouts, tail) = messages::pack(&outputs);
                return Ok((Reply::Ran(layouts, timings), tail));
            }
            Request::TimeRuns(runs) => Reply::Times(loaded?.1.time_runs(&self.feed, runs)?),
            Request::TimeExcerpt(excerpt, runs) => {
                let rig = self.rig.take().map_or_else(|| Rig::new(loaded?.0.clone(), &self.feed), Ok)?;
                Reply::Times(self.rig.insert(rig).time(&excerpt, runs)?)
            }
            Request::Limits => {
                let gauge = self.gauge.take().map_or_else(|| Gauge::new(&loaded?.0), Ok)?;
                Reply::Limits(self.gauge.insert(gauge).measure()?)
            }
        };
        Ok((reply, Vec::new()))
    }
}
