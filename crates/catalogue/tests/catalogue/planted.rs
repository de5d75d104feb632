//! Errors that the check must catch.

use super::*;
use tensor::{DType, Scalar};

fn instance(line: &str, distribution: &str) -> Instance {
    Instance::new(&problems(line)[0], &HOPPER, distribution.parse().unwrap(), 1).unwrap()
}

fn changed(tensor: &Tensor, change: impl Fn(usize, f64) -> f64) -> Tensor {
    let values = tensor.scalars().enumerate().map(|(at, value)| Scalar::Float(change(at, value.as_f64())));
    Tensor::from_scalars(tensor.dtype(), tensor.shape(), values).unwrap()
}

#[test]
fn one_lost_term_of_a_long_sum_is_caught() {
    // Hopper keeps so few bits of an fp8 sum that only a shorter one shows a single term.
    for (kind, depth) in
        [("f64", 8192), ("f32", 8192), ("tf32", 8192), ("bf16", 8192), ("f16", 8192), ("int8", 8192), ("e4m3", 512)]
    {
        let instance = instance(&format!("gemm m=6 n=6 k={depth} type={kind}"), "uniform");
        let (reference, mut inputs) = (Reference::new(&instance, Coverage::Sample, 1, 1).unwrap(), instance.inputs());
        inputs[0] = changed(&inputs[0], |at, value| if at % depth == depth - 1 { 0.0 } else { value });
        assert!(reference.check(&graph::interpret(&instance.graph, &inputs).unwrap()).wrong > 0, "{kind}");
    }
}

#[test]
fn operands_rounded_to_a_narrower_type_are_caught() {
    for (line, narrower) in [
        ("gemm m=8 n=8 k=512 type=f64", DType::F32),
        ("gemm m=8 n=8 k=512 type=f32", DType::F16),
        ("conv2d size=6 channels=16 filters=8", DType::F16),
        ("attention heads=1 queries=32", DType::F16),
    ] {
        let instance = instance(line, "normal");
        let round = |input: &Tensor| changed(input, |_, value| Scalar::Float(value).cast(narrower).as_f64());
        let results =
            graph::interpret(&instance.graph, &instance.inputs().iter().map(round).collect::<Vec<_>>()).unwrap();
        assert!(Reference::new(&instance, Coverage::Sample, 1, 1).unwrap().check(&results).wrong > 0, "{line}");
    }
}

#[test]
fn a_wrong_kernel_fails_and_leaves_its_tensors() {
    let spoil: Simulator = |lowered, inputs, gpu| {
        Ok(vec![changed(&simulate(lowered, inputs, gpu)?[0], |at, value| if at == 17 { 1.01 * value } else { value })])
    };
    let report = reports(&profiler(HOPPER, Action::Simulate(spoil)), &["gemm m=8 n=8 k=8 type=f16"]).remove(0);
    let outcome = &report.rows[0].outcome;
    assert!(outcome.is_failure() && outcome.reason().unwrap().starts_with("result_0[0, 2, 1] is "));
    let names: Vec<_> = report.evidence.iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["a", "b", "positions_0", "expected_0", "bounds_0", "result_0"]);
}

#[test]
fn a_sample_meets_a_wrong_tile_a_wrong_edge_and_an_unwritten_element() {
    const ORDER: usize = 1500;
    let instance = instance(&format!("gemm m={ORDER} n={ORDER} k=1"), "uniform:1:2");
    let reference = Reference::new(&instance, Coverage::Sample, 1, 2).unwrap();
    let [a, b] = [0, 1].map(|side| instance.operands[side].1.elements::<f32>().unwrap());
    let check = |error: &dyn Fn(usize, usize) -> f32| {
        let values = (0..ORDER * ORDER).map(|at| a[at / ORDER] * b[at % ORDER] + error(at / ORDER, at % ORDER));
        reference.check(&[Tensor::new(&[1, ORDER, ORDER], values.collect()).unwrap()])
    };
    let right = check(&|_, _| 0.0);
    assert!(right.wrong == 0 && right.checked < ORDER * ORDER / 2);
    assert!(check(&|row, column| f32::from(row / 4 == 99 && column / 4 == 77)).wrong > 0);
    assert_eq!(check(&|row, column| f32::from(row == ORDER - 1 && column == 0)).wrong, 1);
    assert_eq!(check(&|row, _| if row == 700 { f32::NAN } else { 0.0 }).wrong, ORDER);
}
