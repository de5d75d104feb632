#!/usr/bin/env python3
"""Make a Llama-shaped model of 1.2 billion seeded f16 weights, and time its decoding on an NVIDIA card.

It needs PyTorch with CUDA, which makes the weights, checks every token and measures the card's copy bandwidth.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch.nn import functional

import llama

LARGE = llama.Shape(layers=16, hidden=2048, inner=8192, heads=32, shared_heads=8, vocabulary=128256, context=2048)
SMALL = llama.Shape(layers=2, hidden=512, inner=1024, heads=8, shared_heads=2, vocabulary=1024, context=2048)
# The logits have a deviation of 1, and f16 moves them by about a hundredth.
TOLERANCE = 0.05
PROMPT = "Once upon a time"


def make(folder: Path, shape: llama.Shape, device: str) -> dict[str, torch.Tensor]:
    random = torch.Generator(device).manual_seed(0)
    weights = {
        name: (torch.randn(size, generator=random, device=device) / size[1] ** 0.5).half()
        for name, size in shape.matrices().items()
    }
    llama.write(
        folder, shape, {name: matrix.cpu().numpy() for name, matrix in weights.items()}, {"model.onnx": "plain"}
    )
    return weights


def shortfall(shape: llama.Shape, weights: Mapping[str, torch.Tensor], answer: Mapping[str, Any]) -> float:
    """Return the most by which a generated token's logit, in PyTorch's float32, lies below the greatest."""
    tokens = torch.tensor(answer["prompt_tokens"] + answer["tokens"], device=weights["embedding"].device)
    angles = torch.from_numpy(shape.angles()[: len(tokens)]).to(tokens.device).float().repeat(1, 2)

    def linear(x: torch.Tensor, name: str) -> torch.Tensor:
        return x @ weights[name].float().T

    def norm(x: torch.Tensor) -> torch.Tensor:
        return functional.rms_norm(x, [shape.hidden], eps=llama.EPSILON)

    def rotated(x: torch.Tensor) -> torch.Tensor:
        front, back = x.chunk(2, -1)
        return x * angles.cos() + torch.cat([-back, front], -1) * angles.sin()

    x = weights["embedding"][tokens].float()
    for layer in range(shape.layers):
        q, k, v = (linear(norm(x), f"{name}{layer}").unflatten(1, (-1, shape.width)).transpose(0, 1) for name in "qkv")
        attended = functional.scaled_dot_product_attention(rotated(q), rotated(k), v, is_causal=True, enable_gqa=True)
        x = x + linear(attended.transpose(0, 1).flatten(1), f"o{layer}")
        x = x + linear(functional.silu(linear(norm(x), f"gate{layer}")) * linear(norm(x), f"up{layer}"), f"down{layer}")
    count = len(answer["tokens"])
    logits = linear(norm(x[-count - 1 : -1]), "embedding")
    return float((logits.amax(1) - logits.gather(1, tokens[-count:, None])[:, 0]).max())


def copy_bandwidth(device: str) -> float:
    """Return the bytes read and written in a second."""
    source = torch.ones(1 << 30, dtype=torch.uint8, device=device)
    target, times = torch.empty_like(source), []
    for _ in range(5):
        float(target[0])
        started = time.perf_counter()
        for _ in range(10):
            target.copy_(source)
        float(target[0])
        times.append((time.perf_counter() - started) / 10)
    return 2 * len(source) / min(times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path("target/release/tilewright"))
    parser.add_argument("--work", type=Path, help="where to put 5 GB for the while; default: the temporary folder")
    parser.add_argument("--tokens", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rehearse", action="store_true", help="run the small model on the CPU instead")
    arguments = parser.parse_args()
    device, large = ("cpu", SMALL) if arguments.rehearse else ("cuda", LARGE)
    began, errors = time.perf_counter(), []

    def say(text: str) -> None:
        print(f"[{time.perf_counter() - began:4.1f} s] {text}", flush=True)

    def generate(folder: Path, prompts: Sequence[str], *options: str) -> list[dict[str, Any]]:
        command = [str(arguments.binary), "generate", str(folder), f"--target={device}", f"--cache-dir={folder}/cache"]
        command += ["--raw", "--ignore-end", "--json", "-q", *options, *(f"--prompt={prompt}" for prompt in prompts)]
        return list(json.loads(subprocess.check_output(command)))

    with tempfile.TemporaryDirectory(dir=arguments.work) as work:
        folder = Path(work) / "large"
        weights = make(folder, large, device)
        size, bandwidth = sum(matrix.nbytes for matrix in weights.values()), copy_bandwidth(device)
        name = "the CPU" if arguments.rehearse else torch.cuda.get_device_name()
        say(f"{size / 1e9:.2f} GB of weights; {name} copies {bandwidth / 1e9:.0f} GB/s, read and written")
        speeds = []
        for _ in range(arguments.rounds):
            # With chunks of one token, the weights are packed only for decoding.
            [answer] = generate(folder, [PROMPT], "--chunk=1", f"--max-tokens={arguments.tokens}")
            errors.append(shortfall(large, weights, answer))
            speeds.append(answer["tokens_per_second"])
            say(f"{speeds[-1]:.0f} tokens/s, {speeds[-1] * size / bandwidth:.1%} of the copy bandwidth")
        say(f"median {median(speeds):.0f} tokens/s; the tokens' logits are within {max(errors):.3f} of the greatest")

        folder = Path(work) / "small"
        weights = make(folder, SMALL, device)
        answers = generate(folder, [PROMPT, PROMPT * 9, PROMPT * 40], "--max-tokens=48")
        errors.append(max(shortfall(SMALL, weights, answer) for answer in answers))
        say(f"a small model, with prompts in chunks and a batch of three: within {errors[-1]:.3f}")
    return 0 if all(error <= TOLERANCE for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main())
