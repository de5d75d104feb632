"""Run the examples of the README and of docs/.

A shell command runs in a folder where small models have the names that the pages use, unless a rule below says why it
cannot. A Rust example must stand in the program `manual`, which then runs in that folder.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MANUAL = ROOT / "crates/tilewright/examples/manual.rs"

# Pages whose examples need what another script installs. That script runs them.
ELSEWHERE = dict.fromkeys(["c.md", "hub.md", "installing.md", "migrating.md", "onnxruntime.md"], ".ci/packages.sh")
ELSEWHERE |= {"remote.md": ".ci/remote.sh", "python.md": ".ci/python.sh", "serving.md": ".ci/serve.sh"}
ELSEWHERE["sharding.md"] = ".ci/sharding.sh"

DATA, CASES = "crates/cli/tests/data", "crates/cli/tests/cases"
FILES = {
    "examples": "examples",
    "bench/problems": "bench/problems",
    "model": "examples/digits",
    "model.onnx": "examples/digits/model.onnx",
    "minilm.onnx": "examples/digits/model.onnx",
    "resnet50/model.onnx": "examples/digits/model.onnx",
    "cat.npy": "examples/digits/seven.npy",
    "image.npy": "examples/digits/seven.npy",
    "samples/0": "examples/digits/test_data_set_0",
    "samples/1": "examples/digits/test_data_set_1",
    "smollm2": f"{CASES}/decoder",
    "external": f"{CASES}/models/external_data",
}
FILES_OF_PAGES = {
    "refit.md": {
        "model.onnx": f"{DATA}/net.onnx",
        "finetuned.onnx": f"{DATA}/net_trained.onnx",
        "head.safetensors": f"{DATA}/net_half_0.safetensors",
    }
}

# Commands that are not run. The files that they name must exist, and a script must know their options.
NOT_RUN = {
    r"(pip|cargo|npm) install |curl |optimum-cli ": "installs or downloads",
    r"cargo (test|build)(?!.*&&)|\. \.ci/|python conformance/node_tests": "is a step of .ci/run",
    r"(cargo build && )?(python3? )?(bench|conformance|fuzz)/|cargo fuzz |nvcc ": "takes minutes",
    r"cargo run --release |node web/speed": "takes minutes",
}
# What makes the others quick.
SHORTER = {
    r"^cargo run -- ": "tilewright ",
    r"--tune \d+": "--tune 1",
    r"--m 256:4096:x2 --best 8": "--m 16:32:x2 --n 16 --k 16 --best 2",
    r"--m 128,1024 --n 768 --k 768": "--m 8,16 --n 16 --k 16",
    r"^(tilewright (bench|profile) \S+)(?!.*--iterations)": r"\1 --iterations 2",
    r"\b4096\b": "64",
    r"^(tilewright kernels .*?) *(#.*)?$": r"\1 --time 0",
}
NO_CARD = re.compile(r"error: .*(CUDA driver|NVIDIA driver|no CUDA device)")


def blocks(page: Path, language: str) -> list[str]:
    return re.findall(rf"^ *```{language}\n(.*?)^ *```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page: Path) -> Iterator[str]:
    for block in blocks(page, "sh"):
        yield from filter(None, map(str.strip, block.replace("\\\n", "").splitlines()))


def tokens(rust: str) -> str:
    """Without what `rustfmt` may change."""
    return re.sub(r",(?=[)\]}])", "", re.sub(r"\s", "", rust))


def missing_from_manual(page: Path) -> list[str]:
    manual = tokens(MANUAL.read_text())
    paragraphs = [paragraph for block in blocks(page, "rust") for paragraph in block.split("\n\n")]
    return [paragraph for paragraph in paragraphs if tokens(paragraph) not in manual]


def stale_words(command: str) -> list[str]:
    """The files of the repository that a command names in vain, and the options that its script lacks."""
    words = command.partition("#")[0].split()
    paths = [word for word in words if re.match(r"(?!bench/work/)(bench|conformance|crates|fuzz|\.ci)/", word)]
    stale = [path for path in paths if not (ROOT / path).exists()]
    if not stale and paths and re.fullmatch(r"(bench|conformance)/\w+(\.py)?", paths[0]):
        source = "".join(script.read_text() for script in (ROOT / paths[0]).parent.rglob("*.py"))
        options = [word for word in words[words.index(paths[0]) :] if re.fullmatch(r"--[a-z-]+", word)]
        stale += [option for option in options if f'"{option}"' not in source]
    return stale


def furnish(folder: Path, files: dict[str, str]) -> Path:
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if (ROOT / source).is_dir():
            shutil.copytree(ROOT / source, folder / name)
        else:
            shutil.copy(ROOT / source, folder / name)
    return folder


def run(command: str, folder: Path, binaries: Path) -> subprocess.CompletedProcess[str]:
    environment = os.environ | {"PATH": f"{binaries}{os.pathsep}{os.environ['PATH']}"}
    shell = ["bash", "-o", "pipefail", "-c", command]
    return subprocess.run(shell, cwd=folder, env=environment, capture_output=True, text=True, check=False)


def try_command(command: str, folder: Path, binaries: Path) -> tuple[str, str]:
    """What became of a command, and the fault if it failed."""
    for pattern, reason in NOT_RUN.items():
        if re.match(pattern, command):
            return ("failed", f"there is no {stale}") if (stale := stale_words(command)) else (f"not run: {reason}", "")
    for pattern, replacement in SHORTER.items():
        command = re.sub(pattern, replacement, command)
    finished = run(command, folder, binaries)
    if finished.returncode == 1 and NO_CARD.search(finished.stderr):
        if tuned := re.search(r" --tune \d+( --tune-only \w+)?", command):
            # The commands after it need its engine.
            run(command.replace(tuned[0], " --arch sm_90"), folder, binaries)
        return "ran until it needed a card", ""
    return ("ran", "") if finished.returncode == 0 else ("failed", finished.stderr)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, default=[ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))])
    parser.add_argument("--binaries", type=Path, default=ROOT / "target/debug", help="with tilewright and examples/")
    parser.add_argument("--card", action="store_true", help="also run the Rust example that needs one")
    args = parser.parse_args()
    binaries, verdicts = args.binaries.resolve(), Counter[str]()

    def report(verdict: str, subject: str, fault: str = "") -> None:
        verdicts[verdict] += 1
        if verdict != "ran":
            print(f"{verdict}: {subject}\n{fault}".rstrip(), flush=True)

    with tempfile.TemporaryDirectory() as temporary:
        for page in (page for page in args.pages if page.name not in ELSEWHERE):
            folder = furnish(Path(temporary, page.name), FILES | FILES_OF_PAGES.get(page.name, {}))
            for command in commands(page):
                verdict, fault = try_command(command, folder, binaries)
                report(verdict, f"{page.name}: {command}", fault)
            for paragraph in missing_from_manual(page):
                report("failed", f"{page.name} has Rust that {MANUAL.name} lacks", paragraph)
        manual = run("manual" + " --card" * args.card, furnish(Path(temporary, "rust"), FILES), binaries / "examples")
        report("failed" if manual.returncode else "ran", MANUAL.name, manual.stderr)
    print("; ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    return 1 if verdicts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
