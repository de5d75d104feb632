#!/usr/bin/env python3
"""Time the catalogue's kernels beside the vendors' libraries, and print Markdown.

It runs `tilewright kernels --libraries` on the lists in `problems/`, and needs no Python package.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from tables import table

HERE = Path(__file__).parent
OWN = "tilewright"
CLIFF = 0.5
DEFAULT_SECTIONS = {
    "cpu": ["large", "bert", "resnet50", "attention", "awkward", "every"],
    "cuda": ["gemm", "bert", "resnet50", "attention", "awkward", "every"],
}

Row = dict[str, Any]


@dataclass
class Contest:
    """One problem: the kernel that the estimate picks, the fastest that was tried, and each vendor's."""

    picked: Row
    best: Row
    vendors: dict[str, Row]

    @staticmethod
    def all_of(rows: list[Row]) -> Iterator[Contest]:
        for _, group in groupby(rows, key=lambda row: row["problem"]):
            timed = [row for row in group if row["status"] == "passed" and row["median_us"]]
            own = [row for row in timed if row["provider"] == OWN]
            if own:
                vendors = {row["provider"]: row for row in timed if row["provider"] != OWN}
                yield Contest(own[0], min(own, key=lambda row: row["relative_time"]), vendors)

    def speed(self, own: Row, vendor: str) -> float:
        """Return our speed over the vendor's, from times taken in the same turns."""
        return float(self.vendors[vendor]["relative_time"] / own["relative_time"])

    def cells(self, vendors: list[str], shows_best: bool) -> dict[str, str]:
        cells = {"problem": f"`{self.picked['problem']}`", "count": str(self.picked["count"])}
        cells |= {"µs": f"{self.picked['median_us']:.2f}", "GFLOP/s": f"{self.picked['gflops']:,.0f}"}
        cells["of peak"] = f"{self.picked['share_of_peak']:.0%}"
        if shows_best:
            cells |= {"best µs": f"{self.best['median_us']:.2f}", "best kernel": self.best["kernel"]}
        for vendor in vendors:
            row = self.vendors.get(vendor)
            cells[f"{vendor} µs"] = f"{row['median_us']:.2f}{'†' * bool(row['kernel'])}" if row else ""
            cells[f"× {vendor}"] = f"{self.speed(self.picked, vendor):.2f}" if row else ""
            if shows_best:
                cells[f"best × {vendor}"] = f"{self.speed(self.best, vendor):.2f}" if row else ""
        return cells


def summary(contests: list[Contest], vendor: str, own: Callable[[Contest], Row]) -> str:
    met = [contest for contest in contests if vendor in contest.vendors]
    speeds = [contest.speed(own(contest), vendor) for contest in met]
    theirs = [contest.vendors[vendor]["median_us"] * contest.picked["count"] for contest in met]
    total = sum(theirs) / sum(time / speed for time, speed in zip(theirs, speeds, strict=True))
    return (
        f"{geometric_mean(speeds):.2f} × {vendor} in geometric mean and {total:.2f} in total time, over {len(met)} "
        f"problems; the least is {min(speeds):.2f}, and {sum(speed < CLIFF for speed in speeds)} are below {CLIFF}"
    )


class Report:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.rows: list[Row] = []

    def run(self, problems: str, *arguments: str) -> list[Row]:
        command = [self.args.binary, "kernels", *arguments, "--problems", HERE / "problems" / f"{problems}.txt"]
        finished = subprocess.run([*command, "--target", self.args.target, "--json"], stdout=subprocess.PIPE)
        # A wrong kernel gives status 1 and a report. Anything else that fails has printed its cause.
        rows: list[Row] = json.loads(finished.stdout or sys.exit(1))["kernels"]
        self.rows += rows
        return rows

    def compare(self, title: str, problems: str, operations: list[str], *arguments: str, threads: int = 2) -> None:
        args = self.args
        options = ["--type", args.type, "--libraries", "--best", str(args.best), "--time", str(args.time)]
        options += ["--buffers", args.buffers, *(["--threads", str(threads)] if args.target == "cpu" else [])]
        rows = [row for operation in operations for row in self.run(problems, operation, *arguments, *options)]
        contests = list(Contest.all_of(rows))
        vendors = sorted({vendor for contest in contests for vendor in contest.vendors})
        print(f"## {title}\n")
        if contests:
            print(f"On {contests[0].picked['device']}, with {args.buffers} buffers.\n")
            print(table([contest.cells(vendors, args.best > 1) for contest in contests]), end="\n\n")
        if any(row["kernel"] for contest in contests for row in contest.vendors.values()):
            print("† With Tilewright's kernels for the part that the library declines.\n")
        for vendor in vendors:
            print(f"- As picked: {summary(contests, vendor, lambda contest: contest.picked)}.")
            if args.best > 1:
                print(f"- The best of {args.best}: {summary(contests, vendor, lambda contest: contest.best)}.")
        self.conclude(rows)

    def verify(self) -> None:
        print("## Every operation in every type\n")
        self.conclude(self.run("every", "--time", "0", "--best", str(self.args.best)))

    def conclude(self, rows: list[Row]) -> None:
        notes = Counter(
            f"{row['provider']}, {row['status']}" + (f": {row['reason']}" if row["status"] == "skipped" else "")
            for row in rows
        )
        for note, count in sorted(notes.items()):
            print(f"- {count} × {note}")
        for row in filter(is_failure, rows):
            print(f"- **{row['kernel'] or row['provider']} fails** `{row['problem']}`: {row['reason']}")
        print(flush=True)

    def section(self, name: str) -> None:
        if name == "every":
            self.verify()
        elif name == "resnet50":
            for batch in self.args.batches.split(","):
                self.compare(f"ResNet-50's convolutions at batch {batch}", name, ["conv2d"], "--batch", batch)
        elif name == "large":
            self.compare("Large products on one thread", name, ["gemm"], threads=1)
        elif name == "awkward":
            self.compare("Awkward shapes", name, ["gemm", "conv2d", "attention"])
        elif name == "attention":
            self.compare("Attention", name, ["attention"])
        else:
            self.compare({"gemm": "Matrix products", "bert": "BERT-base's products"}[name], name, ["gemm"])


def is_failure(row: Row) -> bool:
    return row["status"] in ("wrong", "error")


def main() -> int:
    known = sorted({name for names in DEFAULT_SECTIONS.values() for name in names})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(known)}; by default those that suit the target")
    parser.add_argument("--target", choices=list(DEFAULT_SECTIONS), default="cpu")
    parser.add_argument("--binary", type=Path, default=HERE.parent / "target/release/tilewright")
    parser.add_argument("--type", help="by default f32 on the CPU and f16 on a GPU")
    parser.add_argument("--batches", default="32,1", help="of ResNet-50")
    parser.add_argument("--best", type=int, default=1, help="also try so many kernels with the best estimates")
    parser.add_argument("--time", type=float, default=0.1, help="seconds for each kernel")
    parser.add_argument("--buffers", choices=["warm", "rotated"], default="warm")
    parser.add_argument("--json", type=Path, help="also write every row to this file")
    args = parser.parse_args()
    if unknown := set(args.sections) - set(known):
        parser.error(f"there is no section {min(unknown)!r}; choose from {', '.join(known)}")
    if not args.binary.is_file():
        parser.error(f"there is no {args.binary}; run `cargo build --release`, or give --binary")
    args.binary = args.binary.absolute()
    args.type = args.type or ("f32" if args.target == "cpu" else "f16")
    report = Report(args)
    for name in args.sections or DEFAULT_SECTIONS[args.target]:
        report.section(name)
        if args.json:
            args.json.write_text(json.dumps(report.rows))
    return int(any(is_failure(row) for row in report.rows if row["provider"] == OWN))


if __name__ == "__main__":
    sys.exit(main())
