//! Keeps the sums that 16-bit models normalise in `f32`.
//!
//! Such a sum is a residual stream. Its rounding errors add up over the layers, and it is what overflows first.

use crate::rebuild::Rebuild;
use graph::{Binary, Graph, Op, Type, Value};
use tensor::{DType, Result};

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Other,
    /// A normalisation, or the scale or the bias after one. Products read it, so it is stored in 16 bits.
    Norm,
    Sum,
}

pub(crate) fn widen_residuals(graph: &Graph) -> Result<Graph> {
    let parts = parts(graph, &[DType::F16, DType::BF16]);
    let mut rebuild = Rebuild::new(graph);
    let mut wide: Vec<Option<Value>> = vec![None; parts.len()];
    for value in graph.values() {
        let part = parts[value.index()];
        if part == Part::Other {
            rebuild.copy(value, &widen_residuals)?;
            continue;
        }
        rebuild.attribute_to(value);
        let mut operands = Vec::new();
        for &operand in graph.operands(value) {
            let is_stored = part == Part::Sum && parts[operand.index()] == Part::Norm;
            let source = wide[operand.index()].filter(|_| !is_stored).unwrap_or_else(|| rebuild.get(operand));
            operands.push(rebuild.new.cast(source, DType::F32)?);
        }
        let op = graph.op(value).clone();
        let result = rebuild.new.add_node(op, &operands, Type::new(DType::F32, graph.shape(value)))?;
        wide[value.index()] = Some(result);
        let rounded = rebuild.new.cast(result, graph.dtype(value))?;
        rebuild.set(value, rounded);
    }
    Ok(rebuild.finish())
}

/// For each value, whether it is such a sum in `f32`, or its norm.
pub(crate) fn residual_stream(graph: &Graph) -> Vec<bool> {
    parts(graph, &[DType::F32]).into_iter().map(|part| part != Part::Other).collect()
}

fn parts(graph: &Graph, dtypes: &[DType]) -> Vec<Part> {
    let (constants, mut parts) = (graph::constant_values(graph), vec![Part::Other; graph.values().len()]);
    let is_sum = |value: Value| *graph.op(value) == Op::Binary(Binary::Add) && !constants[value.index()];
    let is_weight = |value: Value| constants[graph.behind_views(value).index()];
    let floats = || graph.values().filter(|&value| dtypes.contains(&graph.dtype(value)));
    for value in floats() {
        let scales = |norm: Value, weight: Value| parts[norm.index()] == Part::Norm && is_weight(weight);
        let is_norm = match (graph.op(value), graph.operands(value)) {
            (Op::Normalize { .. }, &[x]) => is_sum(x),
            (Op::Binary(Binary::Add | Binary::Mul), &[a, b]) => scales(a, b) || scales(b, a),
            _ => false,
        };
        if is_norm {
            parts[value.index()] = Part::Norm;
        }
    }
    for value in floats().rev() {
        let part = parts[value.index()];
        if part == Part::Sum || part == Part::Norm && matches!(graph.op(value), Op::Normalize { .. }) {
            for &operand in graph.operands(value) {
                if parts[operand.index()] == Part::Other && is_sum(operand) {
                    parts[operand.index()] = Part::Sum;
                }
            }
        }
    }
    parts
}
