//! Loading an engine, and its inputs and outputs.

use crate::arguments::{self, Storage, array, create, destroy, listed};
use crate::options::{or_default, tw_options};
use crate::status::tw_status;
use crate::tensor::{number_of, tw_dtype};
use std::ffi::{c_char, c_void};
use std::sync::Arc;
use tilewright::{Dim, Engine, Port};

/// A compiled model. Its contexts share its code and its weights.
pub struct tw_engine {
    pub(crate) engine: Arc<Engine>,
    inputs: Vec<tw_port>,
    outputs: Vec<tw_port>,
    _storage: Storage,
}

/// An input or an output of an engine.
#[repr(C)]
pub struct tw_port {
    pub name: *const c_char,
    pub dtype: tw_dtype,
    pub rank: usize,
    /// The sizes, outermost first. One that varies is -1.
    pub shape: *const i64,
    /// For each size that varies, its name or a formula over such names. Null for the others.
    pub dim_names: *const *const c_char,
}

impl tw_engine {
    pub fn new(engine: Engine) -> Self {
        let mut storage = Storage::default();
        let mut port = |port: &Port| {
            let dim = |dim: &Dim| match dim {
                Dim::Fixed(size) => (*size as i64, std::ptr::null()),
                Dim::Dynamic(name) => (-1, storage.text(name)),
                _ => (-1, c"?".as_ptr()),
            };
            let (shape, dim_names) = port.shape.iter().map(dim).unzip();
            let (name, shape, dim_names) = (storage.text(&port.name), storage.array(shape), storage.array(dim_names));
            tw_port { name, dtype: number_of(port.dtype), rank: port.shape.len(), shape, dim_names }
        };
        let [inputs, outputs] = [engine.inputs(), engine.outputs()].map(|ports| ports.iter().map(&mut port).collect());
        Self { engine: engine.into(), inputs, outputs, _storage: storage }
    }
}

/// Maps an engine file, which must not be overwritten while it is in use. It holds native code, so trust it as you
/// would trust a program.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_engine_load(
    path: *const c_char,
    options: *const tw_options,
    engine: *mut *mut tw_engine,
) -> tw_status {
    // SAFETY: the caller's pointers.
    unsafe {
        let load = || Engine::load(arguments::path(path, "path")?, &or_default(options));
        create(engine, "engine", || load().map(tw_engine::new))
    }
}

/// Like tw_engine_load, for the contents of an engine file. They are copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_engine_from_memory(
    bytes: *const c_void,
    size: usize,
    options: *const tw_options,
    engine: *mut *mut tw_engine,
) -> tw_status {
    // SAFETY: the caller's pointers.
    unsafe {
        let load = || Engine::from_bytes(array(bytes.cast(), size, "bytes")?, &or_default(options));
        create(engine, "engine", || load().map(tw_engine::new))
    }
}

/// An input by its position, or null past the last. The result lives as long as the engine.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_engine_input(engine: *const tw_engine, position: usize) -> *const tw_port {
    // SAFETY: the caller's pointer.
    listed(unsafe { engine.as_ref() }.map(|engine| &engine.inputs[..]), position)
}

/// An output by its position, or null past the last. The result lives as long as the engine.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_engine_output(engine: *const tw_engine, position: usize) -> *const tw_port {
    // SAFETY: the caller's pointer.
    listed(unsafe { engine.as_ref() }.map(|engine| &engine.outputs[..]), position)
}

/// Frees the engine's ports. Its code and weights stay for as long as a context or an event needs them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_engine_destroy(engine: *mut tw_engine) {
    // SAFETY: the caller's pointer.
    unsafe { destroy(engine) }
}
