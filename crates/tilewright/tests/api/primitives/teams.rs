//! The collectives of custom operators, in teams narrower and wider than a subgroup.

use super::trial::{Trial, UNCHANGED, by_value, compose, composition, fault};
use graph::Type;
use tilewright::custom::{Combine, Definition, Operator, Order};
use tilewright::{DType, Result, Tensor};

const ROWS: usize = 3;

/// Takes keys, two fields of functions, and small numbers. Each output is a `u32`.
fn define(d: &Definition, threads: usize, items: usize, part: usize) -> Result<()> {
    let inputs = [d.input("key")?, d.input("a")?, d.input("b")?, d.input("small")?];
    let team = d.teams(inputs[0].shape()[0], threads, items)?;
    let [key, a, b, small] = inputs.map(|input| input.at(&[team.row(), team.position()]));
    let (place, heads) = (team.position().to_term().cast(DType::U32), small.equals(0));
    let terms = match part {
        0 => [
            team.reduce(&composition(), [a, b])?[1],
            team.inclusive_scan(&composition(), [a, b])?[1],
            team.exclusive_scan(&Combine::sum(), [a * 3])?[0] + b,
            team.scan_segments(&composition(), heads, [a, b])?[1],
            team.reduce_segments(&composition(), heads, [a, b])?[1],
        ],
        1 => [
            team.sort(&Order::descending(), [key, place])?[1],
            team.rank(&Order::by_key(|[small]| small.cast(DType::U8)), [small])?,
            team.histogram(small)?,
            team.adjacent_difference(a)?,
            team.run_length_decode(small, [a])?[0],
        ],
        _ => {
            let [is_head, is_tail] = team.discontinuities(small)?.map(|flag| flag.cast(DType::U32));
            let sorted = team.sort(&Order::by(|[a], [b]| a.lt(b)), [small, place])?[1];
            [sorted, is_head, is_tail, team.gather(sorted, [a])?[0], team.scatter(sorted, [a])?[0]]
        }
    };
    let [v, w, x, y, z] = terms;
    team.store([("v", v), ("w", w), ("x", x), ("y", y), ("z", z)])?.into_iter().try_for_each(|array| d.output(array))
}

fn expected(key: &[f32], items: &[[u32; 2]], small: &[u32], part: usize) -> [Vec<u32>; 5] {
    let length = key.len();
    let each = |element: &dyn Fn(usize) -> u32| (0..length).map(element).collect::<Vec<_>>();
    let total = |first: usize, end: usize| items[first..end].iter().copied().fold(UNCHANGED, compose)[1];
    let start = |at: usize| (0..=at).rfind(|&at| small[at] == 0).unwrap_or(0);
    let (mut by_small, mut by_key) = (each(&|at| at as u32), each(&|at| at as u32));
    by_small.sort_by_key(|&at| small[at as usize]);
    by_key.sort_by(|&a, &b| by_value(key[b as usize].into(), key[a as usize].into()));
    let rank = |at: usize| by_small.iter().position(|&from| from == at as u32).unwrap();
    let decoded: Vec<_> = (0..length).flat_map(|at| vec![at; small[at] as usize]).collect();
    match part {
        0 => [
            each(&|_| total(0, length)),
            each(&|at| total(0, at + 1)),
            each(&|at| items[..at].iter().fold(items[at][1], |sum, item| sum.wrapping_add(item[0].wrapping_mul(3)))),
            each(&|at| total(start(at), at + 1)),
            each(&|at| total(start(at), (at + 1..length).find(|&at| small[at] == 0).unwrap_or(length))),
        ],
        1 => [
            by_key,
            each(&|at| rank(at) as u32),
            each(&|at| small.iter().filter(|&&bin| bin == at as u32).count() as u32),
            each(&|at| items[at][0].wrapping_sub(if at == 0 { 0 } else { items[at - 1][0] })),
            each(&|at| items[*decoded.get(at).unwrap_or(&(length - 1))][0]),
        ],
        _ => [
            by_small.clone(),
            each(&|at| (at == 0 || small[at] != small[at - 1]).into()),
            each(&|at| (small.get(at + 1) != Some(&small[at])).into()),
            each(&|at| items[by_small[at] as usize][0]),
            each(&|at| items[rank(at)][0]),
        ],
    }
}

pub fn collectives(trial: &mut Trial) {
    let is_cramped = trial.target().gpu().is_some_and(|gpu| gpu.block_shared_bytes < 32 << 10);
    let shapes = [(1, 3), (8, 2), (32, 1), (64, 3), if is_cramped { (128, 1) } else { (256, 2) }]
        .into_iter()
        .filter(|_| trial.is_first());
    for ((threads, items), part) in shapes.flat_map(|shape| (0..3).map(move |part| (shape, part))) {
        let (length, operator) =
            (threads * items, Operator::new("test", "Teams", move |d| define(d, threads, items, part)));
        let types = [DType::F32, DType::U32, DType::U32, DType::U32];
        let inputs = types.map(|dtype| Some(Type::new(dtype, [ROWS.into(), length.into()]))).into();
        let call = onnx::Call { label: "teams".into(), inputs, attributes: Vec::new() };
        let graph = operator.instantiate(&call, Some(trial.target())).unwrap_or_else(|error| panic!("{error}"));
        let parsed: graph::Graph = format!("{graph:#}").parse().unwrap();
        let mut built = trial.build(graph).unwrap_or_else(|error| panic!("{error}"));
        for variety in [1, 40] {
            let mut seeded = trial.items(ROWS * length, variety);
            let (key, functions) = (seeded.floats(), seeded.functions());
            let small: Vec<_> = seeded.words().into_iter().map(|word| word % 4).collect();
            let table = |elements: Vec<u32>| Tensor::new(&[ROWS, length], elements).unwrap();
            let row = |row: usize| {
                let own = row * length..(row + 1) * length;
                expected(&key[own.clone()], &functions[own.clone()], &small[own], part)
            };
            let rows: Vec<_> = (0..ROWS).map(row).collect();
            let wanted: Vec<_> =
                (0..5).map(|output| table(rows.iter().flat_map(|row| row[output].clone()).collect())).collect();
            let [a, b] = [0, 1].map(|field| table(functions.iter().map(|item| item[field]).collect()));
            let inputs = [Tensor::new(&[ROWS, length], key).unwrap(), a, b, table(small)];
            for got in [built.run(&inputs), graph::interpret(&parsed, &inputs)] {
                let fault = got.map_or_else(|error| Some(error.to_string()), |got| fault(&got, &wanted, Tensor::eq));
                assert_eq!(fault, None, "part {part} in teams of {threads} by {items}");
            }
        }
    }
}
