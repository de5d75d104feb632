//! What ONNX Runtime asks of a library that it has loaded: the devices that it serves, and a provider for each session.
//!
//! ONNX Runtime calls each function here with the pointers that its header promises.

use crate::abi::{Opaque, OrtEp, OrtEpFactory, VERSION};
use crate::ort::{Ort, c_text, get, slice, text};
use crate::provider::{NAME, Provider};
use ort_sys::{
    OrtApiBase, OrtEpDevice, OrtErrorCode, OrtHardwareDevice, OrtHardwareDeviceType, OrtLogger, OrtSessionOptions,
    OrtStatusPtr,
};
use std::ffi::c_char;
use std::ptr::{null, null_mut};
use tilewright::{Options, Result};

#[repr(C)]
struct Factory {
    /// First, so that a pointer to it is one to the whole.
    functions: OrtEpFactory,
    ort: Ort,
}

/// The entry point of `RegisterExecutionProviderLibrary`.
///
/// # Safety
/// Only ONNX Runtime may call it.
#[unsafe(no_mangle)]
pub unsafe extern "system" fn CreateEpFactories(
    _registered_name: *const c_char,
    base: *const OrtApiBase,
    _logger: *const OrtLogger,
    factories: *mut Opaque,
    room: usize,
    count: *mut usize,
) -> OrtStatusPtr {
    // SAFETY: the arguments are ONNX Runtime's. Every release has version 1 of the API, which starts with `CreateStatus`.
    unsafe {
        let version = text(((*base).GetVersionString)());
        let Some(api) = ((*base).GetApi)(VERSION).as_ref() else {
            let message = c_text(&format!("Tilewright needs ONNX Runtime 1.{VERSION} or later, but this is {version}"));
            return ((*((*base).GetApi)(1)).CreateStatus)(OrtErrorCode::ORT_FAIL, message.as_ptr());
        };
        let release = version.strip_prefix("1.").and_then(|rest| rest.split('.').next()?.parse().ok());
        let factory = Factory { functions: FUNCTIONS, ort: Ort { api, release: release.unwrap_or(u32::MAX) } };
        if room > 0 {
            *factories = Box::into_raw(Box::new(factory)).cast();
        }
        *count = room.min(1);
    }
    OrtStatusPtr::default()
}

/// The entry point of `UnregisterExecutionProviderLibrary`.
///
/// # Safety
/// Only ONNX Runtime may call it.
#[unsafe(no_mangle)]
pub unsafe extern "system" fn ReleaseEpFactory(factory: Opaque) -> OrtStatusPtr {
    // SAFETY: it is the box that `CreateEpFactories` gave.
    drop(unsafe { Box::from_raw(factory.cast::<Factory>()) });
    OrtStatusPtr::default()
}

const FUNCTIONS: OrtEpFactory = OrtEpFactory {
    ort_version_supported: VERSION,
    GetName: name,
    GetVendor: vendor,
    GetSupportedDevices: supported_devices,
    CreateEp: create_provider,
    ReleaseEp: release_provider,
    GetVendorId: vendor_id,
    GetVersion: version,
    ValidateCompiledModelCompatibilityInfo: None,
    CreateAllocator: none_for_device,
    ReleaseAllocator: release_allocator,
    CreateDataTransfer: no_data_transfer,
    IsStreamAware: is_stream_aware,
    CreateSyncStreamForDevice: none_for_device,
    GetHardwareDeviceIncompatibilityDetails: None,
    CreateExternalResourceImporterForDevice: None,
    GetNumCustomOpDomains: None,
    GetCustomOpDomains: None,
};

extern "system" fn name(_: *const OrtEpFactory) -> *const c_char {
    NAME.as_ptr()
}

extern "system" fn vendor(_: *const OrtEpFactory) -> *const c_char {
    c"Tilewright".as_ptr()
}

extern "system" fn vendor_id(_: *const OrtEpFactory) -> u32 {
    0
}

extern "system" fn version(_: *const OrtEpFactory) -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Tensors come and go in the host's memory whatever the target is, so the device is the CPU.
unsafe extern "system" fn supported_devices(
    factory: *mut OrtEpFactory,
    devices: *const *const OrtHardwareDevice,
    device_count: usize,
    served: *mut *mut OrtEpDevice,
    room: usize,
    served_count: *mut usize,
) -> OrtStatusPtr {
    // SAFETY: the arguments are ONNX Runtime's, and the factory is one of ours.
    unsafe {
        let ort = (*factory.cast::<Factory>()).ort;
        ort.answer(|| {
            *served_count = 0;
            let is_cpu = |device: &&_| {
                (ort.api.HardwareDevice_Type)(**device) == OrtHardwareDeviceType::OrtHardwareDeviceType_CPU
            };
            if let Some(&cpu) = slice(devices, device_count).iter().find(is_cpu).filter(|_| room > 0) {
                ort.check((ort.plugin_api().CreateEpDevice)(factory, cpu, null(), null(), served))?;
                *served_count = 1;
            }
            Ok(())
        })
    }
}

unsafe extern "system" fn create_provider(
    factory: *mut OrtEpFactory,
    _devices: Opaque,
    _metadata: Opaque,
    _device_count: usize,
    session: *const OrtSessionOptions,
    logger: *const OrtLogger,
    provider: *mut *mut OrtEp,
) -> OrtStatusPtr {
    // SAFETY: the arguments are ONNX Runtime's, and the factory is one of ours. The logger lives as long as the session.
    unsafe {
        let ort = (*factory.cast::<Factory>()).ort;
        ort.answer(|| {
            *provider = Box::into_raw(Box::new(Provider::new(ort, logger, options(ort, session)?))).cast();
            Ok(())
        })
    }
}

/// # Safety
/// The session's options must be alive.
unsafe fn options(ort: Ort, session: *const OrtSessionOptions) -> Result<Options> {
    // SAFETY: the caller promised it, and the entries are copied before they are released.
    let entries: Vec<_> = unsafe {
        let pairs = get!(ort.GetSessionOptionsConfigEntries(session))?;
        let (mut keys, mut values, mut count) = (null(), null(), 0);
        (ort.api.GetKeyValuePairs)(pairs, &mut keys, &mut values, &mut count);
        let entries = slice(keys, count).iter().zip(slice(values, count));
        let entries = entries.map(|(&key, &value)| (text(key), text(value))).collect();
        (ort.api.ReleaseKeyValuePairs)(pairs);
        entries
    };
    let (prefix, mut options) = (format!("ep.{}.", NAME.to_string_lossy().to_lowercase()), Options::default());
    for (name, value) in entries.iter().filter_map(|(key, value)| Some((key.strip_prefix(&prefix)?, value))) {
        match name {
            // A session has each key only once.
            "dim" | "shape" => value.split(';').try_for_each(|value| options.set(name, value))?,
            _ => options.set(name, value)?,
        }
    }
    Ok(options)
}

unsafe extern "system" fn release_provider(_: *mut OrtEpFactory, provider: *mut OrtEp) {
    // SAFETY: it is the box that `create_provider` gave.
    drop(unsafe { Box::from_raw(provider.cast::<Provider>()) });
}

/// Leaves allocators and streams to ONNX Runtime.
unsafe extern "system" fn none_for_device(
    _: *mut OrtEpFactory,
    _: Opaque,
    _: Opaque,
    out: *mut Opaque,
) -> OrtStatusPtr {
    // SAFETY: the place for the result is ONNX Runtime's.
    unsafe { *out = null_mut() };
    OrtStatusPtr::default()
}

extern "system" fn release_allocator(_: *mut OrtEpFactory, _: Opaque) {}

unsafe extern "system" fn no_data_transfer(_: *mut OrtEpFactory, out: *mut Opaque) -> OrtStatusPtr {
    // SAFETY: the place for the result is ONNX Runtime's.
    unsafe { *out = null_mut() };
    OrtStatusPtr::default()
}

extern "system" fn is_stream_aware(_: *const OrtEpFactory) -> bool {
    false
}
