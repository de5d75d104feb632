"""Expressions of elements and of positions. They can be used only within the call that made them."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from .. import _native
from .._dtypes import BY_NAME, DType, element_of
from .._native import Handle


def _unary(name: str) -> Callable[[Term], Term]:
    return lambda term: Term(_native.term_unary(name, term._handle))


def _binary(name: str, reflected: bool = False) -> Callable[[Term, Term | float], Term]:
    def method(term: Term, other: Term | float) -> Term:
        a, b = term._handle, term._beside(other)._handle
        return Term(_native.term_binary(name, b, a) if reflected else _native.term_binary(name, a, b))

    return method


_divide, _remainder = _binary("div"), _binary("rem")


class Term:
    """One element's worth of arithmetic, with numbers and with terms of its own type.

    Integers wrap, and dividing them by zero gives zero. `/` is for floats; `//` and `%` round down as Python's do.
    """

    # NumPy's scalars would otherwise take a term for an element of an array.
    __array_ufunc__ = None

    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    @property
    def dtype(self) -> DType:
        """Its element type."""
        return BY_NAME[_native.term_type(self._handle)].numpy

    @property
    def _is_float(self) -> bool:
        return "f" in _native.term_type(self._handle)

    def _beside(self, other: Any) -> Term:
        if isinstance(other, Term):
            return other
        if isinstance(other, np.bool_ | numbers.Integral) and not self._is_float:
            return Term(_native.term_beside(self._handle, (int(other) + 2**63) % 2**64 - 2**63))
        if isinstance(other, numbers.Real) and self._is_float:
            return Term(_native.term_beside(self._handle, float(other)))
        remedy = "call `to_term` on the index" if isinstance(other, Index) else "cast the term, or give such a number"
        raise TypeError(f"a term of {self.dtype} does not go with a {type(other).__name__}; {remedy}")

    def cast(self, dtype: Any) -> Term:
        """Converts as ONNX's Cast does."""
        return Term(_native.term_cast(self._handle, element_of(dtype).name))

    def select(self, if_true: Term | float, if_false: Term | float) -> Term:
        """`if_true` where this boolean holds, and `if_false` elsewhere. One must be a term, and both are evaluated."""
        typed = if_true if isinstance(if_true, Term) else if_false
        if not isinstance(typed, Term):
            raise TypeError("one of the choices must be a term; make one with `Definition.number` or `cast`")
        return Term(_native.term_select(self._handle, typed._beside(if_true)._handle, typed._beside(if_false)._handle))

    def to_index(self) -> Index:
        """This integer as a position. A negative one counts from the end, and one out of range fails the run."""
        return Index(None, _native.term_to_index(self._handle))

    __neg__, __invert__, __abs__ = _unary("neg"), _unary("not"), _unary("abs")
    floor, ceil, round, sqrt = _unary("floor"), _unary("ceil"), _unary("round"), _unary("sqrt")
    exp, expm1, log, log1p = _unary("exp"), _unary("exp_m1"), _unary("ln"), _unary("ln_1p")
    sin, cos, atan = _unary("sin"), _unary("cos"), _unary("atan")
    tanh, erf, sigmoid = _unary("tanh"), _unary("erf"), _unary("sigmoid")

    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", reflected=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", reflected=True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", reflected=True)
    __and__, __rand__ = _binary("bitand"), _binary("bitand", reflected=True)
    __or__, __ror__ = _binary("bitor"), _binary("bitor", reflected=True)
    __xor__, __rxor__ = _binary("bitxor"), _binary("bitxor", reflected=True)
    __lt__, __gt__ = _binary("lt"), _binary("lt", reflected=True)
    __le__, __ge__ = _binary("le"), _binary("le", reflected=True)
    min, max = _binary("min"), _binary("max")

    def __eq__(self, other: Term | float) -> Term:  # type: ignore[override]
        return _binary("equals")(self, other)

    def __ne__(self, other: Term | float) -> Term:  # type: ignore[override]
        return ~(self == other)

    def __truediv__(self, other: Term | float) -> Term:
        if not self._is_float:
            raise TypeError(f"`/` is for floats, not {self.dtype}; use `//`, or cast the term")
        return _divide(self, other)

    def __rtruediv__(self, other: float) -> Term:
        return self._beside(other) / self

    def _rounded_up(self, divisor: Term) -> Term:
        """Whether the quotient that is truncated lies above the true one."""
        remainder = _remainder(self, divisor)
        return (remainder != 0) & ((remainder < 0) ^ (divisor < 0))

    def __floordiv__(self, other: Term | float) -> Term:
        quotient = _divide(self, other)
        if self._is_float:
            return quotient.floor()
        return self._rounded_up(self._beside(other)).select(quotient - 1, quotient)

    def __rfloordiv__(self, other: float) -> Term:
        return self._beside(other) // self

    def __mod__(self, other: Term | float) -> Term:
        remainder = _remainder(self, other)
        return self._rounded_up(self._beside(other)).select(remainder + other, remainder)

    def __rmod__(self, other: float) -> Term:
        return self._beside(other) % self

    def __bool__(self) -> NoReturn:
        raise TypeError("a term has no value until the kernel runs; use `select`, `min`, `max`, `&`, `|` and `~`")


def _of_indices(name: str, reflected: bool = False) -> Callable[[Index, Index | int], Index]:
    def method(index: Index, other: Index | int) -> Index:
        if index._definition is None:
            raise TypeError("an index from data can only select an element; compute with the term, then `to_index`")
        a, b = index._handle, index_handle(index._definition, other)
        return Index(index._definition, _native.index_binary(name, *((b, a) if reflected else (a, b))))

    return method


class Index:
    """A size, or a position along an axis. It takes `+ - * // %` with other indices and with integers."""

    __array_ufunc__ = None

    def __init__(self, definition: Handle | None, handle: Handle) -> None:
        self._definition = definition
        self._handle = handle

    @property
    def fixed(self) -> int | None:
        """Its value, if that is the same in every run and at every position."""
        return _native.index_fixed(self._handle)

    def to_term(self) -> Term:
        """The index as a term of int64."""
        return Term(_native.index_to_term(self._handle))

    __add__, __radd__ = _of_indices("add"), _of_indices("add", reflected=True)
    __sub__, __rsub__ = _of_indices("sub"), _of_indices("sub", reflected=True)
    __mul__, __rmul__ = _of_indices("mul"), _of_indices("mul", reflected=True)
    __floordiv__, __rfloordiv__ = _of_indices("div"), _of_indices("div", reflected=True)
    __mod__, __rmod__ = _of_indices("rem"), _of_indices("rem", reflected=True)
    min, max = _of_indices("min"), _of_indices("max")

    def __neg__(self) -> Index:
        return 0 - self

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError("indices cannot be compared; use `fixed`, `to_term` or `Definition.require_equal`")

    def __bool__(self) -> NoReturn:
        raise TypeError("an index has no value until the kernel runs; use `fixed`")


def index_handle(definition: Handle, index: Index | int) -> Handle:
    return index._handle if isinstance(index, Index) else _native.index(definition, operator.index(index))


def term_handle(term: object) -> Handle:
    if not isinstance(term, Term):
        raise TypeError(f"a term is needed, not a {type(term).__name__}")
    return term._handle
