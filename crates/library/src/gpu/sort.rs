//! A stable sort: blocks sort tiles in shared memory, and later kernels merge many runs at a time by ranking.

use super::rows::index_in;
use super::teams::TeamShape;
use super::temporary::Temporary;
use super::{Device, ceil_div, kernel};
use crate::fused::{Generated, Job, Summary};
use graph::{Op, Value};
use hardware::Gpu;
use kernel::{Builder, Lanes, Ty, Val};
use tensor::{DType, Expr, Result, Scalar, shape};

const LARGEST_TILE: i64 = 2048;
/// The runs that become one in each merge but the last, which takes all that are left.
const FAN_IN: i64 = 16;

pub(super) fn arg_sort(job: &Job, gpu: &Gpu, anchor: Value) -> Result<Vec<Generated>> {
    let (&Op::ArgSort { descending }, [outer @ .., kept]) = (job.graph.op(anchor), job.graph.shape(anchor)) else {
        unreachable!("dispatched on the operator")
    };
    let input = job.graph.operands(anchor)[0];
    let length = &job.graph.shape(input)[outer.len()];
    let key_type = if job.graph.dtype(input).size() == 8 { DType::I64 } else { DType::I32 };
    let key = |device: &Device, row: &Expr, at: &Expr| {
        let x = device.site.load(input, &index_in(outer, row, at), &Lanes::scalar(device.k));
        let key = ordered_bits(device.k, &x, key_type);
        if descending { !key } else { key }
    };
    Sorter { rows: shape::element_count(outer), length: length.clone(), key_type }.generate(
        job,
        gpu,
        &key,
        &|device, item| {
            let is_kept = if kept == length { Val::boolean(true) } else { Val::index_below(item.rank, kept) };
            let (index, scalar) = (index_in(outer, item.row, item.rank), Lanes::scalar(device.k));
            device.site.store_where(is_kept, &index, &scalar, item.position.clone());
        },
    )
}

/// A signed integer in the order of `x`. The zeros are equal, and NaN is the greatest.
fn ordered_bits(k: &Builder, x: &Val, key_type: DType) -> Val {
    let (lowest, highest) = (Scalar::lowest(key_type), Scalar::highest(key_type));
    if x.dtype().is_float() {
        let bits = k.keep(x.bitcast(key_type));
        let magnitude = k.keep(&bits & highest);
        return x.is_nan().select(&bits.like(highest), bits.lt(0_i64).select(&-&magnitude, &magnitude));
    }
    if x.dtype().is_unsigned_integer() { x.cast(key_type) ^ lowest } else { x.cast(key_type) }
}

/// Sorts each of `rows` by signed integer keys.
pub(super) struct Sorter {
    pub rows: Expr,
    pub length: Expr,
    pub key_type: DType,
}

/// An element, and the place in its row where it now belongs.
pub(super) struct Item<'a> {
    pub row: &'a Expr,
    pub rank: &'a Expr,
    pub key: &'a Val,
    /// The `i64` position that it came from.
    pub position: &'a Val,
}

/// Gives the key at a position of a row.
type Key<'a> = &'a dyn Fn(&Device, &Expr, &Expr) -> Val;
type Put<'a> = &'a dyn Fn(&Device, &Item);

/// Items in memory.
pub(super) struct Items {
    pub keys: Temporary,
    pub positions: Temporary,
}

impl Items {
    pub fn put(&self, device: &Device, item: &Item) {
        let (index, scalar) = ([item.row.clone(), item.rank.clone()], Lanes::scalar(device.k));
        self.keys.store(device, &index, &scalar, item.key);
        self.positions.store(device, &index, &scalar, item.position);
    }
}

impl Sorter {
    pub fn items(&self, job: &Job) -> Items {
        let shape = [self.rows.clone(), self.length.clone()];
        Items { keys: Temporary::new(job, self.key_type, &shape), positions: Temporary::new(job, DType::I64, &shape) }
    }

    pub fn generate(&self, job: &Job, gpu: &Gpu, key: Key, put: Put) -> Result<Vec<Generated>> {
        let longest = self.length.range().1;
        let tile =
            (longest.clamp(2, LARGEST_TILE.min(2 * gpu.block_threads as i64)) as usize).next_power_of_two() as i64;
        if longest <= tile {
            return Ok(vec![kernel(job, gpu, |device| self.sort_tiles(device, tile, key, put))?]);
        }
        let mut runs = self.items(job);
        let mut kernels =
            vec![kernel(job, gpu, |device| self.sort_tiles(device, tile, key, &|d, item| runs.put(d, item)))?];
        // The last merge is right for any length, and quick well past the usual one.
        let (planned, mut run) = (self.length.usual().max(FAN_IN * FAN_IN * tile).min(longest), tile);
        while ceil_div(planned, run) > 2 * FAN_IN {
            let merged = self.items(job);
            let put = |device: &Device, item: &Item| merged.put(device, item);
            kernels.push(kernel(job, gpu, |device| self.merge(device, &runs, run, Some(FAN_IN), &put))?);
            (runs, run) = (merged, run * FAN_IN);
        }
        kernels.push(kernel(job, gpu, |device| self.merge(device, &runs, run, None, put))?);
        Ok(kernels)
    }

    fn summary(&self, name: &str) -> Result<Summary> {
        Ok(Summary::new(name, &[self.rows.clone(), self.length.clone()], Expr::ZERO))
    }

    /// A bitonic network, which is stable because positions decide between equal keys.
    fn sort_tiles(&self, device: &Device, tile: i64, key: Key, put: Put) -> Result<Summary> {
        let (k, tiles) = (device.k, [self.rows.clone(), self.length.ceil_div(tile)]);
        let seat =
            device.team_for_each(&shape::element_count(&tiles), TeamShape { size: tile as usize / 2, stride: 1 });
        device.await_inputs();
        let (team, at) = (&seat.team, shape::unflatten(&seat.row, &tiles));
        let (row, start, base) = (&at[0], &at[1] * tile, team.thread.floor_div(team.size) * tile);
        let [keys, origins] = [self.key_type, DType::I32].map(|dtype| k.shared(dtype, 2 * team.block_threads));
        let own = [team.rank(), team.rank() + team.size];
        for slot in &own {
            let last = || Val::constant(Ty::new(self.key_type, 1), Scalar::highest(self.key_type));
            let inside = Val::index_below(&start + slot, &self.length);
            k.store(keys, &base + slot, k.choose(inside, || key(device, row, &(&start + slot)), last));
            k.store(origins, &base + slot, Val::index(slot).cast(DType::I32));
        }
        team.sync();

        // Padding is already in its place, so the network stops once it spans the real items.
        let (rank, filled) = (k.keep(Val::index(team.rank()).cast(DType::I32)), Val::index(self.length.at_most(tile)));
        let half = k.mutable(rank.like(1));
        k.repeat_while(half.lt(filled.cast(DType::I32)), || {
            let gap = k.mutable(Val::clone(&half));
            k.repeat_while(gap.gt(0_i64), || {
                let low = k.keep(&rank * 2_i64 - (&rank & (&*gap - 1_i64)));
                // A stage's first step compares mirror images, which lets every comparison ascend.
                let high = &low ^ gap.equals(&*half).select(&(&*gap * 2_i64 - 1_i64), &*gap);
                let slots = [low.clone(), high].map(|slot| &base + k.index_of(slot, 0, tile - 1));
                let [[a, b], [from_a, from_b]] =
                    [keys, origins].map(|array| slots.each_ref().map(|at| k.load(array, at, 1)));
                k.when(b.lt(&a) | b.equals(&a) & from_b.lt(&from_a), || {
                    for (slot, (key, origin)) in
                        slots.iter().zip([(b.clone(), from_b.clone()), (a.clone(), from_a.clone())])
                    {
                        k.store(keys, slot, key);
                        k.store(origins, slot, origin);
                    }
                });
                team.sync();
                k.set(&gap, &*gap >> 1_i64);
            });
            k.set(&half, &*half * 2_i64);
        });

        for slot in &own {
            let rank = &(&start + slot);
            k.when(Val::index_below(rank, &self.length) & &seat.owns_row, || {
                let position = &k.keep(k.load(origins, &base + slot, 1).cast(DType::I64) + Val::index(&start));
                put(device, &Item { row, rank, key: &k.load(keys, &base + slot, 1), position });
            });
        }
        self.summary("sort")
    }

    /// Each thread counts the items that precede its own in `fan_in` sorted runs, or in all.
    fn merge(&self, device: &Device, from: &Items, run: i64, fan_in: Option<i64>, put: Put) -> Result<Summary> {
        let (k, scalar, length) = (device.k, Lanes::scalar(device.k), &self.length);
        device.parallel(&[self.rows.clone(), length.clone()], |index| {
            let (row, own) = (&index[0], index[1].floor_div(run));
            let [key, position] = [&from.keys, &from.positions].map(|array| array.load(device, index, &scalar));
            let first = fan_in.map_or(Expr::ZERO, |count| own.floor_div(count) * count);
            let end = fan_in.map_or(length.ceil_div(run), |count| (&first + count).at_most(length.ceil_div(run)));
            let rank = k.mutable(Val::index(&first * run + index[1].modulo(run)));
            k.range(&first, end, |other| {
                let (start, is_earlier) = (&other * run, k.keep(Val::index_below(&other, &own)));
                let size = k.keep(
                    Val::index(&other).ne(Val::index(&own)).select(&Val::index((length - &start).at_most(run)), 0_i64),
                );
                let (low, high) = (k.mutable(Val::index(0)), k.mutable(size));
                k.repeat_while(low.lt(&*high), || {
                    let middle = k.keep((&*low + &*high) >> 1_i64);
                    let probed = from.keys.load(
                        device,
                        &[row.clone(), &start + k.index_of(middle.clone(), 0, run - 1)],
                        &scalar,
                    );
                    let precedes = probed.lt(&key) | probed.equals(&key) & &is_earlier;
                    k.branch(precedes, || k.set(&low, &middle + 1_i64), || k.set(&high, middle.clone()));
                });
                k.set(&rank, &*rank + &*low);
            });
            put(
                device,
                &Item { row, rank: &k.index_of(Val::clone(&rank), 0, length - 1), key: &key, position: &position },
            );
        });
        self.summary("merge")
    }
}
