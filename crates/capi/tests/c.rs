//! Compiles `api.c` against the shared library, and runs it.
#![cfg(all(target_os = "linux", feature = "compiler"))]

use std::path::Path;
use std::process::Command;

fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
}

#[test]
fn a_c_program_uses_every_call() {
    let (package, folder) = (Path::new(env!("CARGO_MANIFEST_DIR")), tempfile::tempdir().unwrap());
    let built = std::env::current_exe().unwrap().with_file_name("libtilewright_c.so");
    // The program finds it only if this is its soname.
    let library = folder.path().join(concat!("libtilewright.so.", env!("CARGO_PKG_VERSION_MAJOR")));
    std::os::unix::fs::symlink(&built, library).unwrap();
    let program = folder.path().join("api");
    let mut compiler = Command::new("cc");
    compiler.args(["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-pthread", "-Iinclude", "tests/api.c"]);
    succeed(compiler.current_dir(package).arg(built).arg("-o").arg(&program));
    let mut run = Command::new(program);
    run.env("LD_LIBRARY_PATH", folder.path()).env("TILEWRIGHT_CACHE", folder.path().join("cache"));
    succeed(run.current_dir(package.join("../cli/tests/data")).arg(folder.path().join("lookup.engine")));
}
