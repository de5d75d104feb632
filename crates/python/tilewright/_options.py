"""The settings of building and loading."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

import numpy as np

from ._device import to_host
from ._errors import InvalidError
from ._ports import Port
from ._values import encode
from .custom import Operator

Path = str | os.PathLike[str]
Target = Literal["cpu", "cuda", "hip", "opencl", "webgpu"]


class LoadOptions(TypedDict, total=False):
    """The options that an engine takes once it is built."""

    target: Target | None
    device: int | None
    threads: int | None
    max_workspace: int | str | None


class Options(LoadOptions, total=False):
    """The keywords that every function that compiles takes. None stands for the default."""

    arch: str | None
    precision: Literal["f32", "tf32", "f16", "bf16", "int8", "int4", "auto"] | None
    samples: Sequence[Mapping[str, Any]] | None
    max_error: float | None
    ptx: bool | None
    schedule: Literal["sequential", "greedy", "search"] | None
    tune: float | None
    tune_only: Literal["kernels", "schedule"] | None
    records: Path | None
    libraries: Sequence[str] | None
    offload: Sequence[str] | None
    shapes: Mapping[str, Sequence[int]] | None
    dims: Mapping[str, int | tuple[int, int, int]] | None
    variants: bool | None
    constants: Mapping[str, Any] | None
    examples: Mapping[str, Any] | None
    operators: Sequence[Operator] | None
    refittable: bool | None
    cache_dir: Path | None
    cache_limit: int | str | None
    progress: Callable[[str, int, int], object] | None


def require_known(options: Iterable[str], kind: Any) -> None:
    for name in options:
        if name not in kind.__annotations__:
            raise TypeError(f"there is no option {name!r} here; the options are {', '.join(kind.__annotations__)}")


def convert(options: Mapping[str, Any], inputs: Sequence[Port] = ()) -> dict[str, Any]:
    """For the extension module, which takes the options in the order in which they are declared."""
    require_known(options, Options)
    given = {name: options[name] for name in Options.__annotations__ if options.get(name) is not None}
    if "libraries" in given and "offload" in given:
        raise InvalidError(
            "`libraries` and `offload` do not go together", "let them compete, or give them all they claim"
        )
    ports = {port.name: (port.dtype, port.is_sequence) for port in inputs}

    def feed(values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: encode(to_host(value), *ports.get(name, ())) for name, value in values.items()}

    def spelled(separator: str) -> Callable[[Mapping[str, Any]], list[str]]:
        return lambda named: [f"{name}={separator.join(map(str, np.ravel(sizes)))}" for name, sizes in named.items()]

    converters: dict[str, Callable[[Any], Any]] = {
        "samples": lambda samples: [feed(sample) for sample in samples],
        "shapes": spelled("x"),
        "dims": spelled(":"),
        "constants": feed,
        "examples": feed,
        "operators": lambda operators: [own._described() for own in operators],
    }
    return {name: converters[name](value) if name in converters else value for name, value in given.items()}
