//! What a kernel is asked for, and what comes back.

use graph::{Graph, Type, Value};
use kernel::Verified;
use passes::fusion::{Anchored, Fusion, Role};
use std::fmt::Display;
use tensor::{Expr, Result, Var, shape};

/// Where a value's elements lie in a buffer, counted in elements.
#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    pub buffer: plan::BufferId,
    pub offset: Expr,
    pub strides: Vec<Expr>,
}

impl Placement {
    pub fn dense(buffer: plan::BufferId, shape: &[Expr]) -> Self {
        Self { buffer, offset: Expr::ZERO, strides: shape::strides(shape) }
    }

    pub fn address(&self, index: &[Expr]) -> Expr {
        shape::offset(index, &self.strides) + &self.offset
    }
}

/// The buffers of the plan being made.
pub trait Memory {
    /// Where a value that is not inlined lies.
    fn placement(&self, value: Value) -> Result<Placement>;

    /// Stores among the weights what `recipe` makes of a constant.
    fn constant(&self, source: Value, recipe: Recipe) -> Result<Placement>;

    /// Memory that one of a job's kernels writes for a later one. Its contents start undefined.
    fn temporary(&self, ty: &Type) -> Placement;

    fn buffer(&self, id: plan::BufferId) -> BufferInfo;
}

pub struct BufferInfo {
    pub bytes: Expr,
    pub is_weight: bool,
}

/// Rearranges a constant at build time.
pub type Recipe<'a> = &'a dyn Fn(&mut graph::Builder, Value) -> Result<Value>;

/// A value to be written to memory.
#[derive(Clone)]
pub struct Job<'a> {
    pub graph: &'a Graph,
    pub fusion: &'a Fusion,
    pub memory: &'a dyn Memory,
    /// Gives a position in the decision's candidates.
    pub pick: &'a dyn Fn(&Decision) -> usize,
    pub value: Value,
    pub destination: Placement,
    /// Whether the value is read from where it already lies, if it has memory, instead of being computed.
    pub copies: bool,
    /// A member of the anchor's epilogue that a library has put in memory, so that only the rest is left to do.
    pub supplied: Option<Value>,
}

/// The configurations that a template has for a problem.
#[derive(Clone)]
pub struct Decision {
    /// The same for problems that one configuration suits equally.
    pub problem: String,
    /// The best estimate first.
    pub candidates: Vec<Candidate>,
}

impl Decision {
    /// Whether a kernel with this title serves the problem. Such a title is the problem, a space and one word.
    pub fn is_behind(&self, title: &str) -> bool {
        title.rsplit_once(' ').is_some_and(|(problem, _)| problem == self.problem)
    }
}

#[derive(Clone)]
pub struct Candidate {
    pub name: String,
    pub cycles: f64,
}

impl Job<'_> {
    /// One of the configurations, which come with their estimated cycles. There must be at least one.
    pub(crate) fn choose<C: Display>(&self, problem: String, estimates: impl IntoIterator<Item = (f64, C)>) -> C {
        let mut ranked: Vec<_> = estimates.into_iter().collect();
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        let candidates = ranked.iter().map(|(cycles, config)| Candidate { name: config.to_string(), cycles: *cycles });
        let position = (self.pick)(&Decision { problem, candidates: candidates.collect() });
        ranked.swap_remove(position).1
    }

    pub(crate) fn anchored(&self) -> Option<&Anchored> {
        self.fusion.anchored(self.value).filter(|_| !self.copies && self.supplied.is_none())
    }

    pub(crate) fn role(&self, value: Value) -> Role {
        if self.supplied == Some(value) { Role::Computed } else { self.fusion.role(value) }
    }

    /// Whether the kernel makes its anchor's operand too, which has an anchor of its own.
    pub(crate) fn nests(&self) -> bool {
        let operands = self.anchored().map_or(&[][..], |anchored| self.graph.operands(anchored.anchor));
        operands.iter().any(|&operand| self.fusion.is_nested(operand))
    }

    /// Whether a scatter's data already lies where its result goes.
    pub(crate) fn is_in_place(&self, scatter: Value) -> Result<bool> {
        let data = self.graph.operands(scatter)[0];
        Ok(self.fusion.overwriter(data).is_some() && self.memory.placement(data)? == self.destination)
    }
}

/// A kernel and what its launch needs.
#[derive(Clone)]
pub struct Generated {
    pub kernel: Verified,
    pub arguments: Vec<plan::Argument>,
    pub title: String,
    pub sources: Vec<String>,
    pub flops: Expr,
    pub bytes: Expr,
    /// Sizes that must stay within [`super::NARROW_LIMIT`], because the kernel indexes in 32 bits.
    pub narrow_counts: Vec<Expr>,
    /// Whether it should wait for the previous kernel to end, even if it could start before.
    pub starts_late: bool,
    /// A symbol of the kernel's own, and its value in this launch. It lets several passes share their code.
    pub given: Option<(Var, i64)>,
}
