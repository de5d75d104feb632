//! For the fronts whose callers cannot take a panic.

use crate::{Error, Result};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Turns a panic into an internal error.
pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::internal(format!("panic: {}", text.unwrap_or("no message"))))
    })
}
