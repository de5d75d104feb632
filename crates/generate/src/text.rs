//! Between text and tokens.

use crate::Folder;
use crate::chat::Template;
use std::path::Path;
use tensor::{Error, Result};

const FILE: &str = "tokenizer.json";
/// A token's text may depend on those before it, as a leading space does. A character has at most this many.
const EARLIER_TOKENS: usize = 4;
/// Text that is still broken after so many tokens is shown as it is.
const MOST_HELD_TOKENS: usize = 16;

/// A model's tokenizer, and its chat template if it has one.
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    template: Option<Template>,
}

fn failure(error: tokenizers::Error) -> Error {
    Error::invalid(format!("the tokenizer fails: {error}")).help("check that tokenizer.json is the model's own")
}

impl Tokenizer {
    /// Reads `tokenizer.json`, and the template in `chat_template.jinja` or `tokenizer_config.json`.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = Folder::open(folder.as_ref())?;
        let text = folder.text(FILE)?.ok_or_else(|| folder.fault(FILE, "it is missing"))?;
        let mut inner: tokenizers::Tokenizer = text.parse().map_err(|error| folder.fault(FILE, error))?;
        // A prompt that is too long is an error, and is never cut.
        inner.with_padding(None).with_truncation(None).map_err(failure)?;
        Ok(Self { inner, template: Template::of(&folder)? })
    }

    /// The tokens of a prompt, with any that the model expects at the start of a text.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.tokens(text, true)
    }

    /// The tokens of text that continues a sequence.
    pub fn encode_more(&self, text: &str) -> Result<Vec<u32>> {
        self.tokens(text, false)
    }

    fn tokens(&self, text: &str, is_start: bool) -> Result<Vec<u32>> {
        Ok(self.inner.encode_fast(text, is_start).map_err(failure)?.get_ids().into())
    }

    /// Whether [`Tokenizer::chat`] works.
    pub fn has_chat_template(&self) -> bool {
        self.template.is_some()
    }

    /// The tokens of a conversation, up to where the assistant's answer starts. Each message is a role, such as
    /// `"system"` or `"user"`, and its content.
    pub fn chat(&self, messages: &[(&str, &str)]) -> Result<Vec<u32>> {
        let template = self.template.as_ref().ok_or_else(|| {
            Error::invalid("the model has no chat template").help("give a plain prompt, without `--system`")
        })?;
        self.encode_more(&template.render(messages)?)
    }

    /// The text of tokens, without the special ones.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.inner.decode(tokens, true).map_err(failure)
    }

    /// What the tokens from `shown` on add to the text. Nothing while they end within a character, unless they are
    /// the last.
    pub(crate) fn added_text(&self, tokens: &[u32], shown: usize, is_last: bool) -> Result<Option<String>> {
        // A decoder that starts within a character may garble all the bytes that follow.
        let (mut first, mut before) = (shown, String::new());
        for start in shown.saturating_sub(EARLIER_TOKENS)..shown {
            let text = self.decode(&tokens[start..shown])?;
            if !text.contains(char::REPLACEMENT_CHARACTER) {
                (first, before) = (start, text);
                break;
            }
        }
        let all = self.decode(&tokens[first..])?;
        if all.ends_with(char::REPLACEMENT_CHARACTER) && !is_last && tokens.len() - shown < MOST_HELD_TOKENS {
            return Ok(None);
        }
        let common = all.chars().zip(before.chars()).take_while(|(a, b)| a == b).count();
        Ok(Some(all.chars().skip(common).collect()))
    }
}

impl std::fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Tokenizer").finish_non_exhaustive()
    }
}

/// Gives one sequence's text piece by piece.
#[derive(Clone, Copy)]
pub struct Stream {
    shown: usize,
}

impl Stream {
    /// For what follows so many tokens.
    pub fn after(shown: usize) -> Self {
        Self { shown }
    }

    /// `tokens` are all of the sequence's.
    pub fn advance(&mut self, tokenizer: &Tokenizer, tokens: &[u32], is_last: bool) -> Result<String> {
        let text = tokenizer.added_text(tokens, self.shown, is_last)?;
        Ok(text.inspect(|_| self.shown = tokens.len()).unwrap_or_default())
    }
}
