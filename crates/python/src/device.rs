//! Memory on CUDA devices. A tensor there crosses as `(type's name, shape, address)`.

use crate::values::{Memory, dtype, lend};
use crate::work::detached;
use pyo3::prelude::*;
use runtime::cuda::{self, Allocate, Card};
use std::ffi::c_void;
use tilewright::{DType, DeviceMemory, DeviceTensor, Error, Result};

pub struct Placed(pub DeviceTensor);

impl FromPyObject<'_, '_> for Placed {
    type Error = PyErr;

    fn extract(object: Borrowed<PyAny>) -> PyResult<Self> {
        let (name, shape, address): (String, Vec<usize>, u64) = object.extract()?;
        Ok(Self(DeviceTensor::new(address, dtype(&name)?, &shape)))
    }
}

pub fn stream_at(handle: usize) -> *mut c_void {
    std::ptr::with_exposed_provenance_mut(handle)
}

/// Works without the interpreter's lock. `function` takes an output's position, type and shape, and gives its memory's
/// address and size. What it raises is raised as it is.
pub fn allocating(py: Python, function: Py<PyAny>, work: impl FnOnce(Allocate) -> Result<()> + Send) -> PyResult<()> {
    let mut raised = None;
    let mut allocate = |position: usize, dtype: DType, shape: &[usize]| {
        let memory = Python::attach(|py| function.call1(py, (position, dtype.name(), shape))?.extract(py));
        memory.map(|(address, bytes)| DeviceMemory::new(address, bytes)).map_err(|exception| {
            raised = Some(exception);
            Error::environment("an output has no memory")
        })
    };
    let result = detached(py, || work(&mut allocate));
    raised.map_or(result, Err)
}

#[pyclass(frozen, module = "tilewright._native")]
struct Allocation(cuda::Allocation);

#[pymethods]
impl Allocation {
    #[new]
    fn new(py: Python, device: usize, size: usize) -> PyResult<Self> {
        detached(py, || cuda::Allocation::new(Card::open(device)?, size)).map(Self)
    }

    fn address(&self) -> u64 {
        self.0.address()
    }
}

#[pyfunction]
fn upload(device: usize, address: u64, contents: &Bound<PyAny>) -> PyResult<()> {
    let bytes = lend(contents)?;
    // SAFETY: the package passes the address of a tensor of this device and size.
    detached(contents.py(), || unsafe { Card::open(device)?.upload(&bytes, address) })
}

#[pyfunction]
fn download(py: Python, device: usize, address: u64, size: usize) -> PyResult<Memory> {
    detached(py, || {
        let mut bytes = vec![0; size];
        // SAFETY: the package passes the address of a tensor of this device and size.
        unsafe { Card::open(device)?.download(address, &mut bytes) }.map(|()| Memory::new(bytes.into()))
    })
}

#[pyfunction]
fn synchronize_card(py: Python, device: usize) -> PyResult<()> {
    detached(py, || Card::open(device)?.synchronize())
}

/// None without a driver.
#[pyfunction]
fn count_cards(py: Python) -> usize {
    py.detach(|| Card::all().map_or(0, <[Card]>::len))
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Allocation>()?;
    module.add_function(wrap_pyfunction!(upload, module)?)?;
    module.add_function(wrap_pyfunction!(download, module)?)?;
    module.add_function(wrap_pyfunction!(synchronize_card, module)?)?;
    module.add_function(wrap_pyfunction!(count_cards, module)?)
}
