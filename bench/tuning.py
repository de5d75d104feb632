"""Compare what `--tune` picks for a model's largest problems with a sweep of all their configurations.

Every configuration is timed within the whole model, by `tilewright profile`. The quickest few are then timed again
beside the tuner's pick, so that no lucky timing counts as the best. Options after `--` go to every build.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tables import table

FINALISTS = 3
MOST_BEHIND = 1.03
MOST_SLOWED = 1.02

Picks = dict[str, str]
"""A configuration for each of some problems."""


@dataclass
class Timing:
    problems: dict[str, float]
    picks: Picks
    whole: float


@dataclass
class Model:
    args: argparse.Namespace
    file: Path
    folder: Path

    def call(self, *words: object) -> str:
        command = [self.args.binary, *map(str, words), "-q"]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout

    def options(self, name: str) -> list[object]:
        return ["--target", self.args.target, "--records", self.folder / f"{name}.txt", *self.args.options]

    def candidates(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for line in self.call("inspect", self.file, "--emit", "choices", *self.options("none")).splitlines():
            if line:
                problem, configuration, _ = line.split(" | ")
                found[problem].append(configuration)
        return found

    def build(self, name: str, picks: Picks, *options: object) -> Path:
        lines = (f"{self.args.arch} | {problem} | {pick} | 0 |\n" for problem, pick in picks.items())
        (self.folder / f"{name}.txt").write_text("".join(lines))
        engine = self.folder / f"{name}.engine"
        self.call("build", self.file, "-o", engine, "--arch", self.args.arch, *self.options(name), *options)
        return engine

    def time(self, engine: Path) -> Timing:
        report = json.loads(self.call("profile", engine, "--json", "--iterations", self.args.iterations))
        timing = Timing(defaultdict(float), {}, 0.0)
        for launch in report["launches"]:
            problem, _, timing.picks[problem] = launch["title"].rpartition(" ")
            timing.problems[problem] += launch["median_us"]
            timing.whole += launch["median_us"]
        return timing

    def whole_ms(self, engine: Path) -> float:
        return float(json.loads(self.call("bench", engine, "--json", "--iterations", self.args.iterations))["median_ms"])

    def sweep(self, candidates: dict[str, list[str]]) -> dict[str, list[str]]:
        """Each problem's configurations, the quickest first. An engine tries one for every problem at once."""
        times: dict[str, dict[str, list[float]]] = {problem: defaultdict(list) for problem in candidates}

        def build(number: int) -> Path:
            return self.build(f"sweep{number}", {key: names[number % len(names)] for key, names in candidates.items()})

        count = max(map(len, candidates.values()))
        for first in range(0, count, self.args.jobs):
            with ThreadPoolExecutor() as pool:
                engines = list(pool.map(build, range(first, min(first + self.args.jobs, count))))
            for engine in engines:
                timing = self.time(engine)
                engine.unlink()
                for problem, known in times.items():
                    known[timing.picks[problem]].append(timing.problems[problem])
        return {problem: sorted(known, key=lambda name: min(known[name])) for problem, known in times.items()}


def study(model: Model) -> tuple[list[dict[str, str]], dict[str, str], bool]:
    """A row for each problem, one for the whole model, and whether all are within their limits."""
    args, candidates = model.args, model.candidates()
    untuned, tuned = model.build("untuned", {}), model.build("tuned", {}, "--tune", args.seconds)
    shares = model.time(untuned).problems
    problems = sorted(candidates, key=lambda problem: -shares[problem])[: args.problems]
    ranked = model.sweep({problem: candidates[problem] for problem in problems})
    finalists = [
        model.build(f"final{place}", {problem: names[place % len(names)] for problem, names in ranked.items()})
        for place in range(FINALISTS)
    ]
    rounds = [[model.time(engine) for engine in [tuned, untuned, *finalists]] for _ in range(args.rounds)]
    rows, is_within = [], True
    for problem in problems:
        times = defaultdict(list)
        for timing in (timing for timings in rounds for timing in timings):
            times[timing.picks[problem]].append(timing.problems[problem])
        # Other work on the machine only ever adds time.
        least = {name: statistics.mean(sorted(each)[: max(1, len(each) // 2)]) for name, each in times.items()}
        best = min(least, key=least.__getitem__)
        picked, estimated = (timing.picks[problem] for timing in rounds[0][:2])
        is_within &= least[picked] <= MOST_BEHIND * least[best]
        rows.append(
            {
                "problem": problem,
                "configurations": str(len(candidates[problem])),
                "best": best,
                "tuned": picked,
                "untuned / best": f"{least[estimated] / least[best]:.3f}",
                "tuned / best": f"{least[picked] / least[best]:.3f}",
            }
        )
    ratio = statistics.median(model.whole_ms(tuned) / model.whole_ms(untuned) for _ in range(args.rounds))
    return rows, {"model": model.file.parent.name, "tuned / untuned": f"{ratio:.3f}"}, is_within and ratio <= MOST_SLOWED


def cpu_arch() -> str:
    flags = Path("/proc/cpuinfo").read_text().split()
    return "avx512" if "avx512vl" in flags else "avx2" if "avx2" in flags else "neon"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL", help="an ONNX file")
    parser.add_argument("--binary", default="target/release/tilewright")
    parser.add_argument("--target", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--arch", help="by default the best of this machine's CPU, or sm_90")
    parser.add_argument("--seconds", type=int, default=60, help="the tuner's budget for each model")
    parser.add_argument("--problems", type=int, default=5, help="for each model")
    parser.add_argument("--iterations", type=int, default=10, help="runs in each timing")
    parser.add_argument("--rounds", type=int, default=8, help="timings of each finalist")
    parser.add_argument("--jobs", type=int, default=1, help="engines that are built at once")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args = parser.parse_args(sys.argv[1:split])
    args.options = sys.argv[split + 1 :]
    args.arch = args.arch or ("sm_90" if args.target == "cuda" else cpu_arch())
    results = []
    for file in args.models:
        with tempfile.TemporaryDirectory() as folder:
            results.append(study(Model(args, file, Path(folder))))
    print(table([row for rows, _, _ in results for row in rows]), end="\n\n")
    print(table([whole for _, whole, _ in results]))
    sys.exit(0 if all(is_within for _, _, is_within in results) else 1)


if __name__ == "__main__":
    main()
