//! DLPack's capsules, in the unversioned form that every library gives and takes.

use pyo3::ffi;
use pyo3::prelude::*;
use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

/// A consumer that takes the tensor over renames the capsule.
const UNCONSUMED: &CStr = c"dltensor";

/// `DLManagedTensor`, with its nested structures written out.
#[repr(C)]
struct Managed {
    data: *mut c_void,
    device: [i32; 2],
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *mut i64,
    strides: *mut i64,
    byte_offset: u64,
    manager: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Managed)>,
}

/// The type's code, bits and lanes; the shape; the address; whether the elements lie densely in row-major order.
type View = ((u8, u8, u16), Vec<i64>, u64, bool);

/// The tensor stays the capsule's, so it is valid for as long as that lives.
#[pyfunction]
fn read_capsule(capsule: &Bound<PyAny>) -> PyResult<View> {
    // SAFETY: the call checks the object's type and name, which promises a `DLManagedTensor`.
    let managed =
        unsafe { ffi::PyCapsule_GetPointer(capsule.as_ptr(), UNCONSUMED.as_ptr()).cast::<Managed>().as_ref() };
    let managed = managed.ok_or_else(|| PyErr::fetch(capsule.py()))?;
    let list = |start: *mut i64| match usize::try_from(managed.rank) {
        // SAFETY: the shape and any strides have an entry for each axis.
        Ok(rank) if !start.is_null() => unsafe { std::slice::from_raw_parts(start, rank) },
        _ => &[],
    };
    let (shape, mut expected) = (list(managed.shape), 1_i64);
    let is_dense = shape.iter().zip(list(managed.strides)).rev().all(|(&size, &stride)| {
        let fits = size == 1 || stride == expected;
        expected = expected.saturating_mul(size);
        fits
    });
    let address = (managed.data.addr() as u64).wrapping_add(managed.byte_offset);
    Ok(((managed.code, managed.bits, managed.lanes), shape.into(), address, is_dense || shape.contains(&0)))
}

/// The tensor comes first, so that a pointer to it is one to all of this.
#[repr(C)]
struct Exported {
    managed: Managed,
    shape: Vec<i64>,
    owner: Py<PyAny>,
}

unsafe extern "C" fn delete(managed: *mut Managed) {
    // SAFETY: `make_capsule` boxed it, and DLPack calls a deleter once.
    let exported = unsafe { Box::from_raw(managed.cast::<Exported>()) };
    Python::try_attach(|_| drop(exported));
}

unsafe extern "C" fn delete_unless_consumed(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the capsule, which under its first name still owns the tensor.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, UNCONSUMED.as_ptr()) != 0 {
            delete(ffi::PyCapsule_GetPointer(capsule, UNCONSUMED.as_ptr()).cast());
        }
    }
}

/// A dense tensor whose memory lives as long as `owner`.
#[pyfunction]
fn make_capsule(
    owner: Bound<PyAny>,
    element: (u8, u8, u16),
    mut shape: Vec<i64>,
    address: usize,
    device: [i32; 2],
) -> PyResult<Bound<PyAny>> {
    let (py, (code, bits, lanes)) = (owner.py(), element);
    let managed = Managed {
        data: std::ptr::with_exposed_provenance_mut(address),
        device,
        rank: shape.len() as i32,
        code,
        bits,
        lanes,
        shape: shape.as_mut_ptr(),
        strides: null_mut(),
        byte_offset: 0,
        manager: null_mut(),
        deleter: Some(delete),
    };
    let exported = Box::into_raw(Box::new(Exported { managed, shape, owner: owner.unbind() }));
    // SAFETY: the name is static, and the box is freed by the capsule, by its consumer, or here if there is no capsule.
    unsafe {
        let capsule = ffi::PyCapsule_New(exported.cast(), UNCONSUMED.as_ptr(), Some(delete_unless_consumed));
        Bound::from_owned_ptr_or_err(py, capsule).inspect_err(|_| delete(exported.cast()))
    }
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(read_capsule, module)?)?;
    module.add_function(wrap_pyfunction!(make_capsule, module)?)
}
