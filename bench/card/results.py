"""What a run of the script finds."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

# In a case's folder: PyTorch's f32 output, and the relative error of its f16 output.
REFERENCE_FILE = "reference.npy"
PEER_ERROR_FILE = "pytorch_f16_error.json"
TIMED_RUNS = 50


def relative_error(got: NDArray[Any], expected: NDArray[Any]) -> float:
    """Return |got - expected| / |expected|, which is infinite for a wrong shape or a NaN."""
    if got.shape != expected.shape:
        return math.inf
    wide = expected.astype(np.float64)
    # `np.linalg.norm` would wake the threads of BLAS.
    error = math.sqrt(np.square(got - wide).sum() / np.square(wide).sum())
    return error if math.isfinite(error) else math.inf


@dataclass
class Timed:
    milliseconds: float
    error: float


@dataclass
class Search:
    seconds: float
    states: int
    transitions: int
    measurements: int
    # The schedule that it kept, and the microseconds of each that it compared.
    kept: str
    runs: dict[str, float]


@dataclass
class Results:
    """Measurements by the name of a build or a case, and the verdict of every check."""

    machine: list[str] = field(default_factory=list)
    errors: dict[str, float] = field(default_factory=dict)
    ours: dict[str, Timed] = field(default_factory=dict)
    pytorch: dict[str, Timed] = field(default_factory=dict)
    build_seconds: dict[str, float] = field(default_factory=dict)
    searches: dict[str, Search] = field(default_factory=dict)
    verdicts: dict[str, bool] = field(default_factory=dict)
    began: float = field(default_factory=time.monotonic)

    def say(self, text: str) -> None:
        print(f"[{time.monotonic() - self.began:4.0f} s] {text}\n", end="")

    def check(self, subject: str, passed: bool, detail: str = "") -> None:
        self.verdicts[subject] = passed
        self.say(f"{'ok' if passed else 'FAILED'} {subject}{': ' if detail else ''}{detail}")
