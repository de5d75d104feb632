//! The settings of building and loading.

use crate::arguments::{create, destroy, object_mut, text};
use crate::status::{answer, tw_status};
#[cfg(feature = "compiler")]
use crate::tensor::{copy_of, tw_tensor};
use std::borrow::Cow;
use std::ffi::c_char;
use tilewright::Options;

/// How an engine is built and loaded. Null stands for the defaults in a call that only reads options.
pub struct tw_options(Options);

pub unsafe fn or_default<'a>(options: *const tw_options) -> Cow<'a, Options> {
    // SAFETY: the caller's pointer.
    unsafe { options.as_ref() }.map_or_else(Cow::default, |options| Cow::Borrowed(&options.0))
}

/// Makes options that hold the defaults.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_options_create(options: *mut *mut tw_options) -> tw_status {
    // SAFETY: the caller's pointer.
    unsafe { create(options, "options", || Ok(tw_options(Options::default()))) }
}

/// Sets an option by the command line's name and value, such as "threads" and "4", or "dim" and "batch=1:8:32".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_options_set(
    options: *mut tw_options,
    name: *const c_char,
    value: *const c_char,
) -> tw_status {
    // SAFETY: the caller's pointers.
    answer(|| unsafe { object_mut(options, "options")?.0.set(text(name, "name")?, text(value, "value")?) })
}

/// Builds an input's value into the code, as `--const` does. The tensor is copied.
#[cfg(feature = "compiler")]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_options_set_constant(
    options: *mut tw_options,
    input: *const c_char,
    tensor: *const tw_tensor,
) -> tw_status {
    // SAFETY: the caller's pointers.
    answer(|| unsafe {
        object_mut(options, "options")?.0.constants.insert(text(input, "input")?.into(), copy_of(tensor)?);
        Ok(())
    })
}

/// Gives an input of a sample for the precisions "int8" and "auto". Samples are numbered from 0 without gaps. The
/// tensor is copied.
#[cfg(feature = "compiler")]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_options_set_sample(
    options: *mut tw_options,
    sample: usize,
    input: *const c_char,
    tensor: *const tw_tensor,
) -> tw_status {
    answer(|| {
        // SAFETY: the caller's pointers.
        let (options, input, tensor) =
            unsafe { (&mut object_mut(options, "options")?.0, text(input, "input")?, copy_of(tensor)?) };
        let count = options.samples.len();
        if sample > count {
            return Err(tilewright::Error::invalid(format!("sample {sample} cannot come before sample {count}")));
        }
        if sample == 0 {
            options.examples.insert(input.into(), tensor.clone());
        }
        options.samples.resize(count.max(sample + 1), Vec::new());
        options.samples[sample].retain(|(name, _)| name != input);
        options.samples[sample].push((input.into(), tensor));
        Ok(())
    })
}

/// Frees the options. What was built or loaded with them stays valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_options_destroy(options: *mut tw_options) {
    // SAFETY: the caller's pointer.
    unsafe { destroy(options) }
}
