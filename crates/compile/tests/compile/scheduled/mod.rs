//! Custom operators between neighbours, against the interpreter's answer for their definitions.

mod definitions;
mod random;
mod rules;

use crate::gpu::{cases, simulate};
use custom::{Operator, Schedule, Unit};
use definitions::Subject;
use fastrand::Rng;
use graph::{Binary, Builder, Graph, Type, Unary};
use hardware::{Api, Cpu, Gpu, Target};
use kernel::{Instruction, Stmt};
use onnx::Call;
use std::ops::Range;
use tensor::{DType, Expr, Result, Scalar, Tensor, Var};
use tilewright_compile::{Lowered, Settings};

/// The sizes of `N` in successive runs.
const RUNS: [i64; 4] = [11, 0, 1, 35];
const TF32: Gpu = Gpu { uses_tf32: true, ..Gpu::SM90 };

/// Some uses of operators, with their schedules and without.
#[derive(Default)]
struct Model {
    scheduled: Builder,
    plain: Builder,
}

fn call(subject: &Subject, sizes: [Expr; 3]) -> Call {
    let inputs = (subject.shapes)(sizes).into_iter().map(|shape| Some(Type::new(subject.dtype, shape)));
    Call { label: "custom".into(), inputs: inputs.collect(), attributes: Vec::new() }
}

fn dynamic() -> Expr {
    Var::size("N", RUNS[0]).into()
}

fn small_integers(ty: &Type, size: i64, rng: &mut Rng) -> Tensor {
    let sizes: Vec<_> = ty.shape.iter().map(|dim| dim.evaluate(&|_| Some(size)).unwrap() as usize).collect();
    let elements = (0..sizes.iter().product()).map(|_| Scalar::Int(rng.i128(-3..=3)));
    Tensor::from_scalars(ty.dtype, &sizes, elements).unwrap()
}

impl Model {
    /// Adds `max(operator(-first, others…), -5)`. With `weights`, the other inputs of fixed size are constants.
    fn add(&mut self, name: &str, operator: &Operator, call: &Call, target: Target, weights: bool) -> Result<()> {
        for (g, target) in [(&mut self.scheduled, Some(target)), (&mut self.plain, None)] {
            let mut operands = Vec::new();
            for ty in call.inputs.iter().flatten() {
                let is_weight = weights && !operands.is_empty() && ty.element_count().as_const().is_some();
                let constant = is_weight.then(|| g.constant(small_integers(ty, 0, &mut Rng::with_seed(1))));
                operands.push(constant.unwrap_or_else(|| g.input(&format!("{name} {}", operands.len()), ty.clone())));
            }
            operands[0] = g.unary(Unary::Neg, operands[0])?;
            let result = g.inline(&operator.instantiate(call, target)?, &operands)?[0];
            let result = g.cast(result, DType::F32)?;
            let result = g.binary_with(Binary::Max, result, -5)?;
            g.output(name, result);
        }
        Ok(())
    }

    fn random(cases: Range<u64>, target: Target) -> Self {
        let mut model = Self::default();
        model.scheduled.input("N", Type::new(DType::F32, [dynamic()]));
        model.plain.input("N", Type::new(DType::F32, [dynamic()]));
        for case in cases {
            let (mut rng, subject) = (Rng::with_seed(case), &definitions::ALL[case as usize % definitions::ALL.len()]);
            let size = |_| match rng.usize(..17) {
                fixed @ ..12 => [1, 5, 16, 19, 32, 48][fixed / 2].into(),
                12 => dynamic().at_most(1),
                _ => dynamic(),
            };
            let call = call(subject, [(); 3].map(size));
            let operator = random::Scheduler::schedule(&mut rng, subject, &call, target);
            model.add(&format!("case {case}"), &operator, &call, target, rng.bool()).unwrap();
        }
        model
    }

    #[track_caller]
    fn check(&self, mut run: impl FnMut(&[Tensor]) -> Result<Vec<Tensor>>) {
        let graph: &Graph = &self.plain;
        for size in RUNS {
            let rng = &mut Rng::with_seed(size as u64);
            let inputs: Vec<_> =
                graph.inputs().iter().map(|port| small_integers(graph.ty(port.value), size, rng)).collect();
            let got = run(&inputs).unwrap_or_else(|error| panic!("N = {size}: {error}\n{}", *self.scheduled));
            for ((port, wanted), got) in graph.outputs().iter().zip(graph::interpret(graph, &inputs).unwrap()).zip(got)
            {
                let is_right = wanted.shape() == got.shape() && wanted.elements::<f32>().ok() == got.elements().ok();
                assert!(is_right, "{} is wrong for N = {size}\n{}", port.name, *self.scheduled);
            }
        }
    }

    fn lower(&self, target: Target) -> Lowered {
        let graph = tilewright_compile::optimize(Graph::clone(&self.scheduled), &target, None).unwrap();
        tilewright_compile::lower(graph, &target).unwrap_or_else(|error| panic!("{error}\n{}", *self.scheduled))
    }

    fn check_in_simulator(&self, gpu: Gpu) {
        let lowered = self.lower(Target::Cuda(gpu));
        self.check(|inputs| simulate(&lowered, &gpu, inputs));
    }

    fn check_on_device(&self, target: Target) {
        let (folder, graph) = (tempfile::tempdir().unwrap(), Graph::clone(&self.scheduled));
        let file = tilewright_compile::build(graph, &Settings::new(target), &folder.path().join("engine")).unwrap();
        let mut context = runtime::Engine::load(runtime::map_engine(&file).unwrap(), 3).unwrap().context();
        self.check(|inputs| context.run(inputs));
    }
}

fn register_tiles(s: &mut Schedule) {
    let lanes = s.lanes();
    s.split("i", 4, ["io", "ii"]).split("j", 2 * lanes, ["jo", "ji"]).reorder(&["io", "jo", "k", "ii", "ji"]);
    s.parallel("io").cache("a", "io").tensorize("ii", "ji", "k");
}

fn warp_tiles(s: &mut Schedule) {
    s.split("i", 64, ["block rows", "i"]).split("i", 32, ["warp rows", "i"]);
    s.split("j", 64, ["block columns", "j"]).split("j", 32, ["warp columns", "j"]).split("k", 32, ["steps", "k"]);
    s.reorder(&["block rows", "block columns", "warp rows", "warp columns", "steps", "i", "j", "k"]);
    s.bind("block rows", Unit::Blocks).bind("block columns", Unit::Blocks);
    s.bind("warp rows", Unit::Warps).bind("warp columns", Unit::Warps);
    s.cache("a", "steps").cache("b", "steps").tensorize("i", "j", "k");
}

/// A tiled product and a blur whose stages are computed tile by tile, which must be one kernel each.
fn fusing(target: Target) -> Model {
    let (mut model, sizes) = (Model::default(), [dynamic(), 72.into(), 80.into()]);
    let product = definitions::HALF_PRODUCT.operator().on_cpu("y", register_tiles).on_gpu("y", warp_tiles);
    let tiles = |s: &mut Schedule| {
        s.split("i", 8, ["io", "ii"])
            .split("j", 32, ["jo", "ji"])
            .reorder(&["io", "jo", "ii", "ji"])
            .vectorize("ji", 4);
        s.compute_at("across", "jo").compute_at("edged", "jo").cache("x", "jo");
    };
    let blur = definitions::BLUR.operator().on_cpu("y", tiles).on_gpu("y", tiles).on_gpu("y", |s| {
        s.bind("io", Unit::Blocks).bind("jo", Unit::Blocks).bind("ii", Unit::Threads).bind("ji", Unit::Threads);
    });
    model.add("product", &product, &call(&definitions::HALF_PRODUCT, sizes.clone()), target, true).unwrap();
    model.add("blur", &blur, &call(&definitions::BLUR, sizes), target, true).unwrap();
    let lowered = model.lower(target);
    let titles: Vec<_> = lowered.plan.launches().map(|launch| launch.about.title.as_str()).collect();
    assert_eq!(titles, ["custom 11x72x80", "custom 11x72"]);
    assert_eq!(lowered.kernels[0].ir.tensor_operands().is_some(), matches!(target, Target::Cuda(_)));
    model
}

#[test]
fn neighbours_fuse_on_the_cpu() {
    let target = Target::Cpu(Cpu::detect().unwrap());
    fusing(target).check_on_device(target);
}

#[test]
fn neighbours_fuse_in_the_simulator() {
    [Gpu::SM80, Gpu::SM90].into_iter().for_each(|gpu| fusing(Target::Cuda(gpu)).check_in_simulator(gpu));
}

#[test]
fn threads_share_a_reduction_at_each_width_of_subgroup() {
    let product = definitions::PRODUCT.operator().on_gpu("y", |s| {
        s.split("k", 16, ["steps", "k"]).factor("k").reorder(&["k", "steps"]);
        s.bind("i", Unit::Blocks).bind("j", Unit::Threads).bind("k", Unit::Threads);
    });
    let call = call(&definitions::PRODUCT, [dynamic(), 5.into(), 48.into()]);
    for (api, gpu) in [(Api::Hip, Gpu::GFX942), (Api::Hip, Gpu::GFX1100), (Api::WebGpu, Gpu::WGSL)] {
        let (mut model, target) = (Model::default(), Target::Portable(api, gpu));
        model.add("product", &product, &call, target, true).unwrap();
        let lowered = model.lower(target);
        let shuffles = |stmt: &Stmt| matches!(stmt, Stmt::Gpu(Instruction::Shuffle { .. }));
        assert_eq!(lowered.kernels.iter().any(|kernel| Stmt::any(&kernel.ir.body, &shuffles)), gpu.subgroup.is_some());
        model.check(|inputs| simulate(&lowered, &gpu, inputs));
    }
}

#[test]
fn random_schedules_on_the_cpu() {
    let (target, cases) = (Target::Cpu(Cpu::detect().unwrap()), cases(14));
    for first in cases.clone().step_by(14) {
        Model::random(first..cases.end.min(first + 14), target).check_on_device(target);
    }
}

#[test]
fn random_schedules_in_the_simulator() {
    cases(28).for_each(|case| Model::random(case..case + 1, Target::Cuda(TF32)).check_in_simulator(TF32));
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_scheduled_kernels() {
    let (folder, target) = (tempfile::tempdir().unwrap(), Target::Cuda(TF32));
    for model in [fusing(target), Model::random(cases(28), target)] {
        let file =
            tilewright_compile::build(model.scheduled.finish(), &Settings::new(target), &folder.path().join("engine"));
        assert_eq!(runtime::map_engine(&file.unwrap()).unwrap().code()[0].arch, TF32.name);
    }
}

#[test]
#[ignore = "needs NVRTC and a card"]
fn scheduled_kernels_on_card() {
    let gpu = runtime::cuda::Card::open(0).unwrap().architecture().unwrap();
    let target = Target::Cuda(Gpu { uses_tf32: true, ..gpu });
    fusing(target).check_on_device(target);
    Model::random(cases(84), target).check_on_device(target);
}
