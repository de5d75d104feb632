//! What a model says of itself. It is decoded only on request, and decides nothing in a build.

use bytes::Bytes;
use prost::Message;
use std::collections::BTreeMap;
use tensor::{Error, Result};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Metadata {
    pub producer: String,
    pub domain: String,
    pub version: i64,
    pub description: String,
    pub graph_name: String,
    pub graph_description: String,
    pub properties: BTreeMap<String, String>,
}

#[derive(Message)]
struct ModelNotes {
    #[prost(bytes = "bytes", tag = "2")]
    producer_name: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    domain: Bytes,
    #[prost(int64, tag = "5")]
    model_version: i64,
    #[prost(bytes = "bytes", tag = "6")]
    doc_string: Bytes,
    #[prost(message, optional, tag = "7")]
    graph: Option<GraphNotes>,
    #[prost(message, repeated, tag = "14")]
    metadata_props: Vec<Property>,
}

#[derive(Message)]
struct GraphNotes {
    #[prost(bytes = "bytes", tag = "2")]
    name: Bytes,
    #[prost(bytes = "bytes", tag = "10")]
    doc_string: Bytes,
}

#[derive(Message)]
struct Property {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}

impl Metadata {
    pub(crate) fn decode(model: Bytes) -> Result<Self> {
        let notes = ModelNotes::decode(model)
            .map_err(|error| Error::invalid(format!("the model's metadata is damaged: {error}")))?;
        let (text, graph) = (|bytes: &Bytes| String::from_utf8_lossy(bytes).into(), notes.graph.unwrap_or_default());
        Ok(Self {
            producer: text(&notes.producer_name),
            domain: text(&notes.domain),
            version: notes.model_version,
            description: text(&notes.doc_string),
            graph_name: text(&graph.name),
            graph_description: text(&graph.doc_string),
            properties: notes.metadata_props.iter().map(|entry| (text(&entry.key), text(&entry.value))).collect(),
        })
    }
}
