#!/usr/bin/env python3
"""Compare what `--tune` picks for a model's largest problems with a sweep of all their configurations.

Every configuration is timed within the whole model, in runs that alternate with the tuned engine's. The quickest few
are then timed again, so that no lucky timing counts as the best. Options after `--` go to every build.
It needs no Python package.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import answers
from paced import Paced, launch
from tables import table
from turns import paired_ratio, take_turns

FINALISTS = 4
MOST_BEHIND = 1.03
MOST_SLOWED = 1.02
BURST_MS = 20

Picks = dict[str, str]
"""A configuration for each of some problems."""


class Engine(Paced):
    """One that also times each problem, and notes its configuration."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        super().__init__(process)
        self.picks: Picks = {}

    def microseconds(self) -> dict[str, float]:
        """Run once, and return each problem's time."""
        times: dict[str, float] = defaultdict(float)
        for title, time in self.ask("launches")["launches"]:
            problem, _, self.picks[problem] = title.rpartition(" ")
            times[problem] += time
        return times

    def ratios(self, other: Engine, problems: list[str], pairs: int) -> dict[str, float]:
        """Return each problem's time as a multiple of the other engine's."""
        runs = [(self.microseconds(), other.microseconds()) for _ in range(pairs)]
        return {problem: median(own[problem] / others[problem] for own, others in runs) for problem in problems}


@dataclass
class Model:
    args: argparse.Namespace
    file: Path
    folder: Path

    def call(self, command: str, records: str, *words: object) -> str:
        options = ["--target", self.args.target, "--records", self.folder / f"{records}.txt", *self.args.options]
        line = [self.args.binary, command, self.file, "-q", *options, *words]
        return subprocess.run(list(map(str, line)), stdout=subprocess.PIPE, text=True, check=True).stdout

    def candidates(self) -> dict[str, list[str]]:
        """Return those whose estimates are near enough to the best, which comes first."""
        found, best = defaultdict(list), dict[str, float]()
        for line in filter(None, self.call("inspect", "tuned", "--emit", "choices").splitlines()):
            problem, configuration, cycles = line.split(" | ")
            if float(cycles) / self.args.within <= best.setdefault(problem, float(cycles)):
                found[problem].append(configuration)
        return found

    def build(self, name: str, records: str, *options: object) -> Path:
        (self.folder / f"{name}.txt").write_text(records)
        engine = self.folder / f"{name}.engine"
        self.call("build", name, "-o", engine, "--arch", self.args.arch, *options)
        return engine

    @contextmanager
    def load(self, engine: Path) -> Iterator[Engine]:
        with launch(self.args.binary, engine, None) as process:
            yield Engine(process)
        engine.unlink()

    def sweep(
        self, tuned: Engine, candidates: dict[str, list[str]], pairs: int, jobs: int
    ) -> dict[str, dict[str, float]]:
        """Return each configuration's time over the tuned one's. An engine tries one for every problem at once."""
        records = (self.folder / "tuned.txt").read_text()
        found: dict[str, dict[str, list[float]]] = {problem: defaultdict(list) for problem in candidates}

        expected = answers.outputs(tuned)
        turn, count = threading.Lock(), max(map(len, candidates.values()), default=0)

        def attempt(number: int) -> None:
            print(f"engine {number + 1} of {count}", file=sys.stderr)
            picks = {problem: names[number % len(names)] for problem, names in candidates.items()}
            lines = (f"{self.args.arch} | {problem} | {pick} | 0 |\n" for problem, pick in picks.items())
            with self.load(self.build(f"sweep{number}", records + "".join(lines))) as engine, turn:
                answers.require_same(f"the engine with {picks}", engine, expected)
                for problem, ratio in engine.ratios(tuned, list(candidates), pairs).items():
                    found[problem][engine.picks[problem]].append(ratio)

        with ThreadPoolExecutor(jobs) as pool:
            list(pool.map(attempt, range(count)))
        return {problem: {name: median(each) for name, each in known.items()} for problem, known in found.items()}


def study(model: Model) -> tuple[list[dict[str, str]], dict[str, str], bool]:
    """Return a row for each problem, one for the whole model, and whether all are within their limits."""
    args = model.args
    # The tuner starts from an empty cache, as a user's does.
    tuned_file = model.build("tuned", "", "--tune", args.seconds, "--cache-dir", model.folder / "cache")
    candidates = model.candidates()
    with model.load(tuned_file) as tuned:
        shares = Counter(tuned.microseconds())
        problems = [problem for problem, _ in shares.most_common() if problem in candidates][: args.problems]
        others = {key: [name for name in candidates[key] if name != tuned.picks[key]] for key in problems}
        others = {key: names for key, names in others.items() if names}
        swept = model.sweep(tuned, others, args.pairs, args.jobs)
        finalists = {problem: sorted(known, key=known.__getitem__)[:FINALISTS] for problem, known in swept.items()}
        finals = model.sweep(tuned, finalists, args.final_pairs, jobs=1)
        with model.load(model.build("untuned", "")) as untuned:
            answers.require_same("the tuned engine", tuned, answers.outputs(untuned))
            turns = {"tuned": partial(tuned.burst, BURST_MS), "untuned": partial(untuned.burst, BURST_MS)}
            times = take_turns(turns, args.final_pairs, pause_s=0)
    whole = paired_ratio(times["tuned"], times["untuned"])
    rows, is_within = [], whole <= MOST_SLOWED
    for problem, known in finals.items():
        known[tuned.picks[problem]] = 1.0
        best = min(known, key=known.__getitem__)
        is_within &= MOST_BEHIND * known[best] >= 1
        row = {"problem": problem, "configurations": str(len(candidates[problem])), "tuned": tuned.picks[problem]}
        rows.append(row | {"best": best, "tuned / best": f"{1 / known[best]:.3f}"})
    return rows, {"model": model.file.parent.name, "tuned / untuned": f"{whole:.3f}"}, is_within


def cpu_arch(binary: str) -> str:
    listing = subprocess.run([binary, "devices"], stdout=subprocess.PIPE, text=True, check=True).stdout
    return next(line.split()[0] for line in listing.splitlines() if "(default)" in line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL", help="an ONNX file")
    parser.add_argument("--binary", default="target/release/tilewright")
    parser.add_argument("--target", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--arch", help="by default the best of this machine's CPU, or sm_90")
    parser.add_argument("--seconds", type=int, default=60, help="the tuner's budget for each model")
    parser.add_argument("--problems", type=int, default=5, help="for each model")
    parser.add_argument("--pairs", type=int, default=5, help="of runs, for each configuration")
    parser.add_argument("--final-pairs", type=int, default=25, help="of runs, for each finalist and the whole")
    parser.add_argument("--jobs", type=int, default=1, help="engines built at once beside a timing; only for a GPU")
    parser.add_argument("--within", type=float, default=float("inf"), help="sweep only estimates within this factor")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args = parser.parse_args(sys.argv[1:split])
    args.options = sys.argv[split + 1 :]
    args.arch = args.arch or ("sm_90" if args.target == "cuda" else cpu_arch(args.binary))
    results = []
    for file in args.models:
        with tempfile.TemporaryDirectory() as folder:
            results.append(study(Model(args, file, Path(folder))))
        rows = results[-1][0]
        print(table(rows) if rows else f"No problem of {file} has a second configuration.", end="\n\n", flush=True)
    print(table([whole for _, whole, _ in results]))
    sys.exit(0 if all(is_within for _, _, is_within in results) else 1)


if __name__ == "__main__":
    main()
