"""Sorts, scans, reductions and the other parallel primitives, on every target.

An *item* is one element from each of several arrays of one length, its *fields*. *Offsets* are integers, one more than
there are segments, which ascend from 0 to the number of items. Each function here makes a `Primitive`, and names its
inputs and then its outputs. Counts and positions are int64.

>>> keys, values = primitives.sort(Order.descending())(keys, values)
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Unpack

from . import _native
from ._device import DeviceRun, card_of, first_on_device
from ._options import Options, convert
from ._values import decode, encode, is_torch, to_torch
from .custom import Combine, Order, Term
from .custom._functions import Traced, describe, of_fields, of_two_items

__all__ = [
    "Combine", "Order", "Primitive", "Runner", "Term", "adjacent_difference", "arg_max", "arg_min", "copy_ranges",
    "exclusive_scan", "exclusive_scan_by_key", "histogram_even", "histogram_ranged", "inclusive_scan",
    "inclusive_scan_by_key", "largest", "partition", "reduce", "reduce_by_key", "reduce_segments", "run_lengths",
    "select", "select_flagged", "smallest", "sort", "sort_segments", "sparse_product", "unique",
]  # fmt: skip


class Primitive:
    """An operation on whole arrays. Keep it: its first call with some types and lengths compiles their kernels."""

    def __init__(self, name: str, argument: object = None, transforms: Sequence[Traced] = ()) -> None:
        self._name = name
        self._argument = argument
        self._transforms = list(transforms)
        self._runners: dict[int | None, Runner] = {}

    def transformed(self, transform: Callable[..., Term | tuple[Term, ...]]) -> Primitive:
        """Replaces the first fields, one for each parameter, by the function's results as they are read."""
        return Primitive(self._name, self._argument, [*self._transforms, of_fields(transform, None)])

    def __call__(self, *inputs: Any) -> list[Any]:
        """Runs where the inputs lie: on their CUDA device, or else on the CPU."""
        card = card_of(first_on_device(inputs))
        if card not in self._runners:
            self._runners[card] = Runner(self) if card is None else Runner(self, target="cuda", device=card)
        return self._runners[card](*inputs)

    def __repr__(self) -> str:
        return f"<tilewright.primitives.Primitive {self._name}>"


class Runner:
    """A primitive on a chosen target. Its calls follow each other, so make one for each thread that is to overlap."""

    def __init__(self, primitive: Primitive, *, lengths_up_to: int = 0, **options: Unpack[Options]) -> None:
        """With `lengths_up_to`, one set of kernels serves all inputs that are no longer."""
        described = primitive._name, primitive._argument, primitive._transforms
        self._native = _native.Runner(*described, lengths_up_to, convert(options))
        self._card = (options.get("device") or 0) if options.get("target") == "cuda" else None

    def __call__(self, *inputs: Any) -> list[Any]:
        """The outputs are of the inputs' library, as in `Engine.run`. One that comes with a count is cut to it."""
        leader = first_on_device(inputs)
        if leader is None:
            outputs = list(map(decode, self._native.run([encode(value) for value in inputs])))
            return list(map(to_torch, outputs)) if any(map(is_torch, inputs)) else outputs
        run = DeviceRun(self._card, leader)
        self._native.enqueue([run.input(value) for value in inputs], run.allocator({}), run.stream)
        return run.results()


def reduce(combine: Combine | str = "sum") -> Primitive:
    """Fields → the combination of all items, without axes."""
    return Primitive("reduce", describe(combine))


def arg_min() -> Primitive:
    """A field → the element that an ascending sort would put first, and its position, or -1."""
    return Primitive("arg_min")


def arg_max() -> Primitive:
    """The same for a descending sort, so a NaN wins."""
    return Primitive("arg_max")


def reduce_by_key(combine: Combine | str = "sum") -> Primitive:
    """Keys, fields → the count of runs of equal keys, each run's key, and the combination of its items."""
    return Primitive("reduce_by_key", describe(combine))


def reduce_segments(combine: Combine | str = "sum") -> Primitive:
    """Offsets, fields → the combination of each segment's items."""
    return Primitive("reduce_segments", describe(combine))


def inclusive_scan(combine: Combine | str = "sum") -> Primitive:
    """Fields → the combination up to each item."""
    return Primitive("inclusive_scan", describe(combine))


def exclusive_scan(combine: Combine | str = "sum") -> Primitive:
    """Fields → the combination before each item."""
    return Primitive("exclusive_scan", describe(combine))


def inclusive_scan_by_key(combine: Combine | str = "sum") -> Primitive:
    """Keys, fields → an inclusive scan of each run of equal keys."""
    return Primitive("inclusive_scan_by_key", describe(combine))


def exclusive_scan_by_key(combine: Combine | str = "sum") -> Primitive:
    """Keys, fields → an exclusive scan of each run of equal keys."""
    return Primitive("exclusive_scan_by_key", describe(combine))


def sort(order: Order | None = None) -> Primitive:
    """Fields → the items, sorted stably. By default they ascend by the first field."""
    return Primitive("sort", (order or Order.ascending())._described)


def sort_segments(order: Order | None = None) -> Primitive:
    """Offsets, fields → the items, with each segment sorted stably."""
    return Primitive("sort_segments", (order or Order.ascending())._described)


def largest(count: int) -> Primitive:
    """A field → the first `count` elements of a descending sort, or all if there are fewer, and their positions."""
    return Primitive("largest", count)


def smallest(count: int) -> Primitive:
    """The same for an ascending sort."""
    return Primitive("smallest", count)


def select(keep: Callable[..., Term]) -> Primitive:
    """Fields → the count of the items whose first fields satisfy `keep`, and those items in order."""
    return Primitive("select", of_fields(keep, 1))


def select_flagged() -> Primitive:
    """Boolean flags, fields → the count of the flagged items, and those items in order."""
    return Primitive("select_flagged")


def partition(keep: Callable[..., Term]) -> Primitive:
    """Fields → what `select` gives, then the same for the other items."""
    return Primitive("partition", of_fields(keep, 1))


def unique() -> Primitive:
    """Fields → the count of runs in which the first field is equal, and each run's first item."""
    return Primitive("unique")


def run_lengths() -> Primitive:
    """A field → the count of runs of equal elements, each run's element, and its length."""
    return Primitive("run_lengths")


def adjacent_difference(difference: Callable[[Any, Any], Any] = lambda a, b: a - b, fields: int = 1) -> Primitive:
    """Fields → the first item, then `difference` of each later item and the one before it."""
    return Primitive("adjacent_difference", of_two_items(difference, fields, fields))


def histogram_even(bins: int, lower: float, upper: float) -> Primitive:
    """Samples → the count in each of `bins` equal parts from `lower` to just below `upper`."""
    return Primitive("histogram_even", (bins, lower, upper))


def histogram_ranged() -> Primitive:
    """Ascending levels, samples → the count from each level to just below the next."""
    return Primitive("histogram_ranged")


def copy_ranges() -> Primitive:
    """From, to, lengths, destination, source → a copy of the destination with each range of the source in it."""
    return Primitive("copy_ranges")


def sparse_product() -> Primitive:
    """Offsets, columns, vector, values → the product of a matrix in compressed sparse rows with the vector."""
    return Primitive("sparse_product")
