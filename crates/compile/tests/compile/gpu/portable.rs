//! The second plan of a Hopper engine that carries PTX. No card that runs the first takes it, so it is simulated.

use crate::cases::Family;
use hardware::{Gpu, Target};
use tensor::DType;
use tilewright_compile::{Settings, build, lower, pipeline};

#[test]
#[ignore = "needs NVRTC"]
fn the_plan_of_nvrtc_ptx_finds_its_weights() {
    let (batch, folder) = (Family::DENSE_LAYER.batch(DType::F16, 2_000_000, 0..2), tempfile::tempdir().unwrap());
    let settings = Settings { ptx: true, ..Settings::new(Target::Cuda(Gpu::SM90)) };
    let file = build(batch.graph.clone(), &settings, &folder.path().join("engine")).unwrap();
    let mut file = runtime::map_engine(&file).unwrap();
    assert_eq!(file.code().iter().map(|code| &code.arch).collect::<Vec<_>>(), ["sm_90", "sm_80"]);
    file.adopt_plan_of(1);

    let passes = pipeline(&settings.target, None, &settings.choices);
    let graph = passes.iter().try_fold(batch.graph.clone(), |graph, pass| pass.apply(&graph)).unwrap();
    let portable = lower(graph, &Target::Cuda(Gpu::PORTABLE)).unwrap();
    assert_eq!(file.plan().kernels, portable.plan.kernels);
    let kernels: Vec<_> = portable.kernels.iter().map(|kernel| &kernel.ir).collect();
    let run = |inputs: &[_]| simulator::run(file.plan(), &kernels, file.weights(), inputs, (&Gpu::PORTABLE).into());
    assert_eq!(batch.faults(run), Vec::<String>::new());
}
