//! The few functions of NVRTC that a build calls. hiprtc has the same ones under its own prefix.
//!
//! `cudarc` has them too, but opens only the first library that the system's loader finds, not one that is named.

use libloading::Library;
use std::ffi::{CString, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::path::Path;
use std::ptr::{null, null_mut};
use tensor::Error;

type Program = *mut c_void;
type Texts = *const *const c_char;

/// The pair of functions that gives one of a program's results.
struct Getter {
    size: unsafe extern "C" fn(Program, *mut usize) -> c_int,
    bytes: unsafe extern "C" fn(Program, *mut u8) -> c_int,
}

pub struct Api {
    pub version: (c_int, c_int),
    create: unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, c_int, Texts, Texts) -> c_int,
    compile: unsafe extern "C" fn(Program, c_int, Texts) -> c_int,
    destroy: unsafe extern "C" fn(*mut Program) -> c_int,
    log: Getter,
    code: Getter,
    ptx: Getter,
}

/// The library stays loaded until the process ends, since loading it again is slow.
pub fn open(path: &Path) -> Result<ManuallyDrop<Library>, String> {
    // SAFETY: the user installed the library, or named it, to have it run.
    unsafe { Library::new(path) }.map(ManuallyDrop::new).map_err(describe)
}

fn describe(error: libloading::Error) -> String {
    std::error::Error::source(&error).unwrap_or(&error).to_string()
}

pub fn failure(title: &str, version: &str, log: &str) -> Error {
    let excerpt: Vec<_> = log.lines().take(30).collect();
    Error::environment(format!("{version} failed to compile a kernel: {}", excerpt.join("\n")))
        .help(format!("if {title} is installed whole, this is a bug in Tilewright; please report it"))
}

impl Api {
    /// `results` names the machine code and the PTX in their getters.
    pub fn load(path: &Path, prefix: &str, results: [&str; 2]) -> Result<Self, String> {
        let library = open(path)?;
        // SAFETY: the types are those of `nvrtc.h` and `hiprtc.h`, and the library is never unloaded.
        unsafe {
            let getter = |name: &str| -> Result<_, String> {
                let size = *library.get(format!("{prefix}Get{name}Size").as_bytes()).map_err(describe)?;
                Ok(Getter { size, bytes: *library.get(format!("{prefix}Get{name}").as_bytes()).map_err(describe)? })
            };
            let get_version: unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int =
                *library.get(format!("{prefix}Version").as_bytes()).map_err(describe)?;
            let mut version = (0, 0);
            get_version(&mut version.0, &mut version.1);
            Ok(Self {
                version,
                create: *library.get(format!("{prefix}CreateProgram").as_bytes()).map_err(describe)?,
                compile: *library.get(format!("{prefix}CompileProgram").as_bytes()).map_err(describe)?,
                destroy: *library.get(format!("{prefix}DestroyProgram").as_bytes()).map_err(describe)?,
                log: getter("ProgramLog")?,
                code: getter(results[0])?,
                ptx: getter(results[1])?,
            })
        }
    }

    /// Gives the machine code or the PTX, unless compiling failed, and the log.
    pub fn compile(&self, source: &str, options: &[String], ptx: bool) -> (Option<Vec<u8>>, String) {
        let text = |text: &str| CString::new(text).expect("sources and options hold no zero byte");
        let options: Vec<_> = options.iter().map(|option| text(option)).collect();
        let (source, options) = (text(source), options.iter().map(|option| option.as_ptr()).collect::<Vec<_>>());
        let mut program = null_mut();
        // SAFETY: the texts outlive the calls, the program is used only between its making and its end, and each
        // result is written to a buffer of the size that the library gave for it.
        unsafe {
            let status = (self.create)(&mut program, source.as_ptr(), c"kernel.cu".as_ptr(), 0, null(), null());
            if status != 0 {
                return (None, format!("cannot make a program: error {status}"));
            }
            let get = |getter: &Getter| {
                let mut size = 0;
                let mut bytes = ((getter.size)(program, &mut size) == 0).then(|| vec![0; size])?;
                ((getter.bytes)(program, bytes.as_mut_ptr()) == 0).then_some(bytes)
            };
            let compiled = (self.compile)(program, options.len() as c_int, options.as_ptr()) == 0;
            let image = compiled.then(|| get(if ptx { &self.ptx } else { &self.code })).flatten();
            let log = String::from_utf8_lossy(&get(&self.log).unwrap_or_default()).trim_end_matches('\0').into();
            (self.destroy)(&mut program);
            (image, log)
        }
    }
}
