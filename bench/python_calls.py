"""Time what a call from Python adds to a run of a tiny model. It needs the package installed, `onnx` and `onnxruntime`.

The run itself is timed by `tilewright bench` on the same engine file. All sides take turns in short bursts.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from statistics import median

import numpy as np
import onnx.parser
import tilewright

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

MODEL = '<ir_version: 8, opset_import: ["": 17]> add (float[16] x, float[16] y) => (float[16] z) { z = Add(x, y) }'
CALLS = 5000


def microseconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - began) / CALLS * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    rounds = parser.parse_args().rounds
    model = onnx.parser.parse_model(MODEL).SerializeToString()
    feed = dict(zip("xy", np.random.default_rng(0).standard_normal((2, 16), np.float32), strict=True))
    engine, ours, theirs = (
        tilewright.compile(model),
        tilewright.InferenceSession(model),
        onnxruntime.InferenceSession(model),
    )
    calls: dict[str, Callable[[], list[object]]] = {
        "Engine.run": lambda: engine.run(feed),
        "InferenceSession.run": lambda: ours.run(None, feed),
        f"onnxruntime {onnxruntime.__version__}": lambda: theirs.run(None, feed),
    }
    for call in calls.values():
        np.testing.assert_array_equal(call()[0], feed["x"] + feed["y"])

    native: list[float] = []
    times: dict[str, list[float]] = {name: [] for name in calls}
    with tempfile.TemporaryDirectory() as folder:
        engine.save(f"{folder}/engine")
        bench = [sys.executable, "-m", "tilewright", "bench", f"{folder}/engine", "--json", f"--iterations={CALLS}"]
        for _ in range(rounds):
            native.append(json.loads(subprocess.check_output(bench))["median_ms"] * 1e3)
            for name, call in calls.items():
                times[name].append(microseconds(call))
    print("| Call | µs | More than the run itself |\n| --- | ---: | ---: |")
    print(f"| `tilewright bench` | {median(native):.2f} | |")
    for name, own in times.items():
        added = median(whole - run for whole, run in zip(own, native, strict=True))
        print(f"| `{name}` | {median(own):.2f} | {added:.2f} |")


if __name__ == "__main__":
    main()
