//! The graphs for a convolution and for attention.

use super::api::Api;
use super::graph::{Graph, Home, Pointwise, Reduction};
use crate::binding::unclaimed;
use crate::layout::{channels_second, signed, window_lists};
use offload::{Activation, Operand, Operation, Pattern, Window};
use tensor::{DType, Result};

pub fn describe(api: &'static Api, pattern: &Pattern) -> Result<Graph> {
    let mut g = Graph::new(api, pattern.output.dtype.computed_as());
    match &pattern.operation {
        Operation::Convolution { windows, .. } => convolution(&mut g, pattern, windows)?,
        &Operation::Attention { scale, is_causal } => attention(&mut g, pattern, scale as f32, is_causal)?,
        _ => return Err(unclaimed("cuDNN")),
    }
    Ok(g)
}

fn convolution(g: &mut Graph, pattern: &Pattern, windows: &[Window]) -> Result<()> {
    // It wants two axes of positions at least, so a line becomes an image of one row.
    let is_line = windows.len() == 1;
    let add = |g: &mut Graph, home, dtype, x: &Operand| {
        let [mut sizes, mut strides] = [&x.sizes, &x.strides].map(|list| channels_second(list));
        if is_line {
            strides.insert(2, strides[2] * sizes[2]);
            sizes.insert(2, 1);
        }
        g.tensor(home, dtype, &sizes, &strides)
    };
    let mut windows = window_lists(pattern, windows);
    windows.iter_mut().zip([1, 1, 0, 0]).filter(|_| is_line).for_each(|(list, neutral)| list.insert(0, neutral));

    let (output, dtype) = (&pattern.output, pattern.output.dtype);
    let mut steps = Vec::new();
    if let Some(addend) = &pattern.addend {
        steps.push((Pointwise::Add, Some(add(g, Home::Addend, dtype, addend)?)));
    }
    if let Some(bias) = &pattern.bias {
        let (ones, length) = (vec![1; output.sizes.len() - 1], bias.sizes[0]);
        let [sizes, strides] = [[ones.clone(), vec![length]].concat(), [vec![length; ones.len()], vec![1]].concat()];
        steps.push((Pointwise::Add, Some(add(g, Home::Bias, dtype, &Operand::new(dtype, sizes, strides, false))?)));
    }
    steps.extend(
        pattern.activation.map(|f| (if f == Activation::Relu { Pointwise::Relu } else { Pointwise::Gelu }, None)),
    );
    let result = |g: &mut Graph, done: usize| match done == steps.len() {
        true => add(g, Home::Output, dtype, output),
        false => add(g, Home::Virtual, DType::F32, output),
    };
    let (x, weights) =
        (add(g, Home::Input(0), dtype, &pattern.inputs[0])?, add(g, Home::Input(1), dtype, &pattern.inputs[1])?);
    let mut last = result(g, 0)?;
    g.convolve(x, weights, &windows, last)?;
    for (done, &(mode, other)) in (1..).zip(&steps) {
        let next = result(g, done)?;
        last = g.pointwise(mode, &[last].into_iter().chain(other).collect::<Vec<_>>(), next)?;
    }
    Ok(())
}

/// cuDNN knows its fused attention by just these operations, down to the logarithm that nothing reads.
fn attention(g: &mut Graph, pattern: &Pattern, scale: f32, is_causal: bool) -> Result<()> {
    use Pointwise::*;
    let given = |g: &mut Graph, home, x: &Operand| {
        let [mut sizes, mut strides] = [&x.sizes, &x.strides].map(|list| signed(list));
        if home == Home::Input(1) {
            sizes.swap(2, 3);
            strides.swap(2, 3);
        }
        g.tensor(home, x.dtype, &sizes, &strides)
    };
    let input = |g: &mut Graph, position: usize| given(g, Home::Input(position), &pattern.inputs[position]);
    let (q, k, v, output) = (input(g, 0)?, input(g, 1)?, input(g, 2)?, given(g, Home::Output, &pattern.output)?);
    let (outer, keys) = (signed(&pattern.output.sizes), pattern.inputs[1].sizes[2] as i64);
    let inner = |g: &mut Graph, dtype, width: i64| {
        let strides = [outer[1] * outer[2] * width, outer[2] * width, width, 1];
        g.tensor(Home::Virtual, dtype, &[outer[0], outer[1], outer[2], width], &strides)
    };
    let apply = |g: &mut Graph, mode, operands: &[_], dtype, width| {
        inner(g, dtype, width).and_then(|result| g.pointwise(mode, operands, result))
    };
    let reduce = |g: &mut Graph, mode, x| inner(g, DType::F32, 1).and_then(|result| g.reduce(mode, x, result));
    let number = |g: &mut Graph, value| g.tensor(Home::Number(value), DType::F32, &[1; 4], &[1; 4]);

    let products = inner(g, DType::F32, keys).and_then(|result| g.matmul(q, k, result))?;
    let scale = number(g, scale)?;
    let mut scores = apply(g, Mul, &[products, scale], DType::F32, keys)?;
    if is_causal {
        let mut index = |axis| inner(g, DType::I32, keys).and_then(|result| g.index(scores, axis, result));
        let positions = [index(2)?, index(3)?];
        let (is_seen, hidden) = (apply(g, AtLeast, &positions, DType::Bool, keys)?, number(g, f32::NEG_INFINITY)?);
        scores = apply(g, Select, &[scores, hidden, is_seen], DType::F32, keys)?;
    }
    let most = reduce(g, Reduction::Max, scores)?;
    let shifted = apply(g, Sub, &[scores, most], DType::F32, keys)?;
    let powers = apply(g, Exp, &[shifted], DType::F32, keys)?;
    let total = reduce(g, Reduction::Sum, powers)?;
    let logarithm = apply(g, Log, &[total], DType::F32, 1)?;
    apply(g, Add, &[most, logarithm], DType::F32, 1)?;
    let weights = apply(g, Div, &[powers, total], pattern.output.dtype, keys)?;
    g.matmul(weights, v, output).map(drop)
}
