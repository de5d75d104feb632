//! The header of a static library. The plan's own source starts with it too.

use crate::Name;
use crate::program::{Sizes, literal};
use plan::{ALIGNMENT, Bindings, Plan, Port, SCRATCH_HEADER};
use tensor::Result;

pub fn most_axes(plan: &Plan) -> usize {
    plan.inputs.iter().chain(&plan.outputs).map(|port| port.shape.len()).fold(1, usize::max)
}

pub fn header(plan: &Plan, Name(name): &Name, arch: &str) -> Result<String> {
    let line = |(position, port): (usize, &Port)| {
        format!("//   {position}: {} is {}\n", literal(&port.name), literal(&plan.type_text(port)))
    };
    let [inputs, outputs] =
        [&plan.inputs, &plan.outputs].map(|ports| ports.iter().enumerate().map(line).collect::<String>());
    let sizes = Sizes::of(plan);
    let mut usual = Bindings::new(&plan.symbols);
    usual.derive(plan)?;
    let scratch = sizes.scratch.iter().map(|bytes| usual.evaluate(bytes)).collect::<Result<Vec<_>>>()?;
    let scratch = scratch.into_iter().fold(SCRATCH_HEADER as i64, i64::max) as usize;
    let parts = [1, usual.size(&plan.arena_bytes)?, scratch].map(|bytes| bytes.next_multiple_of(ALIGNMENT));
    let dims = plan.input_symbols().into_iter().map(|symbol| &plan.symbols[symbol as usize]);
    let dims: String = dims
        .map(|dim| format!("//   {} is from {} to {}, usually {}\n", literal(&dim.name), dim.min, dim.max, dim.usual))
        .collect();
    Ok(format!(
        include_str!("header.h"),
        name = name,
        NAME = name.to_uppercase(),
        arch = arch,
        inputs = inputs,
        outputs = outputs,
        dims = if dims.is_empty() { dims } else { format!("// Dynamic dimensions:\n{dims}") },
        input_count = plan.inputs.len(),
        output_count = plan.outputs.len(),
        most_axes = most_axes(plan),
        workspace_bytes = parts.iter().sum::<usize>(),
        depends_on_data = u8::from(sizes.depend_on_data),
    ))
}
