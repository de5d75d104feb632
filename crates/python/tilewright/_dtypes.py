"""Element types, by their names in Tilewright, NumPy, ONNX and DLPack."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from ._errors import UnsupportedError

DType = np.dtype[Any]


class Element(NamedTuple):
    name: str
    numpy: DType
    onnx_code: int
    onnx_name: str
    dlpack_code: int | None
    """None where DLPack packs the elements, or has no such type."""

    @property
    def dlpack(self) -> tuple[int, int, int]:
        if self.dlpack_code is None:
            raise UnsupportedError(f"DLPack cannot carry {self.numpy}", "use arrays on the host")
        return self.dlpack_code, self.numpy.itemsize * 8, 1


STRING = Element("string", np.dtype(object), 8, "string", None)

ELEMENTS = [
    Element("bool", np.dtype(np.bool_), 9, "bool", 6),
    Element("i2", np.dtype(ml_dtypes.int2), 26, "int2", None),
    Element("i4", np.dtype(ml_dtypes.int4), 22, "int4", None),
    Element("i8", np.dtype(np.int8), 3, "int8", 0),
    Element("i16", np.dtype(np.int16), 5, "int16", 0),
    Element("i32", np.dtype(np.int32), 6, "int32", 0),
    Element("i64", np.dtype(np.int64), 7, "int64", 0),
    Element("u2", np.dtype(ml_dtypes.uint2), 25, "uint2", None),
    Element("u4", np.dtype(ml_dtypes.uint4), 21, "uint4", None),
    Element("u8", np.dtype(np.uint8), 2, "uint8", 1),
    Element("u16", np.dtype(np.uint16), 4, "uint16", 1),
    Element("u32", np.dtype(np.uint32), 12, "uint32", 1),
    Element("u64", np.dtype(np.uint64), 13, "uint64", 1),
    Element("f16", np.dtype(np.float16), 10, "float16", 2),
    Element("bf16", np.dtype(ml_dtypes.bfloat16), 16, "bfloat16", 4),
    Element("f32", np.dtype(np.float32), 1, "float", 2),
    Element("f64", np.dtype(np.float64), 11, "double", 2),
    Element("f8e4m3fn", np.dtype(ml_dtypes.float8_e4m3fn), 17, "float8e4m3fn", 10),
    Element("f8e4m3fnuz", np.dtype(ml_dtypes.float8_e4m3fnuz), 18, "float8e4m3fnuz", 11),
    Element("f8e5m2", np.dtype(ml_dtypes.float8_e5m2), 19, "float8e5m2", 12),
    Element("f8e5m2fnuz", np.dtype(ml_dtypes.float8_e5m2fnuz), 20, "float8e5m2fnuz", 13),
    Element("f4e2m1", np.dtype(ml_dtypes.float4_e2m1fn), 23, "float4e2m1", None),
    Element("f8e8m0", np.dtype(ml_dtypes.float8_e8m0fnu), 24, "float8e8m0", 14),
    STRING,
]

BY_NAME = {element.name: element for element in ELEMENTS}
BY_NUMPY = {element.numpy: element for element in ELEMENTS}
BY_ONNX = {element.onnx_code: element for element in ELEMENTS}
BY_DLPACK = {element.dlpack: element for element in ELEMENTS if element.dlpack_code is not None}


def element_of(dtype: Any) -> Element:
    """Takes what NumPy takes as a type, and Tilewright's own names such as "f32"."""
    # NumPy would take "i8" for eight bytes.
    if isinstance(dtype, str) and dtype in BY_NAME:
        return BY_NAME[dtype]
    element = BY_NUMPY.get(np.dtype(dtype))
    if element is None:
        raise UnsupportedError(f"the element type {np.dtype(dtype)} is not supported", "convert it with `astype`")
    return element
