"""What a definition knows of its node, and what it says of its outputs."""

from collections.abc import Sequence
from typing import Any, cast

from .. import _native
from .._dtypes import element_of
from .._native import Handle
from ._arrays import Array
from ._team import Team
from ._terms import Index, Term, index_handle, term_handle

Axes = Sequence[Index]


class Definition:
    """One use of an operator. An input or an attribute of the node that it does not read is a fault."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    def input(self, name: str) -> Array:
        """The node's next input. Schedules and errors call it `name`."""
        return Array(self._handle, cast(Handle, _native.next_input(self._handle, name, False)))

    def optional_input(self, name: str) -> Array | None:
        """Like `input`, but None where the node leaves it out."""
        handle = _native.next_input(self._handle, name, True)
        return handle and Array(self._handle, handle)

    def int_attribute(self, name: str) -> int | None:
        """The node's integer of this name, or None if it has none."""
        return cast(int | None, _native.attribute(self._handle, "int", name))

    def float_attribute(self, name: str) -> float | None:
        """The node's float of this name, or None if it has none."""
        return cast(float | None, _native.attribute(self._handle, "float", name))

    def text_attribute(self, name: str) -> str | None:
        """The node's string of this name, or None if it has none."""
        return cast(str | None, _native.attribute(self._handle, "text", name))

    def ints_attribute(self, name: str) -> list[int] | None:
        """The node's list of integers of this name, or None if it has none."""
        return cast(list[int] | None, _native.attribute(self._handle, "ints", name))

    def floats_attribute(self, name: str) -> list[float] | None:
        """The node's list of floats of this name, or None if it has none."""
        return cast(list[float] | None, _native.attribute(self._handle, "floats", name))

    def axis(self, name: str, extent: Index | int) -> Index:
        """An index that runs through `range(extent)` in each stage that lists it. A schedule calls its loop `name`."""
        return Index(self._handle, _native.axis(self._handle, name, index_handle(self._handle, extent)))

    def index(self, value: int) -> Index:
        """A fixed position or size."""
        return Index(self._handle, index_handle(self._handle, value))

    def number(self, dtype: Any, value: float) -> Term:
        """A constant term."""
        return Term(_native.number(self._handle, element_of(dtype).name, value))

    def require_equal(self, a: Index | int, b: Index | int) -> None:
        """Requires two sizes to be equal. Where they are dynamic, each run checks that."""
        _native.require_equal(self._handle, index_handle(self._handle, a), index_handle(self._handle, b))

    def _stage(self, reduction: str, name: str, axes: Axes, over: Axes, term: Term) -> Array:
        kept, reduced = ([index_handle(self._handle, axis) for axis in part] for part in (axes, over))
        return Array(self._handle, _native.stage(self._handle, reduction, name, kept, reduced, term_handle(term)))

    def compute(self, name: str, axes: Axes, term: Term) -> Array:
        """A stage whose element at `axes` is `term`."""
        return self._stage("sum", name, axes, [], term)

    def sum(self, name: str, axes: Axes, over: Axes, term: Term) -> Array:
        """A stage whose element at `axes` is the sum of `term` over the other axes."""
        return self._stage("sum", name, axes, over, term)

    def product(self, name: str, axes: Axes, over: Axes, term: Term) -> Array:
        """Like `sum`, for the product."""
        return self._stage("product", name, axes, over, term)

    def min(self, name: str, axes: Axes, over: Axes, term: Term) -> Array:
        """Like `sum`, for the least."""
        return self._stage("min", name, axes, over, term)

    def max(self, name: str, axes: Axes, over: Axes, term: Term) -> Array:
        """Like `sum`, for the greatest."""
        return self._stage("max", name, axes, over, term)

    def teams(self, rows: Index | int, threads: int, items: int) -> Team:
        """A team of `threads`, a power of two, for each of `rows`. A row has `items` for each thread."""
        return Team(self._handle, *_native.teams(self._handle, index_handle(self._handle, rows), threads, items))

    def output(self, *arrays: Array) -> None:
        """Makes each array the operator's next output."""
        for array in arrays:
            if not isinstance(array, Array):
                raise TypeError(f"an output is an array, such as `compute` makes, not a {type(array).__name__}")
            _native.output(self._handle, array._handle)
