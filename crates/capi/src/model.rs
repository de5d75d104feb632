//! ONNX models, and compiling them.

use crate::arguments::{self, array, create, destroy, object, text};
use crate::engine::tw_engine;
use crate::options::{or_default, tw_options};
use crate::report::tw_report;
use crate::status::{answer, tw_status};
use crate::tensor::{copy_of, tw_tensor};
use std::ffi::{c_char, c_void};
use tilewright::{Engine, Model, Weights};

/// An ONNX model that has been read, but not compiled.
pub struct tw_model(Model);

/// The value of one of a model's initializers.
#[repr(C)]
pub struct tw_weight {
    pub name: *const c_char,
    pub tensor: tw_tensor,
}

/// Maps an ONNX file and its external data, which must not change while the model lives. "hf:OWNER/REPO/FILE"
/// downloads one from the Hugging Face Hub.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_model_open(path: *const c_char, model: *mut *mut tw_model) -> tw_status {
    // SAFETY: the caller's pointers.
    unsafe { create(model, "model", || Model::open(arguments::path(path, "path")?).map(tw_model)) }
}

/// Reads a model from memory, and opens no file. The weights take the place of the initializers of their names, and
/// must include those that the model keeps as external data. They may be null if there are none. Everything is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_model_from_memory(
    bytes: *const c_void,
    size: usize,
    weights: *const tw_weight,
    weight_count: usize,
    model: *mut *mut tw_model,
) -> tw_status {
    // SAFETY: the caller's pointers.
    unsafe {
        create(model, "model", || {
            let mut supplied = Weights::default();
            for weight in array(weights, weight_count, "weights")? {
                supplied = supplied.with_tensor(text(weight.name, "weights->name")?, copy_of(&weight.tensor)?);
            }
            Model::from_bytes(array(bytes.cast::<u8>(), size, "bytes")?.to_vec(), &supplied).map(tw_model)
        })
    }
}

/// Finds every problem that would stop a build. The call succeeds whether or not there are any, and needs no C compiler.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_model_check(
    model: *const tw_model,
    options: *const tw_options,
    report: *mut *mut tw_report,
) -> tw_status {
    // SAFETY: the caller's pointers.
    unsafe { create(report, "report", || Ok(tw_report::new(&object(model, "model")?.0.check(&or_default(options))))) }
}

/// Compiles the model, or takes its engine from the cache.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_model_compile(
    model: *const tw_model,
    options: *const tw_options,
    engine: *mut *mut tw_engine,
) -> tw_status {
    // SAFETY: the caller's pointers.
    unsafe {
        let compile = || Engine::from_model(&object(model, "model")?.0, &or_default(options));
        create(engine, "engine", || compile().map(tw_engine::new))
    }
}

/// Compiles the model into an engine file, which appears whole or not at all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_model_build(
    model: *const tw_model,
    options: *const tw_options,
    path: *const c_char,
) -> tw_status {
    // SAFETY: the caller's pointers.
    answer(|| unsafe { object(model, "model")?.0.build(arguments::path(path, "path")?, &or_default(options)) })
}

/// Frees the model. Its engines and reports stay valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_model_destroy(model: *mut tw_model) {
    // SAFETY: the caller's pointer.
    unsafe { destroy(model) }
}
