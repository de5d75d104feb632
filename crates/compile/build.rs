//! Computes the id that keeps cached engines from outliving the compiler that made them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{fs, io};

/// The crates whose source decides an engine's bytes, or what the cache keeps of a calibration.
const CRATES: &[&str] = &[
    "tensor",
    "hardware",
    "offload",
    "vendors",
    "plan",
    "graph",
    "onnx",
    "passes",
    "kernel",
    "library",
    "codegen",
    "compile",
    "tune",
    "generate",
    "tilewright",
];

fn hash_tree(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if !path.is_dir() {
        return fs::read(path).map(|contents| (path, contents).hash(hasher));
    }
    let mut children = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    children.sort();
    children.iter().try_for_each(|child| hash_tree(child, hasher))
}

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    // A packaged crate has no siblings, and there the version tells the sources apart.
    for source in CRATES.iter().map(|name| Path::new("..").join(name).join("src")).filter(|source| source.exists()) {
        println!("cargo::rerun-if-changed={}", source.display());
        hash_tree(&source, &mut hasher)?;
    }
    println!("cargo::rustc-env=TILEWRIGHT_BUILD_ID={}+{:016x}", env!("CARGO_PKG_VERSION"), hasher.finish());
    Ok(())
}
