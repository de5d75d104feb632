"""ONNX Runtime and OpenVINO, with fixed shapes and in float32 unless told otherwise.

As a program, `peers.py MODEL FOLDER THREADS` measures ONNX Runtime's load time and memory in a process that holds
nothing else. FOLDER has the inputs as input_K.npy and their shapes as shapes.json.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Makes OpenVINO's optional telemetry package unimportable, should it be installed.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

Array = NDArray[Any]
Infer = Callable[[dict[str, Array]], list[Array]]


class UnsupportedError(Exception):
    """A peer refuses the model."""


@dataclass
class FixedShapes:
    """A data set's sizes, by input name and by the name of a dynamic dimension."""

    inputs: dict[str, list[int]]
    symbols: dict[str, int]


def load_onnxruntime(model: Path, threads: int, fixed: FixedShapes) -> Infer:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    for symbol, size in fixed.symbols.items():
        options.add_free_dimension_override_by_name(symbol, size)
    try:
        session = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
    except Exception as error:  # Its errors have no narrower base.
        raise UnsupportedError(" ".join(str(error).split())) from error
    return lambda feed: session.run(None, feed)


def load_openvino(model: Path, threads: int, fixed: FixedShapes, precision: str = "f32") -> Infer:
    import openvino as ov

    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": precision,
        # These two otherwise stay at 8 bits whatever the hint says.
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        "KV_CACHE_PRECISION": "f32",
    }
    core = ov.Core()
    try:
        graph = core.read_model(model)
        graph.reshape(fixed.inputs)
        request = core.compile_model(graph, "CPU", config).create_infer_request()
    except RuntimeError as error:
        raise UnsupportedError(" ".join(str(error).split())) from error
    return lambda feed: list(request.infer(feed, share_inputs=True, share_outputs=True).to_tuple())


PEERS: dict[str, Callable[[Path, int, FixedShapes], Infer]] = {
    "onnxruntime": load_onnxruntime,
    "openvino": load_openvino,
}


def memory_mib(process: int, field: str = "VmHWM") -> float:
    """Return a process's peak resident memory, mapped files included, or another field of its status."""
    return int(Path(f"/proc/{process}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def measure_onnxruntime(model: Path, folder: Path, threads: int) -> dict[str, float]:
    importlib.import_module("onnxruntime")
    fixed = FixedShapes(**json.loads((folder / "shapes.json").read_text()))
    feed = {name: np.load(folder / f"input_{k}.npy") for k, name in enumerate(fixed.inputs)}
    python_mib = memory_mib(os.getpid(), "VmRSS")
    started = time.perf_counter()
    infer = load_onnxruntime(model, threads, fixed)
    loaded = time.perf_counter()
    infer(feed)
    first_run_ms = (time.perf_counter() - loaded) * 1e3
    for _ in range(3):
        infer(feed)
    return {
        "load_ms": (loaded - started) * 1e3,
        "first_run_ms": first_run_ms,
        "peak_mib": memory_mib(os.getpid()) - python_mib,
    }


if __name__ == "__main__":
    print(json.dumps(measure_onnxruntime(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))))
