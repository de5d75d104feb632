//! Checks a kernel's types and scopes. Printers accept only what has passed.

use crate::{
    Array, Binary, Element, Form, Grid, GroupOperand, Instruction, Kernel, Kind, Scope, Stmt, Ty, Unary, Val, summed_as,
};
use std::collections::HashMap;
use tensor::expr::Name;
use tensor::{DType, Error, Expr, Result, Var};

#[derive(Clone, Debug)]
pub struct Verified(Kernel);

impl std::ops::Deref for Verified {
    type Target = Kernel;

    fn deref(&self) -> &Kernel {
        &self.0
    }
}

pub fn verify(kernel: Kernel) -> Result<Verified> {
    let mut checker = Checker { kernel: &kernel, visible: HashMap::new() };
    match &kernel.grid {
        Grid::Cpu { task, .. } => checker.define(task),
        Grid::Gpu(grid) => checker.define(&grid.block).and(checker.define(&grid.thread)),
    };
    checker.block(&kernel.body)?;
    Ok(Verified(kernel))
}

struct Checker<'a> {
    kernel: &'a Kernel,
    /// The types of the locals in scope. Index variables have none.
    visible: HashMap<u32, Option<Ty>>,
}

const CONDITION: Ty = Ty { dtype: DType::Bool, lanes: 1 };

impl Checker<'_> {
    fn define(&mut self, var: &Var) -> Option<u32> {
        let Name::Local(id) = *var.name() else { return None };
        self.visible.insert(id, None);
        Some(id)
    }

    fn block(&mut self, block: &[Stmt]) -> Result<()> {
        let mut declared = Vec::new();
        for stmt in block {
            let mut sound = self.statement_is_typed(stmt);
            stmt.visit_values(&mut |ty, kind| sound &= self.value_is_typed(ty, kind));
            stmt.visit_exprs(&mut |expr| sound &= self.is_in_scope(expr));
            if !sound {
                let text = stmt.to_string();
                return Err(Error::internal(format!("bad types or scopes in `{}`", text.lines().next().unwrap_or(""))));
            }
            let counter = if let Stmt::For { var, .. } = stmt { self.define(var) } else { None };
            stmt.blocks().into_iter().try_for_each(|inner| self.block(inner))?;
            counter.map(|id| self.visible.remove(&id));
            match stmt {
                Stmt::Let { local, value } => {
                    self.visible.insert(*local, Some(value.ty()));
                    declared.push(*local);
                }
                Stmt::Define { var, .. } => declared.extend(self.define(var)),
                _ => {}
            }
        }
        for id in declared {
            self.visible.remove(&id);
        }
        Ok(())
    }

    fn is_in_scope(&self, expr: &Expr) -> bool {
        !expr.any_var(&mut |var| match var.name() {
            Name::Symbol(_) => !self.kernel.symbols.contains(var),
            Name::Axis(_) => true,
            Name::Local(id) => self.visible.get(id) != Some(&None),
        })
    }

    fn holds(&self, array: Array, dtype: DType) -> bool {
        dtype != DType::Bool && self.kernel.arrays.get(array.id).is_some_and(|info| info.dtype == dtype)
    }

    fn statement_is_typed(&self, stmt: &Stmt) -> bool {
        match stmt {
            Stmt::Set { local, value } => self.visible.get(local) == Some(&Some(value.ty())),
            Stmt::Define { value, .. } => value.lanes() == 1 && value.dtype().is_integer(),
            Stmt::Store { array, value, .. } => {
                self.holds(*array, value.dtype())
                    && !matches!(self.kernel.arrays[array.id].scope, Scope::Argument { written: false, .. })
            }
            Stmt::While { condition, .. } | Stmt::If { condition, .. } => condition.ty() == CONDITION,
            Stmt::Fail { check, value } => *check < self.kernel.checks.len() && value.ty() == Ty::new(DType::I64, 1),
            Stmt::Let { .. } | Stmt::For { .. } | Stmt::Prefetch { .. } => true,
            Stmt::Matrix(matrix) => !self.is_gpu() && matrix.is_typed(),
            Stmt::Gpu(instruction) => self.is_gpu() && self.instruction_is_typed(instruction),
        }
    }

    fn is_gpu(&self) -> bool {
        matches!(self.kernel.grid, Grid::Gpu(_))
    }

    fn instruction_is_typed(&self, instruction: &Instruction) -> bool {
        let scope = |element: &Element| &self.kernel.arrays[element.array.id].scope;
        let shared = |element: &Element| matches!(scope(element), Scope::Shared { .. });
        let swizzled = |element: &Element| matches!(scope(element), Scope::Shared { swizzle: 1.., .. });
        let is_barrier = |element: &Element| shared(element) && element.array.dtype == DType::U64;
        let registers =
            |element: &Element, dtype: DType, count: usize| match (scope(element), element.offset.as_const()) {
                (Scope::Private { length }, Some(first)) => {
                    element.array.dtype == dtype && first as usize + count <= *length
                }
                _ => false,
            };
        let is_written = |element: &Element| matches!(scope(element), Scope::Argument { written: true, .. });
        let is_word = |ty: Ty| ty.lanes == 1 && matches!(ty.dtype, DType::U32 | DType::U64);
        let assigned = instruction.assigns().and_then(|local| *self.visible.get(&local)?);
        match instruction {
            Instruction::Ballot { condition, .. } => condition.ty() == CONDITION && assigned.is_some_and(is_word),
            Instruction::AtomicAdd { into, to, value } => {
                let word = Ty::new(DType::U32, 1);
                (shared(to) || is_written(to))
                    && (to.array.dtype, value.ty()) == (word.dtype, word)
                    && assigned == into.and(Some(word))
            }
            Instruction::Post { to, value } => is_written(to) && is_word(value.ty()) && value.dtype() == to.array.dtype,
            Instruction::Poll { from, .. } => {
                is_written(from) && assigned.is_some_and(|ty| is_word(ty) && ty.dtype == from.array.dtype)
            }
            Instruction::Shuffle { into, value, lane } => {
                self.visible.get(into) == Some(&Some(Ty::new(value.dtype(), 1))) && lane.ty() == Ty::new(DType::I32, 1)
            }
            Instruction::StoreRemote { to, value, barrier, .. } => {
                shared(to)
                    && is_barrier(barrier)
                    && self.holds(to.array, value.dtype())
                    && [4, 8, 16].contains(&value.ty().bytes())
            }
            Instruction::CopyAsync { to, from, bytes, valid } => {
                let is_argument = matches!(scope(from), Scope::Argument { .. });
                shared(to) && is_argument && [4, 8, 16].contains(bytes) && valid.ty() == CONDITION
            }
            Instruction::LoadMatrices { into, count, row, .. } => registers(into, DType::U32, *count) && shared(row),
            Instruction::Mma { dtype, sums, left, right } => {
                let (word, count) = if *dtype == DType::F64 { (DType::F64, 1) } else { (DType::U32, 2) };
                registers(sums, summed_as(*dtype), 4)
                    && registers(left, word, 2 * count)
                    && registers(right, word, count)
            }
            Instruction::WaveMma { dtype, sums, left, right } => {
                let (word, count) = if *dtype == DType::F32 { (DType::F32, 1) } else { (DType::U32, 2) };
                matches!(dtype, DType::F32 | DType::F16 | DType::BF16)
                    && registers(sums, DType::F32, 4)
                    && [left, right].iter().all(|operand| registers(operand, word, count))
            }
            Instruction::GroupMma { dtype, columns, sums, left, right, .. } => {
                let fits = |operand: &GroupOperand, is_left: bool| match &operand.form {
                    Form::Plain => swizzled(&operand.first) || is_left && registers(&operand.first, DType::U32, 4),
                    _ if dtype.size() != 2 || !swizzled(&operand.first) => false,
                    Form::Transposed { .. } => true,
                    Form::Sparse { positions, selector } => {
                        is_left && registers(positions, DType::U32, 1) && *selector < 2
                    }
                };
                registers(sums, summed_as(*dtype), columns / 2) && fits(left, true) && fits(right, false)
            }
            Instruction::StorePiece { from, .. } => shared(from),
            Instruction::CopyPiece { to, barrier, .. } => shared(to) && is_barrier(barrier),
            _ => instruction.elements().into_iter().all(is_barrier),
        }
    }

    fn value_is_typed(&self, ty: Ty, kind: &Kind) -> bool {
        let dtype = ty.dtype;
        let all = |values: &[&Val]| values.iter().all(|value| value.ty() == ty);
        let computable = |dtype: DType| dtype == dtype.computed_as();
        let number = computable(dtype) && dtype != DType::Bool;
        ty.lanes.is_power_of_two()
            && match kind {
                Kind::Const(_) => true,
                Kind::Index(_) => ty == Ty::new(DType::I64, 1),
                Kind::Local(local) => self.visible.get(local) == Some(&Some(ty)),
                Kind::Load { array, .. } => self.holds(*array, dtype),
                Kind::Unary(Unary::Not, a) => all(&[a]) && !dtype.is_float(),
                Kind::Unary(Unary::Exp2 | Unary::Reciprocal, a) => all(&[a]) && dtype == DType::F32 && self.is_gpu(),
                Kind::Unary(Unary::CountOnes, a) => {
                    all(&[a]) && matches!(dtype, DType::U32 | DType::U64) && self.is_gpu()
                }
                Kind::Unary(op, a) => all(&[a]) && number && (*op == Unary::Neg || dtype.is_float()),
                Kind::Binary(Binary::And | Binary::Or | Binary::Xor, a, b) => all(&[a, b]) && !dtype.is_float(),
                Kind::Binary(Binary::Shl | Binary::Shr, a, b) => all(&[a, b]) && dtype.is_integer(),
                Kind::Binary(_, a, b) => all(&[a, b]) && number,
                Kind::Compare(_, a, b) => {
                    a.ty() == b.ty() && computable(a.dtype()) && a.dtype() != dtype && ty == a.ty().with(DType::Bool)
                }
                Kind::Select(condition, a, b) => all(&[a, b]) && condition.ty() == ty.with(DType::Bool),
                Kind::Fma(a, b, c) if a.dtype() != dtype => {
                    use DType::{BF16, F32, I8, I16, I32, U8};
                    matches!([a.dtype(), b.dtype(), dtype], [I16, I16, I32] | [U8 | I8, I8, I32] | [BF16, BF16, F32])
                        && all(&[c])
                        && [a, b].iter().all(|factor| factor.ty().bytes() == ty.bytes())
                        && !self.is_gpu()
                }
                Kind::Fma(a, b, c) => all(&[a, b, c]) && number && dtype.is_float(),
                Kind::Cast(a) => a.lanes() == ty.lanes && ![a.dtype(), dtype].contains(&DType::Bool),
                Kind::Bitcast(a) => a.ty().bytes() == ty.bytes() && ![a.dtype(), dtype].contains(&DType::Bool),
                Kind::Splat(a) => a.ty() == Ty::new(dtype, 1),
                Kind::Pack(lanes) => lanes.len() == ty.lanes && lanes.iter().all(|a| a.ty() == Ty::new(dtype, 1)),
                Kind::Shuffle(a, b, picks) => {
                    a.ty() == b.ty() && a.lanes() > 1 && picks.iter().all(|&pick| pick < 2 * a.lanes())
                }
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Builder;

    #[test]
    fn a_local_cannot_leave_its_loop() {
        let k = Builder::default();
        let (array, mut escaped) = (k.private(DType::F32, 4), None);
        k.repeat(4, |at| escaped = Some(k.load(array, at, 1)));
        k.store(array, 0, escaped.unwrap());
        assert!(verify(k.finish()).is_err());
    }

    #[test]
    fn an_input_cannot_be_written() {
        for written in [false, true] {
            let k = Builder::default();
            k.store(k.array(DType::I64, Scope::Argument { position: 0, written }), 0, Val::index(1));
            assert_eq!(verify(k.finish()).is_ok(), written);
        }
    }
}
