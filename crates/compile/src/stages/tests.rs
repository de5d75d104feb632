use super::*;
use fastrand::Rng;

fn units_of(producers: &[&[usize]]) -> Vec<Unit> {
    producers.iter().map(|producers| Unit { producers: producers.to_vec(), adapts: true, ..Unit::default() }).collect()
}

fn seeded_units(rng: &mut Rng, count: usize, reach: usize) -> Vec<Unit> {
    let density = rng.f64() * 0.8;
    let mut unit = |at: usize| Unit {
        producers: (at.saturating_sub(reach)..at).filter(|_| rng.f64() < density).collect(),
        load: Load { microseconds: 1.0 + 9.0 * rng.f64(), fill: rng.f64(), tasks: 1 },
        name: rng.u32(..).to_string(),
        ..Unit::default()
    };
    (0..count).map(&mut unit).collect()
}

/// Arbitrary, but the same whenever it is asked for.
fn given_latency(seed: u64, set: Set, is_merged: bool) -> f64 {
    let noise = Rng::with_seed(seed << 33 | u64::from(set) << 1 | u64::from(is_merged)).f64();
    (0.5 + noise) * f64::from(set.count_ones()).sqrt()
}

/// The sizes of the connected parts of a set.
fn part_sizes(units: &[Unit], set: Set) -> Vec<usize> {
    let mut labels: Vec<_> = (0..units.len()).collect();
    for unit in members(set) {
        for &producer in units[unit].producers.iter().filter(|&&producer| set >> producer & 1 == 1) {
            let (old, new) = (labels[producer], labels[unit]);
            labels.iter_mut().filter(|label| **label == old).for_each(|label| *label = new);
        }
    }
    let sizes = (0..units.len()).map(|label| members(set).filter(|&unit| labels[unit] == label).count());
    sizes.filter(|&size| size > 0).collect()
}

/// The cost of every schedule, each built from its first stage onwards out of all subsets.
fn every_cost(units: &[Unit], merges: &[Set], search: &Search, seed: u64, done: Set) -> Vec<f64> {
    let all = (1 << units.len()) - 1;
    let mut costs = if done == all { vec![0.0] } else { Vec::new() };
    for stage in (1..=all).filter(|stage| stage & done == 0) {
        let has = |set: Set| members(stage).all(|unit| units[unit].producers.iter().all(|&from| set >> from & 1 == 1));
        let sizes = part_sizes(units, stage);
        let is_small = sizes.len() <= search.stage_groups && sizes.iter().all(|&size| size <= search.group_kernels);
        let runs = has(done | stage) && if search.concurrent { is_small } else { stage.count_ones() == 1 };
        for (is_allowed, is_merged) in [(runs, false), (search.merges && has(done) && merges.contains(&stage), true)] {
            if is_allowed {
                let rest = every_cost(units, merges, search, seed, done | stage);
                costs.extend(rest.into_iter().map(|cost| cost + given_latency(seed, stage, is_merged)));
            }
        }
    }
    costs
}

#[test]
fn the_search_equals_exhaustive_enumeration() {
    let (mut merged, mut concurrent) = (0, 0);
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let units = seeded_units(&mut rng, 1 + seed as usize % 7, 7);
        let (merges, concurrent_too) = [(true, true), (true, true), (true, false), (false, true)][rng.usize(..4)];
        let search = Search {
            merges,
            concurrent: concurrent_too,
            group_kernels: rng.usize(1..5),
            stage_groups: rng.usize(1..5),
        };
        let sets = (0..6).map(|_| rng.u32(1..1 << units.len()));
        let mut merges: Vec<_> =
            sets.filter(|&set| part_sizes(&units, set).len() == set.count_ones() as usize).collect();
        merges.retain(|set| set.count_ones() > 1);

        let lattice = Lattice::new(&units, &(0..units.len()), &merges, &search);
        let latencies: Vec<_> = lattice.endings.iter().map(|e| given_latency(seed, e.members, e.is_merged())).collect();
        let sequence = lattice.cheapest(&latencies);
        let found: f64 = sequence.iter().map(|&ending| latencies[ending]).sum();
        let least = every_cost(&units, &merges, &search, seed, 0).into_iter().fold(f64::INFINITY, f64::min);
        assert!((found - least).abs() < 1e-5, "seed {seed}: {found} instead of {least}");
        merged += sequence.iter().filter(|&&ending| lattice.endings[ending].is_merged()).count();
        concurrent += sequence.iter().filter(|&&ending| lattice.endings[ending].groups.len() > 1).count();
    }
    assert!(merged > 20 && concurrent > 100, "{merged} {concurrent}");
}

#[test]
fn two_chains_have_the_states_and_transitions_of_the_bound() {
    let units = units_of(&[&[], &[0], &[], &[2], &[3]]);
    let effort = Lattice::new(&units, &(0..5), &[], &Search::default()).effort();
    // Each state also pairs with the empty ending, which is no transition.
    assert_eq!((effort.states, effort.transitions), (3 * 4, 6 * 10 - 3 * 4));
    assert_eq!(pieces(&units, &(0..5), 59), [0..4, 4..5]);
    assert_eq!(pieces(&units, &(0..5), 60).len(), 1);
}

#[test]
fn blocks_end_where_all_before_precedes_all_after_and_equal_ones_are_solved_once() {
    // A stem, two modules whose branches are concatenated in place, and a residual sum.
    let units = units_of(&[&[], &[0], &[0], &[2], &[1, 3], &[1, 3], &[5], &[4, 6], &[7], &[7, 8]]);
    let survey = Survey::new(units, std::iter::once(0..10));
    let blocks: Vec<_> = survey.blocks.iter().map(|block| block.units.clone()).collect();
    assert_eq!(blocks, [0..1, 1..4, 4..7, 7..8, 8..9, 9..10]);
    let (arrangements, effort) = survey.arrange(&Target::Cuda(hardware::Gpu::SM90), &Choices::default());
    assert_eq!((&arrangements[1], effort.states), (&arrangements[2], 2 * 3));
}

#[test]
fn estimates_give_valid_schedules_in_linear_work_that_survive_as_text() {
    for seed in 0..20 {
        let survey =
            Survey::new(seeded_units(&mut Rng::with_seed(seed), 150, 1 + seed as usize), std::iter::once(0..150));
        let target = &[Target::Cuda(hardware::Gpu::SM90), Target::Cpu(hardware::Cpu::AVX2)][seed as usize % 2];
        let (arrangements, effort) = survey.arrange(target, &Choices::default());
        let count: usize =
            survey.branching().map(|b| pieces(&survey.units, &b.units, ESTIMATED_TRANSITIONS).len()).sum();
        assert!(effort.transitions <= count as u64 * ESTIMATED_TRANSITIONS);
        for (block, arrangement) in survey.blocks.iter().zip(arrangements) {
            assert_eq!(Arrangement::parse(&arrangement.to_string(), &survey.units, &block.units), Some(arrangement));
        }
    }
}

#[test]
fn a_record_that_is_no_schedule_of_its_block_is_passed_over() {
    let units = units_of(&[&[], &[], &[1], &[0, 2]]);
    let parse = |text| Arrangement::parse(text, &units, &(0..4));
    let good = parse("/0,1+2h>3").unwrap();
    assert_eq!(good.companies[2], Company::Half);
    assert_eq!(ordering_edges(&good.stages), [(0, 3), (1, 3), (2, 3)]);
    for bad in ["", "0/1/2/3", "/0,1,2/3", "/0,2+1/3", "/0/1/2", "/0/1/2/3/3", "/0/1/2/4", "/0//1/2/3", "/0/1/2/3é"] {
        assert_eq!(parse(bad), None, "{bad}");
    }
}

#[test]
fn without_measurements_a_card_keeps_the_order_of_a_block_too_wide_to_search_whole() {
    let is_kept = |width: usize| {
        let load = |at: usize| Load { microseconds: 5.0 + at as f64, fill: 0.01, tasks: 1 };
        let survey = Survey::new(
            (0..width).map(|at| Unit { load: load(at), ..Unit::default() }).collect(),
            std::iter::once(0..width),
        );
        survey.arrange(&Target::Cuda(hardware::Gpu::SM90), &Choices::default()).0
            == [Arrangement::in_order(width, false)]
    };
    assert_eq!([4, 12].map(is_kept), [false, true]);
}
