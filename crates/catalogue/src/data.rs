//! Seeded operands.

use crate::arguments::real;
use crate::problem::Operand;
use fastrand::Rng;
use std::fmt;
use std::str::FromStr;
use tensor::{DType, Error, Result, Scalar, Tensor};

/// Encoding a narrow float is slow, so a large operand draws from so many encoded values.
const POOL: usize = 1 << 16;

/// For `int8`, all but [`Distribution::Integers`] are multiplied by 127. Values are clamped to the type's range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Distribution {
    Uniform { least: f64, most: f64 },
    Normal { mean: f64, deviation: f64 },
    Integers { least: i32, most: i32 },
}

impl Default for Distribution {
    fn default() -> Self {
        Self::Uniform { least: -1.0, most: 1.0 }
    }
}

impl FromStr for Distribution {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || match text.split(':').collect::<Vec<_>>()[..] {
            ["uniform"] => Some(Self::default()),
            ["normal"] => Some(Self::Normal { mean: 0.0, deviation: 1.0 }),
            ["integers"] => Some(Self::Integers { least: -2, most: 2 }),
            ["uniform", least, most] => {
                let (least, most) = (real(least)?, real(most)?);
                (least < most).then_some(Self::Uniform { least, most })
            }
            ["normal", mean, deviation] => {
                Some(Self::Normal { mean: real(mean)?, deviation: real(deviation).filter(|&size| size > 0.0)? })
            }
            ["integers", least, most] => {
                let (least, most) = (least.parse().ok()?, most.parse().ok()?);
                (least < most).then_some(Self::Integers { least, most })
            }
            _ => None,
        };
        parse().ok_or(
            "expected uniform[:MIN:MAX], normal[:MEAN:DEVIATION] or integers[:MIN:MAX], with more than one value",
        )
    }
}

impl fmt::Display for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Uniform { least, most } => write!(f, "uniform:{least}:{most}"),
            Self::Normal { mean, deviation } => write!(f, "normal:{mean}:{deviation}"),
            Self::Integers { least, most } => write!(f, "integers:{least}:{most}"),
        }
    }
}

impl Distribution {
    fn draw(self, random: &mut Rng, dtype: DType) -> f64 {
        let value = match self {
            Self::Uniform { least, most } => least + (most - least) * random.f64(),
            Self::Normal { mean, deviation } => {
                let radius = (-2.0 * (1.0 - random.f64()).ln()).sqrt();
                mean + deviation * radius * (std::f64::consts::TAU * random.f64()).cos()
            }
            Self::Integers { least, most } => return random.i32(least..=most).into(),
        };
        if dtype == DType::I8 { (127.0 * value).round() } else { value }
    }

    pub(crate) fn fill(self, operand: &Operand, mut random: Rng) -> Result<Tensor> {
        let Operand { dtype, ref shape, .. } = *operand;
        let (count, mut bytes) = (shape.iter().product::<usize>(), Vec::new());
        bytes.try_reserve_exact(count * dtype.size()).map_err(|_| {
            Error::environment(format!("out of memory: cannot make operand {} of shape {shape:?}", operand.name))
                .help("choose smaller sizes")
        })?;
        bytes.resize(count * dtype.size(), 0);
        let most = greatest(dtype);
        let bits = |random: &mut Rng| Scalar::Float(self.draw(random, dtype).clamp(-most, most)).to_bits(dtype);
        let is_pooled = dtype.size() <= 2 && count > POOL;
        let pool: Vec<_> = (0..if is_pooled { POOL } else { 0 }).map(|_| bits(&mut random) as u16).collect();
        let next = || if is_pooled { pool[usize::from(random.u16(..))].into() } else { bits(&mut random) };
        match dtype.size() {
            1 => encode::<1>(&mut bytes, next),
            2 => encode::<2>(&mut bytes, next),
            4 => encode::<4>(&mut bytes, next),
            _ => encode::<8>(&mut bytes, next),
        }
        if let Some(axis) = operand.sparse_along {
            thin(&mut bytes, shape[axis], shape[axis + 1..].iter().product(), dtype.size(), &mut random);
        }
        Tensor::from_bytes(dtype, shape, bytes)
    }
}

fn greatest(dtype: DType) -> f64 {
    match dtype {
        DType::F8E4M3FN => 448.0,
        DType::F8E5M2 => 57344.0,
        DType::F16 => 65504.0,
        DType::F64 => f64::MAX,
        _ => 2_f64.powi(127),
    }
}

fn encode<const SIZE: usize>(bytes: &mut [u8], mut next: impl FnMut() -> u64) {
    for element in bytes.as_chunks_mut::<SIZE>().0 {
        element.copy_from_slice(&next().to_le_bytes()[..SIZE]);
    }
}

/// Zeroes two of each four elements along an axis of this length and stride.
fn thin(bytes: &mut [u8], length: usize, stride: usize, size: usize, random: &mut Rng) {
    const PAIRS: [[usize; 2]; 6] = [[0, 1], [0, 2], [0, 3], [1, 2], [1, 3], [2, 3]];
    for four in bytes.chunks_mut(length * stride * size).flat_map(|matrix| matrix.chunks_mut(4 * stride * size)) {
        for line in 0..stride {
            for place in PAIRS[random.u8(..6) as usize] {
                let start = (place * stride + line) * size;
                four.get_mut(start..start + size).into_iter().for_each(|element| element.fill(0));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(distribution: &str, operand: &Operand) -> Vec<f64> {
        let tensor = distribution.parse::<Distribution>().unwrap().fill(operand, Rng::with_seed(1)).unwrap();
        tensor.scalars().map(Scalar::as_f64).collect()
    }

    #[test]
    fn distributions_have_their_moments() {
        for (text, dtype, mean, deviation) in [
            ("uniform:2:4", DType::F32, 3.0, 0.577),
            ("normal:1:2", DType::F16, 1.0, 2.0),
            ("integers", DType::F8E4M3FN, 0.0, 1.414),
            ("uniform", DType::I8, 0.0, 73.3),
        ] {
            let values = values(text, &Operand::new("a", dtype, [100_000]));
            let average = |f: &dyn Fn(f64) -> f64| values.iter().map(|&x| f(x)).sum::<f64>() / values.len() as f64;
            assert!((average(&|x| x) - mean).abs() < 0.02 * deviation, "{text}");
            assert!((average(&|x| (x - mean).powi(2)).sqrt() / deviation - 1.0).abs() < 0.02, "{text}");
        }
    }

    #[test]
    fn a_sparse_operand_has_two_zeros_in_each_four() {
        let values =
            values("uniform:1:2", &Operand { sparse_along: Some(1), ..Operand::new("b", DType::F16, [2, 8, 3]) });
        for (four, column) in values.chunks(12).flat_map(|four| (0..3).map(move |column| (four, column))) {
            assert_eq!(four[column..].iter().step_by(3).filter(|&&value| value == 0.0).count(), 2);
        }
    }
}
