//! Host tensors, strings and sequences as they cross to Python and back. No tensor's bytes are copied.
//!
//! A tensor crosses as `(type's name, shape, buffer)`, and strings as `("string", shape, list)`.

use crate::errors::raise;
use bytes::Bytes;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use std::ffi::c_int;
use tilewright::{DType, Error, Strings, Tensor, Value};

const STRING: &str = "string";

pub fn dtype(name: &str) -> PyResult<DType> {
    DType::from_name(name).ok_or_else(|| raise(Error::invalid(format!("there is no element type {name:?}"))))
}

/// The contiguous bytes of a Python object. PyO3's own buffers ask for a format, which NumPy lacks for `bfloat16`.
struct Lent(Box<ffi::Py_buffer>);

// SAFETY: the bytes may be read on any thread, and the view is released only with the interpreter's lock.
unsafe impl Send for Lent {}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        match self.0.len {
            0 => &[],
            // SAFETY: the exporter keeps these bytes until the view is released.
            length => unsafe { std::slice::from_raw_parts(self.0.buf.cast(), length as usize) },
        }
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        // SAFETY: `lend` filled the view, and this is its only release.
        Python::try_attach(|_| unsafe { ffi::PyBuffer_Release(&mut *self.0) });
    }
}

pub fn lend(object: &Bound<PyAny>) -> PyResult<Bytes> {
    let mut view = Box::new(ffi::Py_buffer::new());
    // SAFETY: the object is alive, and the view stays at its address.
    match unsafe { ffi::PyObject_GetBuffer(object.as_ptr(), &mut *view, ffi::PyBUF_SIMPLE) } {
        0 => Ok(Bytes::from_owner(Lent(view))),
        _ => Err(PyErr::fetch(object.py())),
    }
}

/// The bytes of a result, which NumPy takes over as an array's memory.
#[pyclass(frozen, module = "tilewright._native")]
pub struct Memory(Bytes);

impl Memory {
    /// Nothing else may refer to the bytes, since Python may write to them.
    pub fn new(unshared: Bytes) -> Self {
        Self(unshared)
    }
}

#[pymethods]
impl Memory {
    unsafe fn __getbuffer__(this: Bound<Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let bytes = &this.get().0;
        let (start, length) = (bytes.as_ptr().cast_mut().cast(), bytes.len() as ffi::Py_ssize_t);
        // SAFETY: Python gave the view, which keeps `this` alive, and Rust never reads the bytes again.
        match unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, length, 0, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}

/// A tensor or a value in the form in which it crosses.
pub struct Crossing<T>(pub T);

fn read_dense(object: &Bound<PyAny>) -> PyResult<Value> {
    let (name, shape, contents): (Bound<pyo3::types::PyString>, Vec<usize>, Bound<PyAny>) = object.extract()?;
    let value = match name.to_str()? {
        STRING => Strings::new(&shape, &contents.extract::<Vec<String>>()?).map(Value::Strings),
        name => Tensor::from_bytes(dtype(name)?, &shape, lend(&contents)?).map(Value::Tensor),
    };
    value.map_err(raise)
}

impl FromPyObject<'_, '_> for Crossing<Tensor> {
    type Error = PyErr;

    fn extract(object: Borrowed<PyAny>) -> PyResult<Self> {
        match object.extract::<Crossing<Value>>()?.0 {
            Value::Tensor(tensor) => Ok(Self(tensor)),
            _ => Err(raise(Error::unsupported("only an array of numbers or booleans will do here"))),
        }
    }
}

impl FromPyObject<'_, '_> for Crossing<Value> {
    type Error = PyErr;

    fn extract(object: Borrowed<PyAny>) -> PyResult<Self> {
        Ok(Self(match object.cast::<PyList>() {
            Ok(elements) => Value::Sequence(tensors(elements.extract()?)),
            Err(_) if object.is_none() => Value::Nothing,
            Err(_) => read_dense(&object)?,
        }))
    }
}

pub fn tensors(given: Vec<Crossing<Tensor>>) -> Vec<Tensor> {
    given.into_iter().map(|tensor| tensor.0).collect()
}

/// For values whose bytes nothing else refers to, as those that a run gives.
impl<'py> IntoPyObject<'py> for Crossing<Value> {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        Ok(match self.0 {
            Value::Tensor(tensor) => {
                let (shape, memory) = (PyTuple::new(py, tensor.shape())?, Memory::new(tensor.bytes().clone()));
                (tensor.dtype().name(), shape, memory).into_pyobject(py)?.into_any()
            }
            Value::Strings(strings) => (STRING, strings.shape(), strings.texts()).into_pyobject(py)?.into_any(),
            Value::Sequence(tensors) => results(tensors).into_pyobject(py)?,
            _ => py.None().into_bound(py),
        })
    }
}

pub fn results(values: Vec<impl Into<Value>>) -> Vec<Crossing<Value>> {
    values.into_iter().map(|value| Crossing(value.into())).collect()
}
