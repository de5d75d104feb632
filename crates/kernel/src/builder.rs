//! Builds a kernel statement by statement. Methods take `&self`, so that calls and closures can nest.

use crate::tidy::{delay_stores, remove_unused};
use crate::{Array, ArrayInfo, GpuGrid, Grid, Kernel, Kind, Scope, Stmt, Ty, Val};
use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use tensor::expr::Name;
use tensor::{DType, Expr, Var};

/// Scratch arrays start on cache lines.
const SCRATCH_ALIGNMENT: i64 = 64;

pub struct Builder {
    block: RefCell<Vec<Stmt>>,
    arrays: RefCell<Vec<ArrayInfo>>,
    checks: RefCell<Vec<String>>,
    next_id: Cell<u32>,
    scratch_bytes: RefCell<Expr>,
    tasks: RefCell<Option<(Var, Expr)>>,
    pub(crate) gpu: RefCell<Option<GpuGrid>>,
    /// Whether the device has `f64`, which maths functions may then use on the way to an `f32`.
    pub has_f64: Cell<bool>,
    /// The lanes of the only `f32` vectors that a CPU may cast to `bf16`, or 0.
    pub bf16_lanes: Cell<usize>,
    /// Whether the C compiler keeps the steps of an unrolled loop in their order.
    pub keeps_order: Cell<bool>,
}

/// A local that can be assigned. As a value, it is whatever it holds when that is evaluated.
#[derive(Clone)]
pub struct Mutable {
    pub(crate) local: u32,
    value: Val,
}

impl std::ops::Deref for Mutable {
    type Target = Val;

    fn deref(&self) -> &Val {
        &self.value
    }
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            block: RefCell::default(),
            arrays: RefCell::default(),
            checks: RefCell::default(),
            next_id: Cell::default(),
            scratch_bytes: RefCell::new(Expr::ZERO),
            tasks: RefCell::default(),
            gpu: RefCell::default(),
            has_f64: Cell::new(true),
            bf16_lanes: Cell::new(0),
            keeps_order: Cell::new(true),
        }
    }
}

impl Builder {
    fn fresh_id(&self) -> u32 {
        self.next_id.replace(self.next_id.get() + 1)
    }

    pub fn push(&self, stmt: Stmt) {
        self.block.borrow_mut().push(stmt);
    }

    /// Collects the statements that `build` adds, instead of adding them.
    pub fn block<T>(&self, build: impl FnOnce() -> T) -> (Vec<Stmt>, T) {
        let outer = self.block.take();
        let result = build();
        (self.block.replace(outer), result)
    }

    /// Builds independent pieces and takes their statements in turn. A core looks only so far ahead, so long chains
    /// of dependent instructions overlap only if they stand side by side.
    pub fn interleave<T>(&self, items: impl IntoIterator<Item = T>, mut build: impl FnMut(T)) {
        let mut pieces: Vec<_> = items.into_iter().map(|item| self.block(|| build(item)).0.into_iter()).collect();
        while pieces.iter().any(|piece| piece.len() > 0) {
            self.block.borrow_mut().extend(pieces.iter_mut().filter_map(Iterator::next));
        }
    }

    pub fn array(&self, dtype: DType, scope: Scope) -> Array {
        let mut arrays = self.arrays.borrow_mut();
        arrays.push(ArrayInfo { dtype, scope, settled: false });
        Array { id: arrays.len() - 1, dtype }
    }

    /// Promises that no launch writes this argument.
    pub fn settle(&self, array: Array) {
        self.arrays.borrow_mut()[array.id].settled = true;
    }

    pub(crate) fn is_settled(&self, array: Array) -> bool {
        self.arrays.borrow()[array.id].settled
    }

    pub fn scope(&self, array: Array) -> Scope {
        self.arrays.borrow()[array.id].scope.clone()
    }

    /// The next part of the thread's scratch memory. `length` may mention only symbols.
    pub fn scratch(&self, dtype: DType, length: impl Into<Expr>) -> Array {
        let offset = self.scratch_bytes.borrow().clone();
        self.scratch_bytes.replace(&offset + (length.into() * dtype.size()).round_up(SCRATCH_ALIGNMENT));
        self.array(dtype, Scope::Scratch { offset })
    }

    pub fn private(&self, dtype: DType, length: usize) -> Array {
        self.array(dtype, Scope::Private { length })
    }

    /// A variable in `0..extent` that no statement defines yet.
    pub fn counter(&self, extent: &Expr) -> Var {
        Var::counter(self.fresh_id(), extent)
    }

    /// Makes the kernel run as `count` CPU tasks, and gives the task's number.
    pub fn tasks(&self, count: impl Into<Expr>) -> Expr {
        let count = count.into();
        let task = self.counter(&count);
        self.tasks.replace(Some((task.clone(), count)));
        task.into()
    }

    /// Evaluates `value` here, once.
    pub fn keep(&self, value: Val) -> Val {
        if value.as_const().is_some() { value } else { self.mutable(value).value }
    }

    pub fn mutable(&self, initial: Val) -> Mutable {
        let (local, ty) = (self.fresh_id(), initial.ty());
        self.push(Stmt::Let { local, value: initial });
        Mutable { local, value: Val::new(ty, Kind::Local(local)) }
    }

    pub fn set(&self, target: &Mutable, value: Val) {
        self.push(Stmt::Set { local: target.local, value: value.splat(target.lanes()) });
    }

    /// Turns an integer scalar in `first..=last` into an index.
    pub fn index_of(&self, value: Val, first: impl Into<Expr>, last: impl Into<Expr>) -> Expr {
        let var = Var::between(Name::Local(self.fresh_id()), &first.into(), &last.into());
        self.push(Stmt::Define { var: var.clone(), value });
        var.into()
    }

    /// Evaluates an index here, once. Only its range stays known.
    pub fn keep_index(&self, index: Expr) -> Expr {
        if index.as_const().is_some() || index.as_var().is_some() {
            return index;
        }
        self.index_of(Val::index(&index), &index, &index)
    }

    /// Evaluates an index here, once, on the caller's word that it lies in `0..extent`.
    pub fn keep_within(&self, index: Expr, extent: &Expr) -> Expr {
        if index.as_const().is_some() { index } else { self.index_of(Val::index(index), 0, extent - 1) }
    }

    pub fn load(&self, array: Array, offset: impl Into<Expr>, lanes: usize) -> Val {
        self.keep(Val::new(Ty::new(array.dtype, lanes), Kind::Load { array, offset: offset.into(), active: None }))
    }

    pub fn store(&self, array: Array, offset: impl Into<Expr>, value: Val) {
        self.push(Stmt::Store { array, offset: offset.into(), value, active: None });
    }

    pub fn prefetch(&self, array: Array, offset: Expr) {
        self.push(Stmt::Prefetch { array, offset });
    }

    /// Loops over `0..extent`.
    pub fn repeat(&self, extent: impl Into<Expr>, body: impl FnOnce(Expr)) {
        self.range(0, extent, body);
    }

    /// Loops over `start..end`.
    pub fn range(&self, start: impl Into<Expr>, end: impl Into<Expr>, body: impl FnOnce(Expr)) {
        let (start, end) = (start.into(), end.into());
        if (&end - &start).is(1) {
            body(start);
        } else if !end.never_exceeds(&start) {
            let var = Var::between(Name::Local(self.fresh_id()), &start, &(&end - 1));
            let (body, ()) = self.block(|| body((&var).into()));
            self.push(Stmt::For { var, start, end, body });
        }
    }

    /// Loops over every index of `shape`.
    pub fn nest(&self, shape: &[Expr], body: &dyn Fn(&[Expr])) {
        match shape {
            [] => body(&[]),
            [outer @ .., extent] => self.nest(outer, &|index| self.repeat(extent, |at| body(&[index, &[at]].concat()))),
        }
    }

    /// `condition` is evaluated anew for each round.
    pub fn repeat_while(&self, condition: Val, body: impl FnOnce()) {
        let (body, ()) = self.block(body);
        self.push(Stmt::While { condition, body });
    }

    pub fn when(&self, condition: Val, then: impl FnOnce()) {
        self.branch(condition, then, || {});
    }

    pub fn branch(&self, condition: Val, then: impl FnOnce(), otherwise: impl FnOnce()) {
        match condition.as_const() {
            Some(known) if known.is_true() => then(),
            Some(_) => otherwise(),
            None => {
                let (then, otherwise) = (self.block(then).0, self.block(otherwise).0);
                self.push(Stmt::If { condition, then, otherwise });
            }
        }
    }

    /// Evaluates only the alternative that the scalar `condition` picks.
    pub fn choose(&self, condition: Val, then: impl FnOnce() -> Val, otherwise: impl FnOnce() -> Val) -> Val {
        if let Some(known) = condition.as_const() {
            return if known.is_true() { then() } else { otherwise() };
        }
        let arms = [self.block(then), self.block(otherwise)];
        let lanes = arms[0].1.lanes().max(arms[1].1.lanes());
        let result = self.mutable(arms[0].1.like(0).splat(lanes));
        let [then, otherwise] = arms.map(|(mut block, value)| {
            block.push(Stmt::Set { local: result.local, value: value.splat(lanes) });
            block
        });
        self.push(Stmt::If { condition, then, otherwise });
        result.value
    }

    /// Fails the launch with `message`, in which `{}` stands for `value`.
    pub fn fail(&self, message: String, value: Val) {
        let mut checks = self.checks.borrow_mut();
        let check = checks.iter().position(|known| *known == message).unwrap_or_else(|| {
            checks.push(message);
            checks.len() - 1
        });
        self.push(Stmt::Fail { check, value });
    }

    pub fn finish(self) -> Kernel {
        let (task, tasks) = self.tasks.take().unwrap_or_else(|| (self.counter(&Expr::ONE), Expr::ONE));
        let (mut body, arrays) = (self.block.into_inner(), self.arrays.into_inner());
        remove_unused(&mut body, &mut HashSet::new());
        let mut symbols = Vec::new();
        let mut collect = |expr: &Expr| {
            for var in expr.vars() {
                if var.is_symbol() && !symbols.contains(&var) {
                    symbols.push(var);
                }
            }
        };
        Stmt::walk(&body, &mut |stmt| stmt.visit_exprs(&mut collect));
        for array in &arrays {
            if let Scope::Scratch { offset } = &array.scope {
                collect(offset);
            }
        }
        let grid = match self.gpu.into_inner() {
            Some(grid) => {
                delay_stores(&mut body, &arrays);
                Grid::Gpu(grid)
            }
            None => Grid::Cpu { task, tasks, scratch_bytes: self.scratch_bytes.into_inner() },
        };
        Kernel { arrays, symbols, grid, body, checks: self.checks.into_inner() }
    }
}
