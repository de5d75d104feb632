#!/bin/sh
# The page of `inspect --html` in Chromium, the types of all JavaScript, and the examples of the README and docs/.
# Needs TILEWRIGHT_NVRTC, TILEWRIGHT_ONEDNN and the drivers of drivers.sh in the environment.
set -eu
cd "$(dirname "$0")/.."

. .ci/browser.sh
install_browser graphviz
cargo build --locked --all-features --bin tilewright --example manual
web/node_modules/.bin/tsc -p web
node web/report.js
python3 conformance/examples.py
