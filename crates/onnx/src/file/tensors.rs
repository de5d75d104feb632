//! `TensorProto` to and from [`Tensor`].

use super::proto::{SparseTensor, TensorProto};
use crate::limits;
use bytes::Bytes;
use prost::Message;
use std::path::Path;
use tensor::{DType, Error, Result, Tensor};

pub const STRING: i32 = 8;

#[rustfmt::skip]
const CODES: &[(i32, DType)] = {
    use DType::*;
    &[
        (1, F32), (2, U8), (3, I8), (4, U16), (5, I16), (6, I32), (7, I64), (9, Bool), (10, F16), (11, F64), (12, U32),
        (13, U64), (16, BF16), (17, F8E4M3FN), (18, F8E4M3FNUZ), (19, F8E5M2), (20, F8E5M2FNUZ), (21, U4), (22, I4),
        (23, F4E2M1), (24, F8E8M0), (25, U2), (26, I2),
    ]
};

/// The element type that ONNX numbers `code`.
pub fn dtype(code: i32) -> Result<DType> {
    CODES.iter().find(|entry| entry.0 == code).map(|entry| entry.1).ok_or_else(|| match other_type(code) {
        Some(name) => Error::unsupported(format!("{name} tensors are not supported here"))
            .help("export the model with a numeric type such as float32")
            .coded(crate::code::UNSUPPORTED_TYPE),
        None => Error::invalid(format!("{code} is not the number of an ONNX element type")),
    })
}

fn other_type(code: i32) -> Option<&'static str> {
    match code {
        STRING => Some("string"),
        14 | 15 => Some("complex"),
        27 | 28 => Some("6-bit float"),
        _ => None,
    }
}

pub fn type_name(code: i32) -> String {
    dtype(code).map(DType::name).ok().or(other_type(code)).unwrap_or("?").into()
}

pub fn sizes(dims: &[i64]) -> Result<Vec<usize>> {
    limits::enforce(dims.len(), limits::RANK, "axes")?;
    let sizes: Option<Vec<usize>> = dims.iter().map(|&dim| dim.try_into().ok()).collect();
    let fits = |sizes: &Vec<usize>| {
        sizes.iter().try_fold(1_usize, |count, &size| count.checked_mul(size.max(1))).is_some_and(|n| n < 1 << 56)
    };
    sizes.filter(fits).ok_or_else(|| Error::invalid(format!("{dims:?} is not a possible shape")))
}

impl TensorProto {
    pub fn to_tensor(&self) -> Result<Tensor> {
        self.convert().map_err(|error| error.within(format!("tensor {:?}", self.name)))
    }

    fn convert(&self) -> Result<Tensor> {
        let (dtype, shape) = (dtype(self.data_type)?, sizes(&self.dims)?);
        let bytes = if self.raw_data.is_empty() { self.typed_data(dtype).into() } else { self.raw_data.clone() };
        let bytes = match dtype.bits() {
            bits @ ..8 => unpack(&bytes, dtype, bits as usize, shape.iter().product())?,
            _ => bytes,
        };
        Tensor::from_bytes(dtype, &shape, bytes)
    }

    /// The contents of the field that holds `dtype`, laid out as `raw_data` is.
    fn typed_data(&self, dtype: DType) -> Vec<u8> {
        let size = dtype.size();
        match dtype {
            DType::F32 => self.float_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
            DType::F64 => self.double_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
            DType::I64 => self.int64_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
            DType::U32 | DType::U64 => {
                self.uint64_data.iter().flat_map(|x| x.to_le_bytes().into_iter().take(size)).collect()
            }
            _ => self.int32_data.iter().flat_map(|x| x.to_le_bytes().into_iter().take(size)).collect(),
        }
    }

    pub fn from_tensor(name: &str, tensor: &Tensor) -> Self {
        let bits = tensor.dtype().bits() as usize;
        let pack =
            |group: &[u8]| group.iter().rev().fold(0, |byte, element| byte << bits | element & ((1 << bits) - 1));
        Self {
            name: name.into(),
            dims: tensor.shape().iter().map(|&size| size as i64).collect(),
            data_type: CODES.iter().find(|entry| entry.1 == tensor.dtype()).map_or(0, |entry| entry.0),
            raw_data: if bits < 8 {
                tensor.bytes().chunks(8 / bits).map(pack).collect()
            } else {
                tensor.bytes().clone()
            },
            ..Self::default()
        }
    }
}

/// Gives each element of a packed array its own byte. The first element is in the low bits.
fn unpack(packed: &[u8], dtype: DType, bits: usize, count: usize) -> Result<Bytes> {
    let (needed, size) = ((count * bits).div_ceil(8), packed.len());
    if size != needed {
        return Err(Error::invalid(format!("{count} elements of {dtype} need {needed} bytes, but its size is {size}")));
    }
    let element = |at: usize| packed[at * bits / 8] >> (at * bits % 8) & ((1 << bits) - 1);
    Ok((0..count).map(element).collect())
}

impl SparseTensor {
    pub fn to_tensor(&self) -> Result<Tensor> {
        let malformed = || Error::invalid("the indices of a sparse tensor do not fit its values and its shape");
        let (Some(values), Some(indices)) = (&self.values, &self.indices) else { return Err(malformed()) };
        let (values, indices, shape) = (values.to_tensor()?, indices.to_tensor()?, sizes(&self.dims)?);
        let (size, count) = (values.dtype().size(), shape.iter().product::<usize>());
        limits::enforce(count * size, limits::SPARSE_BYTES, "bytes of a sparse tensor")?;
        let extents = if indices.shape().len() == 1 { &[count][..] } else { &shape };
        if indices.len() != values.len() * extents.len() {
            return Err(malformed());
        }
        let mut dense = vec![0; count * size];
        for (entry, value) in values.bytes().chunks(size).enumerate() {
            let position = extents.iter().enumerate().try_fold(0, |position, (axis, &extent)| {
                let at = usize::try_from(indices.get(entry * extents.len() + axis).as_i64()).ok()?;
                (at < extent).then(|| position * extent + at)
            });
            dense[position.ok_or_else(malformed)? * size..][..size].copy_from_slice(value);
        }
        Tensor::from_bytes(values.dtype(), &shape, dense)
    }
}

/// The name, which may be empty, and the tensor in a serialised `TensorProto`.
pub fn decode_tensor(bytes: impl Into<Bytes>) -> Result<(String, Tensor)> {
    let proto: TensorProto = super::decode(bytes.into(), "TensorProto")?;
    Ok((proto.name.clone(), proto.to_tensor()?))
}

pub fn read_tensor(path: &Path) -> Result<Tensor> {
    let bytes = std::fs::read(path).map_err(|error| Error::io("read", path, error))?;
    Ok(decode_tensor(bytes).map_err(|error| error.within(path.display().to_string()))?.1)
}

pub fn write_tensor(path: &Path, name: &str, tensor: &Tensor) -> Result<()> {
    std::fs::write(path, TensorProto::from_tensor(name, tensor).encode_to_vec())
        .map_err(|error| Error::io("write", path, error))
}
