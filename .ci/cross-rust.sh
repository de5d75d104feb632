# Source this from the repository's root, with a Rust target in `target`. It defines `cross_cargo COMMAND`. conda-forge has
# other targets' standard libraries only for Rust 1.94, which is also the oldest that must work.
rust=${TILEWRIGHT_CROSS_RUST:-$PWD/target/cross-rust}
[ -d "$rust/lib/rustlib" ] || micromamba create -q -y -p "$rust" -c conda-forge --no-deps rust=1.94.0 \
    rust-std-x86_64-unknown-linux-gnu=1.94.0 rust-std-aarch64-unknown-linux-gnu=1.94.0 rust-std-aarch64-apple-darwin=1.94.0

cross_cargo() {
    RUSTC=$rust/bin/rustc "$rust/bin/cargo" "$@" --locked --target "$target" --target-dir target/cross
}
