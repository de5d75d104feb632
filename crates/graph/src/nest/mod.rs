//! Operators that are written as index expressions, and the steps that schedule them.

mod expand;
mod step;

use crate::{Graph, Op, Reduction, Type, Value};
pub use step::{Step, Unit};
use tensor::{DType, Expr, Shape};

/// Stages that one kernel computes. The last is the result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Nest {
    /// What the steps call each operand. Several may share a name.
    pub operands: Vec<String>,
    pub stages: Vec<Stage>,
    /// They decide how the result is computed, never what it is.
    pub steps: Vec<Step>,
}

/// `stage[kept] = reduction over the other axes of body(reads)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stage {
    pub name: String,
    /// Names and extents: those of the result, then those that are reduced.
    pub axes: Vec<(String, Expr)>,
    /// The result's rank.
    pub rank: usize,
    /// Counts only if some axis is reduced.
    pub reduction: Reduction,
    pub reads: Vec<Read>,
    /// Elementwise operators on scalars, with an input for each read and one output.
    pub body: Graph,
}

/// `source[index]`. The index is over the stage's axes, and lies within the source.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Read {
    pub source: Source,
    pub index: Vec<Expr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Operand(usize),
    /// An earlier one.
    Stage(usize),
}

/// Whether an axis of this extent may be empty, and yet no index mentions it, since its only position is 0.
pub fn hides_axis(extent: &Expr) -> bool {
    extent.range().1 <= 1 && !extent.is(1)
}

impl Nest {
    pub fn result(&self) -> &Stage {
        self.stages.last().expect("a nest has a stage")
    }

    /// Operands, then the stages before the last. Each comes after whatever it reads.
    pub fn sources(&self) -> impl DoubleEndedIterator<Item = Source> + use<> {
        (0..self.operands.len()).map(Source::Operand).chain((0..self.stages.len() - 1).map(Source::Stage))
    }

    pub fn name(&self, source: Source) -> &str {
        match source {
            Source::Operand(position) => &self.operands[position],
            Source::Stage(position) => &self.stages[position].name,
        }
    }

    pub fn source_type(&self, source: Source, operands: &[&Type]) -> Type {
        match source {
            Source::Operand(position) => operands[position].clone(),
            Source::Stage(position) => self.stages[position].ty(),
        }
    }

    pub(crate) fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.stages.iter().flat_map(|stage| {
            stage.axes.iter().map(|(_, extent)| extent).chain(stage.reads.iter().flat_map(|read| &read.index))
        })
    }

    pub(crate) fn map_exprs(&self, map: impl Fn(&Expr) -> Expr) -> Self {
        let mut nest = self.clone();
        for stage in &mut nest.stages {
            let extents = stage.axes.iter_mut().map(|(_, extent)| extent);
            extents.chain(stage.reads.iter_mut().flat_map(|read| &mut read.index)).for_each(|expr| *expr = map(expr));
        }
        nest
    }

    /// Whether the parts fit each other, and give `result` from these operands.
    pub(crate) fn is_typed(&self, operands: &[&Type], result: &Type) -> bool {
        let is_sound = |(position, stage): (usize, &Stage)| {
            let (body, ports) = (&stage.body, stage.body.inputs());
            let fits = |read: &Read, input: Value| {
                let exists = match read.source {
                    Source::Operand(operand) => operand < operands.len(),
                    Source::Stage(earlier) => earlier < position,
                };
                let ty = exists.then(|| self.source_type(read.source, operands));
                ty.is_some_and(|ty| ty.dtype == body.dtype(input) && ty.shape.len() == read.index.len())
            };
            stage.rank <= stage.axes.len()
                && body.outputs().len() == 1
                && body.is_function()
                && ports.len() == stage.reads.len()
                && stage.reads.iter().zip(ports).all(|(read, port)| fits(read, port.value))
        };
        self.operands.len() == operands.len()
            && self.stages.iter().enumerate().all(is_sound)
            && self.stages.last().is_some_and(|last| last.ty() == *result)
    }
}

impl Stage {
    /// The extents of all axes.
    pub fn domain(&self) -> Shape {
        self.axes.iter().map(|(_, extent)| extent.clone()).collect()
    }

    pub fn reduces(&self) -> bool {
        self.rank < self.axes.len()
    }

    /// The body's output.
    pub fn term(&self) -> Value {
        self.body.outputs()[0].value
    }

    pub fn dtype(&self) -> DType {
        self.body.dtype(self.term())
    }

    pub fn ty(&self) -> Type {
        Type::new(self.dtype(), &self.domain()[..self.rank])
    }

    /// The two values of the body whose products the stage sums, if that is what it does.
    pub fn factors(&self) -> Option<[Value; 2]> {
        let is_sum = self.reduces() && self.reduction == Reduction::Sum;
        let multiplies = *self.body.op(self.term()) == Op::Binary(crate::Binary::Mul);
        self.body.operands(self.term()).try_into().ok().filter(|_| is_sum && multiplies)
    }

    /// The reads that a value of the body is made from, as positions.
    pub fn reads_behind(&self, value: Value) -> Vec<usize> {
        let position = |value| if let Op::Input(position) = *self.body.op(value) { Some(position) } else { None };
        self.body.behind(value, &|_| false).into_iter().filter_map(position).collect()
    }
}
