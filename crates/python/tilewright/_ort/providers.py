"""ONNX Runtime's execution providers, as the targets that stand for them."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from .. import _native
from .._errors import InvalidError, MachineError
from .._options import Options

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"

Provider = str | tuple[str, Mapping[str, Any]]


def get_available_providers() -> list[str]:
    """The CPU's provider, after those of TensorRT and CUDA where there is a card."""
    return [TENSORRT, CUDA, CPU] if _native.count_cards() else [CPU]


def get_device() -> str:
    """Gives "GPU" where there is a CUDA device, and otherwise "CPU"."""
    return "GPU" if _native.count_cards() else "CPU"


def choose(
    providers: Sequence[Provider] | None, settings: Sequence[Mapping[str, Any]] | None
) -> tuple[str, dict[str, Any]]:
    """The first that is available, with its settings. It runs the whole model."""
    if isinstance(providers, str):
        raise TypeError("`providers` is a list of names")
    listed = [(entry, {}) if isinstance(entry, str) else entry for entry in providers or [CPU]]
    if settings is not None and len(settings) != len(listed):
        raise InvalidError("`provider_options` and `providers` differ in length", "give a dict for each provider")
    for position, (name, own) in enumerate(listed):
        # Counting the cards starts the driver, which a session on the CPU does without.
        if name == CPU or name in get_available_providers():
            if position:
                skipped = ", ".join(earlier for earlier, _ in listed[:position])
                warnings.warn(f"{name} is used, because this is not available: {skipped}", stacklevel=3)
            return name, {**own, **(settings[position] if settings else {})}
    raise MachineError(
        f"none of these providers is available: {', '.join(name for name, _ in listed)}",
        f"add one of {', '.join(get_available_providers())}",
    )


def options_for(provider: str, settings: Mapping[str, Any]) -> Options:
    if provider == CPU:
        return {}
    options: Options = {"target": "cuda", "device": int(settings.get("device_id", 0))}
    enabled = {name for name, value in settings.items() if str(value).lower() in ("1", "true")}
    if "trt_fp16_enable" in enabled:
        options["precision"] = "f16"
    elif "trt_bf16_enable" in enabled:
        options["precision"] = "bf16"
    elif "use_tf32" in enabled:
        options["precision"] = "tf32"
    if "trt_int8_enable" in enabled:
        warnings.warn('trt_int8_enable is not followed; give precision="int8" with `samples`', stacklevel=3)
    if "user_compute_stream" in settings:
        warnings.warn("user_compute_stream is not followed; each run with a binding waits for the card", stacklevel=3)
    return options
