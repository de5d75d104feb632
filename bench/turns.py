"""Timing in turns, so that a shared machine's drift meets every side alike. It needs no Python package."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import TypeVar

# Long enough for a peer's threads to stop spinning. Tilewright's stop in 1 ms, so its engines need none between them.
PAUSE_S = 0.06
BURST_MS = 120

T = TypeVar("T")


def one_round(turns: Mapping[str, Callable[[], T]], number: int, pause_s: float = PAUSE_S) -> dict[str, T]:
    """Call each after a pause. Odd rounds go backwards, so that no side always follows the same one."""
    results = {}
    for name in list(turns)[:: -1 if number % 2 else 1]:
        time.sleep(pause_s)
        results[name] = turns[name]()
    return results


def take_turns(turns: Mapping[str, Callable[[], T]], rounds: int, pause_s: float = PAUSE_S) -> dict[str, list[T]]:
    """Return what each gave in every round."""
    results = [one_round(turns, number, pause_s) for number in range(rounds)]
    return {name: [each[name] for each in results] for name in turns}


def paired_ratio(above: Sequence[float], below: Sequence[float]) -> float:
    """Return the median of the rounds' ratios."""
    return median(a / b for a, b in zip(above, below, strict=True))
