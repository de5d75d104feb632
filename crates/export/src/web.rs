//! A JavaScript module with its types, over WebAssembly and WebGPU. `runtime.mjs` declares the description's type.

use crate::program::Device;
use crate::{Files, Model, Name, Tools, header};
use plan::{Action, Plan, Port};
use serde_json::{Value, json};
use tensor::{DType, Error, Result};

/// Why a model that is lowered for WebGPU cannot be exported for it.
pub fn refuse_webgpu(model: &Model) -> Result<()> {
    if model.lowered.plan.actions().any(|action| matches!(action, Action::ReadBack { .. })) {
        return Err(Error::unsupported("the model's data decides a size, a branch or a loop"));
    }
    if !model.constants.is_empty() {
        return Err(Error::unsupported("an input is a constant"));
    }
    model.check()
}

/// `NAME.mjs` and all that it loads.
pub fn web_module(on_cpu: &Model, on_gpu: Option<&Model>, tools: &Tools) -> Result<Files> {
    on_cpu.check()?;
    let (Name(name), plan) = (tools.name, &on_cpu.lowered.plan);
    let binaries = |model: &Model, device, stem: &str| -> Result<Files> {
        let sources = model.sources(tools.name, device)?;
        let sources: Vec<_> = sources.iter().map(String::as_str).collect();
        let module = tools.compiler.wasm_module(&sources, tools.store, tools.on_compiled)?;
        Ok(vec![(format!("{stem}.wasm"), module), (format!("{stem}.weights"), model.lowered.packed_weights()?)])
    };
    let mut files = binaries(on_cpu, Device::Wasm, name)?;
    if let Some(model) = on_gpu {
        files.extend(binaries(model, Device::WebGpu, &format!("{name}.webgpu"))?);
        files.push((format!("{name}.webgpu.json"), shaders(model).to_string().into()));
        files.push((format!("{name}.webgpu.mjs"), include_str!("webgpu.mjs").into()));
    }
    let ports = |ports: &[Port]| ports.iter().map(|port| described(plan, port)).collect::<Vec<_>>();
    let description = json!({
        "name": name,
        "inputs": ports(&plan.inputs),
        "outputs": ports(&plan.outputs),
        "mostAxes": header::most_axes(plan),
        "weightBytes": {"wasm": on_cpu.lowered.weight_bytes, "webgpu": on_gpu.map(|model| model.lowered.weight_bytes)},
    });
    let module = format!(
        "// A model that Tilewright exported.\nimport {{ open }} from \"./{name}.runtime.mjs\";\n\n\
         const description = {description};\n\n\
         export const load = (options) => open(description, import.meta.url, options);\n"
    );
    let fields = |ports: &[Port]| -> String {
        ports.iter().map(|port| format!("  {}: Tensor<{}>;\n", json!(port.name), array_type(port.dtype))).collect()
    };
    let types = format!(
        "{}\nexport interface Inputs {{\n{}}}\n\nexport interface Outputs {{\n{}}}\n",
        include_str!("types.d.mts").split_once("// Each export").map_or("", |(general, _)| general).trim_end(),
        fields(&plan.inputs),
        fields(&plan.outputs),
    );
    files.push((format!("{name}.runtime.mjs"), include_str!("runtime.mjs").into()));
    files.extend([(format!("{name}.mjs"), module.into()), (format!("{name}.d.mts"), types.into())]);
    Ok(files)
}

fn described(plan: &Plan, port: &Port) -> Value {
    let size = |dim: &plan::Formula| match dim.0[..] {
        [plan::Token::Constant(size)] => json!(size),
        _ => json!(dim.text(&plan.symbols)),
    };
    let shape: Vec<_> = port.shape.iter().map(size).collect();
    json!({"name": port.name, "type": port.dtype.name(), "array": array_type(port.dtype), "shape": shape})
}

/// A type that JavaScript lacks is held as its bits.
fn array_type(dtype: DType) -> String {
    let bits = 8 * dtype.size();
    match (dtype, dtype.is_signed_integer() && dtype.bits() >= 8) {
        (DType::F32 | DType::F64, _) => format!("Float{bits}Array"),
        (_, is_signed) => {
            format!("{}{}{bits}Array", if bits == 64 { "Big" } else { "" }, if is_signed { "Int" } else { "Uint" })
        }
    }
}

fn shaders(Model { lowered, .. }: &Model) -> Value {
    let mut shaders: Vec<_> =
        lowered.kernels.iter().map(|kernel| json!({"entry": kernel.name, "code": kernel.source})).collect();
    for launch in lowered.plan.launches() {
        shaders[launch.kernel as usize]["buffers"] =
            json!(launch.buffers.len() + usize::from(!launch.checks.is_empty()));
    }
    shaders.into()
}
