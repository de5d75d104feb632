//! Questions about a pattern that several libraries ask.

use offload::{Call, Operand, Pattern, Window};

/// How a batch of matrices lies.
#[derive(Clone, Copy)]
pub struct Matrix {
    /// Whether neighbours along the axis that was asked about are neighbours in memory. Otherwise those across it are.
    pub runs_along: bool,
    /// The distance between those runs.
    pub pitch: usize,
}

impl Matrix {
    /// `axis` is 1 or 2.
    pub fn of(operand: &Operand, axis: usize) -> Self {
        let (along, across) = (operand.strides[axis], operand.strides[3 - axis]);
        let runs_along = along == 1 && across >= operand.sizes[axis];
        Self { runs_along, pitch: if runs_along { across } else { along } }
    }
}

/// For libraries that count in `int`.
pub fn matrices_fit_i32(pattern: &Pattern) -> bool {
    let numbers = pattern.operands().flat_map(|x| x.sizes.iter().chain(x.strides.iter().skip(1)));
    numbers.copied().all(|number| i32::try_from(number).is_ok())
}

pub fn has_epilogue(pattern: &Pattern) -> bool {
    pattern.scale != 1.0 || pattern.bias.is_some() || pattern.addend.is_some() || pattern.activation.is_some()
}

pub fn signed(numbers: &[usize]) -> Vec<i64> {
    numbers.iter().map(|&number| number as i64).collect()
}

/// `[N, S…, C]` as `[N, C, S…]`, the order in which libraries name a convolution's axes however they lie.
pub fn channels_second(numbers: &[usize]) -> Vec<i64> {
    let mut numbers = signed(numbers);
    numbers[1..].rotate_right(1);
    numbers
}

/// A convolution's strides, dilations, and zeros before and after the input, each by axis.
pub fn window_lists(pattern: &Pattern, windows: &[Window]) -> [Vec<i64>; 4] {
    let after = |(axis, window): (usize, &Window)| {
        let [size, taps, outputs] =
            [&pattern.inputs[0], &pattern.inputs[1], &pattern.output].map(|x| x.sizes[axis + 1]);
        let end = (outputs - 1) * window.stride + (taps - 1) * window.dilation + 1;
        let least = end.saturating_sub(window.before + size);
        // More zeros change nothing until they make room for another output, and equal sides have the most kernels.
        let is_even = window.before >= least && 2 * window.before + size < end + window.stride;
        (if is_even { window.before } else { least }) as i64
    };
    let each = |field: fn(&Window) -> usize| windows.iter().map(|window| field(window) as i64).collect();
    [each(|w| w.stride), each(|w| w.dilation), each(|w| w.before), windows.iter().enumerate().map(after).collect()]
}

/// For libraries that add to what the output holds. The addend must have the output's type.
///
/// # Safety
/// `call` must hold the host's memory for the pattern.
pub unsafe fn copy_addend(pattern: &Pattern, call: &Call) {
    let (Some(addend), output) = (&pattern.addend, &pattern.output) else { return };
    let (size, mut outer, mut run) = (output.dtype.size(), output.sizes.len(), 1);
    while outer > 0 && addend.strides[outer - 1] == run && output.strides[outer - 1] == run {
        outer -= 1;
        run *= output.sizes[outer];
    }
    for number in 0..output.sizes[..outer].iter().product() {
        let (mut rest, mut from, mut to): (usize, usize, usize) = (number, 0, 0);
        for axis in (0..outer).rev() {
            from += rest % output.sizes[axis] * addend.strides[axis];
            to += rest % output.sizes[axis] * output.strides[axis];
            rest /= output.sizes[axis];
        }
        // SAFETY: both runs lie within their operands, which do not overlap.
        unsafe { call.addend.add(from * size).copy_to_nonoverlapping(call.output.add(to * size), run * size) };
    }
}
