//! `generate`, on the tiny decoder that `bench/llama.py` writes.

use crate::sandbox::{Finished, Sandbox};

fn generate(sandbox: &Sandbox, options: &str) -> Finished {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/decoder");
    sandbox.run_on(&format!("generate --chunk 1 --no-variants --batch 2 {options}"), &[folder.into()])
}

#[test]
fn streams_what_it_reports_and_repeats_a_seed() {
    let sandbox = Sandbox::new();
    let drawn = |more: &str| generate(&sandbox, &format!("--max-tokens 24 --ignore-end --temperature 1 {more}"));
    let both = drawn("--prompt hi --prompt hi --seed 4 --json").prints(&[]).json();
    assert_eq!(both[0]["prompt_tokens"].as_array().unwrap().len(), "USER: hi?\n> ".len());
    assert_ne!(both[0]["tokens"], both[1]["tokens"]);
    assert_eq!(drawn("--prompt hi --seed 5 --json").json()[0]["tokens"], both[1]["tokens"]);

    let Finished(streamed) = drawn("--prompt hi --prompt hi --seed 4");
    let printable = |text: &str| text.chars().filter(|letter| !letter.is_control()).collect::<String>();
    let texts = [0, 1].map(|at| printable(both[at]["text"].as_str().unwrap()));
    assert_eq!(String::from_utf8(streamed.stdout).unwrap().replace(['\n', '\t'], ""), texts.concat());
    assert_eq!(String::from_utf8(streamed.stderr).unwrap().matches("24 new (token limit)").count(), 2);
    generate(&sandbox, "--prompt hi --cache-tokens 16").fails(&["the cache is full", "--cache-tokens"]);
}

#[test]
fn an_engine_with_damaged_weights_is_built_again() {
    let sandbox = Sandbox::new();
    generate(&sandbox, "--prompt hi --max-tokens 1").prints(&[]);
    let (entry, first_weight) = (sandbox.cached("engines").remove(0), 16 << 10);
    let intact = std::fs::read(&entry).unwrap();
    let mut damaged = intact.clone();
    damaged[first_weight] ^= 1;
    std::fs::write(&entry, damaged).unwrap();
    generate(&sandbox, "--prompt hi --max-tokens 1").prints(&[]);
    assert!(std::fs::read(&entry).unwrap() == intact);
}

#[test]
fn explains_bad_input() {
    let sandbox = Sandbox::new();
    generate(&sandbox, &format!("--raw --prompt {}", "a".repeat(70))).fails(&["70 tokens", "context of 64"]);
    generate(&sandbox, "--raw --prompt=").fails(&["the prompt has no tokens"]);
    generate(&sandbox, "--prompt a --context 65").fails(&["context is 64 tokens"]);
    generate(&sandbox, "--prompt a --tune 1").fails(&["does not take `--tune`"]);
    generate(&sandbox, "--prompt a --top-p 0").is_misuse(&["--top-p"]);
    sandbox.run("generate model.onnx --prompt a").fails(&["is not a folder"]);
    sandbox.run("generate . --prompt a").fails(&["tokenizer.json: it is missing"]);
    std::fs::write(sandbox.path("tokenizer.json"), "{").unwrap();
    sandbox.run("generate . --prompt a").fails(&["tokenizer.json: EOF"]);
}
