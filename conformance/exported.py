"""Export models, run them without Tilewright, and compare their outputs with the stored ones.

Each folder is laid out as for `tilewright verify`, and its tolerances are the same.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

ROOT = Path(__file__).resolve().parent.parent
WAYS = ["native", "aarch64", "cortex-a53", "node", "chromium", "webgpu"]
ON_ARM = {"aarch64": ("neondot", "max"), "cortex-a53": ("neon", "cortex-a53")}


class Refused(Exception):
    """`export` said that it cannot."""


def call(*words: str | Path) -> None:
    finished = subprocess.run(words, capture_output=True, text=True, check=False)
    if finished.returncode:
        raise RuntimeError(f"{Path(words[0]).name} ended with {finished.returncode}: {finished.stderr[-2000:]}")


def tensors(folder: Path, role: str) -> list[Any]:
    count = len(list(folder.glob(f"{role}_*.pb")))
    return [numpy_helper.to_array(onnx.load_tensor(folder / f"{role}_{at}.pb")) for at in range(count)]


@dataclass
class Case:
    source: Path
    work: Path
    binary: Path

    def export(self, arch: str | None) -> Path:
        folder = self.work / f"for {arch}"
        if not folder.exists():
            command = [self.binary, "export", "-q", self.source / "model.onnx", "-o", folder]
            finished = subprocess.run(
                [*map(str, command), *(["--arch", arch] if arch else [])], capture_output=True, text=True
            )
            if finished.returncode:
                is_refusal = finished.returncode == 1 and "bug in Tilewright" not in finished.stderr
                raise (Refused if is_refusal else RuntimeError)(finished.stderr.strip())
        return folder

    def lay_out(self, way: str) -> list[tuple[Path, list[int]]]:
        """For each data set, a folder of the inputs as exported.c reads them, and every tensor's number of axes."""
        laid = []
        for data in sorted(self.source.glob("test_data_set_*")):
            folder, inputs = self.work / way / data.name, tensors(data, "input")
            folder.mkdir(parents=True)
            for at, x in enumerate(inputs):
                (folder / f"input_{at}").write_bytes(np.array(x.shape, np.int64).tobytes() + x.tobytes())
            laid.append((folder, [x.ndim for x in inputs + tensors(data, "output")]))
        return laid

    def run_library(self, way: str) -> None:
        arch, cpu = ON_ARM.get(way, (None, None))
        folder, compiler = self.export(arch), "aarch64-linux-gnu-gcc" if arch else "cc"
        source, flags = ROOT / "conformance/exported.c", ["-static"] if arch else []
        call(
            compiler,
            "-Wall",
            "-Wextra",
            "-Werror",
            *flags,
            "-I",
            folder,
            source,
            folder / "libmodel.a",
            "-o",
            folder / "run",
        )
        for data, axes in self.lay_out(way):
            call(*(["qemu-aarch64", "-cpu", cpu] if cpu else []), folder / "run", data, *map(str, axes))

    def job(self, way: str) -> dict[str, Any]:
        """For web/exported.js."""
        folder = self.export("wasm32")
        if way == "webgpu" and not (folder / "model.webgpu.wasm").exists():
            raise Refused("WebGPU is left out")
        return {"module": str(folder), "data": [str(data) for data, _ in self.lay_out(way)]}

    def compare(self, way: str) -> None:
        given = self.source / "data.json"
        tolerances = json.loads(given.read_text()) if given.exists() else {}
        for data in sorted(self.source.glob("test_data_set_*")):
            folder = self.work / way / data.name
            if (folder / "error").exists():
                raise RuntimeError((folder / "error").read_text())
            for at, wanted in enumerate(tensors(data, "output")):
                written = (folder / f"output_{at}").read_bytes()
                assert tuple(np.frombuffer(written, np.int64, wanted.ndim)) == wanted.shape, f"output {at}'s shape"
                got = np.frombuffer(written, wanted.dtype, wanted.size, 8 * wanted.ndim).reshape(wanted.shape)
                if wanted.dtype.kind in "biu":
                    np.testing.assert_array_equal(got, wanted)
                    continue
                rtol = max(tolerances.get("rtol", 1e-3), 2**-6 * (wanted.dtype.name == "bfloat16"))
                got, wanted = got.astype(np.float64), wanted.astype(np.float64)
                sizes = np.abs(wanted[np.isfinite(wanted) & (wanted != 0)])
                np.testing.assert_allclose(
                    got, wanted, rtol, tolerances.get("atol", rtol * np.median(sizes) if sizes.size else 0)
                )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS, help="chromium is without WebGPU")
    parser.add_argument("--may-refuse", action="store_true", help="count a model that `export` refuses, and go on")
    parser.add_argument("--binary", type=Path, default=ROOT / "target/debug/tilewright")
    args, verdicts = parser.parse_args(), Counter[str]()

    def attempt(case: Case, way: str, step: Any) -> Any:
        try:
            return step(way) or True
        except (Refused, RuntimeError, AssertionError) as error:
            verdict = "refused" if isinstance(error, Refused) and args.may_refuse else "failed"
            verdicts[verdict] += 1
            print(f"{case.source.name}, {way}: {verdict}: {str(error).strip()}", flush=True)
            return None

    with tempfile.TemporaryDirectory() as work:
        cases = [Case(folder, Path(work, str(number)), args.binary) for number, folder in enumerate(args.folders)]
        for way in args.ways:
            is_web = way not in ["native", *ON_ARM]
            ready = [
                (case, job) for case in cases if (job := attempt(case, way, case.job if is_web else case.run_library))
            ]
            if is_web:
                Path(work, "jobs.json").write_text(json.dumps([job for _, job in ready]))
                call("node", ROOT / "web/exported.js", way, Path(work, "jobs.json"))
            verdicts["right"] += sum(bool(attempt(case, way, case.compare)) for case, _ in ready)
    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()))
    return 1 if verdicts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
