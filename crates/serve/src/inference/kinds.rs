//! The protocol's element types, and their binary form.

use super::Declared;
use crate::refusal::{Refusal, Reply};
use bytes::Bytes;
use tensor::{DType, Scalar, Strings, Tensor};

pub struct Kind {
    pub name: &'static str,
    /// None for strings.
    pub dtype: Option<DType>,
    /// Its number in a model's configuration.
    pub config_number: i32,
}

macro_rules! kinds {
    ($($name:literal $dtype:expr, $number:literal;)*) => { &[$(Kind { name: $name, dtype: $dtype, config_number: $number }),*] };
}

const KINDS: &[Kind] = kinds! {
    "BOOL" Some(DType::Bool), 1;
    "UINT8" Some(DType::U8), 2; "UINT16" Some(DType::U16), 3; "UINT32" Some(DType::U32), 4; "UINT64" Some(DType::U64), 5;
    "INT8" Some(DType::I8), 6; "INT16" Some(DType::I16), 7; "INT32" Some(DType::I32), 8; "INT64" Some(DType::I64), 9;
    "FP16" Some(DType::F16), 10; "FP32" Some(DType::F32), 11; "FP64" Some(DType::F64), 12;
    "BYTES" None, 13; "BF16" Some(DType::BF16), 14;
};

impl Kind {
    pub fn of(dtype: Option<DType>) -> Option<&'static Self> {
        KINDS.iter().find(|kind| kind.dtype == dtype)
    }

    pub fn config_name(&self) -> String {
        format!("TYPE_{}", if self.dtype.is_some() { self.name } else { "STRING" })
    }

    /// An engine's strings have a further axis for their characters.
    pub fn shape_of<'t>(&self, output: &'t Tensor) -> &'t [usize] {
        &output.shape()[..output.shape().len() - usize::from(self.dtype.is_none())]
    }

    pub fn to_binary(&self, output: &Tensor) -> Bytes {
        if self.dtype.is_some() {
            return output.bytes().clone();
        }
        let prefixed = |text: String| (text.len() as u32).to_le_bytes().into_iter().chain(text.into_bytes());
        texts(output).into_iter().flat_map(prefixed).collect()
    }
}

pub fn texts(output: &Tensor) -> Vec<String> {
    Strings::from_codes(output.clone()).expect("the port holds strings").texts()
}

fn next_string<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
    rest.split_off(..length as usize)
}

fn too_large(declared: &Declared) -> Refusal {
    Refusal::new(413, format!("it would take more than {} bytes; send less at a time", declared.room))
}

impl Declared {
    fn miscounted(&self, given: &str) -> Refusal {
        Refusal::bad(format!("the shape {:?} has {} elements, but {given} are given", self.shape, self.count))
    }

    /// Little-endian elements, or strings that each follow their length.
    pub fn read_binary(&self, bytes: Bytes) -> Reply<Tensor> {
        let Some(dtype) = self.kind.dtype else {
            let mut rest = &bytes[..];
            let strings = std::iter::from_fn(|| (!rest.is_empty()).then(|| next_string(&mut rest)));
            return self
                .read_strings(strings.map(|string| string.ok_or_else(|| Refusal::bad("a string is cut short"))));
        };
        if dtype == DType::Bool && bytes.iter().any(|&byte| byte > 1) {
            return Err(Refusal::bad("a boolean is neither 0 nor 1"));
        }
        Ok(Tensor::from_bytes(dtype, &self.shape, bytes)?)
    }

    pub fn read_strings(&self, given: impl Iterator<Item = Reply<impl AsRef<[u8]>>>) -> Reply<Tensor> {
        let (mut texts, mut width) = (Vec::new(), 1);
        for bytes in given {
            let bytes = bytes?;
            let text = str::from_utf8(bytes.as_ref()).map_err(|_| Refusal::bad("a string is not UTF-8"))?;
            // Each is padded to the longest.
            width = text.chars().count().max(width);
            if self.count.saturating_mul(width * size_of::<char>() + size_of::<String>()) > self.room {
                return Err(too_large(self));
            }
            if texts.len() == self.count {
                return Err(self.miscounted("more"));
            }
            texts.push(text.to_owned());
        }
        Ok(Strings::new(&self.shape, &texts)?.codes().clone())
    }

    /// An integer must lie within its type.
    pub fn read_numbers(&self, dtype: DType, given: impl Iterator<Item = Reply<Scalar>>) -> Reply<Tensor> {
        if self.count.saturating_mul(dtype.size()) > self.room {
            return Err(too_large(self));
        }
        let (mut bytes, mut count) = (Vec::new(), 0);
        for number in given {
            let (number, (least, most)) = (number?, dtype.integer_range());
            if count == self.count {
                return Err(self.miscounted("more"));
            }
            if !dtype.is_float() && !matches!(number, Scalar::Int(whole) if (least..=most).contains(&whole)) {
                return Err(Refusal::bad(format!("{number} is no value of {}", self.kind.name)));
            }
            bytes.extend_from_slice(&number.to_bits(dtype).to_le_bytes()[..dtype.size()]);
            count += 1;
        }
        if count < self.count {
            return Err(self.miscounted(&count.to_string()));
        }
        Ok(Tensor::from_bytes(dtype, &self.shape, bytes)?)
    }
}
