"""Running programs, and making each export and engine once, side by side."""

from __future__ import annotations

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path

from card.catalogue import SEARCHED, Build, Case, model_file
from card.results import PEER_ERROR_FILE, Results

Command = Sequence[str | Path]
QUOTED_CHARACTERS = 1500
TUNING_SECONDS = 60


class Failure(Exception):
    """One check cannot go on. The others do."""


@dataclass
class Session:
    binary: Path
    work: Path
    batches: list[int]
    # The most seconds that any one program gets, so that a kernel that hangs costs no more.
    patience: float
    build_options: list[str]
    search_seconds: float
    results: Results = field(default_factory=Results)
    made: dict[Hashable, Future[None]] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def attempt(
        self, command: Command, *, env: Mapping[str, str] | None = None, stdin: str = ""
    ) -> subprocess.CompletedProcess[str]:
        variables = {**os.environ, "TILEWRIGHT_CACHE": str(self.work / "cache"), **(env or {})}
        try:
            return subprocess.run(
                command, env=variables, input=stdin, capture_output=True, text=True, timeout=self.patience, check=False
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Failure(str(error)) from error

    def run(self, command: Command, *, env: Mapping[str, str] | None = None, stdin: str = "") -> str:
        """Return the standard output of a program that must succeed."""
        done = self.attempt(command, env=env, stdin=stdin)
        if done.returncode != 0:
            said = (done.stdout + done.stderr).strip()[-QUOTED_CHARACTERS:]
            raise Failure(f"{Path(command[0]).name} ended with status {done.returncode}: {said}")
        return done.stdout

    def once(self, key: Hashable, make: Callable[[], object]) -> None:
        """Call `make` unless a thread has done so for this key. Its outcome is that of every caller."""
        mine: Future[None] = Future()
        with self.lock:
            outcome = self.made.setdefault(key, mine)
        if outcome is mine:
            try:
                make()
                mine.set_result(None)
            except Exception as error:
                mine.set_exception(error)
        outcome.result()

    def model(self, name: str) -> Path:
        """Export a model with its cases, unless the work folder has them."""

        def export() -> None:
            if not all((Case(name, batch).folder(self.work) / PEER_ERROR_FILE).exists() for batch in self.batches):
                command: Command = [sys.executable, "-m", "card.export", self.work, name, *map(str, self.batches)]
                self.run(command, env={"OMP_NUM_THREADS": "2"})
                self.results.say(f"exported {name}")

        self.once(name, export)
        return model_file(self.work, name)

    def build_command(self, build: Build, engine: Path) -> Command:
        engine.parent.mkdir(parents=True, exist_ok=True)
        model = self.model(build.case.model)
        command: Command = [self.binary, "build", "-q", model, "-o", engine, *build.options(), *self.build_options]
        if build.schedule not in SEARCHED and not build.is_tuned:
            return command
        self.records(build).unlink(missing_ok=True)
        if build.is_tuned:
            return [*command, f"--tune={TUNING_SECONDS}", "--records", self.records(build)]
        seconds = self.search_seconds / (1 if build.is_compared() else 3)
        return [*command, f"--tune={seconds}", "--tune-only=schedule", "--records", self.records(build)]

    def records(self, build: Build) -> Path:
        return self.work / "engines" / f"{build}.records.txt"

    def engine(self, build: Build) -> Path:
        engine = self.work / "engines" / f"{build}.engine"
        self.once(build, lambda: self.run(self.build_command(build, engine)))
        return engine
