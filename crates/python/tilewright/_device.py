"""Tensors on CUDA devices, which come and go through DLPack and never touch the host."""

import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from . import _native
from ._dtypes import BY_DLPACK, BY_NAME, DType, Element, element_of
from ._errors import InputError, UnsupportedError
from ._values import Array, as_array, decode, encode_array, is_torch, to_torch

# DLPack's numbers for kinds of memory.
_HOST = {1, 3, 11}
_CUDA = 2
_CUDA_MANAGED = 13
_DEFAULT_STREAM = 1
_ALIGNMENT = 16

Placed = tuple[str, Sequence[int], int]
Allocate = Callable[[int, str, list[int]], tuple[int, int]]


class DeviceArray:
    """A dense array on a CUDA device, for callers without PyTorch or CuPy. Any library takes it by `from_dlpack`."""

    def __init__(self, shape: Sequence[int], dtype: Any, device: int = 0, address: int | None = None) -> None:
        """Allocates memory with undefined contents, unless an address is given. That memory stays the caller's."""
        self._element = element_of(dtype)
        self.shape = tuple(map(int, shape))
        if self._element.dlpack_code is None or min(self.shape, default=0) < 0:
            raise InputError(f"a device cannot hold an array of {self.dtype} with the shape {self.shape}")
        self.device = device
        if address is None:
            self._allocation = _native.Allocation(device, self.nbytes)
            address = self._allocation.address()
        self.address = address

    @staticmethod
    def from_host(values: Any, device: int = 0) -> "DeviceArray":
        """A copy of an array on a device."""
        array = as_array(values)
        copy = DeviceArray(array.shape, array.dtype, device)
        copy.write(array)
        return copy

    @property
    def dtype(self) -> DType:
        """The elements' type."""
        return self._element.numpy

    @property
    def nbytes(self) -> int:
        """The bytes of all elements."""
        return math.prod(self.shape) * self.dtype.itemsize

    def write(self, array: Array) -> None:
        """Copies an array of the same type and shape from the host."""
        if (array.dtype, array.shape) != (self.dtype, self.shape):
            raise InputError(f"an array of {array.dtype}{list(array.shape)} does not fit {self!r}")
        if self.nbytes:
            _native.upload(self.device, self.address, encode_array(array)[2])

    def numpy(self) -> Array:
        """A copy on the host."""
        memory = _native.download(self.device, self.address, self.nbytes) if self.nbytes else bytearray()
        array: Array = decode((self._element.name, self.shape, memory))
        return array

    def __dlpack__(
        self, *, stream: object = None, max_version: object = None, dl_device: object = None, copy: bool | None = None
    ) -> object:
        # Whatever writes such an array waits for the card, so there is nothing for the consumer's stream to wait for.
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a DeviceArray can only be shared where it lies")
        return _native.make_capsule(self, self._element.dlpack, self.shape, self.address, self.__dlpack_device__())

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, self.device

    def __repr__(self) -> str:
        return f"DeviceArray({self.shape}, {self.dtype}, device={self.device})"


def card_of(value: Any) -> int | None:
    """The number of the CUDA device that a value lies on, or None for the host."""
    if is_torch(value) and value.is_cpu:
        return None
    if not hasattr(value, "__dlpack_device__"):
        return None
    kind, number = value.__dlpack_device__()
    if kind in _HOST:
        return None
    if kind not in (_CUDA, _CUDA_MANAGED):
        raise UnsupportedError(
            f"a tensor lies on a device of DLPack's kind {int(kind)}, not CUDA", "copy it to the host"
        )
    return int(number)


def to_host(value: Any) -> Any:
    """A copy of a value that lies on a device, or else the value itself."""
    card = card_of(value)
    if card is None or is_torch(value):
        return value
    library = _library_of(value, card)
    _holder, (name, shape, address) = library.place(value)
    return DeviceArray(shape, name, card, address).numpy()


class _Library:
    """Whose stream a run goes on, and who allocates its outputs. This one serves all but PyTorch and CuPy."""

    frees_in_stream_order = False

    def __init__(self, card: int) -> None:
        self.card = card
        self.stream = self.current_stream() or _DEFAULT_STREAM

    def current_stream(self) -> int:
        return _DEFAULT_STREAM

    def empty(self, element: Element, shape: Sequence[int]) -> tuple[Any, int]:
        array = DeviceArray(shape, element.numpy, self.card)
        return array, array.address

    def upload(self, array: Array) -> Any:
        return DeviceArray.from_host(array, self.card)

    def capsule(self, tensor: Any) -> object:
        return (tensor.detach() if is_torch(tensor) else tensor).__dlpack__(stream=self.stream)

    def dense_copy(self, tensor: Any) -> Any:
        raise InputError(
            f"a {type(tensor).__name__} on the device is not dense in row-major order at a multiple of {_ALIGNMENT}",
            "make a contiguous copy of it",
        )

    def place(self, tensor: Any, may_copy: bool = True) -> tuple[object, Placed]:
        """The address is valid for as long as the first result lives."""
        capsule = self.capsule(tensor)
        kind, shape, address, is_dense = _native.read_capsule(capsule)
        if kind not in BY_DLPACK:
            raise UnsupportedError(f"a tensor has DLPack's element type {kind}", "convert it to a supported type")
        if is_dense and (address % _ALIGNMENT == 0 or 0 in shape):
            return capsule, (BY_DLPACK[kind].name, shape, address)
        copier = _library_of(tensor, self.card) if may_copy else _Library(self.card)
        return self.place(copier.dense_copy(tensor), may_copy=False)


class _Torch(_Library):
    frees_in_stream_order = True

    def __init__(self, card: int) -> None:
        self.torch = sys.modules["torch"]
        self.device = self.torch.device("cuda", card)
        super().__init__(card)

    def current_stream(self) -> int:
        return int(self.torch.cuda.current_stream(self.device).cuda_stream)

    def empty(self, element: Element, shape: Sequence[int]) -> tuple[Any, int]:
        tensor = self.torch.empty(shape, dtype=getattr(self.torch, element.numpy.name), device=self.device)
        return tensor, tensor.data_ptr()

    def upload(self, array: Array) -> Any:
        return to_torch(array.copy()).to(self.device)

    def capsule(self, tensor: Any) -> object:
        # Its own tensors are on this stream already, and this way is many times quicker.
        if is_torch(tensor):
            return self.torch.utils.dlpack.to_dlpack(tensor.detach().resolve_neg())
        return super().capsule(tensor)

    def dense_copy(self, tensor: Any) -> Any:
        return tensor.detach().clone(memory_format=self.torch.contiguous_format)


class _CuPy(_Library):
    frees_in_stream_order = True

    def __init__(self, card: int) -> None:
        self.cupy = sys.modules["cupy"]
        self.device = self.cupy.cuda.Device(card)
        super().__init__(card)

    def current_stream(self) -> int:
        return int(self.cupy.cuda.get_current_stream(self.card).ptr)

    def empty(self, element: Element, shape: Sequence[int]) -> tuple[Any, int]:
        with self.device:
            array = self.cupy.empty(shape, element.numpy)
        return array, array.data.ptr

    def upload(self, array: Array) -> Any:
        with self.device:
            return self.cupy.asarray(array)

    def dense_copy(self, tensor: Any) -> Any:
        return tensor.copy(order="C")


def _kind_of(tensor: object) -> type[_Library]:
    cupy = sys.modules.get("cupy")
    return _Torch if is_torch(tensor) else _CuPy if cupy and isinstance(tensor, cupy.ndarray) else _Library


def _library_of(tensor: object, card: int) -> _Library:
    return _kind_of(tensor)(card)


def first_on_device(values: Iterable[Any]) -> Any:
    return next((value for value in values if card_of(value) is not None), None)


class DeviceRun:
    """Holds the tensors of one run on a card, with the stream and the allocator of the library that made `leader`."""

    def __init__(self, card: int | None, leader: Any) -> None:
        if card is None:
            raise InputError(
                "a tensor is on a CUDA device, but the code is not built for one",
                'give `target="cuda"`, or copy the tensor to the host',
            )
        self._library = _library_of(leader, card)
        self._held: list[object] = []
        self._extents: list[range] = []
        self.stream = self._library.stream
        self.outputs: dict[int, Any] = {}
        self.must_wait = not self._library.frees_in_stream_order
        """Whether the memory could be used again before the run has finished."""

    def input(self, value: Any, wanted: DType | None = None) -> Placed:
        return self._place(self._library.upload(as_array(value, wanted)) if card_of(value) is None else value, True)

    def _place(self, tensor: Any, may_copy: bool) -> Placed:
        card = card_of(tensor)
        if card != self._library.card:
            place = "the host" if card is None else f"CUDA device {card}"
            raise InputError(f"a tensor is on {place}, but the run is on CUDA device {self._library.card}", "move it")
        holder, (name, shape, address) = self._library.place(tensor, may_copy)
        self._held.append(holder)
        self._extents.append(range(address, address + _bytes(name, shape)))
        self.must_wait |= _kind_of(tensor) is not type(self._library)
        return name, shape, address

    def allocator(self, given: Mapping[int, Any]) -> Allocate:
        """`given` has the caller's own tensors for some outputs, by position."""
        placed = {}
        for position, tensor in given.items():
            placed[position] = self._place(tensor, may_copy=False)
            *others, own = self._extents
            if own and any(other and own.start < other.stop and other.start < own.stop for other in others):
                raise InputError(f"the memory for output {position} overlaps another tensor", "give it its own")

        def allocate(position: int, name: str, shape: list[int]) -> tuple[int, int]:
            if position in placed:
                own_name, own_shape, address = placed[position]
                require_fit(position, (name, shape), (own_name, own_shape))
                self.outputs[position] = given[position]
            elif BY_NAME[name].dlpack_code is None:
                raise UnsupportedError(f"output {position} holds {name}, which stays on no device", "use NumPy arrays")
            else:
                self.outputs[position], address = self._library.empty(BY_NAME[name], shape)
            return address, _bytes(name, shape)

        return allocate

    def results(self) -> list[Any]:
        return [self.outputs[position] for position in range(len(self.outputs))]


def _bytes(name: str, shape: Sequence[int]) -> int:
    return math.prod(shape) * BY_NAME[name].numpy.itemsize


def require_fit(position: int, output: tuple[str, Sequence[int]], room: tuple[str, Sequence[int]]) -> None:
    made, given = (f"{name}{list(shape)}" for name, shape in (output, room))
    if made != given:
        raise InputError(f"output {position} is {made}, but its memory is {given}", "give it that type and shape")
