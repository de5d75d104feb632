#!/usr/bin/env python3
"""Check that the default schedule makes no model slower than the sequential or the greedy one does.

The three engines stay loaded and take turns. Options after `--` go to each. It needs no Python package.
"""

from __future__ import annotations

import argparse
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

import answers
from paced import Paced, launch
from tables import table
from turns import BURST_MS, paired_ratio, take_turns

RIVALS = ["sequential", "greedy"]
MOST_SLOWED = 1.02


def compare(folder: Path, args: argparse.Namespace, options: list[str]) -> tuple[float, dict[str, float]]:
    """Return the default's milliseconds, and its time as a multiple of each rival's."""
    names = ["search", *RIVALS]
    with ExitStack() as stack:
        model, data = folder / "model.onnx", folder / "test_data_set_0"
        launches = [launch(args.binary, model, data, [*options, f"--schedule={name}"]) for name in names]
        engines = [Paced(process) for process in [stack.enter_context(each) for each in launches]]
        expected = answers.outputs(engines[0])
        for name, engine in zip(RIVALS, engines[1:], strict=True):
            answers.require_same(f"the {name} schedule of {folder.name}", engine, expected)
        turns = {name: partial(engine.burst, args.burst) for name, engine in zip(names, engines, strict=True)}
        times = take_turns(turns, args.rounds, pause_s=0)
    own = times.pop("search")
    return median(own), {name: paired_ratio(own, each) for name, each in times.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="each with model.onnx and test_data_set_0")
    parser.add_argument("--binary", type=Path, default=Path("target/release/tilewright"))
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--burst", type=int, default=BURST_MS, help="in milliseconds")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args, rows, worst = parser.parse_args(sys.argv[1:split]), [], 0.0
    for folder in args.folders:
        milliseconds, ratios = compare(folder, args, sys.argv[split + 1 :])
        worst = max(worst, *ratios.values())
        cells = {f"default / {name}": f"{ratio:.3f}" for name, ratio in ratios.items()}
        rows.append({"model": folder.name, "default ms": f"{milliseconds:.3f}"} | cells)
        print(*rows[-1].values(), file=sys.stderr)
    print(table(rows))
    return 0 if worst <= MOST_SLOWED else 1


if __name__ == "__main__":
    sys.exit(main())
