//! Parallel primitives: operators with several results, which take users' functions.
//!
//! An item is one element from each of several operands of equal shape, its *fields*. A *function* is a graph of
//! elementwise operators on scalars. *Offsets* are integers that ascend from 0 to the number of items, and cut them
//! into segments.

mod functions;
mod routine;
mod typing;

use crate::{Builder, Graph, Op, Type, Value};
pub use routine::{Collective, Routine};
use std::sync::Arc;
use tensor::{Expr, Result, Scalar};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Primitive {
    /// `(fields…)`: combines the items along the last axis, which stays with size 1.
    Reduce(Combiner),
    /// `(fields…)`: along the last axis, the combination of the items up to each one, or `exclusive`ly before it.
    Scan { combiner: Combiner, exclusive: bool },
    /// `(offsets, fields…)`: combines the items of each segment.
    ReduceSegments(Combiner),
    /// `(keep, fields…)` of one axis give `(count, fields…)`, with the `i64` count of items to keep and those items in
    /// order. What follows them is unspecified. The combiner's fields come first, and are scanned over all items.
    Compact(Combiner),
    /// `(offsets?, fields…)`: stably sorts the last axis, or each segment of the only one.
    Sort { order: Order, segmented: bool },
    /// `(bins)`: along the last axis, the `i64` count of each `u32` below this number.
    Histogram(usize),
    /// `(offsets, from, to, source, base?)`: `length` elements, in which each range of `source` lies at its `to`. The
    /// ranges are as long as the segments, whose offsets may end below `length`. The rest is `base`, or is not written.
    CopyRanges { length: Expr },
    /// `(offsets, limits, fields…)` of one type give whether each item is kept. A segment keeps its items in order, up to
    /// its limit, but for those that an item it has kept excludes. The function takes that item, then the later one.
    Suppress(Graph),
    /// Operands and results have a row for each team.
    Routine(Routine),
}

/// An associative operator on items. Floats narrower than `f32` need not be rounded between its steps.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Combiner {
    /// From the earlier item and the later one to their combination.
    pub function: Graph,
    pub identity: Vec<Scalar>,
}

/// Functions here take an item's leading fields, as many as they need.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// By a `u32` or `u64` key that is below `2^bits`.
    Key { function: Graph, bits: u32 },
    /// By whether one item belongs strictly before another. Unless that is a strict weak order, results are unspecified.
    Comparison(Graph),
}

impl Order {
    pub fn function(&self) -> &Graph {
        let (Self::Key { function, .. } | Self::Comparison(function)) = self;
        function
    }

    /// How many fields decide it.
    pub fn fields(&self) -> usize {
        self.function().inputs().len() / if matches!(self, Self::Key { .. }) { 1 } else { 2 }
    }
}

impl Primitive {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Reduce(_) => "fold",
            Self::Scan { .. } => "prefixes",
            Self::ReduceSegments(_) => "fold_segments",
            Self::Compact(_) => "compact",
            Self::Sort { .. } => "sort",
            Self::Histogram(_) => "histogram",
            Self::CopyRanges { .. } => "copy_ranges",
            Self::Suppress(_) => "suppress",
            Self::Routine(_) => "routine",
        }
    }

    /// How many leading operands describe segments or ranges, and are read at any position.
    pub fn tables(&self) -> usize {
        match self {
            Self::ReduceSegments(_) | Self::Sort { segmented: true, .. } => 1,
            Self::Suppress(_) => 2,
            Self::CopyRanges { .. } => 3,
            _ => 0,
        }
    }

    /// Whether it specifies every element of its results.
    pub fn fills_results(&self) -> bool {
        !matches!(self, Self::Compact(_) | Self::CopyRanges { .. })
    }
}

impl Builder {
    /// Gives the results.
    pub fn primitive(&mut self, primitive: Primitive, operands: &[Value]) -> Result<Vec<Value>> {
        let types: Vec<_> = operands.iter().map(|&operand| self.ty(operand)).collect();
        let results = primitive.result_types(&types)?;
        if primitive.tables() == 1 {
            let (offsets, items) = (self.shape(operands[0])[0].clone(), self.shape(operands[1])[0].clone());
            let spare = (&offsets - 2).at_least(-&items).at_most(&offsets - 1);
            self.require(spare, || format!("{offsets} offsets make no segment, and one more is needed than segments"))?;
        }
        self.with_results(Op::Primitive(Arc::new(primitive)), operands, results)
    }
}

impl Graph {
    /// The primitive that a value is a result of.
    pub fn primitive_behind(&self, value: Value) -> Option<Value> {
        let source = matches!(self.op(value), Op::Result(_)).then(|| self.operands(value)[0])?;
        matches!(self.op(source), Op::Primitive(_)).then_some(source)
    }

    /// The results of a primitive that the graph uses, each with its position.
    pub fn results_of(&self, primitive: Value) -> Vec<(usize, Value)> {
        let result = |value| match self.op(value) {
            &Op::Result(position) if self.operands(value) == [primitive] => Some((position, value)),
            _ => None,
        };
        self.values().skip(primitive.index()).filter_map(result).collect()
    }

    pub(crate) fn result_types(&self, node: Value) -> Vec<Type> {
        let operands: Vec<_> = self.operands(node).iter().map(|&operand| self.ty(operand)).collect();
        match (self.op(node), &self.op(node).subgraphs()[..]) {
            (Op::Primitive(primitive), _) => primitive.result_types(&operands).unwrap_or_default(),
            (_, [first, ..]) => first.outputs().iter().map(|port| first.ty(port.value).clone()).collect(),
            _ => Vec::new(),
        }
    }
}
