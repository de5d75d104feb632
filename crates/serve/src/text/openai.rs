//! Completions in the form that OpenAI's clients read, whole or as server-sent events.

pub use super::request::Asked;
use super::{Piece, TextModel};
use crate::body::{self, Body};
use crate::inference::SERVER;
use crate::refusal::{Refusal, Reply, aside};
use bytes::Bytes;
use hyper::Response;
use hyper::header::{CACHE_CONTROL, HeaderValue};
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};
use tokio::sync::mpsc::{self, UnboundedReceiver};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Text,
    Chat,
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs())
}

pub fn card(model: &TextModel) -> Value {
    json!({"id": model.name, "object": "model", "created": seconds(model.loaded), "owned_by": SERVER})
}

pub fn error(refusal: &Refusal) -> Value {
    let kind = match refusal.status.as_u16() {
        429 => "rate_limit_error",
        500.. => "server_error",
        _ => "invalid_request_error",
    };
    json!({"error": {"message": refusal.message, "type": kind, "param": null, "code": null}})
}

struct Completion {
    style: Style,
    /// The fields that all its messages share.
    head: Value,
    pieces: UnboundedReceiver<Reply<Piece>>,
    choices: usize,
    unfinished: usize,
    prompt_tokens: usize,
    new_tokens: usize,
}

pub async fn complete(model: Arc<TextModel>, style: Style, asked: Asked) -> Reply<Response<Body>> {
    let (is_streamed, wants_usage, stops, own) =
        (asked.is_streamed(), asked.wants_streamed_usage(), asked.stops()?, model.clone());
    let tokenize = move || {
        let prompts = asked.prompts(&own, style)?;
        Ok((asked.choices(&own, style, &prompts)?, prompts.iter().map(Vec::len).sum()))
    };
    let (choices, prompt_tokens) = aside(usize::MAX, tokenize).await?;
    let (prefix, object) = match style {
        Style::Text => ("cmpl", "text_completion"),
        Style::Chat => ("chatcmpl", if is_streamed { "chat.completion.chunk" } else { "chat.completion" }),
    };
    let id = format!("{prefix}-{:032x}", fastrand::u128(..));
    let mut completion = Completion {
        style,
        head: json!({"id": id, "object": object, "created": seconds(SystemTime::now()), "model": model.name}),
        choices: choices.len(),
        unfinished: choices.len(),
        pieces: model.continue_all(choices, &stops)?,
        prompt_tokens,
        new_tokens: 0,
    };
    if !is_streamed {
        return completion.whole().await;
    }
    // Until the first token, a failure can still be a status.
    let (first, (events, receiver)) = (completion.next().await?, mpsc::channel(1));
    tokio::spawn(async move {
        tokio::select! { _ = completion.stream(first, wants_usage, &events) => {}, () = events.closed() => {} }
    });
    let mut response = Body::Stream(receiver).reply("text/event-stream");
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    Ok(response)
}

impl Completion {
    /// None once every choice has finished.
    async fn next(&mut self) -> Reply<Option<Piece>> {
        if self.unfinished == 0 {
            return Ok(None);
        }
        let piece = self.pieces.recv().await.ok_or_else(Refusal::lost)??;
        self.new_tokens += 1;
        self.unfinished -= usize::from(piece.finish.is_some());
        Ok(Some(piece))
    }

    fn message(&self, choices: Vec<Value>, has_usage: bool) -> Value {
        let (mut message, prompt, new) = (self.head.clone(), self.prompt_tokens, self.new_tokens);
        message["choices"] = choices.into();
        if has_usage {
            message["usage"] = json!({"prompt_tokens": prompt, "completion_tokens": new, "total_tokens": prompt + new});
        }
        message
    }

    /// A chat's text goes under `key`.
    fn choice(&self, piece: &Piece, key: &str, has_role: bool) -> Value {
        let mut choice = json!({"index": piece.choice, "logprobs": null, "finish_reason": piece.finish});
        match self.style {
            Style::Text => choice["text"] = json!(piece.text),
            Style::Chat if has_role => choice[key] = json!({"role": "assistant", "content": piece.text}),
            Style::Chat => choice[key] = json!({"content": piece.text}),
        }
        choice
    }

    async fn whole(mut self) -> Reply<Response<Body>> {
        let mut all: Vec<_> =
            (0..self.choices).map(|choice| Piece { choice, text: String::new(), finish: None }).collect();
        while let Some(Piece { choice, text, finish }) = self.next().await? {
            all[choice].text += &text;
            all[choice].finish = finish;
        }
        Ok(body::json(&self.message(all.iter().map(|whole| self.choice(whole, "message", true)).collect(), true)))
    }

    /// None if the client has gone.
    async fn stream(mut self, first: Option<Piece>, wants_usage: bool, events: &mpsc::Sender<Bytes>) -> Option<()> {
        let send = async |data: String| events.send(format!("data: {data}\n\n").into()).await.ok();
        let (mut next, mut has_begun) = (Ok(first), vec![false; self.choices]);
        while let Ok(Some(piece)) = &next {
            let is_first = !std::mem::replace(&mut has_begun[piece.choice], true);
            if is_first || piece.finish.is_some() || !piece.text.is_empty() {
                send(self.message(vec![self.choice(piece, "delta", is_first)], false).to_string()).await?;
            }
            next = self.next().await;
        }
        match next {
            Err(refusal) => send(error(&refusal).to_string()).await?,
            Ok(_) if wants_usage => send(self.message(Vec::new(), true).to_string()).await?,
            Ok(_) => {}
        }
        send("[DONE]".into()).await
    }
}
