//! From statements to a [`Program`], for one launch.

mod indices;
mod values;

use crate::program::{Op, Operation, Program, Register};
use kernel::{Compare, GpuGrid, Instruction, Kernel, Kind, Scope, Stmt};
use std::collections::HashMap;
use tensor::expr::Name;
use tensor::{DType, Expr, Var};

pub(crate) fn translate<'k>(kernel: &'k Kernel, grid: &GpuGrid, dims: &[i64]) -> Program<'k> {
    let mut program = Program::default();
    for array in &kernel.arrays {
        program.private.push(program.registers);
        if let Scope::Private { length } = array.scope {
            program.registers += length;
        }
    }
    program.private_registers = program.registers;
    let mut translator = Translator { program, narrow: !grid.wide, ..Translator::default() };
    for (symbol, &value) in kernel.symbols.iter().zip(dims) {
        let register = translator.constant(value as u64);
        translator.vars.insert(symbol.name().clone(), register);
    }
    translator.program.block = translator.declare(&grid.block);
    translator.program.thread = translator.declare(&grid.thread);
    translator.block(&kernel.body);
    Program { barriers: barrier_places(kernel), ..translator.program }
}

fn barrier_places(kernel: &Kernel) -> Vec<usize> {
    let mut places = Vec::new();
    Stmt::walk(&kernel.body, &mut |stmt| {
        if let Stmt::Gpu(Instruction::InitBarrier { barrier, .. }) = stmt
            && let Scope::Shared { offset, length, .. } = kernel.arrays[barrier.array.id].scope
        {
            places.extend((0..length).map(|at| offset + at * size_of::<u64>()));
        }
    });
    places.sort_unstable();
    places.dedup();
    places
}

#[derive(Default)]
struct Translator<'k> {
    program: Program<'k>,
    /// Whether indices are computed in 32 bits.
    narrow: bool,
    statement: Option<&'k Stmt>,
    constants: HashMap<u64, Register>,
    vars: HashMap<Name, Register>,
    locals: HashMap<u32, Vec<Register>>,
    /// The indices that the open blocks have computed, each with whether it was checked to fit 32 bits.
    known: HashMap<(Expr, bool), Register>,
    known_order: Vec<(Expr, bool)>,
    /// In use until the statement ends.
    temporaries: Vec<Register>,
    /// In use until their block ends.
    scoped: Vec<Register>,
    free: Vec<Register>,
}

impl<'k> Translator<'k> {
    fn new_register(&mut self) -> Register {
        self.program.registers += 1;
        self.program.registers - 1
    }

    fn constant(&mut self, bits: u64) -> Register {
        if let Some(&register) = self.constants.get(&bits) {
            return register;
        }
        let register = self.new_register();
        self.program.constants.push((register, bits));
        self.constants.insert(bits, register);
        register
    }

    fn temporary(&mut self) -> Register {
        let register = self.free.pop().unwrap_or_else(|| self.new_register());
        self.temporaries.push(register);
        register
    }

    /// Gives a register that holds what `from` holds now until the block ends.
    fn keep(&mut self, from: Register) -> Register {
        if !self.temporaries.contains(&from) {
            let copy = self.compute(Operation::Copy, &[from]);
            return self.keep(copy);
        }
        self.temporaries.retain(|&register| register != from);
        self.scoped.push(from);
        from
    }

    fn declare(&mut self, var: &Var) -> Register {
        let register = self.new_register();
        self.vars.insert(var.name().clone(), register);
        register
    }

    fn emit(&mut self, op: Op<'k>) -> usize {
        self.program.ops.push(op);
        self.program.statements.extend(self.statement);
        self.program.ops.len() - 1
    }

    fn compute(&mut self, operation: Operation, operands: &[Register]) -> Register {
        let to = self.temporary();
        let operands = std::array::from_fn(|at| operands[at.min(operands.len() - 1)]);
        self.emit(Op::Compute { to, operation, operands });
        to
    }

    /// Aims an earlier jump at the next operation.
    fn land(&mut self, jump: usize) {
        let here = self.program.ops.len();
        if let Op::Keep { exit, .. } | Op::Otherwise { exit } = &mut self.program.ops[jump] {
            *exit = here;
        }
    }

    fn block(&mut self, block: &'k [Stmt]) {
        let (outer, scoped, known) = (self.statement, self.scoped.len(), self.known_order.len());
        for stmt in block {
            self.statement = Some(stmt);
            self.statement(stmt);
            self.free.append(&mut self.temporaries);
        }
        self.free.extend(self.scoped.drain(scoped..));
        for key in self.known_order.drain(known..) {
            self.known.remove(&key);
        }
        self.statement = outer;
    }

    fn repeat(&mut self, condition: impl FnOnce(&mut Self) -> Register, body: impl FnOnce(&mut Self)) {
        let top = self.emit(Op::Enter) + 1;
        let condition = condition(self);
        let test = self.emit(Op::Keep { condition, exit: 0 });
        body(self);
        self.emit(Op::Jump(top));
        self.land(test);
        self.emit(Op::Leave);
    }

    fn count(&mut self, var: &Var, range: [&Expr; 2], body: &'k [Stmt]) {
        let [counter, end] = range.map(|bound| {
            let bound = self.whole_index(bound, self.narrow);
            self.keep(bound)
        });
        self.vars.insert(var.name().clone(), counter);
        let goes_on = |this: &mut Self| this.compute(Operation::Compare(Compare::Lt, DType::I64), &[counter, end]);
        self.repeat(goes_on, |this| {
            this.block(body);
            let one = this.constant(1);
            this.emit(Op::Compute { to: counter, operation: Operation::ScaleAdd(1), operands: [counter, one, one] });
        });
    }

    fn statement(&mut self, stmt: &'k Stmt) {
        match stmt {
            Stmt::Let { local, value } => {
                let registers = self.value(value).into_iter().map(|register| self.keep(register)).collect();
                self.locals.insert(*local, registers);
            }
            Stmt::Set { local, value } => {
                let (targets, mut sources) = (self.locals[local].clone(), self.value(value));
                for source in sources.iter_mut().filter(|source| targets.contains(source)) {
                    *source = self.compute(Operation::Copy, &[*source]);
                }
                for (to, from) in targets.into_iter().zip(sources) {
                    self.emit(Op::Assign { to, from });
                }
            }
            Stmt::Define { var, value } => {
                let register = match value.kind() {
                    Kind::Index(expr) => self.whole_index(expr, self.narrow),
                    _ => self.value(value)[0],
                };
                self.check_width(register, self.narrow);
                let register = self.keep(register);
                self.vars.insert(var.name().clone(), register);
            }
            Stmt::Store { array, offset, value, active } => {
                let registers = self.value(value);
                let transfer = self.transfer(*array, offset, active, registers);
                self.emit(Op::Store(transfer));
            }
            Stmt::For { var, start, end, body } => self.count(var, [start, end], body),
            Stmt::While { condition, body } => self.repeat(|this| this.value(condition)[0], |this| this.block(body)),
            Stmt::If { condition, then, otherwise } => {
                let condition = self.value(condition)[0];
                self.emit(Op::Enter);
                let mut jump = self.emit(Op::Keep { condition, exit: 0 });
                self.block(then);
                if !otherwise.is_empty() {
                    self.land(jump);
                    jump = self.emit(Op::Otherwise { exit: 0 });
                    self.block(otherwise);
                }
                self.land(jump);
                self.emit(Op::Leave);
            }
            Stmt::Prefetch { .. } => {}
            Stmt::Matrix(_) => unreachable!("only a CPU kernel verifies with it"),
            Stmt::Fail { check, value } => {
                let value = self.value(value)[0];
                self.emit(Op::Fail { check: *check, value });
            }
            Stmt::Gpu(instruction) => {
                let indices = instruction.exprs().into_iter().map(|expr| self.index(expr, self.narrow)).collect();
                let mut values: Vec<_> = instruction.values().into_iter().flat_map(|value| self.value(value)).collect();
                values.extend(instruction.assigns().map(|local| self.locals[&local][0]));
                self.emit(Op::Gpu { instruction, indices, values });
            }
        }
    }
}
