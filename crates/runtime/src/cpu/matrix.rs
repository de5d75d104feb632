//! Permission to use the matrix unit.

use tensor::{Error, Result};

/// Linux gives a process AMX's registers only on request, since they make every signal's frame larger.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn request() -> std::io::Result<()> {
    const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
    const XFEATURE_XTILEDATA: libc::c_long = 18;
    // SAFETY: the call takes no pointer.
    let status = unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) };
    if status == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
}

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
fn request() -> std::io::Result<()> {
    Err(std::io::ErrorKind::Unsupported.into())
}

pub(crate) fn enable_matrix_unit() -> Result<()> {
    request().map_err(|error| {
        Error::environment(format!("the operating system does not let this process use AMX: {error}"))
            .help("build the engine with `--arch avx512bf16`")
    })
}
