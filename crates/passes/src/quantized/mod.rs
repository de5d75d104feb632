//! Quantised graphs. Codes are narrow integers that stand for `(code - zero) * scale`.
//!
//! Models spell that out around float operators. [`keep_integers`] moves the arithmetic onto the codes,
//! [`keep_blocks`] leaves weights in a form that kernels decode, and [`Layers`] quantises a float graph.

mod blocks;
mod coded;
mod layers;
mod patterns;
mod products;
mod steps;

pub use blocks::{Blocks, keep_blocks, weights_to_nibbles};
pub use layers::{Coding, Layer, Layers, Level, Statistics};
pub use patterns::{Rounding, is_code, is_uniform, rounding, whole_range};

use crate::rewrite::{Rule, rewrite};
use graph::Graph;
use tensor::{DType, Result};

/// Which bytes a target multiplies by signed weights.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bytes {
    Unsigned,
    Signed,
    /// Unsigned ones are still preferred: what follows a ReLU then has no zero point.
    Either,
    /// Either, but at no more than twice the speed of floats, which Winograd's method beats.
    Widened,
}

impl Bytes {
    fn preferred(self) -> DType {
        if self == Self::Signed { DType::I8 } else { DType::U8 }
    }

    fn includes(self, dtype: DType) -> bool {
        dtype == self.preferred() || matches!(self, Self::Either | Self::Widened) && dtype == DType::I8
    }
}

/// Leaves each product of quantised operands and constant weights as a product of bare casts of bytes, with the zero
/// points and scales after it.
pub fn keep_integers(graph: &Graph, bytes: Bytes) -> Result<Graph> {
    macro_rules! rules {
        ($bytes:expr) => {
            [|g, value| steps::prefer_codes(g, value, $bytes), |g, value| products::multiply_codes(g, value, $bytes)]
        };
    }
    let own: [Rule; 2] = match bytes {
        Bytes::Unsigned => rules!(Bytes::Unsigned),
        Bytes::Signed => rules!(Bytes::Signed),
        Bytes::Either => rules!(Bytes::Either),
        Bytes::Widened => rules!(Bytes::Widened),
    };
    if has_codes(graph) { rewrite(graph, &[&own, steps::RULES].concat()) } else { Ok(graph.clone()) }
}

fn has_codes(graph: &Graph) -> bool {
    graph.values().any(|value| is_code(graph.dtype(value)) || graph.op(value).subgraphs().into_iter().any(has_codes))
}
