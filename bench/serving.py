#!/usr/bin/env python3
"""Load `tilewright serve` with MiniLM on loopback, check every reply, and compare its work with `tilewright bench`'s.

Both run one engine file on one thread, and are compared by rows per second of CPU time, the server's network threads
included. `bench` runs beside the server in short bursts throughout, so that the machine's drift meets both. It needs
Linux, and `onnxruntime` for the expected answers.
"""

from __future__ import annotations

import argparse
import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

INPUTS = ("input_ids", "attention_mask", "token_type_ids")
SENTENCES = 97
ROUND_S = 5
BURST_MS = 1000

Feed = dict[str, Any]


def sentences(count: int, tokens: int) -> Feed:
    random = np.random.default_rng(0)
    mask = (np.arange(tokens) < random.integers(tokens // 2, tokens + 1, (count, 1))).astype(np.int64)
    return dict(zip(INPUTS, (random.integers(1000, 30000, mask.shape) * mask, mask, 0 * mask), strict=True))


def cpu_seconds(process: subprocess.Popen[str]) -> float:
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def resident_mib(process: subprocess.Popen[str]) -> float:
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def client(address: str, feed: Feed, expected: np.ndarray, first: int, stop: threading.Event) -> int:
    """Send one sentence after another. Return how many replies there were, all of them right."""
    connection, count = http.client.HTTPConnection(address), 0
    tokens = expected.shape[1]
    form = {"datatype": "INT64", "shape": [1, tokens], "parameters": {"binary_data_size": 8 * tokens}}
    head = json.dumps(
        {"inputs": [{"name": name, **form} for name in INPUTS], "parameters": {"binary_data_output": True}}
    )
    while not stop.is_set():
        row = (first + count) % SENTENCES
        body = head.encode() + b"".join(feed[name][row].tobytes() for name in INPUTS)
        connection.request("POST", "/v2/models/minilm/infer", body, {"Inference-Header-Content-Length": str(len(head))})
        reply = connection.getresponse()
        data = reply.read()
        start = int(reply.getheader("Inference-Header-Content-Length", 0))
        if (
            reply.status != 200
            or not np.abs(np.frombuffer(data[start:], np.float32) - expected[row].ravel()).max() < 1e-3
        ):
            stop.set()
            raise SystemExit(f"a wrong reply, with status {reply.status}: {data[:200]!r}")
        count += 1
    return count


def rows_and_runs(address: str) -> list[float]:
    connection = http.client.HTTPConnection(address)
    connection.request("GET", "/metrics")
    text = connection.getresponse().read().decode()
    return [float(re.findall(rf"^tilewright_batch_rows_{part}\S* (.*)", text, re.M)[0]) for part in ("sum", "count")]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="MiniLM's ONNX file")
    parser.add_argument("--binary", default="target/release/tilewright", help="built with `--features serve`")
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--tokens", type=int, default=32)
    args = parser.parse_args()
    feed = sentences(SENTENCES, args.tokens)
    expected = onnxruntime.InferenceSession(args.model).run(None, feed)[0]
    with ExitStack() as stack:
        folder, stop = stack.enter_context(tempfile.TemporaryDirectory()), threading.Event()

        def start(*arguments: str) -> tuple[subprocess.Popen[str], Any, Any]:
            pipe = subprocess.PIPE
            process = stack.enter_context(
                subprocess.Popen([args.binary, *arguments, "--threads=1"], stdin=pipe, stdout=pipe, text=True)
            )
            stack.callback(process.kill)
            return process, process.stdin, process.stdout

        engine, sizes = (
            f"{folder}/engine",
            [f"--dim=batch_size=1:{args.batch}:{args.batch}", f"--dim=sequence_length={args.tokens}"],
        )
        subprocess.run([args.binary, "build", "-q", args.model, "-o", engine, "--no-variants", *sizes], check=True)
        np.savez(f"{folder}/batch.npz", **sentences(args.batch, args.tokens))
        bench, requests, answers = start("bench", engine, "--paced", f"--input={folder}/batch.npz")
        answers.readline()
        server, _, lines = start("serve", f"minilm={engine}", "--http=127.0.0.1:0", "--client-timeout=3600")
        address = lines.readline().strip().removeprefix("http://")

        pool = stack.enter_context(ThreadPoolExecutor(args.clients))
        stack.callback(stop.set)
        began, before, bench_runs, memory = time.monotonic(), [cpu_seconds(server), cpu_seconds(bench)], 0, []
        clients = [pool.submit(client, address, feed, expected, 3 * number, stop) for number in range(args.clients)]
        for _ in range(max(args.seconds // ROUND_S, 1)):
            print(json.dumps({"burst": BURST_MS}), file=requests, flush=True)
            stop.wait(ROUND_S)
            # A burst starts with a run that it does not report.
            bench_runs += len(json.loads(answers.readline())["times_ms"]) + 1
            memory.append(resident_mib(server))
        stop.set()
        replies, seconds = sum(own.result() for own in clients), time.monotonic() - began
        rows, runs = rows_and_runs(address)
        served, alone = (
            rows / (cpu_seconds(server) - before[0]),
            bench_runs * args.batch / (cpu_seconds(bench) - before[1]),
        )
    print(f"{replies} right replies to {args.clients} clients in {seconds:.0f} s, in batches of {rows / runs:.1f} rows")
    print(f"rows for each second of CPU: {served:.1f} served and {alone:.1f} in bench, which is {served / alone:.1%}")
    print(
        f"resident MiB: {memory[0]:.1f} at first, {memory[len(memory) // 2]:.1f} halfway, {memory[-1]:.1f} at the end"
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
