#!/bin/sh
# `--remote` against servers on loopback, one of them for AArch64 under qemu. Needs micromamba, openssl, qemu-aarch64 and
# aarch64-linux-gnu-gcc.
set -eu
cd "$(dirname "$0")/.."

target=aarch64-unknown-linux-gnu
. .ci/cross-rust.sh
CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc CARGO_PROFILE_DEV_OPT_LEVEL=0 \
    cross_cargo build -p tilewright-remote --features grpc

TILEWRIGHT_ARM_REMOTE=$PWD/target/cross/$target/debug/tilewright-remote \
    cargo test --locked --all-features --test cli -- --include-ignored --test-threads 1 remote::
cargo test --locked --all-features -p tilewright-cli -p tilewright-remote --lib -- guards::
