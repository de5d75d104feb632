//! From a definition that has run, and its schedules, to a graph.

use crate::Schedule;
use crate::definition::{Formula, Origin, State};
use crate::reads::Draft;
use graph::{Builder, Graph, Op, Routine, Step, Value};
use hardware::Target;
use onnx::Call;
use std::sync::Arc;
use tensor::{Error, Result};

/// A stage's name, and what writes its schedule.
pub(crate) type Scheduler = (String, Arc<dyn Fn(&mut Schedule) + Send + Sync>);

pub(crate) fn lower(state: &State, call: &Call, schedules: Option<(&[Scheduler], Target)>) -> Result<Graph> {
    let mut g = Builder::new();
    g.set_source(call.label.as_str());
    let inputs: Vec<_> = call.inputs.iter().map(|ty| ty.clone().map(|ty| g.input("", ty))).collect();
    for (nonnegative, message) in &state.requirements {
        g.require(nonnegative.clone(), || message.clone())?;
    }
    let schedulers = schedules.map_or(&[][..], |(schedulers, _)| schedulers);
    schedulers.iter().try_for_each(|(name, _)| find_stage(state, name, state.arrays.len()).map(drop))?;
    let mut arrays = Vec::new();
    for array in &state.arrays {
        let own: Vec<_> = schedulers.iter().filter(|(name, _)| *name == array.name).collect();
        let value = match (&array.origin, schedules.filter(|_| !own.is_empty())) {
            (Origin::Input(position), _) => Ok(inputs[*position].expect("only inputs that are there are described")),
            (Origin::Team { routine, operands, result }, _) => {
                let operands: Vec<_> = operands.iter().map(|&array| arrays[array]).collect();
                match schedules.is_some_and(|(_, target)| target.gpu().is_some()) {
                    true => g.primitive(graph::Primitive::Routine(Routine::clone(routine)), &operands),
                    false => g.expand_routine(routine, &operands),
                }
                .map(|results| results[*result])
            }
            (Origin::Stage(formula), None) => Draft::unscheduled(state, &arrays, &mut g, formula),
            (Origin::Stage(formula), Some((_, target))) => {
                let axes = formula.axes.iter().map(|&axis| state.axis(axis)).collect();
                let mut schedule = Schedule::new(target, array.ty.dtype, axes);
                own.iter().for_each(|(_, write)| write(&mut schedule));
                match schedule.failure.take() {
                    Some(error) => Err(error),
                    None => scheduled(state, &arrays, &mut g, schedule, schedulers, &target),
                }
            }
        };
        arrays.push(value.map_err(|error| error.within(format!("stage {:?}", array.name)))?);
    }
    state.outputs.iter().for_each(|&array| g.output("", arrays[array]));
    Ok(g.finish())
}

/// The stage of this name among the first `count` arrays.
fn find_stage<'a>(state: &'a State, name: &str, count: usize) -> Result<(usize, &'a Formula)> {
    let stages = || {
        state.arrays[..count].iter().enumerate().filter_map(|(position, array)| match &array.origin {
            Origin::Stage(formula) => Some((array.name.as_str(), (position, formula))),
            Origin::Input(_) | Origin::Team { .. } => None,
        })
    };
    stages().find(|(own, _)| *own == name).map(|(_, found)| found).ok_or_else(|| {
        let names: Vec<_> = stages().map(|(name, _)| name).collect();
        Error::invalid(format!("a schedule names {name:?}, which is no stage that it can use"))
            .help(format!("those are {names:?}"))
    })
}

/// The nest of the array that follows `arrays`.
fn scheduled(
    state: &State,
    arrays: &[Value],
    g: &mut Builder,
    schedule: Schedule,
    schedulers: &[Scheduler],
    target: &Target,
) -> Result<Value> {
    let mut stages = vec![find_stage(state, &state.arrays[arrays.len()].name, arrays.len() + 1)?];
    for step in &schedule.steps {
        let Step::ComputeAt { stage, .. } = step else { continue };
        if schedulers.iter().any(|(name, _)| name == stage) {
            return Err(Error::invalid(format!("{stage:?} has a schedule, so it cannot be computed at a loop"))
                .help("keep one of the two"));
        }
        stages.push(find_stage(state, stage, arrays.len())?);
    }
    stages.sort_by_key(|(position, _)| *position);
    stages.dedup_by_key(|(position, _)| *position);
    let inner: Vec<_> = stages[..stages.len() - 1].iter().map(|(position, _)| *position).collect();
    let leaves = stages.iter().flat_map(|(_, formula)| state.leaves_behind(formula.term));
    let mut draft = Draft::new(state, arrays, &inner, leaves.collect());
    stages.iter().try_for_each(|&(position, formula)| draft.add_stage(g, &state.arrays[position].name, formula))?;
    if draft.values.is_empty() {
        return Err(Error::invalid("the stage is a constant, which no kernel computes").help("leave its schedule out"));
    }
    for (name, change) in &schedule.layouts {
        change.apply(g, &mut draft, name).map_err(|error| error.within(format!("the layout of {name:?}")))?;
    }
    let (nest, operands) = (Arc::new(graph::Nest { steps: schedule.steps, ..draft.nest }), draft.values);
    library::check_schedule(&nest, &operands.iter().map(|&x| g.ty(x).clone()).collect::<Vec<_>>(), target)?;
    g.add_node(Op::Nest(nest.clone()), &operands, nest.result().ty())
}
