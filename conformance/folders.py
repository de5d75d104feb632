"""Write a case in the layout that `tilewright verify` reads."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

DataSet = tuple[Sequence[Any], Sequence[Any]]


def serialize(value: Any, info: onnx.ValueInfoProto) -> bytes:
    """Encode a value as the message that its declared type calls for."""
    if info.type.HasField("sequence_type"):
        return bytes(numpy_helper.from_list(value, info.name).SerializeToString())
    if info.type.HasField("optional_type"):
        return bytes(numpy_helper.from_optional(value, info.name).SerializeToString())
    tensor = value if isinstance(value, onnx.TensorProto) else numpy_helper.from_array(np.asarray(value), info.name)
    return bytes(tensor.SerializeToString())


@contextmanager
def whole(folder: Path) -> Iterator[Path]:
    """Give a path to write instead of `folder`, which then appears whole or not at all."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
        pending = Path(temporary) / folder.name
        yield pending
        pending.rename(folder)


def write_case(folder: Path, model: onnx.ModelProto, data_sets: Iterable[DataSet], rtol: float, atol: float) -> None:
    folder.mkdir(parents=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    (folder / "data.json").write_text(json.dumps({"rtol": rtol, "atol": atol}) + "\n")
    for number, (inputs, outputs) in enumerate(data_sets):
        data = folder / f"test_data_set_{number}"
        data.mkdir()
        for stem, values, infos in (("input", inputs, model.graph.input), ("output", outputs, model.graph.output)):
            for position, (value, info) in enumerate(zip(values, infos, strict=True)):
                (data / f"{stem}_{position}.pb").write_bytes(serialize(value, info))
