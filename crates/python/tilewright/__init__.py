"""Compiles ONNX models to native code, and runs them.

>>> engine = tilewright.compile("model.onnx")
>>> outputs = engine.run({"image": image})
"""

import importlib
from typing import TYPE_CHECKING

from . import _native

__version__ = _native.VERSION

PROVIDER_LIBRARY = _native.__file__
"""The path to give `onnxruntime.register_execution_provider_library`."""

if TYPE_CHECKING:
    from ._api import *  # noqa: F403
else:
    # The command starts through this file too, and should neither wait for NumPy nor share the cores with its threads.
    def __getattr__(name: str) -> object:
        if name in ("backend", "custom", "primitives"):
            return importlib.import_module(f"{__name__}.{name}")
        if name == "__all__" or not name.startswith("_"):
            api = importlib.import_module(f"{__name__}._api")
            globals().update({own: getattr(api, own) for own in [*api.__all__, "__all__"]})
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "PROVIDER_LIBRARY", "__version__", "backend"]
