//! Gives the shared library the name under which it is installed.

use std::env::var;

fn main() {
    let name = if var("CARGO_FEATURE_COMPILER").is_ok() { "tilewright" } else { "tilewright_runtime" };
    let major = env!("CARGO_PKG_VERSION_MAJOR");
    if var("CARGO_CFG_TARGET_VENDOR").is_ok_and(|vendor| vendor == "apple") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-install_name,@rpath/lib{name}.{major}.dylib");
    } else if var("CARGO_CFG_UNIX").is_ok() {
        // It stays loaded, since a worker thread may still be on its way out when the last engine has gone.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,lib{name}.so.{major},-z,nodelete");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
