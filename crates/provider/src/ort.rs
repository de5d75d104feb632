//! Calling ONNX Runtime, and answering its calls.

use crate::abi::OrtEpApi;
use bytes::Bytes;
use onnx::proto::TensorProto;
use ort_sys::{OrtApi, OrtErrorCode, OrtStatusPtr, OrtTensorTypeAndShapeInfo, OrtValue};
use std::ffi::{CStr, CString, c_char};
use tilewright::{Error, ErrorKind, Result};

/// Calls a function of the API that gives its result through its last parameter.
macro_rules! get {
    ($ort:ident . $function:ident($($argument:expr),*) $(as $ty:ty)?) => {{
        let mut result = std::mem::MaybeUninit$(::<$ty>)?::zeroed();
        let place = result.as_mut_ptr();
        // An enum is read as its number, since a later ONNX Runtime may know more values than `ort-sys` does.
        $(let place = <*mut $ty>::cast(place);)?
        $ort.check(($ort.api.$function)($($argument,)* place)).map(|()| result.assume_init())
    }};
}

/// Calls a function of the API that counts pointers, and then one that fills an array with them.
macro_rules! list {
    ($ort:ident . $count:ident . $fill:ident($owner:expr)) => {
        $crate::ort::get!($ort.$count($owner)).and_then(|count| {
            let mut list = vec![std::ptr::null(); count];
            $ort.check(($ort.api.$fill)($owner, list.as_mut_ptr(), count)).map(|()| list)
        })
    };
}

pub(crate) use {get, list};

/// The ONNX Runtime that loaded the plugin, and so outlives it.
#[derive(Clone, Copy)]
pub struct Ort {
    pub api: &'static OrtApi,
    /// The N of version 1.N.
    pub release: u32,
}

impl Ort {
    pub fn plugin_api(self) -> &'static OrtEpApi {
        // SAFETY: the table is static, and starts with the fields that are declared.
        unsafe { &*(self.api.GetEpApi)().cast() }
    }

    /// # Safety
    /// The status must be one that ONNX Runtime has just returned.
    pub unsafe fn check(self, status: OrtStatusPtr) -> Result<()> {
        if status.0.is_null() {
            return Ok(());
        }
        // SAFETY: the status is ours, and its message is copied before it is released.
        unsafe {
            let message = text((self.api.GetErrorMessage)(status.0));
            (self.api.ReleaseStatus)(status.0);
            Err(Error::unsupported(format!("ONNX Runtime: {message}")))
        }
    }

    /// Does the work of a call from ONNX Runtime, to which an error or a panic becomes a status.
    pub fn answer(self, work: impl FnOnce() -> Result<()>) -> OrtStatusPtr {
        let Err(error) = tilewright::catch_panic(work) else { return OrtStatusPtr::default() };
        let is_invalid = error.kind() == ErrorKind::Invalid;
        let code = if is_invalid { OrtErrorCode::ORT_INVALID_ARGUMENT } else { OrtErrorCode::ORT_FAIL };
        // SAFETY: the message ends in a zero, and is copied.
        unsafe { (self.api.CreateStatus)(code, c_text(&format!("Tilewright: {error}")).as_ptr()) }
    }

    /// The element type's number and the sizes, of which a dynamic one is negative.
    ///
    /// # Safety
    /// `info` must be alive.
    pub unsafe fn type_and_dims(self, info: *const OrtTensorTypeAndShapeInfo) -> Result<(i32, Vec<i64>)> {
        // SAFETY: the caller promised it, and `dims` has room for the rank.
        unsafe {
            let mut dims = vec![0; get!(self.GetDimensionsCount(info))?];
            self.check((self.api.GetDimensions)(info, dims.as_mut_ptr(), dims.len()))?;
            Ok((get!(self.GetTensorElementType(info) as i32)?, dims))
        }
    }

    /// A tensor on the host, whose elements are not copied.
    ///
    /// # Safety
    /// The value must outlive the result and every clone of its bytes.
    pub unsafe fn borrow_tensor(self, value: *const OrtValue) -> Result<TensorProto> {
        // SAFETY: the caller promised it. The elements take as many bytes as ONNX Runtime says.
        unsafe {
            let info = get!(self.GetTensorTypeAndShape(value))?;
            let described = self.type_and_dims(info);
            (self.api.ReleaseTensorTypeAndShapeInfo)(info);
            let (data_type, dims) = described?;
            onnx::element_type(data_type)?;
            let (data, size) = (get!(self.GetTensorData(value))?, get!(self.GetTensorSizeInBytes(value))?);
            let raw_data = Bytes::from_static(slice(data.cast(), size));
            Ok(TensorProto { data_type, dims, raw_data, ..TensorProto::default() })
        }
    }
}

/// # Safety
/// Unless `length` is 0, as for [`std::slice::from_raw_parts`].
pub unsafe fn slice<'a, T>(start: *const T, length: usize) -> &'a [T] {
    // SAFETY: the caller promised it.
    if length == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, length) } }
}

/// # Safety
/// The pointer must be null or a C string.
pub unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: the caller promised it.
    if pointer.is_null() { String::new() } else { unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into() }
}

pub fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}
