"""Values that stay where they are from run to run."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _native
from .._device import DeviceArray
from .._dtypes import BY_ONNX, DType, element_of
from .._errors import InputError, InvalidError, UnsupportedError
from .._values import Array


def _card(device_type: str, device_id: int) -> int | None:
    if device_type not in ("cpu", "cuda"):
        raise UnsupportedError(f"there is no device type {device_type!r}", 'give "cpu" or "cuda"')
    return device_id if device_type == "cuda" else None


def _dtype(element_type: Any) -> DType:
    """ONNX Runtime takes NumPy's types, and ONNX's numbers for them."""
    if not isinstance(element_type, int):
        return element_of(element_type).numpy
    if element_type not in BY_ONNX:
        raise UnsupportedError(f"ONNX's element type {element_type} is not supported", "give a type of real numbers")
    return BY_ONNX[element_type].numpy


class OrtValue:
    """An array on the host or on a CUDA device."""

    def __init__(self, array: Array | DeviceArray) -> None:
        self._array = array

    @staticmethod
    def ortvalue_from_numpy(numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        """On the host it shares the array's memory."""
        return OrtValue(numpy_obj)._on(_card(device_type, device_id))

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """Its contents are undefined. The type is one of NumPy's, or ONNX's number for it."""
        card, dtype = _card(device_type, device_id), _dtype(element_type)
        return OrtValue(np.empty(shape, dtype) if card is None else DeviceArray(shape, dtype, card))

    @staticmethod
    def _at(address: int, shape: Sequence[int], dtype: DType, card: int | None) -> OrtValue:
        size = math.prod(shape) * dtype.itemsize
        if dtype.hasobject or (size and not address):
            raise InputError(f"no array of {dtype} can lie at {address:#x}", "bind a NumPy array or an OrtValue")
        if card is not None:
            return OrtValue(DeviceArray(shape, dtype, card, address))
        memory = memoryview((ctypes.c_byte * size).from_address(address)) if size else None
        return OrtValue(np.ndarray(shape, dtype, memory))

    @property
    def _card(self) -> int | None:
        return self._array.device if isinstance(self._array, DeviceArray) else None

    def _on(self, card: int | None) -> OrtValue:
        if card == self._card:
            return self
        return OrtValue(self.numpy() if card is None else DeviceArray.from_host(self.numpy(), card))

    def numpy(self) -> Array:
        """The array itself on the host, or a copy of the one on a device."""
        return self._array.numpy() if isinstance(self._array, DeviceArray) else self._array

    def update_inplace(self, np_arr: Array) -> None:
        """Copies an array of the same type and shape into its memory."""
        if isinstance(self._array, DeviceArray):
            self._array.write(np_arr)
        elif (np_arr.dtype, np_arr.shape) == (self._array.dtype, self._array.shape):
            np.copyto(self._array, np_arr)
        else:
            raise InputError(
                f"an array of {np_arr.dtype}{list(np_arr.shape)} does not fit {self.data_type()}{self.shape()}"
            )

    def data_ptr(self) -> int:
        """The address of its first element."""
        return self._array.address if isinstance(self._array, DeviceArray) else self._array.ctypes.data

    def device_name(self) -> str:
        """Either "cpu" or "cuda"."""
        return "cpu" if self._card is None else "cuda"

    def shape(self) -> list[int]:
        """The sizes, outermost first."""
        return list(self._array.shape)

    def element_type(self) -> int:
        """ONNX's number for the type."""
        return element_of(self._array.dtype).onnx_code

    def data_type(self) -> str:
        """Such as "tensor(float)"."""
        return f"tensor({element_of(self._array.dtype).onnx_name})"

    def is_tensor(self) -> bool:
        """False for an output that is a sequence or an empty optional."""
        return isinstance(self._array, np.ndarray | DeviceArray)

    def __dlpack__(self, **arguments: Any) -> object:
        return self._array.__dlpack__(**arguments)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()


class IOBinding:
    """From `InferenceSession.io_binding`. Memory that is bound by its address must outlive the runs."""

    def __init__(self) -> None:
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, OrtValue | int | None] = {}
        """The caller's memory, or else the card that the output is wanted on."""
        self._results: list[OrtValue] | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        """Each run reads the array as it is then."""
        self._inputs[name] = OrtValue(arr_on_cpu)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        """Each run reads a dense array at this address."""
        self._inputs[name] = OrtValue._at(buffer_ptr, shape, _dtype(element_type), _card(device_type, device_id))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Each run reads the value as it is then."""
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Each run writes the output at `buffer_ptr`, or without one into new memory on that device."""
        card = _card(device_type, device_id)
        if buffer_ptr is None:
            self._outputs[name] = card
        elif element_type is None or shape is None:
            raise InvalidError("an output's memory has no type or no shape", "give `element_type` and `shape`")
        else:
            self._outputs[name] = OrtValue._at(buffer_ptr, shape, _dtype(element_type), card)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Each run writes the output into this value, which must have the output's type and shape."""
        self._outputs[name] = ortvalue

    def clear_binding_inputs(self) -> None:
        """Unbinds every input."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Unbinds every output, and drops the last run's results."""
        self._outputs.clear()
        self._results = None

    def synchronize_inputs(self) -> None:
        """Waits for all work on the cards that hold bound memory."""
        values = [*self._inputs.values(), *self._outputs.values()]
        for card in {value._card for value in values if isinstance(value, OrtValue)}:
            if card is not None:
                _native.synchronize_card(card)

    def synchronize_outputs(self) -> None:
        """Each run waits for its outputs, so they are ready."""

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        if self._results is None:
            raise InvalidError("the binding has no outputs yet", "call `run_with_iobinding` first")
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Array]:
        """Copies of what `get_outputs` gives."""
        return [value.numpy().copy() for value in self.get_outputs()]

    def _arguments(self, card: int | None) -> tuple[dict[str, Any], dict[str, Any]]:
        """The inputs, and the memory that a run on this card or the host can write directly."""
        if not self._outputs:
            raise InvalidError("no output is bound", "call `bind_output` for each that you want")
        self.synchronize_inputs()
        room = {name: to._array for name, to in self._outputs.items() if isinstance(to, OrtValue) and to._card == card}
        feed = {name: (value if card is not None else value._on(None))._array for name, value in self._inputs.items()}
        return feed, room

    def _take(self, outputs: Sequence[Any]) -> None:
        self._results = []
        for made, to in zip(map(OrtValue, outputs), self._outputs.values(), strict=True):
            if isinstance(to, OrtValue) and made._array is not to._array:
                to.update_inplace(made.numpy())
            self._results.append(to if isinstance(to, OrtValue) else made._on(to))
