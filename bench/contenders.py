"""Engines that stay loaded and run in short bursts on request."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Protocol

import numpy as np

from cases import Case
from paced import Paced, launch
from peers import Array, Infer
from turns import BURST_MS


class Contender(Protocol):
    def burst(self) -> float:
        """Discard one run, then return the median milliseconds of those within BURST_MS, and of at least one."""

    def outputs(self) -> list[Array]: ...


@dataclass
class Peer:
    infer: Infer
    case: Case

    def burst(self) -> float:
        self.infer(self.case.feed)
        times: list[float] = []
        while sum(times) < BURST_MS:
            started = time.perf_counter()
            self.infer(self.case.feed)
            times.append((time.perf_counter() - started) * 1e3)
        return median(times)

    def outputs(self) -> list[Array]:
        return self.infer(self.case.feed)


class Tilewright(Paced):
    @staticmethod
    @contextmanager
    def start(binary: Path, model: Path, case: Case, options: Sequence[str]) -> Iterator[Tilewright]:
        with launch(binary, model, case.data, options) as process:
            yield Tilewright(process)

    def outputs(self) -> list[Array]:
        with tempfile.TemporaryDirectory() as folder:
            return [np.load(path) for path in self.ask({"save": folder})["files"]]

    def limits(self) -> dict[str, float]:
        """Measure the machine's peak `gflops` and `gbytes_per_s`."""
        return self.ask("limits")
