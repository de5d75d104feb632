//! Products with a triangular mask: on the result for rank updates, and on an operand for TRMM and SYMM.

use super::matrices::{ALPHA, BATCH, BETA, K, M, N, Scaling, line, oriented, stored};
use crate::arguments::Parameter;
use crate::instance::require_room;
use crate::problem::{Definition, Operand, Operation, Problem};
use crate::sum::{Elements, Sum};
use crate::types::{RESULT, TYPE, Types};
use graph::{Builder, Compare, Value};
use tensor::{Result, shape};

const ORDER: Parameter = Parameter::size("n", "1024", "The result's rows and columns");
const FILL: Parameter = Parameter::word("fill", &["lower", "upper"], "The triangle that counts, with the diagonal");
const SIDE: Parameter =
    Parameter::word("side", &["left", "right"], "The side of B on which the square matrix A stands");
const TRANSPOSE: Parameter =
    Parameter::word("transpose", &["n", "t"], "Whether A is used as it is stored, or transposed");
const UNIT: Parameter = Parameter::flag("unit-diagonal", "A's diagonal is taken as ones, and not read");

pub(super) const SYRK: Operation = Operation {
    name: "syrk",
    about: "alpha A Aᵀ + beta C in one triangle; the other is C's, or zero if beta is",
    parameters: &[ORDER, K, BATCH, TYPE, RESULT, FILL, TRANSPOSE, ALPHA, BETA],
    define: |problem| Update::define(problem, 1),
};

pub(super) const SYR2K: Operation = Operation {
    name: "syr2k",
    about: "alpha (A Bᵀ + B Aᵀ) + beta C in one triangle; the other is C's, or zero if beta is",
    define: |problem| Update::define(problem, 2),
    ..SYRK
};

pub(super) const TRMM: Operation = Operation {
    name: "trmm",
    about: "alpha A B or alpha B A, where A is triangular",
    parameters: &[M, N, BATCH, TYPE, RESULT, SIDE, FILL, TRANSPOSE, UNIT, ALPHA],
    define: |problem| {
        Square::define(problem, if problem.flag("unit-diagonal") { Form::Unit } else { Form::Triangular })
    },
};

pub(super) const SYMM: Operation = Operation {
    name: "symm",
    about: "alpha A B + beta C or alpha B A + beta C, where A is symmetric and one triangle of it is read",
    parameters: &[M, N, BATCH, TYPE, RESULT, SIDE, FILL, ALPHA, BETA],
    define: |problem| Square::define(problem, Form::Symmetric),
};

#[derive(Clone, Copy)]
struct Triangle {
    order: usize,
    is_lower: bool,
}

impl Triangle {
    fn holds(self, row: usize, column: usize) -> bool {
        if self.is_lower { column <= row } else { row <= column }
    }

    /// `inside` within the triangle, or on the diagonal alone for [`Compare::Eq`], and `outside` elsewhere.
    fn select(self, g: &mut Builder, compare: Compare, inside: Value, outside: Value) -> Result<Value> {
        let square = shape::from_sizes(&[self.order; 2]);
        let (row, column) = (g.iota(&square, |at| at[0].clone())?, g.iota(&square, |at| at[1].clone())?);
        let mask = if self.is_lower { g.compare(compare, column, row) } else { g.compare(compare, row, column) }?;
        g.select(mask, inside, outside)
    }
}

struct Update {
    batch: usize,
    triangle: Triangle,
    depth: usize,
    /// One for SYRK, and two for SYR2K.
    factors: usize,
    is_transposed: bool,
    scaling: Scaling,
}

impl Update {
    fn define(problem: &Problem, factors: usize) -> Result<Box<dyn Definition>> {
        let (scaling, [batch, order, depth]) =
            (Scaling::of(problem)?, ["batch", "n", "k"].map(|name| problem.size(name)));
        require_room("the result", scaling.types.result.size(), &[batch, order, order])?;
        let triangle = Triangle { order, is_lower: problem.word("fill") == "lower" };
        Ok(Box::new(Self { batch, triangle, depth, factors, is_transposed: problem.word("transpose") == "t", scaling }))
    }

    /// The operands of each product.
    fn pairs(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.factors).zip((0..self.factors).rev())
    }
}

impl Definition for Update {
    fn types(&self) -> Types {
        self.scaling.types
    }

    fn operands(&self) -> Vec<Operand> {
        let (types, order) = (self.types(), self.triangle.order);
        let factor = |name: &&str| {
            Operand::new(*name, types.operand, stored(self.batch, [order, self.depth], self.is_transposed))
        };
        let c = self.scaling.reads_addend().then(|| Operand::new("c", types.result, [self.batch, order, order]));
        ["a", "b"][..self.factors].iter().map(factor).chain(c).collect()
    }

    fn build(&self, g: &mut Builder, operands: &[Value]) -> Result<Vec<Value>> {
        let (types, c, mut products) = (self.types(), operands.get(self.factors).copied(), Vec::new());
        for (left, right) in self.pairs() {
            let a = oriented(g, operands[left], self.is_transposed)?;
            let b = oriented(g, operands[right], !self.is_transposed)?;
            let (product, zero) = (types.multiply(g, a, b)?, g.scalar(types.summed, 0));
            // Only the last product has the result's mask in its kernel, so an earlier one needs its own.
            products.push(if right > 0 { self.triangle.select(g, Compare::Le, product, zero)? } else { product });
        }
        let (updated, kept) = (self.scaling.apply(g, &products, c)?, c.unwrap_or_else(|| g.scalar(types.result, 0)));
        Ok(vec![self.triangle.select(g, Compare::Le, updated, kept)?])
    }

    fn flops(&self) -> f64 {
        [self.batch, self.triangle.order, self.triangle.order + 1, self.depth()]
            .iter()
            .map(|&size| size as f64)
            .product()
    }

    fn depth(&self) -> usize {
        self.factors * self.depth
    }

    fn expect(&self, operands: &[Elements], _: usize, index: &[usize]) -> Vec<Sum> {
        let c = operands.get(self.factors);
        if !self.triangle.holds(index[1], index[2]) {
            return vec![Sum::exact(c.map_or(0.0, |c| c.at(index)))];
        }
        let product = |(left, right): (usize, usize)| {
            let a = line(&operands[left], index[0], index[1], self.is_transposed);
            let b = line(&operands[right], index[0], index[2], self.is_transposed);
            Sum::of_products((0..self.depth).map(|at| (a(at), b(at))))
        };
        vec![self.scaling.expect(self.pairs().map(product).fold(Sum::default(), Sum::plus), c, index)]
    }
}

/// What a square matrix is, beyond the triangle that is read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Triangular,
    /// Triangular, with ones on the diagonal.
    Unit,
    Symmetric,
}

struct Square {
    /// Of B and of the result.
    shape: [usize; 3],
    /// Of A as it is used, after any transposition.
    triangle: Triangle,
    form: Form,
    is_left: bool,
    is_transposed: bool,
    scaling: Scaling,
}

impl Square {
    fn define(problem: &Problem, form: Form) -> Result<Box<dyn Definition>> {
        let (scaling, shape) = (Scaling::of(problem)?, ["batch", "m", "n"].map(|name| problem.size(name)));
        require_room("the result", scaling.types.result.size(), &shape)?;
        let (is_left, is_transposed) = (problem.word("side") == "left", problem.word("transpose") == "t");
        let order = if is_left { shape[1] } else { shape[2] };
        let triangle = Triangle { order, is_lower: (problem.word("fill") == "lower") != is_transposed };
        Ok(Box::new(Self { shape, triangle, form, is_left, is_transposed, scaling }))
    }
}

impl Definition for Square {
    fn types(&self) -> Types {
        self.scaling.types
    }

    fn operands(&self) -> Vec<Operand> {
        let (types, order) = (self.types(), self.triangle.order);
        let a = Operand::new("a", types.operand, [self.shape[0], order, order]);
        let c = self.scaling.reads_addend().then(|| Operand::new("c", types.result, self.shape));
        [a, Operand::new("b", types.operand, self.shape)].into_iter().chain(c).collect()
    }

    fn build(&self, g: &mut Builder, operands: &[Value]) -> Result<Vec<Value>> {
        let (types, a, b) = (self.types(), oriented(g, operands[0], self.is_transposed)?, operands[1]);
        let [zero, one] = [0, 1].map(|value| g.scalar(types.operand, value));
        let (inside, outside) = match self.form {
            Form::Triangular => (a, zero),
            Form::Unit => (self.triangle.select(g, Compare::Eq, one, a)?, zero),
            Form::Symmetric => (a, oriented(g, a, true)?),
        };
        let a = self.triangle.select(g, Compare::Le, inside, outside)?;
        let product = if self.is_left { types.multiply(g, a, b) } else { types.multiply(g, b, a) }?;
        Ok(vec![self.scaling.apply(g, &[product], operands.get(2).copied())?])
    }

    fn flops(&self) -> f64 {
        let each = if self.form == Form::Symmetric { 2 * self.depth() } else { self.depth() + 1 };
        self.shape.iter().fold(each as f64, |flops, &size| flops * size as f64)
    }

    fn depth(&self) -> usize {
        self.triangle.order
    }

    fn expect(&self, operands: &[Elements], _: usize, index: &[usize]) -> Vec<Sum> {
        let read = |at: [usize; 2]| operands[0].at(&stored(index[0], at, self.is_transposed));
        let a = |row: usize, column: usize| match self.form {
            Form::Unit if row == column => 1.0,
            _ if self.triangle.holds(row, column) => read([row, column]),
            Form::Symmetric => read([column, row]),
            _ => 0.0,
        };
        let b = line(&operands[1], index[0], index[1 + usize::from(self.is_left)], self.is_left);
        let pairs = (0..self.depth()).map(|at| (if self.is_left { a(index[1], at) } else { a(at, index[2]) }, b(at)));
        vec![self.scaling.expect(Sum::of_products(pairs), operands.get(2), index)]
    }
}
