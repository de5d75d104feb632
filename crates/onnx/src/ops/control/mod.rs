//! If, Loop and Scan.

mod branch;
mod carry;
mod closure;
mod repeat;
mod subgraph;

pub use carry::{Round, repeat_items};
pub use closure::Closure;
pub use repeat::{Next, Trips, put_row, repeat};

use super::*;
use crate::file::proto::GraphProto;
use crate::limits;
use tensor::ErrorKind;

pub const OPS: &[OpDef] = &[
    op("If", 1, branch::import).limited("Branches of different ranks need a condition that is known at build time."),
    op("Loop", 1, loop_node).limited("A loop that changes a rank needs a number of steps that is known at build time."),
    op("Scan", 8, scan).limited("No `sequence_lens`."),
];

fn tensors(items: &[Item]) -> Result<Vec<Value>> {
    items.iter().map(Item::tensor).collect()
}

fn items(values: &[Value]) -> Vec<Item> {
    values.iter().copied().map(Item::Tensor).collect()
}

/// A Loop node with its inputs read.
struct LoopNode<'a, 'm> {
    node: &'a Node<'a, 'm>,
    body: &'m GraphProto,
    closure: Closure<'m>,
    limit: Value,
    /// Without one, the condition that the body gives is ignored.
    condition: Option<Value>,
    carried: Vec<Item>,
}

/// A loop over sequences with at most this many steps is unrolled, which keeps the elements' shapes known.
const FEW_STEPS: i64 = 64;

/// A loop stays a loop, unless a step's index or values decide a rank. It is then unrolled.
fn loop_node(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (body, carried): (&GraphProto, _) = (node.attr("body")?, node.items_from(2)?);
    ensure(body.output.len() > carried.len(), || "the body gives fewer values than the loop carries".into())?;
    let [limit, condition] = [0, 1].map(|at| node.optional_input(at)?.map(|x| g.reshape(x, &[])).transpose());
    let (limit, condition) = (limit?, condition?);
    ensure(limit.or(condition).is_some(), || "with no trip count and no condition, the loop never ends".into())?;
    let limit = limit.unwrap_or_else(|| g.scalar(DType::I64, i64::MAX));
    let spec = LoopNode { node, body, closure: Closure::of(node, &[body])?, limit, condition, carried };
    let is_short = g.as_scalar(limit).is_some_and(|limit| limit.as_i64() <= FEW_STEPS);
    let mut items = spec.carried.iter().chain(spec.closure.items());
    if is_short
        && items.any(|item| matches!(item, Item::Sequence(_)))
        && let Ok(results) = spec.unrolled(g)
    {
        return Ok(results);
    }
    match spec.rolled(g) {
        Err(error) if error.kind() == ErrorKind::Unsupported => spec.unrolled(g).map_err(|unrolled| {
            if error.code().is_none() && unrolled.code() == Some(code::NEEDS_CONSTANT) {
                error.help(unrolled.remedy().unwrap_or_default()).coded(code::NEEDS_CONSTANT)
            } else {
                error
            }
        }),
        result => result,
    }
}

impl LoopNode<'_, '_> {
    /// The condition, and the carried and emitted items, after one step.
    fn step(
        &self,
        g: &mut Builder,
        index: Value,
        carried: Vec<Item>,
        captured: &[Value],
    ) -> Result<(Value, Vec<Item>)> {
        let arguments = [items(&[index, g.scalar(DType::Bool, true)]), carried].concat();
        let mut results = self.closure.call(self.node, g, self.body, captured, arguments)?;
        Ok((g.reshape(results.remove(0).tensor()?, &[])?, results))
    }

    fn rolled(&self, g: &mut Builder) -> Result<Outputs> {
        let is_true = |g: &Builder, x: Value| g.as_scalar(x).is_some_and(Scalar::is_true);
        let (carried, captured) = (&self.carried, self.closure.values());
        let may_stop_early = std::cell::Cell::new(false);
        let body = |g: &mut Builder, index: Value, before: Vec<Item>, captured: &[Value]| {
            let (proceed, mut after) = self.step(g, index, before, captured)?;
            let proceed = self.condition.map(|_| proceed);
            may_stop_early.set(proceed.is_some_and(|proceed| !is_true(g, proceed)));
            Ok(Round { proceed, emitted: tensors(&after.split_off(carried.len()))?, carried: after })
        };
        let condition = self.condition.unwrap_or_else(|| g.scalar(DType::Bool, true));
        let results = repeat_items(self.node, g, Trips::While(condition, self.limit), carried, &captured, body)?;
        // With a known number of steps the host counts them, and the stacks are filled in place.
        let count = g.as_exprs(self.limit).filter(|count| count[0].usual() <= tensor::expr::MAX_SIZE);
        match count.filter(|_| is_true(g, condition) && !may_stop_early.get()) {
            Some(count) => repeat_items(self.node, g, Trips::Exactly(&count[0].at_least(0)), carried, &captured, body),
            None => Ok(results),
        }
        .map(Outputs::from_iter)
    }

    fn unrolled(&self, g: &mut Builder) -> Result<Outputs> {
        let what = "the number of steps of a loop that changes ranks";
        let (limit, mut condition) = (self.node.number(g, self.limit, what)?.as_i64(), self.condition);
        let (mut carried, captured) = (self.carried.clone(), self.closure.values());
        let mut stacks = vec![Vec::new(); self.body.output.len() - 1 - carried.len()];
        for index in 0..limit {
            if condition.map(|x| self.node.number(g, x, what)).transpose()?.is_some_and(|x| !x.is_true()) {
                break;
            }
            limits::enforce(index as usize + 1, limits::UNROLLED, "steps of an unrolled loop")?;
            let (index, proceed) = (g.scalar(DType::I64, index), &mut condition);
            let (next, results) = self.step(g, index, carried, &captured)?;
            (*proceed, carried) = (proceed.map(|_| next), results);
            for (stack, emitted) in stacks.iter_mut().zip(carried.split_off(self.carried.len())) {
                stack.push(emitted.tensor()?);
            }
        }
        for stack in stacks {
            carried.push(g.stack(&stack, 0)?.into());
        }
        Ok(carried.into_iter().collect())
    }
}

fn scan(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let body: &GraphProto = node.attr("body")?;
    let (inputs, count) =
        (tensors(&node.items_from(usize::from(node.opset < 9))?)?, node.count("num_scan_inputs", None)?);
    let states = inputs.len().checked_sub(count as usize).filter(|&states| states <= body.output.len());
    let states = states.ok_or_else(|| Error::invalid("num_scan_inputs does not fit the inputs and the body"))?;
    let closure = Closure::of(node, &[body])?;
    if node.opset >= 9 {
        return scan_one(node, g, &closure, &closure.values(), &inputs, states).map(Outputs::from_iter);
    }
    // Opset 8 has a batch axis before all others.
    let batch = g.sizes_from_rank(inputs[0], 1)?.remove(0);
    inputs.iter().try_for_each(|&input| g.sizes_from_rank(input, 1).map(drop))?;
    let captured = [&inputs[..], &closure.values()].concat();
    let results = repeat(node, g, Trips::Exactly(&batch), &[], &captured, |g, step| {
        let (inputs, captured) = step.captured.split_at(inputs.len());
        let inputs = inputs.iter().map(|&input| g.take(input, 0, step.index)).collect::<Result<Vec<_>>>()?;
        Ok(Next { emitted: scan_one(node, g, &closure, captured, &inputs, states)?, ..Next::default() })
    })?;
    Ok(results.into_iter().collect())
}

fn scan_one<'m>(
    node: &Node<'_, 'm>,
    g: &mut Builder,
    closure: &Closure<'m>,
    captured: &[Value],
    inputs: &[Value],
    states: usize,
) -> Result<Vec<Value>> {
    let entry = |name: &str, at: usize| node.attr_or(name, Vec::<i64>::new()).map(|list| *list.get(at).unwrap_or(&0));
    let (body, mut sequences, mut steps) = (node.attr("body")?, Vec::new(), None);
    for (at, &input) in inputs[states..].iter().enumerate() {
        let sequence = g.move_axis(input, axis(entry("scan_input_axes", at)?, g.rank(input))?, 0)?;
        let steps = steps.get_or_insert_with(|| g.sizes(sequence).remove(0));
        let sequence = g.expect_shape(sequence, &replaced(g.shape(sequence), 0, &*steps))?;
        let backward = entry(if node.opset < 9 { "directions" } else { "scan_input_directions" }, at)? != 0;
        sequences.push(if backward { g.reverse(sequence, 0)? } else { sequence });
    }
    let (steps, captured) = (steps.unwrap_or(Expr::ZERO), [&sequences, captured].concat());
    let mut results = repeat(node, g, Trips::Exactly(&steps), &inputs[..states], &captured, |g, step| {
        let (mut arguments, (sequences, captured)) = (step.carried, step.captured.split_at(sequences.len()));
        for &sequence in sequences {
            arguments.push(g.take(sequence, 0, step.index)?);
        }
        let mut carried = tensors(&closure.call(node, g, body, captured, items(&arguments))?)?;
        Ok(Next { proceed: None, emitted: carried.split_off(states), carried })
    })?;
    ["scan_output_axes", "scan_output_directions"].into_iter().for_each(|name| node.ignore(name));
    for (at, stack) in results[states..].iter_mut().enumerate() {
        if entry("scan_output_directions", at)? != 0 {
            *stack = g.reverse(*stack, 0)?;
        }
        *stack = g.move_axis(*stack, 0, axis(entry("scan_output_axes", at)?, g.rank(*stack))?)?;
    }
    Ok(results)
}
