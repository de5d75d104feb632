//! Every construct of the kernel IR, in every type, through the CUDA printer and NVRTC.

use super::nvrtc::compiler;
use codegen::nvrtc::Form;
use hardware::{Gpu, Target};
use kernel::{Binary, BlockShape, Builder, Compare, Instruction, Kind, Scope, Ty, Unary, Val};
use plan::{Piece, TensorMap};
use tensor::DType::{self, *};
use tensor::{Expr, Var};

const TYPES: [DType; 12] = [I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64];

/// With indices of both widths.
fn compile(k: Builder, gpu: Gpu) {
    let mut kernel = k.finish();
    for wide in [false, true] {
        if let kernel::Grid::Gpu(grid) = &mut kernel.grid {
            grid.wide = wide;
        }
        let source = codegen::print(&kernel::verify(kernel.clone()).unwrap(), "sample", &Target::Cuda(gpu));
        compiler().compile(&source, &gpu, Form::Cubin).unwrap_or_else(|error| panic!("{error}"));
    }
}

/// The results of all that can be done with two values.
fn results(a: &Val, b: &Val) -> Vec<Val> {
    use Binary::*;
    let (dtype, lanes) = (a.dtype(), a.lanes());
    let mut results =
        vec![a.like(-3), a.like(f64::INFINITY), b.lane(lanes - 1).splat(4), Val::pack(vec![a.lane(0), b.lane(0)])];
    results.extend((lanes > 1).then(|| a.shuffle(b, (0..lanes).map(|lane| 2 * lane + 1))));
    results.extend(TYPES.map(|to| a.cast(to)));
    results.extend(TYPES.into_iter().filter(|to| to.size() <= a.ty().bytes()).map(|to| a.bitcast(to)));
    if dtype != dtype.computed_as() {
        results.push(a.cast(F32).is_nan().select(a, b));
        return results;
    }
    results.extend([Add, Sub, Mul, Div, Min, Max].map(|op| a.binary(op, b)).into_iter().chain([-a, a.fma(b, a)]));
    let conditions = [Compare::Eq, Compare::Ne, Compare::Lt, Compare::Le].map(|op| a.compare(op, b));
    results.extend(conditions.iter().map(|condition| (!condition ^ &conditions[2] | &conditions[0]).select(a, b)));
    results.extend(matches!(dtype, U32 | U64).then(|| a.unary(Unary::CountOnes)));
    match dtype {
        F32 => results.extend([Unary::Sqrt, Unary::Exp2, Unary::Reciprocal].map(|op| a.unary(op))),
        F64 => results.push(a.sqrt()),
        _ => results.extend([And, Or, Xor, Shl, Shr].map(|op| a.binary(op, b)).into_iter().chain([!a])),
    }
    results
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_every_value() {
    for dtype in TYPES {
        let (k, count) = (Builder::default(), Expr::from(Var::size("count", 5)));
        let (_, thread) = k.blocks(1, BlockShape::of(Gpu::WARP));
        let input = k.array(dtype, Scope::Argument { position: 0, written: false });
        let outputs: Vec<_> =
            (1..).zip(TYPES).map(|(position, to)| k.array(to, Scope::Argument { position, written: true })).collect();
        let (staging, mut stored) = ([k.swizzled(dtype, 1024, 128), k.private(dtype, 8)], 0);
        for lanes in [1, 2, 8] {
            let partial = Kind::Load { array: input, offset: &thread + &count, active: Some(count.clone()) };
            let mut a = k.keep(Val::new(Ty::new(dtype, lanes), partial));
            for array in staging {
                k.push(kernel::Stmt::Store { array, offset: Expr::ZERO, value: a, active: Some(count.clone()) });
                a = k.load(array, 0, lanes);
            }
            let b = k.load(input, &thread * lanes, lanes);
            for result in results(&a, &b).into_iter().chain([k.from_lane(&a.lane(0), &Val::index(&count))]) {
                let output = outputs.iter().find(|output| output.dtype == result.dtype()).unwrap();
                stored += 64;
                k.store(*output, stored, result);
            }
        }
        k.prefetch(input, thread.clone());
        k.fail("{}".into(), Val::index((&thread - &count).floor_div(&count - 3).modulo(&count).broadcast(&thread)));
        compile(k, Gpu::SM80);
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_every_instruction() {
    use Instruction::*;
    for dtype in [F16, BF16, F32] {
        let k = Builder::default();
        let (_, thread) = k.blocks(2, BlockShape { threads: 256, cluster: 2, resident: Some(1) });
        let input = k.array(dtype, Scope::Argument { position: 0, written: false });
        let output = k.array(F32, Scope::Argument { position: 1, written: true });
        let (tile, barrier) = (k.swizzled(dtype, 8192, 128), k.shared(U64, 1).at(0));
        let (fragment, totals) = (k.private(U32, 4).at(0), k.private(F32, 4));
        k.store(totals, 0, Val::constant(Ty::new(F32, 4), 0));
        let (to, rank, sums) = (tile.at(&thread * 8), thread.modulo(2), totals.at(0));
        let mut all = vec![SyncBlock, SyncWarp, ClusterArrive, ClusterWait, FenceAsync, AwaitInputs, ReleaseNext];
        all.push(SetRegisters { count: 64, increases: false });
        for (at, bytes) in [4, 8, 16].into_iter().enumerate() {
            let (value, valid) = (k.load(input, 0, bytes / dtype.size()), Val::index_below(&thread, 300 - 100 * at));
            all.push(StoreRemote { rank: rank.clone(), to: to.clone(), value, barrier: barrier.clone() });
            all.push(CopyAsync { to: to.clone(), from: input.at(&thread * 8), bytes, valid });
            all.push(LoadMatrices { into: fragment.clone(), count: bytes / 4, row: to.clone(), transposed: at == 1 });
        }
        all.extend([CommitCopies, AwaitCopies { pending: 1 }, InitBarrier { barrier: barrier.clone(), arrivals: 1 }]);
        all.extend([0, 64].map(|bytes| Arrive { barrier: barrier.clone(), bytes }));
        all.push(ArriveRemote { barrier: barrier.clone(), rank: rank.clone() });
        all.push(AwaitPhase { barrier: barrier.clone(), parity: rank });
        let (offset, sizes, strides, piece) = (Expr::ZERO, vec![], vec![], Piece::Tile(vec![]));
        let map = k.tensor_map(TensorMap {
            argument: 0,
            element_bytes: 2,
            rounds_to_tf32: false,
            offset,
            sizes,
            strides,
            swizzle: 128,
            piece,
        });
        for (rank, taps) in [(1, 0), (2, 0), (5, 0), (3, 1), (4, 2), (5, 3)] {
            let [coordinates, taps] = [rank, taps].map(|count| vec![thread.clone(); count]);
            all.push(CopyPiece {
                to: tile.at(0),
                map,
                coordinates,
                taps,
                barrier: barrier.clone(),
                multicast: rank % 2 == 0,
            });
        }
        all.extend([
            PrefetchMap { map },
            Mma { dtype, sums: sums.clone(), left: fragment.clone(), right: fragment.clone() },
            GroupFence,
        ]);
        all.extend([fragment, tile.at(0)].map(|left| GroupMma {
            dtype,
            columns: 8,
            sums: sums.clone(),
            left: left.into(),
            right: tile.at(0).into(),
            adds: true,
        }));
        all.extend([GroupCommit, GroupAwait { pending: 0, settled: vec![totals] }]);
        all.into_iter().for_each(|instruction| k.issue(instruction));
        k.in_one_lane(|| k.store(output, &thread * 4, k.load(totals, 0, 4)));
        compile(k, Gpu::SM90);
    }
}
