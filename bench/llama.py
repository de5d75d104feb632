"""Llama-shaped decoders with seeded weights, as folders for `tilewright generate`.

As a program, `llama.py FOLDER` writes the tiny ones of the tests.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Array = NDArray[Any]
# Attention spelled out, as Optimum exports it; the same without position_ids; and GroupQueryAttention.
Spelling = Literal["plain", "counting", "grouped"]
ROTARY_BASE = 10000.0
EPSILON = 1e-5
END = 256


@dataclass(frozen=True)
class Shape:
    layers: int
    hidden: int
    inner: int
    heads: int
    shared_heads: int
    vocabulary: int
    context: int
    # How many tokens each one sees, itself included.
    window: int | None = None

    @property
    def width(self) -> int:
        return self.hidden // self.heads

    def matrices(self) -> dict[str, tuple[int, int]]:
        """Each as outputs by inputs. The embedding also gives the logits."""
        hidden, inner, shared = self.hidden, self.inner, self.shared_heads * self.width
        outputs = {"q": hidden, "k": shared, "v": shared, "o": hidden, "gate": inner, "up": inner}
        layer = {name: (count, hidden) for name, count in outputs.items()} | {"down": (hidden, inner)}
        layers = {f"{name}{number}": size for number in range(self.layers) for name, size in layer.items()}
        return {"embedding": (self.vocabulary, hidden), **layers}

    def angles(self) -> Array:
        """By position and pair of features."""
        return np.outer(np.arange(self.context), ROTARY_BASE ** -(np.arange(0, self.width, 2) / self.width))


class Writer:
    def __init__(self, shape: Shape, dtype: np.dtype[Any], spelling: Spelling) -> None:
        self.shape, self.dtype, self.spelling = shape, dtype, spelling
        self.element = helper.np_dtype_to_tensor_dtype(dtype)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[tuple[object, ...], onnx.TensorProto] = {}
        self.inputs = [self.port("input_ids", ["batch", "new"]), self.port("attention_mask", ["batch", "all"])]
        self.outputs = [self.port("logits", ["batch", "new", shape.vocabulary], self.element)]

    @staticmethod
    def port(name: str, dims: Sequence[str | int], element: int = TensorProto.INT64) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, element, dims)

    def constant(self, value: object) -> str:
        array = np.asarray(value)
        array = array.astype(self.dtype) if array.dtype.kind == "f" else array
        tensor = numpy_helper.from_array(array, f"c{len(self.constants)}")
        return str(self.constants.setdefault((array.dtype, array.shape, array.tobytes()), tensor).name)

    def op(self, kind: str, *inputs: object, named: Sequence[str] = (), **attributes: object) -> str:
        """Add a node and return its first output. An input that is no name is a constant."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        outputs = named or [f"{kind}{len(self.nodes)}"]
        self.nodes.append(helper.make_node(kind, names, outputs, outputs[0], **attributes))
        return outputs[0]

    def linear(self, x: str, weights: str, named: Sequence[str] = ()) -> str:
        return self.op("MatMul", x, self.op("Transpose", weights), named=named)

    def norm(self, x: str) -> str:
        return self.op("RMSNormalization", x, np.ones(self.shape.hidden), epsilon=EPSILON)

    def model(self, weights: Sequence[onnx.TensorProto]) -> onnx.ModelProto:
        attend = self.grouped_attention if self.spelling == "grouped" else self.plain_attention
        x = self.op("Gather", "embedding", "input_ids")
        for layer in range(self.shape.layers):
            normed = self.norm(x)
            pasts, presents = (
                [f"{time}.{layer}.key", f"{time}.{layer}.value"] for time in ("past_key_values", "present")
            )
            for ports, names, length in ((self.inputs, pasts, "past"), (self.outputs, presents, "all")):
                dims: list[str | int] = ["batch", self.shape.shared_heads, length, self.shape.width]
                ports += [self.port(name, dims, self.element) for name in names]
            attended = attend([self.linear(normed, f"{name}{layer}") for name in "qkv"], pasts, presents)
            x = self.op("Add", x, self.linear(attended, f"o{layer}"))
            normed = self.norm(x)
            gate, up = self.linear(normed, f"gate{layer}"), self.linear(normed, f"up{layer}")
            gated = self.op("Mul", self.op("Mul", gate, self.op("Sigmoid", gate)), up)
            x = self.op("Add", x, self.linear(gated, f"down{layer}"))
        self.linear(self.norm(x), "embedding", ["logits"])
        if self.spelling == "plain":
            self.inputs.append(self.port("position_ids", ["batch", "new"]))
        graph = helper.make_graph(self.nodes, "llama", self.inputs, self.outputs, [*weights, *self.constants.values()])
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=11)

    def length(self, x: str, axis: int) -> str:
        return self.op("Gather", self.op("Shape", x), axis)

    def grouped_attention(self, projections: Sequence[str], pasts: Sequence[str], presents: Sequence[str]) -> str:
        shape, last = self.shape, self.op("Sub", self.op("ReduceSum", "attention_mask", [1], keepdims=0), 1)
        lengths = [self.op("Cast", size, to=TensorProto.INT32) for size in (last, self.length("attention_mask", 1))]
        return self.op(
            "GroupQueryAttention",
            *(*projections, *pasts, *lengths, np.cos(shape.angles()), np.sin(shape.angles())),
            named=[f"attended{len(self.nodes)}", *presents],
            domain="com.microsoft",
            num_heads=shape.heads,
            kv_num_heads=shape.shared_heads,
            do_rotary=1,
            local_window_size=shape.window or -1,
        )

    def plain_attention(self, projections: Sequence[str], pasts: Sequence[str], presents: Sequence[str]) -> str:
        op, shape, half = self.op, self.shape, self.shape.width // 2
        cached = self.length(pasts[0], 2)
        total = op("Add", cached, self.length("input_ids", 1))
        queries, keys = op("Range", cached, total, 1), op("Range", 0, total, 1)
        positions = "position_ids" if self.spelling == "plain" else op("Unsqueeze", queries, [0])
        tables = (np.tile(turn(shape.angles()), 2) for turn in (np.cos, np.sin))
        cos, sin = (op("Unsqueeze", op("Gather", table, positions), [1]) for table in tables)

        def rotated(x: str) -> str:
            front, back = op("Slice", x, [0], [half], [3]), op("Slice", x, [half], [shape.width], [3])
            return op("Add", op("Mul", x, cos), op("Mul", op("Concat", op("Neg", back), front, axis=3), sin))

        def for_each_head(x: str) -> str:
            return op("Expand", op("Unsqueeze", x, [2]), [1, 1, shape.heads // shape.shared_heads, 1, 1])

        counts = (shape.heads, shape.shared_heads, shape.shared_heads)
        split = (op("Reshape", x, [0, 0, count, shape.width]) for x, count in zip(projections, counts, strict=True))
        q, k, v = (op("Transpose", x, perm=[0, 2, 1, 3]) for x in split)
        joined = zip(pasts, (rotated(k), v), presents, strict=True)
        k, v = (for_each_head(op("Concat", past, new, axis=2, named=[present])) for past, new, present in joined)
        k, v = (op("Reshape", x, [0, shape.heads, -1, shape.width]) for x in (k, v))

        queries = op("Unsqueeze", queries, [1])
        seen = op("LessOrEqual", keys, queries)
        if shape.window:
            seen = op("And", seen, op("Less", op("Sub", queries, shape.window), keys))
        seen = op("And", seen, op("Unsqueeze", op("Cast", "attention_mask", to=TensorProto.BOOL), [1, 2]))
        scores = op("Mul", op("MatMul", rotated(q), op("Transpose", k, perm=[0, 1, 3, 2])), shape.width**-0.5)
        chances = op("Softmax", op("Add", scores, op("Where", seen, 0.0, np.finfo(self.dtype).min)), axis=-1)
        return op("Reshape", op("Transpose", op("MatMul", chances, v), perm=[0, 2, 1, 3]), [0, 0, shape.hidden])


def byte_tokenizer() -> dict[str, object]:
    """A token for each byte, and END."""
    special = {"id": END, "content": "<end>", "special": True}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)}
    return {
        "version": "1.0",
        "added_tokens": [special | flags],
        "decoder": {"type": "ByteFallback"},
        "model": {"type": "BPE", "byte_fallback": True, "vocab": vocabulary, "merges": []},
    }


def write(folder: Path, shape: Shape, weights: Mapping[str, Array], spellings: Mapping[str, Spelling]) -> None:
    """Write a model for each file name of `spellings`. They share one file of weights."""
    folder.mkdir(parents=True, exist_ok=True)
    dtype, tensors = weights["embedding"].dtype, []
    with (folder / "weights.data").open("wb") as file:
        for name, array in weights.items():
            tensor = TensorProto(name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(dtype))
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in {"location": "weights.data", "offset": file.tell(), "length": array.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(array.data)
            tensors.append(tensor)
    for name, spelling in spellings.items():
        (folder / name).write_bytes(Writer(shape, dtype, spelling).model(tensors).SerializeToString())
    template = "{% for m in messages %}\n{{ m.role.upper() }}: {{ m.content }}{{ eos_token }}\n{% endfor %}\n> "
    files = {
        "config.json": {"max_position_embeddings": shape.context, "eos_token_id": END},
        "tokenizer.json": byte_tokenizer(),
        "tokenizer_config.json": {"chat_template": template, "eos_token": "<end>"},
    }
    for name, contents in files.items():
        (folder / name).write_text(json.dumps(contents) + "\n")


if __name__ == "__main__":
    tiny = Shape(layers=2, hidden=32, inner=32, heads=4, shared_heads=2, vocabulary=END + 1, context=64, window=20)
    random = np.random.default_rng(0)
    seeded = {name: random.normal(0, 1.5 / size[1] ** 0.5, size).astype("f4") for name, size in tiny.matrices().items()}
    write(
        Path(sys.argv[1]), tiny, seeded, {"model.onnx": "plain", "counting.onnx": "counting", "grouped.onnx": "grouped"}
    )
