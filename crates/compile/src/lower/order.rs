//! Which steps wait for which.
//!
//! A step may overlap only those shortly before it in its list. That bounds the memory that overlap costs, and lets a
//! step's ancestors be one word, so that planning stays linear.

use plan::{Action, Step};

/// The most earlier steps that one may overlap.
pub(super) const WINDOW: usize = 63;
/// The most bytes that those steps may read and write. Kernels that move more fill the card by themselves.
const WINDOW_BYTES: i64 = 128 << 20;
/// A launch further back than this is an ancestor of any step, through those that it must wait for anyway.
pub(super) const HORIZON: usize = u128::BITS as usize;

/// What a launch asks of the order.
pub(super) struct Demand {
    /// The launches whose results it reads, as positions in [`plan::Plan::launches`].
    pub producers: Vec<usize>,
    /// At the usual sizes.
    pub bytes: i64,
}

/// Each step waits for the one before it.
pub(super) fn in_sequence(actions: Vec<Action>) -> Vec<Step> {
    (0_u32..).zip(actions).map(|(at, action)| Step { action, after: at.checked_sub(1).into_iter().collect() }).collect()
}

/// One item for each launch, from the order in which they were generated to their `places` in the plan.
pub(super) fn in_places<T>(items: Vec<T>, places: &[usize]) -> Vec<T> {
    assert_eq!(items.len(), places.len(), "every launch has a place");
    let mut placed: Vec<_> = places.iter().zip(items).collect();
    placed.sort_by_key(|(place, _)| **place);
    placed.into_iter().map(|(_, item)| item).collect()
}

/// A set of steps before a given one. Bit `n` is the step `n + 1` places before it.
type Earlier = u128;

/// A step and its ancestors, as seen from `position`.
fn lineage(ancestors: &[Earlier], step: usize, position: usize) -> Earlier {
    (ancestors[step] << 1 | 1).checked_shl((position - step - 1) as u32).unwrap_or(0)
}

/// The steps before `end`, as seen from `position`.
fn all_before(end: usize, position: usize) -> Earlier {
    let from = |distance: usize| Earlier::MAX.checked_shl(distance as u32).unwrap_or(0);
    from(position - end) & !from(position)
}

fn is_on_host(action: &Action) -> bool {
    matches!(action, Action::Require { .. } | Action::Define { .. })
}

/// Lets each launch wait only for its producers, with no edge that others imply. Nothing overlaps a step that copies,
/// reads back, branches or loops. `launches` counts those that come before `steps` in the plan.
pub(super) fn loosen(steps: &mut [Step], demands: &[Demand], launches: &mut usize) {
    let (mut ancestors, mut positions) = (Vec::with_capacity(steps.len()), std::collections::HashMap::new());
    // The steps before `window` may not overlap the present one. `traffic` has the bytes before each step.
    let (mut window, mut traffic) = (0, vec![0_i64]);
    for (position, step) in steps.iter_mut().enumerate() {
        let (mut wanted, mut bytes) = (0, 0);
        match &mut step.action {
            Action::Launch(_) => {
                let demand = &demands[*launches];
                let producers = demand.producers.iter().filter_map(|producer| positions.get(producer));
                wanted = producers.fold(0, |wanted, &producer| wanted | lineage(&ancestors, producer, position));
                bytes = demand.bytes.clamp(0, WINDOW_BYTES + 1);
                positions.insert(*launches, position);
                *launches += 1;
            }
            Action::If { then, otherwise, .. } => {
                [then, otherwise].into_iter().for_each(|branch| loosen(branch, demands, launches));
            }
            Action::While { body, .. } => loosen(body, demands, launches),
            _ => {}
        }
        let is_barrier = !is_on_host(&step.action) && !matches!(step.action, Action::Launch(_));
        traffic.push(traffic[position] + bytes);
        let is_too_long = |start: &usize| traffic[position + 1] - traffic[*start] > WINDOW_BYTES || is_barrier;
        window = window.max(position.saturating_sub(WINDOW));
        window += (window..position).take_while(is_too_long).count();
        wanted |= all_before(window, position);

        let mut reached = 0;
        step.after.clear();
        while wanted & !reached != 0 {
            let nearest = position - 1 - (wanted & !reached).trailing_zeros() as usize;
            reached |= lineage(&ancestors, nearest, position);
            step.after.insert(0, nearest as u32);
        }
        ancestors.push(reached);
        if is_barrier {
            window = position + 1;
        }
    }
}

/// For each step, how many of those after it may start before it has finished, counted up to the last that may.
pub(super) fn overlaps(steps: &[Step]) -> Vec<usize> {
    let (mut ancestors, mut overlaps) = (Vec::with_capacity(steps.len()), vec![0; steps.len()]);
    for (position, step) in steps.iter().enumerate() {
        let reached = step.after.iter().fold(0, |all, &earlier| all | lineage(&ancestors, earlier as usize, position));
        let mut unordered = all_before(position, position) & !reached;
        assert!(unordered >> WINDOW == 0, "a step overlaps more than its window");
        while unordered != 0 && !is_on_host(&step.action) {
            let distance = unordered.trailing_zeros() as usize + 1;
            overlaps[position - distance] = distance;
            unordered &= unordered - 1;
        }
        ancestors.push(reached);
    }
    overlaps
}
