//! The reference's arithmetic, and how far rounding can take a kernel from it.

use crate::problem::{Definition, Method};
use tensor::{DType, Scalar, Tensor};

/// A tensor whose elements are quick to read as `f64`.
pub(crate) struct Elements<'a> {
    tensor: &'a Tensor,
    bytes: &'a [u8],
    dtype: DType,
    /// The value of each bit pattern, for a type of up to 16 bits.
    values: Vec<f32>,
}

impl<'a> Elements<'a> {
    pub fn new(tensor: &'a Tensor) -> Self {
        let dtype = tensor.dtype();
        let patterns = if dtype.size() <= 2 { 1 << dtype.bits() } else { 0 };
        let values = (0..patterns).map(|bits| Scalar::from_bits(dtype, bits).as_f64() as f32).collect();
        Self { tensor, bytes: tensor.bytes(), dtype, values }
    }

    /// At a row-major position.
    #[inline]
    pub fn get(&self, position: usize) -> f64 {
        match self.dtype {
            DType::F64 => f64::from_le_bytes(self.bytes.as_chunks().0[position]),
            DType::F32 => f32::from_le_bytes(self.bytes.as_chunks().0[position]).into(),
            DType::I32 => i32::from_le_bytes(self.bytes.as_chunks().0[position]).into(),
            DType::F16 | DType::BF16 => {
                self.values[usize::from(u16::from_le_bytes(self.bytes.as_chunks().0[position]))].into()
            }
            _ => self.values[usize::from(self.bytes[position])].into(),
        }
    }

    pub fn position(&self, index: &[usize]) -> usize {
        index.iter().zip(self.tensor.shape()).fold(0, |position, (at, size)| position * size + at)
    }

    pub fn at(&self, index: &[usize]) -> f64 {
        self.get(self.position(index))
    }
}

/// A value, with the sizes of the terms that made it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sum {
    pub value: f64,
    squares: f64,
    magnitudes: f64,
    /// The magnitudes of the partial results that a kernel may round to the result's type.
    parts: f64,
}

impl Sum {
    /// A value that a kernel only moves.
    pub fn exact(value: f64) -> Self {
        Self { value, ..Self::default() }
    }

    /// Keeps the rounding error of each product and each addition, which gives about twice the digits of `f64`.
    pub fn of_products(pairs: impl IntoIterator<Item = (f64, f64)>) -> Self {
        let is_single = |x: f64| f64::from(x as f32) == x;
        let (sum, lost) = pairs.into_iter().fold((Self::default(), 0.0), |(sum, mut lost), (a, b)| {
            let term = a * b;
            if !(is_single(a) && is_single(b)) {
                lost += a.mul_add(b, -term);
            }
            let value = sum.value + term;
            let added = value - sum.value;
            lost += (sum.value - (value - added)) + (term - added);
            (Self { value, squares: sum.squares + term * term, magnitudes: sum.magnitudes + term.abs(), ..sum }, lost)
        });
        let value = sum.value + lost;
        Self { value, parts: value.abs(), ..sum }
    }

    /// The sum up to each term.
    pub fn running(terms: &[f64]) -> Vec<Self> {
        let step = |sum: &mut Self, &term: &f64| {
            *sum = sum.plus(Self::of_products([(term, 1.0)]));
            Some(Self { parts: sum.value.abs(), ..*sum })
        };
        terms.iter().scan(Self::default(), step).collect()
    }

    pub fn times(self, factor: f64) -> Self {
        Self {
            value: self.value * factor,
            squares: self.squares * factor * factor,
            magnitudes: self.magnitudes * factor.abs(),
            parts: self.parts * factor.abs(),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            value: self.value + other.value,
            squares: self.squares + other.squares,
            magnitudes: self.magnitudes + other.magnitudes,
            parts: self.parts + other.parts,
        }
    }

    /// The root of the sum of the terms' squares.
    pub fn norm(self) -> f64 {
        self.squares.sqrt()
    }
}

/// Half the distance from 1 to the next value.
fn roundoff(dtype: DType) -> f64 {
    match dtype {
        DType::F64 => f64::EPSILON / 2.0,
        DType::F32 => 2_f64.powi(-24),
        DType::F16 => 2_f64.powi(-11),
        DType::BF16 => 2_f64.powi(-8),
        _ => 0.0,
    }
}

/// The error that a right kernel stays within.
///
/// The worst case, the depth times the roundoff times the terms' magnitudes, would hide a lost term in a long sum. With
/// random operands the partial sums stay near the terms' norm plus the result, and unbiased errors grow with the root of
/// the depth.
pub(crate) struct Tolerance {
    of_parts: f64,
    of_magnitudes: f64,
    of_partial_sums: f64,
    /// Transforms spread an error among neighbours, so it goes by the typical element.
    of_typical_norm: f64,
    /// Values near zero have fewer digits, or are flushed to it.
    least: f64,
}

impl Tolerance {
    pub fn new(definition: &dyn Definition, is_gpu: bool) -> Self {
        /// How many standard deviations, roughly, an error may reach.
        const MARGIN: f64 = 8.0;
        let (types, method, depth) = (definition.types(), definition.method(), definition.depth() as f64);
        let unit = roundoff(types.scaled());
        let mut of_partial_sums = MARGIN * depth.sqrt() * unit;
        if is_gpu && definition.suits_tensor_cores() {
            // Tensor cores truncate, so their errors all have one sign. With fp8 they keep only 14 bits of a sum.
            let is_fp8 = types.operand.minifloat().is_some() && method != Method::Softmax;
            of_partial_sums +=
                if is_fp8 { (depth / 32.0 + MARGIN * depth.sqrt()) * 2_f64.powi(-13) } else { depth * unit };
            if types.is_tf32 {
                of_partial_sums += MARGIN * roundoff(DType::F16);
            }
        }
        if method == Method::Softmax {
            // An error of a score is a relative error of its probability.
            of_partial_sums += 64.0 * MARGIN * unit + MARGIN / 2.0 * roundoff(types.summed);
            if types.is_tf32 {
                of_partial_sums += 4.0 * MARGIN * roundoff(DType::F16);
            }
        }
        Self {
            of_parts: 2.0 * roundoff(types.result),
            of_magnitudes: 4.0 * unit,
            of_partial_sums,
            of_typical_norm: if method == Method::Transforms { 4096.0 * unit } else { 0.0 },
            least: match types.result {
                DType::F16 => 2_f64.powi(-23),
                DType::F64 => f64::MIN_POSITIVE * depth,
                DType::I32 => 0.0,
                _ => f64::from(f32::MIN_POSITIVE) * depth,
            },
        }
    }

    pub fn bound(&self, sum: Sum, typical_norm: f64) -> f64 {
        self.of_parts * sum.parts
            + self.of_magnitudes * sum.magnitudes
            + self.of_partial_sums * (sum.norm() + sum.parts)
            + self.of_typical_norm * typical_norm
            + self.least
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_has_more_digits_than_f64() {
        let near_one = 1.0 + f64::EPSILON;
        let pairs = [(1e30, 1.0), (near_one, near_one), (-1e30, 1.0)];
        assert_eq!(Sum::of_products(pairs).value, 1.0 + 2.0 * f64::EPSILON);
        let pairs = [(near_one, near_one), (-1.0 - 2.0 * f64::EPSILON, 1.0)];
        assert_eq!(Sum::of_products(pairs).value, f64::EPSILON * f64::EPSILON);
    }
}
