//! Lowering to 16 bits.

use super::{assert_agree, check_pass, parse, sample_inputs};
use expect_test::expect;
use graph::Graph;
use tensor::{DType, Result, Tensor};

fn to_half(graph: &Graph) -> Result<Graph> {
    crate::lower_precision(graph, DType::F16)
}

#[test]
fn narrows_products_and_what_follows() {
    check_pass(
        to_half,
        1e-2,
        "graph(%x: f32[2, 4], %W: f32[4, 4], %Bias: f32[4]) {
            %a = matmul %x, %W  %b = add %a, %Bias  %c = max %b, 0  %y = matmul %c, %W
            return %y }",
        expect![[r#"
            %1: f16[2, 4] = cast %x
            %3: f16[2, 4] = matmul %1, %2
            %6: f16[2, 4] = add %3, %5
            %9: f16[2, 4] = max %6, %8
            %10: f16[2, 4] = matmul %9, %2
            %11: f32[2, 4] = cast %10
            return %11
        "#]],
    );
}

#[test]
fn keeps_squares_and_epsilons_wide() {
    check_pass(
        to_half,
        1e-2,
        "graph(%x: f32[2, 4], %W: f32[4, 4]) {
            %a = matmul %x, %W  %large = mul %a, 1000  %square = mul %large, %large  %sum = reduce %square sum [1]
            %zero = min %large, 0  %b = abs %zero  %c = add %b, 1e-12  %log = log %c
            return %sum, %log }",
        expect![[r#"
            %1: f16[2, 4] = cast %x
            %3: f16[2, 4] = matmul %1, %2
            %6: f16[2, 4] = mul %3, %5
            %7: f32[2, 4] = cast %6
            %8: f32[2, 4] = mul %7, %7
            %9: f32[2, 1] = reduce %8 sum [1]
            %12: f16[2, 4] = min %6, %11
            %13: f16[2, 4] = abs %12
            %16: f32[2, 4] = cast %13
            %17: f32[2, 4] = add %16, %15
            %18: f32[2, 4] = log %17
            return %9, %18
        "#]],
    );
}

#[test]
fn keeps_positions_exact() {
    check_pass(to_half, 1e-2,
        "graph(%n: i64[3, 1], %Frequency: f32[1, 4]) {
            %far = add %n, 70001  %position: f32[3, 1] = cast %far  %angle = matmul %position, %Frequency  %y = sin %angle
            return %y }",
        expect![[r#"
            %4: i64[3, 1] = add %n, %3
            %5: f32[3, 1] = cast %4
            %6: f32[3, 4] = matmul %5, %1
            %7: f32[3, 4] = sin %6
            return %7
        "#]],
    );
}

#[test]
fn fully_masked_rows_behave_as_before() {
    for (hidden, fused, dtype) in
        [("-3.4e38", true, DType::F16), ("-1e9", false, DType::F16), ("-inf", true, DType::BF16)]
    {
        let graph = parse(&format!(
            "graph(%keep: bool[2, 3], %q: f32[2, 4], %k: f32[4, 3], %v: f32[3, 5]) {{
                %s = matmul %q, %k  %mask = select %keep, 0, {hidden}  %t = add %s, %mask  %p = softmax %t
                %y = matmul %p, %v
                return %y }}"
        ));
        let lowered = if fused { crate::optimize(graph.clone()).unwrap() } else { graph.clone() };
        let mut inputs = sample_inputs(&graph);
        inputs[0] = Tensor::from_bytes(DType::Bool, &[2, 3], vec![1, 0, 1, 0, 0, 0]).unwrap();
        assert_agree(&graph, &crate::lower_precision(&lowered, dtype).unwrap(), &inputs, 1e-2);
    }
}

#[test]
fn a_residual_stream_may_keep_its_weights_wide() {
    check_pass(
        |graph| crate::lower_precision_around_residuals(graph, DType::BF16),
        3e-2,
        "graph(%x: f32[2, 4], %W: f32[4, 4], %Scale: f32[4]) {
            %a = matmul %x, %W  %b = matmul %a, %W  %sum = add %a, %b  %n: f32[2, 4] = normalize %sum centered epsilon 1e-5
            %scaled = mul %n, %Scale  %y = matmul %scaled, %W
            return %y }",
        expect![[r#"
            %2: bf16[2, 4] = cast %x
            %4: bf16[2, 4] = matmul %2, %3
            %5: bf16[2, 4] = matmul %4, %3
            %6: f32[2, 4] = cast %4
            %7: f32[2, 4] = cast %5
            %8: f32[2, 4] = add %6, %7
            %9: f32[2, 4] = normalize %8 centered epsilon 1e-5
            %11: f32[2, 4] = mul %9, %10
            %12: bf16[2, 4] = cast %11
            %13: bf16[2, 4] = matmul %12, %3
            %14: f32[2, 4] = cast %13
            return %14
        "#]],
    );
}
