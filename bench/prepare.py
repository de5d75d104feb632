"""What a benchmark needs before it starts: the models, the binary and the machine's name."""

from __future__ import annotations

import json
import platform
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def make_missing_models(zoo: Path, names: list[str], install: bool) -> None:
    missing = [name for name in names if not (zoo / name / "model.onnx").exists()]
    if missing and install:
        requirements = ["-r", "requirements.txt", "-r", "zoo/requirements.txt"]
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", *requirements], cwd=HERE, check=True)
    if missing:
        command = [sys.executable, "-m", "zoo", str(zoo.resolve()), *missing]
        subprocess.run(command, cwd=HERE, stdout=sys.stderr, check=True)


def build_binary() -> Path:
    command = ["cargo", "build", "--release", "--bin=tilewright", "--message-format=json-render-diagnostics"]
    messages = map(json.loads, subprocess.check_output(command, cwd=HERE).splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.machine())
