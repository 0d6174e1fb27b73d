"""Options of a session and of a run, as ONNX Runtime spells them."""

from __future__ import annotations

import difflib
import enum
import os
from dataclasses import dataclass, field
from typing import Any

from ortwgpu.errors import InvalidArgument, did_you_mean


class GraphOptimizationLevel(enum.IntEnum):
    """BASIC folds constants and drops repeats, EXTENDED adds fusion, LAYOUT and ALL add channels-last images."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


DISABLE_CPU_FALLBACK = "session.disable_cpu_ep_fallback"
FAIL_ON_SUBOPTIMAL = "session.fail_on_suboptimal_compiled_model"
CONFIG_KEYS = (DISABLE_CPU_FALLBACK, FAIL_ON_SUBOPTIMAL)


def parse_flag(name: str, value: object) -> bool:
    spelling = str(value).strip().lower()
    if spelling not in ("0", "1", "false", "true"):
        raise InvalidArgument(f"{name} is {value!r}; it must be '0' or '1'.")
    return spelling in ("1", "true")


class _Strict:
    """Refuses a misspelt option, which would otherwise be stored and never read."""

    __dataclass_fields__: Any

    def __setattr__(self, name: str, value: object) -> None:
        if name not in self.__dataclass_fields__:
            valid = self.__dataclass_fields__
            raise InvalidArgument(f"{type(self).__name__} has no option {name!r}. {did_you_mean(name, valid)}")
        super().__setattr__(name, value)


@dataclass
class SessionOptions(_Strict):
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    use_deterministic_compute: bool = False
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str | os.PathLike[str] = ""
    config_entries: dict[str, str] = field(default_factory=dict)
    dimensions_by_name: dict[str, int] = field(default_factory=dict)
    dimensions_by_denotation: dict[str, int] = field(default_factory=dict)
    # Accepted so that ONNX Runtime scripts run. They have no effect: numpy picks its threads and `logging` its level.
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_per_session_threads: bool = True
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "graph_optimization_level" and value not in list(GraphOptimizationLevel):
            levels = ", ".join(level.name for level in GraphOptimizationLevel)
            raise InvalidArgument(f"{name} is {value!r}; it must be one of GraphOptimizationLevel's {levels}.")
        if name in ("use_deterministic_compute", "enable_profiling"):
            value = parse_flag(name, value)
        super().__setattr__(name, value)

    def add_session_config_entry(self, key: str, value: object) -> None:
        if key in CONFIG_KEYS:
            value = int(parse_flag(key, value))
        # ONNX Runtime has many more keys, which are kept and ignored. Only a near miss is taken for a mistake.
        elif near := difflib.get_close_matches(str(key).lower(), CONFIG_KEYS, cutoff=0.84):
            raise InvalidArgument(f"There is no config entry {key!r}. {did_you_mean(key, near)}")
        self.config_entries[key] = str(int(value) if isinstance(value, bool) else value)

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self.config_entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.dimensions_by_name[name] = _dimension(name, size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self.dimensions_by_denotation[denotation] = _dimension(denotation, size)

    def is_set(self, key: str) -> bool:
        return self.config_entries.get(key) == "1"


@dataclass
class RunOptions(_Strict):
    terminate: bool = False
    """Set it from another thread to end the run at the next node."""
    only_execute_path_to_fetches: bool = False
    config_entries: dict[str, str] = field(default_factory=dict)
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0

    def add_run_config_entry(self, key: str, value: object) -> None:
        self.config_entries[key] = str(value)

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self.config_entries, key)


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise InvalidArgument(f"No config entry {key!r} was added. {did_you_mean(key, entries)}")
    return entries[key]


def _dimension(name: str, size: Any) -> int:
    if not hasattr(size, "__index__") or size < 0:
        raise InvalidArgument(f"Dimension {name!r} cannot be {size!r}; it must be a whole number, 0 or more.")
    return int(size)
