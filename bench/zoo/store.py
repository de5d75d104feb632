"""Writing a model's folder."""

from __future__ import annotations

import json
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper

from zoo.export import MODEL_FILE, Array, Builder, Built, Feed, run, session


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                yield from all_nodes(attribute.g)


def relative_error(actual: Array, expected: Array) -> float:
    """Return the largest difference over the largest expected magnitude."""
    if actual.shape != expected.shape:
        return float("inf")
    if expected.size == 0:
        return 0.0
    difference = np.abs(actual.astype(np.float64) - expected).max()
    return float(difference / max(float(np.abs(expected).max()), 1e-30))


def write_data_sets(folder: Path, built: Built) -> list[dict[str, Any]]:
    """Write and verify the reference data; return a summary of each set."""
    plain = session(folder / MODEL_FILE)
    optimised = session(folder / MODEL_FILE, optimise=True)
    summaries = []
    for index, feed in enumerate(built.feeds):
        inputs = {i.name: feed[i.name] for i in plain.get_inputs()}
        outputs = run(plain, inputs)
        repeat, fused = run(plain, inputs), run(optimised, inputs)
        for name, value in outputs.items():
            if not np.isfinite(value).all():
                raise ValueError(f"output {name} of set {index} is not finite")
            if not np.array_equal(value, repeat[name]):
                raise ValueError(f"output {name} of set {index} is not repeatable")
        summary: dict[str, Any] = {
            "inputs": {name: list(value.shape) for name, value in inputs.items()},
            "outputs": {name: list(value.shape) for name, value in outputs.items()},
            "optimised_ort_error": max(relative_error(fused[name], value) for name, value in outputs.items()),
        }
        if built.torch_outputs:
            first = next(iter(outputs.values()))
            error = relative_error(built.torch_outputs[index], first)
            if error > 1e-3:
                raise ValueError(f"set {index} differs from PyTorch by {error:.1e}")
            summary["torch_error"] = error
        summaries.append(summary)
        target = folder / f"test_data_set_{index}"
        target.mkdir()
        for kind, tensors in (("input", inputs), ("output", outputs)):
            for position, (name, value) in enumerate(tensors.items()):
                tensor = numpy_helper.from_array(value, name)
                onnx.save_tensor(tensor, target / f"{kind}_{position}.pb")
    return summaries


def make(root: Path, name: str, builder: Builder) -> None:
    """Build ROOT/NAME unless it exists."""
    if (root / name).exists():
        print(f"{name}: already made", flush=True)
        return
    started = time.monotonic()
    folder = root / f".{name}.partial"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        torch.manual_seed(0)
        built = builder(folder)
        data_sets = write_data_sets(folder, built)
        model = onnx.load(folder / MODEL_FILE, load_external_data=False)
        operators = Counter(f"{node.domain or 'ai.onnx'}::{node.op_type}" for node in all_nodes(model.graph))
        info = {
            "source": built.source,
            "weights": built.weights,
            "exporter": built.exporter,
            "ir_version": model.ir_version,
            "opsets": {o.domain or "ai.onnx": o.version for o in model.opset_import},
            "model_bytes": sum(p.stat().st_size for p in folder.glob("model.*")),
            "operators": dict(sorted(operators.items())),
            "data_sets": data_sets,
        }
        (folder / "info.json").write_text(json.dumps(info, indent=1) + "\n")
        folder.rename(root / name)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    print(f"{name}: made in {time.monotonic() - started:.0f} s", flush=True)


def parent_model(folder: Path, name: str, builder: Builder) -> tuple[Path, list[Feed]]:
    """Return the path and feeds of another zoo model, making it if needed."""
    make(folder.parent, name, builder)
    parent = folder.parent / name
    feeds = []
    for data_set in sorted(parent.glob("test_data_set_*")):
        tensors = [onnx.load_tensor(p) for p in sorted(data_set.glob("input_*.pb"))]
        feeds.append({t.name: numpy_helper.to_array(t) for t in tensors})
    return parent / MODEL_FILE, feeds
