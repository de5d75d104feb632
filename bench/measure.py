"""Measuring one model: speed beside the peers, and the cost of building and loading."""

from __future__ import annotations

import dataclasses
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np

import peers
from cases import Case
from contenders import Contender, Peer, Tilewright
from turns import PAUSE_S, one_round, paired_ratio

MIN_ROUNDS = 6
FIXED, DYNAMIC = "tilewright", "dynamic"


@dataclass
class Settings:
    binary: Path
    threads: int
    build_options: list[str]
    rounds: int
    seconds: int
    peers: list[str]
    dynamic: bool
    footprint: bool


@dataclass
class Result:
    # For each engine, the median milliseconds of each round.
    rounds: dict[str, list[float]]
    errors: dict[str, float]
    flops: float
    peak_gflops: list[float]
    peak_gbytes_per_s: list[float]
    build_s: float
    # For each engine measured in a process of its own: load_ms, first_run_ms and peak_mib.
    footprints: dict[str, dict[str, float]]

    def milliseconds(self, engine: str) -> float:
        return median(self.rounds[engine])

    def ratio(self, engine: str) -> float:
        """Return the engine's time over the fixed-shape Tilewright engine's: the median of the rounds' ratios."""
        return paired_ratio(self.rounds[engine], self.rounds[FIXED])

    def share_of_peak(self) -> float:
        pairs = zip(self.rounds[FIXED], self.peak_gflops, strict=True)
        return median(self.flops / (ms * 1e6) / peak for ms, peak in pairs)


def build(case: Case, settings: Settings, engine: Path, cache: Path) -> float:
    command = [str(settings.binary), "build", str(case.model), "-o", str(engine), f"--cache-dir={cache}", "-q"]
    started = time.perf_counter()
    subprocess.run(command + settings.build_options + case.shape_options(), check=True)
    return time.perf_counter() - started


def footprints(case: Case, settings: Settings, engine: Path, scratch: Path) -> dict[str, dict[str, float]]:
    with Tilewright.start(settings.binary, engine, case, [f"--threads={settings.threads}"]) as process:
        process.burst()
        ours = {
            "load_ms": process.facts["load_s"] * 1e3,
            "first_run_ms": process.facts["first_run_ms"],
            "peak_mib": peers.memory_mib(process.process.pid),
        }
    for position, array in enumerate(case.feed.values()):
        np.save(scratch / f"input_{position}.npy", array)
    (scratch / "shapes.json").write_text(json.dumps(dataclasses.asdict(case.fixed)))
    command = [sys.executable, peers.__file__, str(case.model), str(scratch), str(settings.threads)]
    return {FIXED: ours, "onnxruntime": json.loads(subprocess.check_output(command))}


def measure(case: Case, settings: Settings) -> Result:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        engine, cache = scratch / "model.engine", scratch / "cache"
        build_s = build(case, settings, engine, cache)
        costs = footprints(case, settings, engine, scratch) if settings.footprint else {}

        threads = f"--threads={settings.threads}"
        ours = stack.enter_context(Tilewright.start(settings.binary, engine, case, [threads]))
        contenders: dict[str, Contender] = {FIXED: ours}
        if settings.dynamic and case.dynamic:
            options = [threads, f"--cache-dir={cache}", *settings.build_options]
            contenders[DYNAMIC] = stack.enter_context(Tilewright.start(settings.binary, case.model, case, options))
        for name in settings.peers:
            try:
                contenders[name] = Peer(peers.PEERS[name](case.model, settings.threads, case.fixed), case)
            except peers.UnsupportedError as error:
                print(f"{name} cannot load {case.model}, and is left out: {error}", file=sys.stderr)
        for contender in contenders.values():
            contender.burst()

        turns = {name: contender.burst for name, contender in contenders.items()}
        rounds: dict[str, list[float]] = {name: [] for name in turns}
        limits = []
        deadline = time.perf_counter() + settings.seconds
        for number in range(settings.rounds):
            if number >= MIN_ROUNDS and time.perf_counter() > deadline:
                break
            for name, milliseconds in one_round(turns, number).items():
                rounds[name].append(milliseconds)
            time.sleep(PAUSE_S)
            limits.append(ours.limits())
        return Result(
            rounds=rounds,
            errors={name: case.error(contender.outputs()) for name, contender in contenders.items()},
            flops=ours.facts["flops"],
            peak_gflops=[limit["gflops"] for limit in limits],
            peak_gbytes_per_s=[limit["gbytes_per_s"] for limit in limits],
            build_s=build_s,
            footprints=costs,
        )
