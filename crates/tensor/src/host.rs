//! Tensors in the host's memory.

use crate::{DType, Error, Result, Scalar};
use bytemuck::Pod;
use bytes::Bytes;
use std::borrow::Cow;
use std::fmt;

/// A Rust type that is a tensor element as it lies in memory.
pub trait Element: Pod + Send + Sync {
    /// The type of a tensor of these.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => { $(impl Element for $rust { const DTYPE: DType = DType::$dtype; })* };
}
elements!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32, u64 => U64);
elements!(half::f16 => F16, half::bf16 => BF16, f32 => F32, f64 => F64);

/// An immutable row-major array. Clones share the bytes, which may lie unaligned in a mapped file.
#[derive(Clone, Eq)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    bytes: Bytes,
}

struct Elements<T>(Vec<T>);

impl<T: Pod> AsRef<[u8]> for Elements<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

/// Kernels and comparisons rely on each boolean and narrow element having one spelling.
fn canonical(dtype: DType, bytes: Bytes) -> Bytes {
    fn respelled(bytes: Bytes, spell: impl Fn(u8) -> u8) -> Bytes {
        let changes = bytes.iter().fold(0, |changes, &byte| changes | byte ^ spell(byte));
        if changes == 0 { bytes } else { bytes.iter().map(|&byte| spell(byte)).collect() }
    }
    match 8_u32.saturating_sub(dtype.bits()) {
        _ if dtype == DType::Bool => respelled(bytes, |byte| byte.min(1)),
        0 => bytes,
        unused if dtype.is_signed_integer() => respelled(bytes, |byte| ((byte << unused) as i8 >> unused) as u8),
        unused => respelled(bytes, |byte| byte << unused >> unused),
    }
}

impl Tensor {
    /// Takes over `elements` without copying them.
    pub fn new<T: Element>(shape: &[usize], elements: Vec<T>) -> Result<Self> {
        Self::from_bytes(T::DTYPE, shape, Bytes::from_owner(Elements(elements)))
    }

    /// Wraps little-endian elements. A boolean is a byte, which is true unless it is 0. A type narrower than a byte lies
    /// in the low bits of one. The bytes are copied only if they differ from what [`Self::bytes`] gives.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: impl Into<Bytes>) -> Result<Self> {
        let bytes = bytes.into();
        match shape.iter().try_fold(dtype.size(), |size, &dim| size.checked_mul(dim)) {
            Some(needed) if needed == bytes.len() => {
                Ok(Self { dtype, shape: shape.to_vec(), bytes: canonical(dtype, bytes) })
            }
            Some(needed) => {
                Err(Error::invalid(format!("{dtype}{shape:?} needs {needed} bytes, but its size is {}", bytes.len())))
            }
            None => Err(Error::invalid(format!("{dtype}{shape:?} is too large to address"))),
        }
    }

    /// Converts each value to `dtype`.
    #[doc(hidden)]
    pub fn from_scalars(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = Scalar>) -> Result<Self> {
        let mut bytes = Vec::new();
        for value in values {
            bytes.extend_from_slice(&value.to_bits(dtype).to_le_bytes()[..dtype.size()]);
        }
        Self::from_bytes(dtype, shape, bytes)
    }

    #[doc(hidden)]
    pub fn scalar(dtype: DType, value: impl Into<Scalar>) -> Self {
        let bytes = Bytes::copy_from_slice(&value.into().to_bits(dtype).to_le_bytes()[..dtype.size()]);
        Self { dtype, shape: Vec::new(), bytes }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    /// Whether some axis has size 0.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The elements in row-major order. A boolean is 0 or 1, and a narrow element is extended to a byte by its sign if it
    /// is a signed integer, and otherwise by zeros.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The same elements under another shape.
    pub fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        Self::from_bytes(self.dtype, shape, self.bytes.clone())
    }

    /// The elements in row-major order, copied only if they are unaligned.
    pub fn elements<T: Element>(&self) -> Result<Cow<'_, [T]>> {
        if T::DTYPE != self.dtype {
            return Err(Error::invalid(format!("the tensor holds {}, not {}", self.dtype, T::DTYPE)));
        }
        Ok(match bytemuck::try_cast_slice(&self.bytes) {
            Ok(aligned) => Cow::Borrowed(aligned),
            Err(_) => {
                let mut copy = vec![T::zeroed(); self.len()];
                bytemuck::cast_slice_mut(&mut copy).copy_from_slice(&self.bytes);
                Cow::Owned(copy)
            }
        })
    }

    /// Whether no element is infinite or NaN.
    #[doc(hidden)]
    pub fn is_finite(&self) -> bool {
        match self.elements::<f32>() {
            Ok(elements) => elements.iter().all(|element| element.is_finite()),
            Err(_) => !self.dtype.is_float() || self.scalars().all(|element| element.as_f64().is_finite()),
        }
    }

    /// The element at a row-major position.
    #[doc(hidden)]
    pub fn get(&self, position: usize) -> Scalar {
        let size = self.dtype.size();
        let mut bits = [0; 8];
        bits[..size].copy_from_slice(&self.bytes[position * size..][..size]);
        Scalar::from_bits(self.dtype, u64::from_le_bytes(bits))
    }

    #[doc(hidden)]
    pub fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar> + '_ {
        (0..self.len()).map(|position| self.get(position))
    }
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        (self.dtype, &self.shape) == (other.dtype, &other.shape)
            && (self.bytes.as_ptr() == other.bytes.as_ptr() || self.bytes == other.bytes)
    }
}

/// Hashes only the first bytes, so that mapped weights are not read.
impl std::hash::Hash for Tensor {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (self.dtype, &self.shape, &self.bytes[..self.bytes.len().min(256)]).hash(state);
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 8;
        let values: Vec<_> = self.scalars().take(SHOWN).map(|value| value.to_string()).collect();
        let more = if self.len() > SHOWN { ", …" } else { "" };
        write!(f, "{}{:?} {{{}{more}}}", self.dtype, self.shape, values.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn booleans_and_narrow_elements_get_one_spelling() {
        let given = [0x00, 0x01, 0x0f, 0x72, 0xf9];
        for (dtype, wanted) in [
            (DType::Bool, [0, 1, 1, 1, 1]),
            (DType::U4, [0, 1, 15, 2, 9]),
            (DType::I4, [0, 1, -1, 2, -7]),
            (DType::I2, [0, 1, -1, -2, 1]),
            (DType::F4E2M1, [0, 1, 15, 2, 9]),
            (DType::I8, [0, 1, 15, 114, -7]),
        ] {
            let tensor = Tensor::from_bytes(dtype, &[5], given.to_vec()).unwrap();
            assert_eq!(tensor.bytes()[..], wanted.map(i8::cast_unsigned), "{dtype}");
            let again = Tensor::from_bytes(dtype, &[5], tensor.bytes().clone()).unwrap();
            assert_eq!(again.bytes().as_ptr(), tensor.bytes().as_ptr(), "{dtype} is copied needlessly");
        }
    }
}
