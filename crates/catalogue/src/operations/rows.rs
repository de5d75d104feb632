//! The parallel primitives, along each row of `[rows, length]`.

use crate::arguments::Parameter;
use crate::problem::{Definition, Method, Operand, Operation, Problem};
use crate::sum::{Elements, Sum};
use crate::types::Types;
use graph::{Binary, Builder, Combiner, Compare, Coordinate, Graph, Order, Primitive, Reduction, Unary, Value};
use tensor::{DType, Error, Expr, Result};

const ROWS: Parameter = Parameter::size("rows", "1", "The number of rows");
const LENGTH: Parameter = Parameter::size("length", "1048576", "The items in each row");
const TYPE: Parameter = Parameter::word("type", &["f32", "f64", "bf16", "f16", "int8"], "The items' type");
const OFFSETS: Parameter = Parameter::flag("offsets", "Gives the rows as segments, by their offsets");

pub(super) const SCAN: Operation = Operation {
    name: "scan",
    about: "The running sums of each row",
    parameters: &[ROWS, LENGTH, TYPE],
    define: |problem| Rows::define(problem, Task::Scan),
};

pub(super) const SEGMENTS: Operation = Operation {
    name: "reduce-segments",
    about: "The sum of each row, which is given as a segment by its offsets",
    parameters: &[
        Parameter::size("rows", "65536", "The number of segments"),
        Parameter::size("length", "16", "The items in each"),
        TYPE,
    ],
    define: |problem| Rows::define(problem, Task::Segments),
};

pub(super) const SELECT: Operation = Operation {
    name: "select",
    about: "The positive items in order, and zeros after them",
    parameters: &[LENGTH, TYPE],
    define: |problem| Rows::define(problem, Task::Select),
};

pub(super) const SORT: Operation = Operation {
    name: "sort",
    about: "Sorts each row stably",
    parameters: &[ROWS, LENGTH, Parameter::flag("pairs", "Each key carries its position along"), OFFSETS, TYPE],
    define: |problem| {
        Rows::define(problem, Task::Sort { pairs: problem.flag("pairs"), offsets: problem.flag("offsets") })
    },
};

pub(super) const TOP: Operation = Operation {
    name: "top-k",
    about: "The largest items of each row in order, and their positions",
    parameters: &[ROWS, LENGTH, Parameter::size("k", "100", "How many are wanted"), TYPE],
    define: |problem| Rows::define(problem, Task::Top(problem.size("k"))),
};

pub(super) const HISTOGRAM: Operation = Operation {
    name: "histogram",
    about: "Counts each row's magnitudes in equal bins from 0 to 1, or to 128 for int8",
    parameters: &[ROWS, LENGTH, Parameter::size("bins", "256", "The number of bins"), TYPE],
    define: |problem| Rows::define(problem, Task::Histogram(problem.size("bins"))),
};

#[derive(Clone, Copy)]
enum Task {
    Scan,
    Segments,
    Select,
    Sort { pairs: bool, offsets: bool },
    Top(usize),
    Histogram(usize),
}

struct Rows {
    task: Task,
    shape: [usize; 2],
    types: Types,
}

impl Rows {
    fn define(problem: &Problem, task: Task) -> Result<Box<dyn Definition>> {
        let (shape, mut types) =
            ([problem.optional_size("rows").unwrap_or(1), problem.size("length")], Types::of(problem)?);
        match task {
            Task::Top(count) if count > shape[1] => {
                return Err(Error::invalid(format!("a row has fewer than {count} items")));
            }
            Task::Histogram(bins) => {
                crate::instance::require_room("the counts", 8, &[shape[0], bins])?;
                types.result = DType::I32;
            }
            Task::Select | Task::Sort { .. } | Task::Top(_) => types.result = types.operand,
            Task::Scan | Task::Segments => {}
        }
        Ok(Box::new(Self { task, shape, types }))
    }

    /// The offsets, then the fields without their rows.
    fn as_segments(&self, g: &mut Builder, fields: &[Value]) -> Result<Vec<Value>> {
        let [rows, length] = self.shape;
        let offsets = g.iota(&[(rows + 1).into()], |at| &at[0] * length);
        [offsets].into_iter().chain(fields.iter().map(|&field| g.reshape(field, &[(rows * length).into()]))).collect()
    }

    fn bins_per_unit(&self, bins: usize) -> f32 {
        bins as f32 / if self.types.operand == DType::I8 { 128.0 } else { 1.0 }
    }
}

impl Definition for Rows {
    fn types(&self) -> Types {
        self.types
    }

    fn operands(&self) -> Vec<Operand> {
        vec![Operand::new("x", self.types.operand, self.shape)]
    }

    fn build(&self, g: &mut Builder, operands: &[Value]) -> Result<Vec<Value>> {
        let (x, dtype) = (operands[0], self.types.operand);
        let (shape, summed) = (g.shape(x).to_vec(), g.cast(x, self.types.summed)?);
        match self.task {
            Task::Scan => Ok(vec![g.scan(Reduction::Sum, summed)?]),
            Task::Segments => {
                let operands = self.as_segments(g, &[summed])?;
                g.primitive(Primitive::ReduceSegments(Combiner::of(Reduction::Sum, self.types.summed)?), &operands)
            }
            Task::Select => {
                let (x, zero) = (g.reshape(x, &shape[1..])?, g.scalar(dtype, 0));
                let (keep, positions) = (g.compare(Compare::Lt, zero, x)?, g.iota(&shape[1..], |at| at[0].clone())?);
                let packed = g.primitive(Primitive::Compact(Combiner::default()), &[keep, x])?;
                let is_filled = g.compare(Compare::Lt, positions, packed[0])?;
                Ok(vec![g.select(is_filled, packed[1], zero)?])
            }
            Task::Sort { pairs, offsets } => {
                let positions = g.iota(&shape, |at| at[1].clone())?;
                let fields = &[x, g.cast(positions, DType::I32)?][..1 + usize::from(pairs)];
                let order = Order::by(&Graph::function(&[dtype], |_, key| Ok(key.into()))?, false)?;
                let operands = if offsets { self.as_segments(g, fields)? } else { fields.into() };
                g.primitive(Primitive::Sort { order, segmented: offsets }, &operands)
            }
            Task::Top(count) => {
                let positions = g.first_sorted(x, true, &count.into())?;
                let along = |at: &[Expr]| vec![Coordinate::Computed(at[0].clone()), Coordinate::Loaded];
                Ok(vec![
                    g.gather(x, &[positions], &[shape[0].clone(), count.into()], along)?,
                    g.cast(positions, DType::I32)?,
                ])
            }
            Task::Histogram(bins) => {
                let single = g.cast(x, DType::F32)?;
                let size = g.unary(Unary::Abs, single)?;
                let scaled = g.binary_with(Binary::Mul, size, f64::from(self.bins_per_unit(bins)))?;
                let bin = g.cast(scaled, DType::U32)?;
                let counts = g.primitive(Primitive::Histogram(bins), &[bin])?[0];
                Ok(vec![g.cast(counts, DType::I32)?])
            }
        }
    }

    fn flops(&self) -> f64 {
        self.shape.iter().map(|&size| size as f64).product()
    }

    fn depth(&self) -> usize {
        self.shape[1]
    }

    fn run(&self) -> usize {
        match self.task {
            Task::Segments => 1,
            Task::Top(count) | Task::Histogram(count) => count,
            _ => self.shape[1],
        }
    }

    fn expect(&self, operands: &[Elements], result: usize, index: &[usize]) -> Vec<Sum> {
        let length = self.shape[1];
        let is_flat = matches!(self.task, Task::Select | Task::Sort { offsets: true, .. });
        let first = if is_flat { index[0] } else { index[0] * length };
        let row: Vec<_> = (first..first + length).map(|at| operands[0].get(at)).collect();
        let in_order = |sign: f64| {
            let mut positions: Vec<_> = (0..length).collect();
            positions.sort_by(|&a, &b| (sign * row[a] + 0.0).total_cmp(&(sign * row[b] + 0.0)));
            positions[..self.run()]
                .iter()
                .map(|&at| Sum::exact(if result == 0 { row[at] } else { at as f64 }))
                .collect()
        };
        match self.task {
            Task::Scan => Sum::running(&row),
            Task::Segments => vec![Sum::of_products(row.iter().map(|&element| (element, 1.0)))],
            Task::Select => row
                .iter()
                .copied()
                .filter(|&x| x > 0.0)
                .chain(std::iter::repeat(0.0))
                .take(length)
                .map(Sum::exact)
                .collect(),
            Task::Sort { .. } => in_order(1.0),
            Task::Top(_) => in_order(-1.0),
            Task::Histogram(bins) => {
                let mut counts = vec![0.0; bins];
                let found = row.iter().map(|&x| ((x as f32).abs() * self.bins_per_unit(bins)) as usize);
                found.filter(|&bin| bin < bins).for_each(|bin| counts[bin] += 1.0);
                counts.into_iter().map(Sum::exact).collect()
            }
        }
    }

    fn method(&self) -> Method {
        Method::Sums
    }
}
