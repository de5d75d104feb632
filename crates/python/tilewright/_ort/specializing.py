"""The engines of a model that may need its inputs before it can be compiled."""

import threading
from collections.abc import Mapping
from typing import Any

from .._engine import Engine
from .._errors import Error, InputError
from .._model import Model, compile
from .._options import Options

# The engines that stay loaded. The others are still in the cache.
_KEPT = 16
_NEEDS_SHAPE = "needs-shape"
NEEDS_INPUTS = ("needs-constant", _NEEDS_SHAPE)


class Engines:
    """Most models have one engine. Where inputs decide ranks, axes or lengths of sequences, each case gets its own."""

    def __init__(self, model: Model, options: Options) -> None:
        self._model = model
        self._options = options
        self._building = threading.Lock()
        self._loaded: tuple[Engine, ...] = ()
        self._has_cases = any(port.is_sequence or port.is_optional or port.shape is None for port in model.inputs)
        try:
            self._loaded = (compile(model, **options),)
        except Error as error:
            if error.code not in NEEDS_INPUTS:
                raise
            self._has_cases = True

    def run(self, feed: Mapping[str, Any], out: Mapping[str, Any] | None = None) -> list[Any]:
        tried = self._loaded
        for engine in tried:
            try:
                return engine.run(feed, out=out)
            except InputError:
                if not (self._has_cases or self._names_disagree(feed)):
                    raise
        with self._building:
            is_stale = self._loaded is not tried
            if not is_stale:
                engine = self._compile_for(feed)
                outputs = engine.run(feed, out=out)
                self._loaded = (engine, *tried[: _KEPT - 1])
        return self.run(feed, out) if is_stale else outputs

    def _compile_for(self, feed: Mapping[str, Any]) -> Engine:
        names = [port.name for port in self._model.inputs]
        missing = [port.name for port in self._model.inputs if port.name not in feed and not port.is_optional]
        unknown = [name for name in feed if name not in names]
        if missing or unknown:
            cause = f"input {missing[0]!r} is missing" if missing else f"the model has no input named {unknown[0]!r}"
            raise InputError(cause, f"the model takes {names}")
        options: Options = {**self._options, "examples": {name: feed.get(name) for name in names}}
        try:
            return compile(self._model, **options)
        except Error as error:
            if error.code != _NEEDS_SHAPE:
                raise
        options["shapes"] = {name: value.shape for name, value in feed.items() if hasattr(value, "shape")}
        return compile(self._model, **options)

    def _names_disagree(self, feed: Mapping[str, Any]) -> bool:
        """ONNX Runtime lets dimensions of one name differ, and exporters rely on that."""
        sizes: dict[str, int] = {}
        return any(
            isinstance(dim, str) and sizes.setdefault(dim, size) != size
            for port in self._model.inputs
            for dim, size in zip(port.shape or (), getattr(feed.get(port.name), "shape", ()), strict=False)
        )
