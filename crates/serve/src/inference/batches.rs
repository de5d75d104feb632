//! A model's thread, which joins the requests that wait into batches.

use super::rows;
use crate::Limits;
use crate::metrics::Runs;
use crate::queue::Place;
use runtime::{Context, Engine};
use std::collections::VecDeque;
use std::sync::mpsc::Receiver;
use std::time::Instant;
use tensor::{Result, Tensor};
use tilewright::catch_panic;
use tokio::sync::oneshot;

pub struct Job {
    pub inputs: Vec<Tensor>,
    pub reply: oneshot::Sender<Result<Vec<Tensor>>>,
    pub arrived: Instant,
    pub place: Place,
}

impl Job {
    fn rows(&self) -> usize {
        self.inputs.first().and_then(|input| input.shape().first().copied()).unwrap_or(1)
    }

    fn goes_with(&self, other: &Self) -> bool {
        self.inputs.iter().zip(&other.inputs).all(|(own, other)| own.shape()[1..] == other.shape()[1..])
    }

    /// A client that has its answer finds its place free again.
    fn answer(self, outputs: Result<Vec<Tensor>>) {
        drop(self.place);
        self.reply.send(outputs).ok();
    }
}

/// The working memory of a run on such inputs, or with so many rows of them. It fails if they do not fit the engine.
pub fn memory(engine: &Engine, inputs: &[Tensor], rows: Option<usize>) -> Result<usize> {
    let shape = |input: &Tensor| rows.map_or(input.shape().to_vec(), |rows| [&[rows], &input.shape()[1..]].concat());
    let shapes: Vec<_> = inputs.iter().map(shape).collect();
    engine.workspace_bytes(
        &inputs.iter().zip(&shapes).map(|(input, shape)| (input.dtype(), &shape[..])).collect::<Vec<_>>(),
    )
}

pub struct Batcher {
    engine: Engine,
    context: Context,
    /// None where requests must not be joined.
    most_rows: Option<usize>,
    limits: Limits,
    runs: Runs,
    waiting: VecDeque<Job>,
}

impl Batcher {
    pub fn new(engine: &Engine, most_rows: Option<usize>, limits: Limits, runs: Runs) -> Self {
        Self { engine: engine.clone(), context: engine.context(), most_rows, limits, runs, waiting: VecDeque::new() }
    }

    pub fn work(mut self, jobs: &Receiver<Job>) {
        loop {
            self.waiting.extend(jobs.try_iter());
            let Some(oldest) = self.waiting.pop_front().or_else(|| jobs.recv().ok()) else { return };
            let mut batch = self.gather(oldest, jobs);
            batch.retain(|job| !job.reply.is_closed());
            self.serve(batch);
        }
    }

    /// The oldest request, and those of its shape that fit beside it and come within its delay.
    fn gather(&mut self, oldest: Job, jobs: &Receiver<Job>) -> Vec<Job> {
        let (deadline, mut rows) = (oldest.arrived + self.limits.batch_delay, oldest.rows());
        let (mut batch, mut looked_at) = (vec![oldest], 0);
        let most = self.most_rows.filter(|_| rows > 0).unwrap_or(0);
        while rows < most {
            let Some(next) = self.waiting.get(looked_at) else {
                let Ok(job) = jobs.recv_timeout(deadline.saturating_duration_since(Instant::now())) else { break };
                self.waiting.push_back(job);
                continue;
            };
            let together = rows + next.rows();
            let has_room = |bytes| bytes <= self.limits.workspace_bytes;
            if (rows + 1..=most).contains(&together)
                && next.goes_with(&batch[0])
                && memory(&self.engine, &next.inputs, Some(together)).is_ok_and(has_room)
            {
                batch.extend(self.waiting.remove(looked_at));
                rows = together;
            } else {
                looked_at += 1;
            }
        }
        batch
    }

    /// A batch that fails is halved until the fault has only its own request.
    fn serve(&mut self, mut batch: Vec<Job>) {
        if batch.len() <= 1 {
            return batch.into_iter().for_each(|job| {
                let outputs = self.run(&job.inputs, job.rows());
                job.answer(outputs);
            });
        }
        let parts: Vec<_> = batch.iter().map(|job| &job.inputs[..]).collect();
        match rows::join(&parts).and_then(|inputs| self.run(&inputs, inputs[0].shape()[0])) {
            Ok(outputs) => {
                let mut first = 0;
                for job in batch {
                    let count = job.rows();
                    job.answer(rows::cut(&outputs, first, count));
                    first += count;
                }
            }
            Err(_) => {
                let later = batch.split_off(batch.len() / 2);
                self.serve(batch);
                self.serve(later);
            }
        }
    }

    fn run(&mut self, inputs: &[Tensor], rows: usize) -> Result<Vec<Tensor>> {
        let began = Instant::now();
        catch_panic(|| self.context.run(inputs)).inspect(|_| self.runs.record(rows, began))
    }
}
