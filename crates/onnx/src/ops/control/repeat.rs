//! Loops over tensors: the one form that Loop, Scan, the recurrent operators and the iterative algorithms share.

use super::subgraph::Subgraph;
use crate::ops::*;
use graph::{Rounds, Type};

#[derive(Clone, Copy)]
pub enum Trips<'a> {
    Exactly(&'a Expr),
    /// While the boolean scalar, and then what each step gives as `proceed`, holds, up to an `i64` scalar.
    While(Value, Value),
}

pub struct Step {
    /// An `i64` scalar that counts from 0.
    pub index: Value,
    pub carried: Vec<Value>,
    pub captured: Vec<Value>,
}

impl Step {
    /// The first `N` captured values.
    pub fn captured<const N: usize>(&self) -> Result<[Value; N]> {
        self.captured.first_chunk().copied().ok_or_else(|| Error::internal("a loop captured too few values"))
    }
}

#[derive(Default)]
pub struct Next {
    pub proceed: Option<Value>,
    pub carried: Vec<Value>,
    /// Stacked over the steps, along a new first axis.
    pub emitted: Vec<Value>,
}

/// The last carried values, then the stacks of emitted ones. `body` may be built several times.
pub fn repeat(
    node: &Node,
    g: &mut Builder,
    trips: Trips,
    carried: &[Value],
    captured: &[Value],
    body: impl Fn(&mut Builder, Step) -> Result<Next>,
) -> Result<Vec<Value>> {
    let index = g.scalar(DType::I64, 0);
    let (counter, counters) = match trips {
        Trips::Exactly(count) if count.is(1) => {
            let next = body(g, Step { index, carried: carried.to_vec(), captured: captured.to_vec() })?;
            let stacks = next.emitted.iter().map(|&emitted| g.unsqueeze(emitted, 0));
            return next.carried.iter().copied().map(Ok).chain(stacks).collect();
        }
        Trips::Exactly(count) => {
            (Counter::OnHost(Rounds { index: node.round_index(count), count: count.clone() }), vec![])
        }
        Trips::While(condition, limit) => {
            (Counter::Carried { limit }, vec![formula(g, [limit], |[limit]| limit.gt(0) & condition)?, index])
        }
    };
    let slot = |&value: &Value| Slot { first: value, ty: g.ty(value).clone() };
    let slots = counters.iter().chain(carried).map(slot).collect();
    let mut plan =
        Loop { node, slots, carried: counters.len()..counters.len() + carried.len(), counter, captured, body: &body };

    // The body is built until the carried shapes allow for what it makes of them, which shows what it emits.
    let (trial, emitted) = loop {
        let (trial, _, next) = plan.build(g)?;
        if !plan.generalize(&trial, &next.carried)? {
            break (trial, next.emitted);
        }
    };
    for ty in emitted.iter().map(|&value| trial.g.ty(value)) {
        let length = match trips {
            Trips::Exactly(count) if ty.shape.iter().all(|size| trial.is_outer(size)) => Some(count.clone()),
            _ => None,
        };
        let sizes = [length].into_iter().chain(ty.shape.iter().map(|size| trial.is_outer(size).then(|| size.clone())));
        let (first, shape): (Shape, Shape) =
            sizes.map(|size| size.map_or_else(|| (Expr::ZERO, node.any_size(16)), |size| (size.clone(), size))).unzip();
        plan.slots.push(Slot { first: g.filled(ty.dtype, 0, &first)?, ty: Type::new(ty.dtype, shape) });
    }
    if plan.slots.is_empty() { Ok(Vec::new()) } else { plan.finish(g) }
}

enum Counter {
    OnHost(Rounds),
    /// The first two slots are the condition and the index.
    Carried {
        limit: Value,
    },
}

/// `stack` with `row` at a position that lies within its first axis.
pub fn put_row(g: &mut Builder, stack: Value, position: &Expr, row: Value) -> Result<Value> {
    g.scatter(stack, row, &[], None, |at| computed(&[std::slice::from_ref(position), at].concat()))
}

/// A value that goes from step to step.
struct Slot {
    first: Value,
    /// A size that changes is a symbol, which differs from that of `first`.
    ty: Type,
}

struct Loop<'a, 'm> {
    node: &'a Node<'a, 'm>,
    /// The counter's, the carried values and the stacks.
    slots: Vec<Slot>,
    /// The slots of the carried values.
    carried: std::ops::Range<usize>,
    counter: Counter,
    captured: &'a [Value],
    body: &'a dyn Fn(&mut Builder, Step) -> Result<Next>,
}

impl Loop<'_, '_> {
    /// The body, its slots' inputs, and what it gives, with any carried counter first.
    fn build(&self, outer: &Builder) -> Result<(Subgraph, Vec<Value>, Next)> {
        let mut inner = Subgraph::new(self.node);
        let inputs: Vec<_> = self.slots.iter().map(|slot| inner.input(outer, slot.first, slot.ty.clone())).collect();
        let (index, limit) = match &self.counter {
            Counter::OnHost(rounds) => {
                inner.knows(&rounds.count);
                (inner.g.size_value(&(&rounds.index).into(), DType::I64)?, None)
            }
            Counter::Carried { limit } => (inputs[1], Some(inner.capture(outer, *limit)?)),
        };
        let captured = inner.capture_each(outer, self.captured)?;
        inner.g.set_source(self.node.proto.label());
        let step = Step { index, carried: inputs[self.carried.clone()].to_vec(), captured };
        let mut next = (self.body)(&mut inner.g, step).map_err(|error| inner.translate(self.node, outer, error))?;
        if let Some(limit) = limit {
            let counters = formulas(&mut inner.g, [index], |[index]| {
                let more = (index + 1).lt(limit);
                [next.proceed.map_or(more, |proceed| more & proceed), index + 1]
            })?;
            next.carried.splice(..0, counters);
        }
        Ok((inner, inputs, next))
    }

    /// Makes a symbol of each size that the body changes, and says whether there was one.
    fn generalize(&mut self, trial: &Subgraph, carried: &[Value]) -> Result<bool> {
        let mut changed = false;
        for (slot, next) in self.slots.iter_mut().zip(carried.iter().map(|&value| trial.g.ty(value))) {
            if !slot.ty.is_like(next) {
                return Err(Error::unsupported(format!("a step turns the carried {} into {next}", slot.ty))
                    .help("keep the type and the rank of what a loop carries"));
            }
            for (size, next) in slot.ty.shape.iter_mut().zip(&next.shape) {
                if size != next && trial.is_outer(size) {
                    *size = self.node.any_size(size.usual().max(next.usual()));
                    changed = true;
                }
            }
        }
        Ok(changed)
    }

    fn finish(self, outer: &mut Builder) -> Result<Vec<Value>> {
        let (mut inner, inputs, mut next) = self.build(outer)?;
        let rounds = if let Counter::OnHost(rounds) = self.counter { Some(rounds) } else { None };
        for (&stack, &emitted) in inputs[self.carried.end..].iter().zip(&next.emitted) {
            let length = inner.g.shape(stack)[0].clone();
            let (allocated, g) = (rounds.as_ref().filter(|_| inner.is_outer(&length)), &mut inner.g);
            next.carried.push(if let Some(Rounds { index, .. }) = allocated {
                let shape = g.sizes(stack).split_off(1);
                let emitted = g.expect_shape(emitted, &shape)?;
                put_row(g, stack, &index.into(), emitted)?
            } else {
                let row = g.unsqueeze(emitted, 0)?;
                let earlier = g.reshape(stack, &replaced(g.shape(row), 0, length))?;
                g.concat(&[earlier, row], 0)?
            });
        }
        let result = |slot: &Slot| {
            let size = |size: &Expr| if inner.is_outer(size) { size.clone() } else { self.node.any_size(size.usual()) };
            Type::new(slot.ty.dtype, slot.ty.shape.iter().map(size).collect::<Shape>())
        };
        let results = self.slots.iter().map(result).collect();
        next.carried.iter().enumerate().for_each(|(position, &value)| inner.g.output(&position.to_string(), value));
        Ok(outer.repeat(inner.g.finish(), rounds, &inner.operands, results)?.split_off(self.carried.start))
    }
}
