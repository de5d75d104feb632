"""Custom operators that are written in Python."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
import tilewright
from numpy.testing import assert_allclose, assert_array_equal
from tilewright import custom
from tilewright.custom import Combine, Definition, Order, Schedule, Term

from samples import floats, parse

ONE = "one (float[n] x) => (float[n] y) { y = com.example.Own(x) }"


def elementwise(function: Callable[..., Term], count: int = 1) -> custom.Operator:
    def define(d: Definition) -> None:
        inputs = [d.input(f"x{number}") for number in range(count)]
        i = d.axis("i", inputs[0].shape[0])
        d.output(d.compute("y", [i], function(*(x[i] for x in inputs))))

    return custom.Operator("com.example", "Own", define)


def product() -> custom.Operator:
    @custom.operator("com.example", "Product")
    def operator(d: Definition) -> None:
        a, b = d.input("a"), d.input("b")
        d.require_equal(a.shape[1], b.shape[0])
        i, j, k = d.axis("i", a.shape[0]), d.axis("j", b.shape[1]), d.axis("k", a.shape[1])
        d.output(d.sum("c", [i, j], [k], a[i, k] * b[k, j]))

    return operator


PRODUCT = "layer (float[n, 64] a, float[64, 64] b) => (float[n, 64] y) { c = com.example.Product(a, b)  y = Relu(c) }"


def test_a_scheduled_product_is_right() -> None:
    operator, sizes, a, b = product(), [], floats(13, 64), floats(64, 64)

    @operator.on_cpu("c")
    def _(s: Schedule) -> None:
        sizes.append(s.usual_size("k"))
        s.split("i", 4, "tiles", "i").split("j", s.lanes, "panels", "j").reorder("panels", "tiles", "k", "i", "j")
        s.parallel("panels").vectorize("j", s.lanes).unroll("i").cache("b", "panels")

    assert_allclose(tilewright.compile(parse(PRODUCT), operators=[operator]).run([a, b])[0], (a @ b).clip(0), atol=1e-4)
    assert sizes[0] == 64


def test_an_illegal_step_is_refused_for_its_target() -> None:
    operator = product()
    operator.on_gpu("c")(lambda s: s.bind("k", "blocks"))
    assert tilewright.check(parse(PRODUCT), operators=[operator]).supported
    [problem] = tilewright.check(parse(PRODUCT), operators=[operator], target="cuda").problems
    assert "factor" in problem.remedy


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_arithmetic_means_what_it_does_in_numpy(dtype: Any) -> None:
    a, b = np.array([7, -7, 7, -7, 6, 0], dtype), np.array([2, 2, -2, -2, -3, 5], dtype)
    functions: list[Callable[[Any, Any], Any]] = [
        lambda a, b: a // b, lambda a, b: a % b, lambda a, b: 9 // b + 9 % b, lambda a, b: 3 - a * -b + abs(a),
        lambda a, b: (a > b) ^ (a <= 0), lambda a, b: ~(a == 7) & (b != 2) | (dtype(5) <= b),
    ]  # fmt: skip
    for function in functions:
        assert_array_equal(elementwise(function, 2).interpret(a, b)[0], function(a, b), strict=True)


def test_functions_have_numpys_names() -> None:
    x = np.array([0.25, 1.5, 2.5], np.float32)
    for name in ["floor", "ceil", "round", "sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh"]:
        assert_allclose(elementwise(getattr(Term, name)).interpret(x)[0], getattr(np, name)(x), rtol=1e-6)
    assert_allclose(
        elementwise(lambda x: (x > 1).select(0, 2**x / x**2)).interpret(x)[0], (x <= 1) * 2**x / x**2, rtol=1e-6
    )


def test_attributes_padding_and_indices_from_data() -> None:
    @custom.operator("com.example", "Window")
    def window(d: Definition) -> None:
        x, picks, taps = d.input("x"), d.input("picks"), d.floats_attribute("taps") or []
        assert (d.optional_input("bias"), d.int_attribute("absent"), x.shape[0].fixed) == (None, None, 4)
        i, p = d.axis("i", x.shape[0]), d.axis("p", picks.shape[0])
        weighted = (tap * x.at_or(i + offset - 1, 0) for offset, tap in enumerate(taps))
        smooth = d.compute("smooth", [i], sum(weighted, d.number(x.dtype, 0)))
        d.output(smooth, d.max("peak", [], [p], smooth[picks[p]]))

    smooth, peak = window.interpret(np.array([1, 2, 3, 4], np.float32), [0, -1], taps=[1.0, 2.0, 4.0])
    assert (smooth.tolist(), peak.item()) == ([10, 17, 24, 11], 11)


def test_a_team_sorts_and_scans_with_python_functions() -> None:
    @custom.operator("com.example", "Rows")
    def rows(d: Definition) -> None:
        x = d.input("x")
        team = d.teams(x.shape[0], 4, 2)
        own = x[team.row, team.position]
        ordered, origin = team.sort(Order.by_key(abs), (own, team.position.to_term()))
        running = team.inclusive_scan(Combine(-np.inf, lambda a, b: a.max(b)), ordered)
        d.output(*team.store(running=running, back=team.scatter(origin, ordered) - team.reduce("min", own)))

    x = floats(3, 8)
    text = "rows (float[n, 8] x) => (float[n, 8] a, float[n, 8] b) { a, b = com.example.Rows(x) }"
    running, back = tilewright.compile(parse(text), operators=[rows]).run([x])
    assert_array_equal(running, np.maximum.accumulate(np.take_along_axis(x, abs(x).argsort(), 1), 1))
    assert_array_equal(back, x - x.min(1, keepdims=True))


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda x: x if x > 0 else -x, "use `select`"),
        (lambda x: x.cast("i32") * 0.5, "int32 does not go with a float"),
        (lambda x: x.cast("i32") / 2, "use `//`"),
        (lambda x: x + x.cast(np.float64), "f64"),
        (lambda x: 1.0, "a term is needed"),
    ],
)
def test_a_faulty_definition_is_refused(function: Callable[[Term], Term], text: str) -> None:
    with pytest.raises(tilewright.InvalidError, match=text):
        tilewright.compile(parse(ONE), operators=[elementwise(function)])


def test_an_exception_in_a_definition_or_a_schedule_is_the_cause() -> None:
    scheduled = elementwise(abs)
    scheduled.on_cpu("y")(lambda _: 1 / 0)
    for operator in [elementwise(lambda x: x + 1 / 0), scheduled]:
        with pytest.raises(tilewright.InvalidError, match='node "y"') as raised:
            tilewright.compile(parse(ONE), operators=[operator])
        assert isinstance(raised.value.__cause__, ZeroDivisionError)


def test_a_term_cannot_outlive_its_definition() -> None:
    kept: list[Term] = []

    def keep(x: Term) -> Term:
        kept.append(x)
        return x + kept[0]

    elementwise(keep).interpret(floats(2))
    uses: list[Callable[[], object]] = [lambda: kept[0] + 1, lambda: elementwise(keep).interpret(floats(2))]
    for use in uses:
        with pytest.raises(tilewright.InvalidError, match="outside the function that made it"):
            use()
