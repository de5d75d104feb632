//! Read-backs, branches and loops.

use super::bound::Bound;
use super::in_sequence;
use super::scope::Scope;
use graph::{Graph, Op, Rounds, Type, Value};
use library::Memory;
use plan::{Action, BufferId, Formula, SymbolId, Token};
use std::collections::HashMap;
use tensor::{DType, Expr, Result};

/// The results of each `If` and `While` so far.
pub(super) type Results = HashMap<Value, Vec<Outcome>>;

pub(super) struct Outcome {
    buffer: BufferId,
    sizes: Vec<Formula>,
}

fn read(symbol: SymbolId) -> Formula {
    Formula(vec![Token::Symbol(symbol)])
}

fn types<'a>(graph: &'a Graph, ports: &'a [graph::Port]) -> impl Iterator<Item = &'a Type> {
    ports.iter().map(|port| graph.ty(port.value))
}

impl Scope<'_> {
    pub(super) fn lower_control(&mut self, value: Value, results: &mut Results) -> Result<()> {
        let (graph, symbols) = (self.graph, &self.lowering.symbols);
        let operands = graph.operands(value);
        match graph.op(value) {
            Op::Bind(symbol) => {
                let buffer = self.placement(operands[0])?.buffer;
                self.actions.push(Action::ReadBack { symbol: symbols.id(symbol), buffer, dtype: DType::I64 });
                self.bound.insert(symbol);
                self.check_requirements_on(symbol);
                self.place(value, buffer);
            }
            Op::Result(position) => {
                let Outcome { buffer, sizes } = &results[&operands[0]][*position];
                let newly_bound = self.bound.insert_sizes(graph.shape(value), sizes);
                for &(symbol, size) in &newly_bound {
                    self.actions.push(Action::Define { symbol: symbols.id(symbol), value: size.clone() });
                }
                newly_bound.into_iter().for_each(|(symbol, _)| self.check_requirements_on(symbol));
                self.place(value, *buffer);
            }
            Op::If { then, otherwise } => drop(results.insert(value, self.lower_if([then, otherwise], operands)?)),
            Op::While { body, rounds } => {
                drop(results.insert(value, self.lower_while(body, rounds.as_ref(), operands)?))
            }
            op => unreachable!("{op:?} is not control flow"),
        }
        Ok(())
    }

    fn buffers(&self, values: &[Value]) -> Result<Vec<BufferId>> {
        values.iter().map(|&value| Ok(self.placement(value)?.buffer)).collect()
    }

    /// Binds the symbols that a subgraph's inputs introduce. Gives the actions for that, and all symbols then bound.
    fn enter(&self, subgraph: &Graph, operands: &[Value]) -> (Vec<Action>, Bound<'_>) {
        let (mut actions, mut bound) = (Vec::new(), self.bound.nested());
        for (ty, &operand) in types(subgraph, subgraph.inputs()).zip(operands) {
            for (symbol, size) in bound.insert_sizes(&ty.shape, self.graph.shape(operand)) {
                actions.push(Action::Define {
                    symbol: self.lowering.symbols.id(symbol),
                    value: self.lowering.formula(size),
                });
            }
        }
        (actions, bound)
    }

    fn lower_if(&mut self, branches: [&Graph; 2], operands: &[Value]) -> Result<Vec<Outcome>> {
        let (lowering, captured) = (self.lowering, &operands[1..]);
        // A size that differs between the branches, or that arises within one, gets a symbol that both define.
        let settled = |(a, b): (&Expr, &Expr)| match a == b && self.bound.lacks(a).is_none() {
            true => a.clone(),
            false => lowering.symbols.fresh_size(a.usual()).into(),
        };
        let shared = types(branches[0], branches[0].outputs()).zip(types(branches[1], branches[1].outputs()));
        let shared: Vec<_> = shared
            .map(|(a, b)| Type::new(a.dtype, a.shape.iter().zip(&b.shape).map(settled).collect::<Vec<_>>()))
            .collect();
        let buffers: Vec<_> = shared.iter().map(|ty| lowering.temporary(ty)).collect();
        let branch = |graph: &Graph| {
            let (mut actions, bound) = self.enter(graph, captured);
            let own = || types(graph, graph.outputs()).zip(&shared).zip(&buffers);
            let outputs: Vec<_> =
                own().map(|((own, ty), &buffer)| if own == ty { buffer } else { lowering.temporary(own) }).collect();
            actions.extend(Scope::new(lowering, graph, bound).lower(&self.buffers(captured)?, &outputs)?);
            for (((own, ty), &to), from) in own().zip(outputs).filter(|(((own, ty), _), _)| own != ty) {
                for (symbol, size) in self.bound.nested().insert_sizes(&ty.shape, &own.shape) {
                    actions.push(Action::Define { symbol: lowering.symbols.id(symbol), value: lowering.formula(size) });
                }
                actions.push(Action::Copy { from, to, bytes: lowering.formula(&ty.bytes()) });
            }
            Ok(in_sequence(actions))
        };
        let (then, otherwise) = (branch(branches[0])?, branch(branches[1])?);
        let (flag, read_back) = self.read_flag(self.placement(operands[0])?.buffer);
        self.actions.extend([read_back, Action::If { nonzero: flag, then, otherwise }]);
        Ok(shared.iter().zip(buffers).map(|(ty, buffer)| self.outcome(ty, buffer)).collect())
    }

    fn lower_while(&mut self, body: &Graph, rounds: Option<&Rounds>, operands: &[Value]) -> Result<Vec<Outcome>> {
        let (lowering, (initial, captured)) = (self.lowering, operands.split_at(body.outputs().len()));
        self.actions.extend(self.enter(body, operands).0);
        let carried: Vec<_> =
            types(body, body.inputs()).take(initial.len()).map(|ty| (ty, lowering.temporary(ty))).collect();
        initial.iter().zip(&carried).try_for_each(|(&value, &(_, buffer))| self.copy(value, buffer))?;
        let mut bound = self.enter(body, operands).1;
        rounds.iter().for_each(|rounds| _ = bound.insert(&rounds.index));
        let scope = Scope::new(lowering, body, bound);
        let buffer = |at: usize, ty| if scope.updates_input(at) { carried[at].1 } else { lowering.temporary(ty) };
        let next: Vec<_> = types(body, body.outputs()).enumerate().map(|(at, ty)| (ty, buffer(at, ty))).collect();
        let ids = |buffers: &[(&Type, BufferId)]| buffers.iter().map(|(_, buffer)| *buffer).collect::<Vec<_>>();
        let inputs = [ids(&carried), self.buffers(captured)?].concat();
        let mut actions = scope.lower(&inputs, &ids(&next))?;

        // The next round's sizes are all computed before any replaces the present one.
        let (mut replacements, mut outer) = (Vec::new(), self.bound.nested());
        for ((ty, _), (next, _)) in carried.iter().zip(&next) {
            for (symbol, size) in outer.insert_sizes(&ty.shape, &next.shape) {
                let held = lowering.symbols.internal("next");
                actions.push(Action::Define { symbol: held, value: lowering.formula(size) });
                replacements.push(Action::Define { symbol: lowering.symbols.id(symbol), value: read(held) });
            }
        }
        actions.extend(replacements);
        for (&(ty, to), &(_, from)) in carried.iter().zip(&next).filter(|(carried, next)| carried.1 != next.1) {
            actions.push(Action::Copy { from, to, bytes: lowering.formula(&ty.bytes()) });
        }
        let (nonzero, [first, again]) = match rounds {
            Some(rounds) => self.count(rounds),
            None => {
                let (flag, read_back) = self.read_flag(carried[0].1);
                (flag, [read_back.clone(), read_back])
            }
        };
        actions.push(again);
        self.actions.extend([first, Action::While { nonzero, body: in_sequence(actions) }]);
        Ok(carried.iter().map(|&(ty, buffer)| self.outcome(ty, buffer)).collect())
    }

    /// What is zero once all rounds are done, and the actions before the first and after each.
    fn count(&self, Rounds { index, count }: &Rounds) -> (Formula, [Action; 2]) {
        // After the last round the index is outside its range, on which an expression would rely.
        let symbol = self.lowering.symbols.id(index);
        let left =
            [&self.lowering.formula(&(count.at_least(0) * -1)).0[..], &[Token::Symbol(symbol), Token::Add]].concat();
        let next = vec![Token::Symbol(symbol), Token::Constant(1), Token::Add];
        (Formula(left), [Formula::constant(0), Formula(next)].map(|value| Action::Define { symbol, value }))
    }

    fn read_flag(&self, buffer: BufferId) -> (Formula, Action) {
        let symbol = self.lowering.symbols.internal("condition");
        (read(symbol), Action::ReadBack { symbol, buffer, dtype: DType::Bool })
    }

    fn outcome(&self, ty: &Type, buffer: BufferId) -> Outcome {
        Outcome { buffer, sizes: ty.shape.iter().map(|size| self.lowering.formula(size)).collect() }
    }
}
