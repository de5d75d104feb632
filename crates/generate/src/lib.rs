//! Tokenizer, chat template, sampling and batching around a decoder.
#![forbid(unsafe_code)]

mod batch;
mod chat;
mod decoder;
mod folder;
mod pages;
mod sampling;
#[cfg(test)]
mod tests;
mod text;

pub use batch::{Batch, Finish, SequenceId, Speed, Token, slots_for};
pub use decoder::{Decoder, Limits, Run};
pub use folder::Folder;
pub use pages::{CACHE_FULL, PAGE};
pub use sampling::Sampling;
pub use text::{Stream, Tokenizer};
