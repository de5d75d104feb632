//! Histograms. Each sample's bin is an expression, which is computed as the samples are read.

use crate::draft::Draft;
use graph::{Binary, Compare, Coordinate, Primitive, Value};
use tensor::{DType, Error, Expr, Result, Scalar, shape};

pub(crate) const EVEN: &str = "histogram_even";
pub(crate) const RANGED: &str = "histogram_ranged";
const MOST_BINS: usize = 1 << 30;

impl Draft {
    pub fn histogram_even(&mut self, bins: usize, lower: f64, upper: f64) -> Result<Vec<Value>> {
        let (x, width) = (self.only_field()?, upper - lower);
        let (dtype, g) = (self.g.dtype(x).computed_as(), &mut self.g);
        let is_exact = lower.fract() == 0.0 && upper.fract() == 0.0 && lower.abs().max(upper.abs()) < 2_f64.powi(62);
        let fits = if dtype.is_float() {
            [lower, upper, width, bins as f64 / width]
                .iter()
                .all(|&value| Scalar::from(value).cast(dtype).as_f64().is_finite())
        } else {
            is_exact && width * (bins as f64) < 2_f64.powi(63)
        };
        if !fits || width <= 0.0 || bins == 0 {
            return Err(Error::invalid(format!("{bins} bins cannot divide {lower}..{upper} for samples of {dtype}"))
                .help("give ascending, finite bounds; for integers, whole ones whose distance times the bins is below 2^63"));
        }
        let (inside, bin) = if dtype.is_float() {
            let (x, low, high) = (g.cast(x, dtype)?, g.scalar(dtype, lower), g.scalar(dtype, upper));
            let (from_low, below_high, offset) =
                (g.compare(Compare::Le, low, x)?, g.compare(Compare::Lt, x, high)?, g.sub(x, low)?);
            let scaled = g.binary_with(Binary::Mul, offset, bins as f64 / width)?;
            let bin = g.cast(scaled, DType::U32)?;
            (g.and(from_low, below_high)?, g.binary_with(Binary::Min, bin, bins as i64 - 1)?)
        } else {
            let (lower, width, (least, most)) = (lower as i128, upper as i128 - lower as i128, dtype.integer_range());
            let word = if (width * bins as i128) >> 32 == 0 && dtype.size() < 8 { DType::U32 } else { DType::U64 };
            let [first, last] = [lower.max(least), (lower + width - 1).min(most)];
            let [low, high] = [first, last].map(|bound| g.scalar(dtype, Scalar::Int(bound)));
            let x = g.cast(x, dtype)?;
            let (from_low, to_high, any) = (
                g.compare(Compare::Le, low, x)?,
                g.compare(Compare::Le, x, high)?,
                g.scalar(DType::Bool, first <= last),
            );
            let (inside, mut bin) = (g.and(from_low, to_high)?, g.cast(x, word)?);
            for (op, number) in [(Binary::Sub, lower), (Binary::Mul, bins as i128), (Binary::Div, width)] {
                bin = g.binary_with(op, bin, Scalar::Int(number))?;
            }
            (g.and(inside, any)?, g.cast(bin, DType::U32)?)
        };
        self.count(bins, inside, bin)
    }

    /// A binary search, written out.
    pub fn histogram_ranged(&mut self) -> Result<Vec<Value>> {
        let (x, levels, sizes) = (self.only_field()?, self.leading[0], self.shape());
        let (given, g) = (shape::to_sizes(self.g.shape(levels)).expect("their shape is fixed"), &mut self.g);
        let (&count, channels) = given.split_last().expect("the call has been checked");
        if count < 2
            || g.dtype(levels) != g.dtype(x)
            || !channels.is_empty() && shape::from_sizes(channels) != sizes[1..]
        {
            return Err(Error::invalid(format!("levels of {} do not fit samples of {}", g.ty(levels), g.ty(x)))
                .help("give at least two of the samples' type, for all channels or for each"));
        }
        let reaches = |g: &mut graph::Builder, position: Value| {
            let channel = |at: &[Expr]| {
                channels.iter().map(|_| Coordinate::Computed(at[1].clone())).chain([Coordinate::Loaded]).collect()
            };
            let position = g.cast(position, DType::I64)?;
            let level = g.gather(levels, &[position], &sizes, channel)?;
            g.compare(Compare::Le, level, x)
        };
        let (mut bin, mut left) = (g.scalar(DType::U32, 0), count);
        let has_begun = reaches(g, bin)?;
        while left > 1 {
            let probe = g.binary_with(Binary::Add, bin, (left / 2) as i64)?;
            let is_reached = reaches(g, probe)?;
            (bin, left) = (g.select(is_reached, probe, bin)?, left - left / 2);
        }
        let last = g.scalar(DType::U32, count as i64 - 1);
        let goes_on = g.compare(Compare::Lt, bin, last)?;
        let inside = g.and(has_begun, goes_on)?;
        self.count(count - 1, inside, bin)
    }

    /// The channels' bins follow each other in one histogram.
    fn count(&mut self, bins: usize, inside: Value, bin: Value) -> Result<Vec<Value>> {
        let (sizes, g) = (self.shape(), &mut self.g);
        let channels = shape::element_count(&sizes[1..]).usual() as usize;
        let Some(all) = channels.checked_mul(bins).filter(|all| (1..=MOST_BINS).contains(all)) else {
            return Err(Error::invalid(format!("there are {channels} channels of {bins} bins"))
                .help("keep to 1 to 2^30 in all"));
        };
        let first = g.iota(&sizes, |at| at.get(1).map_or(Expr::ZERO, |channel| channel * bins))?;
        let (first, nowhere) = (g.cast(first, DType::U32)?, g.scalar(DType::U32, Scalar::highest(DType::U32)));
        let bin = g.add(first, bin)?;
        let bin = g.select(inside, bin, nowhere)?;
        let flat = g.reshape(bin, &[shape::element_count(&sizes)])?;
        let counts = g.primitive(Primitive::Histogram(all), &[flat])?[0];
        Ok(vec![g.reshape(counts, &[&sizes[1..], &[bins.into()]].concat())?])
    }
}
