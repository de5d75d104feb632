//! Sorts, selections and copies.

use super::trial::{Case, Trial, by_value, list, one};
use std::cmp::Ordering;
use tilewright::primitives::{Order, Primitive};
use tilewright::{DType, Tensor};

/// The positions that sort `0..length` stably.
fn order(length: usize, descending: bool, compare: impl Fn(usize, usize) -> Ordering) -> Vec<usize> {
    let mut positions: Vec<_> = (0..length).collect();
    positions.sort_by(|&a, &b| if descending { compare(b, a) } else { compare(a, b) });
    positions
}

fn take(x: &Tensor, positions: &[usize]) -> Tensor {
    let size = x.dtype().size();
    let bytes: Vec<u8> = positions.iter().flat_map(|at| &x.bytes()[at * size..][..size]).copied().collect();
    Tensor::from_bytes(x.dtype(), &[positions.len()], bytes).unwrap()
}

fn permuted(inputs: Vec<Tensor>, positions: &[usize]) -> (Vec<Tensor>, Vec<Tensor>) {
    let outputs = inputs.iter().map(|x| take(x, positions)).collect();
    (inputs, outputs)
}

fn direction(descending: bool) -> Order {
    if descending { Order::descending() } else { Order::ascending() }
}

pub fn key_sorts(trial: &mut Trial) {
    use DType::*;
    for (dtype, descending) in [(U32, false), (I64, true), (F16, true), (I8, false), (F64, false)] {
        if dtype == F64 && !trial.has_f64() {
            continue;
        }
        trial.check(Primitive::sort(direction(descending)), |items| {
            // Some keys have only their top bit, or all but it: −0 and a NaN.
            let sign = 1 << (8 * dtype.size() - 1);
            let keys =
                items.keys().into_iter().map(|key| *[0, sign, sign - 1].get((key >> 59) as usize).unwrap_or(&key));
            let bytes: Vec<u8> = keys.flat_map(|key| key.to_le_bytes().into_iter().take(dtype.size())).collect();
            let x = Tensor::from_bytes(dtype, &[items.length], bytes).unwrap();
            let values: Vec<_> = x.scalars().map(|key| (key.as_f64(), key.as_i64())).collect();
            let compare = |a: usize, b: usize| by_value(values[a].0, values[b].0).then(values[a].1.cmp(&values[b].1));
            permuted(vec![x], &order(items.length, descending, compare))
        });
    }
}

pub fn float_pairs(trial: &mut Trial, descending: bool) {
    trial.check(Primitive::sort(direction(descending)), |items| {
        let x = items.floats();
        let positions = order(x.len(), descending, |a, b| by_value(x[a].into(), x[b].into()));
        permuted(vec![list(x), list(0..items.length as u32)], &positions)
    });
}

pub fn pair_sorts(trial: &mut Trial) {
    float_pairs(trial, false);
    float_pairs(trial, true);
    trial.check(Primitive::sort(Order::by_key(|[x, y]| (x ^ y).cast(DType::I16))), |items| {
        let (x, y, tags) = (items.words(), items.words(), items.each(|rng| rng.u64(..)));
        let positions = order(x.len(), false, |a, b| ((x[a] ^ y[a]) as i16).cmp(&((x[b] ^ y[b]) as i16)));
        permuted(vec![list(x), list(y), list(tags), list(items.each(|rng| rng.u8(..)))], &positions)
    });
}

pub fn merge_sorts(trial: &mut Trial) {
    let by_both = Order::by(|[a, b], [c, d]| a.lt(c) | a.equals(c) & d.lt(b));
    trial.check(Primitive::sort(by_both.reversed()), |items| {
        let (x, y) = (items.words(), items.each(|rng| rng.i32(-2..2)));
        let positions = order(x.len(), true, |a, b| x[a].cmp(&x[b]).then(y[b].cmp(&y[a])));
        permuted(vec![list(x), list(y), list(0..items.length as u32)], &positions)
    });

    // What is no order gives some of the items, and touches no other memory.
    let x = trial.items(if trial.is_first() { 1000 } else { 15_000 }, u64::MAX).words();
    let inputs = [list(x.clone())];
    let mut sort = trial.prepare(&Primitive::sort(Order::by(|[a], [b]| ((a * 7 + b) % 3).equals(0))), &inputs);
    let known: std::collections::HashSet<_> = x.into_iter().collect();
    assert!(sort.run(&inputs).unwrap()[0].elements::<u32>().unwrap().iter().all(|key| known.contains(key)));
}

/// Floats and their positions, in these segments.
fn sorted_segments(offsets: &[usize], x: Vec<f32>, descending: bool) -> Case {
    let segments: Vec<_> = (0..x.len()).map(|at| offsets.partition_point(|&start| start <= at)).collect();
    let within = |a: usize, b: usize| by_value(x[a].into(), x[b].into());
    let compare =
        |a: usize, b: usize| segments[a].cmp(&segments[b]).then(if descending { within(b, a) } else { within(a, b) });
    let positions = order(x.len(), false, compare);
    let numbers = list(0..x.len() as u32);
    let (fields, outputs) = permuted(vec![list(x), numbers], &positions);
    ([vec![list(offsets.iter().map(|&at| at as u32))], fields].concat(), outputs)
}

pub fn segment_sorts(trial: &mut Trial) {
    trial.check(Primitive::sort_segments(Order::ascending()), |items| {
        sorted_segments(&items.offsets(), items.floats(), false)
    });
    // Lengths on both sides of the longest that is sorted by counting, and once more empty segments than a tile has items.
    trial.check(Primitive::sort_segments(Order::descending()), |items| {
        let mut offsets = vec![0];
        while let Some(&end) = offsets.last().filter(|&&end| end < items.length) {
            let lengths = [1, 7, 40, 127, 128, 128, 128, if items.rng.u8(..4) == 0 { 129 } else { 3 }];
            let repeats = if offsets.len() == 9 && items.length > 2000 { 15_000 } else { 1 };
            offsets.extend(vec![(end + lengths[items.rng.usize(..8)]).min(items.length); repeats]);
        }
        sorted_segments(&offsets, items.floats(), true)
    });
    trial.check(Primitive::sort_segments(Order::by(|[a], [b]| b.lt(a))), |items| {
        let x = items.words().into_iter().map(|word| word as f32).collect();
        sorted_segments(&items.offsets(), x, true)
    });

    trial.check(Primitive::sort_segments(Order::ascending()), |items| {
        let keys =
            items.keys().into_iter().map(|key| *[0, u64::MAX, u64::MAX - 1].get((key >> 61) as usize).unwrap_or(&key));
        let (x, offsets): (Vec<_>, _) = (keys.collect(), items.offsets());
        let mut sorted = x.clone();
        offsets.windows(2).for_each(|ends| sorted[ends[0]..ends[1]].sort());
        (vec![list(offsets.iter().map(|&at| at as i64)), list(x)], vec![list(sorted)])
    });

    let with = |offsets: &[i32]| [list(offsets.iter().copied()), list(0..500_u64)];
    let mut sort = trial.prepare(&Primitive::sort_segments(Order::descending()), &with(&[0]));
    assert_eq!(sort.run(&with(&[0, 2, 500])).unwrap()[0].elements::<u64>().unwrap()[..3], [1, 0, 499]);
    for offsets in [&[5, 500][..], &[0, 90, 20, 500], &[0, -70, 500], &[0, 450, 560], &[0, i32::MAX, 500]] {
        let error = sort.run(&with(offsets)).err().unwrap_or_else(|| panic!("{offsets:?} passed"));
        assert!(error.to_string().contains("offsets must ascend"), "{error}");
    }
}

pub fn top_few(trial: &mut Trial) {
    for (count, descending) in [(5, true), (300, false)] {
        trial.check(if descending { Primitive::largest(count) } else { Primitive::smallest(count) }, |items| {
            let x = items.floats();
            let mut positions = order(x.len(), descending, |a, b| by_value(x[a].into(), x[b].into()));
            positions.truncate(count);
            let (inputs, values) = permuted(vec![list(x)], &positions);
            (inputs, [values, vec![list(positions.iter().map(|&at| at as i64))]].concat())
        });
    }
}

fn kept(inputs: &[Tensor], keep: impl Fn(usize) -> bool) -> Vec<Tensor> {
    let positions: Vec<_> = (0..inputs[0].len()).filter(|&at| keep(at)).collect();
    [one(positions.len() as i64)].into_iter().chain(inputs.iter().map(|x| take(x, &positions))).collect()
}

pub fn selections(trial: &mut Trial) {
    trial.check(Primitive::select(|[x]| (x & 1).equals(1)), |items| {
        let x = items.words();
        let inputs = vec![list(x.clone())];
        (inputs.clone(), kept(&inputs, |at| x[at] & 1 == 1))
    });
    trial.check(Primitive::select_flagged(), |items| {
        let flags: Vec<_> = items.words().into_iter().map(|word| u8::from(word % 5 > 0)).collect();
        let fields = [list(items.floats()), list(items.each(|rng| rng.i16(..)))];
        let wanted = kept(&fields, |at| flags[at] == 1);
        ([&[Tensor::from_bytes(DType::Bool, &[flags.len()], flags).unwrap()], &fields[..]].concat(), wanted)
    });
    trial.check(Primitive::partition(|[x]| x.lt(1.0)), |items| {
        let x = items.floats();
        let (inputs, is_less) = (vec![list(x.clone())], |at: usize| x[at] < 1.0);
        (inputs.clone(), [kept(&inputs, is_less), kept(&inputs, |at| !is_less(at))].concat())
    });
    trial.check(Primitive::unique(), |items| {
        let keys = items.runs().0;
        let inputs = vec![list(keys.clone()), list(0..items.length as u64)];
        (inputs.clone(), kept(&inputs, |at| at == 0 || keys[at] != keys[at - 1]))
    });
}

pub fn copies(trial: &mut Trial) {
    trial.check(Primitive::adjacent_difference(|[x], [before]| [x - before]), |items| {
        let x = items.words();
        let differences = list((0..x.len()).map(|at| x[at].wrapping_sub(if at == 0 { 0 } else { x[at - 1] })));
        (vec![list(x)], vec![differences])
    });
    // The ranges land in reverse order, and each leaves out its last element.
    trial.check(Primitive::copy_ranges(), |items| {
        let (offsets, source, base) = (items.offsets(), items.words(), items.each(|rng| rng.u32(..)));
        let (mut wanted, mut columns) = (base.clone(), [const { Vec::new() }; 3]);
        for ends in offsets.windows(2) {
            let [from, to, length] = [ends[0], source.len() - ends[1], (ends[1] - ends[0]).saturating_sub(1)];
            wanted[to..to + length].copy_from_slice(&source[from..from + length]);
            columns.iter_mut().zip([from, to, length]).for_each(|(column, number)| column.push(number as i32));
        }
        (columns.into_iter().map(list).chain([list(base), list(source)]).collect(), vec![list(wanted)])
    });

    let with =
        |range: [i32; 3]| [&range.map(|number| list([number]))[..], &[list([0_u32; 8]), list([1_u32; 4])]].concat();
    let mut copy = trial.prepare(&Primitive::copy_ranges(), &with([0; 3]));
    for range in [[3, 0, 2], [-1, 0, 1], [0, 7, 2], [0, 0, -1], [0, 0, 9], [i32::MAX; 3]] {
        let error = copy.run(&with(range)).err().unwrap_or_else(|| panic!("{range:?} passed"));
        assert!(error.to_string().contains("range"), "{error}");
    }
}
