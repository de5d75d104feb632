//! Operands as strided arrays.

use crate::Job;
use graph::{Builder, Op, Value};
use offload::Operand;
use passes::fusion::Role;
use tensor::{DType, Expr, Result, Shape, shape};

/// The axes of one of a pattern's operands. Each stands for a run of the graph's finer ones.
#[derive(Clone)]
pub(super) struct Axes {
    runs: Vec<Shape>,
    /// Whether the plain layout has the last two axes the other way round.
    is_transposed: bool,
}

/// Where an operand's elements lie in a buffer, counted in elements.
#[derive(Clone)]
pub(super) struct Layout {
    pub offset: Expr,
    pub strides: Vec<Expr>,
}

impl Axes {
    pub fn new(runs: impl IntoIterator<Item = impl Into<Shape>>) -> Self {
        Self { runs: runs.into_iter().map(Into::into).collect(), is_transposed: false }
    }

    pub fn of_each(shape: &[Expr]) -> Self {
        Self::new(shape.chunks(1))
    }

    pub fn transposed(self) -> Self {
        Self { is_transposed: true, ..self }
    }

    pub fn runs(&self) -> &[Shape] {
        &self.runs
    }

    pub fn fine(&self) -> Shape {
        self.runs.concat()
    }

    pub fn sizes(&self) -> Shape {
        self.runs.iter().map(|run| shape::element_count(run)).collect()
    }

    /// The axes of the plain layout, outermost first.
    fn order(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.runs.len()).collect();
        if self.is_transposed {
            order[self.runs.len() - 2..].reverse();
        }
        order
    }

    pub fn plain(&self) -> Layout {
        let (sizes, mut strides, mut stride) = (self.sizes(), vec![Expr::ZERO; self.runs.len()], Expr::ONE);
        for axis in self.order().into_iter().rev() {
            strides[axis] = stride.clone();
            stride = stride * &sizes[axis];
        }
        Layout { offset: Expr::ZERO, strides }
    }

    /// The layout that gives this address for each index of the fine axes, if there is one.
    pub fn layout(&self, address: &Expr) -> Option<Layout> {
        let (mut offset, mut fine) = (address.clone(), shape::axes(&self.fine()).into_iter());
        let is_fixed = |expr: &Expr| !expr.has_indices() && expr.is_nonnegative();
        let mut strides = Vec::new();
        for run in &self.runs {
            let mut inner: Option<Expr> = None;
            for (at, size) in fine.by_ref().take(run.len()).zip(run) {
                let Some(var) = at.as_var() else { continue };
                let (rest, stride) = offset.linear_in(var).filter(|(_, stride)| is_fixed(stride))?;
                if inner.is_some_and(|outer| outer != &stride * size) {
                    return None;
                }
                (offset, inner) = (rest, Some(stride));
            }
            strides.push(inner);
        }
        is_fixed(&offset).then(|| Layout { offset, strides: self.fill_unit_axes(strides) })
    }

    /// Any stride would do for an axis of size 1, but libraries check it. It gets the nearest to the plain layout's.
    fn fill_unit_axes(&self, mut strides: Vec<Option<Expr>>) -> Vec<Expr> {
        let (sizes, mut extent) = (self.sizes(), Expr::ONE);
        for axis in self.order().into_iter().rev() {
            let stride = strides[axis].get_or_insert_with(|| extent.clone());
            let end = &*stride * &sizes[axis];
            extent = if *stride == extent { end } else { end.at_least(extent) };
        }
        strides.into_iter().flatten().collect()
    }

    pub fn operand(&self, dtype: DType, layout: &Layout, is_constant: bool) -> Operand<Expr> {
        Operand::new(dtype, self.sizes(), layout.strides.clone(), is_constant)
    }
}

/// An operand as the elements of a value that is no view.
#[derive(Clone)]
pub(super) struct Access {
    pub axes: Axes,
    pub root: Value,
    /// In the root, for each index of the fine axes.
    pub index: Vec<Expr>,
    /// Differs from the root's only if it [is packed](Self::is_packed).
    pub dtype: DType,
}

impl Access {
    /// Follows the views that have no memory of their own.
    pub fn new(job: &Job, value: Value, axes: Axes, index: Vec<Expr>) -> Self {
        let mut access = Self { axes, root: value, index, dtype: job.graph.dtype(value) };
        access.follow(job, |value| job.role(value) == Role::Inlined);
        access
    }

    fn follow(&mut self, job: &Job, passes: impl Fn(Value) -> bool) {
        while let Some(index) = job.graph.operand_index(self.root, &self.index).filter(|_| passes(self.root)) {
            (self.root, self.index) = (job.graph.operands(self.root)[0], index);
        }
    }

    /// The same numbers in one byte each, if they were cast from that. A folded constant is tried as `other`.
    pub fn narrowed(&self, job: &Job, other: Option<DType>) -> Option<Self> {
        let (graph, mut access) = (job.graph, self.clone());
        access.follow(job, |_| true);
        match graph.op(access.root) {
            Op::Cast => {
                let source = graph.operands(access.root)[0];
                let is_exact = match graph.dtype(source) {
                    DType::I8 | DType::U8 => self.dtype == DType::I32,
                    DType::F8E4M3FN | DType::F8E5M2 => matches!(self.dtype, DType::F16 | DType::BF16 | DType::F32),
                    _ => false,
                };
                is_exact.then(|| Self::new(job, source, access.axes, access.index))
            }
            Op::Constant(tensor) => {
                let mut types =
                    other.map(|other| [if other.is_float() { other } else { DType::I8 }, other])?.into_iter();
                let dtype = types.find(|&dtype| tensor.scalars().all(|x| x.cast(dtype) == x))?;
                Some(Self { dtype, ..access }).filter(|narrow| narrow.is_packed(job))
            }
            _ => None,
        }
    }

    /// Whether it can be stored among the weights in any layout.
    pub fn is_packed(&self, job: &Job) -> bool {
        let is_fixed = |expr: &Expr| !expr.any_var(&mut |var| var.is_symbol());
        job.role(self.root) == Role::Constant && self.axes.fine().iter().chain(&self.index).all(is_fixed)
    }

    /// Whether a kernel without an anchor can compute the root.
    pub fn is_evaluable(&self, job: &Job) -> bool {
        let (mut pending, mut seen) = (vec![self.root], std::collections::HashSet::new());
        while let Some(value) = pending.pop() {
            if job.role(value) == Role::Inlined && seen.insert(value) {
                if passes::fusion::is_anchor(job.graph.op(value)) {
                    return false;
                }
                pending.extend(job.graph.operands(value));
            }
        }
        true
    }

    /// Its layout where the root lies, or where a dense copy of a root without memory will.
    pub fn layout_in_root(&self, job: &Job) -> Result<Option<Layout>> {
        let address = match job.role(self.root) {
            Role::Inlined | Role::Constant => shape::flatten(&self.index, job.graph.shape(self.root)),
            _ => job.memory.placement(self.root)?.address(&self.index),
        };
        Ok(self.axes.layout(&address))
    }

    /// Makes the plain layout from the root.
    pub fn arrange(&self, g: &mut Builder, root: Value) -> Result<Value> {
        let runs = &self.axes.runs;
        let start = |run: usize| runs[..run].iter().map(Vec::len).sum::<usize>();
        let order: Vec<_> = self.axes.order().into_iter().flat_map(|run| start(run)..start(run + 1)).collect();
        let fine = self.axes.fine();
        let stored: Vec<_> = order.iter().map(|&axis| fine[axis].clone()).collect();
        let arranged = g.view(root, &stored, |at| {
            let mut index = vec![Expr::ZERO; at.len()];
            order.iter().zip(at).for_each(|(&axis, at)| index[axis] = at.clone());
            self.index.iter().map(|expr| expr.at(&index)).collect()
        })?;
        g.cast(arranged, self.dtype)
    }
}
