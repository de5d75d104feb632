#!/bin/sh
# The server, with the stock clients. They have an environment of their own, since they need an older protobuf.
set -eu
cd "$(dirname "$0")/.."
clients=${CLIENTS:-target/clients}
[ -d "$clients" ] || python3 -m venv "$clients"
"$clients/bin/pip" install -q --no-compile -c .ci/requirements.txt onnx pytest openai==3.76.1 'tritonclient[grpc,http]==2.75.0'

cargo build --locked --all-features --bin tilewright --example manual
TILEWRIGHT=$PWD/target/debug/tilewright "$clients/bin/python" -m pytest -q -p no:cacheprovider -W ignore::DeprecationWarning crates/serve/tests
