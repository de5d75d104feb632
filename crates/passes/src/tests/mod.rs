//! Snapshots of the passes. Each also runs both graphs, so accepting a snapshot cannot accept a wrong answer.

mod algebra;
mod composites;
mod layers;
mod merge;
mod precision;
mod quantized;
mod random;
mod shard;

use expect_test::Expect;
use graph::{Builder, Graph, Op, Value};
use tensor::{Result, Scalar, Tensor};

/// Values in −1..1, with each symbol at its usual size.
fn sample(graph: &Graph, value: Value, rng: &mut fastrand::Rng) -> Tensor {
    let sizes: Vec<_> = graph.shape(value).iter().map(|dim| dim.usual() as usize).collect();
    let dtype = graph.dtype(value);
    let mut element = || if dtype.is_float() { Scalar::from(rng.f64() * 2.0 - 1.0) } else { rng.bool().into() };
    Tensor::from_scalars(dtype, &sizes, (0..sizes.iter().product()).map(|_| element())).unwrap()
}

fn sample_inputs(graph: &Graph) -> Vec<Tensor> {
    let mut rng = fastrand::Rng::with_seed(1);
    graph.inputs().iter().map(|port| sample(graph, port.value, &mut rng)).collect()
}

/// Reads a graph in which each input with a capital name stands for weights.
fn parse(text: &str) -> Graph {
    let written: Graph = text.parse().unwrap_or_else(|error| panic!("{error}"));
    let (mut g, mut values, mut rng) = (Builder::new(), Vec::<Value>::new(), fastrand::Rng::with_seed(2));
    for value in written.values() {
        let node = written.node(value);
        let operands: Vec<_> = node.operands.iter().map(|operand| values[operand.index()]).collect();
        values.push(match node.op {
            Op::Input(position) => match written.inputs()[position].name.as_str() {
                name if name.starts_with(char::is_uppercase) => g.constant(sample(&written, value, &mut rng)),
                name => g.input(name, node.ty.clone()),
            },
            _ => g.add_node(node.op.clone(), &operands, node.ty.clone()).unwrap(),
        });
    }
    written.outputs().iter().for_each(|port| g.output(&port.name, values[port.value.index()]));
    g.finish()
}

#[track_caller]
fn assert_agree(before: &Graph, after: &Graph, inputs: &[Tensor], tolerance: f64) {
    graph::verify(after).unwrap();
    let [wanted, got] = [before, after].map(|graph| graph::interpret(graph, inputs).unwrap());
    assert_eq!(wanted.len(), got.len());
    for (wanted, got) in wanted.iter().zip(&got) {
        assert_eq!((wanted.dtype(), wanted.shape()), (got.dtype(), got.shape()));
        let finite = wanted.scalars().map(|x| x.as_f64().abs()).filter(|x| x.is_finite());
        let limit = tolerance * finite.fold(1.0, f64::max);
        for (a, b) in wanted.scalars().map(Scalar::as_f64).zip(got.scalars().map(Scalar::as_f64)) {
            assert!(a == b || (a - b).abs() <= limit || a.is_nan() && b.is_nan(), "{a} became {b}\n{before}\n{after}");
        }
    }
}

/// The text without the lines of constants and their views, which hold seeded numbers and would bury the rest.
fn outline(graph: &Graph) -> String {
    let constants = graph::constant_values(graph);
    let hidden = graph.values().filter(|&value| constants[graph.behind_views(value).index()]);
    let prefixes: Vec<_> = hidden.map(|value| format!("  %{}:", value.index())).collect();
    let text = graph.to_string();
    let shown =
        text.lines().skip(1).filter(|line| *line != "}" && !prefixes.iter().any(|prefix| line.starts_with(prefix)));
    shown.map(|line| format!("{}\n", &line[2..])).collect()
}

#[track_caller]
fn check_pass(pass: impl Fn(&Graph) -> Result<Graph>, tolerance: f64, before: &str, expected: Expect) {
    let before = parse(before);
    let after = pass(&before).unwrap();
    assert_agree(&before, &after, &sample_inputs(&before), tolerance);
    expected.assert_eq(&outline(&after));
}

#[track_caller]
fn check(before: &str, expected: Expect) {
    check_pass(|graph| crate::optimize(graph.clone()), 1e-5, before, expected);
}
