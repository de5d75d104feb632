"""The checks that take no timing, and so run side by side."""

from __future__ import annotations

import json
import math
import re
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from card.catalogue import Build, Case
from card.results import PEER_ERROR_FILE, REFERENCE_FILE, relative_error
from card.session import Command, Failure, Session

F32_LIMIT = 1e-4
# Times PyTorch's own error.
F16_LIMIT = 2
VENDOR_LIBRARY = re.compile(r"lib(cublas|cudnn)")


def check_answer(session: Session, build: Build, case: Case) -> None:
    """Check an engine's first run, which launches kernel by kernel, and a replay of its graph in another process."""
    subject = f"{build} at {case}" if build.dynamic else str(build)
    model: Command = [session.engine(build), "--data", case.data(session.work)]
    with tempfile.TemporaryDirectory(dir=session.work) as scratch:
        first, replayed = Path(scratch, "first"), Path(scratch, "replayed")
        loading = session.attempt([session.binary, "run", *model, "--output-dir", first], env={"LD_DEBUG": "files"})
        if loading.returncode != 0:
            raise Failure("\n".join(line for line in loading.stderr.splitlines() if not re.match(r"\s*\d+:\t", line)))
        session.run([session.binary, "bench", *model, "--paced"], stdin=json.dumps({"save": str(replayed)}))
        outputs = [np.load(folder / "output_0.npy") for folder in (first, replayed)]
    error = relative_error(outputs[1], np.load(case.folder(session.work) / REFERENCE_FILE))
    peer_error = json.loads((case.folder(session.work) / PEER_ERROR_FILE).read_text())
    limit = F16_LIMIT * peer_error if build.variant.endswith("f16") else F32_LIMIT
    faults = {
        "too large": error > limit,
        "PyTorch's own error sets no limit": not math.isfinite(limit),
        "two runs differ": outputs[0].tobytes() != outputs[1].tobytes(),
        "cuBLAS or cuDNN was loaded": VENDOR_LIBRARY.search(loading.stderr) is not None,
    }
    session.results.errors[subject] = error
    detail = "; ".join([f"error {error:.1e} of {limit:.1e}", *(fault for fault, found in faults.items() if found)])
    session.results.check(subject, not any(faults.values()), detail)


def run_tests(session: Session, binaries: list[Path]) -> None:
    passed = 0
    for binary in binaries:
        passed += sum(map(int, re.findall(r"(\d+) passed;", session.run([binary, "--ignored", "on_card"]))))
    session.results.check("tests", passed > 0, f"{passed} passed")


def sanitize(session: Session, build: Build, tool: str) -> None:
    run: Command = [session.binary, "run", session.engine(build), "--data", build.case.data(session.work)]
    session.run(["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--print-limit", "2", *run])
    session.results.check(f"{tool} of {build}", True)


def outer_sum(path: Path, side: int) -> Path:
    """Write a model that adds a column to a row."""
    shapes = {"column": [side, 1], "row": [1, side], "sum": [side, side]}
    *inputs, output = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shapes[name]) for name in shapes)
    graph = helper.make_graph([helper.make_node("Add", ["column", "row"], ["sum"])], "outer_sum", inputs, [output])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def check_refusals(session: Session) -> None:
    """Check that what the machine cannot do ends in status 1 and a message that names the cause."""
    small, huge = outer_sum(session.work / "small.onnx", 8), outer_sum(session.work / "huge.onnx", 1 << 19)
    engine = session.work / "small.engine"
    build: Command = [session.binary, "build", small, "-o"]
    other = "sm_80" if " sm_90 " in session.run([session.binary, "devices"]) else "sm_90"
    session.run([*build, engine.with_stem("cpu")])
    session.run([*build, engine.with_stem("other"), "--target", "cuda", "--arch", other])
    session.run([*build, engine, "--target", "cuda"])
    refusals: list[tuple[str, Command, dict[str, str], str]] = [
        ("no NVRTC", [small, "--precision", "bf16"], {"TILEWRIGHT_NVRTC": str(session.work / "absent")}, "NVRTC"),
        ("no card", [engine], {"CUDA_VISIBLE_DEVICES": ""}, "no CUDA-capable device"),
        ("a wrong device", [engine, "--device", "99"], {}, "no CUDA device 99"),
        ("another architecture", [engine.with_stem("other")], {}, f"built for {other}"),
        ("a CPU engine", [engine.with_stem("cpu")], {}, "built for the CPU"),
        ("too little memory", [huge], {}, "out of memory"),
    ]
    for subject, arguments, env, cause in refusals:
        done = session.attempt([session.binary, "bench", "-q", "--target", "cuda", *arguments], env=env)
        is_clear = done.returncode == 1 and cause in done.stderr and "help:" in done.stderr
        session.results.check(f"refusal of {subject}", is_clear, "" if is_clear else done.stderr.strip())
