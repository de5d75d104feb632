//! The call `ModelInfer`.

use super::messages::{Contents, InferRequest, InferResponse};
use super::{decode, head};
use crate::inference::{Declared, Inputs, TensorModel, VERSION, refuse_extensions};
use crate::refusal::{Refusal, Reply, aside};
use bytes::Bytes;
use prost::Message;
use prost::encoding::{DecodeContext, decode_key, skip_field};
use std::sync::Arc;
use tensor::{DType, Scalar, Tensor};

/// Copying is so many times as quick as parsing.
const COPY_SPEED_UP: usize = 64;
/// Beside its tensors, a request has only a few fields.
const MOST_OTHER_FIELDS: usize = 256;

pub async fn answer(model: Arc<TensorModel>, bytes: Bytes) -> Reply<Vec<u8>> {
    let (own, message) = (model.clone(), bytes.clone());
    let (id, inputs, chosen) = aside(bytes.len(), move || read(&own, message)).await?;
    let outputs = model.infer(inputs).await?;
    let size = outputs.iter().map(|output| output.bytes().len()).sum::<usize>() / COPY_SPEED_UP;
    let write = move || {
        let (model_name, model_version) = (model.name.clone(), VERSION.into());
        let mut response = InferResponse { model_name, model_version, id, ..InferResponse::default() };
        for (port, tensor) in chosen.into_iter().map(|position| (&model.outputs[position], &outputs[position])) {
            response.outputs.push(head(port, port.kind.shape_of(tensor).iter().map(|&size| size as i64).collect()));
            response.raw_outputs.push(port.kind.to_binary(tensor));
        }
        Ok(response.encode_to_vec())
    };
    aside(size, write).await
}

/// An empty tensor takes two bytes of a message and hundreds in memory, so they are counted before they are decoded.
fn refuse_crowding(model: &TensorModel, mut message: &[u8]) -> Reply<()> {
    for _ in 0..2 * model.inputs.len() + model.outputs.len() + MOST_OTHER_FIELDS {
        let skipped = decode_key(&mut message)
            .and_then(|(tag, kind)| skip_field(kind, tag, &mut message, DecodeContext::default()));
        if skipped.is_err() || message.is_empty() {
            return Ok(());
        }
    }
    Err(Refusal::bad("the message has far more fields than the model has inputs and outputs"))
}

fn read(model: &TensorModel, message: Bytes) -> Reply<(String, Inputs, Vec<usize>)> {
    refuse_crowding(model, &message)?;
    let request: InferRequest = decode(message)?;
    let lists =
        request.inputs.iter().map(|own| &own.parameters).chain(request.outputs.iter().map(|own| &own.parameters));
    refuse_extensions(lists.flatten().map(|parameter| &parameter.key))?;
    if ![0, request.inputs.len()].contains(&request.raw_inputs.len()) {
        return Err(Refusal::bad("`raw_input_contents` must have an entry for every input, or none"));
    }
    let (mut inputs, mut raw) = (model.no_inputs(), request.raw_inputs.into_iter());
    for input in request.inputs {
        let declared = model.declare(&input.name, &input.datatype, &input.shape)?;
        let tensor = match (raw.next(), input.contents) {
            (Some(_), Some(contents)) if contents.encoded_len() > 0 => {
                Err(Refusal::bad("it has raw and typed contents"))
            }
            (Some(bytes), _) => declared.read_binary(bytes),
            (None, contents) => read_contents(&declared, contents.unwrap_or_default()),
        };
        inputs.set(model, &declared, tensor)?;
    }
    Ok((request.id, inputs, model.choose(request.outputs.iter().map(|output| output.name.as_str()))?))
}

fn read_contents(declared: &Declared, contents: Contents) -> Reply<Tensor> {
    fn whole<T: Into<i128> + 'static>(values: Vec<T>) -> Box<dyn Iterator<Item = Scalar>> {
        Box::new(values.into_iter().map(|value| Scalar::Int(value.into())))
    }
    let Some(dtype) = declared.kind.dtype else { return declared.read_strings(contents.strings.into_iter().map(Ok)) };
    let numbers = match dtype {
        DType::Bool => whole(contents.bools),
        DType::I64 => whole(contents.longs),
        DType::U64 => whole(contents.unsigned_longs),
        DType::F64 => Box::new(contents.doubles.into_iter().map(Scalar::Float)),
        DType::F32 => Box::new(contents.floats.into_iter().map(|value| Scalar::Float(value.into()))),
        _ if dtype.is_signed_integer() => whole(contents.ints),
        _ if dtype.is_integer() => whole(contents.unsigned_ints),
        _ => return Err(Refusal::bad("16-bit floats go only in `raw_input_contents`")),
    };
    declared.read_numbers(dtype, numbers.map(Ok))
}
