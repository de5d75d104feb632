//! Reductions along the middle axis of `[outer, length, inner]`.

use crate::arguments::Parameter;
use crate::problem::{Definition, Method, Operand, Operation};
use crate::sum::{Elements, Sum};
use crate::types::{RESULT, TYPE, Types};
use graph::{Builder, Reduction, Value};
use tensor::Result;

pub(super) const REDUCE: Operation = Operation {
    name: "reduce",
    about: "Reduces the middle axis of [outer, length, inner]",
    parameters: &[
        Parameter::size("outer", "1024", "The size of the axis before the reduced one"),
        Parameter::size("length", "1024", "The size of the reduced axis"),
        Parameter::size("inner", "1", "The size of the axis after the reduced one"),
        Parameter::word("reduction", &["sum", "min", "max"], "What is taken of the elements"),
        TYPE,
        RESULT,
    ],
    define: |problem| {
        let named = Reduction::ALL.iter().find(|reduction| reduction.name() == problem.word("reduction"));
        let shape = ["outer", "length", "inner"].map(|name| problem.size(name));
        Ok(Box::new(Reduce { shape, reduction: *named.unwrap_or(&Reduction::Sum), types: Types::of(problem)? }))
    },
};

struct Reduce {
    shape: [usize; 3],
    reduction: Reduction,
    types: Types,
}

impl Definition for Reduce {
    fn types(&self) -> Types {
        self.types
    }

    fn operands(&self) -> Vec<Operand> {
        vec![Operand::new("x", self.types.operand, self.shape)]
    }

    fn build(&self, g: &mut Builder, operands: &[Value]) -> Result<Vec<Value>> {
        let x = g.cast(operands[0], self.types.summed)?;
        let reduced = g.reduce(self.reduction, x, &[1])?;
        Ok(vec![g.cast(reduced, self.types.result)?])
    }

    fn flops(&self) -> f64 {
        self.shape.iter().map(|&size| size as f64).product()
    }

    fn depth(&self) -> usize {
        self.shape[1]
    }

    fn expect(&self, operands: &[Elements], _: usize, index: &[usize]) -> Vec<Sum> {
        let first = operands[0].position(index);
        let elements = (0..self.depth()).map(|at| operands[0].get(first + at * self.shape[2]));
        vec![match self.reduction {
            Reduction::Min => Sum::exact(elements.fold(f64::INFINITY, f64::min)),
            Reduction::Max => Sum::exact(elements.fold(f64::NEG_INFINITY, f64::max)),
            _ => Sum::of_products(elements.map(|element| (element, 1.0))),
        }]
    }

    fn method(&self) -> Method {
        Method::Sums
    }
}
