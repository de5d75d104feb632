//! The routes over HTTP.

use crate::body::{self, Body, Request};
use crate::inference::{self, Port, json};
use crate::refusal::{Refusal, Reply, aside};
use crate::text::{TextModel, openai};
use crate::{Model, Server, metrics};
use bytes::Bytes;
use hyper::header::{HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use hyper::{Method, Response};
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Instant;

/// The length of the JSON before a body's binary tensors.
const JSON_LENGTH: &str = "inference-header-content-length";
/// Far more than any context holds, and little enough to tokenize at once.
const MOST_PROMPT_BYTES: usize = 4 << 20;

enum Route<'a> {
    Health(&'a str),
    Server,
    Metrics,
    Index,
    /// A model's name and version, and what is asked of it.
    Describe(&'a str, &'a str, &'a str),
    Infer(&'a str, &'a str),
    LanguageModels(Option<&'a str>),
    Complete(openai::Style),
}

fn route<'a>(method: &Method, path: &'a str) -> Reply<Route<'a>> {
    let parts: Vec<_> = path.trim_matches('/').split('/').collect();
    let route = match parts[..] {
        ["v2"] => Route::Server,
        ["v2", "health", state @ ("live" | "ready")] => Route::Health(state),
        ["metrics"] => Route::Metrics,
        ["v2", "repository", "index"] => Route::Index,
        ["v2", "repository", ..] => return Err(inference::refuse_loading()),
        ["v2", "models", name, "versions", version] => Route::Describe(name, version, ""),
        ["v2", "models", name, "versions", version, "infer"] => Route::Infer(name, version),
        ["v2", "models", name, "versions", version, part @ ("ready" | "config")] => {
            Route::Describe(name, version, part)
        }
        ["v2", "models", name] => Route::Describe(name, "", ""),
        ["v2", "models", name, "infer"] => Route::Infer(name, ""),
        ["v2", "models", name, part @ ("ready" | "config")] => Route::Describe(name, "", part),
        ["v1", "models"] => Route::LanguageModels(None),
        ["v1", "models", name] => Route::LanguageModels(Some(name)),
        ["v1", "completions"] => Route::Complete(openai::Style::Text),
        ["v1", "chat", "completions"] => Route::Complete(openai::Style::Chat),
        _ => return Err(Refusal::new(404, "there is no such route; see /v2/models/NAME and /v1/models")),
    };
    let wanted = if matches!(route, Route::Index | Route::Infer(..) | Route::Complete(_)) { "POST" } else { "GET" };
    if method != wanted && (method.as_str(), wanted) != ("HEAD", "GET") {
        return Err(Refusal::new(405, format!("this route takes {wanted}")));
    }
    Ok(route)
}

pub async fn answer(server: &Server, mut request: Request) -> Response<Body> {
    let (began, uri, mut model) = (Instant::now(), request.head.uri.clone(), "");
    let route = route(&request.head.method, uri.path());
    let is_counted = matches!(route, Ok(Route::Infer(..) | Route::Complete(_)));
    let allowed = if let Ok(Route::Health(_)) = route { Ok(()) } else { server.authorize(&request.head.headers) };
    let reply = async { follow(server, allowed.and(route)?, &mut request, &mut model).await }.await;
    let response = reply.unwrap_or_else(|refusal| refuse(&refusal, uri.path().starts_with("/v1/")));
    if is_counted {
        server.metrics.count(model, "http", response.status(), began);
    }
    response
}

fn refuse(refusal: &Refusal, as_openai: bool) -> Response<Body> {
    let mut response = body::json(&if as_openai { openai::error(refusal) } else { json!({"error": refusal.message}) });
    *response.status_mut() = refusal.status;
    let header = match refusal.status.as_u16() {
        401 => Some((WWW_AUTHENTICATE, "Bearer")),
        429 | 503 => Some((RETRY_AFTER, "1")),
        _ => None,
    };
    response.headers_mut().extend(header.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

async fn read(server: &Server, request: &mut Request, limit: usize) -> Reply<Bytes> {
    let bytes = request.read(server, limit).await?;
    body::decompress(server, bytes, request.header("content-encoding"), limit).await
}

/// Sets `counted` to the model's name, once that is known.
async fn follow<'s>(
    server: &'s Server,
    route: Route<'_>,
    request: &mut Request,
    counted: &mut &'s str,
) -> Reply<Response<Body>> {
    let value = match route {
        Route::Health(state) => json!({state: true}),
        Route::Server => {
            json!({"name": inference::SERVER, "version": inference::RELEASE, "extensions": inference::EXTENSIONS})
        }
        Route::Metrics => return Ok(Body::of([server.metrics.text().into()]).reply(metrics::CONTENT_TYPE)),
        Route::Index => server
            .models
            .keys()
            .map(|name| json!({"name": name, "version": inference::VERSION, "state": "READY"}))
            .collect(),
        Route::Describe(name, version, "ready") => {
            server.model(name, version).map(|_| json!({"name": name, "ready": true}))?
        }
        Route::Describe(name, version, part) => describe(server.tensor_model(name, version)?, part == "config"),
        Route::Infer(name, version) => {
            let model = server.tensor_model(name, version)?;
            *counted = &model.name;
            return infer(server, model, request).await;
        }
        Route::LanguageModels(None) => {
            let cards = server
                .models
                .keys()
                .filter_map(|name| language_model(server, name).ok())
                .map(|model| openai::card(model));
            json!({"object": "list", "data": cards.collect::<Vec<_>>()})
        }
        Route::LanguageModels(Some(name)) => openai::card(language_model(server, name)?),
        Route::Complete(style) => {
            let bytes = read(server, request, MOST_PROMPT_BYTES).await?;
            let asked = aside(bytes.len(), move || openai::Asked::parse(&bytes)).await?;
            let model = language_model(server, &asked.model)?;
            *counted = &model.name;
            return openai::complete(model.clone(), style, asked).await;
        }
    };
    Ok(body::json(&value))
}

fn language_model<'s>(server: &'s Server, name: &str) -> Reply<&'s Arc<TextModel>> {
    match server.model(name, "")? {
        Model::Text(model) => Ok(model),
        Model::Tensors(_) => {
            Err(Refusal::new(404, format!("{name} is no language model; use /v2/models/{name}/infer")))
        }
    }
}

fn describe(model: &inference::TensorModel, as_config: bool) -> Value {
    let list = |ports: &[Port]| -> Value {
        let describe = |Port { name, kind, shape }: &Port| match as_config {
            true => json!({"name": name, "data_type": kind.config_name(), "dims": shape}),
            false => json!({"name": name, "datatype": kind.name, "shape": shape}),
        };
        ports.iter().map(describe).collect()
    };
    let (name, platform, inputs, outputs) = (&model.name, inference::SERVER, list(&model.inputs), list(&model.outputs));
    match as_config {
        true => json!({"name": name, "platform": platform, "max_batch_size": 0, "input": inputs, "output": outputs}),
        false => {
            json!({"name": name, "platform": platform, "versions": [inference::VERSION], "inputs": inputs, "outputs": outputs})
        }
    }
}

async fn infer(server: &Server, model: &Arc<inference::TensorModel>, request: &mut Request) -> Reply<Response<Body>> {
    let length = request.header(JSON_LENGTH).map(str::parse).transpose();
    let length = length.map_err(|_| Refusal::bad("Inference-Header-Content-Length is not a number"))?;
    let (bytes, own) = (read(server, request, usize::MAX).await?, model.clone());
    // The body stays, so that the tensors which were made of its JSON are counted too.
    let (inputs, wishes) = aside(bytes.len(), {
        let bytes = bytes.clone();
        move || json::read(&own, bytes, length)
    })
    .await?;
    let (outputs, own) = (model.infer(inputs).await?, model.clone());
    let (head, tensors) = aside(wishes.text_bytes(&outputs), move || Ok(wishes.write(&own, &outputs))).await?;
    if tensors.is_empty() {
        return Ok(Body::of([head.into()]).reply("application/json"));
    }
    let length = head.len().into();
    let mut response = Body::of([head.into()].into_iter().chain(tensors)).reply("application/octet-stream");
    response.headers_mut().insert(JSON_LENGTH, length);
    Ok(response)
}
