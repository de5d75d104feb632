"""Servers on loopback for the tests. The variable TILEWRIGHT names the command."""

from __future__ import annotations

import json
import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import onnx.parser

ROOT = Path(__file__).resolve().parents[3]
COMMAND = os.environ.get("TILEWRIGHT", str(ROOT / "target/debug/tilewright"))
DECODER = ROOT / "crates/cli/tests/cases/decoder"

MODELS = {
    "add": """(float[n, m] x, float[n, m] y) => (float[n, m] sum, float[n, m] ratio) {
        sum = Add(x, y)  ratio = Div(x, y) }""",
    "lookup": "(int64[n] ids) => (float[n] y) <float[4] table = {10, 11, 12, 13}> { y = Gather(table, ids) }",
    "across": "(float[n, 2] x) => (float[n, 2] y) { y = Softmax<axis = 0>(x) }",
    "running": "(float[n] x) => (float[n] y) <int64 axis = {0}> { y = CumSum(x, axis) }",
    "twice": "(string[n] text) => (string[n] y) { y = StringConcat(text, text) }",
    "square": "(float[n, n] x) => (float[n, n] y) { product = MatMul(x, x)  y = MatMul(product, x) }",
    "kinds": """(bool[n] a, int8[n] b, uint64[n] c, float16[n] d, double[n] e)
        => (bool[n] v, int8[n] w, uint64[n] x, float16[n] y, double[n] z) {
        v = Not(a)  w = Neg(b)  x = Identity(c)  y = Neg(d)  z = Neg(e) }""",
}


def model(folder: Path, name: str) -> str:
    """Writes it, and gives the argument that serves it."""
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> g {MODELS[name]}'), folder / f"{name}.onnx"
    )
    return f"{name}={folder}/{name}.onnx"


@dataclass
class Server:
    process: subprocess.Popen[str]
    http: str
    grpc: str
    log: Path
    environment: dict[str, str]

    def connect(self) -> HTTPConnection:
        return HTTPConnection(self.http, timeout=120)

    def ask(self, path: str, body: Any = None, **headers: str) -> tuple[int, Any]:
        """Posts bytes as they are, and anything else as JSON. Without a body it gets."""
        connection = self.connect()
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        connection.request(
            "POST" if body is not None else "GET", path, data, {k.replace("_", "-"): v for k, v in headers.items()}
        )
        reply = connection.getresponse()
        text = reply.read().decode()
        connection.close()
        return reply.status, json.loads(text) if reply.getheader("content-type") == "application/json" else text

    def metric(self, name: str, model: str) -> float:
        """The sum over any further labels."""
        return sum(
            map(float, re.findall(rf'^tilewright_{name}{{model="{model}".*}} (.*)', self.ask("/metrics")[1], re.M))
        )

    def await_pending(self, model: str, count: int) -> None:
        deadline = time.monotonic() + 120
        while self.metric("pending", model) != count:
            assert time.monotonic() < deadline
            time.sleep(0.01)


@contextmanager
def serving(folder: Path, *arguments: str, **variables: str) -> Iterator[Server]:
    command = [COMMAND, "serve", "--http=127.0.0.1:0", "--grpc=127.0.0.1:0", *arguments]
    log, environment = folder / "log", {"TILEWRIGHT_CACHE": str(folder.parent / "cache"), **os.environ, **variables}
    with (
        log.open("w") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True, env=environment) as process,
    ):
        try:
            assert process.stdout
            addresses = [process.stdout.readline().strip().partition("://")[2] for _ in range(2)]
            assert all(addresses), log.read_text()
            yield Server(process, addresses[0], addresses[1], log, environment)
        finally:
            process.kill()
    assert "panicked" not in log.read_text()


def tensor(name: str, datatype: str, shape: list[int], data: Any) -> dict[str, Any]:
    return {"name": name, "datatype": datatype, "shape": shape, "data": data}


def ids(*values: int) -> dict[str, Any]:
    """A request to the model `lookup`."""
    return {"inputs": [tensor("ids", "INT64", [len(values)], values)]}
