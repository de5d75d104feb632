"""Batches, overload, keys, slow clients and shutting down."""

import json
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc
from servers import COMMAND, Server, ids, model, serving, tensor
from tritonclient.utils import InferenceServerException

LOOKUP = "/v2/models/lookup/infer"
# With it, requests wait until their batch is full.
WAITING = "--batch-delay=600"


def test_requests_are_joined_and_a_bad_one_fails_alone(tmp_path: Path) -> None:
    with (
        serving(tmp_path, model(tmp_path, "lookup"), WAITING, "--max-batch=6") as server,
        ThreadPoolExecutor(4) as pool,
    ):

        def ask(*requests: list[int]) -> list[object]:
            replies = pool.map(lambda own: server.ask(LOOKUP, ids(*own)), requests)
            return [reply["outputs"][0]["data"] if status == 200 else status for status, reply in replies]

        assert ask([0], [1, 2], [3], [2, 0]) == [[10], [11, 12], [13], [12, 10]]
        assert [server.metric(f"batch_rows_{part}", "lookup") for part in ("count", "sum")] == [1, 6]
        assert ask([0], [1, 2], [9], [2, 0]) == [[10], [11, 12], 400, [12, 10]]
        assert ask([1] * 7) == [[11] * 7]
        assert 'tilewright_requests_total{model="lookup",protocol="http",status="200"} 8' in server.ask("/metrics")[1]


def test_only_requests_of_one_shape_are_joined(tmp_path: Path) -> None:
    with serving(tmp_path, model(tmp_path, "add"), WAITING, "--max-batch=2") as server, ThreadPoolExecutor(6) as pool:

        def add(number: int) -> None:
            row = [number] * (1 + number % 3)
            request = {"inputs": [tensor(name, "FP32", [1, len(row)], row) for name in "xy"]}
            assert server.ask("/v2/models/add/infer", request)[1]["outputs"][0]["data"] == [2 * number] * len(row)

        list(pool.map(add, range(6)))
        assert server.metric("batch_rows_count", "add") == 3


def test_a_full_queue_refuses_only_its_own_new_requests(tmp_path: Path) -> None:
    arguments = [model(tmp_path, "lookup"), model(tmp_path, "running"), "--batch-delay=5", "--max-queue=2"]
    with serving(tmp_path, *arguments) as server, ThreadPoolExecutor(2) as pool:
        accepted = [pool.submit(server.ask, LOOKUP, ids(number)) for number in range(2)]
        server.await_pending("lookup", 2)
        assert server.ask(LOOKUP, ids(3))[0] == 429
        assert server.ask("/v2/models/running/infer", {"inputs": [tensor("x", "FP32", [1], [1])]})[0] == 200
        assert [own.result()[1]["outputs"][0]["data"] for own in accepted] == [[10], [11]]


def opened(address: str, data: bytes = b"") -> socket.socket:
    host, port = address.split(":")
    connection = socket.create_connection((host, int(port)), timeout=120)
    connection.sendall(data)
    return connection


def head(length: int) -> bytes:
    return f"POST {LOOKUP} HTTP/1.1\r\nHost: test\r\nContent-Length: {length}\r\n\r\n".encode()


def await_status(server: Server, status: int) -> None:
    deadline = time.monotonic() + 120
    while server.ask(LOOKUP, ids(1))[0] != status:
        assert time.monotonic() < deadline


def test_bodies_share_a_bounded_memory(tmp_path: Path) -> None:
    with serving(tmp_path, model(tmp_path, "lookup"), "--max-body=1K") as server:
        unfinished = [opened(server.http, head(1024) + b" " * 1023) for _ in range(16)]
        await_status(server, 503)
        assert server.ask("/v2/health/ready")[0] == 200
        for connection in unfinished:
            connection.close()
        await_status(server, 200)


def test_slow_clients_are_let_go(tmp_path: Path) -> None:
    with serving(tmp_path, model(tmp_path, "lookup"), "--client-timeout=1", "--max-connections=1") as server:
        silent = [opened(server.http, b"POST /v2"), opened(server.grpc)]
        assert opened(server.http, head(9) + b"{").makefile("rb").read().startswith(b"HTTP/1.1 408")
        assert all(len(connection.makefile("rb").read()) < 200 for connection in silent)
        rows = 4 << 20
        own = {"name": "ids", "datatype": "INT64", "shape": [rows], "parameters": {"binary_data_size": 8 * rows}}
        request = json.dumps({"inputs": [own], "parameters": {"binary_data_output": True}}).encode()
        deaf = server.connect()
        deaf.request("POST", LOOKUP, request + bytes(8 * rows), {"Inference-Header-Content-Length": str(len(request))})
        # It holds the only connection, until the server gives up writing to it.
        assert server.metric("batch_rows_sum", "lookup") == rows


def test_a_key_guards_all_but_health(tmp_path: Path) -> None:
    with serving(tmp_path, model(tmp_path, "lookup"), TILEWRIGHT_API_KEY="secret") as server:
        assert [server.ask(path)[0] for path in ("/v2/health/live", "/v2", "/metrics", "/v1/models", "/x")] == [200] + [
            401
        ] * 4
        keys = ["Bearer secret", "Bearer secre", "Bearer secret2", "Basic secret", "secret"]
        assert [server.ask(LOOKUP, ids(1), Authorization=key)[0] for key in keys] == [200] + [401] * 4
        assert opened(server.http, head(1000)).recv(99).startswith(b"HTTP/1.1 401")
        with tritonclient.grpc.InferenceServerClient(server.grpc) as client:
            assert client.is_server_ready() and client.is_model_ready("lookup", headers={"authorization": keys[0]})
            with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
                client.infer("lookup", [])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_shutting_down_finishes_what_was_accepted(tmp_path: Path, number: int) -> None:
    with (
        serving(tmp_path, model(tmp_path, "lookup"), "--batch-delay=2") as server,
        tritonclient.grpc.InferenceServerClient(server.grpc) as client,
        ThreadPoolExecutor(2) as pool,
        opened(server.http),
    ):
        given = tritonclient.grpc.InferInput("ids", [1], "INT64").set_data_from_numpy(np.array([2]))
        plain, called = pool.submit(server.ask, LOOKUP, ids(1)), pool.submit(client.infer, "lookup", [given])
        server.await_pending("lookup", 2)
        server.process.send_signal(number)
        assert (plain.result()[1]["outputs"][0]["data"], called.result().as_numpy("y")) == ([11], [12])
        assert server.process.wait(30) == 0


def test_a_second_signal_does_not_wait(tmp_path: Path) -> None:
    with serving(tmp_path, model(tmp_path, "lookup"), WAITING) as server, ThreadPoolExecutor(1) as pool:
        pool.submit(server.ask, LOOKUP, ids(1))
        server.await_pending("lookup", 1)
        server.process.send_signal(signal.SIGTERM)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(30) == 1


def test_a_wrong_call_says_why(tmp_path: Path) -> None:
    good = model(tmp_path, "lookup")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, status, text in [
            (["model.onnx"], 2, "NAME=MODEL"),
            (["a/b=model.onnx"], 2, "letters, digits"),
            ([good, good], 2, "two models"),
            ([good, "--max-body=4G"], 2, "at most 2G"),
            (["--generate=text=.", "--calibrate=.", "--http=127.0.0.1:0"], 2, "does not take `--calibrate`"),
            ([good, "--api-key="], 2, "--api-key"),
            ([good, "--http=127.0.0.1:0", "other=absent.onnx"], 1, "model other"),
            ([good, f"--grpc=127.0.0.1:{taken.getsockname()[1]}"], 1, "cannot listen"),
        ]:
            command = [COMMAND, "serve", f"--cache-dir={tmp_path}", *arguments]
            done = subprocess.run(command, capture_output=True, text=True, timeout=120)
            assert done.returncode == status and text in done.stderr
