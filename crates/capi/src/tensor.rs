//! Element types and tensors.

use crate::arguments::{array, object};
use bytes::Bytes;
use std::ffi::c_void;
use tilewright::{DType, Error, Result, Tensor};

/// An element type, by ONNX's number for it. An element of fewer than 8 bits takes a whole byte.
pub type tw_dtype = i32;

pub const TW_F32: tw_dtype = 1;
pub const TW_U8: tw_dtype = 2;
pub const TW_I8: tw_dtype = 3;
pub const TW_U16: tw_dtype = 4;
pub const TW_I16: tw_dtype = 5;
pub const TW_I32: tw_dtype = 6;
pub const TW_I64: tw_dtype = 7;
pub const TW_BOOL: tw_dtype = 9;
pub const TW_F16: tw_dtype = 10;
pub const TW_F64: tw_dtype = 11;
pub const TW_U32: tw_dtype = 12;
pub const TW_U64: tw_dtype = 13;
pub const TW_BF16: tw_dtype = 16;
pub const TW_F8E4M3FN: tw_dtype = 17;
pub const TW_F8E4M3FNUZ: tw_dtype = 18;
pub const TW_F8E5M2: tw_dtype = 19;
pub const TW_F8E5M2FNUZ: tw_dtype = 20;
pub const TW_U4: tw_dtype = 21;
pub const TW_I4: tw_dtype = 22;
pub const TW_F4E2M1: tw_dtype = 23;
pub const TW_F8E8M0: tw_dtype = 24;
pub const TW_U2: tw_dtype = 25;
pub const TW_I2: tw_dtype = 26;

/// cbindgen:ignore
#[rustfmt::skip]
const DTYPES: &[(tw_dtype, DType)] = {
    use DType::*;
    &[
        (TW_F32, F32), (TW_U8, U8), (TW_I8, I8), (TW_U16, U16), (TW_I16, I16), (TW_I32, I32), (TW_I64, I64),
        (TW_BOOL, Bool), (TW_F16, F16), (TW_F64, F64), (TW_U32, U32), (TW_U64, U64), (TW_BF16, BF16),
        (TW_F8E4M3FN, F8E4M3FN), (TW_F8E4M3FNUZ, F8E4M3FNUZ), (TW_F8E5M2, F8E5M2), (TW_F8E5M2FNUZ, F8E5M2FNUZ),
        (TW_U4, U4), (TW_I4, I4), (TW_F4E2M1, F4E2M1), (TW_F8E8M0, F8E8M0), (TW_U2, U2), (TW_I2, I2),
    ]
};

/// A dense row-major array. It owns nothing.
#[repr(C)]
pub struct tw_tensor {
    pub dtype: tw_dtype,
    pub rank: usize,
    /// The sizes, outermost first. It may be null if the rank is 0.
    pub shape: *const i64,
    /// It may be null if there is no element.
    pub data: *const c_void,
}

/// The bytes of one element, or 0 for a number that is no type.
#[unsafe(no_mangle)]
pub extern "C" fn tw_dtype_size(dtype: tw_dtype) -> usize {
    from_number(dtype).map_or(0, DType::size)
}

pub fn number_of(dtype: DType) -> tw_dtype {
    DTYPES.iter().find(|entry| entry.1 == dtype).map_or(0, |entry| entry.0)
}

fn from_number(number: tw_dtype) -> Result<DType> {
    let dtype = DTYPES.iter().find(|entry| entry.0 == number).map(|entry| entry.1);
    dtype.ok_or_else(|| Error::invalid(format!("{number} is not an element type")).help("give one such as TW_F32"))
}

/// A checked description of memory that the caller owns, on the host or on a card.
#[derive(Clone)]
pub struct View {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub address: usize,
    pub bytes: usize,
}

impl View {
    pub unsafe fn of(tensor: *const tw_tensor) -> Result<Self> {
        // SAFETY: the caller's pointers.
        let (tensor, sizes) = unsafe {
            let tensor = object(tensor, "tensor")?;
            (tensor, array(tensor.shape, tensor.rank, "tensor->shape")?)
        };
        let dtype = from_number(tensor.dtype)?;
        let impossible = || Error::invalid(format!("{sizes:?} is not a possible shape")).help("give each actual size");
        let shape: Option<Vec<usize>> = sizes.iter().map(|&size| size.try_into().ok()).collect();
        let shape = shape.ok_or_else(impossible)?;
        let bytes = shape.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size));
        let bytes = bytes.filter(|&bytes| bytes <= isize::MAX as usize).ok_or_else(impossible)?;
        if bytes > 0 && tensor.data.is_null() {
            return Err(Error::invalid("the argument `tensor->data` is null"));
        }
        Ok(Self { dtype, shape, address: tensor.data.expose_provenance(), bytes })
    }

    /// # Safety
    /// The memory must be the host's, and stay as it is while the tensor or a clone of it lives.
    pub unsafe fn borrowed(&self) -> Result<Tensor> {
        // SAFETY: the caller promised it.
        let bytes = unsafe { array(std::ptr::with_exposed_provenance(self.address), self.bytes, "tensor->data") }?;
        Tensor::from_bytes(self.dtype, &self.shape, Bytes::from_static(bytes))
    }
}

#[cfg(feature = "compiler")]
pub unsafe fn copy_of(tensor: *const tw_tensor) -> Result<Tensor> {
    // SAFETY: the caller's pointer, whose memory is borrowed only within this call.
    let tensor = unsafe { View::of(tensor)?.borrowed() }?;
    Tensor::from_bytes(tensor.dtype(), tensor.shape(), tensor.bytes().to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_has_a_number_of_its_own() {
        for &dtype in DType::ALL {
            assert_eq!(from_number(number_of(dtype)).unwrap(), dtype);
        }
    }
}
