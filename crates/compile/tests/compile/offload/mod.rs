//! Engines that call outside libraries.

mod reference;
mod vendors;

use crate::cases::Family;
use graph::Graph;
use hardware::{Cpu, Gpu, Target};
use offload::{Library, Operation, Pattern};
use plan::{EngineFile, Formula, Launch, Plan};
use reference::Reference;
use std::path::Path;
use std::sync::Arc;
use tensor::{DType, Result};
use tilewright_compile::{Cache, Choices, Libraries, Lowered, Settings};

/// The reference library is slow.
const WORK: i64 = 20_000;

fn cpu() -> Target {
    Target::Cpu(Cpu::detect().unwrap())
}

fn offering(library: &Arc<dyn Library>, are_forced: bool) -> Choices {
    Choices { libraries: Libraries { list: vec![library.clone()], are_forced }, ..Choices::default() }
}

fn build(graph: &Graph, target: Target, choices: Choices) -> Result<EngineFile> {
    let cache = Cache::open(&Path::new(env!("CARGO_TARGET_TMPDIR")).join("kernels"), 1 << 30)?;
    let (settings, folder) = (Settings { cache: Some(&cache), choices, ..Settings::new(target) }, tempfile::tempdir());
    runtime::map_engine(&tilewright_compile::build(
        graph.clone(),
        &settings,
        &folder.as_ref().unwrap().path().join("e"),
    )?)
}

fn lower(graph: &Graph, target: &Target, choices: &Choices) -> Lowered {
    let graph = tilewright_compile::optimize(graph.clone(), target, None).unwrap();
    tilewright_compile::lower_choosing(graph, target, choices).unwrap()
}

fn patterns(plan: &Plan) -> impl Iterator<Item = &Pattern<Formula>> {
    plan.launches().filter_map(Launch::external).map(|call| &call.pattern)
}

/// Gives every pattern that was called.
fn check(reference: Reference, suites: &[(Family, DType, u64)]) -> Vec<Pattern<Formula>> {
    let (library, mut called): (Arc<dyn Library>, _) = (Arc::new(reference), Vec::new());
    for &(family, float, count) in suites {
        let batch = family.batch(float, WORK, crate::gpu::cases(count));
        let file = build(&batch.graph, cpu(), offering(&library, true)).unwrap();
        assert!(patterns(file.plan()).count() > 0, "nothing of {} is offered", family.name);
        called.extend(patterns(file.plan()).cloned());
        let mut context = runtime::Engine::load_with(file, 2, 0, std::slice::from_ref(&library)).unwrap().context();
        batch.check(|inputs| context.run(inputs));
    }
    called
}

const SUITES: &[(Family, DType, u64)] = &[
    (Family::MATMUL, DType::F32, 12),
    (Family::CONV, DType::F32, 10),
    (Family::SCALED_PRODUCT, DType::F16, 4),
    (Family::BYTE_PRODUCT, DType::F32, 4),
    (Family::GROUPED_ATTENTION, DType::F32, 6),
];

#[test]
fn a_library_that_takes_everything_gets_whole_patterns() {
    let called = check(Reference::Greedy, SUITES);
    let features: [fn(&Pattern<Formula>) -> bool; 8] = [
        |pattern| pattern.bias.is_some(),
        |pattern| pattern.activation.is_some(),
        |pattern| (pattern.scale, pattern.addend_scale) == (0.375, -1.5),
        |pattern| pattern.inputs[1].dtype == DType::I8 && pattern.inputs[1].is_constant,
        |pattern| pattern.inputs[1].dtype == DType::I8 && !pattern.inputs[1].is_constant,
        |pattern| matches!(pattern.operation, Operation::Attention { is_causal: true, .. }),
        |pattern| pattern.inputs.len() == 3 && pattern.inputs[0].sizes[1] != pattern.inputs[1].sizes[1],
        |pattern| pattern.is_dynamic,
    ];
    assert_eq!(features.map(|feature| called.iter().any(feature)), [true; 8]);
}

#[test]
fn kernels_do_what_a_library_declines() {
    let offered = check(Reference::Picky, SUITES).len();
    let greedy = offering(&(Arc::new(Reference::Greedy) as _), true);
    let count = |&(family, float, count): &(Family, _, _)| {
        patterns(&lower(&family.batch(float, WORK, crate::gpu::cases(count)).graph, &cpu(), &greedy).plan).count()
    };
    assert_eq!(offered, SUITES.iter().map(count).sum());
}

#[test]
fn a_library_is_a_candidate_that_changes_nothing_until_it_is_chosen() {
    let library: Arc<dyn Library> = Arc::new(Reference::Picky);
    for (family, target) in [Family::MATMUL, Family::GROUPED_ATTENTION]
        .into_iter()
        .flat_map(|family| [(family, cpu()), (family, Target::Cuda(Gpu::SM90))])
    {
        let (graph, mut choices) = (family.batch(DType::F16, 1_000_000, 0..5).graph, offering(&library, false));
        let (alone, offered) = (lower(&graph, &target, &Choices::default()), lower(&graph, &target, &choices));
        assert_eq!((&alone.plan.kernels, alone.weight_bytes), (&offered.plan.kernels, offered.weight_bytes));

        let open =
            offered.decisions.iter().filter(|decision| decision.candidates.iter().any(|c| c.name == "call:picky"));
        let open: Vec<_> = open.collect();
        choices.configurations = open.iter().map(|decision| (decision.problem.clone(), "call:picky".into())).collect();
        let (chosen, forced) = (lower(&graph, &target, &choices), lower(&graph, &target, &offering(&library, true)));
        assert_eq!((&chosen.plan.kernels, chosen.weight_bytes), (&forced.plan.kernels, forced.weight_bytes));
        // The tuner finds a problem's launches by their titles.
        for plan in [&offered.plan, &chosen.plan] {
            let is_timed =
                |decision: &&library::Decision| plan.launches().any(|one| decision.is_behind(&one.about.title));
            assert!(!open.is_empty() && open.iter().all(is_timed));
        }
    }
}

#[test]
fn an_engine_names_the_library_that_it_lacks() {
    let graph = Family::DENSE_LAYER.batch(DType::F32, WORK, 0..1).graph;
    let file = build(&graph, cpu(), offering(&(Arc::new(Reference::Greedy) as _), true)).unwrap();
    let error = runtime::Engine::load(file, 1).err().unwrap();
    assert!(error.message().contains("\"greedy\"") && error.remedy().unwrap().contains("Options::libraries"));
}

#[test]
fn a_malformed_call_is_refused() {
    let graph = Family::DENSE_LAYER.batch(DType::F32, WORK, 0..1).graph;
    let plan = lower(&graph, &cpu(), &offering(&(Arc::new(Reference::Greedy) as _), true)).plan;
    let faults: [(fn(&mut plan::ExternalCall), _); 5] = [
        (|call| call.library = "a b".into(), "name is malformed"),
        (|call| call.pattern.inputs.truncate(1), "pattern for greedy is malformed"),
        (|call| call.pattern.output.strides.clear(), "pattern for greedy is malformed"),
        (|call| call.offsets.clear(), "not those of its pattern"),
        (|call| call.pattern.output.sizes[0] = Formula::symbol(99), "symbol 99"),
    ];
    for (spoil, message) in faults {
        let (mut plan, folder) = (plan.clone(), tempfile::tempdir().unwrap());
        for step in &mut plan.steps {
            if let plan::Action::Launch(Launch { grid: plan::Grid::External(call), .. }) = &mut step.action {
                spoil(call);
            }
        }
        let written = plan::EngineWriter::create(&folder.path().join("engine")).unwrap().finish(&plan, &[], &[]);
        let error = written.and_then(|file| runtime::map_engine(&file)).err().unwrap();
        assert!(error.message().contains(message), "{error}");
    }
}
