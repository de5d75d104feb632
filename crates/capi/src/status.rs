//! How a call ends.

use crate::arguments::c_text;
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use tilewright::{ErrorKind, Result};

/// How a call ended. Later versions may add failures.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum tw_status {
    TW_OK = 0,
    /// A model, an input, an option or an argument is wrong.
    TW_INVALID = 1,
    /// The request is valid, but Tilewright cannot do it.
    TW_UNSUPPORTED = 2,
    /// The machine lacks something: a file, a compiler, a driver, a CPU feature, memory.
    TW_ENVIRONMENT = 3,
    /// A bug in Tilewright.
    TW_INTERNAL = 4,
    /// The event has not happened yet.
    TW_PENDING = 5,
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// The cause and the remedy of this thread's last failure. The text lasts until its next one.
#[unsafe(no_mangle)]
pub extern "C" fn tw_last_error() -> *const c_char {
    // A thread that is ending may have lost its variables already.
    LAST_ERROR.try_with(|error| error.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Does the work of a call from C, to which an error or a panic becomes a status.
pub fn answer(work: impl FnOnce() -> Result<()>) -> tw_status {
    let Err(error) = tilewright::catch_panic(work) else { return tw_status::TW_OK };
    LAST_ERROR.try_with(|last| last.replace(c_text(&error.to_string()))).ok();
    match error.kind() {
        ErrorKind::Invalid => tw_status::TW_INVALID,
        ErrorKind::Unsupported => tw_status::TW_UNSUPPORTED,
        ErrorKind::Environment => tw_status::TW_ENVIRONMENT,
        _ => tw_status::TW_INTERNAL,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::ffi::CStr;

    #[test]
    fn a_panic_becomes_a_status() {
        assert_eq!(answer(|| panic!("broken\0 {}", 7)), tw_status::TW_INTERNAL);
        // SAFETY: the text lasts until this thread's next failure.
        let message = unsafe { CStr::from_ptr(tw_last_error()) }.to_str().unwrap();
        assert!(message.starts_with("panic: broken\\0 7\n  help: this is a bug"), "{message}");
    }
}
