//! Puts the launches in the order of their stages, and gives them their edges.

use super::Lowering;
use super::order::{Demand, WINDOW, in_places, in_sequence, loosen};
use super::units::Run;
use super::variants::{Body, Variant};
use crate::stages::{Companies, Company, Stage, Survey, ordering_edges};
use crate::{Choices, Purpose, Schedule};
use hardware::Target;
use plan::{Action, Step};
use std::ops::Range;

pub(super) struct Staged {
    pub steps: Vec<Step>,
    pub stages: plan::Stages,
    /// The place in the plan of each launch, by the order in which they were generated.
    pub places: Vec<usize>,
    pub survey: Survey,
    /// What the stages ask of their units' kernels.
    pub companies: Companies,
}

pub(super) fn stage(lowering: &Lowering, bodies: Vec<Body>, variants: &[Variant]) -> Staged {
    let (target, choices) = (lowering.target, lowering.choices);
    let (units, runs) = lowering.finish_units(&bodies);
    let demands = lowering.launches.take();
    let mut staged = Staged {
        steps: Vec::new(),
        stages: plan::Stages::default(),
        places: (0..demands.len()).collect(),
        survey: Survey::new(units, runs.iter().flatten().map(|run| run.units.clone())),
        companies: Companies::new(),
    };
    let (is_gpu, is_for_use) = (matches!(target, Target::Cuda(_)), choices.purpose == Purpose::Use);
    let (mut lists, models): (Vec<_>, Vec<_>) =
        bodies.into_iter().map(|body| (in_sequence(body.actions), body.units)).unzip();
    let mut edges = Vec::new();
    if is_for_use && choices.schedule == Schedule::Search {
        let all = staged.arrange(target, choices);
        staged.stages.effort = staged.survey.recorded_effort(&models, choices).unwrap_or(staged.stages.effort);
        for (steps, runs) in lists.iter_mut().zip(&runs) {
            for run in runs {
                let [first, end] =
                    [run.units.start, run.units.end].map(|at| all.partition_point(|s| s.groups[0][0] < at));
                staged.reorder(steps, run, &all[first..end], is_gpu);
                edges.extend(ordering_edges(&all[first..end]));
            }
        }
    }
    staged.steps = lowering.choose_among(lists, variants);
    if is_for_use && is_gpu && choices.overlaps() {
        staged.loosen(demands, &edges);
    }
    staged
}

impl Staged {
    fn launches(&self, unit: usize) -> Range<usize> {
        self.survey.units[unit].variants[0].1.clone()
    }

    /// The stages of all blocks.
    fn arrange(&mut self, target: &Target, choices: &Choices) -> Vec<Stage> {
        let (mut stages, (arrangements, effort)) = (Vec::new(), self.survey.arrange(target, choices));
        self.stages.effort = effort;
        for (block, arrangement) in self.survey.blocks.iter().zip(arrangements) {
            stages.extend(arrangement.stages.iter().map(|stage| stage.shifted(block.units.start)));
            let shared = block.units.clone().zip(arrangement.companies).filter(|&(_, kind)| kind != Company::Alone);
            self.companies.extend(shared.map(|(unit, company)| (unit, vec![company])));
        }
        stages
    }

    fn reorder(&mut self, steps: &mut [Step], run: &Run, stages: &[Stage], is_gpu: bool) {
        let hole = || Action::Require { nonnegative: plan::Formula::constant(0), message: String::new() };
        let taken = steps[run.actions.clone()].iter_mut().map(|step| std::mem::replace(&mut step.action, hole()));
        let (mut launches, checks): (Vec<_>, Vec<_>) = taken.partition(|action| matches!(action, Action::Launch(_)));
        let (first_launch, first_step) = (self.launches(run.units.start).start, run.actions.start + checks.len());
        steps[run.actions.clone()].iter_mut().zip(checks).for_each(|(step, check)| step.action = check);
        let step_of = |place: u32| first_step + place as usize - first_launch;
        let mut place = first_launch as u32;
        for stage in stages {
            let mut groups = Vec::new();
            for group in &stage.groups {
                let start = place;
                for launch in group.iter().flat_map(|&unit| self.launches(unit)).collect::<Vec<_>>() {
                    std::mem::swap(&mut steps[step_of(place)].action, &mut launches[launch - first_launch]);
                    self.places[launch] = place as usize;
                    place += 1;
                }
                groups.push(start..place);
            }
            if !is_gpu {
                // The memory planner cannot see further, so such a stage runs in turn.
                if (place - groups[0].start) as usize > WINDOW {
                    groups = std::iter::once(groups[0].start..place).collect();
                }
                fork(steps, groups.iter().map(|group| step_of(group.start)..step_of(group.end)).collect());
            }
            let most_tasks = stage.units().map(|unit| self.survey.units[unit].load.tasks).max().unwrap_or(0);
            self.stages.list.push(plan::Stage { groups, most_tasks });
        }
    }

    /// `edges` are between units.
    fn loosen(&mut self, mut demands: Vec<Demand>, edges: &[(usize, usize)]) {
        for &(earlier, later) in edges {
            demands[self.launches(later).start].producers.push(self.launches(earlier).end - 1);
        }
        demands.iter_mut().flat_map(|demand| &mut demand.producers).for_each(|launch| *launch = self.places[*launch]);
        loosen(&mut self.steps, &in_places(demands, &self.places), &mut 0);
    }
}

/// Lets neighbouring groups of a sequence start together, and the step after them wait for all.
fn fork(steps: &mut [Step], groups: Vec<Range<usize>>) {
    let before = steps[groups[0].start].after.clone();
    groups.iter().for_each(|group| steps[group.start].after.clone_from(&before));
    if let Some(next) = steps.get_mut(groups[groups.len() - 1].end) {
        next.after = groups.iter().map(|group| group.end as u32 - 1).collect();
    }
}
