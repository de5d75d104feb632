//! Loads, stores, branches and the barriers of blocks.

use crate::{Grid, INPUT_WORDS, Sketch};
use kernel::Instruction::*;
use kernel::{Scope, Val};
use tensor::{DType, Expr};

#[test]
fn accesses_stay_within_their_arrays() {
    let write = |s: &Sketch, fault: usize| {
        let (shared, private) = (s.k.shared(DType::U32, 32), s.k.private(DType::U32, 4));
        let (slot, element) = (&s.thread + usize::from(fault == 2), s.thread.modulo(4) + usize::from(fault == 3));
        s.k.store(shared, &slot, s.k.load(s.input, &s.thread + (INPUT_WORDS - 32 + usize::from(fault == 1)), 1));
        s.k.store(private, &element, s.k.load(shared, slot, 1));
        s.give(s.k.load(private, element, 1));
    };
    let reports =
        ["thread 31 of block 0 at `let v2: u32 = a0[", "out of bounds: 4 bytes from element 32 of a2", "out of bounds"];
    Grid::of(1, 32).check(write, |n| n + INPUT_WORDS as u32 - 32, &reports);
}

#[test]
fn vectors_are_aligned() {
    let write = |s: &Sketch, fault: usize| {
        let swizzled = s.k.swizzled(DType::U32, 256, 128);
        let plain =
            s.k.array(DType::U32, Scope::Shared { offset: if fault == 1 { 4 } else { 0 }, length: 128, swizzle: 0 });
        s.k.store(plain, &s.thread * 4, s.k.load(s.input, &s.thread * 4, 4));
        let at = &s.thread * 4 + if fault == 2 { 130 } else { 128 };
        s.k.store(swizzled, &at, s.k.load(plain, &s.thread * 4, 4));
        s.give(s.k.load(swizzled, at + 1, 1));
    };
    Grid::of(1, 32).check(write, |n| 4 * n + 1, &["misaligned: byte 4", "straddles"]);
}

#[test]
fn undefined_values_go_nowhere() {
    let write = |s: &Sketch, fault: usize| {
        let unset = s.k.load(s.k.shared(DType::U32, 32), &s.thread, 1);
        let pick = |planted: bool| s.own_number().lt(if planted { 31_i64 } else { 32 }).select(&s.own_number(), &unset);
        let at = s.k.index_of(pick(fault == 1), 0, 31);
        s.k.when(pick(fault == 2).lt(if fault == 4 { 31_i64 } else { 32 }), || {
            s.give(s.k.load(s.input, at, 1) + pick(fault == 3) / (s.own_number() + i64::from(fault != 5)));
        });
    };
    let reports = [
        "index depends on an undefined",
        "condition is undefined",
        "stored an undefined",
        "nothing wrote it",
        "byte 0",
    ];
    Grid::of(1, 32).check(write, |n| n, &reports);
}

#[test]
fn shared_memory_needs_barriers() {
    for (threads, warp, barrier) in [(128, 32, SyncBlock), (32, 32, SyncWarp), (128, 64, SyncBlock), (64, 64, SyncWarp)]
    {
        let write = |s: &Sketch, fault: usize| {
            let shared = s.k.shared(DType::U32, threads);
            s.k.store(shared, &s.thread, s.own_number());
            s.unless(fault == 1, barrier.clone());
            // Each thread reads what an earlier one wrote, so the order of running hides the missing barrier.
            let value = s.k.load(shared, s.thread.floor_div(2), 1);
            s.unless(fault == 2, barrier.clone());
            s.k.store(shared, Expr::from(threads - 1) - &s.thread, value.clone());
            s.give(value);
        };
        let grid = Grid { warp, ..Grid::of(1, threads) };
        grid.check(write, |n| n / 2, &["race with the write `a2[n1]", "race"]);
    }
}

#[test]
fn only_equal_stores_to_global_memory_may_meet() {
    let write = |s: &Sketch, fault: usize| {
        let value = [Expr::ONE, s.block.clone(), s.thread.clone(), Expr::ONE][fault].clone();
        s.give(Val::index(1).cast(DType::U32));
        s.k.store(
            s.output,
            0,
            Val::index(value.at_least(1 - i64::from(fault == 1)) + usize::from(fault == 1)).cast(DType::U32),
        );
        if fault == 3 {
            s.give(s.k.load(s.output, &s.thread, 1));
        }
    };
    Grid::of(2, 32).check(write, |_| 1, &["of block 0", "race with the write", "race with the write"]);
}

#[test]
fn collectives_need_every_thread() {
    let write = |s: &Sketch, fault: usize| {
        s.in_threads_below([64, 48, 32, 64][fault], || s.k.issue(SyncBlock));
        s.in_threads_below(if fault == 3 { 63 } else { 64 }, || {
            s.give(s.k.from_lane(&s.own_number(), &(s.own_number() ^ 33_i64)));
        });
    };
    Grid::of(1, 64).check(write, |n| n ^ 1, &["divergent", "deadlock: 1 warps have exited", "divergent"]);
    Grid { warp: 64, ..Grid::of(1, 64) }.check(write, |n| n ^ 33, &["divergent"]);
}

#[test]
fn lanes_loop_and_branch_on_their_own() {
    let write = |s: &Sketch, _| {
        let (sum, rest) = (s.k.mutable(s.own_number().like(0)), s.k.mutable(s.own_number()));
        s.k.repeat(&s.thread, |at| s.k.set(&sum, &*sum + s.k.load(s.input, at, 1)));
        s.k.repeat_while(rest.gt(0_i64), || {
            let is_odd = (&*rest & 1_i64).equals(1_i64);
            s.k.branch(is_odd, || s.k.set(&sum, &*sum + 1000_i64), || s.k.set(&sum, &*sum + 100_000_i64));
            s.k.set(&rest, &*rest >> 1_i64);
        });
        s.give(Val::clone(&sum));
    };
    let wanted = |n: u32| (0..n).sum::<u32>() + 1000 * n.count_ones() + 100_000 * (n.count_zeros() - n.leading_zeros());
    Grid::of(1, 64).check(write, wanted, &[]);
}

#[test]
fn narrow_indices_fit_32_bits() {
    let write = |s: &Sketch, fault: usize| {
        let scale = if fault == 1 { 1 << 27 } else { 1 << 26 };
        let product = s.k.keep_index(&s.thread * (scale as i64));
        s.give(s.k.load(s.input, product.floor_div(scale as i64), 1));
    };
    Grid::of(1, 32).check(write, |n| n, &["an index is 2147483648, which overflows 32 bits"]);
}

#[test]
fn inputs_are_awaited() {
    let write = |s: &Sketch, fault: usize| {
        if fault != 1 {
            s.k.settle(s.input);
        }
        let value = s.k.load(s.input, &s.thread, 1);
        s.in_threads_below(if fault == 2 { 31 } else { 32 }, || s.k.issue(AwaitInputs));
        s.give(value);
    };
    Grid::of(1, 32).check(write, |n| n, &["a0 is touched before", "a1 is touched before"]);
}

#[test]
fn blocks_fit_the_device() {
    let write = |s: &Sketch, fault: usize| {
        s.k.shared(DType::U8, (227 << 10) + fault);
        s.give(s.own_number());
    };
    Grid::of(1, 32).check(write, |n| n, &["232449 bytes of shared memory"]);
    assert!(Grid::of(1, 1056).run(|s| write(s, 0)).unwrap_err().message().contains("1056 threads"));
}

#[test]
fn a_failed_check_is_the_error() {
    let write = |s: &Sketch, fault: usize| {
        s.k.when(Val::index_below(31 - fault, &s.thread), || {
            s.k.fail("a{}b: index {} is bad".into(), Val::index(&s.thread))
        });
        s.give(s.own_number());
    };
    Grid::of(1, 32).check(write, |n| n, &["a{}b: index 31 is bad"]);
}

#[test]
fn ballots_count_the_lanes_of_any_width() {
    for warp in [32, 64] {
        let write = |s: &Sketch, fault: usize| {
            s.in_threads_below(128 - fault, || {
                let votes = s.k.ballot((s.own_number() & 3_i64).equals(0_i64), warp);
                s.give(votes.unary(kernel::Unary::CountOnes).cast(DType::U32));
            });
        };
        Grid { warp, ..Grid::of(1, 128) }.check(write, |_| warp as u32 / 4, &["divergent"]);
    }
}

#[test]
fn atomics_race_only_with_ordinary_accesses() {
    let write = |s: &Sketch, fault: usize| {
        let counter = s.k.shared(DType::U32, 1);
        s.in_threads_below(1, || s.k.store(counter, 0, s.own_number()));
        s.unless(fault == 1, SyncBlock);
        s.k.issue(AtomicAdd { into: None, to: counter.at(0), value: s.own_number() });
        s.unless(fault == 2, SyncBlock);
        s.give(s.k.load(counter, 0, 1));
    };
    Grid::of(1, 64).check(write, |_| 63 * 32, &["race with the write", "race with the write"]);
}
