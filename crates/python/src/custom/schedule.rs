//! A stage's schedule, as Python writes it.

use crate::errors::{caught, choose};
use custom::Unit;
use pyo3::prelude::*;

const UNITS: &[(&str, Unit)] = &[("blocks", Unit::Blocks), ("warps", Unit::Warps), ("threads", Unit::Threads)];

pub fn writer(function: Py<PyAny>) -> impl Fn(&mut custom::Schedule) + Send + Sync {
    move |schedule| {
        Python::attach(|py| {
            let written = Bound::new(py, Schedule(schedule.clone()))
                .and_then(|own| function.call1(py, (&own,)).map(|_| own.borrow().0.clone()));
            match written {
                Ok(written) => *schedule = written,
                Err(exception) => schedule.failure = Some(caught(py, exception)),
            }
        });
    }
}

/// How the loops of one stage run. Each step returns the schedule, so that steps can be chained.
#[pyclass(module = "tilewright.custom")]
pub struct Schedule(custom::Schedule);

type This<'py> = PyRefMut<'py, Schedule>;

fn names(owned: &[String]) -> Vec<&str> {
    owned.iter().map(String::as_str).collect()
}

#[pymethods]
impl Schedule {
    /// The stage's elements in one of the CPU's vector registers, or in a GPU's widest load.
    #[getter]
    fn lanes(&self) -> i64 {
        self.0.lanes()
    }

    /// The CPU's vector registers, or the 32-bit registers of a GPU's thread.
    #[getter]
    fn registers(&self) -> i64 {
        self.0.registers()
    }

    /// The size of one of the stage's axes, or its usual size if it is dynamic.
    fn usual_size(&self, axis: &str) -> Option<i64> {
        self.0.usual_size(axis)
    }

    /// Replaces a loop by an outer one and an inner one of `factor` rounds.
    fn split<'py>(mut this: This<'py>, whole: &str, factor: i64, outer: &str, inner: &str) -> This<'py> {
        this.0.split(whole, factor, [outer, inner]);
        this
    }

    /// Replaces loops by one.
    fn fuse<'py>(mut this: This<'py>, parts: Vec<String>, whole: &str) -> This<'py> {
        this.0.fuse(&names(&parts), whole);
        this
    }

    /// Puts loops in this order, outermost first.
    #[pyo3(signature = (*order))]
    fn reorder(mut this: This<'_>, order: Vec<String>) -> This<'_> {
        this.0.reorder(&names(&order));
        this
    }

    /// Takes 2, 4, 8 or 16 rounds of a loop at a time.
    fn vectorize<'py>(mut this: This<'py>, name: &str, lanes: i64) -> This<'py> {
        this.0.vectorize(name, lanes);
        this
    }

    /// Writes out each round of a loop of fixed size.
    fn unroll<'py>(mut this: This<'py>, name: &str) -> This<'py> {
        this.0.unroll(name);
        this
    }

    /// Spreads a loop over the CPU's threads.
    fn parallel<'py>(mut this: This<'py>, name: &str) -> This<'py> {
        this.0.parallel(name);
        this
    }

    /// Spreads a loop over a GPU's "blocks", "warps" or "threads".
    fn bind<'py>(mut this: This<'py>, name: &str, unit: &str) -> PyResult<This<'py>> {
        this.0.bind(name, choose("unit", unit, UNITS)?);
        Ok(this)
    }

    /// Gives each round of a reduction's loop a partial result.
    fn factor<'py>(mut this: This<'py>, name: &str) -> This<'py> {
        this.0.factor(name);
        this
    }

    /// Starts each round of the loop `at`, or else each task or block, by copying the box of an array that it reads.
    #[pyo3(signature = (array, at=None))]
    fn cache<'py>(mut this: This<'py>, array: &str, at: Option<&str>) -> This<'py> {
        this.0.cache(array, at);
        this
    }

    /// Like `cache` for an earlier stage, which is computed there.
    #[pyo3(signature = (stage, at=None))]
    fn compute_at<'py>(mut this: This<'py>, stage: &str, at: Option<&str>) -> This<'py> {
        this.0.compute_at(stage, at);
        this
    }

    /// Makes two axes of one in an array's memory. The second has `size` elements.
    fn split_layout<'py>(mut this: This<'py>, array: &str, axis: usize, size: i64) -> This<'py> {
        this.0.split_layout(array, axis, size);
        this
    }

    /// Makes axis `order[k]` of an array's memory its axis `k`.
    fn reorder_layout<'py>(mut this: This<'py>, array: &str, order: Vec<usize>) -> This<'py> {
        this.0.reorder_layout(array, &order);
        this
    }

    /// Makes the three innermost loops of a sum of products a register tile, or a warp's `mma` instructions.
    fn tensorize<'py>(mut this: This<'py>, rows: &str, columns: &str, depth: &str) -> This<'py> {
        this.0.tensorize(rows, columns, depth);
        this
    }
}
