//! Loading a vendor's library, and owning its objects. The runtime binds HIP and OpenCL with this too.

use hardware::SharedLibrary;
use std::ffi::{c_int, c_void};
use std::path::Path;
use std::sync::OnceLock;
use tensor::{Error, Result};

/// One of a library's objects.
pub type Handle = *mut c_void;
pub type Status = c_int;

/// Declares a struct of functions, with a `load` that finds each by its name.
#[macro_export]
macro_rules! functions {
    ($api:ident { $(fn $name:ident($($parameter:ty),* $(,)?) $(-> $result:ty)?;)* }) => {
        #[allow(non_snake_case)]
        pub struct $api {
            $(pub $name: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)*
        }

        impl $api {
            fn load(library: &'static libloading::Library) -> std::result::Result<Self, String> {
                // SAFETY: the types are those of the vendor's header, and the library is never unloaded.
                unsafe { Ok(Self { $($name: $crate::binding::symbol(library, stringify!($name))?,)* }) }
            }
        }
    };
}
pub(crate) use functions;

/// # Safety
/// `T` must be the function's type.
pub unsafe fn symbol<T: Copy>(library: &'static libloading::Library, name: &str) -> Result<T, String> {
    // SAFETY: the caller promised it.
    unsafe { library.get::<T>(name.as_bytes()) }.map(|symbol| *symbol).map_err(|_| format!("it has no `{name}`"))
}

/// A library that is looked for once, and then stays loaded.
pub struct Vendor<Api> {
    pub title: &'static str,
    pub files: SharedLibrary,
    /// Completes "…, or set the variable".
    pub remedy: &'static str,
    pub bind: fn(&'static libloading::Library) -> Result<Api, String>,
    pub loaded: OnceLock<Result<Api>>,
}

impl<Api> Vendor<Api> {
    pub fn api(&self) -> Result<&Api> {
        let load = |path: &Path| {
            // SAFETY: the user installed the library, or named it, to have it run.
            let library = unsafe { libloading::Library::new(path) };
            let library = library.map_err(|error| std::error::Error::source(&error).unwrap_or(&error).to_string())?;
            (self.bind)(Box::leak(library.into()))
        };
        let find = || {
            let remedy = format!("{}, or set {} to the library or its folder", self.remedy, self.files.variable);
            self.files.find(self.title, load).map_err(|cause| Error::environment(cause).help(remedy))
        };
        self.loaded.get_or_init(find).as_ref().map_err(Error::clone)
    }
}

/// An object that is destroyed with this.
pub struct Owned {
    pub handle: Handle,
    destroy: unsafe extern "C" fn(Handle) -> Status,
}

// SAFETY: none of the vendors' objects is tied to the thread that made it.
unsafe impl Send for Owned {}

impl Owned {
    /// # Safety
    /// `make` must write a handle that `destroy` takes, whenever it succeeds.
    pub unsafe fn new(
        make: impl FnOnce(*mut Handle) -> Result<()>,
        destroy: unsafe extern "C" fn(Handle) -> Status,
    ) -> Result<Self> {
        let mut handle = std::ptr::null_mut();
        make(&mut handle).map(|()| Self { handle, destroy })
    }
}

impl PartialEq for Owned {
    fn eq(&self, other: &Self) -> bool {
        self.handle == other.handle
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the caller of `new` paired the function with the handle.
        unsafe { (self.destroy)(self.handle) };
    }
}

/// For a pattern that a library is given although it would not claim it.
pub(crate) fn unclaimed(title: &str) -> Error {
    Error::unsupported(format!("{title} cannot compute the pattern at these sizes")).help("build without this library")
}
