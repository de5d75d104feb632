//! Gathers and scatters, whose positions come from data.

use super::Site;
use crate::lookup::is_clamped;
use crate::maths;
use graph::{Op, Value};
use kernel::{Lanes, Val};
use tensor::Expr;

impl Site<'_> {
    /// Where a scatter puts the update at `index`.
    pub fn scatter_target(&self, scatter: Value, index: &[Expr]) -> Vec<Expr> {
        self.targets(scatter, index, &Lanes::scalar(&self.k))
    }

    fn targets(&self, scatter: Value, index: &[Expr], lanes: &Lanes) -> Vec<Expr> {
        let first: Vec<_> = index.iter().map(|at| at.with(&lanes.var, 0)).collect();
        let positions = self.graph.operands(scatter)[2..].iter();
        let loaded: Vec<_> =
            positions.map(|&positions| self.load(positions, &first, &Lanes::scalar(&self.k))).collect();
        self.coordinates(scatter, index, &loaded)
    }

    /// Applies the update at `index` to the data, which lies where the result goes.
    pub fn scatter(&self, scatter: Value, index: &[Expr]) {
        self.scatter_lanes(scatter, index, &Lanes::scalar(&self.k));
    }

    /// Like [`Self::scatter`], for lanes that share their loaded positions and have different targets.
    pub fn scatter_lanes(&self, scatter: Value, index: &[Expr], lanes: &Lanes) {
        let target = self.targets(scatter, index, lanes);
        let mut update = self.load(self.graph.operands(scatter)[1], index, lanes);
        if let Op::Scatter { combine: Some(reduction), .. } = self.graph.op(scatter) {
            let old =
                self.read(self.graph.dtype(scatter), self.output(), &self.job.destination.address(&target), lanes);
            update = maths::binary(&self.k, reduction.binary(), &old, &update);
        }
        self.store(&target, lanes, update);
    }

    /// The index into `data` of a gather or scatter, failing the launch if a loaded one is out of range.
    pub(super) fn coordinates(&self, node: Value, index: &[Expr], loaded: &[Val]) -> Vec<Expr> {
        let (Op::Gather(coordinates) | Op::Scatter { coordinates, .. }) = self.graph.op(node) else {
            return Vec::new();
        };
        let (k, mut loaded) = (&self.k, loaded.iter());
        let sizes = self.graph.shape(self.graph.operands(node)[0]);
        let resolve = |(axis, (coordinate, size)): (usize, (&graph::Coordinate, &Expr))| {
            if let graph::Coordinate::Computed(expr) = coordinate {
                return Some(expr.at(index));
            }
            let given = loaded.next()?;
            if is_clamped(self.graph, node) {
                return Some(k.index_of(given.clone(), 0, size - 1));
            }
            let position = k.keep(given.lt(0_i64).select(&(given + Val::index(size)), given));
            let source = format!("{:?}", self.graph.node(node).source).replace("{}", "{ }");
            let message = format!("node {source}: index {{}} is out of range for axis {axis}, of size {size}");
            let outside = k.keep(position.lt(0_i64) | Val::index(size).le(&position));
            k.when(outside.clone(), || k.fail(message, given.clone()));
            // A GPU thread goes on after a failure.
            Some(k.index_of(outside.select(&position.like(0), &position), 0, size - 1))
        };
        coordinates.iter().zip(sizes).enumerate().filter_map(resolve).collect()
    }
}
