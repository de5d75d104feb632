//! Pointers from and to C. `name` is always that of the parameter, for the error if it is null.

use crate::status::{answer, tw_status};
use std::ffi::{CStr, CString, c_char};
use std::path::Path;
use tilewright::{Error, Result};

fn null(name: &str) -> Error {
    Error::invalid(format!("the argument `{name}` is null"))
}

pub unsafe fn object<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: the caller's pointer.
    unsafe { pointer.as_ref() }.ok_or_else(|| null(name))
}

pub unsafe fn object_mut<'a, T>(pointer: *mut T, name: &str) -> Result<&'a mut T> {
    // SAFETY: the caller's pointer, to an object that no other thread uses.
    unsafe { pointer.as_mut() }.ok_or_else(|| null(name))
}

/// An empty array may be null.
pub unsafe fn array<'a, T>(start: *const T, length: usize, name: &str) -> Result<&'a [T]> {
    if length == 0 {
        return Ok(&[]);
    } else if start.is_null() {
        return Err(null(name));
    } else if length.checked_mul(size_of::<T>()).is_none_or(|bytes| bytes > isize::MAX as usize) {
        return Err(Error::invalid(format!("the argument `{name}` cannot have {length} elements")));
    }
    // SAFETY: the caller's pointer.
    Ok(unsafe { std::slice::from_raw_parts(start, length) })
}

unsafe fn c_string<'a>(pointer: *const c_char, name: &str) -> Result<&'a CStr> {
    // SAFETY: the caller's pointer.
    if pointer.is_null() { Err(null(name)) } else { Ok(unsafe { CStr::from_ptr(pointer) }) }
}

pub unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: the caller's pointer.
    let text = unsafe { c_string(pointer, name) }?;
    text.to_str().map_err(|_| Error::invalid(format!("the argument `{name}`, {text:?}, is not UTF-8")))
}

/// On Unix a path may be any bytes.
pub unsafe fn path<'a>(pointer: *const c_char, name: &str) -> Result<&'a Path> {
    // SAFETY: the caller's pointer.
    unsafe {
        #[cfg(unix)]
        let path: &std::ffi::OsStr = std::os::unix::ffi::OsStrExt::from_bytes(c_string(pointer, name)?.to_bytes());
        #[cfg(not(unix))]
        let path = text(pointer, name)?;
        Ok(Path::new(path))
    }
}

pub fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// Answers a call with a result. No work is done if it has nowhere to go.
pub unsafe fn give<T>(place: *mut T, name: &str, work: impl FnOnce() -> Result<T>) -> tw_status {
    answer(|| {
        if place.is_null() {
            return Err(null(name));
        }
        let result = work()?;
        // SAFETY: the caller's pointer, whose contents may be uninitialised.
        unsafe { place.write(result) };
        Ok(())
    })
}

/// Answers a call that makes an object.
pub unsafe fn create<T>(place: *mut *mut T, name: &str, work: impl FnOnce() -> Result<T>) -> tw_status {
    // SAFETY: the caller's pointer.
    unsafe { give(place, name, || Ok(Box::into_raw(Box::new(work()?)))) }
}

pub unsafe fn destroy<T>(object: *mut T) {
    answer(|| {
        if !object.is_null() {
            // SAFETY: it is a box that `create` gave.
            drop(unsafe { Box::from_raw(object) });
        }
        Ok(())
    });
}

/// Keeps the arrays and strings that plain structs point to. Moving it moves none of them.
#[derive(Default)]
pub struct Storage(Vec<Box<dyn std::any::Any>>);

impl Storage {
    pub fn array<T: 'static>(&mut self, elements: Vec<T>) -> *const T {
        let start = elements.as_ptr();
        self.0.push(Box::new(elements));
        start
    }

    pub fn text(&mut self, text: &str) -> *const c_char {
        self.array(c_text(text).into_bytes_with_nul()).cast()
    }
}

/// An entry of a list that an object holds, or null.
pub fn listed<T>(list: Option<&[T]>, position: usize) -> *const T {
    list.and_then(|list| list.get(position)).map_or(std::ptr::null(), std::ptr::from_ref)
}
