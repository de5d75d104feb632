//! Loaded engines, and their runs.

use crate::device::{Placed, allocating, stream_at};
use crate::model::Size;
use crate::options::Given;
use crate::values::{Crossing, results};
use crate::work::{detached, lock};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use std::path::PathBuf;
use std::sync::{Mutex, RwLock};
use tensor::{Form, Parameter};
use tilewright::{DeviceContext, Dim, Port, Value};

/// As a model's declarations, with the element type by name. A sequence has no shape.
type Described = (String, Option<&'static str>, Option<Vec<Size>>, bool, bool);

#[pyclass(frozen, module = "tilewright._native")]
pub struct Engine {
    engine: tilewright::Engine,
    /// Those that no thread is putting a run on.
    device_contexts: Mutex<Vec<DeviceContext>>,
    /// Shared by the threads that have taken a context, so that `synchronize` can wait until it sees them all.
    enqueuing: RwLock<()>,
}

impl Engine {
    pub fn new(engine: tilewright::Engine) -> Self {
        Self { engine, device_contexts: Mutex::default(), enqueuing: RwLock::default() }
    }
}

/// The model's own inputs or outputs, from the tensors that stand for them.
fn describe(parameters: &[Parameter], mut ports: &[Port]) -> Vec<Described> {
    let size = |dim: &Dim| match dim {
        Dim::Fixed(size) => Size::Fixed(*size),
        Dim::Dynamic(name) => Size::Named(name.clone()),
        _ => Size::Named("?".into()),
    };
    let sizes = |dims: &[Dim]| Some(dims.iter().map(size).collect());
    let mut described = Vec::new();
    for Parameter { name, form, wrapping } in parameters {
        let (dtype, shape) = match (form, ports.split_off(..form.port_count()).unwrap_or_default()) {
            (Form::Tensor, [port]) => (Some(port.dtype.name()), sizes(&port.shape)),
            (Form::Strings, [port]) => (Some("string"), port.shape.split_last().and_then(|(_, dims)| sizes(dims))),
            (_, own) => (own.first().map(|port| port.dtype.name()), None),
        };
        described.push((name.clone(), dtype, shape, wrapping.sequence, wrapping.optional));
    }
    described.extend(
        ports.iter().map(|port| (port.name.clone(), Some(port.dtype.name()), sizes(&port.shape), false, false)),
    );
    described
}

#[pymethods]
impl Engine {
    #[staticmethod]
    fn load(py: Python, path: PathBuf, options: Given) -> PyResult<Self> {
        detached(py, || tilewright::Engine::load(path, &options.options)).map(Self::new)
    }

    fn save(&self, py: Python, path: PathBuf) -> PyResult<()> {
        detached(py, || self.engine.save(path))
    }

    fn inputs(&self) -> Vec<Described> {
        describe(&self.engine.loaded().plan().signature.inputs, self.engine.inputs())
    }

    fn outputs(&self) -> Vec<Described> {
        describe(&self.engine.loaded().plan().signature.outputs, self.engine.outputs())
    }

    fn device_name(&self) -> String {
        self.engine.loaded().device_name()
    }

    /// The number of a CUDA engine's device.
    fn card(&self) -> Option<usize> {
        self.engine.loaded().card().map(|card| card.number)
    }

    fn run(&self, py: Python, inputs: Vec<(PyBackedStr, Crossing<Value>)>) -> PyResult<Vec<Crossing<Value>>> {
        // These are dropped here, where releasing their buffers needs no further wait for the interpreter's lock.
        let inputs: Vec<_> = inputs.into_iter().map(|(name, value)| (name, value.0)).collect();
        detached(py, || self.engine.run_values(&inputs)).map(results)
    }

    fn enqueue(
        &self,
        py: Python,
        inputs: Vec<(String, Placed)>,
        allocate: Py<PyAny>,
        stream: usize,
        wait: bool,
    ) -> PyResult<()> {
        let inputs: Vec<_> = inputs.into_iter().map(|(name, placed)| (name, placed.0)).collect();
        allocating(py, allocate, |allocate| {
            let _taken = self.enqueuing.read();
            let context = lock(&self.device_contexts).pop();
            let mut context = context.unwrap_or_else(|| self.engine.device_context());
            // SAFETY: the package passes tensors of this device that it holds until the run has finished, or whose
            // library frees them in the stream's order.
            let enqueued = unsafe { context.enqueue_allocating(&inputs, allocate, stream_at(stream)) };
            // A run that failed midway may still be using the tensors.
            let finished = if wait || enqueued.is_err() { context.synchronize() } else { Ok(()) };
            lock(&self.device_contexts).push(context);
            enqueued.and(finished)
        })
    }

    fn synchronize(&self, py: Python) -> PyResult<()> {
        detached(py, || {
            let _all_back = self.enqueuing.write();
            lock(&self.device_contexts).iter_mut().map(DeviceContext::synchronize).fold(Ok(()), Result::and)
        })
    }
}
