//! Errors as the exceptions of `tilewright._errors`, and back.

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use std::cell::Cell;
use tilewright::{Error, ErrorKind};

thread_local! {
    /// The exception of a user's function that the error now on its way up stands for.
    static CAUSE: Cell<Option<PyErr>> = const { Cell::new(None) };
}

fn class<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import("tilewright._errors")?.getattr(name)
}

/// Call it on the thread where the error arose.
pub fn raise(error: Error) -> PyErr {
    let name = match error.kind() {
        ErrorKind::Invalid if error.code() == Some(runtime::MISFIT) => "InputError",
        ErrorKind::Invalid => "InvalidError",
        ErrorKind::Unsupported => "UnsupportedError",
        ErrorKind::Environment => "MachineError",
        _ => "InternalError",
    };
    Python::attach(|py| match CAUSE.take() {
        Some(interrupt) if !interrupt.is_instance_of::<PyException>(py) => interrupt,
        cause => {
            let details = (error.message(), error.remedy(), error.places().collect::<Vec<_>>(), error.code());
            let raised = class(py, name).and_then(|class| class.call1(details)).map_or_else(|e| e, PyErr::from_value);
            raised.set_cause(py, cause);
            raised
        }
    })
}

/// For an exception that came out of a user's function, which the compiler has called.
pub fn caught(py: Python, exception: PyErr) -> Error {
    let is = |name| class(py, name).is_ok_and(|class| exception.is_instance(py, &class));
    let text = |name| exception.value(py).getattr(name).and_then(|text| text.extract::<String>()).ok();
    let error = match text("reason").filter(|_| is("Error")) {
        Some(reason) => {
            let error = if is("UnsupportedError") { Error::unsupported(reason) } else { Error::invalid(reason) };
            text("remedy").into_iter().fold(error, Error::help)
        }
        None => Error::invalid(format!("a Python function raised {exception}")),
    };
    CAUSE.set(Some(exception));
    error
}

/// The entry of a table that a name stands for.
pub fn choose<T: Copy>(what: &str, name: &str, table: &[(&str, T)]) -> PyResult<T> {
    let found = table.iter().find(|(own, _)| *own == name).map(|&(_, value)| value);
    found.ok_or_else(|| {
        let names: Vec<_> = table.iter().map(|(name, _)| format!("{name:?}")).collect();
        raise(Error::invalid(format!("there is no {what} {name:?}")).help(format!("give one of {}", names.join(", "))))
    })
}
