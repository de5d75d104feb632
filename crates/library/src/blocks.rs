//! Recipes for block weights, which every target takes as unsigned codes that fill bytes along the depth.

use graph::{Binary, Builder, Graph, Value};
use passes::quantized::Blocks;
use tensor::{DType, Expr, Result};

pub(crate) struct Unsigned {
    pub bits: i64,
    /// The zero point, if all blocks have the same.
    pub common_zero: Option<f64>,
    /// What makes signed codes unsigned.
    shift: i64,
    size: i64,
}

impl Unsigned {
    pub fn new(graph: &Graph, blocks: &Blocks) -> Self {
        let dtype = graph.dtype(blocks.codes);
        let shift = -dtype.integer_range().0 as i64;
        let common_zero = graph.as_scalar(blocks.zero).map(|zero| zero.as_f64() + shift as f64);
        Self { bits: dtype.bits().into(), common_zero, shift, size: blocks.size }
    }

    /// As `[byte, column]`, with the first step in the lowest bits.
    pub fn bytes(&self, g: &mut Builder, codes: Value) -> Result<Value> {
        let (per_byte, mut codes) = (8 / self.bits, g.cast(codes, DType::U8)?);
        if self.shift != 0 {
            codes = g.binary_with(Binary::Add, codes, self.shift)?;
        }
        let mut bytes = every(g, codes, per_byte, 0)?;
        for at in 1..per_byte {
            let high =
                every(g, codes, per_byte, at).and_then(|codes| g.binary_with(Binary::Shl, codes, at * self.bits))?;
            bytes = g.or(bytes, high)?;
        }
        Ok(bytes)
    }

    /// As `[block, column]`.
    pub fn per_block(&self, g: &mut Builder, parameter: Value) -> Result<Value> {
        every(g, parameter, self.size, 0)
    }

    pub fn zeros(&self, g: &mut Builder, zero: Value) -> Result<Value> {
        self.per_block(g, zero).and_then(|zero| g.binary_with(Binary::Add, zero, self.shift))
    }
}

/// One step of each `run` of the depth, as a matrix.
fn every(g: &mut Builder, x: Value, run: i64, first: i64) -> Result<Value> {
    let (batch, sizes) = g.shape(x).split_at(g.rank(x) - 2);
    let (batch, shape) = (vec![Expr::ZERO; batch.len()], [sizes[0].floor_div(run), sizes[1].clone()]);
    g.view(x, &shape, |at| [batch, vec![&at[0] * run + first, at[1].clone()]].concat())
}
