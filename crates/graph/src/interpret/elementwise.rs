//! Elementwise operators, on one element and on tensors.

use super::numbers::{from_singles, from_words, is_small_integer, singles, words};
use crate::{Binary, Compare, Unary};
use std::cmp::Ordering;
use tensor::{DType, Result, Scalar, Tensor};

const WHOLE_FROM: f32 = 8_388_608.0;

impl Unary {
    /// The result for an element of `dtype`. Floats are not yet rounded to it.
    pub fn apply(self, dtype: DType, x: Scalar) -> Scalar {
        match (self, x) {
            (_, Scalar::Float(x)) => self.on_float(x).into(),
            (Self::Not, _) if dtype == DType::Bool => (!x.is_true()).into(),
            (Self::Not, Scalar::Int(x)) => Scalar::Int(!x).cast(dtype),
            (Self::Neg, Scalar::Int(x)) => Scalar::Int(-x).cast(dtype),
            (Self::Abs, Scalar::Int(x)) => Scalar::Int(x.abs()).cast(dtype),
            _ => self.on_float(x.as_f64()).into(),
        }
    }

    fn on_float(self, x: f64) -> f64 {
        match self {
            Self::Neg => -x,
            Self::Abs => x.abs(),
            Self::Not => unreachable!("`not` of a float is ill-typed"),
            Self::Floor => x.floor(),
            Self::Ceil => x.ceil(),
            Self::Round => x.round_ties_even(),
            Self::Sqrt => x.sqrt(),
            Self::Exp => libm::exp(x),
            Self::Expm1 => libm::expm1(x),
            Self::Log => libm::log(x),
            Self::Log1p => libm::log1p(x),
            Self::Sin => libm::sin(x),
            Self::Cos => libm::cos(x),
            Self::Atan => libm::atan(x),
            Self::Tanh => libm::tanh(x),
            Self::Erf => libm::erf(x),
            Self::Sigmoid => 1.0 / (1.0 + libm::exp(-x)),
            Self::Gelu => x * (0.5 * libm::erfc(-x * std::f64::consts::FRAC_1_SQRT_2)),
        }
    }
}

impl Binary {
    /// The result for two elements of `dtype`. Floats are not yet rounded to it.
    pub fn apply(self, dtype: DType, a: Scalar, b: Scalar) -> Scalar {
        let (Scalar::Int(a), Scalar::Int(b)) = (a, b) else { return self.on_floats(a.as_f64(), b.as_f64()).into() };
        let count = if (0..dtype.bits().into()).contains(&b) { b as u32 } else { 64 };
        let result = match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a.wrapping_mul(b),
            Self::Div => a.checked_div(b).unwrap_or(0),
            Self::Rem => a.checked_rem(b).unwrap_or(0),
            Self::Pow => unreachable!("`pow` of integers is ill-typed"),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::Shl => a << count,
            Self::Shr => a >> count,
        };
        Scalar::Int(result).cast(dtype)
    }

    #[inline]
    pub(super) fn on_floats(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Rem => a % b,
            Self::Pow => libm::pow(a, b),
            Self::Min if a < b || a.is_nan() => a,
            Self::Max if a > b || a.is_nan() => a,
            Self::Min | Self::Max => b,
            Self::And | Self::Or | Self::Xor | Self::Shl | Self::Shr => {
                unreachable!("floats have no bitwise operators")
            }
        }
    }
}

impl Compare {
    pub fn apply(self, a: Scalar, b: Scalar) -> bool {
        let order = order(a, b);
        match self {
            Self::Eq => order == Some(Ordering::Equal),
            Self::Ne => order != Some(Ordering::Equal),
            Self::Lt => order == Some(Ordering::Less),
            Self::Le => order.is_some_and(Ordering::is_le),
        }
    }
}

pub(super) fn order(a: Scalar, b: Scalar) -> Option<Ordering> {
    match (a, b) {
        (Scalar::Int(a), Scalar::Int(b)) => Some(a.cmp(&b)),
        _ => a.as_f64().partial_cmp(&b.as_f64()),
    }
}

fn is_single(x: &Tensor) -> bool {
    x.dtype().computed_as() == DType::F32
}

pub(super) fn unary(op: Unary, x: &Tensor) -> Result<Tensor> {
    if is_single(x) && op == Unary::Round {
        // Adding 2²³ rounds a smaller float, where a CPU's baseline has no instruction for it.
        let round = |x: f32| if x.abs() < WHOLE_FROM { (x.abs() + WHOLE_FROM - WHOLE_FROM).copysign(x) } else { x };
        return from_singles(x.dtype(), x.shape(), singles(x)?.iter().map(|&x| round(x)).collect());
    }
    if is_single(x) {
        return from_singles(x.dtype(), x.shape(), singles(x)?.iter().map(|&x| op.on_float(x.into()) as f32).collect());
    }
    Tensor::from_scalars(x.dtype(), x.shape(), x.scalars().map(|element| op.apply(x.dtype(), element)))
}

pub(super) fn binary(op: Binary, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    fn update(a: &mut [f32], b: &[f32], op: impl Fn(f32, f32) -> f32) {
        a.iter_mut().zip(b).for_each(|(a, &b)| *a = op(*a, b));
    }
    let (dtype, sizes) = (a.dtype(), a.shape());
    if dtype.size() == 1 && a.len() > 1 << 17 {
        let result = |[a, b]: [u8; 2]| op.apply(dtype, decode(dtype, a), decode(dtype, b)).to_bits(dtype) as u8;
        let table: Vec<_> = (0..=u16::MAX).map(|pair| result(pair.to_le_bytes())).collect();
        let pairs = a.bytes().iter().zip(b.bytes()).map(|(&a, &b)| usize::from(u16::from_le_bytes([a, b])));
        return Tensor::from_bytes(dtype, sizes, pairs.map(|pair| table[pair]).collect::<Vec<_>>());
    }
    if dtype == DType::I32 && op == Binary::Sub {
        return from_words(dtype, sizes, words(a)?.iter().zip(words(b)?.iter()).map(|(a, b)| a.wrapping_sub(*b)));
    }
    if !is_single(a) {
        return Tensor::from_scalars(dtype, sizes, a.scalars().zip(b.scalars()).map(|(a, b)| op.apply(dtype, a, b)));
    }
    let (mut a, b) = (singles(a)?.into_owned(), singles(b)?);
    match op {
        Binary::Add => update(&mut a, &b, |a, b| a + b),
        Binary::Sub => update(&mut a, &b, |a, b| a - b),
        Binary::Mul => update(&mut a, &b, |a, b| a * b),
        Binary::Div => update(&mut a, &b, |a, b| a / b),
        _ => update(&mut a, &b, |a, b| op.on_floats(a.into(), b.into()) as f32),
    }
    from_singles(dtype, sizes, a.into())
}

fn decode(dtype: DType, byte: u8) -> Scalar {
    Scalar::from_bits(dtype, byte.into())
}

pub(super) fn compare(op: Compare, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let holds: Vec<_> = a.scalars().zip(b.scalars()).map(|(a, b)| u8::from(op.apply(a, b))).collect();
    Tensor::from_bytes(DType::Bool, a.shape(), holds)
}

pub(super) fn select(condition: &Tensor, if_true: &Tensor, if_false: &Tensor) -> Result<Tensor> {
    let size = if_true.dtype().size();
    let mut bytes = if_false.bytes().to_vec();
    for ((slot, element), &holds) in bytes.chunks_mut(size).zip(if_true.bytes().chunks(size)).zip(condition.bytes()) {
        if holds != 0 {
            slot.copy_from_slice(element);
        }
    }
    Tensor::from_bytes(if_true.dtype(), if_true.shape(), bytes)
}

pub(super) fn cast(x: &Tensor, to: DType) -> Result<Tensor> {
    if x.dtype().size() == 1 && to.size() == 4 && x.len() > 256 {
        let table: Vec<_> = (0..=u8::MAX).map(|byte| decode(x.dtype(), byte).to_bits(to) as u32).collect();
        let words = Tensor::new(x.shape(), x.bytes().iter().map(|&byte| table[usize::from(byte)]).collect())?;
        return Tensor::from_bytes(to, x.shape(), words.bytes().clone());
    }
    if is_small_integer(to) && is_small_integer(x.dtype()) {
        return from_words(to, x.shape(), words(x)?.iter().copied());
    }
    if is_small_integer(to) && is_single(x) {
        let (least, most) = to.integer_range();
        return from_words(to, x.shape(), singles(x)?.iter().map(|&x| (x as i32).max(least as i32).min(most as i32)));
    }
    if to.computed_as() == DType::F32 {
        return from_singles(to, x.shape(), singles(x)?);
    }
    Tensor::from_scalars(to, x.shape(), x.scalars())
}

/// For the types that leave some patterns of their byte unused.
pub(super) fn narrow_bitcast(x: &Tensor, to: DType) -> Result<Tensor> {
    let mask = u8::MAX >> (8 - to.bits());
    Tensor::from_scalars(to, x.shape(), x.bytes().iter().map(|&bits| Scalar::from_bits(to, (bits & mask).into())))
}
