"""Models that are ready to run."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np
from numpy import ndarray

from . import _native
from ._device import DeviceRun, first_on_device, require_fit
from ._dtypes import BY_NAME, STRING, element_of
from ._errors import InputError, InvalidError, UnsupportedError
from ._options import LoadOptions, Path, convert, require_known
from ._ports import Port, ports
from ._values import as_array, decode, encode, encode_array, is_torch, to_torch

Inputs = Mapping[str, Any] | Sequence[Any]


def by_name(inputs: Inputs, declared: Sequence[Port]) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    if not isinstance(inputs, list | tuple):
        raise TypeError(f"the inputs must be a dict by name or a list in order, not a {type(inputs).__name__}")
    if len(inputs) != len(declared):
        names = ", ".join(repr(port.name) for port in declared) or "no input"
        raise InputError(f"the number of inputs is {len(inputs)}, but must be {len(declared)}", f"give {names}")
    return {port.name: value for port, value in zip(declared, inputs, strict=True)}


class Engine:
    """A compiled model, from `compile` or `load`. Any number of threads may run it at once, and share its weights."""

    def __init__(self, native: _native.Engine) -> None:
        self._native = native
        self._card = native.card()
        self.inputs: Sequence[Port] = tuple(ports(native.inputs(), BY_NAME))
        self.outputs: Sequence[Port] = tuple(ports(native.outputs(), BY_NAME))
        self._wanted = {port.name: (port.dtype, port.is_sequence) for port in self.inputs}
        self._positions = {port.name: position for position, port in enumerate(self.outputs)}
        self._has_only_tensors = all(
            port.shape is not None and port.dtype != STRING.numpy for port in [*self.inputs, *self.outputs]
        )

    def run(self, inputs: Inputs, *, out: Mapping[str, Any] | None = None, wait: bool = True) -> list[Any]:
        """Runs the model on inputs by name or in order, and returns its outputs in order.

        The outputs are PyTorch's or CuPy's tensors where the inputs are, and otherwise NumPy's arrays. `out` has the
        caller's own for some of them, by name. With `wait=False`, a run on device tensors is only put on their
        library's current stream, and a bad index is reported by `synchronize` or by the next run that waits.
        """
        if type(inputs) is not dict:
            inputs = by_name(inputs, self.inputs)
        given = [(name, encode_array(value)) for name, value in inputs.items() if type(value) is ndarray]
        if len(given) == len(inputs) and not out:
            return list(map(decode, self._native.run(given)))
        room = {self._position(name): tensor for name, tensor in (out or {}).items()}
        leader = first_on_device([*inputs.values(), *room.values()])
        if leader is None:
            return self._run_on_host(inputs, room)
        return self._run_on_device(inputs, room, DeviceRun(self._card, leader), wait)

    def _position(self, output: str) -> int:
        if output not in self._positions:
            raise InvalidError(f"the model has no output named {output!r}", f"its outputs are {list(self._positions)}")
        return self._positions[output]

    def _run_on_host(self, inputs: Mapping[str, Any], room: Mapping[int, Any]) -> list[Any]:
        given = [(name, encode(value, *self._wanted.get(name, ()))) for name, value in inputs.items()]
        outputs = list(map(decode, self._native.run(given)))
        for position, tensor in room.items():
            if not (isinstance(tensor, ndarray) or is_torch(tensor)) or not isinstance(outputs[position], ndarray):
                raise TypeError("`out` takes arrays, for outputs that are arrays")
            made, own = outputs[position], as_array(tensor)
            require_fit(position, (element_of(made.dtype).name, made.shape), (element_of(own.dtype).name, own.shape))
            np.copyto(own, made)
        if any(map(is_torch, inputs.values())):
            outputs = to_torch(outputs)
        return [room.get(position, output) for position, output in enumerate(outputs)]

    def _run_on_device(
        self, inputs: Mapping[str, Any], room: Mapping[int, Any], run: DeviceRun, wait: bool
    ) -> list[Any]:
        if not self._has_only_tensors:
            raise UnsupportedError("a model with strings or sequences takes no device tensors", "use NumPy arrays")
        placed = [(name, run.input(value, *self._wanted.get(name, ())[:1])) for name, value in inputs.items()]
        allocate = run.allocator(room)
        self._native.enqueue(placed, allocate, run.stream, wait or run.must_wait)
        return run.results()

    def synchronize(self) -> None:
        """Waits for the runs that did not wait. Raises if one of them met a bad index."""
        self._native.synchronize()

    def save(self, path: Path) -> None:
        """Writes an engine file for `load` and for the command. It appears whole or not at all."""
        self._native.save(path)

    def __repr__(self) -> str:
        inputs, outputs = ([port.name for port in side] for side in (self.inputs, self.outputs))
        return f"<tilewright.Engine from {inputs} to {outputs} on {self._native.device_name()}>"


def load(path: Path, **options: Unpack[LoadOptions]) -> Engine:
    """Loads an engine file. It holds native code, so trust it as you would trust a program."""
    require_known(options, LoadOptions)
    return Engine(_native.Engine.load(path, convert(options)))
