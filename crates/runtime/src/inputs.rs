//! Matching the caller's tensors with a plan's inputs.

use crate::engine::Loaded;
use crate::program::Varies;
use crate::symbols::Symbols;
use plan::{Plan, Port, Symbol};
use tensor::{DType, Error, Result, Tensor};

/// The tensor for each of a plan's inputs, by position.
pub(crate) type Inputs<'a> = &'a dyn Fn(usize) -> &'a Tensor;

/// The code of an error that lies in the inputs' names, types, shapes or built-in values, and that no kernel found.
pub const MISFIT: &str = "misfit-input";

fn misfit(cause: String) -> Error {
    Error::invalid(cause).coded(MISFIT)
}

fn expected(plan: &Plan) -> String {
    let ports: Vec<_> = plan.inputs.iter().map(|port| format!("{:?} ({})", port.name, plan.type_text(port))).collect();
    if ports.is_empty() { "the model takes no input".into() } else { format!("the model takes {}", ports.join(", ")) }
}

pub(crate) fn check_count(plan: &Plan, count: usize) -> Result<()> {
    if count == plan.inputs.len() {
        return Ok(());
    }
    let cause = format!("the number of inputs is {count}, but must be {}", plan.inputs.len());
    Err(misfit(cause).help(expected(plan)))
}

pub(crate) fn check_output_count(plan: &Plan, count: usize) -> Result<()> {
    if count == plan.outputs.len() {
        return Ok(());
    }
    let cause = format!("memory is given for {count} outputs, but the model has {}", plan.outputs.len());
    Err(Error::invalid(cause).help("give memory for each output, in the model's order"))
}

/// Fills `order` with the position in `given` of each of the plan's inputs.
pub(crate) fn match_names<T>(plan: &Plan, given: &[(impl AsRef<str>, T)], order: &mut Vec<usize>) -> Result<()> {
    const MISSING: usize = usize::MAX;
    let refuse = |cause: String| Err(misfit(cause).help(expected(plan)));
    order.clear();
    order.resize(plan.inputs.len(), MISSING);
    for (position, (name, _)) in given.iter().enumerate() {
        let name = name.as_ref();
        // Starting at `position` finds inputs that come in the plan's order at once.
        let mut candidates = (position..order.len()).chain(0..position.min(order.len()));
        match candidates.find(|&input| plan.inputs[input].name == name) {
            None => return refuse(format!("the model has no input named {name:?}")),
            Some(input) if order[input] != MISSING => return refuse(format!("input {name:?} is given twice")),
            Some(input) => order[input] = position,
        }
    }
    match order.iter().position(|&position| position == MISSING) {
        Some(input) => refuse(format!("input {:?} is missing", plan.inputs[input].name)),
        None => Ok(()),
    }
}

/// Binds and checks inputs that are on the host.
pub(crate) fn bind_tensors(engine: &Loaded, inputs: Inputs, symbols: &mut Symbols) -> Result<()> {
    bind(engine, &|input| (inputs(input).dtype(), inputs(input).shape()), symbols)?;
    check_constants(engine, |input, expected| Ok(inputs(input).bytes() == expected))
}

/// Binds the symbols that follow from the inputs' shapes, and checks the inputs' types.
pub(crate) fn bind<'a>(
    engine: &Loaded,
    types: &dyn Fn(usize) -> (DType, &'a [usize]),
    symbols: &mut Symbols,
) -> Result<()> {
    let plan = engine.file.plan();
    let mismatch = |input: usize, detail: String| {
        let (port, (dtype, shape)): (&Port, _) = (&plan.inputs[input], types(input));
        let given = format!("{dtype}{shape:?}");
        misfit(format!("input {:?} is {given}, but the model takes {}: {detail}", port.name, plan.type_text(port)))
    };
    for (input, port) in plan.inputs.iter().enumerate() {
        let (dtype, rank) = (types(input).0, types(input).1.len());
        if dtype != port.dtype {
            let remedy = format!("convert the input from {dtype} to {}", port.dtype);
            return Err(mismatch(input, "the element type differs".into()).help(remedy));
        }
        if rank != port.shape.len() {
            let detail = format!("its shape has {rank} axes instead of {}", port.shape.len());
            return Err(mismatch(input, detail).help("reshape the input; a single sample needs a batch axis too"));
        }
    }
    let size = |input: usize, axis: usize| i64::try_from(types(input).1[axis]).unwrap_or(i64::MAX);
    for &(symbol, input, axis) in &engine.program.binders {
        let Symbol { name, min, max, .. } = &plan.symbols[symbol as usize];
        if !(*min..=*max).contains(&size(input, axis)) {
            return Err(mismatch(input, format!("{name} must be from {min} to {max}"))
                .help(format!("resize the input, or build with a wider `--dim {name}=MIN:USUAL:MAX`")));
        }
        symbols.set(symbol, size(input, axis), Varies::WithShapes);
    }
    // These change only when a symbol above does, which has advanced the clock.
    symbols.values.derive(plan)?;
    for (input, port) in plan.inputs.iter().enumerate() {
        for (axis, dim) in port.shape.iter().enumerate() {
            let wanted = symbols.values.evaluate(dim)?;
            if size(input, axis) != wanted {
                let binder = engine.program.binders.iter().find(|binder| dim.symbols().any(|s| s == binder.0));
                let remedy = match binder {
                    Some(&(symbol, other, axis)) => format!(
                        "make the shapes agree: axis {axis} of input {:?} sets {} to {}",
                        plan.inputs[other].name,
                        plan.symbols[symbol as usize].name,
                        size(other, axis)
                    ),
                    None => "resize the input, or build an engine for its shape with `--shape`".into(),
                };
                return Err(mismatch(input, format!("axis {axis} must have size {wanted}")).help(remedy));
            }
        }
    }
    Ok(())
}

/// `equals` says whether an input has these bytes.
pub(crate) fn check_constants(engine: &Loaded, mut equals: impl FnMut(usize, &[u8]) -> Result<bool>) -> Result<()> {
    for constant in engine.file.constants() {
        if !equals(constant.input as usize, &constant.bytes)? {
            let name = &engine.file.plan().inputs[constant.input as usize].name;
            return Err(misfit(format!("input {name:?} differs from the value that the engine was built for"))
                .help(format!("build an engine for this value with `--const {name}=FILE`")));
        }
    }
    Ok(())
}
