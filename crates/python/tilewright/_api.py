"""What the package exports."""

from . import custom, primitives
from ._device import DeviceArray
from ._engine import Engine, load
from ._errors import Error, InputError, InternalError, InvalidError, MachineError, UnsupportedError
from ._generator import Generator, Sampling, Speed, Token
from ._model import Model, build, check, compile, refit, supports_operator
from ._native import SequenceId
from ._options import Options
from ._ort.binding import IOBinding, OrtValue
from ._ort.providers import get_available_providers, get_device
from ._ort.session import InferenceSession, ModelMetadata, NodeArg
from ._ort.settings import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    set_default_logger_severity,
)
from ._ports import Port
from ._reports import Layer, LayerPrecision, Partition, PrecisionReport, Problem, Report

__all__ = [
    "DeviceArray",
    "Engine",
    "Error",
    "ExecutionMode",
    "Generator",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InputError",
    "InternalError",
    "InvalidError",
    "Layer",
    "LayerPrecision",
    "MachineError",
    "Model",
    "ModelMetadata",
    "NodeArg",
    "Options",
    "OrtValue",
    "Partition",
    "Port",
    "PrecisionReport",
    "Problem",
    "Report",
    "RunOptions",
    "Sampling",
    "SequenceId",
    "SessionOptions",
    "Speed",
    "Token",
    "UnsupportedError",
    "build",
    "check",
    "compile",
    "custom",
    "get_available_providers",
    "get_device",
    "load",
    "primitives",
    "refit",
    "set_default_logger_severity",
    "supports_operator",
]
