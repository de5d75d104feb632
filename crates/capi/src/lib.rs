//! The C interface. `include/tilewright.h` is generated from these files, and their doc comments are its comments.
//!
//! Each function needs its pointers to be null or what the header says they are, which is the one promise that the
//! `unsafe` blocks here rest on unless they name another.
#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod arguments;
mod bindings;
mod context;
mod engine;
mod event;
#[cfg(feature = "compiler")]
mod model;
mod options;
mod queue;
#[cfg(feature = "compiler")]
mod report;
mod status;
mod tensor;

#[cfg(feature = "compiler")]
use provider as _;

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn tw_version() -> *const std::ffi::c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
