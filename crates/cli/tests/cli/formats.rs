//! Files as each format version wrote them. They are never made again: a new version adds a folder.

use crate::sandbox::{SEVEN, Sandbox};
use std::fs;

fn versions(sandbox: &Sandbox) -> Vec<String> {
    let names = sandbox.path("formats").read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    names.map(|name| format!("formats/{}", name.display())).collect()
}

#[test]
#[cfg(target_os = "linux")]
fn engines_of_every_version_run() {
    let (sandbox, arch) = (Sandbox::new(), if cfg!(target_arch = "x86_64") { "avx2" } else { "neon" });
    for version in versions(&sandbox) {
        sandbox.run_without_compiler(&format!("run {version}/{arch}.bin --input seven.npy")).prints(&[SEVEN]);
        sandbox.run(&format!("inspect {version}/sm_90.bin --checksums")).prints(&["sm_90", "All checksums match"]);
    }
}

#[test]
fn records_of_every_version_are_followed() {
    let sandbox = Sandbox::new();
    for version in versions(&sandbox) {
        let path = format!("{version}/records.txt");
        let records = fs::read_to_string(sandbox.path(&path)).unwrap();
        let fields: Vec<_> = records.lines().last().unwrap().split(" | ").collect();
        let show = format!("inspect model.onnx --emit plan --arch {} --records {path}", fields[0]);
        sandbox.run(&show).prints(&[&format!("{} {}", fields[1], fields[2])]);
    }
}

#[test]
fn the_present_version_has_its_files() {
    let sandbox = Sandbox::new();
    sandbox.run("build add.onnx -o a.engine").prints(&[]);
    let version = u64::from_le_bytes(fs::read(sandbox.path("a.engine")).unwrap()[8..16].try_into().unwrap());
    assert!(versions(&sandbox).contains(&format!("formats/{version}")));
}
