"""Comparing two engines' answers. It needs no Python package."""

from __future__ import annotations

import ast
import math
import struct
import tempfile
from pathlib import Path

from paced import Paced

# Sums in another order move the outputs of a deep f16 network by up to about half of this.
MOST_DIFFERENT = 0.05
FLOATS = {"<f2": "e", "<f4": "f", "<f8": "d"}


def floats(path: Path) -> tuple[float, ...]:
    """Return the elements of a .npy file, or none unless they are floats."""
    data = path.read_bytes()
    start = data.index(b"\n", 10) + 1
    header = ast.literal_eval(data[10:start].decode())
    code = FLOATS.get(header["descr"])
    return struct.unpack_from(f"<{math.prod(header['shape'])}{code}", data, start) if code else ()


def outputs(engine: Paced) -> list[tuple[float, ...]]:
    with tempfile.TemporaryDirectory() as folder:
        return [floats(Path(path)) for path in engine.ask({"save": folder})["files"]]


def require_same(name: str, engine: Paced, expected: list[tuple[float, ...]]) -> None:
    for got, wanted in zip(outputs(engine), expected, strict=True):
        if not math.dist(got, wanted) <= MOST_DIFFERENT * math.hypot(*wanted):
            raise SystemExit(f"error: {name} gives another answer")
