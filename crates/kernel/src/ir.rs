//! Kernels, statements and arrays.

use crate::{GpuGrid, Instruction, Kind, Matrix, Ty, Val};
use tensor::{DType, Expr, Var};

/// A position in [`Kernel::arrays`], with the element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Array {
    pub id: usize,
    pub dtype: DType,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ArrayInfo {
    pub dtype: DType,
    pub scope: Scope,
    /// Whether this is an argument that no launch ever writes, such as a weight.
    pub settled: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    /// The launch's buffer at this position. No two arguments overlap.
    Argument { position: usize, written: bool },
    /// A CPU thread's scratch memory, from this byte on. It keeps its contents from one task to the next.
    Scratch { offset: Expr },
    /// On the thread's stack, or in its registers.
    Private { length: usize },
    /// A GPU block's shared memory, from this byte on.
    ///
    /// A `swizzle` of 32, 64 or 128 bytes permutes the 16-byte chunks of each row of that length, so that eight rows
    /// can be read without bank conflicts. Every access goes through it, and none may straddle two chunks.
    Shared { offset: usize, length: usize, swizzle: usize },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stmt {
    /// Declares a local for the rest of the block.
    Let {
        local: u32,
        value: Val,
    },
    Set {
        local: u32,
        value: Val,
    },
    /// Gives an index variable the value of an integer scalar, for the rest of the block.
    Define {
        var: Var,
        value: Val,
    },
    /// Writes consecutive elements: all lanes, or only the first `active`.
    Store {
        array: Array,
        offset: Expr,
        value: Val,
        active: Option<Expr>,
    },
    /// Counts `var` through `start..end`.
    For {
        var: Var,
        start: Expr,
        end: Expr,
        body: Vec<Stmt>,
    },
    While {
        condition: Val,
        body: Vec<Stmt>,
    },
    If {
        condition: Val,
        then: Vec<Stmt>,
        otherwise: Vec<Stmt>,
    },
    /// Asks for an element's cache line. The offset may lie outside the array.
    Prefetch {
        array: Array,
        offset: Expr,
    },
    /// Fails the launch with one of [`Kernel::checks`] and the `i64` that broke it. A GPU thread goes on.
    Fail {
        check: usize,
        value: Val,
    },
    Matrix(Matrix),
    Gpu(Instruction),
}

/// How the body is run.
#[derive(Clone, Debug, PartialEq)]
pub enum Grid {
    /// Once for each `task` in `0..tasks`, on any thread.
    Cpu { task: Var, tasks: Expr, scratch_bytes: Expr },
    /// Once for each thread of each block.
    Gpu(GpuGrid),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Kernel {
    pub arrays: Vec<ArrayInfo>,
    /// The symbols that the launch passes, in order.
    pub symbols: Vec<Var>,
    pub grid: Grid,
    pub body: Vec<Stmt>,
    /// Messages, with `{}` where the offending value goes.
    pub checks: Vec<String>,
}

impl Kernel {
    /// Whether the kernel itself waits for the launches before it.
    pub fn starts_early(&self) -> bool {
        Stmt::any(&self.body, &|stmt| *stmt == Stmt::Gpu(Instruction::AwaitInputs))
    }

    pub fn uses_matrix_unit(&self) -> bool {
        Stmt::any(&self.body, &|stmt| matches!(stmt, Stmt::Matrix(_)))
    }

    /// On a CPU, how many times as fast as `f32` FMAs its widest instruction multiplies, by design.
    pub fn cpu_speed_up(&self) -> u32 {
        let mut most = 1;
        Stmt::walk(&self.body, &mut |stmt| {
            if let Stmt::Matrix(matrix) = stmt {
                most = most.max(if matrix.sums.dtype == DType::F32 { 16 } else { 32 });
            }
            stmt.visit_values(&mut |ty, kind| {
                if let Kind::Fma(factor, ..) = kind {
                    most = most.max(factor.lanes() / ty.lanes);
                }
            });
        });
        most as u32
    }

    /// Whether any of its values has this element type.
    pub fn holds(&self, dtype: DType) -> bool {
        let mut found = self.arrays.iter().any(|array| array.dtype == dtype);
        Stmt::walk(&self.body, &mut |stmt| stmt.visit_values(&mut |ty, _| found |= ty.dtype == dtype));
        found
    }

    /// Whether it loads from an argument that it writes.
    pub fn reads_own_results(&self) -> bool {
        let is_written = |array: &Array| matches!(self.arrays[array.id].scope, Scope::Argument { written: true, .. });
        let mut found = false;
        Stmt::walk(&self.body, &mut |stmt| {
            stmt.visit_values(&mut |_, kind| found |= matches!(kind, Kind::Load { array, .. } if is_written(array)));
        });
        found
    }

    /// The type that it multiplies on tensor cores, if it uses them.
    pub fn tensor_operands(&self) -> Option<DType> {
        let mut found = None;
        Stmt::walk(&self.body, &mut |stmt| {
            if let Stmt::Gpu(Instruction::Mma { dtype, .. } | Instruction::GroupMma { dtype, .. }) = stmt {
                found = Some(*dtype);
            }
        });
        found
    }
}

impl Stmt {
    /// The values that the statement itself evaluates.
    pub fn values(&self) -> Vec<&Val> {
        match self {
            Self::Let { value, .. }
            | Self::Set { value, .. }
            | Self::Define { value, .. }
            | Self::Store { value, .. }
            | Self::Fail { value, .. } => vec![value],
            Self::While { condition, .. } | Self::If { condition, .. } => vec![condition],
            Self::For { .. } | Self::Prefetch { .. } | Self::Matrix(_) => Vec::new(),
            Self::Gpu(instruction) => instruction.values(),
        }
    }

    pub fn blocks(&self) -> Vec<&[Stmt]> {
        match self {
            Self::For { body, .. } | Self::While { body, .. } => vec![body],
            Self::If { then, otherwise, .. } => vec![then, otherwise],
            _ => Vec::new(),
        }
    }

    pub(crate) fn blocks_mut(&mut self) -> Vec<&mut Vec<Stmt>> {
        match self {
            Self::For { body, .. } | Self::While { body, .. } => vec![body],
            Self::If { then, otherwise, .. } => vec![then, otherwise],
            _ => Vec::new(),
        }
    }

    /// Visits the index expressions of the statement and of its values, but not those of its blocks.
    pub fn visit_exprs(&self, visit: &mut dyn FnMut(&Expr)) {
        match self {
            Self::Store { offset, active, .. } => [offset].into_iter().chain(active).for_each(&mut *visit),
            Self::For { start, end, .. } => [start, end].into_iter().for_each(&mut *visit),
            Self::Prefetch { offset, .. } => visit(offset),
            Self::Matrix(matrix) => matrix.exprs().into_iter().for_each(&mut *visit),
            Self::Gpu(instruction) => instruction.exprs().into_iter().for_each(&mut *visit),
            _ => {}
        }
        self.visit_values(&mut |_, kind| match kind {
            Kind::Index(expr) => visit(expr),
            Kind::Load { offset, active, .. } => [offset].into_iter().chain(active).for_each(&mut *visit),
            _ => {}
        });
    }

    /// Visits every node of the statement's own values.
    pub fn visit_values(&self, visit: &mut dyn FnMut(Ty, &Kind)) {
        let mut pending = self.values();
        while let Some(value) = pending.pop() {
            visit(value.ty(), value.kind());
            pending.extend(value.kind().operands());
        }
    }

    /// Whether a statement of the block, or of a block within it, passes the test.
    pub fn any(block: &[Stmt], test: &dyn Fn(&Stmt) -> bool) -> bool {
        block.iter().any(|stmt| test(stmt) || stmt.blocks().into_iter().any(|inner| Self::any(inner, test)))
    }

    /// Visits the statements of a block and of the blocks within it.
    pub fn walk(block: &[Stmt], visit: &mut dyn FnMut(&Stmt)) {
        for stmt in block {
            visit(stmt);
            stmt.blocks().into_iter().for_each(|inner| Self::walk(inner, visit));
        }
    }
}
