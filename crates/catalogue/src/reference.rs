//! What a problem's results should be, and whether a kernel's are.

use crate::instance::Instance;
use crate::sum::{Elements, Tolerance};
use std::fmt;
use tensor::{DType, Result, Scalar, Tensor};

/// A sample takes about so many terms, within these numbers of runs.
const SAMPLED_TERMS: usize = 1 << 26;
const SAMPLED_RUNS: std::ops::RangeInclusive<usize> = 64..=1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// All elements of a small result, and a seeded sample of a large one.
    Sample,
    All,
}

pub struct Reference {
    results: Vec<Expected>,
    /// Whether no element can come near the end of its type's range.
    is_finite: bool,
}

struct Expected {
    shape: Vec<usize>,
    /// Row-major and ascending.
    positions: Vec<usize>,
    values: Vec<f64>,
    bounds: Vec<f64>,
}

#[derive(Clone, Debug)]
pub struct Verdict {
    pub checked: usize,
    pub wrong: usize,
    /// The greatest error, as a share of its bound.
    pub error: f64,
    /// The first wrong element.
    pub mismatch: Option<Mismatch>,
}

#[derive(Clone, Debug)]
pub struct Mismatch {
    pub result: usize,
    pub index: Vec<usize>,
    pub got: f64,
    /// The value and the bound, for an element of the sample.
    pub expected: Option<(f64, f64)>,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "result_{}{:?} is {}, but should be ", self.result, self.index, self.got)?;
        match self.expected {
            Some((value, bound)) => write!(f, "{value} ± {bound:.1e}"),
            None => f.write_str("finite"),
        }
    }
}

fn index_of(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for (at, size) in index.iter_mut().zip(shape).rev() {
        (*at, position) = (position % size, position / size);
    }
    index
}

/// The starts of about `count` runs: one in each of as many equal stretches. An eighth more lie on the result's borders,
/// where tiles are cut.
fn sample(shape: &[usize], run: usize, count: usize, random: &mut fastrand::Rng) -> Vec<usize> {
    let runs = shape.iter().product::<usize>() / run;
    if count >= runs {
        return (0..runs).map(|number| number * run).collect();
    }
    let start = |stretch: usize| (stretch as u128 * runs as u128 / count as u128) as usize;
    let mut numbers: Vec<_> = (0..count).map(|stretch| random.usize(start(stretch)..start(stretch + 1))).collect();
    for _ in 0..count / 8 {
        let coordinate =
            |size: usize, random: &mut fastrand::Rng| [0, size - 1, random.usize(..size)][random.usize(..3)];
        numbers.push(shape.iter().fold(0, |position, &size| position * size + coordinate(size, random)) / run);
    }
    numbers.extend([0, runs - 1]);
    numbers.sort_unstable();
    numbers.dedup();
    numbers.into_iter().map(|number| number * run).collect()
}

impl Reference {
    pub fn new(instance: &Instance, coverage: Coverage, seed: u64, threads: usize) -> Result<Self> {
        let (definition, mut random) = (&*instance.definition, fastrand::Rng::with_seed(seed));
        let operands: Vec<_> = instance.operands.iter().map(|(_, tensor)| Elements::new(tensor)).collect();
        let (run, dtype) = (definition.run(), definition.types().result);
        let tolerance = Tolerance::new(definition, instance.target.gpu().is_some());
        let count = match coverage {
            Coverage::All => usize::MAX,
            Coverage::Sample => (SAMPLED_TERMS / definition.depth() / run / instance.graph.outputs().len())
                .clamp(*SAMPLED_RUNS.start(), *SAMPLED_RUNS.end()),
        };
        let expected = |(result, shape): (usize, Vec<usize>)| {
            let starts = sample(&shape, run, count, &mut random);
            let shares: Vec<_> = starts.chunks(starts.len().div_ceil(threads)).collect();
            let expect = |&start: &usize| definition.expect(&operands, result, &index_of(start, &shape));
            let sums =
                codegen::in_parallel(&shares, threads, |share| Ok(share.iter().flat_map(expect).collect::<Vec<_>>()))?
                    .concat();
            let typical_norm = sums.iter().map(|sum| sum.norm()).sum::<f64>() / sums.len() as f64;
            let wrapped = |value: f64| if dtype == DType::I32 { (value as i128 as i32).into() } else { value };
            Ok(Expected {
                positions: starts.iter().flat_map(|&start| start..start + run).collect(),
                values: sums.iter().map(|sum| wrapped(sum.value)).collect(),
                bounds: sums.iter().map(|&sum| tolerance.bound(sum, typical_norm)).collect(),
                shape,
            })
        };
        let results = instance.result_shapes().enumerate().map(expected).collect::<Result<Vec<_>>>()?;
        let greatest = results.iter().flat_map(|result| &result.values).fold(0.0, |most, value| value.abs().max(most));
        Ok(Self { results, is_finite: Scalar::Float(16.0 * greatest).cast(dtype).as_f64().is_finite() })
    }

    /// Compares the sample. Every other element must be finite, which one that was never written is not.
    pub fn check(&self, results: &[Tensor]) -> Verdict {
        let mut verdict = Verdict { checked: 0, wrong: 0, error: 0.0, mismatch: None };
        for (result, (tensor, Expected { shape, positions, values, bounds })) in
            results.iter().zip(&self.results).enumerate()
        {
            let elements = Elements::new(tensor);
            let mut judge = |position: usize, error: f64, expected| {
                verdict.error = verdict.error.max(error);
                if error > 1.0 {
                    verdict.wrong += 1;
                    let mismatch =
                        || Mismatch { result, index: index_of(position, shape), got: elements.get(position), expected };
                    verdict.mismatch.get_or_insert_with(mismatch);
                }
            };
            for ((&position, &value), &bound) in positions.iter().zip(values).zip(bounds) {
                judge(position, error(elements.get(position), value, bound, tensor.dtype()), Some((value, bound)));
            }
            let others = (0..if self.is_finite { tensor.len() } else { 0 }).filter(|&at| !elements.get(at).is_finite());
            others.filter(|at| positions.binary_search(at).is_err()).for_each(|at| judge(at, f64::INFINITY, None));
            verdict.checked += positions.len();
        }
        verdict
    }

    /// For each result, its checked elements' row-major positions, their values and their bounds.
    pub fn tensors(&self) -> Result<Vec<(String, Tensor)>> {
        let mut tensors = Vec::new();
        for (result, Expected { positions, values, bounds, .. }) in self.results.iter().enumerate() {
            let (shape, positions) = ([positions.len()], positions.iter().map(|&position| position as i64).collect());
            tensors.push((format!("positions_{result}"), Tensor::new(&shape, positions)?));
            tensors.push((format!("expected_{result}"), Tensor::new(&shape, values.clone())?));
            tensors.push((format!("bounds_{result}"), Tensor::new(&shape, bounds.clone())?));
        }
        Ok(tensors)
    }
}

/// As a share of the bound. Infinity is right where the value, within its bound, is past the type's range.
fn error(got: f64, value: f64, bound: f64, dtype: DType) -> f64 {
    if got == value || got.is_infinite() && Scalar::Float(value + bound.copysign(got)).cast(dtype).as_f64() == got {
        return 0.0;
    }
    Some((got - value).abs() / bound).filter(|error| !error.is_nan()).unwrap_or(f64::INFINITY)
}
