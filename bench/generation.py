#!/usr/bin/env python3
"""Check greedy generation against `transformers`, and time it beside ONNX Runtime and llama.cpp.

It needs the packages of `bench/run` and of the zoo, and for llama.cpp also `gguf`.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import llama_cpp_peer
from paced import Paced, launch
from peers import Array, FixedShapes, load_onnxruntime
from prepare import HERE, build_binary, make_missing_models, positive, processor
from tables import table
from turns import take_turns

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SOURCES = {"gpt2": "openai-community/gpt2", "smollm2_135m": SMOLLM, "smollm2_135m_q4": SMOLLM}
LLAMA_CPP_TYPES = {"smollm2_135m": "F32", "smollm2_135m_q4": "Q4_0"}
STORY = (
    "The keeper of the lighthouse climbed the stairs every evening before sunset, trimmed the wick, and wrote down "
    "the weather in a book that nobody else had ever read. One night in late autumn he saw a small boat drifting "
    "towards the rocks, with no lamp and no sail, and he knew that he would have to go out to it himself."
)
CHECKED_WORDS = [1, 3, 7, 12, 19, 30, 44, 61]
CHECKED_TOKENS = 64
LONG_PROMPT = 512


@dataclass
class Model:
    folder: Path
    source: str
    arguments: argparse.Namespace

    @staticmethod
    def prepare(name: str, arguments: argparse.Namespace) -> Model:
        """Put the tokenizer's files from the hub beside a link to the zoo's model."""
        from huggingface_hub import hf_hub_download

        folder = arguments.work / name
        for file in ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]:
            if not (folder / file).exists():
                hf_hub_download(SOURCES[name], file, local_dir=folder)
        (folder / "model.onnx").unlink(missing_ok=True)
        (folder / "model.onnx").symlink_to((arguments.zoo / name / "model.onnx").resolve())
        return Model(folder, SOURCES[name], arguments)

    def generate(self, prompts: Sequence[str], tokens: int) -> list[dict[str, Any]]:
        command = [str(self.arguments.binary), "generate", str(self.folder), "--raw", "--ignore-end", "--json", "-q"]
        command += [f"--threads={self.arguments.threads}", f"--max-tokens={tokens}"]
        return list(json.loads(subprocess.check_output(command + [f"--prompt={prompt}" for prompt in prompts])))


def check(model: Model) -> bool:
    import torch
    import transformers

    torch.set_num_threads(model.arguments.threads)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.source, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    original = transformers.AutoModelForCausalLM.from_pretrained(model.source).float()
    original.generation_config.eos_token_id = None
    prompts = [" ".join(STORY.split()[:count]) for count in CHECKED_WORDS]
    given = tokenizer(prompts, return_tensors="pt", padding=True)
    made = original.generate(
        **given, do_sample=False, max_new_tokens=CHECKED_TOKENS, pad_token_id=tokenizer.eos_token_id
    )
    expected = made[:, -CHECKED_TOKENS:].tolist()
    alone = [model.generate([prompt], CHECKED_TOKENS)[0] for prompt in prompts]
    all_equal = True
    for way, answers in {"alone": alone, "in one batch": model.generate(prompts, CHECKED_TOKENS)}.items():
        equal = sum(
            (answer["tokens"], answer["text"]) == (tokens, tokenizer.decode(tokens, skip_special_tokens=True))
            for answer, tokens in zip(answers, expected, strict=True)
        )
        print(f"{model.folder.name}, {way}: {equal} of {len(prompts)} prompts give the same {CHECKED_TOKENS} tokens")
        all_equal &= equal == len(prompts)
    return all_equal


class OnnxRuntime:
    """The usual loop, in which each run's presents are the next one's pasts."""

    def __init__(self, model: Model) -> None:
        import onnx

        path = model.folder / "model.onnx"
        graph = onnx.load(path).graph
        self.infer = load_onnxruntime(path, model.arguments.threads, FixedShapes({}, {}))
        pasts = {port.name: port.type.tensor_type.shape.dim for port in graph.input if "past" in port.name}
        self.empty = {
            name: np.zeros((1, dims[1].dim_value, 0, dims[3].dim_value), "f4") for name, dims in pasts.items()
        }
        products = [node for node in graph.node if node.op_type in ("MatMul", "Gemm", "MatMulNBits")]
        multiplied = {name for node in products for name in node.input}
        self.weight_bytes = sum(tensor.ByteSize() for tensor in graph.initializer if tensor.name in multiplied)

    def generate(self, prompt: Sequence[int], count: int) -> dict[str, Any]:
        tokens, cache, cached, times = list(prompt), self.empty, 0, [time.perf_counter()]
        for _ in range(count):
            feed = {
                "input_ids": np.array([tokens[cached:]]),
                "attention_mask": np.ones((1, len(tokens)), np.int64),
                "position_ids": np.arange(cached, len(tokens))[None],
            }
            logits, *presents = self.infer(feed | cache)
            cache, cached = dict(zip(cache, presents, strict=True)), len(tokens)
            tokens.append(int(logits[0, -1].argmax()))
            times.append(time.perf_counter())
        return {
            "tokens": tokens[len(prompt) :],
            "first_token_ms": (times[1] - times[0]) * 1e3,
            "tokens_per_second": (count - 1) / (times[-1] - times[1]) if count > 1 else 0,
        }


def measure(model: Model, gauge: Paced) -> dict[str, str]:
    from tokenizers import Tokenizer

    tokenizer, arguments = Tokenizer.from_file(str(model.folder / "tokenizer.json")), model.arguments
    story, peer = tokenizer.encode(" ".join([STORY] * 10)).ids, OnnxRuntime(model)
    short, long = story[:16], story[:LONG_PROMPT]

    def ours(prompt: Sequence[int], count: int) -> dict[str, Any]:
        [answer] = model.generate([tokenizer.decode(prompt)], count)
        assert answer["prompt_tokens"] == prompt
        return answer

    turns: dict[str, Callable[[], dict[str, Any]]] = {
        "limits": lambda: gauge.ask("limits"),
        "ours": lambda: ours(short, arguments.tokens),
        "theirs": lambda: peer.generate(short, arguments.tokens),
        "our first": lambda: ours(long, 1),
        "their first": lambda: peer.generate(long, 1),
    }
    if arguments.llama_cpp and (kind := LLAMA_CPP_TYPES.get(model.folder.name)):
        file = llama_cpp_peer.convert(arguments.llama_cpp, model.source, model.folder, kind)
        turns["llama.cpp"] = lambda: llama_cpp_peer.decode(
            arguments.llama_cpp, file, arguments.threads, arguments.tokens
        )
    ours(short, 2)
    peer.generate(short, 2)
    rounds = take_turns(turns, arguments.rounds)
    for own, other in [("ours", "theirs"), ("our first", "their first")]:
        if any(a["tokens"] != b["tokens"] for a, b in zip(rounds[own], rounds[other], strict=True)):
            sys.exit(f"{model.folder.name}: ONNX Runtime gives other tokens")

    def each(turn: str, figure: str = "tokens_per_second") -> Array:
        return np.array([result[figure] for result in rounds[turn]])

    bandwidth, firsts = (
        each("limits", "gbytes_per_s"),
        [each(t, "first_token_ms") for t in ("our first", "their first")],
    )
    return {
        "model": model.folder.name,
        "weights MB": f"{peer.weight_bytes / 1e6:.0f}",
        "tokens/s": f"{median(each('ours')):.1f}",
        "bandwidth GB/s": f"{median(bandwidth):.1f}",
        "of bandwidth": f"{median(each('ours') * peer.weight_bytes / 1e9 / bandwidth):.0%}",
        "onnxruntime tokens/s": f"{median(each('theirs')):.1f}",
        "× onnxruntime": f"{median(each('ours') / each('theirs')):.2f}",
        "llama.cpp tokens/s": f"{median(each('llama.cpp')):.1f}" if "llama.cpp" in turns else "",
        "first token ms": f"{median(firsts[0]):.0f}",
        "onnxruntime first token ms": f"{median(firsts[1]):.0f}",
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["check", "time"])
    parser.add_argument("names", nargs="*", metavar="name", help=f"of {', '.join(SOURCES)}")
    parser.add_argument("--zoo", type=Path, default=HERE / "work/zoo")
    parser.add_argument("--work", type=Path, default=HERE / "work/generation", help="keeps the models' folders")
    parser.add_argument("--binary", type=Path, help="default: a release build of this repository")
    parser.add_argument("--llama-cpp", type=Path, metavar="DIR", help="holds llama-bench and llama-quantize")
    parser.add_argument("--threads", type=positive, default=2)
    parser.add_argument("--rounds", type=positive, default=5)
    parser.add_argument("--tokens", type=positive, default=64, help="to decode in each round")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(SOURCES):
        parser.error(f"there is no model {min(unknown)!r}; choose from {', '.join(SOURCES)}")
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    names = arguments.names or [name for name in SOURCES if arguments.job == "time" or not name.endswith("_q4")]
    arguments.binary = arguments.binary or build_binary()
    make_missing_models(arguments.zoo, names, install=False)
    models = [Model.prepare(name, arguments) for name in names]
    if arguments.job == "check":
        return 0 if all([check(model) for model in models]) else 1
    digits = HERE.parent / "examples/digits"
    options = [f"--threads={arguments.threads}"]
    with launch(arguments.binary, digits / "model.onnx", digits / "test_data_set_0", options) as process:
        gauge = Paced(process)
        rows = [measure(model, gauge) for model in models]
    print(f"{processor()}, {arguments.threads} threads, {arguments.rounds} rounds.\n\n{table(rows)}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
