//! Describes the jobs to the stage search, and finds those that it may move.

use super::Lowering;
use super::variants::Body;
use crate::stages::{Load, Unit};
use graph::{Graph, Op, Value};
use library::Decision;
use plan::{Action, Bindings, Launch};
use std::ops::Range;

/// Actions that are all launches of units that can be scheduled, or requirements, which may be checked before them.
pub(super) struct Run {
    pub actions: Range<usize>,
    pub units: Range<usize>,
}

/// A unit that has no launches yet. `decided` is its template's decision, with the candidate that was taken.
pub(super) fn unit(graph: &Graph, value: Value, anchor: Option<Value>, decided: Option<(Decision, usize)>) -> Unit {
    let op = graph.op(anchor.unwrap_or(value));
    let is_product = matches!(op, Op::MatMul | Op::Conv { .. });
    let problem = decided.as_ref().map_or(op.name(), |(decision, _)| &decision.problem);
    Unit {
        name: format!("{problem} {}", graph.ty(value).bytes().usual()),
        product: anchor.filter(|_| is_product).map(|anchor| graph.node(anchor).source.clone()),
        is_copy: matches!(op, Op::View(_)),
        adapts: decided.is_some() && (is_product || matches!(op, Op::Pool { .. })),
        cycles: decided.map_or(0.0, |(decision, pick)| decision.candidates[pick].cycles),
        ..Unit::default()
    }
}

fn all_launches(unit: &Unit) -> Range<usize> {
    unit.variants[0].1.start..unit.variants[unit.variants.len() - 1].1.end
}

impl Lowering<'_> {
    /// Gives the units with their producers and loads, and for each body the runs of its outermost actions.
    pub(super) fn finish_units(&self, bodies: &[Body]) -> (Vec<Unit>, Vec<Vec<Run>>) {
        let (mut units, demands) = (self.units.take(), self.launches.borrow());
        let owners = units.iter().enumerate().flat_map(|(number, unit)| all_launches(unit).map(move |_| number));
        let owners: Vec<_> = owners.collect();
        for unit in &mut units {
            unit.producers = demands[all_launches(unit).start].producers.iter().map(|&launch| owners[launch]).collect();
            unit.producers.sort_unstable();
            unit.producers.dedup();
        }
        let runs = bodies.iter().map(|body| self.runs(body, &mut units[body.units.clone()])).collect();
        (units, runs)
    }

    /// Also gives the body's `units` their loads.
    fn runs(&self, body: &Body, units: &mut [Unit]) -> Vec<Run> {
        let first_launch = units.first().map_or(0, |unit| all_launches(unit).start);
        // Each outermost launch, with its position and the number of other actions that have interrupted launches.
        let (mut outermost, mut interruptions) = (vec![None; first_launch], 0);
        for (position, action) in body.actions.iter().enumerate() {
            match action {
                Action::Launch(launch) => outermost.push(Some((launch, position, interruptions))),
                Action::Require { .. } => {}
                _ => {
                    outermost.extend(std::iter::repeat_n(None, action.launch_count()));
                    interruptions += 1;
                }
            }
        }
        let (mut usual, of_inputs) = self.symbols.usual(&body.dimensions);
        let (mut runs, mut open) = (Vec::<Run>::new(), None);
        for (number, unit) in body.units.clone().zip(units) {
            let own: Vec<_> = outermost[all_launches(unit)].iter().copied().flatten().collect();
            let launches: Vec<_> = own.iter().map(|(launch, ..)| *launch).collect();
            let is_whole =
                own.len() == all_launches(unit).len() && own.first().map(|at| at.2) == own.last().map(|at| at.2);
            let load = self.settled_load(unit, &launches, &mut usual, &of_inputs).filter(|_| is_whole);
            let (Some(load), Some(&(_, start, stretch)), Some(&(_, last, _))) = (load, own.first(), own.last()) else {
                open = None;
                continue;
            };
            unit.load = load;
            match runs.last_mut().filter(|_| open == Some(stretch)) {
                Some(run) => (run.actions.end, run.units.end) = (last + 1, number + 1),
                None => runs.push(Run { actions: start..last + 1, units: number..number + 1 }),
            }
            open = Some(stretch);
        }
        runs
    }

    /// Gives nothing unless the inputs' shapes alone decide the launches.
    fn settled_load(
        &self,
        unit: &Unit,
        launches: &[&Launch],
        usual: &mut Bindings,
        of_inputs: &[bool],
    ) -> Option<Load> {
        let buffers = self.buffers.borrow();
        let is_settled = |launch: &&Launch| {
            let mut symbols = launch.dims.iter().chain(launch.grid.formulas()).flat_map(|formula| formula.symbols());
            let mut sizes = launch.buffers.iter().map(|argument| &buffers[argument.buffer as usize].bytes);
            symbols.all(|id| of_inputs[id as usize]) && sizes.all(|bytes| self.symbols.known_from_inputs(bytes))
        };
        let first_variant = launches.get(..unit.variants[0].1.len())?;
        Load::of(first_variant, unit.cycles, self.target, usual).filter(|_| launches.iter().all(is_settled))
    }
}
