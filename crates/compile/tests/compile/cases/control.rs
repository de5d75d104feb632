//! Branches, loops, and sizes that data decides.

use super::Closeness;
use super::draft::{Draft, Fill};
use graph::{Binary, Builder, Compare, Coordinate, Graph, Reduction, Rounds, Type, Unary, Value};
use tensor::{DType, Expr, Result, Var};

pub fn control(d: &mut Draft) -> Result<()> {
    let shape = [d.size_between(1, 9), d.count(40).into()];
    let x = d.operand(d.float, &shape)?;
    let results = d.pick(&[branch, recurrence, growing_loop, prefix, recurrence_in_rounds])(d, x)?;
    for y in results {
        let y = if d.rng.bool() { d.g.unary(Unary::Neg, y)? } else { y };
        d.output(y, Closeness::Overall(6.0));
    }
    Ok(())
}

fn subgraph(inputs: &[Type], body: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>>) -> Result<Graph> {
    let mut g = Builder::new();
    let inputs: Vec<_> = inputs.iter().enumerate().map(|(at, ty)| g.input(&format!("in{at}"), ty.clone())).collect();
    body(&mut g, &inputs)?.into_iter().for_each(|value| g.output("", value));
    Ok(g.finish())
}

/// `ty` with a number of rows that is not known before the run.
fn with_new_rows(d: &Draft, ty: &Type, role: &str) -> Type {
    let rows = Var::size(&format!("{role}{}", d.g.inputs().len()), ty.shape[0].usual());
    Type::new(ty.dtype, [rows.into(), ty.shape[1].clone()])
}

/// From 0 to 3.
fn small_count(d: &mut Draft) -> Result<Value> {
    let count = d.input(DType::I64, &[], Fill::Within(3.0));
    d.g.unary(Unary::Abs, count)
}

fn branch(d: &mut Draft, x: Value) -> Result<Vec<Value>> {
    let (ty, condition) = (d.g.ty(x).clone(), d.input(DType::Bool, &[], Fill::Within(1.0)));
    let types = std::slice::from_ref(&ty);
    let then = subgraph(types, |g, x| Ok(vec![g.softmax(x[0])?, g.concat(&[x[0], x[0]], 0)?]))?;
    let otherwise = subgraph(types, |g, x| Ok(vec![x[0], g.reduce(Reduction::Max, x[0], &[0])?]))?;
    let results = vec![ty.clone(), with_new_rows(d, &ty, "chosen")];
    d.g.branch(condition, [then, otherwise], &[x], results)
}

/// Runs `step(g, remaining, carried and captured)` a few times.
fn counted_loop(
    d: &mut Draft,
    operands: &[Value],
    [inputs, results]: [&[Type]; 2],
    step: impl FnOnce(&mut Builder, Value, &[Value]) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    let (count, zero) = (small_count(d)?, d.g.scalar(DType::I64, 0));
    let counters = [d.g.compare(Compare::Lt, zero, count)?, count];
    let counter_types = counters.map(|value| d.g.ty(value).clone());
    let body = subgraph(&[&counter_types, inputs].concat(), |g, values| {
        let (remaining, zero) = (g.binary_with(Binary::Sub, values[1], 1)?, g.scalar(DType::I64, 0));
        Ok([vec![g.compare(Compare::Lt, zero, remaining)?, remaining], step(g, remaining, &values[2..])?].concat())
    })?;
    Ok(d.g.repeat(body, None, &[&counters, operands].concat(), [&counter_types, results].concat())?.split_off(2))
}

/// A recurrent layer that writes each state into a history, which is also used after the loop as it was before.
fn recurrence(d: &mut Draft, x: Value) -> Result<Vec<Value>> {
    let shape = d.g.shape(x).to_vec();
    let weights = d.weights(d.float, &[shape[1].clone(), shape[1].clone()], shape[1].usual());
    let history = d.operand(d.float, &[&[3.into()], &shape[..]].concat())?;
    let types = [x, history, weights].map(|value| d.g.ty(value).clone());
    let reads_history = d.rng.bool();
    let mut results = counted_loop(d, &[x, history, weights], [&types, &types[..2]], |g, step, values| {
        let mut state = g.matmul(values[0], values[2])?;
        state = g.unary(Unary::Tanh, state)?;
        let computed = |at: &[Expr]| at.iter().cloned().map(Coordinate::Computed).collect::<Vec<_>>();
        let written =
            g.scatter(values[1], state, &[step], None, |at| [vec![Coordinate::Loaded], computed(at)].concat())?;
        if reads_history {
            let greatest = g.reduce(Reduction::Max, values[1], &[0])?;
            state = g.reshape(greatest, &shape)?;
        }
        Ok(vec![state, written])
    })?;
    results.push(history);
    Ok(results)
}

/// The host counts the rounds, and each reads a row of the history and writes the next.
fn recurrence_in_rounds(d: &mut Draft, x: Value) -> Result<Vec<Value>> {
    let (shape, count) = (d.g.shape(x).to_vec(), d.size(4));
    let weights = d.weights(d.float, &[shape[1].clone(), shape[1].clone()], shape[1].usual());
    let inputs = d.input(d.float, &[std::slice::from_ref(&count), &shape].concat(), Fill::Within(1.0));
    let history = d.g.broadcast(x, &[&[&count + 1], &shape[..]].concat())?;
    let types = [history, inputs, weights].map(|value| d.g.ty(value).clone());
    let (index, overwrites) = (Var::size(&format!("round{}", d.g.inputs().len()), 1), d.one_in(3));
    let body = subgraph(&types, |g, values| {
        let at_row = |row: Expr| move |at: &[Expr]| [&[row], at].concat();
        let [state, input] = [0, 1].map(|at| g.view(values[at], &shape, at_row((&index).into())));
        let (state, input) = (state?, input?);
        let sums = g.matmul(state, values[2]).and_then(|products| g.add(products, input))?;
        let next = g.unary(Unary::Tanh, sums).and_then(|change| g.sub(change, state))?;
        let row = if overwrites { Expr::from(&index) } else { Expr::from(&index) + 1 };
        let target = |at: &[Expr]| at_row(row)(at).into_iter().map(Coordinate::Computed).collect();
        Ok(vec![g.scatter(values[0], next, &[], None, target)?])
    })?;
    d.g.repeat(body, Some(Rounds { index, count }), &[history, inputs, weights], types[..1].to_vec())
}

fn growing_loop(d: &mut Draft, x: Value) -> Result<Vec<Value>> {
    let ty = d.g.ty(x).clone();
    let (inputs, results) = ([with_new_rows(d, &ty, "so_far"), ty.clone()], [with_new_rows(d, &ty, "grown")]);
    counted_loop(d, &[x, x], [&inputs, &results], |g, _, values| {
        let earlier = g.unary(Unary::Tanh, values[0])?;
        Ok(vec![g.concat(&[earlier, values[1]], 0)?])
    })
}

fn prefix(d: &mut Draft, x: Value) -> Result<Vec<Value>> {
    let count = small_count(d)?;
    let count = d.g.bind(count, Var::size(&format!("kept{}", d.g.inputs().len()), 2))?;
    let count = count.at_most(&d.g.shape(x)[0]);
    let rows = d.g.slice(x, 0, &Expr::ZERO, &count, 1)?;
    Ok(vec![d.g.softmax(rows)?, d.g.reduce(Reduction::Sum, rows, &[0])?])
}
