//! Tensors as slices of the numbers that they are computed in.

use half::{bf16, f16, slice::HalfFloatSliceExt};
use std::borrow::Cow;
use tensor::{DType, Result, Scalar, Tensor};

pub(super) fn singles(x: &Tensor) -> Result<Cow<'_, [f32]>> {
    Ok(match x.dtype() {
        DType::F32 => x.elements()?,
        DType::F16 => x.elements::<f16>()?.to_f32_vec().into(),
        DType::BF16 => x.elements::<bf16>()?.to_f32_vec().into(),
        _ => x.scalars().map(|element| element.cast(DType::F32).as_f64() as f32).collect(),
    })
}

pub(super) fn from_singles(dtype: DType, sizes: &[usize], values: Cow<[f32]>) -> Result<Tensor> {
    fn narrow<T: tensor::Element>(sizes: &[usize], values: &[f32], zero: T) -> Result<Tensor>
    where
        [T]: HalfFloatSliceExt,
    {
        let mut halves = vec![zero; values.len()];
        halves.convert_from_f32_slice(values);
        Tensor::new(sizes, halves)
    }
    match dtype {
        DType::F32 => Tensor::new(sizes, values.into_owned()),
        DType::F16 => narrow(sizes, &values, f16::ZERO),
        DType::BF16 => narrow(sizes, &values, bf16::ZERO),
        _ => Tensor::from_scalars(dtype, sizes, values.iter().map(|&value| value.into())),
    }
}

/// Whether `i32` holds every value of the type.
pub(super) fn is_small_integer(dtype: DType) -> bool {
    dtype.is_integer() && (dtype.bits() < 32 || dtype == DType::I32)
}

/// For [small integers](is_small_integer), which are what quantised weights go through.
pub(super) fn words(x: &Tensor) -> Result<Cow<'_, [i32]>> {
    Ok(match (x.dtype().size(), x.dtype().is_signed_integer()) {
        (1, true) => x.bytes().iter().map(|&byte| i32::from(byte as i8)).collect(),
        (1, false) => x.bytes().iter().map(|&byte| i32::from(byte)).collect(),
        (2, true) => x.elements::<i16>()?.iter().map(|&short| i32::from(short)).collect(),
        (2, false) => x.elements::<u16>()?.iter().map(|&short| i32::from(short)).collect(),
        _ => x.elements()?,
    })
}

/// Wraps to a [small integer](is_small_integer).
pub(super) fn from_words(dtype: DType, sizes: &[usize], words: impl Iterator<Item = i32>) -> Result<Tensor> {
    let (unused, is_signed) = (32 - dtype.bits(), dtype.is_signed_integer());
    let wrapped =
        words.map(|word| if is_signed { word << unused >> unused } else { word & (u32::MAX >> unused) as i32 });
    match dtype.size() {
        1 => Tensor::from_bytes(dtype, sizes, wrapped.map(|word| word as u8).collect::<Vec<_>>()),
        2 => Tensor::from_bytes(
            dtype,
            sizes,
            wrapped.map(|word| (word as u16).to_le_bytes()).collect::<Vec<_>>().into_flattened(),
        ),
        _ => Tensor::new(sizes, wrapped.collect()),
    }
}

/// What sums of products are kept in: `f64` for floats, and wrapping `i64` for integers.
pub(super) trait Wide: Copy + Default {
    fn load(x: &Tensor) -> Result<Vec<Self>>;
    fn store(dtype: DType, sizes: &[usize], values: Vec<Self>) -> Result<Tensor>;
    fn plus_product(self, a: Self, b: Self) -> Self;
}

impl Wide for f64 {
    fn load(x: &Tensor) -> Result<Vec<Self>> {
        if x.dtype() == DType::F64 {
            return Ok(x.elements()?.into_owned());
        }
        Ok(singles(x)?.iter().map(|&value| value.into()).collect())
    }

    fn store(dtype: DType, sizes: &[usize], values: Vec<Self>) -> Result<Tensor> {
        if dtype == DType::F64 {
            return Tensor::new(sizes, values);
        }
        from_singles(dtype, sizes, values.iter().map(|&value| value as f32).collect())
    }

    #[inline(always)]
    fn plus_product(self, a: Self, b: Self) -> Self {
        self + a * b
    }
}

impl Wide for i64 {
    fn load(x: &Tensor) -> Result<Vec<Self>> {
        Ok(x.scalars().map(Scalar::as_i64).collect())
    }

    fn store(dtype: DType, sizes: &[usize], values: Vec<Self>) -> Result<Tensor> {
        Tensor::from_scalars(dtype, sizes, values.into_iter().map(Scalar::from))
    }

    #[inline(always)]
    fn plus_product(self, a: Self, b: Self) -> Self {
        self.wrapping_add(a.wrapping_mul(b))
    }
}
