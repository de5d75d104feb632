//! Runs a paged decoder, whose ports `passes::paging` describes.

use tensor::{Result, Tensor};

/// Takes the inputs in their order and gives the logits. It keeps the cache from one call to the next.
pub type Run = Box<dyn FnMut(&[Tensor]) -> Result<Tensor> + Send>;

/// What a decoder has been built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Limits {
    /// The most tokens of a sequence.
    pub context: usize,
    /// The most sequences in a run.
    pub batch: usize,
    /// The most new tokens of a sequence in a run.
    pub chunk: usize,
}

pub struct Decoder {
    pub run: Run,
    pub limits: Limits,
    /// A multiple of [`crate::PAGE`].
    pub slots: usize,
    pub vocabulary: usize,
    /// Whether it takes `lengths`, and so rows that differ in length.
    pub pads: bool,
    /// Rows of one new token are padded to a multiple of this, so that runs repeat their shapes.
    pub stride: usize,
}

/// One sequence's part in a run.
pub(crate) struct Row<'a> {
    pub new: &'a [u32],
    /// Of all its tokens, up to the last new one.
    pub slots: &'a [usize],
}

impl Decoder {
    /// The rows have equally many new tokens.
    pub(crate) fn logits(&mut self, rows: &[Row]) -> Result<Tensor> {
        let (steps, longest) = (rows[0].new.len(), rows.iter().map(|row| row.slots.len()).max().unwrap_or(0));
        let stride = if self.pads && steps == 1 { self.stride } else { 1 };
        let total = longest.next_multiple_of(stride).min(self.limits.context);
        let tokens = rows.iter().flat_map(|row| row.new).map(|&token| i64::from(token));
        let slots = rows.iter().flat_map(|row| row.slots.iter().chain(std::iter::repeat(&row.slots[0])).take(total));
        let mut inputs = vec![
            Tensor::new(&[rows.len(), steps], tokens.collect())?,
            Tensor::new(&[rows.len(), total], slots.map(|&slot| slot as i64).collect())?,
            Tensor::new::<i64>(&[0, total - steps, self.slots], Vec::new())?,
        ];
        if self.pads {
            inputs.push(Tensor::new(&[rows.len()], rows.iter().map(|row| row.slots.len() as i64).collect())?);
        }
        (self.run)(&inputs)
    }
}
