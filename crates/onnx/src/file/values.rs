//! The files that hold one input or output: a `TensorProto`, a `SequenceProto` or an `OptionalProto`.

use super::decode;
use super::proto::{OptionalProto, SequenceProto, TensorProto};
use super::tensors::{STRING, sizes};
use bytes::Bytes;
use prost::Message;
use tensor::{Error, Result, Strings, Tensor, Value, Wrapping};

/// What the `elem_type` of a sequence or an optional says that it holds.
const NOTHING: i32 = 0;
const TENSOR: i32 = 1;
const SEQUENCE: i32 = 3;

impl TensorProto {
    pub fn to_value(&self) -> Result<Value> {
        if self.data_type != STRING {
            return self.to_tensor().map(Value::Tensor);
        }
        let texts: Result<Vec<_>, _> = self.string_data.iter().map(|text| str::from_utf8(text)).collect();
        let texts = texts.map_err(|_| Error::invalid("a string is not UTF-8"));
        let strings = texts.and_then(|texts| Strings::new(&sizes(&self.dims)?, &texts));
        strings.map(Value::Strings).map_err(|error| error.within(format!("tensor {:?}", self.name)))
    }

    fn from_strings(name: &str, strings: &Strings) -> Self {
        Self {
            name: name.into(),
            dims: strings.shape().iter().map(|&size| size as i64).collect(),
            data_type: STRING,
            string_data: strings.texts().into_iter().map(Bytes::from).collect(),
            ..Self::default()
        }
    }
}

impl SequenceProto {
    fn to_value(&self) -> Result<Value> {
        if !matches!(self.elem_type, NOTHING | TENSOR) {
            return Err(Error::unsupported("only sequences of tensors are supported"));
        }
        self.tensors.iter().map(TensorProto::to_tensor).collect::<Result<_>>().map(Value::Sequence)
    }

    fn from_tensors(name: &str, tensors: &[Tensor]) -> Self {
        let tensors = tensors.iter().map(|tensor| TensorProto::from_tensor("", tensor)).collect();
        Self { name: name.into(), elem_type: TENSOR, tensors }
    }
}

/// The name, which may be empty, and the value in a file. Only the model tells which message the file holds.
pub fn decode_value(bytes: impl Into<Bytes>, wrapping: Wrapping) -> Result<(String, Value)> {
    if wrapping.optional {
        let OptionalProto { name, elem_type, tensor, sequence } = decode(bytes.into(), "OptionalProto")?;
        let value = match (tensor, sequence) {
            (Some(tensor), _) => tensor.to_value()?,
            (_, Some(sequence)) => sequence.to_value()?,
            _ if matches!(elem_type, NOTHING | TENSOR | SEQUENCE) => Value::Nothing,
            _ => return Err(Error::unsupported("only optional tensors and sequences are supported")),
        };
        Ok((name, value))
    } else if wrapping.sequence {
        decode::<SequenceProto>(bytes.into(), "SequenceProto")
            .and_then(|proto| Ok((proto.name.clone(), proto.to_value()?)))
    } else {
        decode::<TensorProto>(bytes.into(), "TensorProto").and_then(|proto| Ok((proto.name.clone(), proto.to_value()?)))
    }
}

pub fn encode_value(name: &str, value: &Value, wrapping: Wrapping) -> Vec<u8> {
    let (elem_type, tensor, sequence) = match value {
        Value::Tensor(tensor) => (TENSOR, Some(TensorProto::from_tensor(name, tensor)), None),
        Value::Strings(strings) => (TENSOR, Some(TensorProto::from_strings(name, strings)), None),
        Value::Sequence(tensors) => (SEQUENCE, None, Some(SequenceProto::from_tensors(name, tensors))),
        _ => (NOTHING, None, None),
    };
    match (tensor, sequence) {
        (Some(tensor), _) if !wrapping.optional => tensor.encode_to_vec(),
        (_, Some(sequence)) if !wrapping.optional => sequence.encode_to_vec(),
        (tensor, sequence) => OptionalProto { name: name.into(), elem_type, tensor, sequence }.encode_to_vec(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_value_survives_its_file() {
        let tensor = Tensor::new(&[2], vec![1.5_f32, -2.0]).unwrap();
        let strings = Value::Strings(Strings::new(&[2], &["naïve", ""]).unwrap());
        let [none, two] = [0, 2].map(|length| Value::Sequence(vec![tensor.clone(); length]));
        for (value, sequence) in [(tensor.into(), false), (strings, false), (none, true), (two, true)] {
            for (value, optional) in [(&value, false), (&value, true), (&Value::Nothing, true)] {
                let wrapping = Wrapping { optional, sequence };
                let decoded = decode_value(encode_value("x", value, wrapping), wrapping).unwrap();
                assert_eq!(decoded, ("x".into(), value.clone()));
            }
        }
    }
}
