"""ONNX models, and making engines of them."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, Unpack

from . import _native
from ._device import to_host
from ._dtypes import BY_NAME, BY_ONNX
from ._engine import Engine
from ._errors import InvalidError
from ._options import Options, Path, convert
from ._ports import Port, ports
from ._reports import Layer, LayerPrecision, Partition, PrecisionReport, Problem, Report
from ._values import encode


class ModelProto(Protocol):
    """An `onnx.ModelProto`, without importing `onnx`."""

    def SerializeToString(self) -> bytes: ...


Source = Path | bytes | bytearray | memoryview | ModelProto


def _tensors(weights: Mapping[str, Any]) -> dict[str, Any]:
    return {name: encode(to_host(value)) for name, value in weights.items()}


class Model:
    """An ONNX model that has been read, but not compiled. It prints as text."""

    def __init__(
        self, source: Source, *, weights: Mapping[str, Any] | None = None, files: Mapping[str, bytes] | None = None
    ) -> None:
        """Reads a file with its external data, or the bytes of one, or an `onnx.ModelProto`.

        A path such as "hf:OWNER/REPO[/FILE]" downloads the model from the Hugging Face Hub.
        For a model from memory, `files` supplies its external data by location, and `weights` replaces initializers by
        name. Neither these nor files are copied, so they must not change while the model is in use.
        """
        if isinstance(source, str | os.PathLike):
            if weights or files:
                raise InvalidError("`weights` and `files` are for a model from memory", "give the file's bytes")
            self._native = _native.Model.open(source)
        elif isinstance(source, bytes | bytearray | memoryview) or hasattr(source, "SerializeToString"):
            encoded = source.SerializeToString() if hasattr(source, "SerializeToString") else bytes(source)
            self._native = _native.Model.from_bytes(encoded, _tensors(weights or {}), dict(files or {}))
        else:
            raise TypeError(f"a model is a path, bytes or an onnx.ModelProto, not a {type(source).__name__}")
        self.inputs: Sequence[Port] = tuple(ports(self._native.inputs(), BY_ONNX))
        """As the model declares them, without those that have initializers."""
        self.outputs: Sequence[Port] = tuple(ports(self._native.outputs(), BY_ONNX))

    def __str__(self) -> str:
        return self._native.text()

    def calibrate(self, **options: Unpack[Options]) -> PrecisionReport | None:
        """What the precision "int8" or "auto" chooses, and its error. A build that follows does not repeat the work."""
        found = self._native.calibrate(convert(options, self.inputs))
        if found is None:
            return None
        layers, *rest = found
        return PrecisionReport(
            [LayerPrecision(name, BY_NAME[kind].numpy, flops) for name, kind, flops in layers], *rest
        )


def as_model(model: Model | Source) -> Model:
    return model if isinstance(model, Model) else Model(model)


def compile(model: Model | Source, **options: Unpack[Options]) -> Engine:
    """Compiles a model for this machine, or takes its engine from the cache."""
    model = as_model(model)
    return Engine(model._native.compile(convert(options, model.inputs)))


def build(model: Model | Source, path: Path, **options: Unpack[Options]) -> None:
    """Compiles a model into an engine file, which appears whole or not at all. With `arch`, it needs no device."""
    model = as_model(model)
    model._native.build(path, convert(options, model.inputs))


def check(model: Model | Source, **options: Unpack[Options]) -> Report:
    """Finds every problem that would stop a build with these options. It needs no C compiler."""
    model = as_model(model)
    problems, layers, partitions = model._native.check(convert(options, model.inputs))
    return Report(
        [Problem(*row) for row in problems], [Layer(*row) for row in layers], [Partition(*row) for row in partitions]
    )


def refit(engine: Path, weights: Mapping[str, Any] | Path, output: Path) -> None:
    """Writes a copy of a refittable engine file with new weights, by name or from an ONNX file."""
    if isinstance(weights, Mapping):
        _native.refit(engine, _tensors(weights), output)
    else:
        _native.refit_from_onnx(engine, weights, output)


def supports_operator(domain: str, name: str, opset: int) -> bool:
    """Whether an operator is supported at an opset of its domain. The standard domain is "" or "ai.onnx"."""
    return _native.supports_operator(domain, name, opset)
