//! Convolutions and their gradients. Images are `[N, S…, C]`, and weights `[filters, taps…, C / groups]`.

use super::matrices::{PACKED, oriented};
use crate::arguments::{Argument, Domain, Parameter};
use crate::instance::require_room;
use crate::problem::{Definition, Method, Operand, Operation, Problem};
use crate::sum::{Elements, Sum};
use crate::types::{RESULT, TYPE, Types};
use graph::{Builder, Value, WindowAxis};
use tensor::expr::MAX_SIZE;
use tensor::{Error, Expr, Result, shape};

const fn parameters(size: &'static str) -> [Parameter; 13] {
    const EXTENTS: Domain = Domain::Extents { least: 1 };
    [
        Parameter::size("batch", "1", "The number of images"),
        Parameter::new("size", EXTENTS, size, "An image's sizes"),
        Parameter::size("channels", "64", "An image's channels"),
        Parameter::size("filters", "64", "The output's channels"),
        Parameter::new("window", EXTENTS, "3", "The taps along each axis"),
        Parameter::new("stride", EXTENTS, "1", "The distance between windows"),
        Parameter::new("dilation", EXTENTS, "1", "The distance between taps"),
        Parameter::optional("pad", Domain::Extents { least: 0 }, "The zeros on each side [default: half the window]"),
        Parameter::size("groups", "1", "The groups of channels that do not mix"),
        Parameter::word("pass", &["fprop", "dgrad", "wgrad"], "Forward, or the gradient for the images or the weights"),
        TYPE,
        RESULT,
        Parameter { help: "The weights are packed at build time, and no input of a run", ..PACKED },
    ]
}

pub(super) const CONV2D: Operation = Operation {
    name: "conv2d",
    about: "A convolution over two axes, channels last, or one of its gradients",
    parameters: &parameters("56"),
    define: |problem| Conv::define(problem, 2),
};

pub(super) const CONV3D: Operation = Operation {
    name: "conv3d",
    about: "A convolution over three axes, channels last, or one of its gradients",
    parameters: &parameters("16"),
    define: |problem| Conv::define(problem, 3),
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    Forward,
    Data,
    Weights,
}

#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    taps: usize,
    stride: usize,
    dilation: usize,
    pad: usize,
    outputs: usize,
}

impl Axis {
    /// What a tap of an output reads, unless it is padding.
    fn input(self, output: usize, tap: usize) -> Option<usize> {
        (output * self.stride + tap * self.dilation).checked_sub(self.pad).filter(|&at| at < self.size)
    }

    /// The output that reads an input with this tap.
    fn output(self, input: usize, tap: usize) -> Option<usize> {
        let start = (input + self.pad).checked_sub(tap * self.dilation)?;
        Some(start / self.stride).filter(|&output| start % self.stride == 0 && output < self.outputs)
    }

    fn window(self, outputs: usize) -> WindowAxis {
        let [size, stride, dilation] = [self.taps, self.stride, self.dilation].map(|size| size as i64);
        WindowAxis { size, stride, dilation, before: self.pad.into(), outputs: outputs.into() }
    }
}

struct Conv {
    pass: Pass,
    batch: usize,
    axes: Vec<Axis>,
    groups: usize,
    /// Of one group.
    channels: usize,
    filters: usize,
    types: Types,
    is_packed: bool,
}

fn axis(problem: &Problem, number: usize, rank: usize) -> Result<Axis> {
    let along = |name: &str| match problem.get(name) {
        Some(Argument::Extents(sizes)) if sizes.len() == 1 || sizes.len() == rank => {
            Ok(Some(sizes[number % sizes.len()]))
        }
        Some(other) => Err(Error::invalid(format!("`--{name} {other}` has neither one size nor {rank}"))),
        None => Ok(None),
    };
    let [size, taps, stride, dilation] =
        ["size", "window", "stride", "dilation"].map(|name| Ok(along(name)?.unwrap_or(1)));
    let [size, taps, stride, dilation]: [usize; 4] = [size?, taps?, stride?, dilation?];
    let span = (taps - 1) * dilation + 1;
    let pad = along("pad")?.unwrap_or((span - 1) / 2);
    match size + 2 * pad {
        padded if padded < span => {
            Err(Error::invalid(format!("a window of {span} does not fit a padded size of {padded}")))
        }
        padded if padded > MAX_SIZE as usize => Err(Error::unsupported(format!("a padded size is above {MAX_SIZE}"))),
        padded => Ok(Axis { size, taps, stride, dilation, pad, outputs: (padded - span) / stride + 1 }),
    }
}

impl Conv {
    fn define(problem: &Problem, rank: usize) -> Result<Box<dyn Definition>> {
        let [batch, channels, filters, groups] =
            ["batch", "channels", "filters", "groups"].map(|name| problem.size(name));
        if channels % groups != 0 || filters % groups != 0 {
            return Err(Error::invalid(format!(
                "{groups} groups do not divide {channels} channels and {filters} filters"
            )));
        }
        let pass = match problem.word("pass") {
            "fprop" => Pass::Forward,
            "dgrad" => Pass::Data,
            _ => Pass::Weights,
        };
        let (types, is_packed) = (Types::of(problem)?, problem.flag("packed"));
        if is_packed && pass == Pass::Weights {
            return Err(Error::invalid("the weights' gradient has no weights to pack"));
        }
        let axes = (0..rank).map(|number| axis(problem, number, rank)).collect::<Result<_>>()?;
        let conv = Self {
            pass,
            batch,
            axes,
            groups,
            channels: channels / groups,
            filters: filters / groups,
            types,
            is_packed,
        };
        let result = [conv.outputs(), conv.images(), conv.weights()];
        require_room("the result", types.result.size(), &result[pass as usize])?;
        require_room("a padded image", types.operand.size(), &conv.padded())?;
        Ok(Box::new(conv))
    }

    fn shape(&self, first: usize, size: impl Fn(&Axis) -> usize, last: usize) -> Vec<usize> {
        [first].into_iter().chain(self.axes.iter().map(size)).chain([last]).collect()
    }

    fn images(&self) -> Vec<usize> {
        self.shape(self.batch, |axis| axis.size, self.groups * self.channels)
    }

    fn padded(&self) -> Vec<usize> {
        self.shape(self.batch, |axis| axis.size + 2 * axis.pad, self.groups * self.channels)
    }

    fn outputs(&self) -> Vec<usize> {
        self.shape(self.batch, |axis| axis.outputs, self.groups * self.filters)
    }

    fn weights(&self) -> Vec<usize> {
        self.shape(self.groups * self.filters, |axis| axis.taps, self.channels)
    }

    fn count(&self, size: fn(&Axis) -> usize) -> usize {
        self.axes.iter().map(size).product()
    }

    /// For each group, the outputs' gradients times the images' windows, summed over all outputs.
    fn weight_gradient(&self, g: &mut Builder, gradients: Value, images: Value) -> Result<Value> {
        let (rank, rows) = (self.axes.len(), self.batch * self.count(|axis| axis.outputs));
        let zero = g.scalar(self.types.operand, 0);
        let padded = g.pad(images, zero, &shape::from_sizes(&self.padded()), |at| {
            at.iter().zip(self.shape(0, |axis| axis.pad, 0)).map(|(at, pad)| at - pad).collect()
        })?;
        let sizes = [&[self.groups], &self.outputs()[..=rank], &self.weights()[1..]].concat();
        let windows = g.view(padded, &shape::from_sizes(&sizes), |at| {
            let (outputs, taps) = at[2..].split_at(rank);
            let pixel = self
                .axes
                .iter()
                .zip(outputs)
                .zip(taps)
                .map(|((axis, output), tap)| output * axis.stride + tap * axis.dilation);
            [at[1].clone()]
                .into_iter()
                .chain(pixel)
                .chain([&at[0] * self.channels + &taps[rank]])
                .collect::<Vec<Expr>>()
        })?;
        let columns = self.count(|axis| axis.taps) * self.channels;
        let windows = g.reshape(windows, &shape::from_sizes(&[self.groups, rows, columns]))?;
        let gradients = g.reshape(gradients, &shape::from_sizes(&[rows, self.groups, self.filters]))?;
        let gradients = g.move_axis(gradients, 1, 0)?;
        let gradients = oriented(g, gradients, true)?;
        let product = self.types.multiply(g, gradients, windows)?;
        g.reshape(product, &shape::from_sizes(&self.weights()))
    }

    /// The pairs of pixels that meet, as positions in the two operands. Along an axis, `meeting` gives their coordinates.
    fn pixels<I: Iterator<Item = [usize; 2]>>(
        &self,
        firsts: [usize; 2],
        sizes: fn(&Axis) -> [usize; 2],
        index: &[usize],
        meeting: impl Fn(Axis, usize) -> I,
    ) -> Vec<[usize; 2]> {
        self.axes.iter().zip(&index[1..]).fold(vec![firsts], |outer, (axis, &at)| {
            let [a, b] = sizes(axis);
            let inner =
                |outer: [usize; 2]| meeting(*axis, at).map(move |at| [outer[0] * a + at[0], outer[1] * b + at[1]]);
            outer.into_iter().flat_map(inner).collect()
        })
    }
}

impl Definition for Conv {
    fn types(&self) -> Types {
        self.types
    }

    fn operands(&self) -> Vec<Operand> {
        let operand = |name, shape| Operand::new(name, self.types.operand, shape);
        let weights = Operand { is_packed: self.is_packed, ..operand("w", self.weights()) };
        match self.pass {
            Pass::Forward => vec![operand("x", self.images()), weights],
            Pass::Data => vec![operand("dy", self.outputs()), weights],
            Pass::Weights => vec![operand("dy", self.outputs()), operand("x", self.images())],
        }
    }

    fn build(&self, g: &mut Builder, operands: &[Value]) -> Result<Vec<Value>> {
        let (last, summed) = (self.axes.len() + 1, self.types.summed);
        let sums = match self.pass {
            Pass::Forward => {
                let weights = g.move_axis(operands[1], 0, last)?;
                let (images, weights) = (g.cast(operands[0], summed)?, g.cast(weights, summed)?);
                g.conv(images, weights, self.axes.iter().map(|axis| axis.window(axis.outputs)).collect(), self.groups)
            }
            Pass::Data => {
                let weights = g.move_axis(operands[1], last, 1)?;
                let (gradients, weights) = (g.cast(operands[0], summed)?, g.cast(weights, summed)?);
                let axes: Vec<_> = self.axes.iter().map(|axis| axis.window(axis.size)).collect();
                g.conv_transposed(gradients, weights, &axes, self.groups)
            }
            Pass::Weights => self.weight_gradient(g, operands[0], operands[1]),
        }?;
        Ok(vec![g.cast(sums, self.types.result)?])
    }

    /// Taps on the padding count, as vendors count them.
    fn flops(&self) -> f64 {
        self.outputs().iter().chain(&self.weights()[1..]).fold(2.0, |flops, &size| flops * size as f64)
    }

    fn depth(&self) -> usize {
        match self.pass {
            Pass::Forward => self.count(|axis| axis.taps) * self.channels,
            Pass::Data => self.count(|axis| axis.taps) * self.filters,
            Pass::Weights => self.count(|axis| axis.outputs) * self.batch,
        }
    }

    fn expect(&self, operands: &[Elements], _: usize, index: &[usize]) -> Vec<Sum> {
        let (&Self { groups, channels, filters, .. }, last) = (self, index[index.len() - 1]);
        let pair = |a: usize, b: usize| (operands[0].get(a), operands[1].get(b));
        vec![match self.pass {
            Pass::Forward => {
                let meeting = |axis: Axis, at| (0..axis.taps).filter_map(move |tap| Some([axis.input(at, tap)?, tap]));
                let pixels = self.pixels([index[0], last], |axis| [axis.size, axis.taps], index, meeting);
                Sum::of_products(pixels.into_iter().flat_map(|[x, w]| {
                    (0..channels).map(move |c| pair((x * groups + last / filters) * channels + c, w * channels + c))
                }))
            }
            Pass::Data => {
                let meeting = |axis: Axis, at| (0..axis.taps).filter_map(move |tap| Some([axis.output(at, tap)?, tap]));
                let pixels = self.pixels([index[0], 0], |axis| [axis.outputs, axis.taps], index, meeting);
                let (first, taps) = (last / channels * filters, self.count(|axis| axis.taps));
                Sum::of_products(pixels.into_iter().flat_map(|[dy, tap]| {
                    (first..first + filters)
                        .map(move |f| pair(dy * groups * filters + f, (f * taps + tap) * channels + last % channels))
                }))
            }
            Pass::Weights => {
                let meeting =
                    |axis: Axis, tap| (0..axis.outputs).filter_map(move |at| Some([at, axis.input(at, tap)?]));
                let pixels = |image| self.pixels([image; 2], |axis| [axis.outputs, axis.size], index, meeting);
                Sum::of_products((0..self.batch).flat_map(pixels).map(|[dy, x]| {
                    pair(dy * groups * filters + index[0], (x * groups + index[0] / filters) * channels + last)
                }))
            }
        }]
    }

    fn method(&self) -> Method {
        if self.count(|axis| axis.taps) > 1 { Method::Transforms } else { Method::Products }
    }
}
