//! `export` as a static library. `conformance/exported.py` runs more models, and `web/module.js` tests the JavaScript.

use crate::sandbox::Sandbox;
use std::process::Command;

#[test]
fn two_libraries_serve_one_program_and_refuse_bad_calls() {
    let sandbox = Sandbox::new();
    sandbox.run("export model.onnx -o out --name digits").prints(&["libdigits.a", "digits.h"]);
    sandbox.run("export lookup.onnx -o out --name lookup").prints(&[]);
    let run = |program: &str, arguments: &str| {
        let output =
            Command::new(program).args(arguments.split_whitespace()).current_dir(sandbox.path("")).output().unwrap();
        assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    run("cc", "-std=c11 -Wall -Wextra -pedantic -Werror -I out exported.c out/libdigits.a out/liblookup.a -o program");
    run(sandbox.path("program").to_str().unwrap(), "");
    let undefined = run("nm", "--undefined-only --format=just-symbols out/libdigits.a");
    let is_allowed =
        |symbol: &str| symbol.starts_with("digits_") || ["memcpy", "memset", "_GLOBAL_OFFSET_TABLE_"].contains(&symbol);
    assert!(undefined.lines().filter(|line| !line.is_empty() && !line.ends_with(':')).all(is_allowed), "{undefined}");
}

#[test]
fn what_cannot_be_exported_is_refused_and_writes_nothing() {
    let sandbox = Sandbox::new();
    let export = |options| sandbox.run(&format!("export add.onnx -o out {options}"));
    export("--cc absent").fails(&["absent", "--cc"]);
    sandbox.run("export add.onnx -o x.npy").fails(&["x.npy", "folder"]);
    sandbox.run("build add.onnx -o a.engine --arch wasm32").fails(&["tilewright export"]);
    let sequence =
        std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases/values/sequence_ports/model.onnx");
    sandbox.run_on("export -o out --dim parts.length=2", &[sequence]).fails(&["\"parts\" is not a tensor"]);
    for wrong in ["--name ../a", "--name 1a", "--target webgpu", "--no-webgpu"] {
        assert_eq!(export(wrong).0.status.code(), Some(2), "{wrong}");
    }
    assert!(!sandbox.path("out").exists());
}
