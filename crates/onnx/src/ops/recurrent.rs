//! RNN, GRU and LSTM. The inputs of all steps are projected by one matrix product before the loop.

use super::activation::Activation;
use super::control::{Next, Trips, put_row, repeat};
use super::*;

pub const OPS: &[OpDef] = &[
    op("GRU", 7, |n, g| recurrent(n, g, Cell::Gru { linear_before_reset: n.attr_or("linear_before_reset", false)? })),
    op("LSTM", 7, |n, g| recurrent(n, g, Cell::Lstm { input_forget: n.attr_or("input_forget", false)? })),
    op("RNN", 7, |n, g| recurrent(n, g, Cell::Plain)),
];

#[derive(Clone, Copy)]
enum Cell {
    Plain,
    Gru { linear_before_reset: bool },
    Lstm { input_forget: bool },
}

impl Cell {
    /// The number of gates, the number of states, and the default activations.
    fn layout(self) -> (usize, usize, &'static [&'static str]) {
        match self {
            Self::Plain => (1, 1, &["Tanh"]),
            Self::Gru { .. } => (3, 1, &["Sigmoid", "Tanh"]),
            Self::Lstm { .. } => (4, 2, &["Sigmoid", "Tanh", "Tanh"]),
        }
    }
}

/// Takes the next value of the state at a position, and gives what stands for it from then on.
type Keep<'a> = &'a mut dyn FnMut(&mut Builder, usize, Value) -> Result<Value>;

/// One direction of a layer.
struct Direction<'a> {
    cell: Cell,
    activations: &'a [Activation],
    clip: Option<f64>,
}

fn recurrent(node: &Node, g: &mut Builder, cell: Cell) -> Result<Outputs> {
    let ([x, _, recurrence], (gates, state_count, defaults)) = (node.inputs()?, cell.layout());
    let backward: &[bool] = match node.choice("direction", &["forward", "reverse", "bidirectional"])? {
        "forward" => &[false],
        "reverse" => &[true],
        _ => &[false, true],
    };
    let (dtype, directions, batch_first) = (g.dtype(x), backward.len(), node.attr_or("layout", false)?);
    let swapped = |g: &mut Builder, x: Value| if batch_first { g.transpose(x, &[1, 0, 2]) } else { Ok(x) };
    let x = swapped(g, x).and_then(|x| g.widen(x))?;
    let ([steps, batch, features], [.., hidden]) = (g.dims(x)?, g.dims::<3>(recurrence)?);
    let declared = node.attr_or("hidden_size", hidden.usual())?;
    g.require_equal(&hidden, &declared.into(), || {
        format!("hidden_size is {declared}, but the weights are for {hidden}")
    })?;
    let (rows, lengths, clip) = (&hidden * gates, node.optional_input(4)?, node.optional_attr("clip")?);
    let names = node.attr_or("activations", defaults.repeat(directions))?;
    ensure(names.len() >= defaults.len() * directions, || "there are too few activations".into())?;
    let (alphas, betas) = (node.attr_or("activation_alpha", Vec::new())?, node.attr_or("activation_beta", Vec::new())?);
    let (mut alphas, mut betas) = (alphas.into_iter(), betas.into_iter());
    let activations = names.iter().map(|name| Activation::named(name, &mut alphas, &mut betas));
    let activations = activations.collect::<Result<Vec<_>>>()?;

    let mut results = vec![Vec::new(); 1 + state_count];
    for (direction, (&backward, activations)) in backward.iter().zip(activations.chunks(defaults.len())).enumerate() {
        let part = |g: &mut Builder, position: usize, shape: &[Expr]| {
            let Some(given) = node.optional_input(position)? else { return g.filled(g.dtype(x), 0, shape) };
            let given = if matches!(position, 5 | 6) { swapped(g, given)? } else { given };
            let given = g.expect_shape(given, &[&[directions.into()], shape].concat())?;
            g.pick(given, 0, direction).and_then(|part| g.cast_like(part, x))
        };
        let ordered = |g: &mut Builder, x: Value| match lengths {
            _ if !backward => Ok(x),
            Some(lengths) => index::reverse_prefixes(g, x, lengths, 1, 0),
            None => g.reverse(x, 0),
        };
        let weights = part(g, 1, &dims![rows, features]).and_then(|weights| g.transpose_matrices(weights))?;
        let [input_bias, state_bias] = part(g, 3, &[&rows * 2]).and_then(|bias| g.chunks(bias, 0))?;
        let projected = g.matmul(x, weights).and_then(|products| g.add(products, input_bias))?;
        let recurrence = part(g, 2, &dims![rows, hidden]).and_then(|weights| g.transpose_matrices(weights))?;
        let mut captured = vec![ordered(g, projected)?, recurrence, state_bias];
        captured.push(if gates == 4 { part(g, 7, &[&hidden * 3])? } else { state_bias });
        captured.extend(lengths.map(|lengths| g.reshape(lengths, &dims![batch, 1])).transpose()?);
        let states = (5..5 + state_count).map(|at| part(g, at, &dims![batch, hidden])).collect::<Result<Vec<_>>>()?;

        let layer = Direction { cell, activations, clip };
        let (all, last) = layer.run(node, g, &steps, &states, &captured)?;
        results[0].extend(node.wants_output(0).then(|| ordered(g, all)).transpose()?);
        results[1..].iter_mut().zip(last).for_each(|(result, state)| result.push(state));
    }
    let mut outputs = vec![None; results.len()];
    for (position, parts) in results.iter().enumerate().filter(|(_, parts)| !parts.is_empty()) {
        let axis = usize::from(position == 0);
        let stacked = g.stack(parts, axis)?;
        let stacked = if batch_first { g.move_axis(stacked, axis + 1, 0)? } else { stacked };
        outputs[position] = Some(g.cast(stacked, dtype)?.into());
    }
    Ok(Outputs(outputs))
}

impl Direction<'_> {
    fn activate<'a>(&self, position: usize, x: Term<'a>) -> Term<'a> {
        self.activations[position].apply(self.clip.map_or(x, |limit| x.clamp(-limit, limit)))
    }

    /// The outputs of all steps, and the last states. `captured` holds the projected inputs, the three operands of
    /// [`Self::step`] and any lengths.
    ///
    /// A step reads one row of each state's history and writes the next in place, so nothing is copied between steps.
    fn run(
        &self,
        node: &Node,
        g: &mut Builder,
        steps: &Expr,
        states: &[Value],
        captured: &[Value],
    ) -> Result<(Value, Vec<Value>)> {
        let runs_at = |g: &mut Builder, time: Value, lengths: Value| {
            formula(g, [lengths, time], |[length, time]| length.cast(DType::I64).gt(time))
        };
        let advance = |g: &mut Builder, time: Value, states: &[Value], captured: &[Value], keep: Keep| {
            let running = captured.get(4).map(|&lengths| runs_at(g, time, lengths)).transpose()?;
            let now = g.as_exprs(time).ok_or_else(|| Error::internal("the time of a step is unknown"))?.remove(0);
            let input = row(g, captured[0], &now)?;
            self.step(g, input, states, [captured[1], captured[2], captured[3]], &mut |g, position, next| {
                let next = running.map_or(Ok(next), |running| g.select(running, next, states[position]))?;
                keep(g, position, next)
            })
        };
        let (all, last) = if steps.is(1) {
            let time = g.scalar(DType::I64, 0);
            let last = advance(g, time, states, captured, &mut |_, _, next| Ok(next))?;
            (g.unsqueeze(last[0], 0)?, last)
        } else {
            let shape = [&[steps + 1], g.shape(states[0])].concat();
            let first = states.iter().map(|&state| g.broadcast(state, &shape)).collect::<Result<Vec<_>>>()?;
            let histories = repeat(node, g, Trips::Exactly(steps), &first, captured, |g, step| {
                let now = g.as_exprs(step.index).ok_or_else(|| Error::internal("a loop is not counted"))?.remove(0);
                let states = step.carried.iter().map(|&history| row(g, history, &now)).collect::<Result<Vec<_>>>()?;
                let mut carried = step.carried.clone();
                advance(g, step.index, &states, &step.captured, &mut |g, position, next| {
                    carried[position] = put_row(g, carried[position], &(&now + 1), next)?;
                    row(g, carried[position], &(&now + 1))
                })?;
                Ok(Next { carried, ..Next::default() })
            })?;
            let last = histories.iter().map(|&history| row(g, history, steps)).collect::<Result<_>>()?;
            (g.slice(histories[0], 0, &Expr::ONE, steps, 1)?, last)
        };
        let Some(&lengths) = captured.get(4) else { return Ok((all, last)) };
        let times = g.positions(steps, DType::I64).and_then(|times| g.along(times, 0, 3))?;
        let running = runs_at(g, times, lengths)?;
        Ok((formula(g, [running, all], |[running, state]| running.select(state, 0.0))?, last))
    }

    /// The next states, given this step's projected input. Each goes through `keep` before it is used.
    fn step(
        &self,
        g: &mut Builder,
        input: Value,
        states: &[Value],
        [recurrence, bias, peepholes]: [Value; 3],
        keep: Keep,
    ) -> Result<Vec<Value>> {
        let state = states[0];
        let hidden = g.sizes(state).remove(1);
        // The state's share of `count` gates, from gate `first` on.
        let share = |g: &mut Builder, state: Value, first: usize, count: usize| {
            let (start, length) = (&hidden * first, &hidden * count);
            let (weights, bias) = (g.narrow(recurrence, 1, &start, &length)?, g.narrow(bias, 0, start, length)?);
            g.matmul(state, weights).and_then(|products| g.add(products, bias))
        };
        match self.cell {
            Cell::Plain => {
                let shared = share(g, state, 0, 1)?;
                let next = formula(g, [input], |[input]| self.activate(0, input + shared))?;
                Ok(vec![keep(g, 0, next)?])
            }
            Cell::Gru { linear_before_reset } => {
                let ([update, reset, new], shared) =
                    (g.chunks(input, 1)?, share(g, state, 0, 2 + usize::from(linear_before_reset))?);
                let gate = |g: &mut Builder, own: Value, position: usize| {
                    let shared = g.narrow(shared, 1, &hidden * position, &hidden)?;
                    formula(g, [own], |[own]| self.activate(0, own + shared))
                };
                let (update, reset) = (gate(g, update, 0)?, gate(g, reset, 1)?);
                let recalled = match linear_before_reset {
                    true => g.narrow(shared, 1, &hidden * 2, &hidden).and_then(|shared| g.mul(reset, shared))?,
                    false => g.mul(reset, state).and_then(|state| share(g, state, 2, 1))?,
                };
                let next =
                    formula(g, [update, new], |[z, new]| (1.0 - z) * self.activate(1, new + recalled) + z * state)?;
                Ok(vec![keep(g, 0, next)?])
            }
            Cell::Lstm { input_forget } => {
                let has_peepholes = g.as_scalar(peepholes).is_none_or(Scalar::is_true);
                let sums = share(g, state, 0, 4).and_then(|shared| g.add(input, shared))?;
                let ([i, o, f, c], peepholes) = (g.chunks(sums, 1)?, g.chunks::<3>(peepholes, 0)?);
                let peepholes = peepholes.map(|weights| has_peepholes.then_some(weights));
                let memory = formula(g, [i, f, c, states[1]], |[i, f, c, memory]| {
                    let i = self.activate(0, peek(i, memory, peepholes[0]));
                    let f = if input_forget { 1.0 - i } else { self.activate(0, peek(f, memory, peepholes[2])) };
                    f * memory + i * self.activate(1, c)
                })?;
                let memory = keep(g, 1, memory)?;
                let next = formula(g, [o, memory], |[o, memory]| {
                    self.activate(0, peek(o, memory, peepholes[1])) * self.activations[2].apply(memory)
                })?;
                Ok(vec![keep(g, 0, next)?, memory])
            }
        }
    }
}

/// The part of `x` at a position that lies within its first axis.
fn row(g: &mut Builder, x: Value, position: &Expr) -> Result<Value> {
    let shape = g.sizes(x).split_off(1);
    g.view(x, &shape, |at| [std::slice::from_ref(position), at].concat())
}

fn peek<'a>(sum: Term<'a>, memory: Term<'a>, weights: Option<Value>) -> Term<'a> {
    weights.map_or(sum, |weights| sum + memory * weights)
}
