"""A model of the zoo, with its first data set."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from peers import Array, FixedShapes


@dataclass
class Case:
    model: Path
    data: Path
    feed: dict[str, Array]
    expected: list[Array]
    fixed: FixedShapes
    dynamic: bool

    @staticmethod
    def read(folder: Path) -> Case:
        model, data = folder / "model.onnx", folder / "test_data_set_0"

        def tensor(name: str) -> Array:
            return np.asarray(onnx.numpy_helper.to_array(onnx.load_tensor(data / name)))

        graph = onnx.load(model, load_external_data=False).graph
        weights = {initializer.name for initializer in graph.initializer}
        inputs = [value for value in graph.input if value.name not in weights]
        feed = {value.name: tensor(f"input_{k}.pb") for k, value in enumerate(inputs)}
        dims = [
            pair
            for value in inputs
            for pair in zip(value.type.tensor_type.shape.dim, feed[value.name].shape, strict=True)
        ]
        fixed = FixedShapes(
            inputs={name: list(array.shape) for name, array in feed.items()},
            symbols={dim.dim_param: size for dim, size in dims if dim.dim_param},
        )
        expected = [tensor(f"output_{k}.pb") for k in range(len(graph.output))]
        return Case(model, data, feed, expected, fixed, dynamic=any(dim.dim_value != size for dim, size in dims))

    def shape_options(self) -> list[str]:
        """Return the options that fix Tilewright's shapes at the data set's."""
        return [f"--shape={name}={'x'.join(map(str, shape))}" for name, shape in self.fixed.inputs.items() if shape]

    def error(self, outputs: list[Array]) -> float:
        """Return the largest |got - want| / |want| of any output, which is infinite for a wrong shape or a NaN."""
        if [(a.shape, a.dtype) for a in outputs] != [(a.shape, a.dtype) for a in self.expected]:
            return math.inf
        errors = [
            float(np.linalg.norm(got.astype(np.float64) - want)) / max(float(np.linalg.norm(want)), 1e-30)
            for got, want in zip(outputs, self.expected, strict=True)
        ]
        return max(errors) if all(map(math.isfinite, errors)) else math.inf
