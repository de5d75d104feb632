//! Builds engines from hand-written plans and `kernels.c`.

use codegen::cc::CCompiler;
use hardware::Cpu;
use plan::*;
use std::sync::LazyLock;
use tensor::{DType, Expr, Result, Var};
use tilewright_runtime::{Engine, map_engine};

const KERNELS: [&str; 4] = ["multiply", "gather", "count", "store"];
const SYMBOLS: [&str; 3] = ["n", "k", "i"];
pub const WEIGHTS: [f32; 3] = [2.0, 3.0, 5.0];

pub fn symbol(name: &str) -> Expr {
    Var::symbol(name, 0, 1, 1000).into()
}

pub fn id(name: &str) -> SymbolId {
    SYMBOLS.iter().position(|known| *known == name).unwrap() as SymbolId
}

pub fn formula(value: impl Into<Expr>) -> Formula {
    Formula::new(&value.into(), &mut |var| id(&Expr::from(var.clone()).to_string()))
}

pub fn port(name: &str, dtype: DType, shape: &[Expr]) -> Port {
    Port { name: name.into(), dtype, shape: shape.iter().cloned().map(formula).collect() }
}

pub fn buffer(home: Home, bytes: impl Into<Expr>) -> Buffer {
    Buffer { home, bytes: formula(bytes) }
}

pub fn weights() -> Buffer {
    buffer(Home::Weights { offset: 256 }, size_of_val(&WEIGHTS))
}

/// The last buffer is the written one.
pub fn launch(kernel: &str, buffers: &[BufferId], dims: &[Expr], tasks: Expr) -> Action {
    let arguments = buffers.iter().map(|&buffer| Argument { buffer, written: Some(&buffer) == buffers.last() });
    Action::Launch(Launch {
        kernel: KERNELS.iter().position(|name| *name == kernel).unwrap() as u32,
        buffers: arguments.collect(),
        dims: dims.iter().cloned().map(formula).collect(),
        grid: Grid::Cpu { tasks: formula(tasks.clone()), scratch_bytes: formula(8192_i64), speed_up: 1 },
        checks: vec!["node \"a{}b\": index {} is out of range".into()],
        about: About { title: kernel.into(), sources: vec![], flops: formula(tasks), bytes: formula(0_i64) },
    })
}

pub fn steps(actions: Vec<Action>) -> Vec<Step> {
    actions.into_iter().map(|action| Step { action, after: vec![] }).collect()
}

pub fn plan(inputs: Vec<Port>, output: Port, buffers: Vec<Buffer>, actions: Vec<Action>) -> Plan {
    Plan {
        signature: Default::default(),
        symbols: SYMBOLS.map(|name| Symbol { name: name.into(), min: 0, usual: 1, max: 1000 }).into(),
        inputs,
        outputs: vec![output],
        derived: vec![],
        buffers,
        arena_bytes: formula(symbol("n") * 4 + 256),
        kernels: KERNELS.map(String::from).into(),
        steps: steps(actions),
        stages: Default::default(),
    }
}

pub fn compile(source: &str) -> Code {
    let cpu = Cpu::detect().unwrap();
    let bytes = CCompiler::find(&cpu).unwrap().shared_object(&[source], None, &|| ()).unwrap();
    Code { kind: CodeKind::Cpu { family: cpu.family.into(), features: vec![] }, arch: cpu.name.into(), bytes }
}

pub fn load_with(plan: &Plan, code: &Code, threads: usize) -> Result<Engine> {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = EngineWriter::create(&folder.path().join("engine"))?;
    writer.write_weight(256, WEIGHTS.map(f32::to_le_bytes).as_flattened())?;
    Engine::load(map_engine(&writer.finish(plan, &[], std::slice::from_ref(code))?)?, threads)
}

pub fn load(plan: &Plan, threads: usize) -> Engine {
    static CODE: LazyLock<Code> = LazyLock::new(|| compile(include_str!("kernels.c")));
    load_with(plan, &CODE, threads).unwrap()
}
