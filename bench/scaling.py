"""Show how the time and memory of building and running grow with a graph's size. Needs numpy and onnx."""

from __future__ import annotations

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

KINDS = ["chain", "layers", "fan", "total", "live", "holes", "split", "shapes", "outputs", "branches"]


def write_model(kind: str, nodes: int, path: Path) -> None:
    # A child's peak memory starts from its parent's, so only a process of its own loads the large libraries.
    import large_graphs

    large_graphs.write(kind, nodes, path)


def measure(command: list[str | Path]) -> tuple[float, float]:
    """The CPU seconds of a command and its children, and the peak MiB of the largest of them."""
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def costs(binary: Path, kind: str, nodes: int, options: list[str]) -> list[float]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model, engine = folder / "model.onnx", folder / "model.engine"
        writer = multiprocessing.Process(target=write_model, args=(kind, nodes, model))
        writer.start()
        writer.join()
        if writer.exitcode != 0:
            sys.exit(f"failed: writing a {kind} graph of {nodes} nodes")
        build = measure([binary, "build", model, "-o", engine, "--cache-dir", folder / "cache", *options])
        run, _ = measure([binary, "run", engine, "--input", model.with_suffix(".npy"), "--threads", "1"])
        return [*build, run]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=KINDS, metavar="KIND", help=f"any of {', '.join(KINDS)}")
    parser.add_argument("--binary", type=Path, default=Path("target/release/tilewright"))
    parser.add_argument("--nodes", type=int, nargs=2, default=[10_000, 100_000])
    parser.add_argument("--fixed", action="store_true", help="fix the batch size, which is otherwise dynamic")
    args = parser.parse_args()
    if unknown := set(args.kinds) - set(KINDS):
        parser.error(f"there is no kind {min(unknown)!r}; choose from {', '.join(KINDS)}")
    options = ["--dim", "batch=2"] if args.fixed else []
    print(f"Each cell: {args.nodes[0]:,} nodes → {args.nodes[1]:,} nodes (their ratio)\n")
    print("| Graph | Build, CPU s | Build, peak MiB | Load and run, CPU s |\n| --- | --- | --- | --- |")
    for kind in args.kinds:
        small, large = (costs(args.binary, kind, nodes, options) for nodes in args.nodes)
        figures = zip(small, large, [2, 0, 3], strict=True)
        cells = [f"{a:.{digits}f} → {b:.{digits}f} ({b / a:.1f}×)" for a, b, digits in figures]
        print(f"| {' | '.join([kind, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
