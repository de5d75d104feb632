//! Layout, and what joins a convolution or a matrix product.

use super::check;
use expect_test::expect;

#[test]
fn cancels_transpositions_across_squeeze_and_excite() {
    check(
        "graph<N = 0:2:99>(%x: f32[N, 5, 4, 3], %A: f32[1, 1, 3, 6], %B: f32[1, 1, 6, 6]) {
            %a: f32[N, 5, 4, 6] = conv %x, %A groups 1 [size 1, size 1]  %first = transpose %a [0, 3, 1, 2]
            %pooled = reduce %first sum [2, 3]  %last = transpose %pooled [0, 2, 3, 1]
            %b: f32[N, 1, 1, 6] = conv %last, %B groups 1 [size 1, size 1]  %c = transpose %b [0, 3, 1, 2]
            %gate = sigmoid %c  %gated = mul %gate, %first  %joined = concat %gated, %first axis 1
            %y = transpose %joined [0, 2, 3, 1]
            return %y }",
        expect![[r#"
            %3: f32[N, 5, 4, 6] = conv %x, %1 groups 1 [size 1, size 1]
            %4: f32[N, 1, 1, 6] = reduce %3 sum [1, 2]
            %5: f32[N, 1, 1, 6] = conv %4, %2 groups 1 [size 1, size 1]
            %6: f32[N, 1, 1, 6] = sigmoid %5
            %7: f32[N, 5, 4, 6] = view %6 [i0, 0, 0, i3]
            %8: f32[N, 5, 4, 6] = mul %7, %3
            %9: f32[N, 5, 4, 12] = concat %8, %3 axis 3
            return %9
        "#]],
    );
}

#[test]
fn cancels_transpositions_across_a_resize_and_a_channel_shuffle() {
    check(
        "graph(%x: f32[1, 2, 3, 6], %rows: i64[4]) {
            %a: f32[1, 2, 3, 6] = pool %x max [size 2 before 1, size 1]  %first = transpose %a [0, 3, 1, 2]
            %at: i64[1, 6, 4, 3] = view %rows [i2]  %resized: f32[1, 6, 4, 3] = gather %first, %at [0, i1, ?, i3]
            %groups: f32[1, 2, 3, 4, 3] = reshape %resized  %swapped = transpose %groups [0, 2, 1, 3, 4]
            %shuffled: f32[1, 6, 4, 3] = reshape %swapped  %b = tanh %shuffled  %y = transpose %b [0, 2, 3, 1]
            return %y }",
        expect![[r#"
            %2: f32[1, 2, 3, 6] = pool %x max [size 2 before 1, size 1]
            %3: i64[1, 4, 3, 6] = view %rows [i1]
            %4: f32[1, 4, 3, 6] = gather %2, %3 [0, ?, i2, i3]
            %5: f32[1, 4, 3, 3, 2] = view %4 [0, i1, i2, i3 + 3*i4]
            %6: f32[1, 4, 3, 6] = reshape %5
            %7: f32[1, 4, 3, 6] = tanh %6
            return %7
        "#]],
    );
}

#[test]
fn absorbs_padding_and_batch_norm() {
    check(
        "graph<N = 0:2:99>(%x: f32[N, 2, 5], %W: f32[3, 2, 4], %Mean: f32[4, 1], %Scale: f32[4, 1], %Shift: f32[4, 1]) {
            %padded: f32[N, 2, 8] = pad %x, 0 [i0, i1, i2 - 2]  %last = transpose %padded [0, 2, 1]
            %a: f32[N, 7, 4] = conv %last, %W groups 1 [size 3 before 1]  %first = transpose %a [0, 2, 1]
            %b = sub %first, %Mean  %c = div %b, %Scale  %y = add %Shift, %c
            return %y }",
        expect![[r#"
            %1: f32[N, 5, 2] = view %x [i0, i2, i1]
            %3: f32[N, 7, 4] = conv %1, %2 groups 1 [size 3 before 3]
            %6: f32[N, 7, 4] = add %3, %5
            %7: f32[N, 4, 7] = view %6 [i0, i2, i1]
            return %7
        "#]],
    );
}

#[test]
fn keeps_padding_that_a_window_would_not_read_alike() {
    check(
        "graph(%x: f32[1, 5, 2], %W: f32[3, 2, 4]) {
            %zeros: f32[1, 7, 2] = pad %x, 0 [0, i1 - 1, i2]  %a: f32[1, 6, 2] = pool %zeros max [size 2]
            %lowest: f32[1, 7, 2] = pad %x, -inf [0, i1 - 1, i2]  %b: f32[1, 6, 2] = pool %lowest max [size 2]
            %cropped: f32[1, 5, 2] = pad %x, 0 [0, i1 + 1, i2]  %c: f32[1, 5, 4] = conv %cropped, %W groups 1 [size 3 before 1]
            return %a, %b, %c }",
        expect![[r#"
            %3: f32[1, 7, 2] = pad %x, %2 [0, i1 - 1, i2]
            %4: f32[1, 6, 2] = pool %3 max [size 2]
            %5: f32[1, 6, 2] = pool %x max [size 2 before 1]
            %6: f32[1, 5, 2] = pad %x, %2 [0, i1 + 1, i2]
            %7: f32[1, 5, 4] = conv %6, %1 groups 1 [size 3 before 1]
            return %4, %5, %7
        "#]],
    );
}

#[test]
fn drops_taps_that_read_only_padding() {
    check(
        "graph(%x: f32[1, 4, 6, 2], %W: f32[3, 3, 2, 3]) {
            %y: f32[1, 4, 6, 3] = conv %x, %W groups 1 [size 3 dilation 4 before 4, size 3 dilation 4 before 4]
            return %y }",
        expect![[r#"
            %2: f32[1, 4, 6, 3] = conv %x, %1 groups 1 [size 1, size 3 dilation 4 before 4]
            return %2
        "#]],
    );
}

#[test]
fn keeps_an_infinite_scale_out_of_the_weights() {
    check(
        "graph(%x: f32[2, 3], %W: f32[3, 4]) { %a = matmul %x, %W  %y = mul %a, inf return %y }",
        expect![[r#"
        %2: f32[2, 4] = matmul %x, %1
        %5: f32[2, 4] = mul %2, %4
        return %5
    "#]],
    );
}

#[test]
fn puts_an_epilogue_directly_after_its_product() {
    check(
        "graph<N = 0:2:99>(%x: f32[3*N, 4], %skip: f32[N, 3, 5], %W: f32[4, 5], %Bias: f32[5]) {
            %a = matmul %x, %W  %b: f32[N, 3, 5] = reshape %a  %c = add %b, %Bias  %y = add %skip, %c
            return %y }",
        expect![[r#"
            %4: f32[3*N, 5] = matmul %x, %2
            %6: f32[3*N, 5] = add %4, %5
            %7: f32[3*N, 5] = reshape %skip
            %8: f32[3*N, 5] = add %7, %6
            %9: f32[N, 3, 5] = reshape %8
            return %9
        "#]],
    );
}

#[test]
fn computes_the_input_of_a_convolution_channels_last() {
    check(
        "graph(%x: f32[1, 2, 5], %W: f32[3, 2, 4]) {
            %a = tanh %x  %mirrored: f32[1, 6, 2] = view %a [0, i2, max(i1 - 1, 1 - i1)]
            %y: f32[1, 4, 4] = conv %mirrored, %W groups 1 [size 3]
            return %y }",
        expect![[r#"
            %2: f32[1, 5, 2] = view %x [0, i2, i1]
            %3: f32[1, 5, 2] = tanh %2
            %4: f32[1, 6, 2] = view %3 [0, max(i1 - 1, -i1 + 1), i2]
            %5: f32[1, 4, 4] = conv %4, %1 groups 1 [size 3]
            return %5
        "#]],
    );
}

#[test]
fn a_half_precision_residual_stream_is_summed_wide() {
    super::check_pass(
        crate::residual::widen_residuals,
        1e-2,
        "graph(%x: f16[2, 4], %W: f16[4, 4], %Scale: f16[4]) {
            %a = matmul %x, %W  %sum = add %a, %x  %n: f16[2, 4] = normalize %sum epsilon 1e-5
            %y = mul %n, %Scale
            %b = matmul %y, %W  %next = add %b, %sum  %z: f16[2, 4] = normalize %next epsilon 1e-5
            return %z }",
        expect![[r#"
            %2: f16[2, 4] = matmul %x, %1
            %3: f32[2, 4] = cast %2
            %4: f32[2, 4] = cast %x
            %5: f32[2, 4] = add %3, %4
            %6: f32[2, 4] = normalize %5 epsilon 1e-5
            %9: f32[2, 4] = mul %6, %8
            %10: f16[2, 4] = cast %9
            %11: f16[2, 4] = matmul %10, %1
            %12: f32[2, 4] = cast %11
            %13: f32[2, 4] = add %12, %5
            %14: f32[2, 4] = normalize %13 epsilon 1e-5
            %15: f16[2, 4] = cast %14
            return %15
        "#]],
    );
}

#[test]
fn moves_an_activation_into_the_parts_of_a_concatenation() {
    check(
        "graph(%x: f32[1, 4, 3], %A: f32[1, 3, 2], %B: f32[3, 3, 5], %Scale: f32[7]) {
            %a: f32[1, 4, 2] = conv %x, %A groups 1 [size 1]  %b: f32[1, 4, 5] = conv %x, %B groups 1 [size 3 before 1]
            %joined = concat %a, %b axis 2  %scaled = mul %joined, %Scale  %y = tanh %scaled
            return %y }",
        expect![[r#"
            %2: f32[1, 4, 2] = conv %x, %1 groups 1 [size 1]
            %4: f32[1, 4, 5] = conv %x, %3 groups 1 [size 3 before 1]
            %5: f32[1, 4, 2] = tanh %2
            %6: f32[1, 4, 5] = tanh %4
            %7: f32[1, 4, 7] = concat %5, %6 axis 2
            return %7
        "#]],
    );
}

#[test]
fn pads_only_what_a_strided_view_reads() {
    check(
        "graph(%x: f32[5, 3]) {
            %padded: f32[5, 3] = pad %x, 0 [i0 + 1, i1]  %y: f32[3, 3] = view %padded [2*i0, i1]
            return %y }",
        expect![[r#"
            %2: f32[3, 3] = pad %x, %1 [2*i0 + 1, i1]
            return %2
        "#]],
    );
}

#[test]
fn a_group_norm_stays_channels_last() {
    check(
        "graph<H = 1:3:99>(%x: f32[2, H, 4, 6], %Scale: f32[3, 1]) {
            %a: f32[2, H, 4, 6] = pool %x max [size 1, size 2 before 1]  %first = transpose %a [0, 3, 1, 2]
            %rows: f32[2, 3, 8*H] = reshape %first  %normal: f32[2, 3, 8*H] = normalize %rows centered epsilon 0.01
            %scaled = mul %normal, %Scale  %image: f32[2, 6, H, 4] = reshape %scaled  %y = transpose %image [0, 2, 3, 1]
            return %y }",
        expect![[r#"
            %2: f32[2, H, 4, 6] = pool %x max [size 1, size 2 before 1]
            %3: f32[2, 1, 1, 6] = reduce %2 sum [1, 2]
            %4: f32[2, 1, 1, 6, 2] = view %3 [i0, 0, 0, i4 + 2*div(i3, 2)]
            %5: f32[2, 1, 1, 6, 1] = reduce %4 sum [4]
            %6: f32[2, 1, 1, 6] = view %5 [i0, 0, 0, i3, 0]
            %7: i64[] = symbolic [8*H]
            %8: f32[] = cast %7
            %9: f32[2, 1, 1, 6] = view %8 []
            %10: f32[2, 1, 1, 6] = div %6, %9
            %11: f32[2, H, 4, 6] = view %10 [i0, 0, 0, i3]
            %12: f32[2, H, 4, 6] = sub %2, %11
            %13: f32[2, H, 4, 6] = sub %11, %2
            %14: f32[2, H, 4, 6] = mul %13, %13
            %15: f32[2, 1, 1, 6] = reduce %14 sum [1, 2]
            %16: f32[2, 1, 1, 6, 2] = view %15 [i0, 0, 0, i4 + 2*div(i3, 2)]
            %17: f32[2, 1, 1, 6, 1] = reduce %16 sum [4]
            %18: f32[2, 1, 1, 6] = view %17 [i0, 0, 0, i3, 0]
            %19: f32[2, 1, 1, 6] = div %18, %9
            %22: f32[2, 1, 1, 6] = add %19, %21
            %23: f32[2, 1, 1, 6] = sqrt %22
            %26: f32[2, 1, 1, 6] = div %25, %23
            %27: f32[2, H, 4, 6] = view %26 [i0, 0, 0, i3]
            %28: f32[2, H, 4, 6] = mul %12, %27
            %30: f32[2, H, 4, 6] = mul %28, %29
            return %30
        "#]],
    );
}

#[test]
fn an_image_is_transposed_before_it_is_enlarged() {
    check(
        "graph(%x: f32[1, 2, 3, 6], %rows: i64[8], %columns: i64[9]) {
            %a: f32[1, 2, 3, 6] = pool %x max [size 1, size 2 before 1]  %first = transpose %a [0, 3, 1, 2]
            %across: i64[1, 6, 2, 9] = view %columns [i3]  %wide: f32[1, 6, 2, 9] = gather %first, %across [0, i1, i2, ?]
            %down: i64[1, 6, 8, 9] = view %rows [i2]  %tall: f32[1, 6, 8, 9] = gather %wide, %down [0, i1, ?, i3]
            %y = tanh %tall
            return %y }",
        expect![[r#"
            %3: f32[1, 2, 3, 6] = pool %x max [size 1, size 2 before 1]
            %4: f32[1, 6, 2, 3] = view %3 [0, i2, i3, i1]
            %5: i64[1, 6, 2, 9] = view %columns [i3]
            %6: f32[1, 6, 2, 9] = gather %4, %5 [0, i1, i2, ?]
            %7: i64[1, 6, 8, 9] = view %rows [i2]
            %8: f32[1, 6, 8, 9] = gather %6, %7 [0, i1, ?, i3]
            %9: f32[1, 6, 8, 9] = tanh %8
            return %9
        "#]],
    );
}

#[test]
fn a_large_maximum_is_taken_axis_by_axis() {
    check(
        "graph(%x: f32[1, 9, 8, 2]) {
            %y: f32[1, 5, 8, 2] = pool %x max [size 7 stride 2 before 3, size 9 before 4]
            return %y }",
        expect![[r#"
            %1: f32[1, 9, 8, 2] = pool %x max [size 1, size 9 before 4]
            %2: f32[1, 5, 8, 2] = pool %1 max [size 7 stride 2 before 3, size 1]
            return %2
        "#]],
    );
}
