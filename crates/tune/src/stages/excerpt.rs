//! Stages as something that a device can time.

use compile::stages::{Company, Stage, Unit, ordering_edges};
use runtime::Excerpt;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

/// The launches of a unit's variant. One that has only the first runs that in any company.
pub(super) fn launches(unit: &Unit, company: Company) -> Range<usize> {
    unit.variants.iter().find(|variant| variant.0 == company).unwrap_or(&unit.variants[0]).1.clone()
}

/// For each unit in the order of the stages, those that it waits for, without an edge that others imply.
fn edges(units: &[Unit], stages: &[Stage]) -> Vec<Vec<usize>> {
    let order: Vec<_> = stages.iter().flat_map(Stage::units).collect();
    let places: HashMap<_, _> = order.iter().copied().zip(0..).collect();
    let mut wanted = vec![BTreeSet::new(); order.len()];
    let data = order.iter().flat_map(|&unit| units[unit].producers.iter().map(move |&producer| (producer, unit)));
    for (earlier, later) in data.chain(ordering_edges(stages)) {
        wanted[places[&later]].extend(places.get(&earlier).copied());
    }
    let mut ancestors = Vec::<Vec<bool>>::new();
    let reduce = |wanted: BTreeSet<usize>| {
        let (mut reached, mut kept) = (vec![false; order.len()], Vec::new());
        for earlier in wanted.into_iter().rev() {
            if !std::mem::replace(&mut reached[earlier], true) {
                reached.iter_mut().zip(&ancestors[earlier]).for_each(|(own, inherited)| *own |= inherited);
                kept.insert(0, earlier);
            }
        }
        ancestors.push(reached);
        kept
    };
    wanted.into_iter().map(reduce).collect()
}

/// The stages several times over. Each round waits for all of the one before.
pub(super) fn excerpt(units: &[Unit], stages: &[Stage], company: &dyn Fn(usize) -> Company, rounds: usize) -> Excerpt {
    let (edges, mut excerpt, mut previous) = (edges(units, stages), Excerpt::default(), Vec::new());
    for _ in 0..rounds {
        // The last entry of each unit of this round.
        let mut ends = Vec::new();
        for stage in stages {
            let mut groups = Vec::new();
            for group in &stage.groups {
                let start = excerpt.launches.len() as u32;
                for &unit in group {
                    let own = &edges[ends.len()];
                    let mut after =
                        if own.is_empty() { previous.clone() } else { own.iter().map(|&at| ends[at]).collect() };
                    for launch in launches(&units[unit], company(unit)) {
                        excerpt.launches.push((launch, std::mem::replace(&mut after, vec![excerpt.launches.len()])));
                    }
                    ends.push(excerpt.launches.len() - 1);
                }
                groups.push(start..excerpt.launches.len() as u32);
            }
            let most_tasks = stage.units().map(|unit| units[unit].load.tasks).max().unwrap_or(0);
            excerpt.stages.push(plan::Stage { groups, most_tasks });
        }
        let awaited: BTreeSet<_> = edges.iter().flatten().collect();
        previous = (0..ends.len()).filter(|place| !awaited.contains(place)).map(|place| ends[place]).collect();
    }
    excerpt
}
