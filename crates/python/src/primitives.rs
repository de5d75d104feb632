//! The parallel primitives, from the descriptions that `tilewright.primitives` makes.

use crate::custom::{Combined, Ordered, Traced};
use crate::device::{Placed, allocating, stream_at};
use crate::options::Given;
use crate::values::{Crossing, results, tensors};
use crate::work::{detached, lock};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use std::sync::Mutex;
use tilewright::primitives::{self, Primitive};
use tilewright::{Tensor, Value};

fn primitive(name: &str, argument: &Bound<PyAny>) -> PyResult<Primitive> {
    let combine = || argument.extract::<Combined>().map(|combine| combine.0);
    let order = || argument.extract::<Ordered>().map(|order| order.0);
    let function = || argument.extract::<Traced>().map(|function| function.0);
    Ok(match name {
        "reduce" => Primitive::reduce(combine()?),
        "arg_min" => Primitive::arg_min(),
        "arg_max" => Primitive::arg_max(),
        "reduce_by_key" => Primitive::reduce_by_key(combine()?),
        "reduce_segments" => Primitive::reduce_segments(combine()?),
        "inclusive_scan" => Primitive::inclusive_scan(combine()?),
        "exclusive_scan" => Primitive::exclusive_scan(combine()?),
        "inclusive_scan_by_key" => Primitive::inclusive_scan_by_key(combine()?),
        "exclusive_scan_by_key" => Primitive::exclusive_scan_by_key(combine()?),
        "sort" => Primitive::sort(order()?),
        "sort_segments" => Primitive::sort_segments(order()?),
        "largest" => Primitive::largest(argument.extract()?),
        "smallest" => Primitive::smallest(argument.extract()?),
        "select" => Primitive::select_by(function()?),
        "select_flagged" => Primitive::select_flagged(),
        "partition" => Primitive::partition_by(function()?),
        "unique" => Primitive::unique(),
        "run_lengths" => Primitive::run_lengths(),
        "adjacent_difference" => Primitive::adjacent_difference_by(function()?),
        "histogram_even" => {
            let (bins, lower, upper) = argument.extract()?;
            Primitive::histogram_even(bins, lower, upper)
        }
        "histogram_ranged" => Primitive::histogram_ranged(),
        "copy_ranges" => Primitive::copy_ranges(),
        "sparse_product" => Primitive::sparse_product(),
        _ => return Err(PyValueError::new_err(format!("there is no primitive {name:?}"))),
    })
}

#[pyclass(frozen, module = "tilewright._native")]
pub struct Runner(Mutex<primitives::Runner>);

#[pymethods]
impl Runner {
    #[new]
    fn new(
        name: &str,
        argument: &Bound<PyAny>,
        transforms: Vec<Traced>,
        lengths_up_to: usize,
        options: Given,
    ) -> PyResult<Self> {
        let plain = primitive(name, argument)?;
        let primitive =
            transforms.into_iter().fold(plain, |primitive, transform| primitive.transformed_by(transform.0));
        let runner = detached(argument.py(), || primitives::Runner::new(primitive, &options.options))?;
        Ok(Self(runner.for_lengths_up_to(lengths_up_to).into()))
    }

    fn run(&self, py: Python, inputs: Vec<Crossing<Tensor>>) -> PyResult<Vec<Crossing<Value>>> {
        let inputs = tensors(inputs);
        detached(py, || lock(&self.0).run(&inputs)).map(results)
    }

    fn enqueue(&self, py: Python, inputs: Vec<Placed>, allocate: Py<PyAny>, stream: usize) -> PyResult<()> {
        let inputs: Vec<_> = inputs.into_iter().map(|placed| placed.0).collect();
        allocating(py, allocate, |allocate| {
            let mut runner = lock(&self.0);
            // SAFETY: the package passes tensors of this device, and holds them until this has waited for the run.
            unsafe { runner.enqueue_allocating(&inputs, allocate, stream_at(stream)) }.and(runner.synchronize())
        })
    }
}
