//! Matrix instructions. Operands and results are addressed as the PTX manual's tables give them.

use crate::{Grid, Sketch};
use kernel::Instruction::*;
use kernel::{Array, BlockShape, Ty, Val};
use tensor::{DType, Expr};

const TYPES: [DType; 3] = [DType::F16, DType::BF16, DType::F32];

/// The element of both operands at a line and a depth.
fn element(line: u32, depth: u32) -> u32 {
    (line * 3 + depth * 5) % 7
}

/// The weighted total of a thread's four sums, for operands that are [`element`] and its lines from the ninth on.
fn total(dtype: DType, thread: u32) -> u32 {
    let sum = |at: u32| {
        let (row, column) = (thread / 32 * 16 + thread % 32 / 4 + at / 2 * 8, thread % 4 * 2 + at % 2);
        (0..32 / dtype.size() as u32).map(|depth| element(row, depth) * element(column + 8, depth)).sum::<u32>()
    };
    (0..4).map(|at| sum(at) * (at + 1)).sum()
}

impl Sketch {
    /// Lines of 64 bytes, whose second halves hold [`element`].
    fn operand(&self, dtype: DType, lines: usize) -> Array {
        let depth = 32 / dtype.size();
        let array = self.k.swizzled(dtype, lines * 2 * depth, 64);
        self.in_threads_below(lines, || {
            self.k.repeat(depth, |at| {
                let value = Val::index((&self.thread * 3 + &at * 5).modulo(7)).cast(DType::F32).cast(dtype);
                self.k.store(array, (&self.thread * 2 + 1) * depth + at, value);
            });
        });
        array
    }

    fn zeros(&self) -> Array {
        let sums = self.k.private(DType::F32, 4);
        self.k.store(sums, 0, Val::constant(Ty::new(DType::F32, 4), 0));
        sums
    }

    fn give_total(&self, sums: Array) {
        let weighted = (0..4_i64).map(|at| self.k.load(sums, at, 1) * (at + 1));
        self.give(weighted.reduce(|a, b| a + b).unwrap().cast(DType::U32));
    }

    /// The fragment of the warp's 16 lines.
    fn left_fragment(&self, operand: Array) -> Array {
        let (fragment, chunk) = (self.k.private(DType::U32, 4), 16 / operand.dtype.size());
        let (line, half) =
            (self.thread.floor_div(32) * 16 + self.thread.modulo(16), self.thread.floor_div(16).modulo(2));
        let row = operand.at((line * 4 + 2 + half) * chunk);
        self.k.issue(LoadMatrices { into: fragment.at(0), count: 4, row, transposed: false });
        fragment
    }
}

#[test]
fn warps_multiply() {
    for dtype in TYPES {
        let write = |s: &Sketch, fault: usize| {
            let (operand, right, sums) = (s.operand(dtype, 16), s.k.private(DType::U32, 2), s.zeros());
            s.unless(fault == 1, SyncWarp);
            let half = s.thread.floor_div(8).modulo(2) + if fault == 2 { 1 } else { 2 };
            let row = operand.at(((s.thread.modulo(8) + 8) * 4 + half) * (16 / dtype.size()) - usize::from(fault == 3));
            s.k.issue(LoadMatrices { into: right.at(0), count: 2, row, transposed: false });
            s.k.issue(Mma { dtype, sums: sums.at(0), left: s.left_fragment(operand).at(0), right: right.at(0) });
            s.give_total(sums);
        };
        Grid::of(1, 32).check(write, |n| total(dtype, n), &["race with the write", "undefined", "misaligned"]);
    }
}

#[test]
fn matrices_load_transposed() {
    let write = |s: &Sketch, _| {
        let (shared, fragment) = (s.k.shared(DType::U16, 64), s.k.private(DType::U32, 1));
        s.k.repeat(2, |at| s.k.store(shared, &s.thread * 2 + &at, Val::index(&s.thread * 2 + &at).cast(DType::U16)));
        s.k.issue(SyncWarp);
        s.k.issue(LoadMatrices { into: fragment.at(0), count: 1, row: shared.at(&s.thread * 8), transposed: true });
        s.give(s.k.load(fragment, 0, 1));
    };
    Grid::of(1, 32).check(write, |n| (n % 4 * 16 + n / 4) | (n % 4 * 16 + 8 + n / 4) << 16, &[]);
}

#[test]
fn warpgroups_multiply() {
    for (dtype, in_registers) in TYPES.into_iter().flat_map(|dtype| [(dtype, false), (dtype, true)]) {
        let write = |s: &Sketch, fault: usize| {
            let (operand, sums, depth) = (s.operand(dtype, 64), s.zeros(), 32 / dtype.size());
            s.unless(fault == 1, FenceAsync);
            s.k.issue(SyncBlock);
            let left = if in_registers { s.left_fragment(operand).at(0) } else { operand.at(depth) };
            s.unless(fault == 2, GroupFence);
            let line = match fault {
                3 => Expr::from(9),
                4 => s.thread.floor_div(64) * 8,
                _ => Expr::from(8),
            };
            s.k.issue(GroupMma {
                dtype,
                columns: 8,
                sums: sums.at(0),
                left: left.into(),
                right: operand.at((line * 2 + 1) * depth).into(),
                adds: true,
            });
            s.k.issue(GroupCommit);
            let overwrite =
                || s.in_threads_below(1, || s.k.store(operand, 17 * depth, Val::constant(Ty::new(dtype, 1), 9)));
            if fault == 5 {
                s.k.issue(SyncBlock);
                overwrite();
            }
            let settled = if fault == 6 { vec![] } else { vec![sums] };
            s.k.issue(GroupAwait { pending: usize::from(fault == 7), settled });
            overwrite();
            s.give_total(sums);
        };
        let reports = [
            "no proxy fence",
            "no warpgroup fence",
            "misaligned",
            "divergent",
            "race with the read `GroupMma",
            "settled",
            "in flight",
        ];
        Grid::of(1, 128).check(write, |n| total(dtype, n), &reports);
    }
}

#[test]
fn registers_come_from_other_warpgroups() {
    let write = |s: &Sketch, fault: usize| {
        let increase = || s.k.issue(SetRegisters { count: 232 + 8 * fault, increases: true });
        s.k.branch(Val::index_below(&s.thread, 256), increase, || {
            s.k.issue(SetRegisters { count: 40, increases: false })
        });
        s.give(s.own_number());
    };
    let shape = BlockShape { resident: Some(1), ..BlockShape::of(384) };
    Grid { shape, ..Grid::of(1, 384) }.check(write, |n| n, &["deadlock"]);
}
