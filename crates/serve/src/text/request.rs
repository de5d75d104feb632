//! What a request for a completion says.

use super::TextModel;
use super::openai::Style;
use crate::refusal::{Refusal, Reply};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use std::sync::Arc;
use tilewright::Sampling;

const MOST_STOPS: usize = 16;
const MOST_STOP_BYTES: usize = 256;
/// OpenAI's own default.
const DEFAULT_TEXT_TOKENS: usize = 16;
/// OpenAI has none, but here the cache sets room aside for each token.
const DEFAULT_CHAT_TOKENS: usize = 1024;

#[derive(Deserialize)]
#[serde(untagged, expecting = "a string or a list of strings")]
enum Texts {
    One(String),
    Several(Vec<String>),
}

impl Texts {
    fn list(&self) -> &[String] {
        match self {
            Self::One(text) => std::slice::from_ref(text),
            Self::Several(texts) => texts,
        }
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`prompt` must be text, tokens, or a list of either")]
enum Prompts {
    Texts(Texts),
    Tokens(Vec<u32>),
    Lists(Vec<Vec<u32>>),
}

#[derive(Deserialize)]
struct Part {
    text: String,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a message's `content` must be text or a list of parts of text")]
enum Content {
    Text(String),
    Parts(Vec<Part>),
}

#[derive(Deserialize)]
struct Message {
    role: String,
    content: Content,
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

#[derive(Deserialize)]
pub struct Asked {
    pub model: String,
    prompt: Option<Prompts>,
    messages: Option<Vec<Message>>,
    n: Option<usize>,
    max_tokens: Option<usize>,
    max_completion_tokens: Option<usize>,
    temperature: Option<f32>,
    top_p: Option<f32>,
    top_k: Option<usize>,
    presence_penalty: Option<f32>,
    frequency_penalty: Option<f32>,
    repetition_penalty: Option<f32>,
    seed: Option<i64>,
    ignore_eos: Option<bool>,
    stop: Option<Texts>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

/// Whether a field asks for something that the server does not do.
fn is_beyond(name: &str, value: &Value) -> bool {
    let harmless = match name {
        "logprobs" | "echo" => json!(false),
        "top_logprobs" => json!(0),
        "best_of" => json!(1),
        "suffix" => json!(""),
        "logit_bias" => json!({}),
        "tools" | "functions" => json!([]),
        "response_format" => json!({"type": "text"}),
        "modalities" => json!(["text"]),
        _ => return false,
    };
    !value.is_null() && *value != harmless
}

impl Asked {
    pub fn parse(body: &[u8]) -> Reply<Self> {
        let asked: Self = serde_json::from_slice(body)
            .map_err(|error| Refusal::bad(format!("the request cannot be read: {error}")))?;
        match asked.others.iter().find(|(name, value)| is_beyond(name, value)) {
            Some((name, _)) => Err(Refusal::bad(format!("`{name}` is not supported; leave it out"))),
            None => Ok(asked),
        }
    }

    pub fn is_streamed(&self) -> bool {
        self.stream == Some(true)
    }

    pub fn wants_streamed_usage(&self) -> bool {
        self.stream_options.as_ref().is_some_and(|options| options.include_usage == Some(true))
    }

    pub fn stops(&self) -> Reply<Arc<[String]>> {
        let stops = self.stop.as_ref().map_or(&[][..], Texts::list);
        if stops.len() > MOST_STOPS || stops.iter().any(|stop| !(1..=MOST_STOP_BYTES).contains(&stop.len())) {
            return Err(Refusal::bad(format!(
                "`stop` takes up to {MOST_STOPS} strings of 1 to {MOST_STOP_BYTES} bytes"
            )));
        }
        Ok(stops.into())
    }

    pub fn prompts(&self, model: &TextModel, style: Style) -> Reply<Vec<Vec<u32>>> {
        match (style, &self.prompt, &self.messages) {
            (Style::Text, Some(Prompts::Texts(texts)), _) => {
                texts.list().iter().map(|text| Ok(model.tokenizer.encode(text)?)).collect()
            }
            (Style::Text, Some(Prompts::Tokens(tokens)), _) => Ok(vec![tokens.clone()]),
            (Style::Text, Some(Prompts::Lists(lists)), _) => Ok(lists.clone()),
            (Style::Text, None, _) => Err(Refusal::bad("`prompt` is missing")),
            (Style::Chat, _, Some(messages)) if !messages.is_empty() => {
                let text = |message: &Message| match &message.content {
                    Content::Text(text) => text.clone(),
                    Content::Parts(parts) => parts.iter().map(|part| part.text.as_str()).collect(),
                };
                let texts: Vec<String> = messages.iter().map(text).collect();
                // Templates know the newer name of the role by its older one.
                let roles = messages.iter().map(|own| if own.role == "developer" { "system" } else { &own.role });
                Ok(vec![model.tokenizer.chat(&roles.zip(texts.iter().map(String::as_str)).collect::<Vec<_>>())?])
            }
            (Style::Chat, ..) => Err(Refusal::bad("`messages` is missing or empty")),
        }
    }

    /// Each prompt `n` times, and each choice with the next seed.
    pub fn choices(&self, model: &TextModel, style: Style, prompts: &[Vec<u32>]) -> Reply<Vec<(Vec<u32>, Sampling)>> {
        let mut sampling = Sampling::default();
        let default_tokens = if style == Style::Chat { DEFAULT_CHAT_TOKENS } else { DEFAULT_TEXT_TOKENS };
        sampling.max_tokens = self.max_completion_tokens.or(self.max_tokens).unwrap_or(default_tokens);
        (sampling.temperature, sampling.top_p) = (self.temperature.unwrap_or(1.0), self.top_p.unwrap_or(1.0));
        (sampling.top_k, sampling.ignore_end) = (self.top_k, self.ignore_eos == Some(true));
        sampling.presence_penalty = self.presence_penalty.unwrap_or(0.0);
        sampling.frequency_penalty = self.frequency_penalty.unwrap_or(0.0);
        sampling.repetition_penalty = self.repetition_penalty.unwrap_or(1.0);
        let (repeats, most) = (self.n.unwrap_or(1), model.queue_length);
        if !(1..=most).contains(&prompts.len().saturating_mul(repeats)) {
            return Err(Refusal::bad(format!("the prompts times `n` must be from 1 to {most}")));
        }
        for prompt in prompts {
            generate::slots_for(prompt.len(), &sampling, model.context)?;
        }
        let seed = self.seed.map_or_else(|| fastrand::u64(..), i64::cast_unsigned);
        let choice = |(prompt, number): (&Vec<u32>, u64)| {
            sampling.seed = seed.wrapping_add(number);
            (prompt.clone(), sampling.clone())
        };
        Ok(prompts.iter().flat_map(|prompt| std::iter::repeat_n(prompt, repeats)).zip(0..).map(choice).collect())
    }
}
