//! A padded copy of the input lines that a block of a convolution reads.
//!
//! A line is one position along the first spatial axis. Lines are numbered through the whole batch.

use super::left::Block;
use super::words::load_left;
use crate::cpu::tile::{MAX_UNROLLED_DEPTH, UNROLL};
use crate::cpu::{Core, with_last};
use crate::product::Product;
use graph::WindowAxis;
use kernel::{Array, Lanes, Ty, Val};
use tensor::{Expr, shape};

pub(super) struct Halo<'a> {
    core: &'a Core<'a>,
    product: &'a Product<'a>,
    window: &'a [WindowAxis],
    first_channel: Expr,
    pub array: Array,
    /// The input's axes within a line, outermost first.
    axes: Vec<LineAxis>,
    /// Whether vectors run along the input's planes although the copy has its channels last.
    reads_planes: bool,
    first_line: Expr,
    end_line: Expr,
}

struct LineAxis {
    /// Which axis of the input.
    input: usize,
    length: Expr,
    before: Expr,
    size: Expr,
}

fn padded_length(axis: &WindowAxis) -> Expr {
    ((&axis.outputs - 1) * axis.stride + axis.span()).at_least(0)
}

impl<'a> Halo<'a> {
    pub fn new(
        core: &'a Core<'a>,
        product: &'a Product<'a>,
        window: &'a [WindowAxis],
        batch: &[Expr],
        block: &Block,
    ) -> Self {
        let (k, input, top) = (core.k, core.graph.shape(product.left), &window[0]);
        let spatial = |(at, axis): (usize, &WindowAxis)| LineAxis {
            input: at + 1,
            length: padded_length(axis),
            before: axis.before.clone(),
            size: input[at + 1].clone(),
        };
        let mut axes: Vec<_> = window.iter().enumerate().skip(1).map(spatial).collect();
        let channels = product.channels().clone();
        let has_planes = Self::has_planes(core, product, window);
        let (at, reads_planes) = match block.line {
            None if has_planes => (axes.len() - 1, false),
            _ => (axes.len(), has_planes && channels.as_const().is_some()),
        };
        axes.insert(
            at,
            LineAxis { input: window.len() + 1, length: channels.clone(), before: Expr::ZERO, size: channels },
        );

        let more_outputs = (&block.most_rows - 1).ceil_div(shape::element_count(&product.rows[2..]));
        let more_images = more_outputs.ceil_div(&top.outputs).at_most(&product.rows[0] - 1);
        let most_lines = more_outputs * top.stride + top.span() + more_images * (top.span() - top.stride).max(0);
        let line_length = axes.iter().fold(Expr::ONE, |length, axis| length * &axis.length);
        let array = k.scratch(product.dtype.computed_as(), most_lines.at_least(0) * line_length);
        let line = |row: &Expr| k.keep_index(Self::top_line(product, top, row));
        let (first_line, end_line) =
            (line(&block.first), line(&k.keep_within(&block.end - 1, &product.row_count())) + top.span());
        Self {
            core,
            product,
            window,
            first_channel: &batch[0] * product.channels(),
            array,
            axes,
            reads_planes,
            first_line,
            end_line,
        }
    }

    /// An image with a few planar channels is copied plane by plane, which needs no transposition.
    fn has_planes(core: &Core, product: &Product, window: &[WindowAxis]) -> bool {
        let steps = product.channels() * window[window.len() - 1].size;
        let lanes = Lanes::new(core.k, 2);
        let channels = with_last(&vec![Expr::ZERO; window.len() + 1], &(&lanes.var).into());
        window.len() > 1
            && steps.never_exceeds(MAX_UNROLLED_DEPTH)
            && (product.channels().is(1)
                || core.site.count_scattered(|probe| drop(probe.load(product.left, &channels, &lanes))) > 0)
            && (product.channels().never_exceeds(UNROLL) || !product.channels().is_multiple_of(UNROLL))
    }

    fn top_line(product: &Product, top: &WindowAxis, row: &Expr) -> Expr {
        let index = shape::unflatten(row, &product.rows);
        &index[0] * padded_length(top) + &index[1] * top.stride
    }

    fn strides(&self) -> Vec<Expr> {
        let lengths = self.axes.iter().map(|axis| axis.length.clone());
        shape::strides(&[Expr::ONE].into_iter().chain(lengths).collect::<Vec<_>>())
    }

    pub fn address(&self, row: &Expr, depth: &[Expr]) -> Expr {
        let (index, top) = (shape::unflatten(row, &self.product.rows), &self.window[0]);
        let line = Self::top_line(self.product, top, row) + &depth[0] * top.dilation - &self.first_line;
        let within = self.axes.iter().map(|axis| match self.window.get(axis.input - 1) {
            Some(window) => window.position(&index[axis.input], &depth[axis.input - 1]) + &axis.before,
            None => depth[axis.input - 1].clone(),
        });
        shape::offset(&[line].into_iter().chain(within).collect::<Vec<_>>(), &self.strides())
    }

    pub fn fill(&self) {
        let (k, top, input) = (self.core.k, &self.window[0], self.core.graph.shape(self.product.left));
        let strides = self.strides();
        k.range(&self.first_line, &self.end_line, |line| {
            let (image, y) = (line.floor_div(padded_length(top)), line.modulo(padded_length(top)) - &top.before);
            let start = k.keep_index((&line - &self.first_line) * &strides[0]);
            let copy = || {
                let mut index = vec![Expr::ZERO; input.len()];
                (index[0], index[1]) = (k.keep_within(image, &input[0]), k.keep_within(y.clone(), &input[1]));
                self.fill_axis(0, index, &start);
            };
            k.branch(Val::index_within(&y, &input[1]), copy, || self.zero(&start, &strides[0]));
        });
    }

    fn fill_axis(&self, depth: usize, mut index: Vec<Expr>, start: &Expr) {
        let (core, axis, stride) = (self.core, &self.axes[depth], &self.strides()[depth + 1]);
        let first = axis.before.at_least(0).at_most(&axis.length);
        let end = (&axis.before + &axis.size).at_most(&axis.length).at_least(&first);
        self.zero(start, &(&first * stride));
        self.zero(&(start + &end * stride), &((&axis.length - &end) * stride));
        let origin = if axis.input == index.len() - 1 { self.first_channel.clone() } else { &first - &axis.before };
        if depth + 2 == self.axes.len() && self.reads_planes {
            let last = index.len() - 1;
            return core.for_vectors(self.product.dtype, &(end - &first), |lanes, at| {
                index[axis.input] = origin + at;
                for channel in 0..stride.usual() {
                    index[last] = &self.first_channel + channel;
                    let loaded = load_left(core, self.product, &index, lanes);
                    lanes.store(core.k, self.array, &(start + (at + &first) * stride + channel), loaded);
                }
            });
        }
        if depth + 1 < self.axes.len() {
            return core.k.repeat(&end - &first, |at| {
                index[axis.input] = origin + &at;
                self.fill_axis(depth + 1, index, &(start + (at + first) * stride));
            });
        }
        core.for_vectors(self.product.dtype, &(end - &first), |lanes, at| {
            index[axis.input] = origin + at;
            lanes.store(core.k, self.array, &(start + at + first), load_left(core, self.product, &index, lanes));
        });
    }

    fn zero(&self, start: &Expr, length: &Expr) {
        self.core.for_vectors(self.array.dtype, length, |lanes, at| {
            lanes.store(self.core.k, self.array, &(start + at), Val::constant(Ty::new(self.array.dtype, 1), 0));
        });
    }
}
