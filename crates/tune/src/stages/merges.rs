//! The search with both strategies, on the model without merges. It decides which layers become one.

use super::budget::share;
use super::meter::Meter;
use super::solve::{Correction, solve};
use compile::Search;
use compile::stages::{Set, Survey, likeness, pieces};
use passes::{Family, Merge};
use std::collections::HashMap;
use std::time::Instant;
use tensor::Result;

/// Layers of a family that can become one kernel.
pub(super) struct Offer {
    family: usize,
    merge: Merge,
    layers: Vec<usize>,
    /// With the copies that its slices need.
    microseconds: f64,
}

/// The units of products by their sources, unless several have the same.
fn products(survey: &Survey) -> HashMap<&str, Option<usize>> {
    let mut found = HashMap::new();
    for unit in survey.blocks.iter().flat_map(|block| block.units.clone()) {
        if let Some(source) = &survey.units[unit].product {
            found.entry(&**source).and_modify(|known| *known = None).or_insert(Some(unit));
        }
    }
    found
}

/// Whether a way to merge gives the family any kernel that the simpler ways do not.
pub(super) fn adds_kernels(family: &Family, merge: Merge) -> bool {
    let simpler = if merge == Merge::Padded { Merge::Alike } else { Merge::Apart };
    family.sets(merge) != family.sets(simpler)
}

/// Measures the wide kernels of an engine in which all the families are merged in one way.
pub(super) fn offers(meter: &mut Meter, families: &[Family], merge: Merge) -> Result<Vec<Offer>> {
    let (survey, mut offers) = (meter.survey, Vec::new());
    let (products, mut copies) = (products(survey), HashMap::<_, Vec<_>>::new());
    for unit in survey.blocks.iter().flat_map(|block| block.units.clone()).filter(|&unit| survey.units[unit].is_copy) {
        copies.entry(&survey.units[unit].producers).or_default().push(unit);
    }
    for (number, family) in families.iter().enumerate().filter(|(_, family)| adds_kernels(family, merge)) {
        for layers in family.sets(merge) {
            let Some(&Some(unit)) = products.get(&*family.source(&layers)) else { continue };
            let group = [vec![unit], copies.get(&vec![unit]).cloned().unwrap_or_default()].concat();
            offers.push(Offer { family: number, merge, layers, microseconds: meter.latency(vec![group])? });
        }
    }
    Ok(offers)
}

/// Changes the merges of the families whose layers lie within one piece, as far as there is time.
pub(super) fn decide(
    meter: &mut Meter,
    families: &[Family],
    offers: &[Offer],
    merges: &mut [Merge],
    (search, most_transitions): (&Search, u64),
    deadline: Instant,
) -> Result<()> {
    let (survey, products) = (meter.survey, products(meter.survey));
    let all: Vec<_> =
        survey.branching().flat_map(|block| pieces(&survey.units, &block.units, most_transitions)).collect();
    let mut within = vec![Vec::<(Set, &Offer)>::new(); all.len()];
    for offer in offers {
        let unit = |&layer: &usize| *products.get(&*families[offer.family].source(&[layer]))?;
        let Some(units) = offer.layers.iter().map(unit).collect::<Option<Vec<_>>>() else { continue };
        let at = all.partition_point(|piece| piece.end <= units[0]);
        if let Some(piece) = all.get(at).filter(|piece| units.iter().all(|unit| piece.contains(unit))) {
            within[at].push((units.iter().fold(0, |set, unit| set | 1 << (unit - piece.start)), offer));
        }
    }
    let open: Vec<_> = all.iter().zip(within).filter(|(_, offers)| !offers.is_empty()).collect();
    let (mut correction, mut solved) = (Correction::default(), HashMap::new());
    for (done, (piece, offers)) in open.iter().enumerate().take_while(|_| Instant::now() < deadline) {
        let latencies: Vec<_> = offers.iter().map(|(set, offer)| (*set, offer.microseconds)).collect();
        let key = (likeness(&survey.units, piece), latencies.iter().map(|merge| merge.0).collect::<Vec<_>>());
        if !solved.contains_key(&key) {
            let found = solve(meter, piece, &latencies, search, &mut correction, share(deadline, open.len() - done))?;
            let merged =
                found.sequence.iter().map(|&at| &found.lattice.endings[at]).filter(|ending| ending.is_merged());
            solved.insert(key.clone(), merged.map(|ending| ending.members).collect::<Vec<_>>());
        }
        offers.iter().for_each(|(_, offer)| merges[offer.family] = Merge::Apart);
        for (_, offer) in offers.iter().filter(|(set, _)| solved[&key].contains(set)) {
            merges[offer.family] = offer.merge;
        }
    }
    Ok(())
}
