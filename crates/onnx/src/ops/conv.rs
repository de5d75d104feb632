//! Convolutions.

use super::window::{self, channels_first, channels_last};
use super::*;
use graph::WindowAxis;

pub const OPS: &[OpDef] = &[
    op("Col2Im", 18, col2im).limited("The block's shape must be known at build time."),
    op("Conv", 1, |n, g| Ok(conv(n, g)?.into())).limited("The kernel's size is fixed."),
    op("ConvTranspose", 1, conv_transpose).limited("The kernel's size is fixed."),
];

pub fn conv(node: &Node, g: &mut Builder) -> Result<Value> {
    let sums = convolve(node, g, node.input(0)?, node.input(1)?)?;
    finish(g, sums, node.optional_input(2)?)
}

/// Adds the bias to a channels-last result, and puts the channels first.
pub fn finish(g: &mut Builder, sums: Value, bias: Option<Value>) -> Result<Value> {
    let biased = g.add_optional(sums, bias)?;
    channels_first(g, biased)
}

/// The shapes of an input and of weights of the same rank.
pub fn operand_shapes(g: &mut Builder, x: Value, weights: Value) -> Result<(Shape, Shape)> {
    let (sizes, filters) = (g.sizes_from_rank(x, 3)?, g.sizes(weights));
    ensure(sizes.len() == filters.len(), || "the input and the weights differ in rank".into())?;
    Ok((sizes, filters))
}

/// `x`, which must have `channels`, with those last.
fn input_with(g: &mut Builder, x: Value, channels: &Expr) -> Result<Value> {
    let sizes = g.sizes(x);
    let message = || format!("the weights take {channels} channels, but the input has {}", sizes[1]);
    let x = g.conform(x, &replaced(&sizes, 1, channels), message)?;
    channels_last(g, x)
}

/// Input `[N, C, S…]` and weights `[M, C / groups, K…]` give `[N, O…, M]`.
pub fn convolve(node: &Node, g: &mut Builder, x: Value, weights: Value) -> Result<Value> {
    let ((sizes, filters), groups) = (operand_shapes(g, x, weights)?, node.count("group", 1)?);
    let window = window::sliding(node, g, &sizes[2..], &window::kernel_of(node, &filters)?, false)?;
    g.divide(&filters[0], groups)?;
    let x = input_with(g, x, &(&filters[1] * groups))?;
    let weights = g.transpose(weights, &(2..sizes.len()).chain([1, 0]).collect::<Vec<_>>())?;
    g.conv(x, weights, window.axes, groups as usize)
}

/// For each axis, the window that a transposed convolution undoes, with `outputs` as the size of the result.
fn transposed_window(node: &Node, g: &mut Builder, sizes: &[Expr], kernel: &[i64]) -> Result<Vec<WindowAxis>> {
    let (mut window, mode) = (window::declared(node, kernel)?, window::auto_pad(node)?);
    let extra = node.list("output_padding", kernel.len(), 0)?;
    let wanted = node.optional_attr::<Vec<i64>>("output_shape")?.filter(|wanted| !wanted.is_empty());
    ensure(wanted.as_ref().is_none_or(|wanted| wanted.len() >= kernel.len()), || "output_shape is too short".into())?;
    for (at, axis) in window.axes.iter_mut().enumerate() {
        let full = (&sizes[at] - 1) * axis.stride + axis.span() + extra[at];
        let chosen = match &wanted {
            Some(wanted) => Some(Expr::from(wanted[wanted.len() - kernel.len() + at])),
            None => mode.starts_with("SAME").then(|| &sizes[at] * axis.stride),
        };
        (axis.before, axis.outputs) = match chosen {
            Some(size) => {
                let total = (full - &size).at_least(0);
                (if mode == "SAME_UPPER" { total.floor_div(2) } else { total.ceil_div(2) }, size)
            }
            None if mode == "VALID" => (Expr::ZERO, full),
            None => (axis.before.clone(), full - &axis.before - &window.after[at]),
        };
        g.require(axis.outputs.clone(), || "the pads are larger than the result".into())?;
    }
    Ok(window.axes)
}

fn conv_transpose(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let [x, weights] = node.inputs()?;
    let ((sizes, filters), groups) = (operand_shapes(g, x, weights)?, node.count("group", 1)?);
    let axes = transposed_window(node, g, &sizes[2..], &window::kernel_of(node, &filters)?)?;
    g.divide(&filters[0], groups)?;
    let x = input_with(g, x, &filters[0])?;
    let result = g.conv_transposed(x, weights, &axes, groups as usize)?;
    Ok(finish(g, result, node.optional_input(2)?)?.into())
}

/// Adds each block to its place in the padded image, and cuts the padding off.
fn col2im(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let [x, image, block] = node.inputs()?;
    let (image, block) = (node.exprs(g, image, Sign::Size)?, node.integers(g, block, "the shape of a block")?);
    ensure(image.len() == block.len() && block.iter().all(|size| (1..1 << 31).contains(size)), || {
        format!("{block:?} is not the shape of a block of the image")
    })?;
    let (window, [batch, depth, _]) = (window::sliding(node, g, &image, &block, false)?, g.dims(x)?);
    let (rank, block): (_, Shape) = (block.len(), block.into_iter().map(Expr::from).collect());
    let leading = [batch, g.divide(&depth, shape::element_count(&block))?];
    let places = window.axes.iter().map(|axis| axis.outputs.clone());
    let blocks = g.reshape(x, &leading.iter().chain(&block).cloned().chain(places).collect::<Shape>())?;
    let padded = (0..rank).map(|at| &window.axes[at].before + &image[at] + &window.after[at]);
    let canvas = g.filled(g.dtype(x), 0, &leading.into_iter().chain(padded).collect::<Shape>())?;
    let mut result = g.scatter(canvas, blocks, &[], Some(Reduction::Sum), |at| {
        let place = |(k, axis): (usize, &WindowAxis)| axis.position(&at[2 + rank + k], &at[2 + k]) + &axis.before;
        computed(&at[..2].iter().cloned().chain(window.axes.iter().enumerate().map(place)).collect::<Vec<_>>())
    })?;
    for (at, axis) in window.axes.iter().enumerate() {
        result = g.narrow(result, 2 + at, &axis.before, &image[at])?;
    }
    Ok(result.into())
}
