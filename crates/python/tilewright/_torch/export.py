"""From a functional graph of PyTorch's operators to an ONNX model, through PyTorch's exporter."""

import contextlib
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import onnx
import torch
from torch.utils._python_dispatch import _disable_current_modes

from .._errors import UnsupportedError

_OPSET = 20


def input_name(position: int) -> str:
    return f"argument_{position}"


def refuse_randomness(graph: torch.fx.Graph) -> None:
    """An engine could not follow PyTorch's generator and its seed."""
    for node in graph.nodes:
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            parameters = node.target._schema.arguments
            given = {p.name: p.default_value for p in parameters} | node.kwargs
            given |= {p.name: value for p, value in zip(parameters, node.args, strict=False)}
            if given.get("dropout_p") != 0:
                raise UnsupportedError(
                    f"{node.target} draws random numbers", "call `model.eval()`, or draw them outside the compiled code"
                )


class _Function(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any], module: torch.nn.Module) -> None:
        super().__init__()
        self.function = function
        # The exporter finds the graph's constants through this.
        self.module = module

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.function(*tensors)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's remarks are about a model that the user never sees."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def export(
    function: Callable[..., Any],
    module: torch.nn.Module,
    tensors: Mapping[int, torch.Tensor],
    dynamic_axes: Mapping[int, Sequence[int]],
    weights: Sequence[int],
) -> onnx.ModelProto:
    """`function` takes the tensors and calls `module`. The weights become initializers whose values are left out."""
    shapes = tuple({axis: torch.export.Dim.AUTO for axis in dynamic_axes[position]} for position in tensors)
    try:
        # PyTorch watches a graph's first call through a dispatch mode, under which nothing can be traced.
        with _quiet(), torch.no_grad(), _disable_current_modes():
            program = torch.onnx.export(
                _Function(function, module).eval(),
                tuple(tensor.detach() for tensor in tensors.values()),
                input_names=list(map(input_name, tensors)),
                dynamic_shapes=(shapes,) if any(shapes) else None,
                opset_version=_OPSET,
                dynamo=True,
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        raise UnsupportedError(
            f"the graph cannot be exported to ONNX: {str(cause).partition(chr(10))[0]}",
            "keep that part out of the compiled code with `torch.compiler.disable`",
        ) from error
    model, names = program.model_proto, set(map(input_name, weights))
    for port in [port for port in model.graph.input if port.name in names]:
        declared = port.type.tensor_type
        sizes = [dim.dim_value for dim in declared.shape.dim]
        weight = model.graph.initializer.add(name=port.name, data_type=declared.elem_type, dims=sizes)
        weight.data_location = onnx.TensorProto.EXTERNAL
        weight.external_data.add(key="location", value=port.name)
        model.graph.input.remove(port)
    return model
