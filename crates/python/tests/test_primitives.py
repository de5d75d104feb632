"""Each parallel primitive against NumPy."""

from typing import Any

import numpy as np
import pytest
import tilewright
from numpy.testing import assert_equal
from tilewright import primitives as p

X = np.array([3, -1, 4, 4, -5, 9], np.int32)
KEYS = np.array([1, 1, 2, 2, 2, 1], np.int32)
OFFSETS = np.array([0, 2, 2, 6])
RECURRENCE = p.Combine([1, 0], lambda f, g: (f[0] * g[0], f[1] * g[0] + g[1]))

CASES = [
    (p.reduce().transformed(lambda x, y: x * y), [X, KEYS], [X @ KEYS]),
    (p.arg_min(), [X], [-5, 4]),
    (p.arg_max(), [X], [9, 5]),
    (p.reduce_by_key("max"), [KEYS, X], [3, [1, 2, 1], [3, 4, 9]]),
    (p.reduce_segments("product"), [OFFSETS, X], [[-3, 1, -720]]),
    (p.inclusive_scan(RECURRENCE), [KEYS, X], [KEYS.cumprod(), [3, 2, 8, 20, 35, 44]]),
    (p.exclusive_scan(), [X], [X.cumsum() - X]),
    (p.inclusive_scan_by_key(), [KEYS, X], [[3, 2, 4, 8, 3, 9]]),
    (p.exclusive_scan_by_key(), [KEYS, X], [[0, 3, 0, 4, 8, 0]]),
    (p.sort(p.Order.descending()), [KEYS, X], [[2, 2, 2, 1, 1, 1], [4, 4, -5, 3, -1, 9]]),
    (p.sort_segments(p.Order.by(lambda a, b: abs(a) > abs(b))), [OFFSETS, X], [[3, -1, 9, -5, 4, 4]]),
    (p.largest(2), [X], [[9, 4], [5, 2]]),
    (p.smallest(2), [X], [[-5, -1], [4, 1]]),
    (p.select(lambda x: x % 3 == 1), [X, KEYS], [3, [4, 4, -5], [2, 2, 2]]),
    (p.select_flagged(), [X < 0, X], [2, [-1, -5]]),
    (p.partition(lambda x: x < 0), [X], [2, [-1, -5], 4, [3, 4, 4, 9]]),
    (p.unique(), [KEYS], [3, [1, 2, 1]]),
    (p.run_lengths(), [KEYS], [3, [1, 2, 1], [2, 3, 1]]),
    (p.adjacent_difference(), [X], [np.diff(X, prepend=0)]),
    (p.histogram_even(2, 0, 10), [X], [[3, 1]]),
    (p.histogram_ranged(), [np.array([-9, 0, 5], np.int32), X], [[2, 3]]),
    (p.copy_ranges(), [[4], [1], [2], KEYS, X], [[1, -5, 9, 2, 2, 1]]),
    (p.sparse_product(), [OFFSETS, KEYS, X, X], [[-2, 0, 3]]),
]


@pytest.mark.parametrize(
    ("primitive", "inputs", "expected"), CASES, ids=[repr(case[0]).split()[1][:-1] for case in CASES]
)
def test_a_primitive_is_right(primitive: p.Primitive, inputs: list[Any], expected: list[Any]) -> None:
    assert_equal([output.tolist() for output in primitive(*inputs)], [np.asarray(own).tolist() for own in expected])


def test_a_runner_serves_every_length_up_to_its_bound() -> None:
    sort = p.Runner(p.sort(), lengths_up_to=100_000, threads=2)
    for length in (0, 1, 100_000):
        keys = np.random.default_rng(length).standard_normal(length, np.float32)
        assert_equal(sort(keys)[0], np.sort(keys))


@pytest.mark.parametrize(
    ("primitive", "inputs", "text"),
    [
        (p.reduce_segments(), [[0, 9], X], "offsets"),
        (p.sort(), [X.reshape(2, 3)], "one axis"),
        (p.reduce("mean"), [X], '"sum", "product"'),
        (p.select(lambda x: (x > 0, x < 0)), [X], "returns 2 terms"),  # type: ignore[arg-type, return-value]
        (p.select(lambda x, y: x < y), [X], "takes 2 fields"),
        (p.select(lambda x: x), [X], "bool"),
    ],
)
def test_a_wrong_call_raises(primitive: p.Primitive, inputs: list[Any], text: str) -> None:
    with pytest.raises(tilewright.InvalidError, match=text):
        primitive(*inputs)
