"""The models and arrays that the tests share."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parent.parents[2]
DIGITS = ROOT / "examples/digits"
DECODER = ROOT / "crates/cli/tests/cases/decoder"

ADD = (
    "add (float[n, 4] x, float[4] y) => (float[n, 4] sum, float[n, 4] product) { sum = Add(x, y) product = Mul(x, y) }"
)
LOOKUP = """lookup (float[n, 4] x, int64[m] rows) => (float[m, 4] picked, int64[2, k] found) {
    picked = Gather(x, rows)
    found = NonZero(x)
}"""
SUM = "total (float[2, 3, 4] x, int64[1] axes) => (float[a, b] y) { y = ReduceSum<keepdims = 0>(x, axes) }"


def parse(graph: str) -> Any:
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 23, "com.example": 1]> {graph}')


def floats(*shape: int, seed: int = 0) -> NDArray[np.float32]:
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)
