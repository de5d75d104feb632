"""What checking and calibrating a model find."""

from dataclasses import dataclass
from typing import Literal

from ._dtypes import DType


@dataclass(frozen=True)
class Problem:
    """One reason why a model cannot be compiled."""

    code: str
    """Such as "unknown-operator". Codes do not change between releases."""
    node: str | None
    reason: str
    remedy: str


@dataclass(frozen=True)
class Layer:
    """A node of the main graph, with the types of its inputs and outputs."""

    name: str
    operator: str
    support: Literal["supported", "unchecked", "unsupported"]
    inputs: list[str]
    outputs: list[str]


@dataclass(frozen=True)
class Partition:
    """Layers, by position, that can be cut out as a model of their own."""

    supported: bool
    layers: list[int]
    inputs: list[str]
    outputs: list[str]


@dataclass(frozen=True)
class Report:
    """What `check` has found."""

    problems: list[Problem]
    layers: list[Layer]
    partitions: list[Partition]

    @property
    def supported(self) -> bool:
        """Whether there is no problem."""
        return not self.problems


@dataclass(frozen=True)
class LayerPrecision:
    """The type that a layer computes in, and its number of operations."""

    name: str
    dtype: DType
    flops: int


@dataclass(frozen=True)
class PrecisionReport:
    """What `Model.calibrate` has chosen, and at what error."""

    layers: list[LayerPrecision]
    calibration: tuple[int, float]
    """How many samples the choice rests on, and the greatest relative error of an output on one of them."""
    set_aside: tuple[int, float] | None
    """The same for the samples that were set aside."""
    speed: float | None
    """As a multiple of the model's own, where it was measured."""
