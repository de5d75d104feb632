//! Takes a matrix product from naive to fast, as `docs/custom-operators.md` tells, and prints each step's speed.
//!
//! `cargo run --release --example custom_product`

use std::time::{Duration, Instant};
use tilewright::custom::{Definition, Operator, Schedule};
use tilewright::{Engine, Model, Options, Result, Tensor, Weights};

/// `y = Relu(Product(x, w) + bias)`. Without a custom operator, its `Product` is a `MatMul`.
const LAYER: &[u8] = include_bytes!("../../../examples/custom/layer.onnx");
/// The rows and the columns of `w`.
const SIZE: usize = 1024;

fn product(d: &Definition) -> Result<()> {
    let (a, b) = (d.input("a")?, d.input("b")?);
    let ([rows, depth], [length, columns]) = (a.sizes()?, b.sizes()?);
    d.require_equal(depth, length)?;
    let (i, j, k) = (d.axis("i", rows), d.axis("j", columns), d.axis("k", depth));
    d.output(d.sum("c", &[i, j], &[k], a.at(&[i, k]) * b.at(&[k, j]))?)
}

fn naive(_: &mut Schedule) {}

fn vectors(s: &mut Schedule) {
    let lanes = s.lanes();
    s.reorder(&["i", "k", "j"]).vectorize("j", lanes);
}

fn threads(s: &mut Schedule) {
    vectors(s);
    s.parallel("i");
}

/// The columns of a tile whose six rows of sums leave a few registers for the factors.
fn width(s: &Schedule) -> i64 {
    s.registers() / 8 * s.lanes()
}

fn tiles(s: &mut Schedule) {
    let width = width(s);
    s.split("i", 6, ["tiles", "i"]).split("j", width, ["panels", "j"]);
    s.reorder(&["panels", "tiles", "k", "i", "j"]).parallel("panels");
}

fn registers(s: &mut Schedule) {
    let lanes = s.lanes();
    tiles(s);
    s.vectorize("j", lanes).unroll("i").unroll("j");
}

fn cache(s: &mut Schedule) {
    registers(s);
    s.cache("b", "panels");
}

fn tensorized(s: &mut Schedule) {
    let width = width(s);
    tiles(s);
    s.split_layout("b", 1, width).reorder_layout("b", &[1, 0, 2]).tensorize("i", "j", "k");
}

/// Each step's operator. The first is none, which leaves the product to Tilewright's own kernels.
pub fn steps() -> Vec<(&'static str, Option<Operator>)> {
    let operator = || Operator::new("com.example", "Product", product);
    let scheduled = |schedule: fn(&mut Schedule)| Some(operator().on_cpu("c", schedule));
    vec![
        ("built-in MatMul", None),
        ("1 naive loops", scheduled(naive)),
        ("2 reorder, vectorize", scheduled(vectors)),
        ("3 parallel", scheduled(threads)),
        ("4 split, unroll", scheduled(registers)),
        ("5 cache", scheduled(cache)),
        ("6 layout, tensorize", scheduled(tensorized)),
        ("no schedule", Some(operator())),
    ]
}

/// The layer for some rows, with an input and the answer to it.
pub struct Layer {
    pub model: Model,
    pub inputs: [(&'static str, Tensor); 1],
    answer: Vec<f32>,
}

impl Layer {
    /// Its numbers are small integers, so the answer is exact in any order of summing.
    pub fn new(rows: usize) -> Result<Self> {
        let numbers = |count: usize| -> Vec<f32> { (0..count).map(|at| (at * 7919 % 1009 % 9) as f32 - 4.0).collect() };
        let (x, w, bias) = (numbers(rows * SIZE), numbers(SIZE * SIZE), numbers(SIZE));
        let mut answer = bias.repeat(rows);
        for (sums, factors) in answer.chunks_mut(SIZE).zip(x.chunks(SIZE)) {
            for (factor, weights) in factors.iter().zip(w.chunks(SIZE)) {
                sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += factor * weight);
            }
            sums.iter_mut().for_each(|sum| *sum = sum.max(0.0));
        }
        let weights = Weights::default()
            .with_tensor("w", Tensor::new(&[SIZE, SIZE], w)?)
            .with_tensor("bias", Tensor::new(&[SIZE], bias)?);
        Ok(Self { model: Model::from_bytes(LAYER, &weights)?, inputs: [("x", Tensor::new(&[rows, SIZE], x)?)], answer })
    }

    /// Compiles the layer with the operator, and checks its answer.
    pub fn compile(&self, operator: Option<Operator>, mut options: Options) -> Result<Engine> {
        options.operators.extend(operator);
        options.shapes.insert("x".into(), self.inputs[0].1.shape().into());
        let engine = Engine::from_model(&self.model, &options)?;
        assert!(*engine.run(&self.inputs)?[0].elements::<f32>()? == self.answer, "the answer is wrong");
        Ok(engine)
    }

    /// The seconds of the quickest run in a short burst.
    fn time(&self, engine: &Engine) -> Result<f64> {
        let (burst, mut least) = (Instant::now(), f64::INFINITY);
        while burst.elapsed() < Duration::from_millis(100) {
            let start = Instant::now();
            engine.run(&self.inputs)?;
            least = least.min(start.elapsed().as_secs_f64());
        }
        Ok(least)
    }
}

fn main() -> Result<()> {
    let (layer, mut engines) = (Layer::new(SIZE)?, Vec::new());
    for (name, operator) in steps() {
        engines.push((name, layer.compile(operator, Options::default())?, f64::INFINITY));
    }
    // Taking turns keeps the ratios fair on a machine whose speed drifts. A step that takes seconds gets one turn.
    for turn in 0..5 {
        for (_, engine, least) in engines.iter_mut().filter(|(.., least)| turn == 0 || *least < 1.0) {
            *least = least.min(layer.time(engine)?);
        }
    }
    for (name, _, seconds) in &engines {
        let (rate, share) = (2e-9 * (SIZE as f64).powi(3) / seconds, 100.0 * engines[0].2 / seconds);
        println!("{name:22}{:10.2} ms{rate:8.1} GFLOP/s{share:7.1}%", seconds * 1e3);
    }
    Ok(())
}
