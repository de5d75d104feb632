//! The protocol over gRPC. Every call takes one message and gives one, so it is a plain request over HTTP/2.

mod infer;
mod messages;

use crate::Server;
use crate::body::{self, Body, Request};
use crate::inference::{self, Port, TensorModel};
use crate::refusal::{Refusal, Reply, aside};
use bytes::{Buf, Bytes};
use hyper::header::HeaderValue;
use hyper::{HeaderMap, Response, StatusCode};
use messages::*;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use prost::Message;
use std::time::Instant;

const SERVICE: &str = "/inference.GRPCInferenceService/";
const HEALTH_CHECK: &str = "/grpc.health.v1.Health/Check";
/// Whether the message is compressed, and its length.
const PREFIX_BYTES: usize = 5;
/// For any call but inference.
const MOST_SMALL_BYTES: usize = 16 << 10;
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

pub async fn answer(server: &Server, mut request: Request) -> Response<Body> {
    let (began, uri, mut model) = (Instant::now(), request.head.uri.clone(), "");
    let method =
        if uri.path() == HEALTH_CHECK { "ServerReady" } else { uri.path().strip_prefix(SERVICE).unwrap_or("") };
    let reply = call(server, method, &mut request, &mut model).await;
    if method == "ModelInfer" {
        server.metrics.count(model, "grpc", reply.as_ref().map_or_else(|own| own.status, |_| StatusCode::OK), began);
    }
    let reply = reply.and_then(|message| {
        let length = u32::try_from(message.len()).map_err(|_| Refusal::new(413, "the reply is too large for gRPC"))?;
        Ok([[&[0][..], &length.to_be_bytes()].concat().into(), message.into()])
    });
    let mut status = HeaderMap::new();
    status.insert("grpc-status", reply.as_ref().map_or_else(Refusal::grpc_code, |_| 0).into());
    match reply {
        Ok(pieces) => Body::Whole(pieces.into(), Some(status)).reply("application/grpc"),
        Err(refusal) => {
            let message = utf8_percent_encode(&refusal.message, ESCAPED).to_string();
            status.insert("grpc-message", HeaderValue::try_from(message).expect("all but visible ASCII is escaped"));
            let mut response = Body::of([]).reply("application/grpc");
            response.headers_mut().extend(status);
            response
        }
    }
}

async fn read(server: &Server, request: &mut Request, limit: usize) -> Reply<Bytes> {
    let mut bytes = request.read(server, limit).await?;
    let prefix = (bytes.len() >= PREFIX_BYTES).then(|| (bytes.get_u8() != 0, bytes.get_u32() as usize));
    match prefix {
        Some((is_compressed, length)) if length == bytes.len() => {
            body::decompress(server, bytes, request.header("grpc-encoding").filter(|_| is_compressed), limit).await
        }
        _ => Err(Refusal::bad("the call does not hold exactly one message")),
    }
}

fn decode<M: Message + Default>(bytes: Bytes) -> Reply<M> {
    M::decode(bytes).map_err(|error| Refusal::bad(format!("the message cannot be read: {error}")))
}

/// Sets `counted` to the model's name, once that is known.
async fn call<'s>(server: &'s Server, method: &str, request: &mut Request, counted: &mut &'s str) -> Reply<Vec<u8>> {
    if !matches!(method, "ServerLive" | "ServerReady") {
        server.authorize(&request.head.headers)?;
    }
    if method == "ModelInfer" {
        let bytes = read(server, request, usize::MAX).await?;
        let (size, own) = (bytes.len(), bytes.clone());
        let Named { name, version } = aside(size, || decode(own)).await?;
        let model = server.tensor_model(&name, &version)?;
        *counted = &model.name;
        return infer::answer(model.clone(), bytes).await;
    }
    let mut named = async || decode::<Named>(read(server, request, MOST_SMALL_BYTES).await?);
    Ok(match method {
        "ServerLive" | "ServerReady" => named().await.map(|_| Yes { yes: true }.encode_to_vec())?,
        "ServerMetadata" => {
            let (name, version) = (inference::SERVER.into(), inference::RELEASE.into());
            ServerMetadata { name, version, extensions: inference::EXTENSIONS.map(String::from).into() }.encode_to_vec()
        }
        "ModelReady" => {
            named().await.map(|own| Yes { yes: server.model(&own.name, &own.version).is_ok() })?.encode_to_vec()
        }
        "ModelMetadata" | "ModelConfig" => {
            let Named { name, version } = named().await?;
            let model = server.tensor_model(&name, &version)?;
            if method == "ModelConfig" { config(model).encode_to_vec() } else { metadata(model).encode_to_vec() }
        }
        "RepositoryIndex" => {
            let entry = |name: &String| IndexEntry {
                name: name.clone(),
                version: inference::VERSION.into(),
                state: "READY".into(),
            };
            Index { models: server.models.keys().map(entry).collect() }.encode_to_vec()
        }
        "RepositoryModelLoad" | "RepositoryModelUnload" => return Err(inference::refuse_loading()),
        _ => return Err(Refusal::new(501, "the server has no such method; for inference, call ModelInfer")),
    })
}

fn head(port: &Port, shape: Vec<i64>) -> TensorHead {
    TensorHead { name: port.name.clone(), datatype: port.kind.name.into(), shape, ..TensorHead::default() }
}

fn metadata(model: &TensorModel) -> ModelMetadata {
    let list = |ports: &[Port]| ports.iter().map(|port| head(port, port.shape.clone())).collect();
    ModelMetadata {
        name: model.name.clone(),
        versions: vec![inference::VERSION.into()],
        platform: inference::SERVER.into(),
        inputs: list(&model.inputs),
        outputs: list(&model.outputs),
    }
}

fn config(model: &TensorModel) -> ConfigResponse {
    let parts = |port: &Port| (port.name.clone(), port.kind.config_number, port.shape.clone());
    let inputs = model.inputs.iter().map(parts).map(|(name, data_type, dims)| ConfigInput { name, data_type, dims });
    let outputs = model.outputs.iter().map(parts).map(|(name, data_type, dims)| ConfigOutput { name, data_type, dims });
    let (name, platform) = (model.name.clone(), inference::SERVER.into());
    ConfigResponse { config: Some(Config { name, platform, inputs: inputs.collect(), outputs: outputs.collect() }) }
}
