//! A complex product as one real product of twice the depth and twice the columns.
//!
//! A's rows and the result's are their interleaved parts as they lie. Each element of B becomes the block
//! `[[re, im], [-im, re]]`, and a conjugate of either operand only changes that block's signs.

use super::gemm::marked;
use super::matrices::{complex_factors, stored};
use crate::instance::require_room;
use crate::problem::{Definition, Operand, Problem};
use crate::sum::{Elements, Sum};
use crate::types::Types;
use graph::{Builder, Value};
use tensor::{DType, Error, Expr, Result, Scalar, Tensor, shape};

pub(super) struct Complex {
    batch: usize,
    shape: [usize; 3],
    types: Types,
    transposed: [bool; 2],
    /// The sign of each operand's imaginary parts.
    signs: [f64; 2],
    alpha: [f64; 2],
    beta: [f64; 2],
    is_packed: bool,
}

impl Complex {
    pub fn new(problem: &Problem, shape: [usize; 3]) -> Result<Self> {
        let (types, batch, [alpha, beta]) = (Types::of(problem)?, problem.size("batch"), complex_factors(problem));
        if types.operand.size() == 1 || problem.flag("sparse") {
            return Err(Error::unsupported("complex matrices are dense, with parts of at least 16 bits"));
        }
        require_room("the result", types.result.size(), &[batch, shape[0], shape[1], 2])?;
        let signs = marked(problem, b"c").map(|is_conjugate| if is_conjugate { -1.0 } else { 1.0 });
        Ok(Self {
            batch,
            shape,
            types,
            transposed: marked(problem, b"tc"),
            signs,
            alpha,
            beta,
            is_packed: problem.flag("packed"),
        })
    }

    /// `factor` times complex `values`, as terms for [`Types::combine`].
    fn terms(
        &self,
        g: &mut Builder,
        values: Value,
        [real, imaginary]: [f64; 2],
    ) -> Result<Vec<(Value, Option<Value>)>> {
        let mut terms = vec![self.types.term(g, values, real)];
        if imaginary != 0.0 {
            let swapped = g.slice(values, 3, &Expr::ONE, &2.into(), -1)?;
            terms.push((swapped, Some(constant(g, self.types.scaled(), &[2], [-imaginary, imaginary])?)));
        }
        Ok(terms)
    }
}

fn constant<const N: usize>(g: &mut Builder, dtype: DType, shape: &[usize], values: [f64; N]) -> Result<Value> {
    Ok(g.constant(Tensor::from_scalars(dtype, shape, values.map(Scalar::Float))?))
}

fn times([real, imaginary]: [Sum; 2], factor: [f64; 2]) -> [Sum; 2] {
    [real.times(factor[0]).plus(imaginary.times(-factor[1])), real.times(factor[1]).plus(imaginary.times(factor[0]))]
}

impl Definition for Complex {
    fn types(&self) -> Types {
        self.types
    }

    fn operands(&self) -> Vec<Operand> {
        let ([m, n, k], Types { operand, result, .. }) = (self.shape, self.types);
        let pairs = |name, dtype, sizes, is_transposed| {
            Operand::new(name, dtype, [&stored(self.batch, sizes, is_transposed)[..], &[2]].concat())
        };
        let b = Operand { is_packed: self.is_packed, ..pairs("b", operand, [k, n], self.transposed[1]) };
        let c = (self.beta != [0.0; 2]).then(|| pairs("c", result, [m, n], false));
        [pairs("a", operand, [m, k], self.transposed[0]), b].into_iter().chain(c).collect()
    }

    fn build(&self, g: &mut Builder, operands: &[Value]) -> Result<Vec<Value>> {
        let ([m, n, k], batch, [left, right]) = (self.shape, self.batch, self.signs);
        let a = if self.transposed[0] { g.move_axis(operands[0], 2, 1)? } else { operands[0] };
        let a = g.reshape(a, &shape::from_sizes(&[batch, m, 2 * k]))?;
        // Columns come first, so that the depth is contiguous where the blocks get memory.
        let blocks = g.view(operands[1], &shape::from_sizes(&[batch, n, 2, k, 2]), |at| {
            let [row, column] = if self.transposed[1] { [&at[1], &at[3]] } else { [&at[3], &at[1]] };
            vec![at[0].clone(), row.clone(), column.clone(), (&at[2] + &at[4]).modulo(2)]
        })?;
        let signs = constant(g, self.types.operand, &[2, 1, 2], [1.0, -left * right, right, left])?;
        let blocks = g.mul(blocks, signs)?;
        let b = g.reshape(blocks, &shape::from_sizes(&[batch, 2 * n, 2 * k]))?;
        let b = g.move_axis(b, 2, 1)?;
        let product = self.types.multiply(g, a, b)?;
        let product = g.reshape(product, &shape::from_sizes(&[batch, m, n, 2]))?;
        let mut terms = self.terms(g, product, self.alpha)?;
        if let Some(&c) = operands.get(2) {
            terms.extend(self.terms(g, c, self.beta)?);
        }
        Ok(vec![self.types.combine(g, &terms)?])
    }

    fn flops(&self) -> f64 {
        self.shape.iter().fold(8.0 * self.batch as f64, |flops, &size| flops * size as f64)
    }

    fn depth(&self) -> usize {
        2 * self.shape[2]
    }

    fn run(&self) -> usize {
        2
    }

    fn expect(&self, operands: &[Elements], _: usize, index: &[usize]) -> Vec<Sum> {
        let element = |side: usize, at: [usize; 2]| {
            let position = 2 * operands[side].position(&stored(index[0], at, self.transposed[side]));
            [operands[side].get(position), self.signs[side] * operands[side].get(position + 1)]
        };
        let pairs = || (0..self.shape[2]).map(|at| (element(0, [index[1], at]), element(1, [at, index[2]])));
        let real = Sum::of_products(pairs().flat_map(|(a, b)| [(a[0], b[0]), (-a[1], b[1])]));
        let imaginary = Sum::of_products(pairs().flat_map(|(a, b)| [(a[0], b[1]), (a[1], b[0])]));
        let c = [0, 1].map(|part| Sum::of_products(operands.get(2).map(|c| (c.get(c.position(index) + part), 1.0))));
        times([real, imaginary], self.alpha).into_iter().zip(times(c, self.beta)).map(|(a, b)| a.plus(b)).collect()
    }
}
