//! The second plan of a Hopper engine that carries PTX. No card that runs the first takes it, so it is simulated.

use crate::cases::Family;
use hardware::{Gpu, Target};
use tensor::{DType, Form, Parameter, Signature, Wrapping};
use tilewright_compile::{Settings, build, lower, optimize};

#[test]
#[ignore = "needs NVRTC"]
fn the_plan_of_nvrtc_ptx_finds_its_weights_and_has_the_signature() {
    let (batch, folder) = (Family::DENSE_LAYER.batch(DType::F16, 2_000_000, 0..2), tempfile::tempdir().unwrap());
    let parameter =
        |port: &graph::Port| Parameter { name: port.name.clone(), form: Form::Tensor, wrapping: Wrapping::default() };
    let signature = Signature {
        inputs: batch.graph.inputs().iter().map(parameter).collect(),
        outputs: batch.graph.outputs().iter().map(parameter).collect(),
    };
    let settings = Settings { ptx: true, signature, ..Settings::new(Target::Cuda(Gpu::SM90)) };
    let file = build(batch.graph.clone(), &settings, &folder.path().join("engine")).unwrap();
    let mut file = runtime::map_engine(&file).unwrap();
    assert_eq!(file.code().iter().map(|code| &code.arch).collect::<Vec<_>>(), ["sm_90", "sm_80"]);
    file.adopt_plan_of(1);
    assert_eq!(file.plan().signature, settings.signature);

    let graph = optimize(batch.graph.clone(), &settings.target, None).unwrap();
    let portable = lower(graph, &Target::Cuda(Gpu::PORTABLE)).unwrap();
    assert_eq!(file.plan().kernels, portable.plan.kernels);
    let kernels: Vec<_> = portable.kernels.iter().map(|kernel| &kernel.ir).collect();
    let run = |inputs: &[_]| simulator::run(file.plan(), &kernels, file.weights(), inputs, (&Gpu::PORTABLE).into());
    assert_eq!(batch.faults(run), Vec::<String>::new());
}
