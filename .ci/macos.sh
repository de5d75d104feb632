#!/bin/sh
# Type-checks the workspace for macOS on Arm. Arguments go to `cargo check`. Needs micromamba.
set -eu
cd "$(dirname "$0")/.."

# conda-forge has this target's standard library only for Rust 1.94, which is also the oldest that must work.
rust=${TILEWRIGHT_CROSS_RUST:-$PWD/target/cross-rust} target=aarch64-apple-darwin
[ -d "$rust/lib/rustlib/$target" ] || micromamba create -q -y -p "$rust" -c conda-forge --no-deps \
    rust=1.94.0 "rust-std-$(uname -m)-unknown-linux-gnu=1.94.0" rust-std-$target=1.94.0

# Nothing is linked, so dependencies need not compile their C, which would take Apple's SDK.
export CC_aarch64_apple_darwin=true AR_aarch64_apple_darwin=true RUSTC="$rust/bin/rustc" RUSTFLAGS=-Dwarnings
"$rust/bin/cargo" check --locked --workspace --target $target --target-dir target/macos "$@"
