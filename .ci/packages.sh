#!/bin/sh
# The C header, ONNX Runtime's plugin, and each way to install but the wheel. Needs micromamba, the Python packages of
# requirements.txt in .venv or PYTHON, and apt or the tools that it would install.
set -eu
cd "$(dirname "$0")/.."
python=${PYTHON:-.venv/bin/python} networks=${NETWORKS:-target/networks} node_tests=${NODE_TESTS:-target/node-tests}

missing_packages() {
    # Debian 12's `cbindgen` is too old for Rust 2024.
    command -v cbindgen >/dev/null || echo cbindgen-web
    for tool in cmake:cmake make:make c++:g++ pkg-config:pkgconf dpkg-shlibdeps:dpkg-dev man:man-db git:git; do
        command -v "${tool%:*}" >/dev/null || echo "${tool#*:}"
    done
}
if [ -n "$(missing_packages)" ]; then
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $(missing_packages)
fi
[ -d target/onnxruntime/include ] ||
    micromamba create -q -y -p "$PWD/target/onnxruntime" -c conda-forge --no-deps 'onnxruntime-cpp=1.24.2=*cpu*'
"$python" conformance/networks.py "$networks"
"$python" conformance/node_tests.py --tests "$node_tests" --generate-only

# If they differ, the command at the top of cbindgen.toml writes the header again.
cbindgen -q -c crates/capi/cbindgen.toml crates/capi/src/lib.rs | diff -u crates/capi/include/tilewright.h -
ORT_HEADERS=$PWD/target/onnxruntime/include/onnxruntime/core/session \
    cargo test --locked --lib -- --ignored layouts_match_the_header
"$python" packaging/check.py "$networks/minilm"
"$python" conformance/provider.py target/debug/libtilewright_c.so "$networks"/* --node-tests "$node_tests" --sample 1
