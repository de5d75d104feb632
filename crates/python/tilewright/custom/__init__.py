"""Operators of your own, written as index expressions.

>>> @custom.operator("com.example", "SquaredNorms")
... def norms(d):
...     x = d.input("x")
...     i, k = d.axis("i", x.shape[0]), d.axis("k", x.shape[1])
...     d.output(d.sum("norms", [i], [k], x[i, k] * x[i, k]))
>>> engine = tilewright.compile("model.onnx", operators=[norms])
"""

from .._native import Schedule
from ._arrays import Array
from ._definition import Definition
from ._functions import Combine, Order
from ._operator import Operator, operator
from ._team import Team
from ._terms import Index, Term

__all__ = ["Array", "Combine", "Definition", "Index", "Operator", "Order", "Schedule", "Team", "Term", "operator"]
