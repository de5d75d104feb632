"""ONNX's backend interface. It needs the package `onnx`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from . import _native
from ._dtypes import element_of
from ._engine import by_name
from ._errors import MachineError
from ._model import Model, check
from ._options import Options
from ._ort.specializing import NEEDS_INPUTS, Engines

__all__ = [
    "TilewrightBackend", "TilewrightRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"
]  # fmt: skip


def _options(device: str, given: Mapping[str, Any]) -> Any:
    # The standard's runner passes on a test's tolerances.
    options = {name: value for name, value in given.items() if name not in ("rtol", "atol")}
    if device == "CPU":
        return options
    return {"target": "cuda", "device": int(device.partition(":")[2] or 0), **options}


class TilewrightRep(BackendRep):  # type: ignore[misc]
    """A model that is ready to run."""

    def __init__(self, model: Model, options: Options) -> None:
        self._inputs = model.inputs
        self._engines = Engines(model, options)
        self._outputs = namedtupledict("Outputs", [port.name for port in model.outputs])

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """Takes a list in order, a dict by name, or the only array. Outputs can be indexed by position or by name."""
        inputs = inputs if isinstance(inputs, Mapping | list | tuple) else [inputs]
        outputs: tuple[Any, ...] = self._outputs(*self._engines.run(by_name(inputs, self._inputs)))
        return outputs


class TilewrightBackend(Backend):  # type: ignore[misc]
    """The devices are "CPU", "CUDA" and "CUDA:N". Further keywords are Tilewright's options."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether this machine has the device."""
        kind, _, number = device.partition(":")
        is_card = kind == "CUDA" and (number or "0").isdecimal()
        return device == "CPU" or (is_card and int(number or 0) < _native.count_cards())

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
        """Whether the model can run there, if only once its inputs are known."""
        if not cls.supports_device(device):
            return False
        return all(problem.code in NEEDS_INPUTS for problem in check(model, **_options(device, options)).problems)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> TilewrightRep:
        """Compiles the model, or takes its engine from the cache."""
        if not cls.supports_device(device):
            raise MachineError(f"there is no device {device!r}", 'give "CPU", or "CUDA:N" on a machine with that card')
        return TilewrightRep(Model(model), _options(device, options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Sequence[Any] | Mapping[str, Any],
        device: str = "CPU",
        outputs_info: object = None,
        *,
        opset_version: int | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """Runs one node on arrays, one for each input that it names, by default at the newest opset."""
        names = [name for name in node.input if name]
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in given.items()}
        codes = {name: element_of(object if x.dtype.kind in "SU" else x.dtype).onnx_code for name, x in arrays.items()}
        graph = helper.make_graph(
            [node],
            "node",
            [helper.make_tensor_value_info(name, codes[name], x.shape) for name, x in arrays.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        newest = onnx.defs.onnx_opset_version() if node.domain in ("", "ai.onnx") else 1
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, opset_version or newest)])
        return cls.prepare(model, device, **options).run(arrays)


is_compatible = TilewrightBackend.is_compatible
prepare = TilewrightBackend.prepare
run_model = TilewrightBackend.run_model
run_node = TilewrightBackend.run_node
supports_device = TilewrightBackend.supports_device
