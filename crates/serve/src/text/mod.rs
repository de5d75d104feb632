//! Language models. Each has a thread that steps all its sequences together.

pub mod openai;
mod request;
mod stops;

use crate::Limits;
use crate::metrics::Runs;
use crate::queue::{Place, Queue};
use crate::refusal::{Refusal, Reply};
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Instant, SystemTime};
use stops::Stops;
use tensor::Result;
use tilewright::{Finish, Generator, Sampling, SequenceId, Token, Tokenizer, catch_panic};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

pub struct TextModel {
    pub name: String,
    tokenizer: Tokenizer,
    loaded: SystemTime,
    queue: Queue<Job>,
    queue_length: usize,
    context: usize,
}

/// What one token adds to one of a request's choices.
struct Piece {
    choice: usize,
    text: String,
    /// OpenAI's name for the reason, in the choice's last piece.
    finish: Option<&'static str>,
}

struct Job {
    choice: usize,
    prompt: Vec<u32>,
    sampling: Sampling,
    stops: Stops,
    /// It holds no more than the context does.
    pieces: UnboundedSender<Reply<Piece>>,
    place: Place,
}

impl Job {
    /// A client that has its answer finds its place free again.
    fn end(self, last: Reply<Piece>) {
        drop(self.place);
        self.pieces.send(last).ok();
    }
}

impl TextModel {
    pub fn start(
        name: &str,
        generator: Generator,
        tokenizer: Tokenizer,
        context: usize,
        limits: Limits,
        runs: Runs,
    ) -> Result<Self> {
        let pending = runs.pending.clone();
        let stepper = Stepper { generator, runs, waiting: VecDeque::new(), running: HashMap::new() };
        let queue = Queue::start(limits.queue, pending, |jobs| stepper.work(&jobs))?;
        Ok(Self { name: name.into(), tokenizer, loaded: SystemTime::now(), queue, queue_length: limits.queue, context })
    }

    /// Starts all the choices or none. Dropping the receiver ends them.
    fn continue_all(
        &self,
        choices: Vec<(Vec<u32>, Sampling)>,
        stops: &Arc<[String]>,
    ) -> Reply<UnboundedReceiver<Reply<Piece>>> {
        let places = choices.iter().map(|_| self.queue.place()).collect::<Reply<Vec<_>>>()?;
        let (pieces, receiver) = mpsc::unbounded_channel();
        for (choice, ((prompt, sampling), place)) in choices.into_iter().zip(places).enumerate() {
            let (stops, pieces) = (Stops::new(stops.clone()), pieces.clone());
            self.queue.send(Job { choice, prompt, sampling, stops, pieces, place })?;
        }
        Ok(receiver)
    }
}

struct Stepper {
    generator: Generator,
    runs: Runs,
    waiting: VecDeque<Job>,
    running: HashMap<SequenceId, Job>,
}

impl Stepper {
    fn work(mut self, jobs: &Receiver<Job>) {
        loop {
            if self.running.is_empty() && self.waiting.is_empty() {
                let Ok(job) = jobs.recv() else { return };
                self.waiting.push_back(job);
            }
            self.waiting.extend(jobs.try_iter());
            self.waiting.retain(|job| !job.pieces.is_closed());
            drop(self.take_if(|_, _, job| job.pieces.is_closed()));
            self.admit();
            if !self.running.is_empty() {
                self.step();
            }
        }
    }

    /// Frees the room of the sequences that it gives.
    fn take_if(&mut self, chosen: impl Fn(&Generator, SequenceId, &Job) -> bool) -> Vec<Job> {
        let taken: Vec<_> = self.running.extract_if(|&sequence, job| chosen(&self.generator, sequence, job)).collect();
        taken.iter().for_each(|(sequence, _)| self.generator.remove(*sequence).expect("each sequence is removed once"));
        taken.into_iter().map(|(_, job)| job).collect()
    }

    /// In order of arrival, for as long as the cache has room.
    fn admit(&mut self) {
        while let Some(job) = self.waiting.pop_front() {
            match self.generator.add(&job.prompt, &job.sampling) {
                Ok(sequence) => {
                    self.runs.prompt_tokens.inc_by(job.prompt.len() as u64);
                    self.running.insert(sequence, job);
                }
                Err(error) if error.code() == Some(generate::CACHE_FULL) && !self.running.is_empty() => {
                    return self.waiting.push_front(job);
                }
                Err(error) => job.end(Err(error.into())),
            }
        }
    }

    fn step(&mut self) {
        let began = Instant::now();
        match catch_panic(|| self.generator.step()) {
            Ok(tokens) => {
                self.runs.record(tokens.len(), began);
                self.runs.new_tokens.inc_by(tokens.len() as u64);
                tokens.into_iter().for_each(|token| self.deliver(token));
            }
            Err(error) => {
                let stopped = self.take_if(|generator, sequence, _| !generator.is_running(sequence).unwrap_or(false));
                // An error that stopped no sequence has lost the tokens of any.
                let failed = if stopped.is_empty() { self.take_if(|_, _, _| true) } else { stopped };
                let refusal = Refusal::new(500, Refusal::from(error).message);
                failed.into_iter().for_each(|job| job.end(Err(refusal.clone())));
            }
        }
    }

    fn deliver(&mut self, token: Token) {
        let Some(job) = self.running.get_mut(&token.sequence) else { return };
        let (text, has_stopped) = job.stops.advance(&token.text, token.finish.is_some());
        let reason = |finish| if finish == Finish::End { "stop" } else { "length" };
        let finish = if has_stopped { Some("stop") } else { token.finish.map(reason) };
        let piece = Ok(Piece { choice: job.choice, text, finish });
        match finish {
            None => drop(job.pieces.send(piece)),
            Some(_) => self.take_if(|_, sequence, _| sequence == token.sequence).remove(0).end(piece),
        }
    }
}
