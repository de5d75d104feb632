//! The arithmetic of matrix instructions, with the fragment layouts of the PTX manual.
//!
//! In every fragment, lane `4 g + t` holds parts of rows `g` and `g + 8`, and `t` says which.

use crate::program::Register;
use crate::registers::Registers;
use half::f16;
use kernel::{WAVE, WAVE_SIDE};
use std::ops::Range;
use tensor::{DType, Scalar};

/// The bytes of one dense instruction's depth.
pub(super) const DEPTH: usize = 32;
const TF32_BITS: u32 = !0x1fff;

/// To nearest, with ties away from zero.
pub(super) fn round_to_tf32(bits: u32) -> u32 {
    if f32::from_bits(bits).is_nan() { f32::NAN.to_bits() } else { (bits + 0x1000) & TF32_BITS }
}

/// A row of the left operand or a column of the right one. An `f32` holds any sum of 32 products of bytes exactly.
#[derive(Clone, Copy, Default)]
pub(super) struct Line {
    values: [f32; DEPTH],
    undefined: bool,
}

impl Line {
    pub fn set_word(&mut self, dtype: DType, position: usize, word: u32, undefined: bool) {
        let count = 4 / dtype.size();
        for (at, value) in self.values[count * position..][..count].iter_mut().enumerate() {
            let bits = word >> (32 / count * at);
            *value = match dtype {
                DType::F32 => f32::from_bits(bits & TF32_BITS),
                DType::F16 => f16::from_bits(bits as u16).to_f32_const(),
                DType::BF16 => f32::from_bits(bits << 16),
                _ => Scalar::from_bits(dtype, u64::from(bits as u8)).as_f64() as f32,
            };
        }
        self.undefined |= undefined;
    }

    /// The columns of rows of 16 elements.
    pub fn transposed(rows: &[Self]) -> [Self; DEPTH / 2] {
        let undefined = rows.iter().any(|row| row.undefined);
        let values = |column: usize| std::array::from_fn(|step| rows.get(step).map_or(0.0, |row| row.values[column]));
        std::array::from_fn(|column| Self { values: values(column), undefined })
    }

    /// Puts each pair of a warp's sparse rows at its two positions among four.
    pub fn spread(
        rows: &mut [Self],
        registers: &Registers,
        positions: Register,
        selector: usize,
    ) -> Result<(), String> {
        for (number, row) in rows.iter_mut().enumerate() {
            let kept = std::mem::take(&mut row.values);
            for pair in 0..DEPTH / 4 {
                let lane = 4 * (number % 8) + 2 * selector + pair / 4;
                let code = registers.get(positions, lane) as usize >> (16 * (number / 8) + 4 * (pair % 4));
                let (first, second) = (code & 3, code >> 2 & 3);
                if first >= second || registers.is_undefined(positions, lane) {
                    return Err("the positions of a sparse pair must be defined and ascending".into());
                }
                (row.values[4 * pair + first], row.values[4 * pair + second]) = (kept[2 * pair], kept[2 * pair + 1]);
            }
        }
        Ok(())
    }

    fn dot(&self, other: &Self) -> f32 {
        let part = |at: usize| (0..4).map(|step| self.values[at + 8 * step] * other.values[at + 8 * step]).sum::<f32>();
        std::array::from_fn::<_, 8, _>(part).iter().sum()
    }
}

/// The lines of a fragment: 16 in four registers, or 8 in two.
pub(super) fn fragment(registers: &Registers, dtype: DType, held: Range<Register>) -> Vec<Line> {
    let eights = held.len() / 2;
    let mut lines = vec![Line::default(); 8 * eights];
    for (at, register) in held.enumerate() {
        for (lane, word) in registers.row(register).iter().enumerate() {
            let word = if dtype == DType::F32 { round_to_tf32(word.get() as u32) } else { word.get() as u32 };
            let (line, position) = (lane / 4 + 8 * (at % eights), lane % 4 + 4 * (at / eights));
            lines[line].set_word(dtype, position, word, registers.is_undefined(register, lane));
        }
    }
    lines
}

/// Four registers of sums hold each eight columns.
pub(super) fn accumulate(registers: &mut Registers, dtype: DType, sums: Register, rows: &[Line], columns: &[Line]) {
    let is_integer = dtype.is_integer();
    for at in 0..columns.len() / 2 {
        let mut undefined = 0;
        for (lane, sum) in registers.row(sums + at).iter().enumerate() {
            let (row, column) = (&rows[lane / 4 + at / 2 % 2 * 8], &columns[at / 4 * 8 + lane % 4 * 2 + at % 2]);
            sum.set(match is_integer {
                true => (sum.get() as i32).wrapping_add(row.dot(column) as i32) as u64,
                false => (f32::from_bits(sum.get() as u32) + row.dot(column)).to_bits().into(),
            });
            undefined |= u64::from(row.undefined || column.undefined) << lane;
        }
        registers.undefined[sums + at] |= undefined;
    }
}

/// `mma.m16n8k4`, in which `t` is the step of the depth.
pub(super) fn multiply_doubles(registers: &mut Registers, sums: Register, left: Register, right: Register) {
    for (at, lane) in (0..4).flat_map(|at| (0..hardware::Gpu::WARP).map(move |lane| (at, lane))) {
        let read =
            |register, lane| (f64::from_bits(registers.get(register, lane)), registers.is_undefined(register, lane));
        let (sum, undefined) = (0..4).fold(read(sums + at, lane), |sum, step| {
            let (a, b) = (read(left + at / 2, lane / 4 * 4 + step), read(right, (lane % 4 * 2 + at % 2) * 4 + step));
            (a.0.mul_add(b.0, sum.0), sum.1 || a.1 || b.1)
        });
        registers.set(sums + at, lane, sum.to_bits(), undefined);
    }
}

/// See [`kernel::Instruction::WaveMma`].
pub(super) fn multiply_in_wave(registers: &mut Registers, dtype: DType, [sums, left, right]: [Register; 3]) {
    let words = if dtype == DType::F32 { 1 } else { 2 };
    let [rows, columns] = [left, right].map(|first| {
        let mut lines = [Line::default(); WAVE_SIDE];
        for (at, lane) in (0..words).flat_map(|at| (0..WAVE).map(move |lane| (at, lane))) {
            let (line, word) = (&mut lines[lane % WAVE_SIDE], registers.get(first + at, lane) as u32);
            let position = lane / WAVE_SIDE * words + at;
            line.set_word(dtype, position, word, registers.is_undefined(first + at, lane));
            if dtype == DType::F32 {
                // No digit is dropped.
                line.values[position] = f32::from_bits(word);
            }
        }
        lines
    });
    for (at, lane) in (0..4).flat_map(|at| (0..WAVE).map(move |lane| (at, lane))) {
        let (row, column) = (&rows[lane / WAVE_SIDE * 4 + at], &columns[lane % WAVE_SIDE]);
        let sum = f32::from_bits(registers.get(sums + at, lane) as u32) + row.dot(column);
        let undefined = registers.is_undefined(sums + at, lane) || row.undefined || column.undefined;
        registers.set(sums + at, lane, sum.to_bits().into(), undefined);
    }
}
