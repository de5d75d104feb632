//! What the operations on matrices share: transposes, the product, and `alpha` and `beta`.

use crate::arguments::{Argument, Domain, Parameter};
use crate::problem::Problem;
use crate::sum::{Elements, Sum};
use crate::types::Types;
use graph::{Builder, Value};
use tensor::{Error, Result};

pub(super) const M: Parameter = Parameter::size("m", "1024", "The result's rows");
pub(super) const N: Parameter = Parameter::size("n", "1024", "The result's columns");
pub(super) const K: Parameter = Parameter::size("k", "1024", "The depth");
pub(super) const BATCH: Parameter = Parameter::size("batch", "1", "The number of independent problems of this shape");
pub(super) const ALPHA: Parameter = Parameter::new("alpha", Domain::Factor, "1", "The product's factor");
pub(super) const BETA: Parameter =
    Parameter::new("beta", Domain::Factor, "0", "The factor of C, which is not read if this is 0");
pub(super) const PACKED: Parameter =
    Parameter::flag("packed", "The right operand is a weight, packed at build time, and no input of a run");

/// Swaps the last two axes if told to.
pub(crate) fn oriented(g: &mut Builder, matrices: Value, is_transposed: bool) -> Result<Value> {
    let last = g.rank(matrices) - 1;
    if is_transposed { g.move_axis(matrices, last, last - 1) } else { Ok(matrices) }
}

/// A pair of sizes or coordinates, as a matrix that may be transposed stores them.
pub(super) fn stored(batch: usize, [row, column]: [usize; 2], is_transposed: bool) -> [usize; 3] {
    if is_transposed { [batch, column, row] } else { [batch, row, column] }
}

/// One row of a stack of matrices, or one column if it is transposed.
pub(super) fn line(matrices: &Elements, batch: usize, row: usize, is_transposed: bool) -> impl Fn(usize) -> f64 {
    let [first, second] = [0, 1].map(|column| matrices.position(&stored(batch, [row, column], is_transposed)));
    move |column| matrices.get(first + column * (second - first))
}

impl Types {
    pub(crate) fn multiply(self, g: &mut Builder, a: Value, b: Value) -> Result<Value> {
        let (a, b) = (g.cast(a, self.summed)?, g.cast(b, self.summed)?);
        g.matmul(a, b)
    }

    /// The sum of values, of which some have a factor, in the result's type.
    pub(crate) fn combine(self, g: &mut Builder, terms: &[(Value, Option<Value>)]) -> Result<Value> {
        if let [(only, None)] = *terms {
            return g.cast(only, self.result);
        }
        let mut sum = None;
        for &(value, factor) in terms {
            let value = g.cast(value, self.scaled())?;
            let term = factor.map_or(Ok(value), |factor| g.mul(value, factor))?;
            sum = Some(sum.map_or(Ok(term), |sum| g.add(sum, term))?);
        }
        g.cast(sum.ok_or_else(|| Error::internal("a sum has no terms"))?, self.result)
    }

    /// A term for [`Types::combine`].
    pub(super) fn term(self, g: &mut Builder, value: Value, factor: f64) -> (Value, Option<Value>) {
        (value, (factor != 1.0).then(|| g.scalar(self.scaled(), factor)))
    }
}

/// `alpha` and `beta`, each with its imaginary part.
pub(super) fn complex_factors(problem: &Problem) -> [[f64; 2]; 2] {
    ["alpha", "beta"].map(|name| if let Some(&Argument::Factor(parts)) = problem.get(name) { parts } else { [0.0; 2] })
}

/// `alpha` times a product, plus `beta` times C.
#[derive(Clone, Copy)]
pub(super) struct Scaling {
    pub types: Types,
    alpha: f64,
    beta: f64,
}

impl Scaling {
    pub fn of(problem: &Problem) -> Result<Self> {
        let (types, [[alpha, 0.0], [beta, 0.0]]) = (Types::of(problem)?, complex_factors(problem)) else {
            return Err(Error::invalid("real matrices take real factors"));
        };
        let is_whole = |factor: f64| f64::from(factor as i32) == factor;
        if types.result.is_integer() && !(is_whole(alpha) && is_whole(beta)) {
            return Err(Error::invalid("int8 takes factors that are whole numbers of 32 bits"));
        }
        Ok(Self { types, alpha, beta })
    }

    pub fn reads_addend(self) -> bool {
        self.beta != 0.0
    }

    pub fn apply(self, g: &mut Builder, products: &[Value], addend: Option<Value>) -> Result<Value> {
        let terms = products.iter().map(|&product| (product, self.alpha)).chain(addend.map(|c| (c, self.beta)));
        let terms: Vec<_> = terms.map(|(value, factor)| self.types.term(g, value, factor)).collect();
        self.types.combine(g, &terms)
    }

    pub fn expect(self, product: Sum, addend: Option<&Elements>, index: &[usize]) -> Sum {
        product.times(self.alpha).plus(Sum::of_products(addend.map(|c| (c.at(index), self.beta))))
    }
}
