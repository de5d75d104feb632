//! Reductions and scans.

use super::trial::{Trial, UNCHANGED, by_value, compose, composition, fields, list, one};
use tilewright::primitives::{Combine, Primitive};
use tilewright::{DType, Tensor};

fn total(items: &[[u32; 2]]) -> [u32; 2] {
    items.iter().copied().fold(UNCHANGED, compose)
}

fn running(items: &[[u32; 2]], exclusive: bool) -> Vec<[u32; 2]> {
    let step = |sum: &mut [u32; 2], &item: &[u32; 2]| {
        let before = std::mem::replace(sum, compose(*sum, item));
        Some(if exclusive { before } else { *sum })
    };
    items.iter().scan(UNCHANGED, step).collect()
}

fn cut<'a, T>(items: &'a [T], offsets: &'a [usize]) -> impl Iterator<Item = &'a [T]> {
    offsets.windows(2).map(|ends| &items[ends[0]..ends[1]])
}

pub fn reductions(trial: &mut Trial) {
    trial.check(Primitive::reduce(Combine::sum()).transformed(|[x, y]| [x * y]), |items| {
        let (x, y) = (items.words(), items.words());
        let sum = x.iter().zip(&y).fold(0_u32, |sum, (x, y)| sum.wrapping_add(x.wrapping_mul(*y)));
        (vec![list(x), list(y)], vec![one(sum)])
    });
    trial.check_values(Primitive::reduce(Combine::max()), |items| {
        let x: Vec<_> = items.floats().into_iter().map(|x| if x.is_subnormal() { 1.0 } else { x }).collect();
        let most = x.iter().copied().max_by(|&a, &b| by_value(a.into(), b.into()));
        (vec![list(x)], vec![one(most.unwrap_or(f32::NEG_INFINITY))])
    });
    trial.check(Primitive::reduce(composition()), |items| {
        let x = items.functions();
        (fields(&x), total(&x).map(one).into())
    });
    trial.check_values(Primitive::arg_max(), |items| {
        let x = items.floats();
        let best = (0..x.len()).min_by(|&a, &b| by_value(x[b].into(), x[a].into()));
        let wanted = vec![one(best.map_or(f32::NEG_INFINITY, |at| x[at])), one(best.map_or(-1, |at| at as i64))];
        (vec![list(x)], wanted)
    });
    trial.check(Primitive::arg_min(), |items| {
        let x: Vec<_> = items.keys().into_iter().map(|key| key as i64).collect();
        let best = (0..x.len()).min_by_key(|&at| x[at]);
        let wanted = vec![one(best.map_or(i64::MAX, |at| x[at])), one(best.map_or(-1, |at| at as i64))];
        (vec![list(x)], wanted)
    });
}

pub fn ordered_scan(trial: &mut Trial) {
    trial.check(Primitive::inclusive_scan(composition()), |items| {
        let x = items.functions();
        (fields(&x), fields(&running(&x, false)))
    });
}

pub fn scans(trial: &mut Trial) {
    ordered_scan(trial);
    trial.check(
        Primitive::exclusive_scan(Combine::sum()).transformed(|[x]| [x.cast(DType::U64) * 1_000_003]),
        |items| {
            let x = items.words();
            let sums = list(
                x.iter()
                    .scan(0_u64, |sum, &x| Some(std::mem::replace(sum, sum.wrapping_add(u64::from(x) * 1_000_003)))),
            );
            (vec![list(x)], vec![sums])
        },
    );
    // Sums of small whole numbers are exact, until a NaN comes.
    trial.check_values(Primitive::inclusive_scan(Combine::sum()), |items| {
        let mut x = items.each(|rng| [-0.0, 1.0, -2.0, 3.0_f32][rng.usize(..4)]);
        x.iter_mut().rev().skip(7).take(1).for_each(|x| *x = f32::NAN);
        let sums = list(x.iter().scan(0.0_f32, |sum, x| Some(*sum + x).inspect(|next| *sum = *next)));
        (vec![list(x)], vec![sums])
    });
    let inexact = [list(trial.items(if trial.is_first() { 1000 } else { 50_000 }, 1).each(|rng| rng.f32() - 0.5))];
    let mut scan = trial.prepare(&Primitive::inclusive_scan(Combine::sum()), &inexact);
    let results: Vec<Vec<Tensor>> = (0..2).map(|_| scan.run(&inexact).unwrap()).collect();
    assert!(results[0] == results[1], "a scan of floats does not repeat");
}

pub fn runs(trial: &mut Trial) {
    for exclusive in [false, true] {
        let scan = if exclusive { Primitive::exclusive_scan_by_key } else { Primitive::inclusive_scan_by_key };
        trial.check(scan(composition()), |items| {
            let ((keys, offsets), x) = (items.runs(), items.functions());
            let wanted: Vec<_> = cut(&x, &offsets).flat_map(|run| running(run, exclusive)).collect();
            ([vec![list(keys)], fields(&x)].concat(), fields(&wanted))
        });
    }
    trial.check(Primitive::reduce_by_key(composition()), |items| {
        let ((keys, offsets), x) = (items.runs(), items.functions());
        let totals: Vec<_> = cut(&x, &offsets).map(total).collect();
        let leading = vec![one(totals.len() as i64), list(cut(&keys, &offsets).map(|run| run[0]))];
        ([vec![list(keys)], fields(&x)].concat(), [leading, fields(&totals)].concat())
    });
    trial.check(Primitive::run_lengths(), |items| {
        let x: Vec<_> = items
            .runs()
            .0
            .into_iter()
            .map(|key| [f32::NAN, 1.0, items.rng.choice([0.0, -0.0]).unwrap()][key as usize])
            .collect();
        let runs: Vec<_> = x.chunk_by(|a, b| a == b).collect();
        let (lasts, lengths) = (runs.iter().map(|run| run[run.len() - 1]), runs.iter().map(|run| run.len() as i64));
        let wanted = vec![one(runs.len() as i64), list(lasts), list(lengths)];
        (vec![list(x)], wanted)
    });
}

pub fn segments(trial: &mut Trial) {
    trial.check(Primitive::reduce_segments(composition()), |items| {
        let (offsets, x) = (items.offsets(), items.functions());
        let totals: Vec<_> = cut(&x, &offsets).map(total).collect();
        ([vec![list(offsets.iter().map(|&at| at as i32))], fields(&x)].concat(), fields(&totals))
    });
    trial.check_values(Primitive::sparse_product(), |items| {
        let (offsets, vector) = (items.offsets(), [1.0, -2.0, 3.0, 0.0, 5.0_f32]);
        let entries = items.each(|rng| (rng.u32(..5), rng.i8(-3..4) as f32));
        let rows =
            cut(&entries, &offsets).map(|row| row.iter().map(|&(column, x)| x * vector[column as usize]).sum::<f32>());
        let (columns, values): (Vec<_>, Vec<_>) = entries.iter().copied().unzip();
        (vec![list(offsets.iter().map(|&at| at as i64)), list(columns), list(vector), list(values)], vec![list(rows)])
    });

    let items = [list(0..100_u32)];
    for primitive in [
        Primitive::reduce_segments(Combine::sum()),
        Primitive::sort_segments(tilewright::primitives::Order::ascending()),
    ] {
        let with = |offsets: &[i32]| [&[list(offsets.to_vec())], &items[..]].concat();
        let mut built = trial.prepare(&primitive, &with(&[0]));
        for offsets in [&[1, 100][..], &[0, 99], &[0, 70, 30, 100], &[0, -5, 100], &[0, i32::MAX], &[0], &[]] {
            let error = built.run(&with(offsets)).err().unwrap_or_else(|| panic!("{offsets:?} passed"));
            assert!(error.to_string().contains("offset"), "{error}");
        }
        built.run(&with(&[0, 100])).unwrap();
    }
}
