//! Depthwise convolution and pooling as one problem: each output channel reads a window of one input channel.

use crate::fused::Summary;
use crate::maths;
use crate::product::window_title;
use graph::{Graph, Op, Reduction, Value, WindowAxis};
use kernel::{Builder, Lanes, Mutable, Val};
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
    /// The channels of a group, each of which reads them all. Only [`Self::within_vectors`] gives more than one.
    pub members: usize,
}

/// One input position of a line, counted from a tile's first, and the `(output, tap)` pairs that read it.
pub(crate) type Readers = (i64, Vec<(usize, usize)>);

impl<'a> Sliding<'a> {
    pub fn of(graph: &'a Graph, anchor: Value) -> Option<Self> {
        Self::within_vectors(graph, anchor, 1)
    }

    /// Also takes a convolution whose groups are so narrow that several lie in a vector of `lanes`.
    pub fn within_vectors(graph: &'a Graph, anchor: Value, lanes: usize) -> Option<Self> {
        let (operands, result, dtype) = (graph.operands(anchor), graph.shape(anchor), graph.dtype(anchor));
        let (window, reduction, members) = match graph.op(anchor) {
            Op::Pool { window, reduction } => (window, *reduction, 1),
            Op::Conv { window, groups: 2.. } => {
                (window, Reduction::Sum, graph.shape(operands[1])[window.len()].as_const()? as usize)
            }
            _ => return None,
        };
        let (input, weights, channels) = (operands[0], operands.get(1).copied(), result.last()?);
        let multiplier = channels.exact_div(graph.shape(input).last()?).unwrap_or(Expr::ONE);
        let is_narrow = members.is_power_of_two() && members < lanes && dtype.computed_as() == DType::F32;
        let fills_vectors = Some(channels) == graph.shape(input).last() && Expr::from(lanes).never_exceeds(channels);
        (members == 1 || is_narrow && fills_vectors).then_some(Self {
            input,
            weights,
            reduction,
            dtype,
            window,
            result,
            multiplier,
            members,
        })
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

    /// For each member of a group, what the lanes take of it. `load` reads the input at a channel.
    pub fn load_members(&self, k: &Builder, channel: &Expr, lanes: &Lanes, load: impl Fn(&Expr) -> Val) -> Vec<Val> {
        let members = self.members;
        if members == 1 || !lanes.count.is_multiple_of(members) {
            let first = self.input_channel(channel).floor_div(members) * members;
            return (0..members).map(|member| load(&(&first + member))).collect();
        }
        let x = load(channel).splat(lanes.count);
        let repeat = |member| k.keep(x.shuffle(&x, (0..lanes.count).map(|lane| lane / members * members + member)));
        (0..members).map(repeat).collect()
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

    /// Whether what [`Self::input_line`] gives lies within the input.
    pub fn has_line(&self, graph: &Graph, line: &[Expr]) -> Val {
        let within = line.iter().zip(graph.shape(self.input)).skip(1).map(|(at, size)| Val::index_within(at, size));
        within.fold(Val::boolean(true), |all, one| all & one)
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
        let (name, steps) = match self.weights {
            Some(_) => (if self.members == 1 { "depthwise" } else { "grouped" }, 2 * self.members),
            None => ("pool", 1),
        };
        let flops = shape::element_count(self.result) * self.taps() * steps;
        Summary::new(&format!("{name} {}", window_title(self.window)), self.result, flops)
    }
}
