"""Write ResNet-18, MobileNet V2 and MiniLM as folders for `tilewright verify`, with ONNX Runtime's outputs.

It is for CI, where the zoo's PyTorch would take too long to install. MiniLM is the published file, which is downloaded.
The other two have their published layers and seeded weights.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper

from folders import whole, write_case

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

Feed = dict[str, Any]
Network = tuple[onnx.ModelProto, list[Feed]]

IMAGE = (1, 3, 224, 224)
RTOL = 1e-3
# Times the largest output.
ATOL = 2e-5


class Layers:
    """Weights are scaled so that activations keep their size from layer to layer."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.channels = {"image": IMAGE[1]}

    def constant(self, values: Any) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(values, np.float32), f"w{len(self.weights)}"))
        return str(self.weights[-1].name)

    def node(self, operator: str, x: str, *others: str, **attributes: Any) -> str:
        name = f"x{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, [x, *others], [name], **attributes))
        self.channels[name] = self.channels[x]
        return name

    def conv(self, x: str, channels: int, size: int, stride: int = 1, group: int = 1, gain: float = 2) -> str:
        shape = (channels, self.channels[x] // group, size, size)
        weights = self.constant(self.random.normal(0, np.sqrt(gain / np.prod(shape[1:])), shape))
        y = self.node("Conv", x, weights, strides=[stride] * 2, pads=[size // 2] * 4, group=group)
        self.channels[y] = channels
        scale, shift, mean, variance = (self.constant(self.random.normal(c, 0.1, channels)) for c in (1, 0, 0, 1))
        return self.node("BatchNormalization", y, scale, shift, mean, variance)

    def classify(self, x: str) -> Network:
        weights = self.constant(self.random.normal(0, self.channels[x] ** -0.5, (1000, self.channels[x])))
        features = self.node("Flatten", self.node("GlobalAveragePool", x))
        logits = self.node("Gemm", features, weights, self.constant(self.random.normal(0, 0.1, 1000)), transB=1)
        image, result = (
            helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in [("image", IMAGE), (logits, (1, 1000))]
        )
        graph = helper.make_graph(self.nodes, "network", [image], [result], self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        return model, [{"image": self.random.normal(size=IMAGE).astype(np.float32)}]


def resnet18() -> Network:
    g = Layers()
    x = g.node("MaxPool", g.node("Relu", g.conv("image", 64, 7, 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for channels in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = channels // g.channels[x]
        y = g.conv(g.node("Relu", g.conv(x, channels, 3, stride)), channels, 3, gain=0.5)
        x = g.node("Relu", g.node("Add", y, x if stride == 1 else g.conv(x, channels, 1, stride, gain=1)))
    return g.classify(x)


def mobilenet_v2() -> Network:
    g = Layers()
    bounds = g.constant(0), g.constant(6)
    x = g.node("Clip", g.conv("image", 32, 3, 2), *bounds)
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
    for expansion, channels, repeats, stride in stages:
        for repeat in range(repeats):
            width = expansion * g.channels[x]
            y = x if expansion == 1 else g.node("Clip", g.conv(x, width, 1), *bounds)
            y = g.node("Clip", g.conv(y, width, 3, 1 if repeat else stride, group=width), *bounds)
            y = g.conv(y, channels, 1, gain=1)
            x = g.node("Add", y, x) if repeat else y
    return g.classify(g.node("Clip", g.conv(x, 1280, 1), *bounds))


def minilm() -> Network:
    random = np.random.default_rng(0)

    def feed(lengths: list[int]) -> Feed:
        mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
        tokens = random.integers(1000, 30000, mask.shape) * mask
        return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}

    return onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")), [feed([32]), feed([11, 7])]


NETWORKS: list[Callable[[], Network]] = [resnet18, mobilenet_v2, minilm]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="networks that are there already are kept")
    folder = parser.parse_args().folder
    for network in NETWORKS:
        if not (folder / network.__name__).exists():
            model, feeds = network()
            session = onnxruntime.InferenceSession(model.SerializeToString())
            sets = [([feed[port.name] for port in model.graph.input], session.run(None, feed)) for feed in feeds]
            largest = max(float(np.abs(outputs[0]).max()) for _, outputs in sets)
            with whole(folder / network.__name__) as pending:
                write_case(pending, model, sets, RTOL, ATOL * largest)


if __name__ == "__main__":
    main()
