"""Signals, the command, and what a process finds."""

import os
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

import pytest
import tilewright

from samples import DIGITS

MODEL = DIGITS / "model.onnx"
COMMAND = Path(sysconfig.get_path("scripts")) / "tilewright"


@pytest.mark.parametrize(("stage", "tune"), [("importing", None), ("compiling", None), ("tuning", 3600)])
def test_ctrl_c_stops_a_build(tmp_path: Path, stage: str, tune: int | None) -> None:
    seen: list[tuple[str, int, int]] = []

    def interrupt(*progress: Any) -> None:
        seen.append(progress)
        if progress[0] == stage and [own[0] for own in seen].count(stage) == 1:
            os.kill(os.getpid(), signal.SIGINT)

    (tmp_path / "out").mkdir()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    options: dict[str, Any] = {"cache_dir": tmp_path, "threads": 1, "tune": tune, "tune_only": tune and "kernels"}
    with pytest.raises(KeyboardInterrupt):
        tilewright.build(MODEL, tmp_path / "out/engine", progress=interrupt, **options)
    signal.signal(signal.SIGINT, previous)
    assert not any(done == total > 0 for _, done, total in seen)
    assert list((tmp_path / "out").iterdir()) == []


def test_an_exception_in_progress_stops_a_build(tmp_path: Path) -> None:
    with pytest.raises(ZeroDivisionError):
        tilewright.build(MODEL, tmp_path / "engine", progress=lambda *_: 1 / 0)
    assert list(tmp_path.iterdir()) == []


def test_the_command_has_its_statuses() -> None:
    def run(*arguments: object) -> subprocess.CompletedProcess[str]:
        return subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True)

    assert "[0, 7] = 0.9699" in run("run", MODEL, "--input", f"image={DIGITS / 'seven.npy'}").stdout
    assert run("--version").stdout.split() == ["tilewright", tilewright.__version__]
    assert [run("run", "absent.onnx").returncode, run("walk").returncode] == [1, 2]
    # It starts itself again to ask each driver.
    assert "\nopencl: needs no compiler" in run("devices").stdout


def test_the_command_does_not_import_numpy() -> None:
    subprocess.run(
        [sys.executable, "-c", "import sys, tilewright.__main__; assert 'numpy' not in sys.modules"], check=True
    )


def test_the_extras_nvrtc_is_found_without_any_variable(tmp_path: Path) -> None:
    arguments = [str(MODEL), "-o", "engine", "--target", "cuda", "--arch", "sm_90", "--cache-dir", "cache"]
    subprocess.run([COMMAND, "build", *arguments], cwd=tmp_path, env={"PATH": "/usr/bin"}, check=True)
    assert b"sm_90" in (tmp_path / "engine").read_bytes()


def test_the_stubs_match_the_module(tmp_path: Path) -> None:
    (tmp_path / "allowed").write_text("tilewright._native.__all__")
    subprocess.run(
        [sys.executable, "-m", "mypy.stubtest", "tilewright._native", "--allowlist=allowed"], cwd=tmp_path, check=True
    )
