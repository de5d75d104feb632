"""The settings of sessions and of runs."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from .._errors import UnsupportedError


class GraphOptimizationLevel(IntEnum):
    """It has no effect, since every model is optimised in full."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """It has no effect. The option `schedule` says which kernels overlap."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True)
class SessionOptions:
    """The number of threads and the sizes of dimensions take effect. The rest steer parts that Tilewright lacks."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    _dims: dict[str, int] = field(default_factory=dict)
    _entries: dict[str, str] = field(default_factory=dict)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fixes a dynamic dimension, as the option `dims` does."""
        self._dims[name] = size

    def add_session_config_entry(self, key: str, value: str) -> None:
        """The entry is kept, but has no effect."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """An entry that was added."""
        return self._entries[key]

    def register_custom_ops_library(self, path: Any) -> None:
        """Always raises `UnsupportedError`."""
        raise UnsupportedError(
            "ONNX Runtime's libraries of operators cannot be loaded",
            "define the operators with `tilewright.custom`, or use the plugin within ONNX Runtime",
        )


@dataclass(slots=True)
class RunOptions:
    """Only `terminate` takes effect."""

    terminate: bool = False
    """Makes runs that have not begun fail."""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """The entry is kept, but has no effect."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """An entry that was added."""
        return self._entries[key]


def set_default_logger_severity(severity: int) -> None:
    """Tilewright logs nothing, so every severity is met."""
