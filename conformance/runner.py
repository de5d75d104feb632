"""Spread folders of cases over `tilewright verify` processes, each of which takes many."""

from __future__ import annotations

import argparse
import json
import os
import queue
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@dataclass
class Result:
    folder: Path
    verdict: str
    """One of pass, wrong, refused, failed and crash."""
    detail: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--binary", type=Path, default=ROOT / "target/debug/tilewright")
    parser.add_argument("--target", choices=["cpu", "cuda", "hip", "opencl", "webgpu"], default="cpu")
    parser.add_argument(
        "--simulate", metavar="ARCH", help="with a GPU's target, use the simulator (build with `--features simulator`)"
    )
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes at a time")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for one case")


def run_process(folders: list[Path], args: argparse.Namespace) -> Iterator[Result]:
    """Yield at least one result. Stop after a crash or a failure, which may have left a device unusable."""
    command = [str(args.binary), "verify", "--json", "--quiet", "--threads", "1", "--target", args.target]
    if args.simulate:
        command += ["--simulate", "--arch", args.simulate]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as errors,
        subprocess.Popen([*command, *map(str, folders)], stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        assert process.stdout
        for folder in folders:
            timer = threading.Timer(args.timeout, process.kill)
            timer.start()
            line = process.stdout.readline()
            late = timer.finished.is_set() or not timer.is_alive()
            timer.cancel()
            if not line.endswith(b"\n"):
                status = process.wait()
                errors.seek(0)
                cause = "no answer in time" if late else f"exit status {status}: {errors.read(600)}"
                yield Result(folder, "crash", " ".join(cause.split()))
                return
            answer = json.loads(line)
            yield Result(folder, answer["verdict"], " ".join(answer["detail"].split()))
            if answer["verdict"] == "failed":
                process.kill()
                return


def verify(folders: list[Path], args: argparse.Namespace) -> Iterator[Result]:
    """Yield a result for each folder, as they come."""
    if not os.access(args.binary, os.X_OK):
        raise SystemExit(f"{args.binary} is not a program; build it with `cargo build`, or give --binary")
    results: queue.SimpleQueue[Result] = queue.SimpleQueue()

    def work(share: list[Path]) -> None:
        while share:
            try:
                for result in run_process(list(share), args):
                    results.put(result)
                    share.pop(0)
            except (OSError, ValueError) as error:
                results.put(Result(share.pop(0), "crash", str(error)))

    for job in range(args.jobs):
        threading.Thread(target=work, args=(folders[job :: args.jobs],), daemon=True).start()
    for _ in folders:
        yield results.get()
