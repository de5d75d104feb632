#!/usr/bin/env python3
"""Measure a lower precision's error on inputs that it has not seen, and its speed beside float32.

In bf16, OpenVINO's bf16 stands beside it, on a CPU that has it. It needs the packages of `bench/run` and of the zoo.
"""

from __future__ import annotations

import argparse
import dataclasses
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

from cases import Case
from contenders import Contender, Peer, Tilewright
from peers import Array, load_openvino
from prepare import HERE, build_binary, make_missing_models, positive, processor
from tables import table
from turns import paired_ratio, take_turns

MODELS = {"bf16": ["resnet50", "bert_base", "vit_base"]}
CALIBRATED_MODELS = ["resnet50", "bert_base", "detr_resnet50", "whisper_tiny_encoder"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name")
    parser.add_argument("--precision", choices=["auto", "int8", "int4", "bf16", "f16"], default="auto")
    parser.add_argument("--max-error", type=float, default=0.02)
    parser.add_argument("--samples", type=positive, default=32, help="to calibrate on, and as many to test with")
    parser.add_argument("--zoo", type=Path, default=HERE / "work/zoo")
    parser.add_argument("--work", type=Path, default=HERE / "work/precision", help="keeps samples and engines")
    parser.add_argument("--binary", type=Path, help="default: a release build of this repository")
    parser.add_argument("--threads", type=positive, default=2)
    parser.add_argument("--rounds", type=positive, default=12)
    parser.add_argument("--only", choices=["errors", "speed"], help="the speed alone takes the engines that are there")
    return parser.parse_args()


class Model:
    def __init__(self, args: argparse.Namespace, name: str) -> None:
        self.args, self.case = args, Case.read(args.zoo / name)
        self.folder: Path = args.work.resolve() / name
        self.options = [f"--threads={args.threads}"]
        if len(list(self.folder.glob("test/*.npz"))) != args.samples:
            make_missing_models(args.zoo, ["piper"] * name.startswith("whisper"), install=False)
            command = ["-m", "zoo.calibration", args.zoo.resolve(), name, self.folder, str(args.samples)]
            subprocess.run([sys.executable, *command], cwd=HERE, check=True)

    def engine(self, precision: str) -> Path:
        return self.folder / f"{precision}.engine"

    def build(self, precision: str) -> float:
        options = self.case.shape_options()
        options += [f"--calibrate={self.folder / 'calibration'}"] * (precision in ("auto", "int8"))
        options += [f"--max-error={self.args.max_error}"] * (precision == "auto")
        command = [self.args.binary, "build", self.case.model, "-o", self.engine(precision), f"--precision={precision}"]
        # The user's cache would shorten the build, and might hold tuning records.
        with tempfile.TemporaryDirectory() as cache:
            started = time.perf_counter()
            subprocess.run([*command, *options, *self.options, f"--cache-dir={cache}"], check=True)
            return time.perf_counter() - started

    def outputs(self, precision: str, sample: Path) -> list[Array]:
        folder = self.folder / "outputs"
        command = [self.args.binary, "run", self.engine(precision), "--input", sample, "--output-dir", folder]
        subprocess.run([*command, *self.options], check=True, stdout=subprocess.DEVNULL)
        return [np.load(folder / f"output_{k}.npy") for k in range(len(self.case.expected))]

    def errors(self, peers: dict[str, Peer]) -> dict[str, str]:
        self.build("f32")
        cells, errors = {"build s": f"{self.build(self.args.precision):.0f}"}, dict[str, list[float]]()
        for sample in sorted((self.folder / "test").iterdir()):
            case = dataclasses.replace(self.case, expected=self.outputs("f32", sample))
            answers = {f"{name} ": peer.infer(dict(np.load(sample))) for name, peer in peers.items()}
            for name, outputs in {"": self.outputs(self.args.precision, sample), **answers}.items():
                errors.setdefault(name, []).append(case.error(outputs))
        for name, own in errors.items():
            cells |= {f"{name}median error": f"{median(own):.1e}", f"{name}worst error": f"{max(own):.1e}"}
        return cells

    def speed(self, peers: dict[str, Peer]) -> dict[str, str]:
        with ExitStack() as stack:
            start = [
                Tilewright.start(self.args.binary, self.engine(precision), self.case, self.options)
                for precision in (self.args.precision, "f32")
            ]
            ours, plain = map(stack.enter_context, start)
            contenders: dict[str, Contender] = {"": ours, "f32": plain, **peers}
            rounds = take_turns({name: each.burst for name, each in contenders.items()}, self.args.rounds)
        own = rounds.pop("")
        ratios = {name: paired_ratio(times, own) for name, times in rounds.items()}
        return {"ms": f"{median(own):.1f}"} | {f"× {name}": f"{ratio:.2f}" for name, ratio in ratios.items()}

    def row(self) -> dict[str, str]:
        peers = {}
        if self.args.precision == "bf16" and "avx512_bf16" in Path("/proc/cpuinfo").read_text():
            infer = load_openvino(self.case.model, self.args.threads, self.case.fixed, precision="bf16")
            peers["openvino"] = Peer(infer, self.case)
        errors = self.errors(peers) if self.args.only != "speed" else {}
        return {"model": self.folder.name} | (self.speed(peers) if self.args.only != "errors" else {}) | errors


def main() -> None:
    args = parse_arguments()
    names = args.names or MODELS.get(args.precision, CALIBRATED_MODELS)
    make_missing_models(args.zoo, names, install=False)
    args.binary = args.binary.resolve() if args.binary else build_binary()
    rows = [Model(args, name).row() for name in names]
    print(f"{processor()}, {args.threads} threads, `--precision {args.precision}`.\n\n{table(rows)}")
    if args.only != "errors":
        print(f"\nSpeed over float32: geometric mean {geometric_mean(float(row['× f32']) for row in rows):.2f}.")


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.CalledProcessError) as failure:
        sys.exit(f"error: {failure}")
