#!/bin/sh
# The primitives on queues, and their sorts of segments. Needs the drivers of drivers.sh in the environment.
set -eu
cd "$(dirname "$0")/.."

# One process cannot load both PoCL and lavapipe, which each bring LLVM.
for tests in "on_opencl of_opencl" "on_webgpu of_webgpu primitives::width_32::segment_sorts"; do
    cargo test --locked --features simulator,hip,opencl,webgpu --test api -- --ignored $tests
done
