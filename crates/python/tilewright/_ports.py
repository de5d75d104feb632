"""The inputs and outputs of models and engines."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ._dtypes import DType, Element


@dataclass(frozen=True)
class Port:
    """An input or an output. The type and the shape of a sequence are those of its elements."""

    name: str
    dtype: DType | None
    """`object` for strings. None where it is not known."""
    shape: tuple[int | str, ...] | None
    """A dynamic dimension is a name or a formula. None where the rank is not known."""
    is_sequence: bool = False
    is_optional: bool = False


def ports(rows: Iterable[Any], elements: Mapping[Any, Element]) -> list[Port]:
    return [
        Port(name, elements[kind].numpy if kind in elements else None, None if shape is None else tuple(shape), *flags)
        for name, kind, shape, *flags in rows
    ]
