//! Places temporary buffers in one arena, so that those whose lifetimes do not meet share memory.
//!
//! Buffers are placed for the usual sizes, each in a low gap that fits, which keeps the memory in use small and
//! warm. With dynamic sizes that placement only decides which buffer lies above which, and the offsets are formulas.

use super::Request;
use super::gaps::Gaps;
use super::order::overlaps;
use super::symbols::Symbols;
use plan::{ALIGNMENT, Action, Buffer, BufferId, Formula, Home, Step, Token};
use std::collections::{BTreeSet, HashMap};
use tensor::expr::Function;

/// The first step that uses a buffer, and the last that may run beside one that does, counting nested steps too.
type Lifetime = (usize, usize);

/// Gives every buffer, and the arena's size.
pub(super) fn place(requests: Vec<Request>, steps: &[Step], symbols: &Symbols, shares: bool) -> (Vec<Buffer>, Formula) {
    let mut lifetimes = vec![None; requests.len()];
    trace(steps, &mut 0, &mut lifetimes);
    if !shares {
        lifetimes.iter_mut().flatten().for_each(|(_, last)| *last = usize::MAX);
    }
    let sizes: Vec<_> = requests.iter().map(|request| request.bytes.at_least(0).round_up(ALIGNMENT as i64)).collect();
    let mut order: Vec<_> = (0..requests.len())
        .filter(|&id| requests[id].home.is_none())
        .filter_map(|id| Some((lifetimes[id]?, id)))
        .collect();
    order.sort_unstable();

    let is_static = order.iter().all(|&(_, id)| sizes[id].as_const().is_some());
    // An empty buffer takes room too, so that it has a place in the order.
    let room = |id: usize| sizes[id].usual().max(ALIGNMENT as i64);
    // The live buffers by their starts, and by their last uses.
    let (mut gaps, mut live, mut ending) = (Gaps::default(), BTreeSet::new(), BTreeSet::<(usize, usize)>::new());
    let (mut starts, mut below) = (vec![0; requests.len()], vec![Vec::new(); requests.len()]);
    for &((first, last), id) in &order {
        for (_, ended) in ending.extract_if(..(first, 0), |_| true) {
            live.remove(&(starts[ended], ended));
            gaps.give_back(starts[ended], room(ended));
        }
        starts[id] = gaps.take(room(id));
        // Its two neighbours are enough, since the other live buffers lie beyond them already.
        let place = (starts[id], id);
        below[id].extend(live.range(..place).next_back().map(|&(_, lower)| lower));
        live.range(place..).take(1).for_each(|&(_, higher)| below[higher].push(id));
        live.insert(place);
        ending.insert((last, id));
    }

    let mut offsets: Vec<_> = starts.iter().map(|&start| Formula::constant(start)).collect();
    let mut total =
        Formula::constant(order.iter().map(|&(_, id)| starts[id].saturating_add(sizes[id].usual())).max().unwrap_or(0));
    if !is_static {
        order.sort_by_key(|&(_, id)| starts[id]);
        let (mut ends, mut known_ends) = (vec![0; requests.len()], HashMap::new());
        for &(_, id) in &order {
            let beneath: BTreeSet<_> = below[id].iter().map(|&other| ends[other]).collect();
            offsets[id] = greatest(&beneath);
            ends[id] = *known_ends.entry((beneath, &sizes[id])).or_insert_with(|| {
                symbols.derive(
                    "end",
                    Formula([&offsets[id].0[..], &symbols.formula(&sizes[id]).0, &[Token::Add]].concat()),
                )
            });
        }
        total = greatest(&known_ends.into_values().collect());
    }
    let buffer = |(request, offset): (&Request, Formula)| {
        request.housed(request.home.clone().unwrap_or(Home::Arena { offset }), symbols)
    };
    (requests.iter().zip(offsets).map(buffer).collect(), total)
}

fn greatest(symbols: &BTreeSet<plan::SymbolId>) -> Formula {
    let steps = symbols.iter().flat_map(|&symbol| [Token::Symbol(symbol), Token::Apply(Function::Max)]);
    Formula([Token::Constant(0)].into_iter().chain(steps).collect())
}

/// Records lifetimes, and gives the buffers that the steps use.
fn trace(steps: &[Step], clock: &mut usize, lifetimes: &mut [Option<Lifetime>]) -> Vec<BufferId> {
    let mut all = Vec::new();
    for (step, overlap) in steps.iter().zip(overlaps(steps)) {
        let began = *clock;
        let used = match &step.action {
            Action::Launch(launch) => launch.buffers.iter().map(|argument| argument.buffer).collect(),
            Action::Copy { from, to, .. } => vec![*from, *to],
            Action::ReadBack { buffer, .. } => vec![*buffer],
            Action::If { then, otherwise, .. } => {
                all.extend([then, otherwise].into_iter().flat_map(|branch| trace(branch, clock, lifetimes)));
                Vec::new()
            }
            Action::While { body, .. } => {
                // What a loop takes from outside is needed again in its next round.
                let mut used = trace(body, clock, lifetimes);
                used.retain(|&id| lifetimes[id as usize].is_some_and(|(first, _)| first < began));
                used
            }
            Action::Require { .. } | Action::Define { .. } => Vec::new(),
        };
        for &id in &used {
            let (_, last) = lifetimes[id as usize].get_or_insert((*clock, *clock));
            *last = (*clock + overlap).max(*last);
        }
        all.extend(used);
        *clock += 1;
    }
    all
}
