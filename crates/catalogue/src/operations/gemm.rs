//! General matrix products of real numbers: plain, batched, grouped and sparse.

use super::complex::Complex;
use super::matrices::{ALPHA, BATCH, BETA, K, M, N, PACKED, Scaling, line, oriented, stored};
use crate::arguments::{Argument, Domain, Parameter};
use crate::instance::require_room;
use crate::problem::{Definition, Operand, Operation, Problem};
use crate::sum::{Elements, Sum};
use crate::types::{RESULT, TYPE, Types};
use graph::{Builder, Value};
use tensor::{Error, Result};

const MOST_GROUPS: usize = 256;

const TRANSPOSE: Parameter = Parameter::word(
    "transpose",
    &["nn", "nt", "tn", "tt", "nc", "cn", "tc", "ct", "cc"],
    "For A and for B: n if it is stored as it is used, row by row; t if transposed; c if also conjugated",
);
const SPARSE: Parameter = Parameter::flag("sparse", "B is a packed weight with two zeros in each four along the depth");
const COMPLEX: Parameter = Parameter::flag("complex", "Each element is a real and an imaginary part, side by side");
const SHAPES: Parameter = Parameter::new("shapes", Domain::Products, "512x256x128+128x512x256", "Each group's MxNxK");

pub(super) const GEMM: Operation = Operation {
    name: "gemm",
    about: "alpha A B + beta C",
    parameters: &[M, N, K, BATCH, TYPE, RESULT, TRANSPOSE, ALPHA, BETA, PACKED, SPARSE, COMPLEX],
    define: |problem| {
        let shape = ["m", "n", "k"].map(|name| problem.size(name));
        if problem.flag("complex") {
            return Ok(Box::new(Complex::new(problem, shape)?));
        }
        Gemm::define(problem, problem.size("batch"), vec![shape])
    },
};

pub(super) const GROUPED: Operation = Operation {
    name: "grouped-gemm",
    about: "alpha A B + beta C for several groups, each with its own shape",
    parameters: &[SHAPES, TYPE, RESULT, TRANSPOSE, ALPHA, BETA, PACKED, SPARSE],
    define: |problem| match problem.get("shapes") {
        Some(Argument::Products(shapes)) if shapes.len() <= MOST_GROUPS => Gemm::define(problem, 1, shapes.clone()),
        _ => Err(Error::unsupported(format!("there may be at most {MOST_GROUPS} groups"))),
    },
};

/// Whether A and B have one of these letters in the argument `transpose`.
pub(super) fn marked(problem: &Problem, letters: &[u8]) -> [bool; 2] {
    [0, 1].map(|side| letters.contains(&problem.word("transpose").as_bytes()[side]))
}

struct Gemm {
    batch: usize,
    /// Each group's rows, columns and depth.
    shapes: Vec<[usize; 3]>,
    transposed: [bool; 2],
    scaling: Scaling,
    is_packed: bool,
    is_sparse: bool,
}

impl Gemm {
    fn define(problem: &Problem, batch: usize, shapes: Vec<[usize; 3]>) -> Result<Box<dyn Definition>> {
        let (scaling, is_sparse) = (Scaling::of(problem)?, problem.flag("sparse"));
        shapes
            .iter()
            .try_for_each(|&[m, n, _]| require_room("the result", scaling.types.result.size(), &[batch, m, n]))?;
        let (transposed, is_packed) = (marked(problem, b"tc"), is_sparse || problem.flag("packed"));
        Ok(Box::new(Self { batch, shapes, transposed, scaling, is_packed, is_sparse }))
    }

    fn operands_of_a_group(&self) -> usize {
        2 + usize::from(self.scaling.reads_addend())
    }
}

impl Definition for Gemm {
    fn types(&self) -> Types {
        self.scaling.types
    }

    fn operands(&self) -> Vec<Operand> {
        let (types, [left, right]) = (self.types(), self.transposed);
        let group = |(number, &[m, n, k]): (usize, &[usize; 3])| {
            let name = |name: &str| if self.shapes.len() == 1 { name.into() } else { format!("{name}_{number}") };
            let a = Operand::new(name("a"), types.operand, stored(self.batch, [m, k], left));
            let b = Operand {
                is_packed: self.is_packed,
                sparse_along: self.is_sparse.then_some(1 + usize::from(right)),
                ..Operand::new(name("b"), types.operand, stored(self.batch, [k, n], right))
            };
            [a, b, Operand::new(name("c"), types.result, [self.batch, m, n])]
                .into_iter()
                .take(self.operands_of_a_group())
        };
        self.shapes.iter().enumerate().flat_map(group).collect()
    }

    fn build(&self, g: &mut Builder, operands: &[Value]) -> Result<Vec<Value>> {
        let group = |own: &[Value]| {
            let (a, b) = (oriented(g, own[0], self.transposed[0])?, oriented(g, own[1], self.transposed[1])?);
            let product = self.types().multiply(g, a, b)?;
            self.scaling.apply(g, &[product], own.get(2).copied())
        };
        operands.chunks(self.operands_of_a_group()).map(group).collect()
    }

    /// A sparse product counts as the dense one, as vendors count it.
    fn flops(&self) -> f64 {
        self.shapes
            .iter()
            .map(|shape| shape.iter().fold(2.0 * self.batch as f64, |flops, &size| flops * size as f64))
            .sum()
    }

    fn depth(&self) -> usize {
        self.shapes.iter().map(|shape| shape[2]).max().unwrap_or(1)
    }

    fn expect(&self, operands: &[Elements], group: usize, index: &[usize]) -> Vec<Sum> {
        let own = &operands[group * self.operands_of_a_group()..][..self.operands_of_a_group()];
        let a = line(&own[0], index[0], index[1], self.transposed[0]);
        let b = line(&own[1], index[0], index[2], !self.transposed[1]);
        let product = Sum::of_products((0..self.shapes[group][2]).map(|at| (a(at), b(at))));
        vec![self.scaling.expect(product, own.get(2), index)]
    }
}
