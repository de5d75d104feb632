//! Writes down the steps of a schedule. The kernel library takes them.

use crate::layout::Change;
use graph::Step;
use hardware::Target;
use tensor::{DType, Expr};

/// How the loops of one stage run. No step changes the answer, beyond the order of a reduction.
///
/// At first there is one serial loop for each axis, named after it: those of the result, and within them those of
/// the reduction. Steps are checked when the model is, and an illegal one is refused with its reason.
#[derive(Clone)]
pub struct Schedule {
    target: Target,
    dtype: DType,
    axes: Vec<(String, Expr)>,
    pub(crate) steps: Vec<Step>,
    pub(crate) layouts: Vec<(String, Change)>,
    /// What a front's own code failed with as it wrote the steps.
    #[doc(hidden)]
    pub failure: Option<tensor::Error>,
}

/// What a GPU spreads the rounds of a loop over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    /// The blocks of the grid.
    Blocks,
    /// The warps of a block, each of which makes a tensorised tile.
    Warps,
    /// The threads of a block.
    Threads,
}

fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.into()).collect()
}

impl Schedule {
    pub(crate) fn new(target: Target, dtype: DType, axes: Vec<(String, Expr)>) -> Self {
        Self { target, dtype, axes, steps: Vec::new(), layouts: Vec::new(), failure: None }
    }

    /// The stage's elements in one of the CPU's vector registers, or in a GPU's widest load.
    pub fn lanes(&self) -> i64 {
        match self.target {
            Target::Cpu(cpu) => (cpu.vector_bytes / self.dtype.size().max(4)) as i64,
            Target::Cuda(_) | Target::Portable(..) => 16 / self.dtype.size() as i64,
        }
    }

    /// The CPU's vector registers, or the 32-bit registers of a GPU's thread.
    pub fn registers(&self) -> i64 {
        match self.target {
            Target::Cpu(cpu) => cpu.vector_registers as i64,
            Target::Cuda(_) | Target::Portable(..) => 255,
        }
    }

    /// The size of one of the stage's axes, or its usual size if it is dynamic.
    pub fn usual_size(&self, axis: &str) -> Option<i64> {
        self.axes.iter().find(|(name, _)| name == axis).map(|(_, extent)| extent.usual())
    }

    fn then(&mut self, step: Step) -> &mut Self {
        self.steps.push(step);
        self
    }

    /// Replaces a loop by an outer one and an inner one of `factor` rounds, which need not divide it.
    pub fn split(&mut self, whole: &str, factor: i64, [outer, inner]: [&str; 2]) -> &mut Self {
        self.then(Step::Split { whole: whole.into(), factor, outer: outer.into(), inner: inner.into() })
    }

    /// Replaces loops by one, where the outermost of them stood. The last of `parts` varies fastest.
    pub fn fuse(&mut self, parts: &[&str], whole: &str) -> &mut Self {
        self.then(Step::Fuse { parts: owned(parts), whole: whole.into() })
    }

    /// Puts loops in this order, outermost first. The others keep their places.
    pub fn reorder(&mut self, order: &[&str]) -> &mut Self {
        self.then(Step::Reorder(owned(order)))
    }

    /// Takes 2, 4, 8 or 16 rounds of a loop at a time. The loop keeps its name, and then counts vectors.
    pub fn vectorize(&mut self, name: &str, lanes: i64) -> &mut Self {
        self.then(Step::Vectorize { elements: name.into(), lanes })
    }

    /// Writes out each round of a loop of fixed size. Within a reduction, its running results then lie in registers.
    pub fn unroll(&mut self, name: &str) -> &mut Self {
        self.then(Step::Unroll(name.into()))
    }

    /// Spreads a loop over the CPU's threads. Parallel loops must be the outermost.
    pub fn parallel(&mut self, name: &str) -> &mut Self {
        self.then(Step::Bind(name.into(), graph::Unit::Task))
    }

    /// Spreads a loop over a GPU's blocks, warps or threads. Among the loops of one unit, the innermost varies fastest.
    pub fn bind(&mut self, name: &str, unit: Unit) -> &mut Self {
        let unit = match unit {
            Unit::Blocks => graph::Unit::Block,
            Unit::Warps => graph::Unit::Warp,
            Unit::Threads => graph::Unit::Thread,
        };
        self.then(Step::Bind(name.into(), unit))
    }

    /// Gives each round of a reduction's loop a partial result, so that it can be vectorised, parallel or bound. They
    /// are combined in a fixed order: across lanes, across a block's threads, or by a second kernel.
    pub fn factor(&mut self, name: &str) -> &mut Self {
        self.then(Step::Factor(name.into()))
    }

    /// Starts each round of the loop `at`, or else each task or block, by copying the box of an array that it will
    /// read: to the thread's own memory on a CPU, and to the block's shared memory on a GPU. Elementwise operators
    /// that make the array are computed as it is copied.
    pub fn cache<'n>(&mut self, array: &str, at: impl Into<Option<&'n str>>) -> &mut Self {
        self.then(Step::Cache { tensor: array.into(), at: at.into().map(String::from) })
    }

    /// Like [`Self::cache`] for an earlier stage, which is computed there, box by box, and needs no memory of its own.
    pub fn compute_at<'n>(&mut self, stage: &str, at: impl Into<Option<&'n str>>) -> &mut Self {
        self.then(Step::ComputeAt { stage: stage.into(), at: at.into().map(String::from) })
    }

    /// Changes how an array lies in memory: an axis becomes two, of which the second has `size` elements.
    ///
    /// A weight is rearranged when the engine is built, a cached array as it is copied, and any other by a kernel.
    pub fn split_layout(&mut self, array: &str, axis: usize, size: i64) -> &mut Self {
        self.change(array, Change::Split { axis, size })
    }

    /// Like [`Self::split_layout`], but axis `k` of the new layout is axis `order[k]` of the old.
    pub fn reorder_layout(&mut self, array: &str, order: &[usize]) -> &mut Self {
        self.change(array, Change::Reorder(order.into()))
    }

    fn change(&mut self, array: &str, change: Change) -> &mut Self {
        self.layouts.push((array.into(), change));
        self.then(Step::Layout(array.into()))
    }

    /// Makes the three innermost loops of a sum of products a register tile on a CPU, and a warp's `mma` instructions
    /// on a GPU.
    pub fn tensorize(&mut self, rows: &str, columns: &str, depth: &str) -> &mut Self {
        self.then(Step::Tensorize([rows, columns, depth].map(String::from)))
    }
}
