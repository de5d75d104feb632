//! The measuring search on a made-up card.

use super::draft::Draft;
use super::excerpt::excerpt;
use super::meter::{Clock, Knowledge, Meter};
use super::solve::{Correction, solve};
use compile::Search;
use compile::stages::{Arrangement, Block, Company, Load, Sharing, Stage, Survey, Unit, likeness, members};
use runtime::Excerpt;
use std::time::{Duration, Instant};
use tensor::Result;

const JOIN: f64 = 0.9;
const VARIANTS: [Company; 2] = [Company::Alone, Company::Half];

/// Any number of launches run at once, but one that waits for several starts late.
struct Card {
    microseconds: Vec<f64>,
}

impl Clock for Card {
    fn microseconds(&mut self, excerpt: &Excerpt) -> Result<f64> {
        let mut ends = Vec::<f64>::new();
        for (launch, after) in &excerpt.launches {
            let start = after.iter().map(|&earlier| ends[earlier]).fold(0.0, f64::max);
            ends.push(start + self.microseconds[*launch] + if after.len() > 1 { JOIN } else { 0.0 });
        }
        Ok(ends.into_iter().fold(0.0, f64::max))
    }

    fn identities(&self) -> Vec<String> {
        self.microseconds.iter().map(f64::to_string).collect()
    }

    fn sharing(&self) -> Sharing {
        Sharing::Card
    }
}

/// One block. Each unit comes with its producers, and the time of each of its variants.
fn model(described: &[(&[usize], [f64; 2])]) -> (Survey, Card) {
    let unit = |(at, (producers, times)): (usize, &(&[usize], [f64; 2]))| Unit {
        name: times[0].to_string(),
        producers: producers.to_vec(),
        adapts: true,
        variants: (2 * at..).zip(VARIANTS).map(|(launch, company)| (company, launch..launch + 1)).collect(),
        load: Load { microseconds: times[0], ..Load::default() },
        ..Unit::default()
    };
    let (units, all): (Vec<_>, _) = (described.iter().enumerate().map(unit).collect(), 0..described.len());
    let block = Block { likeness: likeness(&units, &all), units: all.clone(), run: all };
    (Survey { units, blocks: vec![block] }, Card { microseconds: described.iter().flat_map(|unit| unit.1).collect() })
}

fn three_chains() -> (Survey, Card) {
    let producers: [&[usize]; 9] = [&[], &[0], &[1], &[2], &[], &[4], &[5], &[], &[7]];
    let times = [2.1, 3.2, 2.3, 4.4, 5.5, 2.6, 3.7, 6.8, 2.9];
    model(&Vec::from_iter(producers.into_iter().zip(times.map(|time| [time; 2]))))
}

fn later() -> Instant {
    Instant::now() + Duration::from_secs(3600)
}

#[test]
fn few_stages_are_measured_to_find_the_best_and_none_twice() {
    let ((survey, mut card), mut knowledge) = (three_chains(), Knowledge::default());
    let mut meter = Meter::new(&survey, &mut card, &mut knowledge);
    let search =
        |meter: &mut Meter| solve(meter, &(0..9), &[], &Search::default(), &mut Correction::default(), later());
    let found = search(&mut meter).unwrap();
    let measured = meter.knowledge.effort.measurements;
    assert_eq!(search(&mut meter).unwrap().sequence, found.sequence);
    assert_eq!((meter.knowledge.effort.measurements, meter.knowledge.unwritten.len() as u64), (measured, measured));
    assert!(measured * 3 < found.lattice.endings.len() as u64, "{measured} of {}", found.lattice.endings.len());

    let groups = found.lattice.endings.iter().map(|ending| ending.groups.iter().map(|&set| members(set).collect()));
    let all: Vec<_> = groups.map(|groups| meter.latency(groups.collect()).unwrap()).collect();
    let cost = |sequence: &[usize]| sequence.iter().map(|&ending| all[ending]).sum::<f64>();
    assert!((cost(&found.sequence) - cost(&found.lattice.cheapest(&all))).abs() < 1e-6);
}

#[test]
fn without_time_only_what_was_measured_is_chosen() {
    let ((survey, mut card), mut knowledge) = (three_chains(), Knowledge::default());
    let mut meter = Meter::new(&survey, &mut card, &mut knowledge);
    let found =
        solve(&mut meter, &(0..9), &[], &Search::default(), &mut Correction::default(), Instant::now()).unwrap();
    assert!(found.sequence.iter().all(|&ending| found.lattice.endings[ending].groups.len() == 1));
    assert_eq!(knowledge.effort.measurements, 9);
}

#[test]
fn a_merge_is_chosen_only_where_it_beats_running_side_by_side() {
    let (survey, mut card) = model(&[(&[], [3.0; 2]), (&[], [3.1; 2])]);
    let mut knowledge = Knowledge::default();
    let mut meter = Meter::new(&survey, &mut card, &mut knowledge);
    let mut is_merged = |latency, concurrent| {
        let mut search = Search::default();
        search.concurrent = concurrent;
        let found =
            solve(&mut meter, &(0..2), &[(0b11, latency)], &search, &mut Correction::default(), later()).unwrap();
        found.lattice.endings[found.sequence[0]].is_merged()
    };
    assert_eq!([is_merged(3.5, true), is_merged(5.0, true), is_merged(5.0, false)], [true, false, true]);
}

#[test]
fn an_edge_is_kept_where_a_join_costs_more_and_a_company_where_it_is_faster() {
    let (survey, mut card) = model(&[(&[], [9.0, 9.5]), (&[], [0.2, 0.3]), (&[0, 1], [4.0, 3.0])]);
    let (mut knowledge, mut draft) = (Knowledge::default(), Draft::new(&survey, 2500));
    let mut meter = Meter::new(&survey, &mut card, &mut knowledge);
    draft.find_stages(&mut meter, &Search::default(), later()).unwrap();
    draft.find_companies(&mut meter, later()).unwrap();
    let found = draft.arrangements().remove(0);
    assert_eq!(found.companies, [Company::Alone, Company::Alone, Company::Half]);
    let launches = excerpt(&survey.units, &found.stages, &|unit| found.companies[unit], 1).launches;
    assert_eq!(launches, [(0, vec![]), (2, vec![0]), (5, vec![1])]);
    assert_eq!(Arrangement::parse(&found.to_string(), &survey.units, &(0..3)), Some(found));
}

#[test]
fn rounds_wait_for_each_other_and_no_edge_is_implied_by_others() {
    let (survey, _) = model(&[(&[], [1.0; 2]), (&[0], [1.0; 2]), (&[0, 1], [1.0; 2]), (&[], [1.0; 2])]);
    let stages = [Stage { groups: vec![vec![0, 1, 2], vec![3]], waits: true }];
    let twice = excerpt(&survey.units, &stages, &|_| Company::Alone, 2);
    let after: Vec<_> = twice.launches.iter().map(|launch| &launch.1[..]).collect();
    assert_eq!(after, [&[][..], &[0], &[1], &[], &[2, 3], &[4], &[5], &[2, 3]]);
    assert_eq!(twice.stages[1].groups, [4..7, 7..8]);
}
