//! The structs of ONNX Runtime's plugin interface, which `ort-sys` lacks. The field names are those of its header.
#![allow(non_snake_case)]

use ort_sys::{
    OrtEpDevice, OrtGraph, OrtHardwareDevice, OrtKernelContext, OrtKeyValuePairs, OrtLogger, OrtNode,
    OrtSessionOptions, OrtStatusPtr as Status,
};
use std::ffi::{c_char, c_void};

/// ONNX Runtime reads no field that a later version added.
pub const VERSION: u32 = 24;

/// A function that is left out, or never called.
pub type Absent = Option<unsafe extern "system" fn()>;
/// A pointer to something that is only passed on.
pub type Opaque = *mut c_void;

/// Declares the structs, and lists each with its size and its fields' offsets for the test below.
macro_rules! structs {
    ($($name:ident { $($field:ident: $ty:ty,)* })*) => {
        $(#[repr(C)] pub struct $name { $(pub $field: $ty,)* })*

        #[cfg(test)]
        const LAYOUTS: &[(&str, usize, &[(&str, usize)])] = &[$(
            (stringify!($name), size_of::<$name>(), &[$((stringify!($field), std::mem::offset_of!($name, $field))),*])
        ),*];
    };
}

structs! {
    OrtEpFactory {
        ort_version_supported: u32,
        GetName: unsafe extern "system" fn(*const Self) -> *const c_char,
        GetVendor: unsafe extern "system" fn(*const Self) -> *const c_char,
        GetSupportedDevices: unsafe extern "system" fn(
            *mut Self, *const *const OrtHardwareDevice, usize, *mut *mut OrtEpDevice, usize, *mut usize,
        ) -> Status,
        CreateEp: unsafe extern "system" fn(
            *mut Self, Opaque, Opaque, usize, *const OrtSessionOptions, *const OrtLogger, *mut *mut OrtEp,
        ) -> Status,
        ReleaseEp: unsafe extern "system" fn(*mut Self, *mut OrtEp),
        GetVendorId: unsafe extern "system" fn(*const Self) -> u32,
        GetVersion: unsafe extern "system" fn(*const Self) -> *const c_char,
        ValidateCompiledModelCompatibilityInfo: Absent,
        CreateAllocator: unsafe extern "system" fn(*mut Self, Opaque, Opaque, *mut Opaque) -> Status,
        ReleaseAllocator: unsafe extern "system" fn(*mut Self, Opaque),
        CreateDataTransfer: unsafe extern "system" fn(*mut Self, *mut Opaque) -> Status,
        IsStreamAware: unsafe extern "system" fn(*const Self) -> bool,
        CreateSyncStreamForDevice: unsafe extern "system" fn(*mut Self, Opaque, Opaque, *mut Opaque) -> Status,
        GetHardwareDeviceIncompatibilityDetails: Absent,
        CreateExternalResourceImporterForDevice: Absent,
        GetNumCustomOpDomains: Absent,
        GetCustomOpDomains: Absent,
    }
    OrtEp {
        ort_version_supported: u32,
        GetName: unsafe extern "system" fn(*const Self) -> *const c_char,
        GetCapability: unsafe extern "system" fn(*mut Self, *const OrtGraph, Opaque) -> Status,
        Compile: unsafe extern "system" fn(
            *mut Self, *const *const OrtGraph, *const *const OrtNode, usize, *mut *mut OrtNodeComputeInfo, Opaque,
        ) -> Status,
        ReleaseNodeComputeInfos: unsafe extern "system" fn(*mut Self, *mut *mut OrtNodeComputeInfo, usize),
        GetPreferredDataLayout: Absent,
        ShouldConvertDataLayoutForOp: Absent,
        SetDynamicOptions: Absent,
        OnRunStart: Absent,
        OnRunEnd: Absent,
        CreateAllocator: Absent,
        CreateSyncStreamForDevice: Absent,
        GetCompiledModelCompatibilityInfo: Absent,
        GetKernelRegistry: Absent,
        IsConcurrentRunSupported: Absent,
    }
    OrtNodeComputeInfo {
        ort_version_supported: u32,
        CreateState: unsafe extern "system" fn(*mut Self, Opaque, *mut Opaque) -> Status,
        Compute: unsafe extern "system" fn(*mut Self, Opaque, *mut OrtKernelContext) -> Status,
        ReleaseState: unsafe extern "system" fn(*mut Self, Opaque),
    }
    OrtNodeFusionOptions {
        ort_version_supported: u32,
        drop_constant_initializers: bool,
    }
    // Only the start of ONNX Runtime's table.
    OrtEpApi {
        CreateEpDevice: unsafe extern "system" fn(
            *mut OrtEpFactory, *const OrtHardwareDevice, *const OrtKeyValuePairs, *const OrtKeyValuePairs,
            *mut *mut OrtEpDevice,
        ) -> Status,
        ReleaseEpDevice: Absent,
        EpGraphSupportInfo_AddNodesToFuse: unsafe extern "system" fn(
            Opaque, *const *const OrtNode, usize, *const OrtNodeFusionOptions,
        ) -> Status,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fmt::Write;

    #[test]
    #[ignore = "needs ONNX Runtime 1.24's headers, in the folder that ORT_HEADERS names"]
    fn layouts_match_the_header() {
        let headers = std::env::var_os("ORT_HEADERS").expect("ORT_HEADERS names the folder of onnxruntime_c_api.h");
        let mut source = "#include <stddef.h>\n#include <stdbool.h>\n#include <onnxruntime_c_api.h>\n".to_string();
        let mut require =
            |condition: String| writeln!(source, "_Static_assert({condition}, \"{condition}\");").unwrap();
        require(format!("ORT_API_VERSION == {VERSION}"));
        require(format!("sizeof(OrtApi) == {}", size_of::<ort_sys::OrtApi>()));
        for &(name, size, fields) in LAYOUTS {
            require(format!("sizeof({name}) {} {size}", if name == "OrtEpApi" { ">=" } else { "==" }));
            fields.iter().for_each(|(field, offset)| require(format!("offsetof({name}, {field}) == {offset}")));
        }
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("layouts.c");
        std::fs::write(&file, source).unwrap();
        let mut compiler = std::process::Command::new("cc");
        let output = compiler.args(["-fsyntax-only", "-I"]).arg(headers).arg(file).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
