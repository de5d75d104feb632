//! What a definition reads of its node, and the stages that it writes.

use super::frames::{Held, HeldArray, HeldDefinition, HeldIndex, HeldTerm, bare};
use crate::errors::{choose, raise};
use crate::values::dtype;
use custom::Definition;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

#[pyfunction]
fn next_input(d: HeldDefinition, name: &str, is_optional: bool) -> PyResult<Option<HeldArray>> {
    let input = if is_optional { d.0.optional_input(name) } else { d.0.input(name).map(Some) };
    Ok(input.map_err(raise)?.map(Held))
}

#[pyfunction]
fn attribute(py: Python, d: HeldDefinition, kind: &str, name: &str) -> PyResult<Py<PyAny>> {
    match kind {
        "int" => d.0.int(name).map_err(raise)?.into_py_any(py),
        "float" => d.0.float(name).map_err(raise)?.into_py_any(py),
        "ints" => d.0.ints(name).map_err(raise)?.into_py_any(py),
        "floats" => d.0.floats(name).map_err(raise)?.into_py_any(py),
        _ => d.0.text(name).map_err(raise)?.into_py_any(py),
    }
}

#[pyfunction]
fn axis(d: HeldDefinition, name: &str, extent: HeldIndex) -> HeldIndex {
    Held(d.0.axis(name, extent.0))
}

#[pyfunction]
fn index(d: HeldDefinition, value: i64) -> HeldIndex {
    Held(d.0.index(value))
}

#[pyfunction]
fn number(d: HeldDefinition, element: &str, value: f64) -> PyResult<HeldTerm> {
    Ok(Held(d.0.number(dtype(element)?, value)))
}

#[pyfunction]
fn require_equal(d: HeldDefinition, a: HeldIndex, b: HeldIndex) -> PyResult<()> {
    d.0.require_equal(a.0, b.0).map_err(raise)
}

#[pyfunction]
fn stage(
    d: HeldDefinition,
    reduction: &str,
    name: &str,
    axes: Vec<HeldIndex>,
    over: Vec<HeldIndex>,
    term: HeldTerm,
) -> PyResult<HeldArray> {
    let names = ["sum", "product", "min", "max"].into_iter();
    let table: Vec<_> = names.zip([Definition::sum, Definition::product, Definition::min, Definition::max]).collect();
    choose("reduction", reduction, &table)?(d.0, name, &bare(axes), &bare(over), term.0).map(Held).map_err(raise)
}

#[pyfunction]
fn output(d: HeldDefinition, array: HeldArray) -> PyResult<()> {
    d.0.output(array.0).map_err(raise)
}

#[pyfunction]
fn array_type(array: HeldArray) -> (&'static str, Vec<HeldIndex>) {
    (array.0.dtype().name(), array.0.shape().into_iter().map(Held).collect())
}

#[pyfunction]
fn element(array: HeldArray, at: Vec<HeldIndex>, fill: Option<f64>) -> HeldTerm {
    let at = bare(at);
    Held(fill.map_or_else(|| array.0.at(&at), |fill| array.0.at_or(&at, fill)))
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    [
        wrap_pyfunction!(next_input, module),
        wrap_pyfunction!(attribute, module),
        wrap_pyfunction!(axis, module),
        wrap_pyfunction!(index, module),
        wrap_pyfunction!(number, module),
        wrap_pyfunction!(require_equal, module),
        wrap_pyfunction!(stage, module),
        wrap_pyfunction!(output, module),
        wrap_pyfunction!(array_type, module),
        wrap_pyfunction!(element, module),
    ]
    .into_iter()
    .try_for_each(|function| module.add_function(function?))
}
