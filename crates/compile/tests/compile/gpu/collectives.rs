//! Reductions and scans with an operator that does not commute, at each width of subgroup.

use kernel::{BlockShape, Builder, Scope, Val};
use library::collective::{Item, Operator, Team, Tile};
use simulator::{Device, Memory};
use tensor::DType;

/// The pair `[a, b]` stands for `x ↦ a x + b`, and functions are applied in turn.
struct Compose;

impl Operator for Compose {
    fn combine_items(&self, k: &Builder, earlier: &[Val], later: &[Val]) -> Item {
        vec![k.keep(&earlier[0] * &later[0]), k.keep(&earlier[1] * &later[0] + &later[1])]
    }

    fn commutes(&self) -> bool {
        false
    }
}

fn compose([a, b]: [u32; 2], [c, d]: [u32; 2]) -> [u32; 2] {
    [a.wrapping_mul(c), b.wrapping_mul(c).wrapping_add(d)]
}

/// For each thread: the reduction, then the scan's two results.
fn run(subgroup: usize, size: usize, stride: usize, values: &[[u32; 2]]) -> Vec<[u32; 2]> {
    let (k, block_threads) = (Builder::default(), values.len());
    let [input, output] =
        [0, 1].map(|position| k.array(DType::U32, Scope::Argument { position, written: position == 1 }));
    let (_, thread) = k.blocks(1, BlockShape::of(block_threads));
    let team = Team { k: &k, subgroup, block_threads, thread: thread.clone(), size, stride };
    let items = [(0..2).map(|field| k.load(input, &thread * 2 + field, 1)).collect::<Item>()];
    let [identity, start] = [[1, 0], [3, 5]].map(|pair| pair.map(|number| Val::index(number).cast(DType::U32)));
    let tile = Tile { team: team.clone(), chunks: 1, lanes: 1 };
    let prefixes = tile.prefixes(&Compose, &identity, &items);
    let [before, _] = tile.running(&Compose, &start, &prefixes, &items).remove(0);
    let total = Compose.combine_items(&k, &start, &prefixes.total);
    for (at, result) in [team.reduce_each(&Compose, &items[0]), before, total].into_iter().enumerate() {
        k.store(output, (&thread * 3 + at) * 2, Val::pack(result));
    }

    let bytes: Vec<_> = values.as_flattened().iter().flat_map(|word| word.to_le_bytes()).collect();
    let mut memory = [Memory::holding(&bytes), Memory::undefined(3 * bytes.len())];
    let device = Device { warp: subgroup.max(32), shared_bytes: 48 << 10 };
    simulator::launch(&kernel::verify(k.finish()).unwrap(), &[], &mut memory, device).unwrap();
    let results = memory[1].bytes(3 * bytes.len()).unwrap();
    let words: Vec<_> = results.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
    words.as_chunks().0.into()
}

#[test]
fn members_are_combined_in_order() {
    let mut rng = fastrand::Rng::with_seed(1);
    for subgroup in [1, 32, 64] {
        for (size, stride) in [(1, 1), (2, 1), (32, 1), (64, 1), (192, 1), (512, 1), (4, 8), (64, 8), (4, 64)] {
            let span = size * stride;
            let values: Vec<_> = (0..(2 * span).max(64)).map(|_| [rng.u32(..) | 1, rng.u32(..)]).collect();
            for (thread, got) in run(subgroup, size, stride, &values).chunks(3).enumerate() {
                let members = || values[thread / span * span + thread % stride..].iter().copied().step_by(stride);
                let fold = |start, count| members().take(count).fold(start, compose);
                let wanted = [fold([1, 0], size), fold([3, 5], thread % span / stride), fold([3, 5], size)];
                assert_eq!(got, wanted, "thread {thread} in teams of {size} by {stride}, subgroups of {subgroup}");
            }
        }
    }
}
