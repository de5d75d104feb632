//! The matrix unit as Intel's AMX. Registers 0 to 3 hold the sums, 4 and 5 the bands, and 6 and 7 the columns.

use super::Printer;
use hardware::Cpu;
use kernel::{Matrix, MatrixAction};
use tensor::DType;

const WORD_BYTES: i64 = 4;
const REGISTER_ROW_BYTES: i64 = 64;
/// Of a row of sums, and of one word of every column.
const LINE_BYTES: i64 = Matrix::COLUMNS * WORD_BYTES;

fn assembly(text: &str, operands: &[&str]) -> String {
    let inputs: Vec<_> = operands.iter().map(|operand| format!(r#""r"({operand})"#)).collect();
    format!(r#"__asm__ volatile("{text}" :: {} : "memory"); "#, inputs.join(", "))
}

fn load(register: usize, address: &str, stride: &str) -> String {
    assembly(&format!("tileloadd (%0,%1,1), %%tmm{register}"), &[address, &format!("(long long)({stride})")])
}

pub(super) fn print(cpu: &Cpu, p: &mut Printer, matrix: &Matrix) -> String {
    if !cpu.extensions.contains(&Cpu::MATRIX_FEATURE) {
        return in_plain_c(p, matrix);
    }
    let (sums, rows, words) = (p.address(matrix.sums, &0.into()), p.index(&matrix.rows), matrix.words);
    match &matrix.action {
        MatrixAction::Begin => {
            let widths = [0, 0, 0, 0, 1, 1, 0, 0].map(|is_band| [REGISTER_ROW_BYTES, words * WORD_BYTES][is_band]);
            let entry = |(register, width): (usize, &i64)| {
                let height = if register < 6 { rows.clone() } else { words.to_string() };
                format!(", [{}] = {width}, [{}] = {height}", 16 + 2 * register, 48 + register)
            };
            let entries: String = widths.iter().enumerate().map(entry).collect();
            format!("{{ unsigned char shapes[64] = {{1{entries}}}; {}}}", assembly("ldtilecfg (%0)", &["shapes"]))
        }
        MatrixAction::Clear => (0..4).map(|sum| assembly(&format!("tilezero %%tmm{sum}"), &[])).collect(),
        MatrixAction::Add { left, bands, row_stride, right, first } => {
            let stride = p.index(&(row_stride * left.dtype.size()));
            let [upper, lower] = [0, 1].map(|band| load(4 + band, &p.address(*left, &bands[band]), &stride));
            let [near, far] = [0, 1].map(|half| {
                let first = first + half * REGISTER_ROW_BYTES as usize / right.dtype.size();
                load(6 + half, &p.address(*right, &first), &LINE_BYTES.to_string())
            });
            let name = if right.dtype == DType::BF16 { "tdpbf16ps" } else { "tdpbusd" };
            let add =
                |sum: usize| assembly(&format!("{name} %%tmm{}, %%tmm{}, %%tmm{sum}", 6 + sum % 2, 4 + sum / 2), &[]);
            [upper, near, add(0), far, add(1), lower, add(2), add(3)].concat()
        }
        MatrixAction::Store => {
            let store = |sum: i64| {
                let offset = sum / 2 * Matrix::MOST_ROWS * LINE_BYTES + sum % 2 * REGISTER_ROW_BYTES;
                assembly(&format!("tilestored %%tmm{sum}, {offset}(%0,%1,1)"), &[&sums, &format!("{LINE_BYTES}LL")])
            };
            (0..4).map(store).collect()
        }
        MatrixAction::End => assembly("tilerelease", &[]),
    }
}

/// The same with an array for the unit's registers, which lets a CPU without the unit test its kernels.
fn in_plain_c(p: &mut Printer, matrix: &Matrix) -> String {
    let (sums, rows, words) = (p.address(matrix.sums, &0.into()), p.index(&matrix.rows), matrix.words);
    let (most_rows, columns) = (Matrix::MOST_ROWS, Matrix::COLUMNS);
    let size = 2 * most_rows * columns;
    match &matrix.action {
        MatrixAction::Begin => format!("__typeof__(*({sums})) in_unit[{size}];"),
        MatrixAction::Clear => format!("for (int at = 0; at < {size}; at++) in_unit[at] = 0;"),
        MatrixAction::Add { left, bands, row_stride, right, first } => {
            let (count, weights) = (WORD_BYTES / right.dtype.size() as i64, p.address(*right, first));
            let factor = |element: String, is_left| match (right.dtype, is_left) {
                (DType::BF16, _) => {
                    format!("((union {{ unsigned u; float f; }}){{(unsigned)((unsigned short *){element} << 16}}).f")
                }
                (_, true) => format!("((unsigned char *){element}"),
                (_, false) => format!("((signed char *){element}"),
            };
            let band = |(band, start): (i64, &tensor::Expr)| {
                let row = format!("({} + row * ({})))[step]", p.address(*left, start), p.index(row_stride));
                let column = format!("({weights}))[(step / {count} * {columns} + column) * {count} + step % {count}]");
                format!(
                    "for (int row = 0; row < {rows}; row++) for (int step = 0; step < {}; step++) \
                     for (int column = 0; column < {columns}; column++) in_unit[({} + row) * {columns} + column] += {} * {}; ",
                    words * count,
                    band * most_rows,
                    factor(row, true),
                    factor(column, false)
                )
            };
            (0..).zip(bands).map(band).collect()
        }
        MatrixAction::Store => format!("for (int at = 0; at < {size}; at++) ({sums})[at] = in_unit[at];"),
        MatrixAction::End => String::new(),
    }
}
