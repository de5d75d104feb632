"""A `tilewright bench --paced` process, which answers each line of JSON with one."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from turns import BURST_MS


@contextmanager
def launch(
    binary: Path, model: Path, data: Path | None, options: Sequence[str] = ()
) -> Iterator[subprocess.Popen[str]]:
    command = [str(binary), "bench", str(model), *(["--data", str(data)] if data else []), "--paced", "-q", *options]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process


class Paced:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        """Wait until the engine is loaded and warm."""
        self.process = process
        self.facts = self.answer()

    def answer(self) -> dict[str, Any]:
        assert self.process.stdout
        if line := self.process.stdout.readline():
            return dict(json.loads(line))
        raise subprocess.CalledProcessError(self.process.wait(), "tilewright bench")

    def ask(self, request: object) -> dict[str, Any]:
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return self.answer()

    def burst(self, milliseconds: int = BURST_MS) -> float:
        """Discard one run, then return the median milliseconds of those within that time, and of at least one."""
        return float(median(self.ask({"burst": milliseconds})["times_ms"]))

    def close(self) -> None:
        """Let the process end, without waiting for it."""
        assert self.process.stdin
        self.process.stdin.close()
