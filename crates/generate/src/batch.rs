//! Sequences that share a decoder and its cache, and may come and go between any two steps.

use crate::decoder::{Decoder, Row};
use crate::pages::Pages;
use crate::sampling::{Sampler, Sampling};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use tensor::{Error, Result};

/// Names one of a generator's sequences. It is never used for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SequenceId(u64);

/// Why a sequence has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// The model gave its end-of-text token.
    End,
    /// It has [`Sampling::max_tokens`] new tokens.
    MaxTokens,
    /// It fills the context.
    Context,
}

/// A token that a step has added to a sequence.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Token {
    /// The sequence that it continues.
    pub sequence: SequenceId,
    /// Its number in the vocabulary.
    pub id: u32,
    /// What it adds to the text. That is nothing for a special token, or while a character is incomplete.
    pub text: String,
    /// Set in the sequence's last token.
    pub finish: Option<Finish>,
}

/// How fast a sequence has grown since it was last added, forked or extended.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Speed {
    /// The tokens that it had then.
    pub prompt_tokens: usize,
    /// The tokens that have been generated since.
    pub new_tokens: usize,
    /// The time until the first of those.
    pub first_token: Duration,
    /// Over the tokens after the first, or 0 if there are none.
    pub tokens_per_second: f64,
}

struct Sequence {
    tokens: Vec<u32>,
    /// How many of the tokens have their keys and values in the cache. While it runs, the last has not.
    cached: usize,
    /// For those, and while it runs for all that it may come to have.
    slots: Vec<usize>,
    /// Present while it runs.
    sampler: Option<Sampler>,
    started: Instant,
    speed: Speed,
    /// The last step in which it was decoded.
    served: u64,
}

impl Sequence {
    fn new(tokens: Vec<u32>, slots: Vec<usize>) -> Self {
        let (cached, started) = (slots.len(), Instant::now());
        Self { tokens, cached, slots, sampler: None, started, speed: Speed::default(), served: 0 }
    }

    fn pending(&self) -> usize {
        if self.sampler.is_some() { self.tokens.len() - self.cached } else { 0 }
    }

    fn stop(&mut self, pages: &mut Pages) {
        self.sampler = None;
        pages.truncate(&mut self.slots, self.cached);
    }

    fn push(&mut self, token: u32) {
        let (speed, elapsed) = (&mut self.speed, self.started.elapsed());
        match speed.new_tokens {
            0 => speed.first_token = elapsed,
            later => speed.tokens_per_second = later as f64 / (elapsed - speed.first_token).as_secs_f64(),
        }
        speed.new_tokens += 1;
        self.tokens.push(token);
    }
}

pub struct Batch {
    decoder: Decoder,
    ends: Vec<u32>,
    pages: Pages,
    sequences: BTreeMap<SequenceId, Sequence>,
    added: u64,
    steps: u64,
    /// What a step had made before it failed.
    undelivered: Vec<Token>,
}

fn unknown(id: SequenceId) -> Error {
    Error::invalid(format!("there is no sequence {}", id.0)).help("use one that was added and not removed")
}

impl Batch {
    /// `ends` are the tokens that end a text.
    pub fn new(decoder: Decoder, ends: Vec<u32>) -> Self {
        let pages = Pages::new(decoder.slots);
        Self { decoder, ends, pages, sequences: BTreeMap::new(), added: 0, steps: 0, undelivered: Vec::new() }
    }

    fn get(&self, id: SequenceId) -> Result<&Sequence> {
        self.sequences.get(&id).ok_or_else(|| unknown(id))
    }

    pub fn tokens(&self, id: SequenceId) -> Result<&[u32]> {
        Ok(&self.get(id)?.tokens)
    }

    pub fn speed(&self, id: SequenceId) -> Result<Speed> {
        Ok(self.get(id)?.speed)
    }

    pub fn free_tokens(&self) -> usize {
        self.pages.free_slots()
    }

    pub fn is_idle(&self) -> bool {
        self.undelivered.is_empty() && self.sequences.values().all(|sequence| sequence.sampler.is_none())
    }

    pub fn is_running(&self, id: SequenceId) -> Result<bool> {
        Ok(self.get(id)?.sampler.is_some() || self.undelivered.iter().any(|token| token.sequence == id))
    }

    pub fn add(&mut self, prompt: &[u32], sampling: &Sampling) -> Result<SequenceId> {
        self.admit(Sequence::new(Vec::new(), Vec::new()), prompt, sampling)
    }

    pub fn fork(&mut self, id: SequenceId, more: &[u32], sampling: &Sampling) -> Result<SequenceId> {
        let parent = self.sequences.get(&id).ok_or_else(|| unknown(id))?;
        let child = Sequence::new(parent.tokens.clone(), self.pages.share(&parent.slots[..parent.cached]));
        self.admit(child, more, sampling)
    }

    fn admit(&mut self, sequence: Sequence, more: &[u32], sampling: &Sampling) -> Result<SequenceId> {
        let id = SequenceId(self.added);
        self.added += 1;
        self.sequences.insert(id, sequence);
        self.extend(id, more, sampling).map(|()| id).or_else(|error| self.remove(id).and(Err(error)))
    }

    pub fn extend(&mut self, id: SequenceId, more: &[u32], sampling: &Sampling) -> Result<()> {
        let sequence = self.sequences.get_mut(&id).ok_or_else(|| unknown(id))?;
        let (length, Decoder { vocabulary, limits, .. }) = (sequence.tokens.len() + more.len(), &self.decoder);
        if let Some(token) = more.iter().find(|&&token| token as usize >= *vocabulary) {
            return Err(Error::invalid(format!("token {token} is not among the model's {vocabulary}"))
                .help("use the tokenizer that the model was trained with"));
        }
        // The last token is run again if need be, for its logits.
        let (slots, cached) = (slots_for(length, sampling, limits.context)?, sequence.cached.min(length.max(1) - 1));
        self.pages.reserve(&mut sequence.slots, cached, slots)?;
        sequence.tokens.extend(more);
        (sequence.cached, sequence.sampler, sequence.started) = (cached, Some(Sampler::new(sampling)), Instant::now());
        sequence.speed = Speed { prompt_tokens: length, ..Speed::default() };
        self.undelivered.retain(|token| token.sequence != id);
        Ok(())
    }

    pub fn trim(&mut self, id: SequenceId, length: usize) -> Result<()> {
        let sequence = self.sequences.get_mut(&id).ok_or_else(|| unknown(id))?;
        sequence.tokens.truncate(length);
        sequence.cached = sequence.cached.min(length);
        sequence.stop(&mut self.pages);
        self.undelivered.retain(|token| token.sequence != id);
        Ok(())
    }

    pub fn remove(&mut self, id: SequenceId) -> Result<()> {
        self.trim(id, 0).map(|()| drop(self.sequences.remove(&id)))
    }

    /// Runs one token of as many sequences as fit, or else of those that have waited longest, and one chunk of the
    /// oldest prompt. The tokens have no text yet.
    pub fn step(&mut self) -> Result<Vec<Token>> {
        if !self.undelivered.is_empty() {
            return Ok(std::mem::take(&mut self.undelivered));
        }
        self.steps += 1;
        let mut ready: Vec<_> = self.sequences.iter().filter(|(_, sequence)| sequence.pending() == 1).collect();
        ready.sort_by_key(|(_, sequence)| sequence.served);
        let length = ready.first().map(|(_, sequence)| sequence.cached);
        ready.retain(|(_, sequence)| self.decoder.pads || Some(sequence.cached) == length);
        let ready: Vec<_> = ready.into_iter().map(|(id, _)| *id).take(self.decoder.limits.batch).collect();
        let prompt = self.sequences.iter().map(|(id, sequence)| (*id, sequence.pending())).find(|(_, left)| *left > 1);
        if !ready.is_empty() {
            self.run(&ready, 1)?;
        }
        if let Some((id, left)) = prompt {
            self.run(&[id], left.min(self.decoder.limits.chunk))?;
        }
        Ok(std::mem::take(&mut self.undelivered))
    }

    /// A sequence for which it fails is stopped.
    fn run(&mut self, ids: &[SequenceId], steps: usize) -> Result<()> {
        let row = |id| {
            let Sequence { tokens, cached, slots, .. } = &self.sequences[id];
            Row { new: &tokens[*cached..cached + steps], slots: &slots[..cached + steps] }
        };
        let logits = self.decoder.logits(&ids.iter().map(row).collect::<Vec<_>>());
        let logits = logits.as_ref().map_err(Error::clone).and_then(|logits| logits.elements::<f32>());
        let (mut outcome, count) = (Ok(()), self.decoder.vocabulary);
        for (row, &id) in ids.iter().enumerate() {
            let own = logits.as_ref().map_err(Error::clone).map(|logits| &logits[row * count..][..count]);
            if let Err(error) = own.and_then(|logits| self.advance(id, steps, logits)) {
                self.trim(id, usize::MAX)?;
                outcome = Err(error.within(format!("sequence {}", id.0)));
            }
        }
        outcome
    }

    fn advance(&mut self, id: SequenceId, steps: usize, logits: &[f32]) -> Result<()> {
        let sequence = self.sequences.get_mut(&id).ok_or_else(|| unknown(id))?;
        (sequence.cached, sequence.served) = (sequence.cached + steps, self.steps);
        let Some(sampler) = sequence.sampler.as_mut().filter(|_| sequence.cached == sequence.tokens.len()) else {
            return Ok(());
        };
        let token = sampler.choose(logits, &sequence.tokens, sequence.speed.prompt_tokens).ok_or_else(|| {
            Error::invalid("the model's logits are not finite").help("check its weights, or use a higher `--precision`")
        })?;
        let Sampling { ignore_end, max_tokens, .. } = sampler.settings;
        sequence.push(token);
        let finishes = [
            (!ignore_end && self.ends.contains(&token), Finish::End),
            (sequence.speed.new_tokens == max_tokens, Finish::MaxTokens),
            (sequence.tokens.len() == self.decoder.limits.context, Finish::Context),
        ];
        let finish = finishes.into_iter().find_map(|(holds, finish)| holds.then_some(finish));
        if finish.is_some() {
            sequence.stop(&mut self.pages);
        }
        self.undelivered.push(Token { sequence: id, id: token, text: String::new(), finish });
        Ok(())
    }
}

/// The slots that a prompt of `length` tokens may come to need. Its last new token takes none.
pub fn slots_for(length: usize, sampling: &Sampling, context: usize) -> Result<usize> {
    sampling.check()?;
    if length == 0 {
        return Err(Error::invalid("the prompt has no tokens").help("give some text to continue"));
    }
    if length >= context {
        return Err(Error::invalid(format!(
            "the prompt has {length} tokens, which leaves no room in the context of {context}"
        ))
        .help("shorten the prompt"));
    }
    Ok(length.saturating_add(sampling.max_tokens).min(context) - 1)
}
