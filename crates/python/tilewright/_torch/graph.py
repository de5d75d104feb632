"""A functional graph that runs as one engine."""

import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .._engine import Engine
from .._model import Model, compile
from .._values import is_torch, to_torch
from .export import export, input_name, refuse_randomness

_NUMBERS = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64, torch.SymBool: torch.bool}


def _state(weight: torch.Tensor) -> tuple[int, int]:
    """It changes when the weight is written or moved. A tensor made in inference mode counts no writes."""
    return weight.data_ptr(), 0 if weight.is_inference() else weight._version


def _restorer(traced: Any) -> Callable[[torch.Tensor], Any]:
    """Gives an output the device and the order in memory that the code after the graph was traced with."""
    if not is_torch(traced):
        return lambda output: output.item()
    device = traced.device
    sizes, strides = (
        [x.node.hint if isinstance(x, torch.SymInt) else x for x in xs] for xs in (traced.shape, traced.stride())
    )
    # Where a size comes from data, PyTorch makes the tensor row-major.
    is_known = None not in sizes + strides
    moving = [axis for axis in range(traced.ndim) if is_known and sizes[axis] > 1 and strides[axis]]
    order = sorted(moving, key=lambda axis: -strides[axis])
    if order == moving:
        return lambda output: output.to(device)
    return lambda output: output.to(device).movedim(order, moving).contiguous().movedim(moving, order)


@dataclass
class _Packed:
    """An engine with the weights of one module. Modules of one class share a graph."""

    engine: Engine
    states: list[tuple[int, int]]
    watchers: list[weakref.ref[torch.Tensor]]


@dataclass
class _Exported:
    model: bytes
    numbers: dict[int, Any]
    """Arguments that are built in, by position."""
    sizes: list[tuple[int, int, int]]
    """The position, axis and size of each dynamic dimension that the exporter has fixed."""
    engines: dict[tuple[int, ...], _Packed] = field(default_factory=dict)
    """By the identities of the weights."""

    def serves(self, arguments: Sequence[Any]) -> bool:
        return all(arguments[position] == value for position, value in self.numbers.items()) and all(
            arguments[position].shape[axis] == size for position, axis, size in self.sizes
        )


class CompiledGraph:
    """It is built at its first call, which brings the weights' values, and again whenever those change."""

    # PyTorch then passes the arguments as one list.
    _boxed_call = True

    def __init__(self, module: torch.fx.GraphModule, weights: Sequence[int], options: Mapping[str, Any]) -> None:
        refuse_randomness(module.graph)
        self._module, self._options = module, options
        placeholders = module.graph.find_nodes(op="placeholder")
        examples = [node.meta.get("val") for node in placeholders]
        self._dynamic_axes: dict[int, list[int]] = {}
        places: dict[object, tuple[int, int]] = {}
        for position, example in enumerate(examples):
            if is_torch(example):
                sizes = {axis: size for axis, size in enumerate(example.shape) if isinstance(size, torch.SymInt)}
                self._dynamic_axes[position] = list(sizes)
                places |= {size.node.expr: (position, axis) for axis, size in sizes.items()}
        self._sizes = {
            position: places[example.node.expr]
            for position, example in enumerate(examples)
            if isinstance(example, torch.SymInt) and example.node.expr in places
        }
        """For each number that is a tensor's size, that tensor's position and the axis."""
        self._numbers = [
            position
            for position, node in enumerate(placeholders)
            if node.users and position not in self._dynamic_axes and position not in self._sizes
        ]
        self._weights = [position for position in weights if self._dynamic_axes.get(position) == []]
        self._inputs = {input_name(at): at for at in self._dynamic_axes if at not in self._weights}
        self._results = [
            node.meta["val"] if isinstance(node, torch.fx.Node) else node for node in module.graph.output_node().args[0]
        ]
        """What tracing made of each result. Those that are neither tensors nor symbolic are the results themselves."""
        self._computed = {at: _restorer(x) for at, x in enumerate(self._results) if is_torch(x) or type(x) in _NUMBERS}
        self._card = next((x.device.index for x in [*examples, *self._results] if is_torch(x) and x.is_cuda), None)
        self._exports: list[_Exported] = []
        self._building = threading.Lock()

    def __call__(self, arguments: list[Any]) -> list[Any]:
        results = list(self._results)
        if self._computed:
            outputs = self._engine(arguments).run({name: arguments[at] for name, at in self._inputs.items()})
            for (position, restore), output in zip(self._computed.items(), outputs, strict=True):
                results[position] = restore(output if is_torch(output) else to_torch(output))
        return results

    def _engine(self, arguments: list[Any]) -> Engine:
        weights = [arguments[position] for position in self._weights]
        identities, states = tuple(map(id, weights)), list(map(_state, weights))
        with self._building:
            exported = next((own for own in self._exports if own.serves(arguments)), None) or self._export(arguments)
            engines = exported.engines
            if identities not in engines or engines[identities].states != states:
                watchers = [weakref.ref(weight, lambda _: engines.pop(identities, None)) for weight in weights]
                engines[identities] = _Packed(self._compile(exported, arguments), states, watchers)
            return engines[identities].engine

    def _export(self, arguments: list[Any]) -> _Exported:
        def function(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
            given = dict(enumerate(arguments)) | dict(zip(self._dynamic_axes, tensors, strict=True))
            given |= {position: given[tensor].shape[axis] for position, (tensor, axis) in self._sizes.items()}
            results = self._module(*given.values())
            kinds = {at: _NUMBERS.get(type(self._results[at])) for at in self._computed}
            return tuple(torch.scalar_tensor(results[at], dtype=to) if to else results[at] for at, to in kinds.items())

        tensors = {position: arguments[position] for position in self._dynamic_axes}
        model = export(function, self._module, tensors, self._dynamic_axes, self._weights)
        declared = {self._inputs[port.name]: port.type.tensor_type.shape.dim for port in model.graph.input}
        dynamic = [(position, axis) for position, axes in self._dynamic_axes.items() for axis in axes]
        sizes = [
            (at, axis, tensors[at].shape[axis]) for at, axis in dynamic if declared[at][axis].HasField("dim_value")
        ]
        self._exports.append(_Exported(model.SerializeToString(), {at: arguments[at] for at in self._numbers}, sizes))
        return self._exports[-1]

    def _compile(self, exported: _Exported, arguments: list[Any]) -> Engine:
        options: dict[str, Any] = {"examples": {name: arguments[at] for name, at in self._inputs.items()}}
        options |= (
            {"threads": torch.get_num_threads()} if self._card is None else {"target": "cuda", "device": self._card}
        )
        model = Model(exported.model, weights={input_name(at): arguments[at] for at in self._weights})
        return compile(model, **(options | dict(self._options)))
