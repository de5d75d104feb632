//! Asynchronous copies and `mbarrier`s.

use crate::{Grid, Sketch};
use kernel::Instruction::*;
use kernel::{Array, Val};
use plan::{Piece, TensorMap};
use tensor::{DType, Expr};

pub fn map(sizes: &[usize], strides: &[usize], swizzle: u32, piece: Piece) -> TensorMap<Expr> {
    let [sizes, strides] = [sizes, strides].map(|numbers| numbers.iter().map(|&number| number.into()).collect());
    TensorMap {
        argument: 0,
        element_bytes: 4,
        rounds_to_tf32: false,
        offset: Expr::ZERO,
        sizes,
        strides,
        swizzle,
        piece,
    }
}

impl Sketch {
    /// Barriers that the whole block may use.
    pub fn barriers(&self, arrivals: &[usize], fenced: bool) -> Array {
        let array = self.k.shared(DType::U64, arrivals.len());
        self.in_threads_below(1, || {
            for (at, &arrivals) in arrivals.iter().enumerate() {
                self.k.issue(InitBarrier { barrier: array.at(at), arrivals });
            }
        });
        self.unless(!fenced, FenceAsync);
        self.k.issue(SyncBlock);
        array
    }

    /// Copies one piece of 64 words, and gives each thread its own.
    fn give_piece(&self, map: TensorMap<Expr>, coordinates: &[i64], taps: &[i64], shift: usize) {
        let (tile, full) = (self.k.swizzled(DType::U32, 256, map.swizzle as usize), self.barriers(&[1], true).at(0));
        let [coordinates, taps] = [coordinates, taps].map(|numbers| numbers.iter().map(|&at| at.into()).collect());
        let map = self.k.tensor_map(map);
        self.in_threads_below(1, || {
            self.k.issue(Arrive { barrier: full.clone(), bytes: 256 });
            self.k.issue(CopyPiece {
                to: tile.at(shift),
                map,
                coordinates,
                taps,
                barrier: full.clone(),
                multicast: false,
            });
        });
        self.k.issue(AwaitPhase { barrier: full, parity: Expr::ZERO });
        self.give(self.k.load(tile, &self.thread, 1));
    }
}

#[test]
fn copies_are_awaited_by_group() {
    let write = |s: &Sketch, fault: usize| {
        let shared = s.k.shared(DType::U32, 512);
        for half in [0, 256] {
            let (at, valid) = (&s.thread * 4 + half, Val::index_below(&s.thread, 60));
            s.k.issue(CopyAsync {
                to: shared.at(&at),
                from: s.input.at(at + usize::from(fault == 4)),
                bytes: 16,
                valid,
            });
            s.unless(fault == 1 && half > 0, CommitCopies);
        }
        s.k.issue(AwaitCopies { pending: if fault == 2 { 2 } else { 1 } });
        s.unless(fault == 3, SyncBlock);
        s.give(s.k.load(shared, (Expr::from(63) - &s.thread) * 4, 1));
    };
    let race = "race with the write `CopyAsync";
    Grid::of(1, 64).check(
        write,
        |n| if n < 4 { 0 } else { 4 * (63 - n) },
        &[race, race, "race with the read", "misaligned"],
    );
}

#[test]
fn a_producer_and_its_consumers_take_turns() {
    let write = |s: &Sketch, fault: usize| {
        let (tile, barriers) = (s.k.swizzled(DType::U32, 32, 0), s.barriers(&[1, 1], fault != 1));
        let (full, empty) = (barriers.at(0), barriers.at(1));
        let (map, sum) =
            (s.k.tensor_map(map(&[128], &[], 0, Piece::Tile(vec![32]))), s.k.mutable(s.own_number().like(0)));
        let produce = |step: Expr| {
            s.unless(fault == 2, AwaitPhase { barrier: empty.clone(), parity: (&step + 1).modulo(2) });
            s.k.issue(Arrive { barrier: full.clone(), bytes: if fault == 3 { 256 } else { 128 } });
            let coordinates = vec![step * 32];
            s.k.issue(CopyPiece {
                to: tile.at(0),
                map,
                coordinates,
                taps: vec![],
                barrier: full.clone(),
                multicast: false,
            });
        };
        let consume = |step: Expr| {
            s.k.issue(AwaitPhase { barrier: full.clone(), parity: (step + usize::from(fault == 4)).modulo(2) });
            s.k.set(&sum, &*sum + s.k.load(tile, &s.thread, 1));
            s.unless(fault == 5, SyncWarp);
            s.in_threads_below(1, || s.k.issue(Arrive { barrier: empty.clone(), bytes: 0 }));
        };
        s.k.branch(
            Val::index_below(&s.thread, 32),
            || s.k.repeat(4, consume),
            || s.k.in_one_lane(|| s.k.repeat(4, produce)),
        );
        s.give(Val::clone(&sum));
    };
    let reports = [
        "no proxy fence follows the write `InitBarrier",
        "race",
        "lacks 0 arrivals and 128 bytes",
        "deadlock",
        "race with the read",
    ];
    Grid::of(1, 64).check(write, |n| if n < 32 { 4 * n + 192 } else { 0 }, &reports);
}

#[test]
fn a_parity_names_one_phase() {
    let write = |s: &Sketch, fault: usize| {
        let (barriers, is_first) = (s.barriers(&[1, 1], false), Val::index_below(&s.thread, 32));
        let arrive = |at: usize| s.k.in_one_lane(|| s.k.issue(Arrive { barrier: barriers.at(at), bytes: 0 }));
        let wait = |at: usize, parity: usize| AwaitPhase { barrier: barriers.at(at), parity: parity.into() };
        let lead = || {
            arrive(0);
            s.unless(fault == 1, wait(0, 0));
            s.unless(fault == 1 || fault == 2, wait(1, 0));
            arrive(0);
        };
        s.k.branch(is_first, lead, || {
            s.unless(fault == 2, wait(0, 0));
            arrive(1);
            s.k.issue(wait(0, 1));
        });
        s.give(s.own_number());
    };
    Grid::of(1, 64).check(write, |n| n, &["could count for phase 1 or the one before", "race"]);
}

#[test]
fn a_waiter_cannot_be_lapped() {
    let write = |s: &Sketch, fault: usize| {
        let barrier = s.barriers(&[1], false).at(0);
        let arrive = || {
            s.k.when(Val::index(&s.thread).equals(32_i64), || s.k.issue(Arrive { barrier: barrier.clone(), bytes: 0 }))
        };
        arrive();
        s.k.issue(SyncBlock);
        s.k.issue(AwaitPhase { barrier: barrier.clone(), parity: Expr::ZERO });
        // This barrier makes the warps run in the lucky order, but orders no access.
        s.k.issue(ClusterArrive);
        s.k.issue(ClusterWait);
        s.unless(fault == 1, SyncBlock);
        arrive();
        s.give(s.own_number());
    };
    Grid::of(1, 64).check(write, |n| n, &["could end before `AwaitPhase"]);
}

#[test]
fn tiles_are_filled_with_zeros_and_swizzled() {
    let write = |s: &Sketch, fault: usize| {
        let piece = Piece::Tile(vec![if fault == 1 { 16 } else { 8 }, if fault == 2 { 257 } else { 8 }]);
        let map = map(&[10, 5], &[[48, 48, 48, 40, 48, 48, 8192][fault]], 32, piece);
        s.give_piece(map, &[if fault == 4 { 2 } else { 4 }, -1], &[], if fault == 5 { 8 } else { 0 });
    };
    let wanted = |n: u32| if (1..=5).contains(&(n / 8)) && n % 8 < 6 { (n / 8 - 1) * 12 + 4 + n % 8 } else { 0 };
    let reports =
        ["as long as its swizzle", "1 to 256", "multiples of 16", "start at aligned", "misaligned", "out of bounds"];
    Grid::of(1, 64).check(write, wanted, &reports);
}

/// A 3x3 convolution with a stride of 2 and a padding of 1, over two images of 3 rows of 5 pixels.
#[test]
fn windows_run_through_rows_and_images() {
    let write = |s: &Sketch, fault: usize| {
        let (lower, steps) = (vec![if fault == 1 { -129 } else { -1 }, -1], vec![if fault == 2 { 9 } else { 2 }, 2]);
        let piece = Piece::Windows { channels: 4, pixels: 16, lower, upper: vec![-1, -1], steps };
        let (start, tap) = (if fault == 3 { 5 } else { 1 }, if fault == 4 { 256 } else { 2 });
        s.give_piece(map(&[4, 5, 3, 2], &[16, 80, 240], 0, piece), &[0, start, -1, 0], &[tap, 0], 0);
    };
    let wanted = |n: u32| {
        let window = n / 4 + 1;
        let (image, y, x) = (window / 6, (window / 3 % 2 * 2).wrapping_sub(1), window % 3 * 2 + 1);
        if image < 2 && y < 3 && x < 5 { ((image * 3 + y) * 5 + x) * 4 + n % 4 } else { 0 }
    };
    Grid::of(1, 64).check(write, wanted, &["corners must be", "steps must be", "bounding box", "offset of 8 bits"]);
}

#[test]
fn a_piece_is_stored_from_memory_that_nobody_changes() {
    let write = |s: &Sketch, fault: usize| {
        let map = s.k.tensor_map(TensorMap { argument: 1, ..map(&[16, 2], &[64], 0, Piece::Tile(vec![16, 2])) });
        let tile = s.k.swizzled(DType::U32, 32, 0);
        s.k.store(tile, &s.thread, s.own_number() + 7_i64);
        s.unless(fault == 1, FenceAsync);
        s.unless(fault == 2, SyncWarp);
        s.in_threads_below(1, || {
            s.k.issue(StorePiece { from: tile.at(0), map, coordinates: vec![Expr::ZERO; 2] });
            s.unless(fault == 3, AwaitPieces { pending: 0 });
        });
        s.k.issue(SyncWarp);
        s.k.store(tile, &s.thread, s.own_number());
    };
    Grid::of(1, 32).check(write, |n| n + 7, &["no proxy fence", "race", "race"]);
}
