"""The examples of docs/serving.md, on ports of the test's own."""

import json
import re
import shutil
from pathlib import Path

import pytest
from servers import DECODER, ROOT, serving

PAGE = (ROOT / "docs/serving.md").read_text()


def test_the_examples_run(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    shutil.copytree(ROOT / "examples/digits", tmp_path, dirs_exist_ok=True)
    shutil.copytree(DECODER, tmp_path / "smollm2")
    monkeypatch.chdir(tmp_path)
    [arguments], [script] = (
        re.findall("^tilewright serve (.*)", PAGE, re.M),
        re.findall("```python(.*?)```", PAGE, re.S),
    )
    with serving(tmp_path, *arguments.split(), "--no-variants") as server:
        exec(script.replace("127.0.0.1:8000", server.http), {})
        assert server.metric("requests_total", "digits") == server.metric("requests_total", "chat") == 1


def test_the_manifests_arguments_answer_its_probe(tmp_path: Path) -> None:
    [text], [probe] = re.findall("args: (.*)", PAGE), re.findall("path: (.*),", PAGE)
    text = text.replace("{{.Name}}", "digits").replace("/mnt/models", str(ROOT / "examples/digits"))
    own = [word for word in json.loads(text)[1:] if not word.startswith(("--http=", "--cache-dir="))]
    with serving(tmp_path, *own) as server:
        assert server.ask(probe)[0] == server.ask("/v2/models/digits")[0] == 200
