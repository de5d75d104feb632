"""Join cases into one model with independent parts, for drivers whose compiler is slow to start."""

from __future__ import annotations

import argparse
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import onnx
from onnx import compose, helper

from runner import Result, verify

SIDES = ("input", "output")


def kind(folder: Path) -> object:
    """What must be equal among joined cases. One that cannot be joined is of a kind of its own."""
    model = onnx.load(folder / "model.onnx")
    ports = [*model.graph.input, *model.graph.output]
    is_fixed = all(port.type.HasField("tensor_type") for port in ports) and not any(
        dim.dim_param for port in ports for dim in port.type.tensor_type.shape.dim
    )
    has_subgraphs = any(attribute.HasField("g") for node in model.graph.node for attribute in node.attribute)
    if not is_fixed or has_subgraphs or model.functions or (folder / "test_data_set_1").exists():
        return folder
    return (folder / "data.json").read_text(), *sorted((opset.domain, opset.version) for opset in model.opset_import)


def join(parts: list[Path], folder: Path) -> Path:
    data, graph = folder / "test_data_set_0", onnx.GraphProto(name="batch")
    data.mkdir(parents=True)
    models = [onnx.load(part / "model.onnx") for part in parts]
    for number, (part, model) in enumerate(zip(parts, models, strict=True)):
        own = compose.add_prefix_graph(model.graph, f"part{number}_")
        for side in SIDES:
            for position in range(len(getattr(own, side))):
                tensor = onnx.load_tensor(part / data.name / f"{side}_{position}.pb")
                tensor.ClearField("name")
                onnx.save_tensor(tensor, data / f"{side}_{len(getattr(graph, side)) + position}.pb")
        for field in (*SIDES, "node", "initializer"):
            getattr(graph, field).extend(getattr(own, field))
    version = max(model.ir_version for model in models)
    onnx.save(helper.make_model(graph, opset_imports=models[0].opset_import, ir_version=version), folder / "model.onnx")
    shutil.copy(parts[0] / "data.json", folder)
    return folder


def verify_in_batches(folders: list[Path], size: int, args: argparse.Namespace) -> Iterator[Result]:
    """Like `verify`. The parts of a batch that does not pass are run one by one."""
    kinds = defaultdict[object, list[Path]](list)
    for folder in folders:
        kinds[kind(folder)].append(folder)
    groups = [same[start : start + size] for same in kinds.values() for start in range(0, len(same), size)]
    alone = [group[0] for group in groups if len(group) == 1]
    with tempfile.TemporaryDirectory() as scratch:
        batches = {join(group, Path(scratch, str(at))): group for at, group in enumerate(groups) if len(group) > 1}
        for result in verify(list(batches), args):
            parts = batches[result.folder]
            if result.verdict == "pass":
                yield from (Result(part, "pass", "") for part in parts)
            else:
                print(f"the batch of {parts[0].name} is taken apart: {result.verdict}: {result.detail}", flush=True)
                alone += parts
    yield from verify(alone, args)
