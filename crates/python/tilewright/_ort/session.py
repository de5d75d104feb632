"""A model behind the interface of ONNX Runtime's sessions."""

import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from .._dtypes import element_of
from .._errors import InvalidError
from .._model import Model, Source, as_model
from .._options import Options
from .._ports import Port
from .binding import IOBinding, OrtValue
from .providers import CPU, CUDA, Provider, choose, options_for
from .settings import RunOptions, SessionOptions
from .specializing import Engines


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. A dynamic dimension is its name, or None if it has none."""

    name: str
    type: str
    """Such as "tensor(float)"."""
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """What the model's file says of itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _node_arg(port: Port) -> NodeArg:
    kind = f"tensor({'undefined' if port.dtype is None else element_of(port.dtype).onnx_name})"
    kind = f"seq({kind})" if port.is_sequence else kind
    # The importer names a dimension that has no name after its place.
    shape = [None if dim == f"{port.name}.{axis}" else dim for axis, dim in enumerate(port.shape or ())]
    return NodeArg(port.name, f"optional({kind})" if port.is_optional else kind, [] if port.is_sequence else shape)


class InferenceSession:
    """Takes the place of `onnxruntime.InferenceSession`. Any number of threads may run it at once."""

    def __init__(
        self,
        path_or_bytes: Model | Source,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        disabled_optimizers: object = None,
        enable_fallback: object = None,
        **options: Unpack[Options],
    ) -> None:
        """Compiles the model, or takes its engine from the cache. Tilewright's own options come before the others."""
        self._model = as_model(path_or_bytes)
        self._settings = sess_options or SessionOptions()
        self._own_options = options
        self._positions = {port.name: position for position, port in enumerate(self._model.outputs)}
        if self._settings.enable_profiling:
            warnings.warn("no profile is written; run `tilewright profile MODEL --trace FILE`", stacklevel=2)
        if self._settings.optimized_model_filepath:
            warnings.warn("no optimised model is written; the cache keeps the engine instead", stacklevel=2)
        self._compile(*choose(providers, provider_options))

    def _compile(self, provider: str, settings: dict[str, Any]) -> None:
        named = {dim for port in self._model.inputs for dim in port.shape or ()}
        # ONNX Runtime's own class of options does not show these.
        dims = {name: size for name, size in getattr(self._settings, "_dims", {}).items() if name in named}
        options = options_for(provider, settings)
        options.update({"threads": self._settings.intra_op_num_threads or None, "dims": dims})
        options.update(self._own_options)
        self._engines = Engines(self._model, options)
        self._card = (options.get("device") or 0) if options.get("target") == "cuda" else None
        self._provider = CUDA if provider == CPU and self._card is not None else provider
        self._provider_settings = settings

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """The named outputs, or all of them."""
        for value in input_feed.values():
            if type(value) is OrtValue:
                outputs = self.run_with_ort_values(output_names, input_feed, run_options)
                return [output.numpy() for output in outputs]
        return self._run(output_names, input_feed, None, run_options)

    def _run(
        self,
        names: Sequence[str] | None,
        feed: Mapping[str, Any],
        out: Mapping[str, Any] | None,
        run_options: RunOptions | None,
    ) -> list[Any]:
        if run_options is not None and run_options.terminate:
            raise InvalidError("the run's options have `terminate` set", "clear it")
        if not names:
            return self._engines.run(feed, out)
        try:
            positions = [self._positions[name] for name in names]
        except KeyError as name:
            raise InvalidError(f"the model has no output named {name}", f"it has {list(self._positions)}") from None
        outputs = self._engines.run(feed, out)
        return [outputs[position] for position in positions]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """Like `run`. Where an input lies on the device, the outputs stay there."""

        def unwrapped(value: Any) -> Any:
            if not isinstance(value, OrtValue):
                return value
            return value.numpy() if self._card is None else value._array

        feed = {name: unwrapped(value) for name, value in input_dict_ort_values.items()}
        return list(map(OrtValue, self._run(output_names, feed, None, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on another thread, which then calls `callback(outputs, user_data, error)`. The error is text."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                outputs, failure = self.run(output_names, feed, run_options), ""
            except Exception as error:
                outputs, failure = [], str(error)
            callback(outputs, user_data, failure)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        """An empty binding for `run_with_iobinding`."""
        return IOBinding()

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        """Runs on the bound inputs, and waits for the bound outputs."""
        iobinding._take(self._run(list(iobinding._outputs), *iobinding._arguments(self._card), run_options))

    def get_inputs(self) -> list[NodeArg]:
        """As the model declares them, without those that have initializers."""
        return list(map(_node_arg, self._model.inputs))

    def get_outputs(self) -> list[NodeArg]:
        """As the model declares them."""
        return list(map(_node_arg, self._model.outputs))

    def get_overridable_initializers(self) -> list[NodeArg]:
        """There are none, since weights are packed into the engine. `Model` can replace them beforehand."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        """The model's producer, description and properties."""
        return ModelMetadata(**self._model._native.metadata())

    def get_session_options(self) -> SessionOptions:
        """Those that the session was made with."""
        return self._settings

    def get_providers(self) -> list[str]:
        """The one provider that runs the model."""
        return [self._provider]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """That provider's settings, as text."""
        settings = (
            self._provider_settings if self._card is None else {**self._provider_settings, "device_id": self._card}
        )
        return {self._provider: {name: str(value) for name, value in settings.items()}}

    def set_providers(
        self, providers: Sequence[Provider] | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """Compiles the model for the first of them that is available."""
        self._compile(*choose(providers, provider_options))

    def disable_fallback(self) -> None:
        """A run never falls back to another provider."""
