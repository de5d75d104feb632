//! Requests for inference and their replies as JSON, with any binary tensors after it.

use super::kinds::texts;
use super::{Declared, Inputs, TensorModel, VERSION, refuse_extensions};
use crate::refusal::{Refusal, Reply};
use bytes::Bytes;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use serde_json::value::RawValue;
use std::collections::BTreeMap;
use std::fmt::Write;
use tensor::{DType, Scalar, Tensor};

#[derive(Deserialize)]
struct Request<'a> {
    id: Option<String>,
    parameters: Option<Parameters>,
    #[serde(borrow)]
    inputs: Vec<Input<'a>>,
    outputs: Option<Vec<Output>>,
}

#[derive(Deserialize)]
struct Input<'a> {
    name: String,
    datatype: String,
    shape: Vec<i64>,
    parameters: Option<Parameters>,
    /// It stays text until its type is known, since a tree of values would take many times the memory.
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Output {
    name: String,
    parameters: Option<Parameters>,
}

#[derive(Default, Deserialize)]
struct Parameters {
    binary_data_size: Option<usize>,
    binary_data: Option<bool>,
    binary_data_output: Option<bool>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

fn checked(parameters: Option<Parameters>) -> Reply<Parameters> {
    let parameters = parameters.unwrap_or_default();
    refuse_extensions(parameters.others.keys()).map(|()| parameters)
}

/// What a request says of its reply.
pub struct Wishes {
    id: Option<String>,
    /// Positions, and whether each is to be binary.
    outputs: Vec<(usize, bool)>,
}

pub fn read(model: &TensorModel, body: Bytes, json_length: Option<usize>) -> Reply<(Inputs, Wishes)> {
    let head = body.get(..json_length.unwrap_or(body.len()));
    let head = head.ok_or_else(|| Refusal::bad("Inference-Header-Content-Length is past the end of the body"))?;
    let request: Request =
        serde_json::from_slice(head).map_err(|error| Refusal::bad(format!("the request cannot be read: {error}")))?;
    let (mut inputs, mut binary) = (model.no_inputs(), body.slice(head.len()..));
    for Input { name, datatype, shape, parameters, data } in request.inputs {
        let declared = model.declare(&name, &datatype, &shape)?;
        let tensor = match (data, checked(parameters)?.binary_data_size) {
            (Some(data), None) => read_data(&declared, data.get()),
            (None, Some(size)) if size <= binary.len() => declared.read_binary(binary.split_to(size)),
            (None, Some(_)) => Err(Refusal::bad("`binary_data_size` is past the end of the body")),
            _ => Err(Refusal::bad("give either `data` or the parameter `binary_data_size`")),
        };
        inputs.set(model, &declared, tensor)?;
    }
    if !binary.is_empty() {
        return Err(Refusal::bad(format!("the last {} bytes of the body belong to no input", binary.len())));
    }
    let (named, usual) = (request.outputs.unwrap_or_default(), checked(request.parameters)?.binary_data_output);
    let chosen = model.choose(named.iter().map(|output| output.name.as_str()))?;
    let mut parameters = named.into_iter().map(|output| output.parameters);
    let wish = |position| Ok((position, checked(parameters.next().flatten())?.binary_data.or(usual).unwrap_or(false)));
    Ok((inputs, Wishes { id: request.id, outputs: chosen.into_iter().map(wish).collect::<Reply<_>>()? }))
}

fn is_punctuation(character: char) -> bool {
    matches!(character, '[' | ']' | ',') || character.is_ascii_whitespace()
}

/// `data` is valid JSON, whose lists may nest in any way.
fn read_data(declared: &Declared, mut data: &str) -> Reply<Tensor> {
    let Some(dtype) = declared.kind.dtype else {
        return declared.read_strings(std::iter::from_fn(|| {
            data = data.trim_start_matches(is_punctuation);
            let mut strings = serde_json::Deserializer::from_str(data).into_iter::<String>();
            let string = strings.next()?.map_err(|_| Refusal::bad("an element is not a string"));
            data = &data[strings.byte_offset()..];
            Some(string)
        }));
    };
    let number = |word: &str| match word {
        "true" | "false" if dtype == DType::Bool => Ok(Scalar::Int((word == "true").into())),
        _ => {
            let whole = if dtype.is_float() { None } else { word.parse().ok().map(Scalar::Int) };
            // Some writers spell every number with a point.
            let rounded =
                |value: f64| (value.fract() == 0.0 && !dtype.is_float()).then_some(Scalar::Int(value as i128));
            let number =
                whole.or_else(|| word.parse().ok().map(|value| rounded(value).unwrap_or(Scalar::Float(value))));
            number.ok_or_else(|| Refusal::bad(format!("an element is not a number: {word}")))
        }
    };
    declared.read_numbers(dtype, data.split(is_punctuation).filter(|word| !word.is_empty()).map(number))
}

fn write_numbers(text: &mut String, tensor: &Tensor) {
    for (position, number) in tensor.scalars().enumerate() {
        text.push_str(if position == 0 { "" } else { "," });
        let written = match (number, tensor.dtype()) {
            (Scalar::Int(truth), DType::Bool) => write!(text, "{}", truth != 0),
            (Scalar::Int(whole), _) => write!(text, "{whole}"),
            // JSON has no spelling for an infinity or for NaN. These are the ones that Python reads.
            (Scalar::Float(value), _) if value.is_infinite() => {
                text.write_str(&"-Infinity"[usize::from(value > 0.0)..])
            }
            (Scalar::Float(value), DType::F64) => write!(text, "{value:?}"),
            (Scalar::Float(value), _) => write!(text, "{:?}", value as f32),
        };
        written.expect("a string takes any text");
    }
}

impl Wishes {
    /// The bytes of the outputs that are to be written out as text.
    pub fn text_bytes(&self, outputs: &[Tensor]) -> usize {
        self.outputs.iter().filter(|(_, is_binary)| !is_binary).map(|&(at, _)| outputs[at].bytes().len()).sum()
    }

    /// The JSON, and the binary tensors that follow it.
    pub fn write(&self, model: &TensorModel, outputs: &[Tensor]) -> (String, Vec<Bytes>) {
        let id = self.id.as_ref().map_or(String::new(), |id| format!(r#""id":{},"#, json!(id)));
        let mut text = format!(r#"{{{id}"model_name":{},"model_version":"{VERSION}","outputs":["#, json!(model.name));
        let mut binary = Vec::new();
        for (number, &(position, is_binary)) in self.outputs.iter().enumerate() {
            let (port, tensor, comma) =
                (&model.outputs[position], &outputs[position], if number == 0 { "" } else { "," });
            let (name, datatype, shape) = (json!(port.name), port.kind.name, json!(port.kind.shape_of(tensor)));
            text += &format!(r#"{comma}{{"name":{name},"datatype":"{datatype}","shape":{shape},"#);
            if is_binary {
                let bytes = port.kind.to_binary(tensor);
                text += &format!(r#""parameters":{{"binary_data_size":{}}}}}"#, bytes.len());
                binary.push(bytes);
            } else if port.kind.dtype.is_none() {
                text += &format!(r#""data":{}}}"#, json!(texts(tensor)));
            } else {
                text += r#""data":["#;
                write_numbers(&mut text, tensor);
                text += "]}";
            }
        }
        (text + "]}", binary)
    }
}
