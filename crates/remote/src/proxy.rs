//! A server as the runtime sees it: a machine that loads engines, each of which is a session.

use crate::client::{Client, Session};
use crate::messages::{self, Reply, Request};
use plan::EngineFile;
use runtime::remote::{Architecture, Kind, Machine, Proxy};
use runtime::{Engine, Excerpt, Limits, Timing};
use std::hash::{Hash, Hasher};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tensor::{Error, Result, Tensor};
use xxhash_rust::xxh3::Xxh3;

fn unexpected(client: &Client) -> Error {
    client.place(Error::internal("the reply does not fit the request"))
}

impl Machine for Client {
    fn address(&self) -> &str {
        &self.address
    }

    fn architecture(&self, kind: Kind, device: usize) -> Result<Architecture> {
        match self.start_session()?.ask(&Request::Architecture { kind, device }, Vec::new(), 1)? {
            (Reply::Architecture(architecture), _) => Ok(architecture),
            _ => Err(unexpected(self)),
        }
    }

    fn load(&self, file: EngineFile, threads: Option<usize>, device: usize) -> Result<Engine> {
        let mut session = self.start_session()?;
        let (Reply::Loaded(facts), _) =
            session.ask(&Request::Load { threads, device }, vec![file.bytes().clone()], 1)?
        else {
            return Err(unexpected(self));
        };
        Engine::remote(file, facts, Box::new(Loaded(Mutex::new(State { session, fed: None }))))
    }
}

struct Loaded(Mutex<State>);

struct State {
    session: Session,
    /// The hash of the inputs that the worker has.
    fed: Option<u64>,
}

impl Loaded {
    /// Sends the inputs unless the worker has them.
    fn fed(&self, inputs: &[&Tensor]) -> Result<MutexGuard<'_, State>> {
        let (mut state, mut hasher) = (self.0.lock().unwrap_or_else(PoisonError::into_inner), Xxh3::new());
        inputs.iter().for_each(|input| (input.dtype(), input.shape(), &input.bytes()[..]).hash(&mut hasher));
        if state.fed.take() != Some(hasher.finish()) {
            let (layouts, tail) = messages::pack(inputs.iter().copied());
            state.session.ask(&Request::Feed(layouts), tail, 1)?;
        }
        state.fed = Some(hasher.finish());
        Ok(state)
    }

    fn time(&self, inputs: &[&Tensor], request: &Request, count: usize, runs: usize) -> Result<Vec<Duration>> {
        let session = &mut self.fed(inputs)?.session;
        match session.ask(request, Vec::new(), runs)? {
            (Reply::Times(times), _) if times.len() == count => Ok(times),
            _ => Err(unexpected(&session.client)),
        }
    }
}

impl Proxy for Loaded {
    fn run(&self, inputs: &[&Tensor], is_timed: bool) -> Result<(Vec<Tensor>, Vec<Timing>)> {
        let session = &mut self.fed(inputs)?.session;
        match session.ask(&Request::Run { is_timed }, Vec::new(), 1)? {
            (Reply::Ran(layouts, timings), tail) => Ok((messages::unpack(&layouts, tail)?, timings)),
            _ => Err(unexpected(&session.client)),
        }
    }

    fn time_runs(&self, inputs: &[&Tensor], runs: usize) -> Result<Vec<Duration>> {
        self.time(inputs, &Request::TimeRuns(runs), runs, runs)
    }

    /// An excerpt's runs together take no longer than a few of the whole model.
    fn time_excerpt(&self, inputs: &[&Tensor], excerpt: &Excerpt, runs: usize) -> Result<Vec<Duration>> {
        self.time(inputs, &Request::TimeExcerpt(excerpt.clone(), runs), runs, 2)
    }

    fn limits(&self) -> Result<Limits> {
        let session = &mut self.0.lock().unwrap_or_else(PoisonError::into_inner).session;
        match session.ask(&Request::Limits, Vec::new(), 1)? {
            (Reply::Limits(limits), _) => Ok(limits),
            _ => Err(unexpected(&session.client)),
        }
    }
}
