"""An ONNX runtime on WebGPU and numpy that shows where every node ran, and why.

Names are imported when they are first used, so importing the package is quick and touches no device.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ortwgpu.api.descriptions import ModelMetadata, OrtEpAssignedNode, OrtEpAssignedSubgraph
from ortwgpu.api.ep_devices import (
    OrtEpDevice,
    OrtExecutionProviderDevicePolicy,
    OrtHardwareDevice,
    OrtHardwareDeviceType,
    register_execution_provider_library,
    unregister_execution_provider_library,
)
from ortwgpu.api.options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from ortwgpu.support import displayable, imports
from ortwgpu.support.errors import OrtError, StatusCode
from ortwgpu.support.imports import finishing_imports
from ortwgpu.support.logs import set_default_logger_severity
from ortwgpu.version import __version__

if TYPE_CHECKING:
    from ortwgpu import examples
    from ortwgpu.devices.browser.link import connect_browser
    from ortwgpu.display.experiments.split_k_widget import explore_split_k
    from ortwgpu.display.explorer import explore
    from ortwgpu.experiments.compare import compare
    from ortwgpu.experiments.float16.conversion import to_float16
    from ortwgpu.experiments.node_check import check_fusions
    from ortwgpu.experiments.placements import compare_placement
    from ortwgpu.experiments.review import review
    from ortwgpu.experiments.self_test import self_test
    from ortwgpu.experiments.shader_keys import validate_shader_keys
    from ortwgpu.experiments.split_k import compare_split_k, sweep_split_k
    from ortwgpu.experiments.variants import compare_variants
    from ortwgpu.generation.generate import generate
    from ortwgpu.graph.loading.signature import NodeArg
    from ortwgpu.graph.passes.copies import insert_copies
    from ortwgpu.providers import ExecutionProvider, KernelRegistry
    from ortwgpu.providers.cpu import CPUExecutionProvider
    from ortwgpu.providers.cpu.provider import set_seed
    from ortwgpu.providers.placement import assign
    from ortwgpu.providers.selection import get_all_providers, get_available_providers, get_device, get_ep_devices
    from ortwgpu.providers.webgpu import WebGpuExecutionProvider
    from ortwgpu.real.intercept import intercept
    from ortwgpu.real.log import read_ort_log
    from ortwgpu.real.native.session import OnnxRuntimeSession
    from ortwgpu.real.web.session import OnnxRuntimeWebSession
    from ortwgpu.repairs.report import repair
    from ortwgpu.rewrites.rule import repair_rule
    from ortwgpu.runtime.binding import IOBinding
    from ortwgpu.runtime.values import OrtValue, copy_tensors
    from ortwgpu.sessions.inference import InferenceSession

_HOMES = {
    "CPUExecutionProvider": "providers.cpu",
    "ExecutionProvider": "providers",
    "IOBinding": "runtime.binding",
    "InferenceSession": "sessions.inference",
    "KernelRegistry": "providers",
    "NodeArg": "graph.loading.signature",
    "OnnxRuntimeSession": "real.native.session",
    "OnnxRuntimeWebSession": "real.web.session",
    "OrtValue": "runtime.values",
    "WebGpuExecutionProvider": "providers.webgpu",
    "assign": "providers.placement",
    "check_fusions": "experiments.node_check",
    "compare": "experiments.compare",
    "compare_placement": "experiments.placements",
    "compare_split_k": "experiments.split_k",
    "connect_browser": "devices.browser.link",
    "copy_tensors": "runtime.values",
    "explore": "display.explorer",
    "explore_split_k": "display.experiments.split_k_widget",
    "get_all_providers": "providers.selection",
    "get_available_providers": "providers.selection",
    "get_device": "providers.selection",
    "get_ep_devices": "providers.selection",
    "insert_copies": "graph.passes.copies",
    "intercept": "real.intercept",
    "read_ort_log": "real.log",
    "generate": "generation.generate",
    "repair": "repairs.report",
    "repair_rule": "rewrites.rule",
    "compare_variants": "experiments.variants",
    "review": "experiments.review",
    "self_test": "experiments.self_test",
    "set_seed": "providers.cpu.provider",
    "sweep_split_k": "experiments.split_k",
    "to_float16": "experiments.float16.conversion",
    "validate_shader_keys": "experiments.shader_keys",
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
    "OnnxRuntimeSession",
    "OnnxRuntimeWebSession",
    "OrtEpAssignedNode",
    "OrtEpAssignedSubgraph",
    "OrtEpDevice",
    "OrtError",
    "OrtExecutionProviderDevicePolicy",
    "OrtHardwareDevice",
    "OrtHardwareDeviceType",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "StatusCode",
    "WebGpuExecutionProvider",
    "__version__",
    "assign",
    "check_fusions",
    "compare",
    "compare_placement",
    "compare_split_k",
    "compare_variants",
    "connect_browser",
    "copy_tensors",
    "examples",
    "explore",
    "explore_split_k",
    "finishing_imports",
    "generate",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_version_string",
    "insert_copies",
    "intercept",
    "read_ort_log",
    "register_execution_provider_library",
    "repair",
    "repair_rule",
    "review",
    "self_test",
    "set_default_logger_severity",
    "set_seed",
    "sweep_split_k",
    "to_float16",
    "unregister_execution_provider_library",
    "validate_shader_keys",
]

displayable.use_display(lambda: imports.import_whole("ortwgpu.display"))


def get_version_string() -> str:
    """The package's version."""
    return __version__


def get_build_info() -> str:
    """The package's name and version."""
    return f"ortwgpu {__version__}"


def _nothing_to_do(*arguments: Any, **keywords: Any) -> None:
    """ONNX Runtime scripts call this. There is no telemetry, DLL or thread pool here, and one level of verbosity."""


disable_telemetry_events = enable_telemetry_events = preload_dlls = _nothing_to_do
set_default_logger_verbosity = set_global_thread_pool_sizes = _nothing_to_do


def __getattr__(name: str) -> Any:
    if name in ("backend", "capi", "examples", "providers"):
        return imports.import_whole(f"ortwgpu.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'ortwgpu' has no attribute {name!r}")
    globals()[name] = getattr(imports.import_whole(f"ortwgpu.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
