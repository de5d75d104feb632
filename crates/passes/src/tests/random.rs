//! Seeded random networks must compute the same after every pass.

use super::{assert_agree, sample, sample_inputs};
use crate::Merge;
use fastrand::Rng;
use graph::{Binary, Builder, Coordinate, Graph, Reduction, Type, Unary, Value, WindowAxis};
use tensor::{DType, Expr, Result, Shape, Var, shape};

struct Network {
    g: Builder,
    rng: Rng,
    /// Each has four axes, channels first.
    values: Vec<Value>,
}

impl Network {
    fn generate(seed: u64) -> Result<Graph> {
        let (mut g, mut rng) = (Builder::new(), Rng::with_seed(seed));
        let batch = if rng.bool() { Var::size("N", rng.i64(0..4)).into() } else { Expr::from(rng.i64(1..3)) };
        let shape: Shape = [batch].into_iter().chain([(); 3].map(|()| rng.i64(1..5).into())).collect();
        let values = vec![g.input("x", Type::new(DType::F32, shape))];
        let mut network = Self { g, rng, values };
        for _ in 0..14 {
            let back = network.rng.usize(..5).saturating_sub(2).min(network.values.len() - 1);
            let value = network.layer(network.values[network.values.len() - 1 - back])?;
            network.values.push(value);
        }
        network.values[11..].iter().for_each(|&value| network.g.output("", value));
        Ok(network.g.finish())
    }

    fn weights(&mut self, shape: &[Expr]) -> Value {
        let mut scratch = Builder::new();
        let like = scratch.input("", Type::new(DType::F32, shape));
        self.g.constant(sample(&scratch, like, &mut self.rng))
    }

    fn layer(&mut self, x: Value) -> Result<Value> {
        let (shape, axis) = (self.g.shape(x).to_vec(), self.rng.usize(1..4));
        let mut resized = shape.clone();
        let op = [Binary::Add, Binary::Sub, Binary::Mul, Binary::Max][self.rng.usize(..4)];
        match self.rng.u8(..14) {
            0..3 => self.windowed(x),
            3 | 4 => {
                let constant = self.weights(&[shape[1].clone(), Expr::ONE, Expr::ONE]);
                if self.rng.bool() { self.g.binary(op, x, constant) } else { self.g.binary(op, constant, x) }
            }
            5 => {
                let fits = |y: &&Value| self.g.shape(**y).iter().zip(&shape).all(|(a, b)| a == b || a.is(1));
                let other = *self.values.iter().find(fits).unwrap_or(&x);
                self.g.binary(op, other, x)
            }
            6 => self.g.reduce(Reduction::Sum, x, &[axis, self.rng.usize(1..4)]),
            7 => {
                let other = self.g.unary(Unary::Tanh, x)?;
                self.g.concat(&[x, other], axis)
            }
            8 => {
                let (before, fill) = (self.rng.i64(-1..3), self.g.scalar(DType::F32, self.rng.i64(0..2)));
                resized[axis] = (&shape[axis] + self.rng.i64(-1..3)).at_least(1);
                let shifted = |at: &[Expr]| (0..4).map(|k| &at[k] - if k == axis { before } else { 0 }).collect();
                self.g.pad(x, fill, &resized, shifted)
            }
            9 => self.g.slice(x, axis, &(&shape[axis] - 1), &shape[axis].ceil_div(2), -self.rng.i64(1..3)),
            10 => self.g.move_axis(x, axis, self.rng.usize(1..4)),
            11 => {
                self.rng.shuffle(&mut resized[1..]);
                self.g.reshape(x, &resized)
            }
            12 => {
                let indices = self.g.iota(&shape, |at| (&at[axis] * 2).modulo(&shape[axis]) - 1)?;
                let along = |(k, at): (usize, &Expr)| {
                    if k == axis { Coordinate::Loaded } else { Coordinate::Computed(at.clone()) }
                };
                self.g.gather(x, &[indices], &shape, |at| at.iter().enumerate().map(along).collect())
            }
            _ => {
                let weights = self.weights(&[shape[3].clone(), shape[3].clone()]);
                let flat = [shape::element_count(&shape[..3]), shape[3].clone()];
                let rows = if self.rng.bool() { self.g.reshape(x, &flat)? } else { x };
                let product = self.g.matmul(rows, weights)?;
                self.g.reshape(product, &shape)
            }
        }
    }

    fn windowed(&mut self, x: Value) -> Result<Value> {
        let (shape, size) = (self.g.shape(x).to_vec(), self.rng.i64(1..3));
        let along =
            |dim: &Expr| WindowAxis { size, stride: 1, dilation: 1, before: (size - 1).into(), outputs: dim.clone() };
        let (window, last) = (shape[2..].iter().map(along).collect(), self.g.move_axis(x, 1, 3)?);
        let result = if self.rng.u8(..4) == 0 {
            self.g.pool(if self.rng.bool() { Reduction::Max } else { Reduction::Sum }, last, window)?
        } else {
            let filters = self.rng.i64(1..5).into();
            let weights = self.weights(&[size.into(), size.into(), shape[1].clone(), filters]);
            self.g.conv(last, weights, window, 1)?
        };
        self.g.move_axis(result, 3, 1)
    }
}

#[test]
fn passes_keep_the_meaning_of_random_networks() {
    for seed in 0..500 {
        let graph = Network::generate(seed).unwrap();
        let inputs = sample_inputs(&graph);
        let merged = crate::merge_siblings(&crate::optimize(graph.clone()).unwrap(), &|_| Merge::Padded).unwrap();
        assert_agree(&graph, &merged, &inputs, 1e-4);
        let lowered = crate::lower_precision(&merged, DType::F16).unwrap();
        assert_agree(&graph, &lowered, &inputs, 5e-2);
        assert_agree(&lowered, &format!("{lowered:#}").parse().unwrap(), &inputs, 0.0);
    }
}

/// Recursion along the chain would overflow a test thread's stack.
#[test]
fn passes_take_a_very_long_chain() -> Result<()> {
    let mut g = Builder::new();
    let mut x = g.input("x", Type::new(DType::F32, [Expr::from(2), Expr::from(2)]));
    let weights = g.constant(tensor::Tensor::new(&[2, 2], vec![0.0_f32, 1.0, 1.0, 0.0])?);
    for step in 0..30_000 {
        x = if step % 1000 == 0 { g.matmul(x, weights)? } else { g.unary(Unary::Tanh, x)? };
    }
    g.output("y", x);
    let graph = g.finish();
    let merged = crate::merge_siblings(&crate::optimize(graph.clone())?, &|_| Merge::Padded)?;
    assert_agree(&graph, &merged, &sample_inputs(&graph), 0.0);
    graph::verify(&crate::lower_precision(&merged, DType::BF16)?)
}
