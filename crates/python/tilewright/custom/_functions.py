"""Users' functions of items. An item of one field is a term, and one of several is a tuple of terms."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from .._native import Handle
from ._terms import Term, term_handle

Traced = tuple[int, int, Callable[[list[Handle]], list[Handle]]]


def _results(returned: Any, count: int | None) -> list[Handle]:
    terms = returned if isinstance(returned, tuple | list) else [returned]
    if not terms or count not in (None, len(terms)):
        raise TypeError(f"the function returns {len(terms)} terms, but must return {count or 'at least 1'}")
    return [term_handle(term) for term in terms]


def of_fields(function: Callable[..., Any], results: int | None) -> Traced:
    """The function has a parameter for each of an item's first fields."""
    parameters = inspect.signature(function).parameters.values()
    fields = sum(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) and p.default is p.empty for p in parameters)
    if not fields:
        raise TypeError("the function needs a parameter for each field that it reads")
    return 1, fields, lambda handles: _results(function(*map(Term, handles)), results)


def of_two_items(function: Callable[[Any, Any], Any], fields: int, results: int) -> Traced:
    def traced(handles: list[Handle]) -> list[Handle]:
        terms = tuple(map(Term, handles))
        return _results(function(*(terms if fields == 1 else (terms[:fields], terms[fields:]))), results)

    return 2, fields, traced


class Combine:
    """An associative operator with an identity. It need not commute. "sum", "product", "min" and "max" are built in."""

    def __init__(self, identity: float | Sequence[float], function: Callable[[Any, Any], Any]) -> None:
        """`function` combines an earlier item with a later one. The identity has a number for each field."""
        numbers = list(identity) if isinstance(identity, Sequence) else [identity]
        self._described = numbers, of_two_items(function, len(numbers), len(numbers))


def describe(combine: Combine | str) -> object:
    if not isinstance(combine, Combine | str):
        raise TypeError(f"an operator is a name or a Combine with its identity, not a {type(combine).__name__}")
    return combine if isinstance(combine, str) else combine._described


class Order:
    """What a stable sort goes by. In keys, the zeros are equal and NaN is the greatest."""

    def __init__(self, function: Traced, descending: bool = False) -> None:
        self._described = function, descending

    @staticmethod
    def ascending() -> Order:
        """By the first field."""
        return Order.by_key(lambda key: key)

    @staticmethod
    def descending() -> Order:
        """By the first field, greatest first."""
        return Order.ascending().reversed()

    @staticmethod
    def by_key(key: Callable[..., Term]) -> Order:
        """Ascending by a function of an item's first fields."""
        return Order(of_fields(key, 1))

    @staticmethod
    def by(precedes: Callable[[Any, Any], Term], fields: int = 1) -> Order:
        """By whether one item belongs strictly before another, which must be a strict weak order."""
        return Order(of_two_items(precedes, fields, 1))

    def reversed(self) -> Order:
        """The other way round. Equal items still keep their order."""
        function, descending = self._described
        return Order(function, not descending)
