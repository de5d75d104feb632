//! Sorting beside rayon, in alternating rounds on all threads.

use crate::{Result, median, scrambled};
use rayon::prelude::*;
use std::time::{Duration, Instant};
use tilewright::primitives::{Order, Primitive, Runner};
use tilewright::{Options, Tensor};

const ITEMS: usize = 1 << 26;
const ROUNDS: usize = 7;
/// Long enough for the other side's threads to stop spinning.
const PAUSE: Duration = Duration::from_millis(60);

fn timed<T>(work: impl FnOnce() -> T) -> (f64, T) {
    std::thread::sleep(PAUSE);
    let (start, result) = (Instant::now(), work());
    (start.elapsed().as_secs_f64() * 1e3, result)
}

pub fn compare() -> Result<()> {
    let keys: Vec<_> = (0..ITEMS).into_par_iter().map(scrambled).collect();
    let (input, mut copy) = ([Tensor::new(&[ITEMS], keys.clone())?], keys.clone());
    let mut sort = Runner::new(Primitive::sort(Order::ascending()), &Options::default())?;
    sort.run(&input)?;
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let [stable, unstable] = [<[u32]>::par_sort, <[u32]>::par_sort_unstable].map(|peer| {
            copy.copy_from_slice(&keys);
            timed(|| peer(&mut copy)).0
        });
        let (own, sorted) = timed(|| sort.run(&input));
        if *sorted?[0].elements::<u32>()? != copy {
            return Err("the sorts differ".into());
        }
        rounds.push([own, unstable, stable]);
    }
    println!(
        "2^26 u32 on {} threads\n\n| Sort | ms | Times Tilewright's |\n| --- | --- | --- |",
        rayon::current_num_threads()
    );
    for (which, name) in ["Tilewright", "rayon's par_sort_unstable", "rayon's par_sort"].into_iter().enumerate() {
        let ms = median(rounds.iter().map(|round| round[which]).collect());
        println!("| {name} | {ms:.0} | {:.2} |", median(rounds.iter().map(|round| round[which] / round[0]).collect()));
    }
    Ok(())
}
