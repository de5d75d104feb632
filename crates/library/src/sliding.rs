//! Depthwise convolution and pooling as one problem: each output channel reads a window of one input channel.

use crate::fused::Summary;
use crate::maths;
use crate::product::window_title;
use graph::{Graph, Op, Reduction, Value, WindowAxis};
use kernel::{Builder, Mutable, Val};
use tensor::{DType, Expr, shape};

#[derive(Clone)]
pub(crate) struct Sliding<'a> {
    pub input: Value,
    /// `None` for a pool.
    pub weights: Option<Value>,
    pub reduction: Reduction,
    pub dtype: DType,
    pub window: &'a [WindowAxis],
    pub result: &'a [Expr],
    /// Output channels for each input channel.
    multiplier: Expr,
}

/// One input position of a line, counted from a tile's first, and the `(output, tap)` pairs that read it.
pub(crate) type Readers = (i64, Vec<(usize, usize)>);

impl<'a> Sliding<'a> {
    pub fn of(graph: &'a Graph, anchor: Value) -> Option<Self> {
        let operands = graph.operands(anchor);
        let (window, reduction) = match graph.op(anchor) {
            Op::Pool { window, reduction } => (window, *reduction),
            Op::Conv { window, groups } if *groups > 1 && graph.shape(operands[1])[window.len()].is(1) => {
                (window, Reduction::Sum)
            }
            _ => return None,
        };
        let (input, weights, result) = (operands[0], operands.get(1).copied(), graph.shape(anchor));
        let multiplier = result.last()?.exact_div(graph.shape(input).last()?).unwrap_or(Expr::ONE);
        Some(Self { input, weights, reduction, dtype: graph.dtype(anchor), window, result, multiplier })
    }

    /// The spatial axes before the last.
    pub fn outer(&self) -> &'a [WindowAxis] {
        &self.window[..self.window.len() - 1]
    }

    pub fn line(&self) -> &'a WindowAxis {
        &self.window[self.window.len() - 1]
    }

    pub fn channels(&self) -> &'a Expr {
        &self.result[self.result.len() - 1]
    }

    pub fn input_channel(&self, channel: &Expr) -> Expr {
        channel.floor_div(&self.multiplier)
    }

    pub fn taps(&self) -> i64 {
        self.window.iter().map(|axis| axis.size).product()
    }

    /// The image and the outer spatial positions that these taps of a line of outputs read.
    pub fn input_line(&self, output_line: &[Expr], taps: &[Expr]) -> Vec<Expr> {
        let outer =
            self.outer().iter().zip(&output_line[1..]).zip(taps).map(|((axis, at), tap)| axis.position(at, tap));
        [output_line[0].clone()].into_iter().chain(outer).collect()
    }

    /// The positions that a run of `taps` reads for a run of `outputs`, in order.
    pub fn readers(&self, outputs: i64, taps: i64) -> Vec<Readers> {
        let (line, mut readers) = (self.line(), std::collections::BTreeMap::<_, Vec<_>>::new());
        for (output, tap) in (0..outputs).flat_map(|output| (0..taps).map(move |tap| (output, tap))) {
            readers
                .entry(output * line.stride + tap * line.dilation)
                .or_default()
                .push((output as usize, tap as usize));
        }
        readers.into_iter().collect()
    }

    pub fn accumulate(&self, k: &Builder, sum: &Mutable, x: &Val, weight: Option<&Val>) {
        let combined = match weight {
            Some(weight) => x.fma(weight, &**sum),
            None => maths::binary(k, self.reduction.binary(), sum, x),
        };
        k.set(sum, combined);
    }

    pub fn summary(&self) -> Summary {
        let (name, steps) = if self.weights.is_some() { ("depthwise", 2) } else { ("pool", 1) };
        let flops = shape::element_count(self.result) * self.taps() * steps;
        Summary::new(&format!("{name} {}", window_title(self.window)), self.result, flops)
    }
}
