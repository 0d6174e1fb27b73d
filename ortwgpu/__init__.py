"""An ONNX runtime on WebGPU and numpy that shows where every node ran, and why.

Names are imported when they are first used, so importing the package is quick and touches no device.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ortwgpu.errors import OrtError, StatusCode
from ortwgpu.options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from ortwgpu.version import __version__

if TYPE_CHECKING:
    from ortwgpu import examples
    from ortwgpu.analysis.compare import compare
    from ortwgpu.analysis.node_check import check_fusions
    from ortwgpu.analysis.ort_log import read_ort_log
    from ortwgpu.analysis.review import review
    from ortwgpu.analysis.shader_keys import validate_shader_keys
    from ortwgpu.analysis.split_k import compare_split_k, sweep_split_k
    from ortwgpu.display.experiments.split_k_widget import explore_split_k
    from ortwgpu.display.explorer import explore
    from ortwgpu.graph.loading.signature import NodeArg
    from ortwgpu.graph.passes.copies import insert_copies
    from ortwgpu.providers import ExecutionProvider, KernelRegistry
    from ortwgpu.providers.cpu import CPUExecutionProvider
    from ortwgpu.providers.placement import assign
    from ortwgpu.providers.selection import get_all_providers, get_available_providers, get_device
    from ortwgpu.providers.webgpu import WebGpuExecutionProvider
    from ortwgpu.runtime.values import IOBinding, OrtValue
    from ortwgpu.session import InferenceSession, ModelMetadata

_HOMES = {
    "CPUExecutionProvider": "providers.cpu",
    "ExecutionProvider": "providers",
    "IOBinding": "runtime.values",
    "InferenceSession": "session",
    "KernelRegistry": "providers",
    "ModelMetadata": "session",
    "NodeArg": "graph.loading.signature",
    "OrtValue": "runtime.values",
    "WebGpuExecutionProvider": "providers.webgpu",
    "assign": "providers.placement",
    "check_fusions": "analysis.node_check",
    "compare": "analysis.compare",
    "compare_split_k": "analysis.split_k",
    "explore": "display.explorer",
    "explore_split_k": "display.experiments.split_k_widget",
    "get_all_providers": "providers.selection",
    "get_available_providers": "providers.selection",
    "get_device": "providers.selection",
    "insert_copies": "graph.passes.copies",
    "read_ort_log": "analysis.ort_log",
    "review": "analysis.review",
    "sweep_split_k": "analysis.split_k",
    "validate_shader_keys": "analysis.shader_keys",
}

__all__ = [
    "CPUExecutionProvider",
    "ExecutionMode",
    "ExecutionOrder",
    "ExecutionProvider",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "KernelRegistry",
    "ModelMetadata",
    "NodeArg",
    "OrtError",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "StatusCode",
    "WebGpuExecutionProvider",
    "__version__",
    "assign",
    "check_fusions",
    "compare",
    "compare_split_k",
    "examples",
    "explore",
    "explore_split_k",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "insert_copies",
    "read_ort_log",
    "review",
    "set_default_logger_severity",
    "sweep_split_k",
    "validate_shader_keys",
]


def set_default_logger_severity(level: int) -> None:
    """Set the `ortwgpu` logger's level by ONNX Runtime's numbers: 0 is verbose, 4 is fatal."""
    import logging

    logging.getLogger("ortwgpu").setLevel(logging.DEBUG + 10 * level)


def get_version_string() -> str:
    return __version__


def _nothing_to_do(*arguments: Any, **keywords: Any) -> None:
    """ONNX Runtime scripts call this. There is no telemetry, no DLL to find, and one level of verbosity here."""


disable_telemetry_events = preload_dlls = set_default_logger_verbosity = _nothing_to_do


def __getattr__(name: str) -> Any:
    if name in ("examples", "providers"):
        return importlib.import_module(f"ortwgpu.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'ortwgpu' has no attribute {name!r}")
    return getattr(importlib.import_module(f"ortwgpu.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
