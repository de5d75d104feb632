//! `tilewright._native`, which only the Python package beside it calls. `_native.pyi` has its signatures.
#![cfg(feature = "extension")]

mod custom;
mod device;
mod dlpack;
mod engine;
mod errors;
mod generator;
mod model;
mod options;
mod primitives;
mod values;
mod work;

// These make the module's file ONNX Runtime's plugin too.
pub use provider::{CreateEpFactories, ReleaseEpFactory};
use pyo3::prelude::*;
use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use tilewright_cli::Launcher;

/// Runs the command and returns its exit status.
#[pyfunction]
fn command(py: Python, arguments: Vec<OsString>, python: OsString) -> u8 {
    let launcher =
        Launcher::Through { program: python, arguments: ["-P", "-m", "tilewright"].map(OsString::from).into() };
    let status =
        py.detach(|| tilewright_cli::main([OsString::from("tilewright")].into_iter().chain(arguments), &launcher));
    // Only a Rust program does this by itself as it ends.
    std::io::stdout().flush().ok();
    status
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    let search_path = module.py().import("sys")?.getattr("path")?;
    let folders = search_path.try_iter()?.filter_map(|entry| entry.ok()?.extract::<PathBuf>().ok());
    hardware::set_site_packages(folders.filter(|folder| folder.is_absolute()).collect());

    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(command, module)?)?;
    module.add_class::<values::Memory>()?;
    module.add_class::<engine::Engine>()?;
    module.add_class::<primitives::Runner>()?;
    for register in [model::register, device::register, dlpack::register, generator::register, custom::register] {
        register(module)?;
    }
    Ok(())
}
