"""The inputs and stages that a definition reads."""

from collections.abc import Sequence

from .. import _native
from .._dtypes import BY_NAME
from .._native import Handle
from ._terms import Index, Term, index_handle

Position = Index | Term | int


class Array:
    """An input or a stage. `x[i, j + 1]` is an element, and an integer term is a position from data."""

    # Python would otherwise iterate by indexing, without end.
    __iter__ = None

    def __init__(self, definition: Handle, handle: Handle) -> None:
        self._definition = definition
        self._handle = handle
        element, sizes = _native.array_type(handle)
        self.dtype = BY_NAME[element].numpy
        self.shape = tuple(Index(definition, size) for size in sizes)

    def __getitem__(self, index: Position | Sequence[Position]) -> Term:
        return self._read(index, None)

    def at_or(self, index: Position | Sequence[Position], fill: float) -> Term:
        """The element at an index, or `fill` where that lies outside the array."""
        return self._read(index, fill)

    def _read(self, index: Position | Sequence[Position], fill: float | None) -> Term:
        positions = index if isinstance(index, Sequence) else [index]
        at = [index_handle(self._definition, p.to_index() if isinstance(p, Term) else p) for p in positions]
        return Term(_native.element(self._handle, at, fill))
