//! Softmax and the norms. A row is read once into scratch memory, and the later passes work there.

use super::reduce::{self, Row, for_rows};
use super::{Core, generic, with_last};
use crate::fused::Summary;
use crate::maths;
use graph::{Binary, Op, Reduction, Value};
use kernel::{Array, Lanes, Val};
use tensor::{Expr, Result, shape};

/// Up to this length, a row costs more in steps across lanes than in gathering its elements.
const SHORT_ROW: i64 = 7;
const MANY_ROWS: i64 = 32;

/// A row in scratch memory, with room for a whole vector at its end.
pub(super) struct Buffer<'a> {
    pub core: &'a Core<'a>,
    pub array: Array,
    pub start: Expr,
    pub length: &'a Expr,
}

impl<'a> Buffer<'a> {
    fn new(core: &'a Core<'a>, anchor: Value, row: &Row<'a>) -> Self {
        let dtype = core.graph.dtype(anchor).computed_as();
        let array = core.k.scratch(dtype, row.length + core.lane_count(dtype));
        Self { core, array, start: Expr::ZERO, length: row.length }
    }

    pub fn load(&self, lanes: &Lanes, position: &Expr) -> Val {
        self.core.k.load(self.array, &self.start + position.with(&lanes.var, 0), lanes.count)
    }

    fn reduce(&self, reduction: Reduction, elements: &dyn Fn(&Lanes, &Expr) -> Val) -> Val {
        reduce::row(self.core, reduction, self.array.dtype, self.length, elements)
    }

    /// Fills the row with `elements`, and reduces them.
    fn fill(&self, reduction: Reduction, elements: &dyn Fn(&Lanes, &Expr) -> Val) -> Val {
        let k = self.core.k;
        self.reduce(reduction, &|lanes, position| {
            let value = k.keep(elements(lanes, position).splat(lanes.count));
            k.store(self.array, &self.start + position.with(&lanes.var, 0), value.clone());
            value
        })
    }

    /// Fills the row with the softmax's numerators, and gives its denominator.
    pub fn exponentiate(&self, scores: &dyn Fn(&Lanes, &Expr) -> Val) -> Val {
        let (k, max) = (self.core.k, self.fill(Reduction::Max, scores));
        self.fill(Reduction::Sum, &|lanes, position| maths::exp(k, &k.keep(self.load(lanes, position) - &max)))
    }

    fn emit(&self, row: &Row, result: impl FnOnce(Val) -> Val) {
        self.core.for_vectors(self.array.dtype, self.length, |lanes, position| {
            self.core.site.store(&row.at(position), lanes, result(self.load(lanes, position)));
        });
    }
}

pub(super) fn softmax(core: &Core, anchor: Value) -> Result<Summary> {
    let input = core.graph.operands(anchor)[0];
    if let Some((length, outer)) = core.graph.shape(anchor).split_last()
        && let Some(length @ 1..=SHORT_ROW) = length.as_const()
        && shape::element_count(outer).usual() >= MANY_ROWS
    {
        return softmax_across_rows(core, anchor, outer, length);
    }
    for_rows(core, anchor, 14, &|row| {
        let buffer = Buffer::new(core, anchor, row);
        let sum = buffer.exponentiate(&|lanes, position| core.site.load(input, &row.at(position), lanes));
        let inverse = core.k.keep(sum.like(1.0) / sum);
        buffer.emit(row, |numerator| numerator * inverse);
    })
}

/// Each lane takes a row of its own, such as the classes of a pixel.
fn softmax_across_rows(core: &Core, anchor: Value, outer: &[Expr], length: i64) -> Result<Summary> {
    let input = core.graph.operands(anchor)[0];
    generic::run(core, core.graph.dtype(anchor), outer, 40 * length, &|site, row, lanes| {
        let (k, at) = (&site.k, |position: i64| with_last(row, &position.into()));
        let fold = |op, values: &[Val]| values[1..].iter().fold(values[0].clone(), |a, b| maths::binary(k, op, &a, b));
        let scores: Vec<_> = (0..length).map(|position| site.load(input, &at(position), lanes)).collect();
        let max = fold(Binary::Max, &scores);
        let numerators: Vec<_> = scores.iter().map(|score| maths::exp(k, &k.keep(score - &max))).collect();
        let inverse = k.keep(max.like(1.0) / fold(Binary::Add, &numerators));
        (0..).zip(&numerators).for_each(|(position, numerator)| site.store(&at(position), lanes, numerator * &inverse));
    })?;
    Ok(Summary::of_rows(core.graph, anchor))
}

pub(super) fn normalize(core: &Core, anchor: Value) -> Result<Summary> {
    let &Op::Normalize { centered, epsilon } = core.graph.op(anchor) else {
        unreachable!("dispatched on the operator")
    };
    let (k, input) = (core.k, core.graph.operands(anchor)[0]);
    for_rows(core, anchor, 6, &|row| {
        let buffer = Buffer::new(core, anchor, row);
        let count = Val::index(row.length).cast(buffer.array.dtype);
        let sum = buffer.fill(Reduction::Sum, &|lanes, position| core.site.load(input, &row.at(position), lanes));
        let mean = k.keep(sum / &count);
        let deviation = |x: Val| if centered { k.keep(x - &mean) } else { x };
        let squares = buffer.reduce(Reduction::Sum, &|lanes, position| {
            let deviation = deviation(buffer.load(lanes, position));
            &deviation * &deviation
        });
        let inverse = k.keep(count.like(1.0) / (squares / count + epsilon).sqrt());
        buffer.emit(row, |x| deviation(x) * inverse);
    })
}
