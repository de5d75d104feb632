//! Which sizes of the bounded dimensions get kernels of their own.

use crate::{DimRange, Options, Result};
use compile::{Variant, input_symbols};
use graph::Graph;
use onnx::{ImportOptions, Model};
use std::collections::{BTreeMap, BTreeSet};
use tensor::expr::Name;
use tensor::{ErrorKind, Expr, Var};

/// A size within this factor of the usual one is served well by the usual kernels.
const LEAST_FACTOR: i64 = 4;
/// A greatest size beyond this factor of the usual one is more likely a limit than a size that runs have.
const MOST_FACTOR: i64 = 32;

/// Some dimensions' ranges in a variant, and [`Variant::suits`].
type Sizes = (BTreeMap<String, DimRange>, Expr);

/// For the dimensions' least sizes and for their greatest, where those are far from the usual ones.
pub(crate) fn import(model: &Model, graph: &Graph, base: &ImportOptions, options: &Options) -> Result<Vec<Variant>> {
    let symbols: BTreeSet<_> = input_symbols(graph).collect();
    let mut output_sizes = graph.outputs().iter().flat_map(|port| graph.shape(port.value));
    if options.without_variants || output_sizes.any(|size| size.any_var(&mut |var| !symbols.contains(var))) {
        return Ok(Vec::new());
    }
    let range = |var: &Var| match var.name() {
        Name::Symbol(name) => {
            Some(Dimension { name: name.to_string(), size: var.into(), range: *base.dims.get(&**name)? })
        }
        _ => None,
    };
    let (bounded, mut variants) = (symbols.iter().filter_map(range).collect::<Vec<_>>(), Vec::new());
    for (dims, suits) in [small(&bounded), large(&bounded)].into_iter().flatten() {
        let mut own = base.clone();
        own.dims.extend(dims);
        match model.specialize(&mut own, &options.examples) {
            Ok((graph, _)) => variants.push(Variant { graph, suits }),
            // The model has no answer at those sizes, which the usual variant's checks will say to a run that has them.
            Err(error) if error.kind() == ErrorKind::Invalid => {}
            Err(error) => return Err(error),
        }
    }
    Ok(variants)
}

struct Dimension {
    name: String,
    size: Expr,
    range: DimRange,
}

/// The geometric mean, rounded down.
fn halfway(a: i64, b: i64) -> i64 {
    (a as f64 * b as f64).sqrt() as i64
}

/// Each dimension gets a low bound from above, which lets templates for few rows serve.
fn small(bounded: &[Dimension]) -> Option<Sizes> {
    let (mut dims, mut margins) = (BTreeMap::new(), Vec::new());
    for Dimension { name, size, range } in bounded {
        let usual = range.min.max(1);
        if usual * LEAST_FACTOR <= range.usual {
            let max = halfway(usual, range.usual);
            dims.insert(name.clone(), DimRange { min: range.min, usual, max });
            margins.push(Expr::from(max) - size);
        }
    }
    Some((dims, margins.into_iter().reduce(|a, b| a.at_most(b))?))
}

/// It goes by the product of the dimensions, as the rows of a matrix product do.
fn large(bounded: &[Dimension]) -> Option<Sizes> {
    let (mut dims, mut product, mut border) = (BTreeMap::new(), Expr::ONE, 1_i64);
    for Dimension { name, size, range } in bounded {
        let before = range.usual.max(1);
        let usual = range.max.min(before * MOST_FACTOR);
        if before * LEAST_FACTOR <= usual {
            dims.insert(name.clone(), DimRange { usual, ..*range });
            (product, border) = (product * size, border.checked_mul(halfway(before, usual))?);
        }
    }
    (!dims.is_empty()).then(|| (dims, product - border - 1))
}
