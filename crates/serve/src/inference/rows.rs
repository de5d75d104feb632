//! Joining tensors along their first axis, and whether a model allows that.

use plan::{Bindings, Plan, SymbolId};
use runtime::Engine;
use tensor::{DType, Form, Result, Scalar, Tensor};

/// Between a row's result alone and in a batch, relative to its length. Kernels for other sizes add in other orders.
const TOLERANCE: f64 = 0.01;

/// Each part has a tensor for each input, and they differ only in their rows.
pub fn join(parts: &[&[Tensor]]) -> Result<Vec<Tensor>> {
    let joined = |(position, first): (usize, &Tensor)| {
        let rows = parts.iter().map(|part| part[position].shape()[0]).sum();
        let bytes: Vec<&[u8]> = parts.iter().map(|part| &part[position].bytes()[..]).collect();
        Tensor::from_bytes(first.dtype(), &[&[rows], &first.shape()[1..]].concat(), bytes.concat())
    };
    parts[0].iter().enumerate().map(joined).collect()
}

/// `count` rows of each tensor. They are copied, so that a slow client does not hold the whole batch.
pub fn cut(tensors: &[Tensor], first: usize, count: usize) -> Result<Vec<Tensor>> {
    let rows = |tensor: &Tensor| {
        let stride = tensor.bytes().len() / tensor.shape()[0];
        let bytes = tensor.bytes()[first * stride..][..count * stride].to_vec();
        Tensor::from_bytes(tensor.dtype(), &[&[count], &tensor.shape()[1..]].concat(), bytes)
    };
    tensors.iter().map(rows).collect()
}

/// The dynamic dimension that is the first of every input and output, and that decides no other size.
fn batch_symbol(plan: &Plan) -> Option<SymbolId> {
    let symbol = plan.inputs.first()?.shape.first()?.as_symbol()?;
    let of_inputs: Vec<_> =
        plan.inputs.iter().flat_map(|port| &port.shape).filter_map(|size| size.as_symbol()).collect();
    let mut independent: Vec<_> = of_inputs.into_iter().filter(|&other| other != symbol).collect();
    for (derived, formula) in &plan.derived {
        if formula.symbols().all(|other| independent.contains(&other)) {
            independent.push(*derived);
        }
    }
    let leads = |port: &plan::Port| {
        port.shape.split_first().is_some_and(|(first, others)| {
            let mut symbols = others.iter().flat_map(|size| size.symbols());
            first.as_symbol() == Some(symbol) && symbols.all(|other| independent.contains(&other))
        })
    };
    plan.inputs.iter().chain(&plan.outputs).all(leads).then_some(symbol)
}

/// The most rows in one run, or why requests must not be joined.
pub fn most_to_join(engine: &Engine, wanted: usize) -> Result<usize, String> {
    let plan = engine.plan();
    if plan.signature.inputs.iter().chain(&plan.signature.outputs).any(|own| own.form == Form::Strings) {
        return Err("the model has strings".into());
    }
    let symbol =
        batch_symbol(plan).ok_or("its inputs and outputs do not all start with one dynamic dimension of their own")?;
    let most = wanted.min(plan.symbols[symbol as usize].max as usize);
    if most < 2 {
        return Err("a batch may have only one row".into());
    }
    match has_independent_rows(engine, symbol) {
        Ok(true) => Ok(most),
        Ok(false) => Err("a row's results depend on the other rows".into()),
        Err(error) => Err(format!("a trial on made-up rows failed: {}", error.message())),
    }
}

/// Integers are 0 or 1, which suits indices and masks alike.
fn made_up_row(plan: &Plan, symbol: SymbolId, seed: u64) -> Result<Vec<Tensor>> {
    let (mut sizes, mut random) = (Bindings::new(&plan.symbols), fastrand::Rng::with_seed(seed));
    sizes.set(symbol, 1);
    sizes.derive(plan)?;
    let tensor = |port: &plan::Port| {
        let shape = port.shape.iter().map(|size| sizes.size(size)).collect::<Result<Vec<_>>>()?;
        let element = |position: usize| match port.dtype.is_float() {
            true => Scalar::Float((random.f64() - 0.25) * seed as f64),
            false => Scalar::Int(if position == 0 { seed % 2 == 1 } else { random.bool() }.into()),
        };
        Tensor::from_scalars(port.dtype, &shape, (0..shape.iter().product()).map(element))
    };
    plan.inputs.iter().map(tensor).collect()
}

fn is_close((got, expected): (&Tensor, &Tensor)) -> bool {
    let pairs = || got.scalars().zip(expected.scalars()).map(|(got, expected)| (got.as_f64(), expected.as_f64()));
    let differences = pairs().filter(|(got, expected)| got != expected && !(got.is_nan() && expected.is_nan()));
    let error: f64 = differences.map(|(got, expected)| (got - expected).powi(2)).sum();
    let length: f64 = pairs().map(|(_, expected)| expected * expected).filter(|square| square.is_finite()).sum();
    let tolerance = if got.dtype() == DType::BF16 { 4.0 * TOLERANCE } else { TOLERANCE };
    error <= tolerance * tolerance * length
}

/// At either place in a batch of two, a row must give the same bits whatever the other is, and about what it gives alone.
fn has_independent_rows(engine: &Engine, symbol: SymbolId) -> Result<bool> {
    let (mut context, row) = (engine.context(), |seed| made_up_row(engine.plan(), symbol, seed));
    let (own, others) = (row(3)?, [row(1)?, row(8)?]);
    let alone = context.run(&own)?;
    for place in 0..2 {
        let mut beside = |other: &[Tensor]| {
            let parts = if place == 0 { [&own[..], other] } else { [other, &own[..]] };
            cut(&context.run(&join(&parts)?)?, place, 1)
        };
        let (first, second) = (beside(&others[0])?, beside(&others[1])?);
        if first != second || !first.iter().zip(&alone).all(is_close) {
            return Ok(false);
        }
    }
    Ok(true)
}
