#!/bin/sh
# Type-checks the workspace for macOS on Arm. Arguments go to `cargo check`. Needs micromamba.
set -eu
cd "$(dirname "$0")/.."

target=aarch64-apple-darwin
. .ci/cross-rust.sh
# Nothing is linked, so dependencies need not compile their C, which would take Apple's SDK.
export CC_aarch64_apple_darwin=true AR_aarch64_apple_darwin=true RUSTFLAGS=-Dwarnings
cross_cargo check --workspace "$@"
