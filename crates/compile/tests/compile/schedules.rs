//! Kernels that a schedule lets overlap, and layers that it merges.

use crate::cases::{Batch, Family};
use crate::gpu::simulate;
use fastrand::Rng;
use hardware::{Cpu, Gpu, Target};
use passes::Merge;
use plan::{Action, Argument, Bindings, Home, Plan, Step};
use std::collections::BTreeSet;
use tensor::DType;
use tilewright_compile::stages::{Arrangement, Company, Lattice, Load, pieces};
use tilewright_compile::{
    Choices, Lowered, Merging, Schedule, Settings, Variant, lower_choosing, lower_variants, optimize_choosing,
};

const WORK: i64 = 200_000;

/// Each batch has many independent cases, and most have more steps than may overlap.
fn batches() -> impl Iterator<Item = Batch> {
    let sizes = [(Family::NETWORK, 8), (Family::BRANCHES, 3), (Family::CONCAT, 12), (Family::CONTROL, 8)];
    (0..).zip(sizes).map(|(number, (family, count))| family.batch(DType::F32, WORK, number * 20..number * 20 + count))
}

fn lower(batch: &Batch, target: &Target, choices: &Choices) -> Lowered {
    lower_choosing(optimize_choosing(batch.graph.clone(), target, None, choices).unwrap(), target, choices).unwrap()
}

fn plain(schedule: Schedule) -> Choices {
    Choices { schedule, ..Choices::default() }
}

/// The records of a search to which the device gave arbitrary latencies.
fn recorded(batch: &Batch, target: &Target, rng: &mut Rng) -> Choices {
    let (mut choices, defaults) = (Choices::default(), Choices::default());
    for family in passes::families(&passes::optimize(batch.graph.clone()).unwrap()) {
        let merge = [Merge::Apart, Merge::Alike, Merge::Padded, Merge::Padded][rng.usize(..4)];
        choices.configurations.extend([Merging { target, narrow: None, choices: &defaults }.record(&family, merge)]);
    }
    let survey = lower(batch, target, &choices).survey;
    for block in survey.branching() {
        let mut arrangement = Arrangement::default();
        for piece in pieces(&survey.units, &block.units, 5000) {
            let lattice = Lattice::new(&survey.units, &piece, &[], &choices.search);
            let latencies: Vec<_> =
                lattice.endings.iter().map(|ending| rng.f64() / ending.groups.len() as f64).collect();
            let mut stages = lattice.stages(&lattice.cheapest(&latencies), &vec![Load::default(); piece.len()]);
            stages.iter_mut().for_each(|stage| stage.waits = rng.u8(..4) == 0);
            let company = |unit: usize| rng.choice(Company::ALL).filter(|_| survey.units[unit].adapts);
            let companies = piece.map(company).map(|company| company.unwrap_or(Company::Alone)).collect();
            arrangement.append(&Arrangement { stages, companies });
        }
        assert!(Arrangement::parse(&arrangement.to_string(), &survey.units, &block.units).is_some());
        choices.configurations.insert(block.problem(&choices.search), arrangement.to_string());
    }
    choices
}

/// The arguments of each pair of launches that no path of edges orders.
fn unordered<'a>(steps: &'a [Step], pairs: &mut Vec<[&'a [Argument]; 2]>) {
    let mut ancestors: Vec<BTreeSet<usize>> = Vec::new();
    for (position, step) in steps.iter().enumerate() {
        let lineage = |&earlier: &u32| ancestors[earlier as usize].iter().copied().chain([earlier as usize]);
        let reached: BTreeSet<_> = step.after.iter().flat_map(lineage).collect();
        for other in (0..position).filter(|other| !reached.contains(other)) {
            match [&steps[other].action, &step.action] {
                [Action::Launch(a), Action::Launch(b)] => pairs.push([&a.buffers, &b.buffers]),
                [Action::Require { .. } | Action::Define { .. }, _] => {}
                [_, Action::Require { .. } | Action::Define { .. }] => {}
                actions => panic!("only launches may overlap: {actions:?}"),
            }
        }
        match &step.action {
            Action::If { then, otherwise, .. } => [then, otherwise].into_iter().for_each(|list| unordered(list, pairs)),
            Action::While { body, .. } => unordered(body, pairs),
            _ => {}
        }
        ancestors.push(reached);
    }
}

fn overlapping(plan: &Plan) -> Vec<[&[Argument]; 2]> {
    let mut pairs = Vec::new();
    unordered(&plan.steps, &mut pairs);
    pairs
}

/// Those of a CPU's stages, which it follows instead of the edges.
fn staged(plan: &Plan) -> Vec<[&[Argument]; 2]> {
    let (launches, mut pairs) = (plan.launches().collect::<Vec<_>>(), Vec::new());
    for stage in &plan.stages.list {
        for (a, later) in stage.groups.iter().flat_map(|own| own.clone().map(|a| (a, own.end..stage.launches().end))) {
            pairs.extend(later.map(|b| [a, b].map(|launch| &launches[launch as usize].buffers[..])));
        }
    }
    pairs
}

#[test]
fn no_two_that_may_overlap_share_memory_that_either_writes() {
    let (mut rng, mut compared) = (Rng::with_seed(1), [0; 4]);
    let (gpu, cpu) = (Target::Cuda(Gpu::SM80), Target::Cpu(Cpu::AVX2));
    let batches: Vec<_> = batches().collect();
    // A CPU overlaps only within a stage, so it needs more draws for as many pairs.
    for (batch, kind) in batches.iter().flat_map(|batch| [0, 1, 2, 3, 3, 3, 3, 3].map(|kind| (batch, kind))) {
        let target = if kind == 3 { &cpu } else { &gpu };
        let choices = if kind < 2 {
            plain([Schedule::Greedy, Schedule::Search][kind])
        } else {
            recorded(batch, target, &mut rng)
        };
        let plan = lower(batch, target, &choices).plan;
        let (pairs, mut sizes) =
            (if kind == 3 { staged(&plan) } else { overlapping(&plan) }, Bindings::new(&plan.symbols));
        for _ in 0..4 {
            sizes.derive(&plan).unwrap();
            let places = plan.buffers.iter().map(|buffer| {
                let Home::Arena { offset } = &buffer.home else { return 0..0 };
                let start = sizes.evaluate(offset).unwrap();
                start..start + sizes.evaluate(&buffer.bytes).unwrap()
            });
            let places: Vec<_> = places.collect();
            for (a, b) in pairs.iter().flat_map(|&[a, b]| a.iter().flat_map(move |a| b.iter().map(move |b| (a, b)))) {
                // Two that use one buffer use different parts of a concatenation, as the other tests show.
                if a.buffer != b.buffer && (a.written || b.written) {
                    let [x, y] = [a, b].map(|argument| &places[argument.buffer as usize]);
                    assert!(x.start.max(y.start) >= x.end.min(y.end), "{a:?} meets {b:?} in\n{plan}");
                    compared[kind] += usize::from(!x.is_empty() && !y.is_empty());
                }
            }
            for id in plan.inputs.iter().flat_map(|port| &port.shape).flat_map(|size| size.symbols()) {
                let symbol = &plan.symbols[id as usize];
                sizes.set(id, rng.i64(symbol.min..=symbol.max.min(3 * symbol.usual + 3)));
            }
        }
    }
    assert!(compared.iter().all(|&count| count > 1000), "{compared:?}");
}

/// Swaps neighbouring launches that no edge joins, many times over.
fn shuffle(steps: &mut Vec<Step>, rng: &mut Rng) {
    let mut order: Vec<_> = (0..steps.len()).collect();
    for _ in 0..steps.len().saturating_sub(1) * 2000 {
        let at = rng.usize(1..steps.len());
        let are_launches = order[at - 1..=at].iter().all(|&step| matches!(steps[step].action, Action::Launch(_)));
        if are_launches && !steps[order[at]].after.contains(&(order[at - 1] as u32)) {
            order.swap(at - 1, at);
        }
    }
    *steps = order.into_iter().map(|step| steps[step].clone()).collect();
}

#[test]
fn any_order_that_keeps_the_edges_gives_the_answers() {
    let mut rng = Rng::with_seed(2);
    for batch in batches() {
        for (gpu, is_greedy) in [(Gpu::SM80, true), (Gpu::SM90, false)] {
            let target = Target::Cuda(gpu);
            let choices = if is_greedy { plain(Schedule::Greedy) } else { recorded(&batch, &target, &mut rng) };
            let mut lowered = lower(&batch, &target, &choices);
            shuffle(&mut lowered.plan.steps, &mut rng);
            assert_eq!(batch.faults(|inputs| simulate(&lowered, &gpu, inputs)), Vec::<String>::new());
        }
    }
}

#[test]
fn groups_on_threads_give_the_answers_and_can_be_checked_kernel_by_kernel() {
    let (batch, target) = (Family::BRANCHES.batch(DType::F32, WORK, 0..3), Target::Cpu(Cpu::detect().unwrap()));
    let settings = Settings { choices: recorded(&batch, &target, &mut Rng::with_seed(3)), ..Settings::new(target) };
    let folder = tempfile::tempdir().unwrap();
    let (file, mut locator) =
        tilewright_compile::build_traced(batch.graph.clone(), &settings, &folder.path().join("e")).unwrap();
    let engine = runtime::Engine::load(runtime::map_engine(&file).unwrap(), 2).unwrap();
    assert!(staged(engine.plan()).len() > 5);
    let mut context = engine.context();
    (0..20).for_each(|_| batch.check(|inputs| context.run(inputs)));
    let named: Vec<_> = engine.plan().inputs.iter().map(|port| &port.name).zip(batch.runs[0].clone()).collect();
    let outputs = context.run_watched(&named, &mut locator).unwrap();
    assert!(locator.findings(&outputs).is_empty());
}

#[test]
fn each_schedule_uses_only_its_own_strategies() {
    let batch = Family::BRANCHES.batch(DType::F32, WORK, 0..3);
    let uses = |target, schedule, merges, concurrent| {
        let mut choices = plain(schedule);
        (choices.search.merges, choices.search.concurrent) = (merges, concurrent);
        let lowered = lower(&batch, &target, &choices);
        let convolutions = batch.graph.values().filter(|&value| batch.graph.op(value).name() == "conv").count();
        let products = lowered.survey.units.iter().filter(|unit| unit.product.is_some()).count();
        (products < convolutions, !overlapping(&lowered.plan).is_empty())
    };
    let gpu = || Target::Cuda(Gpu::SM90);
    assert_eq!(uses(gpu(), Schedule::Sequential, true, true), (false, false));
    assert_eq!(uses(gpu(), Schedule::Greedy, true, true), (false, true));
    for (merges, concurrent) in [(true, true), (true, false), (false, true)] {
        assert_eq!(uses(gpu(), Schedule::Search, merges, concurrent), (merges, concurrent));
    }
    assert_eq!(uses(Target::Cpu(Cpu::AVX2), Schedule::Greedy, true, true), (false, false));
}

#[test]
fn each_variant_follows_the_records_as_the_model_alone_does() {
    let (batch, target) = (Family::BRANCHES.batch(DType::F32, WORK, 0..2), Target::Cuda(Gpu::SM90));
    let choices = recorded(&batch, &target, &mut Rng::with_seed(4));
    let graph = optimize_choosing(batch.graph.clone(), &target, None, &choices).unwrap();
    let variants = [Variant { graph: graph.clone(), suits: (-1).into() }];
    let both = lower_variants(graph, &variants, &target, &choices).unwrap();
    let outline = |steps: &[Step]| -> Vec<_> {
        let kernel = |step: &Step| if let Action::Launch(launch) = &step.action { Some(launch.kernel) } else { None };
        steps.iter().map(|step| (kernel(step), step.after.clone())).collect()
    };
    let Action::If { then, otherwise, .. } = &both.plan.steps[0].action else { panic!("{}", both.plan) };
    let alone = lower(&batch, &target, &choices).plan;
    assert_eq!([outline(then), outline(otherwise)], [outline(&alone.steps), outline(&alone.steps)]);
    assert_eq!(both.plan.stages.list.len(), 2 * alone.stages.list.len());
    assert_eq!(batch.faults(|inputs| simulate(&both, &Gpu::SM90, inputs)), Vec::<String>::new());
}
