"""The examples of docs/python.md, one after another."""

import re
import shutil
from pathlib import Path

import pytest

from samples import DECODER, DIGITS, ROOT


def test_the_examples_run(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    shutil.copytree(DIGITS, tmp_path, dirs_exist_ok=True)
    shutil.copytree(DECODER, tmp_path / "smollm2")
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/python.md").read_text(), re.DOTALL | re.MULTILINE)
    assert len(examples) >= 8
    exec("\n".join(examples), {"__name__": "examples"})


def test_the_readmes_example_runs(monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]) -> None:
    monkeypatch.chdir(ROOT)
    exec((ROOT / "README.md").read_text().split("```python\n")[1].split("```")[0], {})
    assert "dtype=float32" in capsys.readouterr().out
