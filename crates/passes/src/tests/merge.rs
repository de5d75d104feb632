use super::check_pass;
use crate::Merge;
use expect_test::expect;

#[test]
fn merges_projections_with_and_without_bias() {
    check_pass(
        |graph| crate::merge_siblings(graph, &|_| Merge::Alike),
        0.0,
        "graph<N = 0:2:99>(%x: f32[N, 3, 4], %Q: f32[4, 5], %K: f32[4, 2], %Bias: f32[5], %Other: f32[4, 3]) {
            %a = matmul %x, %Q  %q = add %Bias, %a  %k = matmul %x, %K  %b = matmul %x, %Other  %other = tanh %b
            return %q, %k, %other }",
        expect![[r#"
            %4: f32[N, 3, 7] = matmul %x, %3 from " + "
            %7: f32[N, 3, 7] = add %4, %6 from " + "
            %8: f32[N, 3, 5] = view %7 [i0, i1, i2]
            %9: f32[N, 3, 2] = view %7 [i0, i1, i2 + 5]
            %11: f32[N, 3, 3] = matmul %x, %10
            %12: f32[N, 3, 3] = tanh %11
            return %8, %9, %12
        "#]],
    );
}

#[test]
fn merges_convolutions_with_their_activation() {
    check_pass(
        |graph| crate::merge_siblings(graph, &|_| Merge::Alike),
        0.0,
        "graph(%x: f32[1, 3, 4], %A: f32[1, 4, 5], %B: f32[1, 4, 2]) {
            %a: f32[1, 3, 5] = conv %x, %A groups 1 [size 1]  %s = sigmoid %a  %t = mul %a, %s  %y = min %t, 0.1
            %b: f32[1, 3, 2] = conv %x, %B groups 1 [size 1]  %u = sigmoid %b  %v = mul %b, %u  %z = min %v, 0.2
            return %y, %z }",
        expect![[r#"
            %2: f32[1, 3, 7] = conv %x, %1 groups 1 [size 1] from " + "
            %3: f32[1, 3, 7] = sigmoid %2 from " + "
            %4: f32[1, 3, 7] = mul %2, %3 from " + "
            %7: f32[1, 3, 7] = min %4, %6 from " + "
            %8: f32[1, 3, 5] = view %7 [0, i1, i2]
            %9: f32[1, 3, 2] = view %7 [0, i1, i2 + 5]
            return %8, %9
        "#]],
    );
}

#[test]
fn pads_smaller_windows_and_is_itself_the_concatenation() {
    check_pass(
        |graph| crate::merge_siblings(graph, &|_| Merge::Padded),
        1e-6,
        "graph(%x: f32[1, 7, 6, 4], %A: f32[1, 3, 4, 5], %B: f32[3, 1, 4, 2], %C: f32[2, 2, 4, 3]) {
            %a: f32[1, 3, 6, 5] = conv %x, %A groups 1 [size 1 stride 2, size 3 before 1]
            %b: f32[1, 3, 6, 2] = conv %x, %B groups 1 [size 3 stride 2 before 1, size 1]
            %c: f32[1, 3, 6, 3] = conv %x, %C groups 1 [size 2 stride 2, size 2 before 2]
            %y = concat %c, %a, %b axis 3
            return %y }",
        expect![[r#"
            %2: f32[1, 3, 6, 10] = conv %x, %1 groups 1 [size 3 stride 2 before 1, size 4 before 2] from " +  + "
            return %2
        "#]],
    );
}

#[test]
fn a_concatenation_that_starts_with_a_slice_holds_the_whole_layer() {
    check_pass(
        |graph| crate::merge_siblings(graph, &|_| Merge::Alike),
        1e-6,
        "graph(%x: f32[1, 5, 4], %A: f32[1, 4, 2], %B: f32[1, 4, 8], %C: f32[3, 8, 3], %D: f32[3, 4, 1]) {
            %a: f32[1, 5, 2] = conv %x, %A groups 1 [size 1]
            %b: f32[1, 5, 8] = conv %x, %B groups 1 [size 1]
            %c: f32[1, 5, 3] = conv %b, %C groups 1 [size 3 before 1]
            %d: f32[1, 5, 1] = conv %x, %D groups 1 [size 3 before 1]
            %all = concat %a, %c, %d axis 2  %y = tanh %all
            return %y }",
        expect![[r#"
            %4: f32[1, 5, 10] = conv %x, %3 groups 1 [size 1] from " + "
            %5: f32[1, 5, 8] = view %4 [0, i1, i2]
            %6: f32[1, 5, 3] = conv %5, %1 groups 1 [size 3 before 1]
            %7: f32[1, 5, 1] = conv %x, %2 groups 1 [size 3 before 1]
            %8: f32[1, 5, 14] = concat %4, %6, %7 axis 2
            %9: f32[1, 5, 6] = view %8 [0, i1, i2 + 8]
            %10: f32[1, 5, 6] = tanh %9
            return %10
        "#]],
    );
}
