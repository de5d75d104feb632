//! What a nest means, in the other operators.

use super::{Nest, Source, Stage};
use crate::{Builder, Op, Value};
use std::collections::HashMap;
use tensor::expr::Name;
use tensor::{Expr, Result, Shape, shape};

impl Builder {
    /// The nest's result, made of primitives and without its schedule.
    pub fn expand(&mut self, nest: &Nest, operands: &[Value]) -> Result<Value> {
        let mut stages = Vec::new();
        for stage in &nest.stages {
            let sources = stage.reads.iter().map(|read| match read.source {
                Source::Operand(position) => operands[position],
                Source::Stage(position) => stages[position],
            });
            let value = Expansion { stage, domain: stage.domain(), sources: sources.collect() }.result(self)?;
            stages.push(value);
        }
        Ok(stages[stages.len() - 1])
    }
}

struct Expansion<'a> {
    stage: &'a Stage,
    domain: Shape,
    /// One for each read.
    sources: Vec<Value>,
}

impl Expansion<'_> {
    fn result(&self, g: &mut Builder) -> Result<Value> {
        if let Some(product) = self.as_matrix_product(g)? {
            return Ok(product);
        }
        let all: Vec<_> = (0..self.domain.len()).collect();
        let terms = self.tabulate(g, self.stage.term(), &all)?;
        if !self.stage.reduces() {
            return Ok(terms);
        }
        let reduced = g.reduce(self.stage.reduction, terms, &all[self.stage.rank..])?;
        g.reshape(reduced, &self.domain[..self.stage.rank])
    }

    fn extents(&self, axes: &[usize]) -> Shape {
        axes.iter().map(|&axis| self.domain[axis].clone()).collect()
    }

    /// A value of the body at every index of `axes`, which include those that it depends on.
    fn tabulate(&self, g: &mut Builder, root: Value, axes: &[usize]) -> Result<Value> {
        let (body, shape, mut copies) = (&self.stage.body, self.extents(axes), HashMap::new());
        let mut point = vec![Expr::ZERO; self.domain.len()];
        axes.iter().zip(shape::axes(&shape)).for_each(|(&axis, at)| point[axis] = at);
        for value in body.behind(root, &|_| false) {
            let copy = match body.op(value) {
                &Op::Input(read) => {
                    let index = self.stage.reads[read].index.iter().map(|at| at.at(&point));
                    g.view(self.sources[read], &shape, |_| index.collect())?
                }
                Op::Constant(number) => g.constant(number.clone()),
                op => {
                    let operands: Vec<_> = body.operands(value).iter().map(|operand| copies[operand]).collect();
                    g.elementwise(op.clone(), &operands, body.dtype(value))?
                }
            };
            copies.insert(value, copy);
        }
        g.broadcast(copies[&root], &shape)
    }

    fn depends_on(&self, value: Value, axis: usize) -> bool {
        let mut indices = self.stage.reads_behind(value).into_iter().flat_map(|read| &self.stage.reads[read].index);
        super::hides_axis(&self.domain[axis])
            || indices.any(|at| at.any_var(&mut |var| *var.name() == Name::Axis(axis)))
    }

    /// A sum of products is a matrix product if its factors reuse each other's elements.
    fn as_matrix_product(&self, g: &mut Builder) -> Result<Option<Value>> {
        let (Some(mut factors), rank) = (self.stage.factors(), self.stage.rank) else { return Ok(None) };
        // The result's last axis should run along the columns.
        if rank > 0 && !self.depends_on(factors[1], rank - 1) {
            factors.reverse();
        }
        let class = |wanted: [bool; 2]| -> Vec<_> {
            (0..rank).filter(|&axis| factors.map(|factor| self.depends_on(factor, axis)) == wanted).collect()
        };
        let (batch, rows, columns) = (class([true, true]), class([true, false]), class([false, true]));
        if columns.is_empty() || rows.is_empty() && !batch.is_empty() {
            return Ok(None);
        }
        let depth: Vec<_> = (rank..self.domain.len()).collect();
        let mut matrices = |factor: Value, down: &[usize], across: &[usize]| {
            let table = self.tabulate(g, factor, &[&batch, down, across].concat())?;
            let matrix = [down, across].map(|axes| shape::element_count(&self.extents(axes)));
            g.reshape(table, &[&self.extents(&batch)[..], &matrix].concat())
        };
        let (left, right) = (matrices(factors[0], &rows, &depth)?, matrices(factors[1], &depth, &columns)?);
        let (product, order) = (g.matmul(left, right)?, [batch, rows, columns].concat());
        let product = g.reshape(product, &self.extents(&order))?;
        g.view(product, &self.domain[..rank], |at| order.iter().map(|&axis| at[axis].clone()).collect()).map(Some)
    }
}
