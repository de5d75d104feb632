//! Histograms.

use super::trial::{Trial, list};
use tilewright::Tensor;
use tilewright::primitives::Primitive;

/// The samples' bins, channel after channel within each sample.
fn counts(shape: &[usize], bins: impl Iterator<Item = Option<usize>>) -> Vec<Tensor> {
    let (each, mut counts) = (shape[shape.len() - 1], vec![0_i64; shape.iter().product()]);
    let channels = counts.len() / each;
    bins.enumerate().for_each(|(at, bin)| bin.into_iter().for_each(|bin| counts[at % channels * each + bin] += 1));
    vec![Tensor::new(shape, counts).unwrap()]
}

pub fn histograms(trial: &mut Trial) {
    // The second has too many bins for shared memory.
    for bins in [7, 20_000] {
        trial.check(Primitive::histogram_even(bins, -1e9, 2e9), |items| {
            let x: Vec<_> = items.words().into_iter().map(|word| word as i32).collect();
            let bin = |&x: &i32| {
                usize::try_from(i64::from(x) + 1_000_000_000).ok().map(|offset| offset * bins / 3_000_000_000)
            };
            (vec![list(x.clone())], counts(&[bins], x.iter().map(|x| bin(x).filter(|&bin| bin < bins))))
        });
    }
    trial.check(Primitive::histogram_even(64, 0.0, 256.0), |items| {
        let x: Vec<_> = items.words().into_iter().flat_map(|word| word.to_le_bytes().into_iter().take(3)).collect();
        let wanted = counts(&[3, 64], x.iter().map(|&x| Some(usize::from(x / 4))));
        (vec![Tensor::new(&[items.length, 3], x).unwrap()], wanted)
    });
    trial.check(Primitive::histogram_even(16, -2.0, 2.0), |items| {
        let x: Vec<_> = items
            .floats()
            .into_iter()
            .map(|x| if x.is_finite() { (x.to_bits() % 41) as f32 / 8.0 - 2.5 } else { x })
            .collect();
        let wanted = counts(&[16], x.iter().map(|x| (-2.0..2.0).contains(x).then_some(((x + 2.0) * 4.0) as usize)));
        (vec![list(x)], wanted)
    });
    trial.check(Primitive::histogram_ranged(), |items| {
        let levels = [[-1e20, -1.0, 0.0, 1e-3, 1e-3, f32::INFINITY], [f32::NEG_INFINITY, -5.0, -0.0, 2.0, 3.0, 1e9]];
        let x: Vec<_> = [items.floats(), items.floats()]
            .concat()
            .into_iter()
            .map(|x| if x.is_subnormal() { -0.0 } else { x })
            .collect();
        let bin = |(at, x): (usize, &f32)| levels[at % 2].windows(2).position(|ends| (ends[0]..ends[1]).contains(x));
        let wanted = counts(&[2, 5], x.iter().enumerate().map(bin));
        (vec![Tensor::new(&[2, 6], levels.concat()).unwrap(), Tensor::new(&[items.length, 2], x).unwrap()], wanted)
    });
}
