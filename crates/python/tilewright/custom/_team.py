"""The threads that work together on a row of items."""

from typing import Any, TypeVar

from .. import _native
from .._native import Handle
from ._arrays import Array
from ._functions import Combine, Order, describe
from ._terms import Index, Term, term_handle

Item = TypeVar("Item", Term, tuple[Term, ...])


class Team:
    """From `Definition.teams`. An item is a term or a tuple of up to eight, and each result has its form."""

    def __init__(self, definition: Handle, handle: Handle, row: Handle, position: Handle) -> None:
        self._definition = definition
        self._handle = handle
        self.row = Index(definition, row)
        """The team's number."""
        self.position = Index(definition, position)
        """An item's place in its row."""

    def _step(self, name: str, item: Any, argument: object = None, guide: Term | None = None) -> tuple[Term, ...]:
        fields = [term_handle(field) for field in (item if isinstance(item, tuple | list) else [item])]
        results = _native.team_step(self._handle, name, fields, argument, None if guide is None else term_handle(guide))
        return tuple(map(Term, results))

    def _alike(self, name: str, item: Item, argument: object = None, guide: Term | None = None) -> Item:
        results = self._step(name, item, argument, guide)
        return results[0] if isinstance(item, Term) else results

    def store(self, **terms: Term) -> tuple[Array, ...]:
        """Makes an array of `[rows, threads * items]` of each term, under its keyword's name."""
        stored = _native.team_store(self._handle, [(name, term_handle(term)) for name, term in terms.items()])
        return tuple(Array(self._definition, handle) for handle in stored)

    def reduce(self, combine: Combine | str, item: Item) -> Item:
        """Gives every item the combination of the whole row."""
        return self._alike("reduce", item, describe(combine))

    def inclusive_scan(self, combine: Combine | str, item: Item) -> Item:
        """Gives every item the combination up to it."""
        return self._alike("inclusive_scan", item, describe(combine))

    def exclusive_scan(self, combine: Combine | str, item: Item) -> Item:
        """Gives every item the combination of those before it."""
        return self._alike("exclusive_scan", item, describe(combine))

    def scan_segments(self, combine: Combine | str, heads: Term, item: Item) -> Item:
        """An inclusive scan that starts anew wherever `heads` holds."""
        return self._alike("scan_segments", item, describe(combine), heads)

    def reduce_segments(self, combine: Combine | str, heads: Term, item: Item) -> Item:
        """Gives every item the combination of its segment. One starts wherever `heads` holds."""
        return self._alike("reduce_segments", item, describe(combine), heads)

    def sort(self, order: Order, item: Item) -> Item:
        """The row's items, sorted stably."""
        return self._alike("sort", item, order._described)

    def rank(self, order: Order, item: Term | tuple[Term, ...]) -> Term:
        """The uint32 position that `sort` would give each item."""
        return self._step("rank", item, order._described)[0]

    def histogram(self, bins: Term) -> Term:
        """At each position, the uint32 count of the items whose bin is that position."""
        return self._alike("histogram", bins)

    def gather(self, source: Term, item: Item) -> Item:
        """Each item takes the one at the position `source`, or the last if there is none."""
        return self._alike("gather", item, guide=source)

    def scatter(self, destination: Term, item: Item) -> Item:
        """Each item goes to its `destination`, no two to the same. A position that none goes to holds zeros."""
        return self._alike("scatter", item, guide=destination)

    def adjacent_difference(self, x: Term) -> Term:
        """Each item less the one before it. The first stays as it is."""
        return self._alike("adjacent_difference", x)

    def discontinuities(self, x: Term) -> tuple[Term, ...]:
        """Whether each item is the first of a run of equal ones, and whether it is the last."""
        return self._step("discontinuities", x)

    def run_length_decode(self, lengths: Term, item: Item) -> Item:
        """Repeats each item as often as `lengths` says, for as long as the row is."""
        return self._alike("run_length_decode", item, guide=lengths)
