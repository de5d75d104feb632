//! An anchor in the terms of a library's patterns.

use super::access::{Access, Axes};
use super::mask;
use crate::Job;
use crate::fused::Summary;
use crate::product::Product;
use graph::{Mask, Op, Value, WindowAxis};
use offload::{Operation, Window};
use tensor::{Expr, shape};

pub(super) struct Anchor {
    pub value: Value,
    pub operation: Operation,
    pub inputs: Vec<Access>,
    /// For a product of one-byte numbers that were cast to a wider type, the inputs before that cast.
    pub narrow_inputs: Option<Vec<Access>>,
    /// Its fine axes are the anchor's own.
    pub output: Axes,
    /// Names the problem where the template has no name for it.
    pub problem: String,
    pub flops: Expr,
}

impl Anchor {
    pub fn of(job: &Job) -> Option<Self> {
        let value = job.anchored()?.anchor;
        let mut anchor = match job.graph.op(value) {
            Op::MatMul => product(job, value),
            Op::Conv { window, groups } => convolution(job, value, window, *groups)?,
            Op::Attention(settings) => attention(job, value, settings)?,
            _ => return None,
        };
        if let [left, right] = &anchor.inputs[..] {
            let cast = [left, right].map(|input| input.narrowed(job, None).map(|narrow| narrow.dtype));
            let pair = left.narrowed(job, cast[1]).zip(right.narrowed(job, cast[0]));
            anchor.narrow_inputs = pair.map(|(left, right)| vec![left, right]);
        }
        anchor.problem += &format!(" {}", anchor.narrow_inputs.as_ref().unwrap_or(&anchor.inputs)[0].dtype);
        let output = anchor.output.fine();
        let is_usable =
            |input: &Access| input.is_evaluable(job) && input.axes.fine().iter().all(|size| is_filled(size, &output));
        anchor.inputs.iter().all(is_usable).then_some(anchor)
    }

    fn new(value: Value, operation: Operation, inputs: Vec<Access>, output: Axes, summary: Summary) -> Self {
        Self { value, operation, inputs, narrow_inputs: None, output, problem: summary.title, flops: summary.flops }
    }
}

/// Whether a size is above zero whenever the output has elements. Libraries disagree about sums over nothing.
fn is_filled(size: &Expr, output: &[Expr]) -> bool {
    let vanishes_too = |other: &Expr| size.as_var().is_some_and(|var| other.with(var, 0).never_exceeds(0));
    Expr::ONE.never_exceeds(size) || output.iter().any(|other| other.never_exceeds(size) || vanishes_too(other))
}

fn summary(product: &Product) -> Summary {
    Summary { title: product.title(), flops: product.flops() }
}

/// A value whose own axes are the fine ones.
fn whole(job: &Job, value: Value, axes: Axes) -> Access {
    Access::new(job, value, axes, shape::axes(job.graph.shape(value)))
}

fn product(job: &Job, value: Value) -> Anchor {
    let product = Product::of(job.graph, value);
    let (batch, rows, depth) = (&product.batch[..], &product.rows[..], &product.depth[..]);
    let columns = std::slice::from_ref(&product.columns);
    let axes = Axes::new([batch, depth, columns]).transposed();
    let at = shape::axes(&axes.fine());
    let index = product.right_index(&at[..batch.len()], &at[batch.len()..][..1], &at[batch.len() + 1]);
    let inputs =
        vec![whole(job, product.left, Axes::new([batch, rows, depth])), Access::new(job, product.right, axes, index)];
    Anchor::new(value, Operation::Product, inputs, Axes::new([batch, rows, columns]), summary(&product))
}

fn convolution(job: &Job, value: Value, window: &[WindowAxis], groups: usize) -> Option<Anchor> {
    let (graph, product) = (job.graph, Product::of(job.graph, value));
    let convert = |(axis, size): (&WindowAxis, &Expr)| {
        // A library derives the number of outputs, so none that fits within the input may be left out.
        let is_cropped = (axis.position(&axis.outputs, axis.size - 1) - size).usual() < 0;
        let before = usize::try_from(axis.before.as_const()?).ok().filter(|_| !is_cropped)?;
        Some(Window::new(axis.stride as usize, axis.dilation as usize, before))
    };
    let windows = window.iter().zip(&graph.shape(product.left)[1..]).map(convert).collect::<Option<_>>()?;
    let mut sizes = graph.shape(product.right).to_vec();
    sizes.rotate_right(1);
    let mut index = shape::axes(&sizes);
    index.rotate_left(1);
    let inputs = vec![
        whole(job, product.left, Axes::of_each(graph.shape(product.left))),
        Access::new(job, product.right, Axes::of_each(&sizes), index),
    ];
    let operation = Operation::Convolution { windows, groups };
    Some(Anchor::new(value, operation, inputs, Axes::of_each(graph.shape(value)), summary(&product)))
}

fn attention(job: &Job, value: Value, settings: &graph::Attention) -> Option<Anchor> {
    let (graph, operands) = (job.graph, job.graph.operands(value));
    let is_causal = settings.mask != Mask::None;
    if is_causal && !mask::is_causal(graph, settings.mask, operands[3]) {
        return None;
    }
    let axes = |value: Value| {
        let (outer, matrix) = graph.shape(value).split_at(graph.rank(value) - 2);
        let (batch, heads) = outer.split_at(usize::from(outer.len() > 1));
        Axes::new([batch, heads, &matrix[..1], &matrix[1..]])
    };
    let [q, k, v] = [0, 1, 2].map(|position| whole(job, operands[position], axes(operands[position])));
    let heads = q.axes.sizes()[1].as_const().unwrap_or(1);
    let mut groups = (2..=heads).rev().filter(|group| heads % group == 0);
    let shared = groups.find_map(|group| one_head_in(&k, group).zip(one_head_in(&v, group)));
    let (k, v) = shared.unwrap_or((k, v));
    let mut summary = Summary::of_attention(graph, value);
    summary.title += if is_causal { " causal" } else { "" };
    let operation = Operation::Attention { scale: settings.scale.as_f64(), is_causal };
    Some(Anchor::new(value, operation, vec![q, k, v], axes(value), summary))
}

/// The distinct heads of keys or values, if each is repeated `group` times.
fn one_head_in(access: &Access, group: i64) -> Option<Access> {
    let [batch, heads, tokens, width] = access.axes.runs() else { return None };
    let distinct = [shape::element_count(heads).floor_div(group)];
    let axes = Axes::new([batch, &distinct[..], tokens, width]);
    let at = shape::axes(&axes.fine());
    let index_of = |member: i64| -> Vec<_> {
        let head = shape::unflatten(&(&at[batch.len()] * group + member), heads);
        let index = [&at[..batch.len()], &head, &at[batch.len() + 1..]].concat();
        access.index.iter().map(|expr| expr.at(&index)).collect()
    };
    let index = index_of(0);
    (1..group).all(|member| index_of(member) == index).then_some(Access { axes, index, ..*access })
}
