#!/bin/sh
# Exported models, natively, under qemu, in Node and in Chromium. Needs the built command, the folders of
# conformance/networks.py, the cross compiler and qemu of .ci/run, and apt or the tools that it would install.
set -eu
cd "$(dirname "$0")/.."
python=${PYTHON:-.venv/bin/python} networks=${NETWORKS:-target/networks}

. .ci/browser.sh
install_browser clang-19 lld-19
node web/module.js
"$python" conformance/exported.py examples/digits
# The other ways would take these two some minutes.
"$python" conformance/exported.py "$networks/resnet18" "$networks/minilm" --ways native node
