"""Between Python's arrays on the host and the tuples that the extension module takes and gives."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._dtypes import BY_NAME, ELEMENTS, STRING, DType, element_of
from ._errors import InputError

Array = NDArray[Any]

# A signed integer of a few bits fills its byte in an engine, but not in NumPy.
_WIDENED = {"i2", "i4"}
_PLAIN = [element for element in ELEMENTS if element is not STRING and element.name not in _WIDENED]
_PLAIN_NAMES = {element.numpy: element.name for element in _PLAIN}
_PLAIN_TYPES = {element.name: element.numpy for element in _PLAIN}


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _from_torch(tensor: Any) -> Array:
    torch, tensor = sys.modules["torch"], tensor.detach().cpu().resolve_neg()
    dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
    # PyTorch gives NumPy only the types that NumPy itself has.
    bits = tensor if dtype.isbuiltin == 1 else tensor.view(getattr(torch, f"uint{8 * dtype.itemsize}"))
    array: Array = bits.numpy().view(dtype)
    return array


def to_torch(value: Any) -> Any:
    """It shares the memory. What PyTorch has no type for stays as it is."""
    if isinstance(value, list):
        return [to_torch(element) for element in value]
    if value is None or element_of(value.dtype).dlpack_code is None:
        return value
    torch = sys.modules["torch"]
    if value.dtype.isbuiltin == 1:
        return torch.from_numpy(value)
    return torch.from_numpy(value.view(f"uint{8 * value.itemsize}")).view(getattr(torch, value.dtype.name))


def as_array(value: Any, wanted: DType | None = None) -> Array:
    """Python's own numbers and lists take the wanted type, if they are of its kind. An array is never converted."""
    if is_torch(value):
        return _from_torch(value)
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    try:
        array = np.asarray(value)
        is_python = type(value) in (bool, int, float, list, tuple) and array.dtype.kind in "biuf"
        if wanted is None or not is_python or wanted == STRING.numpy:
            return array
        truncates = array.size and array.dtype.kind == "f" and "f" not in element_of(wanted).name
        return array if truncates else np.asarray(value, wanted)
    except (ValueError, OverflowError) as error:
        raise InputError(f"a {type(value).__name__} cannot be made an array: {error}", "give a NumPy array") from None


def _text(item: object) -> str:
    if isinstance(item, str):
        return item
    if not isinstance(item, bytes):
        raise InputError(f"an array holds a {type(item).__name__}", "give an array of numbers, booleans or strings")
    try:
        return item.decode()
    except UnicodeDecodeError as error:
        raise InputError(f"a string is not UTF-8: {error}", "decode it first") from None


def encode_array(array: Array) -> tuple[str, tuple[int, ...], Any]:
    name = _PLAIN_NAMES.get(array.dtype)
    if name is not None:
        return name, array.shape, array if array.flags.c_contiguous else array.copy()
    if array.dtype.kind in "OSTU":
        return STRING.name, array.shape, [_text(item) for item in array.ravel().tolist()]
    if not array.dtype.isnative:
        return encode_array(array.astype(array.dtype.newbyteorder("=")))
    return element_of(array.dtype).name, array.shape, array.astype(np.int8, order="C")


def encode(value: Any, wanted: DType | None = None, is_sequence: bool = False) -> Any:
    if value is None:
        return None
    if is_sequence and isinstance(value, list | tuple):
        return [encode_array(as_array(element, wanted)) for element in value]
    return encode_array(as_array(value, wanted))


def decode(value: Any) -> Any:
    if type(value) is not tuple:
        return None if value is None else [decode(element) for element in value]
    name, shape, contents = value
    dtype = _PLAIN_TYPES.get(name)
    if dtype is not None:
        return np.ndarray(shape, dtype, contents)
    if name == STRING.name:
        return np.array(contents, object).reshape(shape)
    return np.ndarray(shape, np.int8, contents).astype(BY_NAME[name].numpy)
