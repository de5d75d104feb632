"""An operator with its schedules."""

from collections.abc import Callable
from typing import Any

from .. import _native
from .._native import Schedule
from .._values import Array, decode, encode
from ._definition import Definition

Define = Callable[[Definition], object]
Write = Callable[[Schedule], object]


class Operator:
    """A definition and its schedules, under an ONNX domain and name. Give it to a build in `operators`."""

    def __init__(self, domain: str, name: str, define: Define) -> None:
        """`define` is called for each node of this operator, on another thread, when a model is checked or built."""
        self.domain = domain
        self.name = name
        self._define = define
        self._on_cpu: list[tuple[str, Write]] = []
        self._on_gpu: list[tuple[str, Write]] = []

    def on_cpu(self, stage: str) -> Callable[[Write], Write]:
        """Decorates a function that adds steps to a stage's schedule for CPUs."""
        return _adding(self._on_cpu, stage)

    def on_gpu(self, stage: str) -> Callable[[Write], Write]:
        """Like `on_cpu`, for GPUs."""
        return _adding(self._on_gpu, stage)

    def interpret(self, *inputs: Any, **attributes: int | float | str | list[int] | list[float]) -> list[Array]:
        """What the definition means, found slowly by the reference interpreter, without any schedule or compiler."""
        outputs = _native.interpret(self._described(), [encode(value) for value in inputs], list(attributes.items()))
        return list(map(decode, outputs))

    def _described(self) -> object:
        return self.domain, self.name, lambda handle: self._define(Definition(handle)), self._on_cpu, self._on_gpu

    def __repr__(self) -> str:
        return f"<tilewright.custom.Operator {self.domain}.{self.name}>"


def _adding(schedules: list[tuple[str, Write]], stage: str) -> Callable[[Write], Write]:
    def add(write: Write) -> Write:
        schedules.append((stage, write))
        return write

    return add


def operator(domain: str, name: str) -> Callable[[Define], Operator]:
    """Makes an `Operator` of the definition that it decorates."""
    return lambda define: Operator(domain, name, define)
