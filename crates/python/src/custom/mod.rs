//! Custom operators, and the other Python functions that the compiler calls.

mod definition;
mod frames;
mod schedule;
mod team;
mod terms;

use crate::errors::{caught, choose, raise};
use crate::values::{Crossing, results, tensors};
use crate::work::detached;
use custom::{Attribute, Combine, Function, Operator, Order};
use frames::Held;
use pyo3::prelude::*;
use tilewright::{Tensor, Value};

type Schedules = Vec<(String, Py<PyAny>)>;

/// An operator's domain, name and definition, and its schedules for CPUs and for GPUs.
#[derive(FromPyObject)]
pub struct Described(String, String, Py<PyAny>, Schedules, Schedules);

impl From<Described> for Operator {
    fn from(Described(domain, name, define, on_cpu, on_gpu): Described) -> Self {
        let operator = Self::new(&domain, &name, move |definition| {
            Python::attach(|py| {
                frames::define(definition, |held| define.call1(py, (held,))).map(drop).map_err(|e| caught(py, e))
            })
        });
        let operator =
            on_cpu.into_iter().fold(operator, |own, (stage, write)| own.on_cpu(&stage, schedule::writer(write)));
        on_gpu.into_iter().fold(operator, |own, (stage, write)| own.on_gpu(&stage, schedule::writer(write)))
    }
}

/// `(items, fields, function)`. The function takes a list of terms, and gives one.
pub struct Traced(pub Function);

impl FromPyObject<'_, '_> for Traced {
    type Error = PyErr;

    fn extract(object: Borrowed<PyAny>) -> PyResult<Self> {
        let (items, fields, function): (usize, usize, Py<PyAny>) = object.extract()?;
        Ok(Self(Function::new(items, fields, move |terms| {
            Python::attach(|py| {
                let call = |terms: Vec<Held<_>>| function.call1(py, (terms,))?.extract(py);
                frames::apply(terms, call).map_err(|exception| caught(py, exception))
            })
        })))
    }
}

/// A built-in operator's name, or `(identity, function)`.
pub struct Combined(pub Combine);

impl FromPyObject<'_, '_> for Combined {
    type Error = PyErr;

    fn extract(object: Borrowed<PyAny>) -> PyResult<Self> {
        type Make = fn() -> Combine;
        const BUILT_IN: &[(&str, Make)] =
            &[("sum", Combine::sum), ("product", Combine::product), ("min", Combine::min), ("max", Combine::max)];
        match object.extract::<String>() {
            Ok(name) => Ok(Self(choose("operator", &name, BUILT_IN)?())),
            Err(_) => object.extract().map(|(identity, Traced(function))| Self(Combine::of(identity, function))),
        }
    }
}

/// `(function, descending)`.
pub struct Ordered(pub Order);

impl FromPyObject<'_, '_> for Ordered {
    type Error = PyErr;

    fn extract(object: Borrowed<PyAny>) -> PyResult<Self> {
        let (Traced(function), descending) = object.extract()?;
        Ok(Self(if descending { Order::of(function).reversed() } else { Order::of(function) }))
    }
}

#[derive(FromPyObject)]
enum GivenAttribute {
    Int(i64),
    Float(f64),
    Text(String),
    Ints(Vec<i64>),
    Floats(Vec<f64>),
}

#[pyfunction]
fn interpret(
    py: Python,
    operator: Described,
    inputs: Vec<Crossing<Tensor>>,
    attributes: Vec<(String, GivenAttribute)>,
) -> PyResult<Vec<Crossing<Value>>> {
    let attribute = |given: &GivenAttribute| match given {
        GivenAttribute::Int(value) => Attribute::Int(*value),
        GivenAttribute::Float(value) => Attribute::Float(*value),
        GivenAttribute::Text(value) => Attribute::Text(value.clone()),
        GivenAttribute::Ints(values) => Attribute::Ints(values.clone()),
        GivenAttribute::Floats(values) => Attribute::Floats(values.clone()),
    };
    let attributes: Vec<_> = attributes.iter().map(|(name, given)| (name.as_str(), attribute(given))).collect();
    let (operator, inputs) = (Operator::from(operator), tensors(inputs));
    let outputs = detached(py, || operator.interpret(&inputs, &attributes))?;
    // The interpreter may give an input itself.
    let copy = |output: &Tensor| Tensor::from_bytes(output.dtype(), output.shape(), output.bytes().to_vec());
    outputs.iter().map(copy).collect::<Result<Vec<_>, _>>().map(results).map_err(raise)
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<frames::Handle>()?;
    module.add_class::<schedule::Schedule>()?;
    module.add_function(wrap_pyfunction!(interpret, module)?)?;
    [definition::register, terms::register, team::register].into_iter().try_for_each(|register| register(module))
}
